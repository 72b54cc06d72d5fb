"""Choosing genes from their moments in each batch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri


@dataclass(frozen=True)
class Moments:
    """Sums over each batch's cells: of every gene's values, of their squares, and of one over the cell's total."""

    n_cells: NDArray[np.int64]
    sums: NDArray[np.float64]
    squares: NDArray[np.float64]
    inverse_totals: NDArray[np.float64]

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


def _voters(moments: Moments, batches: NDArray[np.intp]) -> NDArray[np.intp]:
    """Drop the batches that have no variance to speak of, unless none would be left."""
    able = batches[(moments.n_cells[batches] > 1) & (moments.inverse_totals[batches] > 0)]
    return able if len(able) else batches


def _best(n_batches: NDArray, score: NDArray, eligible: NDArray[np.bool_], n_top: int | None) -> Selection:
    order = np.lexsort((-score, -n_batches))
    chosen = np.zeros(len(score), bool)
    chosen[order[eligible[order]][:n_top]] = True
    return Selection(chosen, n_batches, score)


def by_dispersion(moments: Moments, batches: NDArray[np.intp], n_top: int, eligible: NDArray[np.bool_]) -> Selection:
    """Rank as Cell Ranger does: by how many batches flag a gene, then by its mean normalised dispersion."""
    batches = _voters(moments, batches)
    n_batches, score = np.zeros(len(eligible), np.int64), np.zeros(len(eligible))
    for batch in batches:
        genes, mean, variance = moments.of_detected(batch)
        if not eligible[genes].any():
            continue
        normalised = _normalise_in_bins(variance / mean, mean)[eligible[genes]]
        genes = genes[eligible[genes]]
        n_batches[genes] += normalised >= np.sort(normalised)[-n_top:][0]
        score[genes] += normalised / len(batches)
    return _best(n_batches, score, eligible & moments.sums.any(axis=0), n_top)


def _normalise_in_bins(dispersion: NDArray, mean: NDArray) -> NDArray:
    """Return robust z-scores among genes of like mean. A bin with no spread scores zero."""
    bins = np.searchsorted(np.percentile(mean, np.arange(10, 105, 5)), mean)
    normalised = np.zeros_like(dispersion)
    for index in np.unique(bins):
        members = np.flatnonzero(bins == index)
        deviation = dispersion[members] - np.median(dispersion[members])
        spread = np.median(np.abs(deviation)) / ndtri(0.75)
        if spread > 0:
            normalised[members] = deviation / spread
    return normalised


def by_excess_variance(
    moments: Moments,
    batches: NDArray[np.intp],
    n_top: int | None,
    eligible: NDArray[np.bool_],
    *,
    combine: Literal["union", "intersection"],
    alpha: float,
    min_log_ratio: float,
) -> Selection:
    """Select as LIGER does: genes whose share of a cell varies more than Poisson sampling explains.

    The score is the largest log ratio of the two variances among the batches, or the smallest for an intersection.
    A batch has no say on a gene that it does not detect.
    """
    n_genes = len(eligible)
    n_batches, n_detecting = np.zeros(n_genes, np.int64), np.zeros(n_genes, np.int64)
    score = np.full(n_genes, np.nan)
    for batch in _voters(moments, batches):
        genes, mean, variance = moments.of_detected(batch)
        if not len(genes):
            continue
        n = moments.n_cells[batch]
        poisson = moments.inverse_totals[batch] / n
        z = ndtri(1 - alpha / (2 * len(genes)))
        log_ratio = np.log10(np.maximum(variance / (mean * poisson), np.finfo(float).tiny))
        n_batches[genes] += (variance / poisson > mean + z * np.sqrt(mean * poisson / n)) & (log_ratio > min_log_ratio)
        n_detecting[genes] += 1
        score[genes] = (np.fmax if combine == "union" else np.fmin)(score[genes], log_ratio)
    eligible = eligible & (n_detecting > 0)
    if n_top is None:
        needed = 1 if combine == "union" else n_detecting
        return Selection(eligible & (n_batches >= needed), n_batches, score)
    return Selection(_best(np.zeros(n_genes), score, eligible, n_top).chosen, n_batches, score)
