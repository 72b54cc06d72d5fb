"""Leiden clusters of any number of cells: igraph clusters a sample, and every other cell follows its neighbours."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .graphs import leiden
from .layout import SampleIndex, representative_sample
from .neighbors import Neighbors, nearest
from .threads import Pool
from .voting import distance_weights, vote

CLUSTERED_CELLS = 30_000


def cluster_cells(
    points: NDArray[np.float32],
    resolutions: Sequence[float],
    max_cells: int | None,
    rng: np.random.Generator,
    pool: Pool,
    *,
    n_neighbors: int = 15,
) -> list[NDArray[np.int32]]:
    """Return every cell's cluster at each resolution, numbered from the largest."""
    rows = representative_sample(points, max_cells or len(points), rng, pool=pool)
    found = nearest(sample := points[rows], k=n_neighbors, pool=pool)
    weights = found.graph(len(rows))
    if len(rows) > 1:
        others = Neighbors(found.indices[:, 1:], found.distances[:, 1:])
        weights = others.graph(len(rows), distance_weights(others))
    sampled = leiden(sparse.triu(weights + weights.T), resolutions, int(rng.integers(2**31)))
    clusters = np.empty((len(resolutions), len(points)), np.int32)
    if len(rows) < len(points):
        index = SampleIndex(sample, n_neighbors)

        def follow(part: tuple[int, NDArray]) -> None:
            near = index.search(part[0], points[part[1]])
            graph = near.graph(len(rows), distance_weights(near))
            clusters[:, part[1]] = [vote(graph, own)[0] for own in sampled]

        pool.each(follow, index.regions(points, pool))
    clusters[:, rows] = sampled
    return [np.argsort(np.argsort(-np.bincount(own), kind="stable")).astype(np.int32)[own] for own in clusters]
