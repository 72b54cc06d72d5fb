"""A sample that stands for many cells, and placing any number of cells in a layout of that sample."""

import numpy as np
from numpy.typing import NDArray

from .groups import group_chunks
from .jit import kernel
from .kmeans import averager, kmeans
from .neighbors import Neighbors, nearest
from .sampling import stratified_sample
from .threads import SERIAL, Pool

_STRATA, _CELLS_FOR_STRATA = 64, 20_000
_FAR_SHARE, _COMPACT, _LEAST_COMPACT = 0.02, 0.7, 10  # a handful of cells is always near its own centre
_REGION_CELLS, _REGIONS_OF_A_CELL, _WHOLLY_SEARCHED = 128, 4, 2048
_PLACING_NEIGHBORS = 8


def representative_sample(
    points: NDArray,
    size: int,
    rng: np.random.Generator,
    *,
    strata: NDArray[np.integer] | None = None,
    batches: NDArray[np.integer] | None = None,
    pool: Pool = SERIAL,
) -> NDArray[np.intp]:
    """Return about `size` ascending rows, in proportion but for rare strata, which keep more.

    Without `strata`, they are k-means regions of the points. A negative stratum is left out. Within a stratum, the
    `batches` keep their shares.
    """
    if strata is None:
        if len(points) <= size:
            return np.arange(len(points))
        strata = _strata(points, rng, pool)
    return stratified_sample(strata, np.zeros(len(points), np.int8) if batches is None else batches, size, rng)


def _strata(points: NDArray, rng: np.random.Generator, pool: Pool) -> NDArray[np.integer]:
    """Return k-means regions, and further ones for populations too rare to get their own.

    Such cells lie far out in their region. So do noisy cells, but those come no nearer to a centre of their own.
    """
    strata, distances = _regions(points, rng, pool)
    usual = np.bincount(strata, distances)[strata] / np.bincount(strata)[strata]
    far = np.sort(np.argsort(-distances / usual.clip(1e-30), kind="stable")[: int(np.ceil(_FAR_SHARE * len(points)))])
    groups, own = _regions(points[far], rng, pool)
    compact = np.bincount(groups, own) < _COMPACT * np.bincount(groups, distances[far])
    compact &= np.bincount(groups) >= _LEAST_COMPACT
    strata[far] = np.where(compact[groups], _STRATA + groups, strata[far])
    return strata


def _regions(points: NDArray, rng: np.random.Generator, pool: Pool) -> tuple[NDArray[np.integer], NDArray]:
    some = points[rng.permutation(len(points))[:_CELLS_FOR_STRATA]]
    found = nearest(averager(kmeans(some, _STRATA, rng)) @ some, points, k=1, pool=pool)
    return found.indices[:, 0], found.distances[:, 0]


class SampleIndex:
    """Finds sampled cells that are near, if not always the nearest, at a cost that hardly grows with the sample.

    Each sampled cell is listed in its few nearest regions, and a point is compared with those listed in its own. What
    it gets does not depend on the other points.
    """

    def __init__(self, sample: NDArray[np.float32], k: int) -> None:
        self._sample, self._k = sample, min(k, len(sample))
        count = 1 if len(sample) <= _WHOLLY_SEARCHED else len(sample) // _REGION_CELLS
        self._centres = averager(kmeans(sample, count, np.random.default_rng(0))) @ sample
        near = nearest(self._centres, sample, k=_REGIONS_OF_A_CELL).graph(len(self._centres)).tocsc()
        listed = np.split(near.indices, near.indptr[1:-1])
        self._candidates = [rows if len(rows) >= self._k else np.arange(len(sample)) for rows in listed]

    def regions(self, points: NDArray, pool: Pool) -> list[tuple[int, NDArray[np.intp]]]:
        """Return (region, rows) for all points, in parts that are small enough for one search."""
        parts = np.array_split(points, -(-len(points) // 65_536))  # the search copies its queries
        return group_chunks(
            np.concatenate([nearest(self._centres, part, k=1, pool=pool).indices[:, 0] for part in parts])
        )

    def search(self, region: int, points: NDArray) -> Neighbors:
        """Return the neighbours of points in one region."""
        found = nearest(self._sample[self._candidates[region]], points, k=self._k)
        return Neighbors(self._candidates[region][found.indices], found.distances)

    def neighbors(self, points: NDArray, pool: Pool) -> Neighbors:
        """Return the neighbours of any points."""
        found = Neighbors(np.empty((len(points), self._k), np.int32), np.empty((len(points), self._k), np.float32))

        def search(part: tuple[int, NDArray]) -> None:
            own = self.search(part[0], points[part[1]])
            found.indices[part[1]], found.distances[part[1]] = own.indices, own.distances

        pool.each(search, self.regions(points, pool))
        return found


def place_in_layout(sample: NDArray, layout: NDArray, points: NDArray, pool: Pool = SERIAL) -> NDArray[np.float32]:
    """Return where the points lie in the layout of a sample that shares their embedding."""
    index, placed = SampleIndex(sample, _PLACING_NEIGHBORS), np.empty((len(points), layout.shape[1]), np.float32)
    layout = np.array(layout, np.float32, order="C")

    def place(part: tuple[int, NDArray]) -> None:
        placed[part[1]] = _central_means(index.search(part[0], points[part[1]]).indices.astype(np.int64), layout)

    pool.each(place, index.regions(points, pool))
    return placed


@kernel
def _central_means(neighbors: NDArray, layout: NDArray) -> NDArray:
    """Average each point's neighbours around the most central one. A plain mean would fall between two islands."""
    k, width = neighbors.shape[1], layout.shape[1]
    placed, gaps = np.zeros((len(neighbors), width), np.float32), np.zeros((k, k), np.float32)
    for point in range(len(neighbors)):
        own = neighbors[point]
        for first in range(k):
            for second in range(first):
                square = np.float32(0)
                for axis in range(width):
                    square += (layout[own[first], axis] - layout[own[second], axis]) ** 2
                gaps[first, second] = gaps[second, first] = np.sqrt(square)
        centre, least = 0, np.float32(np.inf)
        for first in range(k):
            spread = np.float32(0)
            for second in range(k):
                spread += gaps[first, second]
            if spread < least:
                centre, least = first, spread
        total = 0.0
        for rank in range(k):
            if gaps[centre, rank] <= 1.5 * least / k:
                weight = 1 / (1 + rank)
                total += weight
                for axis in range(width):
                    placed[point, axis] += weight * layout[own[rank], axis]
        for axis in range(width):
            placed[point, axis] /= total
    return placed
