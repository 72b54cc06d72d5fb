"""Reading genes off an aligned embedding, by a regression in which each batch has its own intercept.

What the embedding leaves of a batch's level is its batch effect, and is dropped. Differences between batches that were
left apart stay, and so do those between conditions, population by population, as far as their samples bear them out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.groups import group_chunks, group_sums
from ..anchored.parameters import Parameters
from ..design import Conditions, Design

# Relative to the mean variance. It keeps a direction that barely varies within batches from being extrapolated.
_RIDGE = 1e-3
# The F ratio at which half is kept of the part of a condition's effect that batches could mimic.
_HALF_KEPT = 2
_CELLS_FOR_MEANS = 2000


@dataclass(frozen=True)
class Readout:
    """A cell's genes are its place times `slopes`, plus its batch's `levels`, plus its stratum's `effects`."""

    embedding: NDArray[np.float32]
    batches: NDArray[np.integer]
    strata: NDArray[np.integer]
    slopes: NDArray[np.float32]
    levels: NDArray[np.float32]
    effects: NDArray[np.float32]

    def predict(self, rows: slice) -> NDArray[np.float32]:
        """Return these cells x genes. A gene that no present batch measured is NaN."""
        values = self._linear(rows)
        np.maximum(values, 0, out=values)
        values *= self._kept_means
        return values

    @cached_property
    def _kept_means(self) -> NDArray[np.float32]:
        """What takes each gene back to its mean, which cutting off negative values has raised."""
        values = self._linear(slice(None, None, -(-len(self.embedding) // _CELLS_FOR_MEANS)))
        whole, positive = values.sum(axis=0), np.maximum(values, 0, out=values).sum(axis=0)
        return np.divide(whole, positive, out=np.ones_like(whole), where=whole > 0)

    def _linear(self, rows: slice) -> NDArray[np.float32]:
        values = self.embedding[rows] @ self.slopes
        values += self.levels[self.batches[rows]]
        if len(self.effects) > 1:
            values += self.effects[self.strata[rows]]
        return values


class ReadoutSums:
    """Gathers the sums of the regression from chunks of cells. `measured` is batches x genes."""

    def __init__(
        self, embedding: NDArray[np.float32], batches: NDArray[np.integer], populations: NDArray, measured: NDArray
    ) -> None:
        self._embedding, self._batches, self._populations, self._measured = embedding, batches, populations, measured
        width, self._shape = embedding.shape[1], (len(measured), int(populations.max()) + 1)
        self._pairs = batches.astype(np.intp) * self._shape[1] + populations
        self._sizes = np.bincount(self._pairs, minlength=np.prod(self._shape)).reshape(self._shape)
        self._places = np.zeros((*self._shape, width))
        self._centres, self._scatter = np.zeros((len(measured), width)), np.zeros((len(measured), width, width))
        for batch, rows in group_chunks(batches, len(batches)):
            self._centres[batch] = embedding[rows].mean(axis=0, dtype=float)
            offsets = embedding[rows] - self._centres[batch]
            self._scatter[batch] = offsets.T @ offsets
            self._places[batch] = group_sums(embedding[rows], populations[rows], self._shape[1])
        self._products = np.zeros((measured.shape[1], width))
        self._totals = np.zeros((self._sizes.size, measured.shape[1]), np.float32)

    def add(self, rows: NDArray[np.intp], values: sparse.csr_matrix) -> None:
        """Take in these cells' values of the genes."""
        if not len(rows):
            return
        batches = self._batches[rows]
        values.data *= self._measured[np.repeat(batches, np.diff(values.indptr)), values.indices]
        self._products += values.T @ (self._embedding[rows] - self._centres[batches])
        pairs, places = np.unique(self._pairs[rows], return_inverse=True)
        members = sparse.csr_matrix((np.ones(len(rows), np.float32), (places, np.arange(len(rows)))))
        sums = (members @ values).tocoo()
        self._totals[pairs[sums.row], sums.col] += sums.data

    def solve(self, design: Design, groups: NDArray[np.intp]) -> Readout:
        """Fit the regression. Batches are levelled only within their `groups`."""
        slopes = np.zeros(self._products.T.shape, np.float32)
        patterns, places = np.unique(self._measured.T, axis=0, return_inverse=True)
        for place, genes in group_chunks(places.ravel(), len(places)):
            scatter = self._scatter[patterns[place]].sum(axis=0)
            scatter += (_RIDGE * scatter.diagonal().mean() + 1e-6) * np.eye(len(scatter))
            slopes[:, genes] = np.linalg.solve(scatter, self._products[genes].T)
        residuals = self._totals.reshape(*self._shape, -1)
        for own, sums, measured in zip(residuals, self._places, self._measured, strict=True):
            own -= sums.astype(np.float32) @ slopes * measured

        sums, n_cells = residuals.sum(axis=1, dtype=float), self._sizes.sum(axis=1, keepdims=True) * self._measured
        with np.errstate(invalid="ignore"):
            levels = sums.sum(axis=0) / n_cells.sum(axis=0)
            joined = (group_sums(sums, groups) / group_sums(n_cells, groups))[groups]
            levels = np.where(np.isnan(joined), levels, joined)
            levels += (1 - design.strength) * np.nan_to_num(sums / n_cells - levels)
        strata, effects = self._populations, np.zeros((1, slopes.shape[1]), np.float32)
        if design.conditions is not None:
            strata = design.conditions.of_batch[self._batches] * self._shape[1] + self._populations
            effects = design.strength * self._condition_effects(
                residuals, np.nan_to_num(levels), design.conditions, slopes
            )
        return Readout(self._embedding, self._batches, strata, slopes, levels.astype(np.float32), effects)

    def _condition_effects(
        self, residuals: NDArray, levels: NDArray, conditions: Conditions, slopes: NDArray
    ) -> NDArray[np.float32]:
        """Return (conditions x populations) x genes, from the sums of the residuals, which it overwrites.

        A technical effect scales a gene alike in all of a sample's populations. So only that part of a condition's
        effect can be mistaken for one, and it is kept as far as it exceeds the samples' scatter.
        """
        sizes, n_cells = self._sizes.astype(np.float32), self._sizes.sum(axis=0).clip(1)[:, None]
        profiles = (self._places.sum(axis=0) @ slopes + residuals.sum(axis=0)) / n_cells
        profiles = profiles.clip(1e-6).astype(np.float32)
        factors = np.empty(levels.shape)
        for batch, (own, n) in enumerate(zip(residuals, sizes[..., None], strict=True)):
            own -= n * levels[batch] * self._measured[batch]
            factors[batch] = (own * profiles).sum(axis=0) / ((n * profiles**2).sum(axis=0) + 1e-30)
            own /= n.clip(1)
            own -= factors[batch] * profiles * (n > 0)
        weights = (sizes + 1e-3) / (sizes + Parameters.half_trusted_size)
        common, between, within = conditions.compare(factors, weights.max(axis=1))
        common *= between / (between + _HALF_KEPT * within + 1e-30)
        local = [conditions.compare(*pair)[0] for pair in zip(residuals.swapaxes(0, 1), weights.T, strict=True)]
        effects = np.stack(local, axis=1) + common[:, None] * profiles
        return effects.reshape(-1, residuals.shape[2]).astype(np.float32)
