"""A quick k-means that gives rare populations groups of their own."""

import numpy as np
from scipy import sparse

from .jit import kernel
from .neighbors import squared_distances


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Group the cells by k-means, and return each cell's group. No group is empty."""
    if count >= len(points):
        return np.arange(len(points))
    by_axis = np.ascontiguousarray(points.T, np.float32)
    centres = points[_spread_seeds(by_axis, int(rng.integers(len(points))), rng.random(count - 1))]
    for _ in range(5):
        nearest = squared_distances(points, centres).argmin(axis=1)
        groups = (np.cumsum(np.bincount(nearest) > 0) - 1)[nearest]
        centres = averager(groups) @ points
    return groups


@kernel
def _spread_seeds(by_axis: np.ndarray, first: int, draws: np.ndarray) -> np.ndarray:
    """Draw each seed by its squared distance from the earlier ones, so that rare types get their own."""
    n = by_axis.shape[1]
    seeds, gaps, new = np.full(len(draws) + 1, first), np.full(n, np.inf, np.float32), np.empty(n, np.float32)
    for drawn in range(len(draws)):
        new[:] = 1e-12
        for axis in by_axis:
            origin = axis[seeds[drawn]]
            for cell in range(n):
                new[cell] += (axis[cell] - origin) ** 2
        total = 0.0
        for cell in range(n):
            gaps[cell] = min(gaps[cell], new[cell])
            total += gaps[cell]
        left, cell = draws[drawn] * total - gaps[0], 0
        while left > 0 and cell < n - 1:
            cell += 1
            left -= gaps[cell]
        seeds[drawn + 1] = cell
    return seeds


def averager(groups: np.ndarray) -> sparse.csr_array:
    """Return the groups x cells matrix that averages each group's rows."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    shares = (1 / sizes[groups[order]]).astype(np.float32)
    return sparse.csr_array((shares, order, np.append(0, np.cumsum(sizes))), shape=(len(sizes), len(groups)))
