"""Labelling a query: its groups are judged once, on a sample, and every cell is then labelled from its own genes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, softmax

from .._numerics.voting import indicator
from .calibration import pooled_chances
from .expression import Sample, boosted, csr_rows, shallow_boost, signal_weights, times
from .groups import Groups, find_groups
from .novelty import find_novelty
from .profiles import ProfileComparison
from .reference import GeneEvidence, GeneSpace, LabelSet
from .settings import SETTINGS
from .unknown import Population, describe_unknown

MOST_NOVEL = 100


class Calls(NamedTuple):
    """For each cell: its likeliest label, the chance that this is right, and a score that exceeds 1 if it is new."""

    codes: NDArray[np.int32]
    confidence: NDArray[np.float32]
    novelty: NDArray[np.float32]
    population: NDArray[np.int32]
    """The population of unknown cells that it is in or next to, or -1."""

    @classmethod
    def empty(cls, n_cells: int) -> "Calls":
        """Return calls of no label."""
        codes, numbers = np.full((2, n_cells), -1, np.int32), np.zeros((2, n_cells), np.float32)
        return cls(codes[0], numbers[0], numbers[1], codes[1])

    def put(self, rows: NDArray, others: "Calls") -> None:
        """Set these cells' calls."""
        for own, values in zip(self, others, strict=True):
            own[rows] = values


def chance_of_known(novelty: NDArray) -> NDArray:
    """Return the chance that cells of this novelty are of a type that the reference has."""
    return expit((SETTINGS.half_known - novelty) / SETTINGS.known_softness)


@dataclass(frozen=True)
class _JudgedGroups:
    """What one column of labels needs of the query's groups."""

    evidence: GeneEvidence
    origins: NDArray[np.float32]
    """Batches x axes: where each batch has the reference's mean."""
    chances: NDArray[np.float32]
    """Groups x learned labels."""
    votes: NDArray[np.float32]
    """Groups x all labels: the embedding's votes for those that were not learned."""
    novelty: NDArray[np.float32]
    populations: NDArray[np.int32]

    def call(self, products: NDArray, batches: NDArray, memberships: sparse.csr_array) -> Calls:
        own = softmax(self.evidence.classifier.logits(products - self.origins[batches]), axis=1)
        own = pooled_chances(own, memberships @ self.chances, self.evidence.sharpness)
        # Labels that the genes could not learn keep their votes, and nothing is known against them.
        chances = memberships @ self.votes
        by_genes = 1 - chances.sum(axis=1).clip(0, 1)
        chances[:, self.evidence.learned] = by_genes[:, None] * own
        codes = chances.argmax(axis=1)
        novelty = memberships @ self.novelty * (by_genes > 0.5)
        cells, near = np.arange(len(codes)), self.populations[memberships.indices].reshape(len(codes), -1)
        return Calls(
            codes,
            chances[cells, codes].clip(0, 1) * chance_of_known(novelty),
            novelty,
            near[cells, (near >= 0).argmax(axis=1)],
        )


@dataclass(frozen=True)
class Labeller:
    """Labels cells of batches that measured the same genes."""

    groups: Groups
    columns: list[_JudgedGroups]
    table: NDArray[np.float32]
    """The model's genes x the signal, the groups' axes and each classifier's, so that one product serves all."""

    def __call__(self, logged: tuple[NDArray, NDArray, NDArray], batches: NDArray) -> list[Calls]:
        """Take CSR rows of log1p values on the model's genes, and return the calls of each column."""
        widths = [self.groups.axes.shape[1], *(column.origins.shape[1] for column in self.columns)]
        products = times(logged, self.table)
        own, *others = np.split(products[:, 1:] * shallow_boost(products[:, :1]), np.cumsum(widths)[:-1], axis=1)
        memberships, empty = self.groups.memberships(own), ~np.hstack(others).any(axis=1)
        found = [
            column.call(products, batches, memberships) for column, products in zip(self.columns, others, strict=True)
        ]
        for calls in found:  # a cell without counts in the model's genes is like nothing
            calls.confidence[empty], calls.novelty[empty], calls.population[empty] = 0, MOST_NOVEL, -1
        return found


def prepare_labeller(
    genes: GeneSpace,
    labels: Sequence[LabelSet],
    sample: Sample,
    neighbors: Callable[[], sparse.csr_array],
    first_numbers: Sequence[int],
    rng: np.random.Generator,
) -> tuple[Labeller, list[list[Population]]]:
    """Judge a sample's groups, and return the labeller and each column's populations of unknown cells.

    The sample is on the reference's genes, of which all its cells measured the same. `neighbors` weighs the reference's
    sampled cells for each of them, by the embedding. Each column's populations are numbered from its `first_numbers`.
    """
    measured = sample.measured[sample.batches[0]]
    evidences = [column.evidence for column in labels if column.evidence is not None]
    mean = evidences[0].classifier.mean * measured[genes.read]
    groups, average = find_groups(logged := boosted(sample.logged(genes.read), mean), mean, rng)
    means, rows = (average @ sample.values).toarray()[:, measured], csr_rows(logged)
    count_sizes = sample.mean_count_sizes(average)
    tables, columns, populations = [signal_weights(mean), groups.axes], [], []
    for column, evidence, first in zip(labels, evidences, first_numbers, strict=True):
        classifier = evidence.classifier
        tables.append(axes := classifier.axes_for(measured[genes.read]))
        coordinates = times(rows, axes) - classifier.mean @ axes
        own = average @ softmax(classifier.logits(coordinates), axis=1)
        pooling, shares = groups.pooling(own), np.bincount(column.codes + 1)[evidence.learned + 1]
        comparison = ProfileComparison(evidence.profiles, measured, pooling @ means, pooling**2 @ count_sizes)
        novelty = find_novelty(comparison, pooling @ own, groups.sizes, shares / shares.sum())

        shifts = _batch_shifts(evidence, coordinates, average, pooling @ own * (novelty < 1)[:, None], sample)
        chances = pooling @ (average @ softmax(classifier.logits(coordinates - shifts[sample.batches]), axis=1))
        votes = np.zeros((len(chances), len(column.names)), np.float32)
        if ((unlearned := np.where(np.isin(column.codes, evidence.learned), -1, column.codes)) >= 0).any():
            votes[:] = (average @ neighbors() @ indicator(unlearned, len(column.names))).toarray()
        numbers, described = describe_unknown(comparison, novelty, chances, groups.sizes, np.flatnonzero(measured))
        numbers[numbers >= 0] += first
        columns.append(_JudgedGroups(evidence, classifier.mean @ axes + shifts, chances, votes, novelty, numbers))
        populations.append([each._replace(nearest=int(evidence.learned[each.nearest])) for each in described])
    table = np.zeros((len(genes.columns), sum(each.shape[1] for each in tables)), np.float32)
    table[genes.columns >= 0] = np.hstack(tables)
    return Labeller(groups, columns, table), populations


def _batch_shifts(
    evidence: GeneEvidence, coordinates: NDArray, average: sparse.csr_array, chances: NDArray, sample: Sample
) -> NDArray[np.float32]:
    """Return batches x axes: the offset from the labels' centres, as far as a batch's populations agree on it.

    Each population's offset is scaled by how well the mean of the others predicts it. One population gives no shift.
    """
    shifts, weights = np.zeros((len(sample.measured), coordinates.shape[1]), np.float32), (average > 0).T @ chances
    for batch in np.unique(sample.batches):
        own = weights[cells := sample.batches == batch]
        own = own * (own >= own.max(axis=1, keepdims=True))
        trust = (sizes := own.sum(axis=0)) / (sizes + SETTINGS.group_cells)
        offsets = own.T @ coordinates[cells] / sizes.clip(1e-6)[:, None] - evidence.classifier.centres
        total, weighted = trust @ offsets, trust[:, None] * offsets
        others = (total - weighted) / (trust.sum() - trust + 1e-6)[:, None]
        support = trust * (trust.sum() - trust).clip(0, 1)
        agreement = support @ (offsets * others).sum(axis=1) / max(trust @ (others**2).sum(axis=1), 1e-9)
        shifts[batch] = np.clip(agreement, 0, 1) * total / max(trust.sum(), 1e-6)
    return shifts
