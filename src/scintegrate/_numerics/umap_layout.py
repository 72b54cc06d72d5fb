"""A UMAP of any number of cells: umap-learn lays out a sample, and every other cell is placed among its neighbours."""

import threading
import warnings

import numpy as np
from numpy.typing import NDArray

from .layout import place_in_layout, representative_sample
from .neighbors import nearest
from .threads import Pool

LAID_OUT_CELLS = 20_000
# More cells settle in fewer epochs, since each epoch makes more steps.
_CELL_EPOCHS, _LEAST_EPOCHS, _MOST_EPOCHS = 2_000_000, 100, 200
_LEAST_CELLS = 10
_umap = threading.Lock()  # its parallel kernels abort the process when two threads call them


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
    with _umap, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a search index that is not needed, and of threads that a seed rules out
        from umap import UMAP

        sampled = UMAP(
            n_neighbors=found.indices.shape[1],
            min_dist=min_dist,
            n_epochs=int(np.clip(_CELL_EPOCHS // len(rows), _LEAST_EPOCHS, _MOST_EPOCHS)),
            precomputed_knn=(found.indices, found.distances),
            force_approximation_algorithm=True,  # else a small input's neighbours are searched for again
            random_state=int(rng.integers(2**31)),
        ).fit_transform(sample)
    if len(rows) == len(points):
        return sampled
    layout = place_in_layout(sample, sampled, points, pool)
    layout[rows] = sampled
    return layout
