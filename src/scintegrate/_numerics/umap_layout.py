"""A UMAP of any number of cells: igraph lays out a sample, and every other cell is placed among its neighbours."""

import numpy as np
from numpy.typing import NDArray

from .graphs import umap
from .layout import place_in_layout, representative_sample
from .neighbors import nearest
from .threads import Pool

LAID_OUT_CELLS = 20_000
# More cells settle in fewer epochs, since each epoch makes more steps. One of igraph's is several of umap-learn's.
_CELL_EPOCHS, _LEAST_EPOCHS, _MOST_EPOCHS = 100_000, 25, 100
_START_SPREAD = 5  # about that of a finished layout
_LEAST_CELLS = 10


def principal_plane(points: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the first two principal components."""
    centred = np.pad(points - points.mean(axis=0), [(0, 0), (0, max(2 - points.shape[1], 0))])
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]


def umap_layout(
    points: NDArray[np.float32],
    max_cells: int | None,
    rng: np.random.Generator,
    pool: Pool,
    *,
    n_neighbors: int = 15,
    min_dist: float = 0.5,
) -> NDArray[np.float32]:
    """Return two coordinates for every cell."""
    if len(points) < _LEAST_CELLS or not np.ptp(points, axis=0).any():
        return principal_plane(points)
    rows = representative_sample(points, max_cells or len(points), rng, pool=pool)
    found = nearest(sample := points[rows], k=min(n_neighbors, len(rows) - 1), pool=pool)
    start = principal_plane(sample)
    start *= _START_SPREAD / (start[:, 0].std() or 1)
    start += rng.normal(0, 1e-3, start.shape)  # parts cells that are identical
    epochs = int(np.clip(_CELL_EPOCHS // len(rows), _LEAST_EPOCHS, _MOST_EPOCHS))
    sampled = umap(found, start, min_dist, epochs, int(rng.integers(2**31)))
    if len(rows) == len(points):
        return sampled
    layout = place_in_layout(sample, sampled, points, pool)
    layout[rows] = sampled
    return layout
