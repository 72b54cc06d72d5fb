"""Each label's mean expression, and how far a population of a query departs from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._numerics.groups import group_chunks
from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import unit_rows
from .expression import Sample
from .settings import SETTINGS

_HALF_WEIGHT_CELLS = 20
_STORED_STEP = 1 / 128  # far below any mean's noise, and it halves the file
_LEAST_STEADY_GENES = 50


@dataclass(frozen=True)
class LabelProfiles:
    """Log1p of mean counts per 10,000, on all genes."""

    levels: NDArray[np.float16]
    """A row for each label, averaged over batches, and then one for each subtype that its label's would not cover."""
    owners: NDArray[np.int64]
    """The label of each row."""
    ceiling: NDArray[np.float32]
    """Each gene's highest level in any label, plus its deviation between that label's batches."""
    spread: float
    """The deviation of well-expressed genes between a label's batches, beyond their sampling noise."""


def fit_profiles(sample: Sample, labels: NDArray, points: NDArray, rng: np.random.Generator) -> LabelProfiles:
    """Summarise labels that are numbered from 0 without gaps. Subtypes are sought among the cells' `points`."""
    width = int(sample.batches.max()) + 2
    _, pairs, sizes = np.unique(labels * width + sample.batches, return_inverse=True, return_counts=True)
    # A label's scattered cells make one batch, so that no single cell shows in the deviation.
    batches = np.where(sizes[pairs] >= SETTINGS.least_cells, sample.batches, width - 1)
    keys, pairs, sizes = np.unique(labels * width + batches, return_inverse=True, return_counts=True)
    means, squares = (averager(pairs) @ values for values in (sample.values, sample.values.power(2)))
    kept = (sizes >= SETTINGS.least_cells) | (np.bincount(keys // width)[keys // width] == 1)
    typical = np.median((averager(labels) @ sample.values).toarray(), axis=0)
    levels, ceiling = [], np.zeros(len(typical), np.float32)
    excess_variance = freedom = 0.0
    for label in range(labels.max() + 1):
        own = np.flatnonzero(kept & (keys // width == label))
        logs, weights = (
            np.log1p(equal_depth(means[own].toarray(), typical)),
            sizes[own] / (sizes[own] + _HALF_WEIGHT_CELLS),
        )
        levels.append(level := np.average(logs, axis=0, weights=weights))
        ceiling = np.maximum(ceiling, level + np.sqrt(np.average((logs - level) ** 2, axis=0, weights=weights)))
        if len(large := own[sizes[own] >= 2 * SETTINGS.least_cells]) > 1 and (high := level > 1).any():
            mean = means[large][:, high].toarray()
            noise = (squares[large][:, high].toarray() - mean**2) / (sizes[large, None] - 1) / (1 + mean) ** 2
            between = logs[np.isin(own, large)][:, high].var(axis=0, ddof=1)
            excess_variance += (len(large) - 1) * (between.mean() - noise.mean())
            freedom += len(large) - 1
    whole = LabelProfiles(
        np.array(levels), np.arange(len(levels)), ceiling, float(np.sqrt(max(excess_variance, 0) / max(freedom, 1)))
    )
    subtypes, owners = _subtypes(whole, sample, labels, points, rng)
    rounded = np.round(np.vstack([whole.levels, subtypes]) / _STORED_STEP) * _STORED_STEP
    ceiling = np.maximum(ceiling, subtypes.max(axis=0, initial=0)).astype(np.float32)
    return LabelProfiles(rounded.astype(np.float16), np.append(whole.owners, owners), ceiling, whole.spread)


def _subtypes(
    whole: LabelProfiles, sample: Sample, labels: NDArray, points: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray[np.int64]]:
    """Return the levels and labels of the reference's own populations that would come near to being unknown."""
    parts = labels * SETTINGS.most_subtypes
    for _, cells in group_chunks(labels, len(labels)):
        count = np.clip(len(cells) // (2 * SETTINGS.group_cells), 1, SETTINGS.most_subtypes)
        parts[cells] += kmeans(points[cells], int(count), rng)
    keys, parts, sizes = np.unique(parts, return_inverse=True, return_counts=True)
    average, owners = averager(parts), keys // SETTINGS.most_subtypes
    everything = np.ones(sample.values.shape[1], bool)
    comparison = ProfileComparison(
        whole, everything, (average @ sample.values).toarray(), sample.mean_count_sizes(average)
    )
    apart = (comparison.marker_loss()[np.arange(len(keys)), owners] > SETTINGS.subtype_loss) & (
        sizes >= SETTINGS.group_cells
    )
    return np.log1p(comparison.means[apart]), owners[apart]


def equal_depth(means: NDArray, typical: NDArray) -> NDArray[np.float32]:
    """Rescale each row so that the widely expressed genes are at their typical level, whatever fills the total."""
    steady = typical >= np.quantile(typical, 0.8)
    if steady.sum() < _LEAST_STEADY_GENES:  # a targeted panel has none
        return means.astype(np.float32)
    wanted, factors = np.log1p(typical[steady]).mean(), np.ones((len(means), 1), np.float32)
    for _ in range(4):  # Newton's steps
        scaled = means[:, steady] * factors
        step = (wanted - np.log1p(scaled).mean(axis=1)) / ((scaled / (1 + scaled)).mean(axis=1) + 1e-3)
        factors = (factors * np.exp(step.clip(-1, 1))[:, None]).clip(0.25, 4)
    return (means * factors).astype(np.float32)


class ProfileComparison:
    """Populations of a query beside the reference's labels, on the genes that both measured."""

    def __init__(
        self, profiles: LabelProfiles, measured: NDArray[np.bool_], means: NDArray, count_sizes: NDArray
    ) -> None:
        """Take the populations' means of the measured genes, and what one count amounts to in each."""
        self._profiles, self._measured, self._count_sizes = profiles, measured, count_sizes[:, None]
        linear = np.expm1(profiles.levels[:, measured].astype(np.float32))
        typical = np.median(linear[: profiles.owners.max() + 1], axis=0)
        self.levels, self.means = np.log1p(equal_depth(linear, typical)), equal_depth(means, typical)

    def likeness(self, chances: NDArray) -> NDArray[np.float32]:
        """Return the cosines between the populations' departures from the labels that they have these chances of."""
        departures = unit_rows(np.log1p(self.means) - chances.astype(np.float32) @ self.levels[: chances.shape[1]])
        return departures @ departures.T

    def marker_loss(self) -> NDArray:
        """Return populations x labels: how far the label's markers have fallen towards their level in other labels."""
        count, margins = (
            min(SETTINGS.markers, self.levels.shape[1]),
            _margins(self.levels, owners := self._profiles.owners),
        )
        markers = np.argpartition(-margins, count - 1, axis=1)[:, :count]
        margins = np.take_along_axis(margins, markers, axis=1) + 1e-3
        found = np.log1p(self.means[:, markers] + 2 * self._count_sizes[..., None])  # what chance could have hidden
        lost = ((np.take_along_axis(self.levels, markers, axis=1) - found) / margins).clip(0, 1)
        signal, covered = (margins**2).sum(axis=1), 1.0
        if not self._measured.all():
            whole = -np.partition(-_margins(self._profiles.levels.astype(np.float32), owners), count - 1, axis=1)[
                :, :count
            ]
            covered = (signal / ((whole + 1e-3) ** 2).sum(axis=1)).clip(0, 1) ** 0.75
        losses = SETTINGS.usual_loss + covered * ((lost * margins**2).sum(axis=2) / signal - SETTINGS.usual_loss)
        return np.stack([losses[:, owners == label].min(axis=1) for label in range(owners.max() + 1)], axis=1)

    def excess(self) -> NDArray:
        """Return, from 0 to 1, how far the two highest genes are beyond what the reference allows."""
        surely = (np.sqrt(self.means) - 2 * np.sqrt(self._count_sizes)).clip(0) ** 2
        folds = np.log((surely + 0.3) / (np.expm1(self._profiles.ceiling[self._measured]) + 0.3))
        beyond = (np.partition(folds, -2, axis=1)[:, -2:].mean(axis=1) - SETTINGS.allowed_excess).clip(0, 1)
        return beyond * np.interp(self._profiles.spread, SETTINGS.telling_spread, (0, 1))


def _margins(levels: NDArray, owners: NDArray) -> NDArray:
    """Return how far each profile's genes lie above the quantile of the other labels."""
    labels = levels[: owners.max() + 1]
    ranked, (rank, part) = np.sort(labels, axis=0), divmod(SETTINGS.marker_quantile * (len(labels) - 2), 1)
    ranks = int(rank), min(int(rank) + 1, len(labels) - 2)
    # Leaving a label out moves the ranks from its own upwards by one.
    below, above = (np.where(labels <= ranked[at], ranked[at + 1], ranked[at]) for at in ranks)
    return (levels - (below * (1 - part) + above * part)[owners]).clip(0)
