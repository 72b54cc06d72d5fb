"""The scale of each gene in each batch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .genes import Moments

_PRIOR_COUNTS = 10  # added to both sides of a ratio of means, so that a few counts move it little
_LARGEST_RATIO = 4  # a greater one is more likely a population of few batches than a batch effect
_OFFSET_SHARE = 0.5


def root_mean_square(moments: Moments) -> NDArray[np.float64]:
    """Return LIGER's scale, batches x genes. A one-cell batch divides by one, and a gene without counts gets 0."""
    return np.sqrt(moments.squares / np.maximum(moments.n_cells - 1, 1)[:, None])


def gain_of(scale: NDArray) -> NDArray[np.float32]:
    """Return what multiplies the values: one over the scale, or 0 where that is 0."""
    return np.divide(1, scale, out=np.zeros(scale.shape, np.float32), where=scale > 1e-30, casting="same_kind")


def pooled_deviation(
    moments: Moments, measured: NDArray[np.bool_], assays: NDArray[np.integer], offset_share: float
) -> NDArray[np.float64]:
    """Return one scale for all the batches of an assay, so that it does not depend on a batch's composition.

    It is a gene's standard deviation plus `offset_share` of the median one, which keeps the noise of barely detected
    genes from weighing as much as a marker.
    """
    scale = np.zeros(measured.shape)
    for assay in np.unique(assays):
        own = assays == assay
        n_cells = np.maximum(moments.n_cells[own] @ measured[own], 1)
        mean, squares = ((sums[own] * measured[own]).sum(axis=0) / n_cells for sums in (moments.sums, moments.squares))
        deviation = np.sqrt(np.maximum(squares - mean**2, 0))
        varying = deviation > 1e-4 * mean
        offset = offset_share * np.median(deviation[varying]) if varying.any() else mean.max()
        gene_scale = np.where(mean > 0, deviation + offset, np.inf)
        # A mean square of 1 keeps one assay, such as methylation with its high baseline, from taking all the factors.
        level = np.sqrt((squares / gene_scale**2).sum() / max((mean > 0).sum(), 1))
        scale[own] = np.where(mean > 0, (deviation + offset) * level, 0)
    return scale


def levelled_deviation(
    moments: Moments, measured: NDArray[np.bool_], assays: NDArray[np.integer], target_sum: float
) -> NDArray[np.float64]:
    """Return scales that bring each batch's mean of a gene to its assay's, and then pool its deviation."""
    n_cells, ratios = moments.n_cells[:, None], np.ones(measured.shape)
    for assay in np.unique(assays):
        own = assays == assay
        mean = (moments.sums[own] * measured[own]).sum(axis=0) / (n_cells[own] * measured[own]).sum(axis=0).clip(1)
        one_count = target_sum * moments.inverse_totals[own]
        prior = _PRIOR_COUNTS * one_count[:, None] / n_cells[own] + 1e-30
        ratios[own] = (moments.sums[own] + prior) / (n_cells[own] * mean + prior)
    ratios = ratios.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO)
    levelled = replace(moments, sums=moments.sums / ratios, squares=moments.squares / ratios**2)
    return ratios * pooled_deviation(levelled, measured, assays, _OFFSET_SHARE)
