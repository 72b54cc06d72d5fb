"""Choosing genes from their moments in each batch."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ..._numerics.groups import group_chunks

_ALPHA, _LEAST_LOG_RATIO = 0.99, 0.1
_TESTED_GENES, _NOISE_MARGIN = 1000, 1.5


@dataclass(frozen=True)
class Moments:
    """Sums over each batch's cells: of every gene's values, of their squares, and of one over the cell's total."""

    n_cells: NDArray[np.int64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    inverse_totals: NDArray[np.float64]
    totals: NDArray[np.float32] | None = None
    """Each cell's total over all genes, before it was normalised."""

    def pooled(self, batches: list[int]) -> "Moments":
        """Return these batches as one."""
        totals: tuple[NDArray, ...] = (self.n_cells, self.sums, self.squares, self.inverse_totals)
        return Moments(*(each[batches].sum(axis=0, keepdims=True) for each in totals))

    def of_detected(self, batch: int) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
        """Return the genes that a batch detects, their means, and their sample variances."""
        n = self.n_cells[batch]
        genes = np.flatnonzero(self.sums[batch] > 0)
        mean = self.sums[batch, genes] / n
        return genes, mean, np.maximum(self.squares[batch, genes] - n * mean**2, 0) / max(n - 1, 1)


@dataclass(frozen=True)
class Selection:
    """For each gene: whether it was chosen, how many batches flagged it, and its score."""

    chosen: NDArray[np.bool_]
    n_batches: NDArray[np.int64]
    score: NDArray[np.float64]


def _best(n_batches: NDArray, score: NDArray, eligible: NDArray[np.bool_], n_top: int | None) -> Selection:
    order = np.lexsort((-score, -n_batches))
    chosen = np.zeros(len(score), bool)
    chosen[order[eligible[order]][:n_top]] = True
    return Selection(chosen, n_batches, score)


@dataclass(frozen=True)
class GeneRule:
    """A way to select genes: `"dispersion"`, `"seurat"` or `"liger"`, on moments that suit it."""

    moments: Moments
    batches: NDArray[np.intp]
    flavor: str
    combine: str = "union"

    def select(self, n_top: int | None, eligible: NDArray[np.bool_]) -> Selection:
        """Choose among the eligible genes that some batch detects."""
        eligible = eligible & self.moments.sums.any(axis=0)
        return (
            self._by_excess_variance(n_top, eligible)
            if self.flavor == "liger"
            else self._by_dispersion(n_top, eligible)
        )

    def select_with_unshared(self, n_top: int | None, shared: NDArray[np.bool_]) -> Selection:
        """Choose among the shared genes, and then up to as many of the others."""
        selection = self.select(n_top, shared)
        if shared.all():
            return selection
        # An unshared feature must be among the best of its own batch, or files' stray genes would fill the list.
        rule = replace(self, batches=np.arange(len(self.moments.n_cells)))
        own = rule.select(n_top, ~shared & (rule.select(n_top, np.ones_like(shared)).n_batches > 0))
        n_batches, score = (
            np.where(shared, selection.n_batches, own.n_batches),
            np.where(shared, selection.score, own.score),
        )
        return Selection(selection.chosen | own.chosen, n_batches, score)

    def _voters(self) -> list[int]:
        """Drop the batches that have no variance to speak of, unless none would be left."""
        detecting = [batch for batch in self.batches if self.moments.inverse_totals[batch] > 0]
        return [batch for batch in detecting if self.moments.n_cells[batch] > 1] or detecting

    def _by_dispersion(self, n_top: int | None, eligible: NDArray[np.bool_]) -> Selection:
        """Rank by how many batches flag a gene, then by its mean normalised dispersion."""
        moments, voters, standardise = self.moments, self._voters(), _cell_ranger_scores
        if self.flavor == "seurat":
            standardise = _seurat_scores
            if differ_by_noise_alone(moments, voters):  # a vote among them would only add that noise
                moments, voters = moments.pooled(voters), [0]
        n_batches, score = np.zeros(len(eligible), np.int64), np.zeros(len(eligible))
        for batch in voters:
            genes, mean, variance = moments.of_detected(batch)
            if (own := eligible[genes]).any():
                scores = standardise(mean, variance / mean)[own]
                n_batches[genes[own]] += scores >= np.sort(scores)[-(n_top or 0) :][0]
                score[genes[own]] += scores / len(voters)
        return _best(n_batches, score, eligible, n_top)

    def _by_excess_variance(self, n_top: int | None, eligible: NDArray[np.bool_]) -> Selection:
        """Keep the genes whose share of a cell varies more than Poisson sampling explains.

        The score is the largest log ratio of the two variances among the batches, or the smallest for an intersection.
        A batch has no say on a gene that it does not detect.
        """
        n_genes, union = len(eligible), self.combine == "union"
        n_batches, n_detecting = np.zeros(n_genes, np.int64), np.zeros(n_genes, np.int64)
        score = np.full(n_genes, np.nan)
        for batch in self._voters():
            genes, mean, variance = self.moments.of_detected(batch)
            n = self.moments.n_cells[batch]
            poisson = self.moments.inverse_totals[batch] / n
            z = ndtri(1 - _ALPHA / (2 * len(genes)))
            log_ratio = np.log10(np.maximum(variance / (mean * poisson), np.finfo(float).tiny))
            significant = variance / poisson > mean + z * np.sqrt(mean * poisson / n)
            n_batches[genes] += significant & (log_ratio > _LEAST_LOG_RATIO)
            n_detecting[genes] += 1
            score[genes] = (np.fmax if union else np.fmin)(score[genes], log_ratio)
        eligible = eligible & (n_detecting > 0)
        if n_top is None:
            return Selection(eligible & (n_batches >= (1 if union else n_detecting)), n_batches, score)
        return Selection(_best(np.zeros(n_genes), score, eligible, n_top).chosen, n_batches, score)


def differ_by_noise_alone(moments: Moments, batches: list[int]) -> bool:
    """Tell whether the best-measured genes' means vary between batches hardly more than their cells explain."""
    n_cells, totals = moments.n_cells[batches, None], np.isin(np.arange(len(moments.sums)), batches) @ moments.sums
    genes = np.argsort(-totals, kind="stable")[: min(_TESTED_GENES, np.count_nonzero(totals))]
    sums, squares = (each[np.ix_(batches, genes)] for each in (moments.sums, moments.squares))
    between = (sums**2 / n_cells).sum(axis=0) - totals[genes] ** 2 / n_cells.sum()
    within = (squares - sums**2 / n_cells).sum(axis=0) / max(n_cells.sum() - len(batches), 1)
    return len(batches) > 1 and bool(np.mean(between / within.clip(1e-30)) < _NOISE_MARGIN * (len(batches) - 1))


def _cell_ranger_scores(mean: NDArray, dispersion: NDArray) -> NDArray:
    """Return robust z-scores among genes of like rank in mean. A bin with no spread scores zero."""
    bins = np.searchsorted(np.percentile(mean, np.arange(10, 105, 5)), mean)
    scores = np.zeros_like(dispersion)
    for _, members in group_chunks(bins, len(bins)):
        deviation = dispersion[members] - _median(dispersion[members])
        if (spread := _median(np.abs(deviation)) / ndtri(0.75)) > 0:
            scores[members] = deviation / spread
    return scores


def _median(values: NDArray) -> float:
    ordered = np.sort(values)  # several times faster than np.median at this size
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _seurat_scores(mean: NDArray, dispersion: NDArray) -> NDArray:
    """Return z-scores of the log dispersion in 20 equal bins of the log mean. A gene alone in its bin scores one."""
    level, value = np.log1p(mean), np.log(np.maximum(dispersion, 1e-12))
    bins = np.searchsorted(np.linspace(level.min(), level.max(), 21)[1:-1], level)
    size = np.bincount(bins)[bins]
    deviation = value - np.bincount(bins, value)[bins] / size
    spread = np.sqrt(np.bincount(bins, deviation**2)[bins] / np.maximum(size - 1, 1))
    return np.divide(deviation, spread, out=(size == 1).astype(float), where=spread > 1e-9)
