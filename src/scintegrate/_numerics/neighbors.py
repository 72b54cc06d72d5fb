"""The package's one nearest-neighbour search: exact where that is quick, and among nearby regions beyond."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from .groups import group_chunks
from .jit import kernel
from .simd import trailing_zeros
from .threads import SERIAL, Pool

Metric = Literal["euclidean", "cosine"]

# Below either bound, comparing all pairs takes no longer than searching by regions, or only a second or two.
_EXACT_PAIRS = 50_000**2
_EXACT_REFERENCES = 25_000
# An inverted-file index: each query is compared with the cells of its nearest k-means regions.
_CELLS_OF_A_REGION, _REGIONS_SEARCHED = 400, 32
_QUERIES_AT_ONCE = 8192
_QUERY_TILE = 256
_REFERENCE_TILE = 2048
_ONE, _WORD = np.uint64(1), np.uint64(64)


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
    regions: int = _REGIONS_SEARCHED,
    pool: Pool = SERIAL,
) -> Neighbors:
    """Find each query's `k` nearest references, or all of them where there are fewer.

    Without `queries` the references are searched against themselves, and each is its own first neighbour even among
    duplicates. The values must be finite. Results do not depend on the pool's size. Fewer `regions` trade recall
    for speed on large inputs.
    """
    k = min(k, len(references))
    if metric == "cosine":
        references, queries = unit_rows(references), None if queries is None else unit_rows(queries)
    # Distances come from inner products, which lose their precision far from the origin.
    centre = references.mean(axis=0, dtype=np.float64).astype(np.result_type(references, np.float32))
    references = np.ascontiguousarray(references - centre, dtype=np.float32)
    shifted = references if queries is None else np.ascontiguousarray(queries - centre, dtype=np.float32)
    effort = regions / _REGIONS_SEARCHED
    if len(references) <= effort * _EXACT_REFERENCES or len(references) * len(shifted) <= effort**2 * _EXACT_PAIRS:
        indices, distances = _exact(references, shifted, k, pool)
    else:
        indices, distances = _by_regions(references, shifted, k, regions, pool)
    if queries is None:
        _put_self_first(indices, distances)
    return Neighbors(indices, distances**2 / 2 if metric == "cosine" else distances)


class _RunningNearest:
    """Some queries' nearest references so far, in order."""

    def __init__(self, queries: np.ndarray, k: int) -> None:
        self._queries = queries
        self._indices = np.zeros((len(queries), k), np.int32)
        self._keys = np.full((len(queries), k), np.inf, np.float32)

    def update(self, subset: np.ndarray, references: np.ndarray, half_squares: np.ndarray, ids: np.ndarray) -> None:
        """Compare a subset of the queries with these references, whose rows in the whole are `ids`."""
        for start in range(0, len(subset), _QUERY_TILE):
            rows = subset[start : start + _QUERY_TILE]
            queries = self._queries[rows]
            for first in range(0, len(references), _REFERENCE_TILE):
                tile = slice(first, first + _REFERENCE_TILE)
                products = queries @ references[tile].T
                _keep_smallest(products, half_squares[tile], rows, ids[tile], self._keys, self._indices)

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the references' rows and distances. A place that none has filled is infinitely far."""
        return self._indices, np.sqrt(np.maximum(2 * (self._keys + _half_squares(self._queries)[:, None]), 0))


def _half_squares(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points) / 2


def _exact(references: np.ndarray, queries: np.ndarray, k: int, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    indices, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    half_squares, ids = _half_squares(references), np.arange(len(references))

    def search(start: int) -> None:
        best = _RunningNearest(part := queries[rows := slice(start, start + _QUERY_TILE)], k)
        best.update(np.arange(len(part)), references, half_squares, ids)
        indices[rows], distances[rows] = best.result()

    pool.each(search, range(0, len(queries), _QUERY_TILE))
    return indices, distances


@kernel
def _keep_smallest(
    products: np.ndarray,
    half_squares: np.ndarray,
    queries: np.ndarray,
    ids: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Merge a tile of candidates into each query's sorted list."""
    last, width = np.uint64(keys.shape[1] - 1), np.uint64(products.shape[1])
    lanes = np.empty(_WORD, np.float32)
    for row, query in enumerate(queries):
        own, bound = products[row], keys[query, last]
        if bound == np.inf and last < _WORD <= width:
            bound = _first_bound(own, half_squares, last, lanes)
        for start in range(np.uint64(0), width, _WORD):
            # Few candidates pass, so mark them in a word without branching, and then visit its set bits.
            marks = np.uint64(0)
            for bit in range(min(_WORD, width - start)):
                marks |= np.uint64(half_squares[start + bit] - own[start + bit] <= bound) << np.uint64(bit)
            while marks:
                candidate = start + np.uint64(trailing_zeros(marks))
                marks &= marks - _ONE
                key, slot = half_squares[candidate] - own[candidate], last
                if key < keys[query, last]:
                    while slot > 0 and keys[query, slot - _ONE] > key:
                        keys[query, slot], indices[query, slot] = keys[query, slot - _ONE], indices[query, slot - _ONE]
                        slot -= _ONE
                    keys[query, slot], indices[query, slot] = key, ids[candidate]
            bound = min(bound, keys[query, last])


@kernel
def _first_bound(products: np.ndarray, half_squares: np.ndarray, rank: np.uint64, lanes: np.ndarray) -> np.float32:
    """Return a key that more than `rank` candidates reach: the one of that rank among the minima of 64 lanes.

    Without it, most of the time would go to inserting early candidates that later ones push out.
    """
    bound = np.float32(np.inf)
    for lane in range(_WORD):
        lanes[lane] = bound
    for start in range(np.uint64(0), np.uint64(len(products)) - _WORD + _ONE, _WORD):
        for lane in range(_WORD):
            key = half_squares[start + lane] - products[start + lane]
            lanes[lane] = key if key < lanes[lane] else lanes[lane]
    for lane in range(_WORD):
        key, reached = lanes[lane], np.int32(rank == 0)
        for other in range(_WORD if rank else np.uint64(0)):
            reached = np.int32(reached + np.int32(lanes[other] <= key))
        bound = key if (reached > np.int32(rank)) & (key < bound) else bound
    return bound


def _by_regions(
    references: np.ndarray, queries: np.ndarray, k: int, count: int, pool: Pool
) -> tuple[np.ndarray, np.ndarray]:
    """Split the references into regions of a few hundred, and compare each query with those of its nearest regions."""
    centres = references[np.random.default_rng(0).permutation(len(references))[::_CELLS_OF_A_REGION]]
    for _ in range(2):
        members = [rows for _, rows in group_chunks(_exact(centres, references, 1, pool)[0][:, 0], len(references))]
        centres = np.array([references[rows].mean(axis=0) for rows in members])
    regions = [(references[rows], _half_squares(references[rows]), rows) for rows in members]
    searched = _exact(centres, queries, min(count, len(centres)), pool)[0]
    indices, distances = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)

    def search(rows: np.ndarray) -> None:
        best = _RunningNearest(queries[rows], k)
        # The nearest regions come first, so that most later candidates fail the first comparison.
        for own in np.hsplit(searched[rows], [1]):
            for region, places in group_chunks(own.ravel(), own.size) if own.size else ():
                best.update(places // own.shape[1], *regions[region])
        indices[rows], distances[rows] = best.result()

    # Queries of one region search much the same others, which makes for few and large products.
    pool.each(search, np.array_split(np.argsort(searched[:, 0], kind="stable"), -(-len(queries) // _QUERIES_AT_ONCE)))
    short = np.flatnonzero(np.isinf(distances[:, -1]))
    indices[short], distances[short] = _exact(references, queries[short], k, pool)
    return indices, distances


def _put_self_first(indices: np.ndarray, distances: np.ndarray) -> None:
    own = np.arange(len(indices))
    displaced = np.flatnonzero(indices[:, 0] != own)
    is_self = indices[displaced] == displaced[:, None]
    slots = np.where(is_self.any(axis=1), is_self.argmax(axis=1), indices.shape[1] - 1)
    indices[displaced, slots] = indices[displaced, 0]
    indices[:, 0], distances[:, 0] = own, 0
