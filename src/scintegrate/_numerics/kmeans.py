"""A quick k-means that gives rare populations groups of their own."""

import numpy as np
from scipy import sparse

from .neighbors import squared_distances
from .voting import indicator, row_shares


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Group the cells by k-means, and return each cell's group. No group is empty."""
    if count >= len(points):
        return np.arange(len(points))
    # Seeds are drawn by their distance from earlier seeds, so that rare types get their own.
    seeds = [int(rng.integers(len(points)))]
    gaps = np.full(len(points), np.inf)
    lengths = np.einsum("ij,ij->i", points, points)
    for _ in range(count - 1):
        gaps = np.minimum(gaps, (lengths + lengths[seeds[-1]] - 2 * (points @ points[seeds[-1]])).clip(1e-12))
        reach = np.cumsum(gaps)
        seeds.append(int(np.searchsorted(reach, rng.random() * reach[-1])))
    centres = points[seeds]
    for _ in range(5):
        groups = np.unique(squared_distances(points, centres).argmin(axis=1), return_inverse=True)[1]
        centres = averager(groups) @ points
    return groups


def averager(groups: np.ndarray) -> sparse.csr_array:
    """Return the groups x cells matrix that averages each group's rows."""
    return row_shares(sparse.csr_array(indicator(groups, groups.max() + 1).T))
