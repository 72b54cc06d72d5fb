"""What igraph does for the package: Leiden and UMAP. Unlike umap-learn, it has nothing to compile at first use."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .neighbors import Neighbors

_generator_lock = threading.Lock()  # igraph has one generator for the process


@contextmanager
def _seeded_igraph(seed: int) -> Iterator[Any]:
    import igraph

    with _generator_lock:
        igraph.set_random_number_generator(random.Random(seed))
        try:
            yield igraph
        finally:
            igraph.set_random_number_generator(random)


def leiden(weights: sparse.sparray, resolutions: Sequence[float], seed: int) -> list[NDArray[np.intp]]:
    """Return the communities at each resolution. Every stored entry of `weights` is an undirected edge."""
    edges, found = sparse.coo_array(weights), []
    with _seeded_igraph(seed) as igraph:
        graph = igraph.Graph(weights.shape[0], np.column_stack([edges.row, edges.col]))
    for resolution in resolutions:
        with _seeded_igraph(seed):
            communities = graph.community_leiden("modularity", weights=edges.data, resolution=resolution)
        found.append(np.asarray(communities.membership))
    return found


def umap(neighbors: Neighbors, start: NDArray, min_dist: float, epochs: int, seed: int) -> NDArray[np.float32]:
    """Return the layout of cells with these neighbours, of which the first is the cell itself."""
    others, distances = neighbors.indices[:, 1:], neighbors.distances[:, 1:]
    edges = np.column_stack([np.repeat(np.arange(len(others)), others.shape[1]), others.ravel()])
    lengths = distances.ravel() / (distances.mean() or 1)  # igraph searches each cell's bandwidth from 1
    with _seeded_igraph(seed) as igraph:
        graph = igraph.Graph(len(others), edges, directed=True)
        layout = graph.layout_umap(dist=lengths.tolist(), seed=start.tolist(), min_dist=min_dist, epochs=epochs)
    return np.array(layout.coords, np.float32)
