"""Correlations of peaks with genes over groups of cells, against those of like peaks."""

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use

from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import nearest, unit_rows
from .._numerics.threads import Pool
from .evidence import stratify
from .tuning import TUNING

_PAIRS_AT_ONCE = 4_096


def cell_groups(points: np.ndarray, size: int, rng: np.random.Generator, pool: Pool) -> np.ndarray:
    """Return disjoint groups of about `size` like cells, or larger ones if there would be very many."""
    count = min(len(points) // size, TUNING.most_groups)
    sample = points[rng.permutation(len(points))[: TUNING.reduced_cells]].astype(np.float32)
    closest = nearest(averager(kmeans(sample, count, rng)) @ sample, points, k=1, pool=pool).indices[:, 0]
    return np.unique(closest, return_inverse=True)[1]


def profiles(means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return features x groups, such that inner products are correlations in which a group counts by its cells."""
    centred = means.T - (sizes @ means / sizes.sum()).astype(np.float32)[:, None]
    centred *= np.sqrt(sizes, dtype=np.float32)
    return unit_rows(centred)


def like_peaks(accessibility: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return strata of peaks that are about equally accessible and wide."""
    return stratify(accessibility, widths, max(TUNING.background_peaks, len(widths) // TUNING.most_strata**2))


def correlate(genes: np.ndarray, peaks: np.ndarray, strata: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return three rows for these pairs of gene and peak: the correlation, its z-score and its two-sided p-value.

    The background is the gene's correlation with every peak of the stratum. It holds what any peak shares with the
    gene, such as depth and cell type. The p-value is the larger of that and the one under shuffled groups.
    """
    found = np.empty((3, len(pairs)))
    for stratum in np.unique(strata[pairs[:, 1]]):
        background = peaks[strata == stratum].astype(np.float64)
        centre = background.mean(axis=0)
        covariance = background.T @ background / len(background) - np.outer(centre, centre)
        own = np.flatnonzero(strata[pairs[:, 1]] == stratum)
        for part in np.array_split(own, -(-len(own) // _PAIRS_AT_ONCE)):
            gene, peak = genes[pairs[part, 0]], peaks[pairs[part, 1]]
            variance = np.maximum(((gene @ covariance) * gene).sum(axis=1), 1 / (genes.shape[1] - 1))
            found[0, part] = (gene * peak).sum(axis=1)
            found[1, part] = (found[0, part] - gene @ centre) / np.sqrt(variance)
    # A gene and a peak that are both high in few groups meet there by chance more often than a normal curve allows.
    skews = [np.einsum("ij,ij,ij->i", own, own, own)[pairs[:, i]] for i, own in enumerate((genes, peaks))]
    skew = np.sqrt(genes.shape[1]) * skews[0] * skews[1] * np.sign(found[0])
    by_chance = scipy.stats.pearson3.sf(np.abs(found[0]) * np.sqrt(genes.shape[1] - 1), skew.clip(0))
    found[2] = np.minimum(2 * np.maximum(scipy.stats.norm.sf(np.abs(found[1])), by_chance), 1)
    return found
