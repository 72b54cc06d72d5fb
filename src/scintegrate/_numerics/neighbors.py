"""The package's one nearest-neighbour search: exact wherever that is affordable, pynndescent beyond."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from .jit import kernel
from .threads import Pool

Metric = Literal["euclidean", "cosine"]

# Below either bound, comparing all pairs is done before pynndescent has compiled itself and built its index.
_EXACT_PAIRS = 200_000**2
_EXACT_REFERENCES = 20_000
_QUERY_TILE = 256
_REFERENCE_TILE = 2048


@dataclass(frozen=True)
class Neighbors:
    """For each query, its nearest reference rows and their distances, nearest first."""

    indices: np.ndarray
    distances: np.ndarray

    def graph(self, n_references: int, weights: np.ndarray | None = None) -> sparse.csr_array:
        """Return a queries x references matrix that holds `weights`, or equal weights that sum to 1 in each row."""
        n, k = self.indices.shape
        values = np.full(n * k, 1 / max(k, 1), np.float32) if weights is None else weights.flatten()
        return sparse.csr_array((values, self.indices.flatten(), np.arange(n + 1) * k), shape=(n, n_references))


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A zero row stays zero."""
    length = np.sqrt(np.einsum("...i,...i->...", x, x))[..., None]
    return x / np.where(length > 0, length, 1)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distance of each row of `a` to each row of `b`."""
    squares = (-2 * a) @ b.T
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.maximum(squares, 0, out=squares)


def nearest(
    references: np.ndarray,
    queries: np.ndarray | None = None,
    *,
    k: int,
    metric: Metric = "euclidean",
    pool: Pool | None = None,
    seed: int = 0,
) -> Neighbors:
    """Find each query's `k` nearest references, or all of them where there are fewer.

    Without `queries` the references are searched against themselves, and each is its own first neighbour even among
    duplicates. The values must be finite. Exact results do not depend on the pool's size.
    """
    k = min(k, len(references))
    if metric == "cosine":
        references, queries = unit_rows(references), None if queries is None else unit_rows(queries)
    # Distances come from inner products, which lose their precision far from the origin.
    centre = references.mean(axis=0, dtype=np.float64).astype(np.result_type(references, np.float32))
    references = np.ascontiguousarray(references - centre, dtype=np.float32)
    asked = references if queries is None else np.ascontiguousarray(queries - centre, dtype=np.float32)
    if len(references) <= _EXACT_REFERENCES or len(references) * len(asked) <= _EXACT_PAIRS:
        indices, distances = _exact(references, asked, k, pool)
    else:
        indices, distances = _approximate(references, None if queries is None else asked, k, pool, seed)
    if queries is None:
        _put_self_first(indices, distances)
    return Neighbors(indices, distances**2 / 2 if metric == "cosine" else distances)


def _exact(references: np.ndarray, queries: np.ndarray, k: int, pool: Pool | None) -> tuple[np.ndarray, np.ndarray]:
    indices = np.zeros((len(queries), k), np.int32)
    distances = np.empty((len(queries), k), np.float32)
    half_squares = np.einsum("ij,ij->i", references, references) / 2

    def search(start: int) -> None:
        rows = slice(start, start + _QUERY_TILE)
        keys = distances[rows]
        keys[:] = np.inf
        for first in range(0, len(references), _REFERENCE_TILE):
            tile = slice(first, first + _REFERENCE_TILE)
            _keep_smallest(queries[rows] @ references[tile].T, half_squares[tile], first, keys, indices[rows])
        keys[:] = np.sqrt(np.maximum(2 * keys + np.einsum("ij,ij->i", queries[rows], queries[rows])[:, None], 0))

    starts = range(0, len(queries), _QUERY_TILE)
    if pool is None:
        for start in starts:
            search(start)
    else:
        pool.each(search, starts)
    return indices, distances


@kernel
def _keep_smallest(
    products: np.ndarray, half_squares: np.ndarray, first: int, keys: np.ndarray, indices: np.ndarray
) -> None:
    """Merge a tile of candidates into each query's sorted list."""
    last = keys.shape[1] - 1
    for query in range(products.shape[0]):
        worst = keys[query, last]
        for candidate in range(products.shape[1]):
            key = half_squares[candidate] - products[query, candidate]
            if key < worst:
                slot = last
                while slot > 0 and keys[query, slot - 1] > key:
                    keys[query, slot] = keys[query, slot - 1]
                    indices[query, slot] = indices[query, slot - 1]
                    slot -= 1
                keys[query, slot] = key
                indices[query, slot] = first + candidate
                worst = keys[query, last]


def _approximate(
    references: np.ndarray, queries: np.ndarray | None, k: int, pool: Pool | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    from pynndescent import NNDescent

    # One thread, because its result depends on the number of threads.
    index = NNDescent(references, n_neighbors=max(k, 30), random_state=seed, n_jobs=1)
    indices, distances = index.neighbor_graph if queries is None else index.query(queries, k=k, epsilon=0.2)
    indices, distances = indices[:, :k].astype(np.int32), distances[:, :k].astype(np.float32)
    # It marks with -1 the neighbours that it failed to find, as happens among many identical rows.
    failed = np.flatnonzero((indices < 0).any(axis=1))
    indices[failed], distances[failed] = _exact(
        references, (references if queries is None else queries)[failed], k, pool
    )
    return indices, distances


def _put_self_first(indices: np.ndarray, distances: np.ndarray) -> None:
    own = np.arange(len(indices))
    displaced = np.flatnonzero(indices[:, 0] != own)
    is_self = indices[displaced] == displaced[:, None]
    slots = np.where(is_self.any(axis=1), is_self.argmax(axis=1), indices.shape[1] - 1)
    indices[displaced, slots] = indices[displaced, 0]
    indices[:, 0], distances[:, 0] = own, 0
