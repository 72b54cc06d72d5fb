"""The jobs that read the input. Each takes one chunk of rows, so it can run on any thread or worker, or run again."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .._inmf.preprocess.genes import Moments
from .._numerics.jit import kernel
from .rows import Rows, read_only
from .sources import Source
from .store import Loader, Store
from .transform import Transform, add_moments

_SHORTEST_CHUNK, _LONGEST_CHUNK, _CELLS_OF_A_BATCH = 4096, 65536, 256
_CHUNKS_OF_A_SECTION = 16
_SAMPLING_STEP = 1024


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, with each one's batch. A section is a run of chunks that one worker of a cluster owns."""

    section: int
    start: int
    batches: NDArray[np.int32]


@dataclass(frozen=True)
class Piece:
    """A chunk's cells of one batch, transformed and with only the selected genes."""

    section: int
    batch: int
    n_genes: int
    cells: NDArray[np.int64]
    indptr: NDArray[np.int64]
    load: Loader

    def rows(self) -> Rows:
        """Load the cells."""
        return Rows(self.indptr, *self.load())


def plan_chunks(batches: NDArray[np.int32]) -> list[Chunk]:
    """Cut the rows into chunks, longer where batches interleave so that pieces stay large.

    The cuts depend on the batches alone. Sums therefore run in one order, whatever the storage and threads.
    """
    chunks: list[Chunk] = []
    start = 0
    while start < len(batches):
        size = _SHORTEST_CHUNK
        while size < min(_LONGEST_CHUNK, _CELLS_OF_A_BATCH * len(np.unique(batches[start : start + size]))):
            size *= 2
        chunks.append(Chunk(len(chunks) // _CHUNKS_OF_A_SECTION, start, batches[start : start + size]))
        start += size
    return chunks


@dataclass(frozen=True)
class ChunkMoments:
    """The moments of the batches that occur in one chunk, and the totals of its cells. Cells not read have zeros."""

    start: int
    totals: NDArray[np.float32]
    batches: NDArray[np.int32]
    n_cells: NDArray[np.int64]
    sums_and_squares: NDArray[np.float64]
    inverse_totals: NDArray[np.float64]


def total_moments(parts: Iterable[ChunkMoments], sizes: NDArray[np.int64], n_genes: int) -> Moments:
    """Add up the chunks' moments, for batches of these sizes."""
    both, inverse_totals, n_cells = np.zeros((len(sizes), n_genes, 2)), np.zeros(len(sizes)), np.zeros_like(sizes)
    totals = np.empty(sizes.sum(), np.float32)
    for part in parts:
        totals[part.start : part.start + len(part.totals)] = part.totals
        for batch, sums in zip(part.batches, part.sums_and_squares, strict=True):
            both[batch] += sums
        n_cells[part.batches] += part.n_cells
        inverse_totals[part.batches] += part.inverse_totals
    return Moments(n_cells, both[..., 0], both[..., 1], inverse_totals, totals)


class _ChunkReader:
    """Yields a chunk's transformed rows, and gathers their moments on the way."""

    def __init__(self, chunk: Chunk, n_genes: int) -> None:
        self._chunk = chunk
        present, self._slots = np.unique(chunk.batches, return_inverse=True)
        totals, sums = np.zeros(len(chunk.batches), np.float32), np.zeros((len(present), n_genes, 2))
        n_cells, inverse_totals = np.zeros(len(present), np.int64), np.zeros(len(present))
        self.moments = ChunkMoments(chunk.start, totals, present, n_cells, sums, inverse_totals)

    def read(
        self, source: Source, transform: Transform, columns: NDArray | None, first: int, end: int
    ) -> Iterator[Rows]:
        chunk, moments, done = self._chunk, self.moments, first
        totals, slots = np.empty(len(chunk.batches)), self._slots[first:end]
        for part in source.read(chunk.start + first, chunk.start + end):
            cells = slice(done, done := done + part.n_cells)
            rows, totals[cells] = transform.apply(part, chunk.batches[cells], columns)
            add_moments(*rows, self._slots[cells], moments.sums_and_squares)
            yield rows
        moments.totals[first:end] = totals = totals[first:end]
        inverse = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        moments.inverse_totals[:] += np.bincount(slots, inverse, len(moments.batches))
        moments.n_cells[:] += np.bincount(slots, minlength=len(moments.batches))


def measure_chunk(transform: Transform, shares: NDArray[np.float64], source: Source, chunk: Chunk) -> ChunkMoments:
    """Return the moments of every gene, on about these shares of each batch's cells or more.

    The cells are short runs at even steps, so that a sorted file shows all its populations, and reads stay sequential.
    """
    reader, size = _ChunkReader(chunk, source.shape[1]), len(chunk.batches)
    step = size if (share := shares[chunk.batches].max()) >= 1 else _SAMPLING_STEP
    for first in range(0, size, step):
        end = min(first + int(np.ceil(step * share)), size)
        deque(reader.read(source, transform, None, first, end), maxlen=0)
    return reader.moments


def cache_chunk(
    transform: Transform, columns: NDArray, n_selected: int, source: Source, store: Store, chunk: Chunk
) -> tuple[list[Piece], ChunkMoments]:
    """Store the selected genes' values, one piece for each batch, and return their moments."""
    reader = _ChunkReader(chunk, n_selected)
    parts = list(reader.read(source, transform, columns, 0, len(chunk.batches)))

    order = np.argsort(chunk.batches, kind="stable")
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    indptr = np.concatenate([[0], np.cumsum(lengths[order])])
    destinations: NDArray = np.empty(len(order), np.int64)
    destinations[order] = indptr[:-1]
    genes, values = np.empty(indptr[-1], columns.dtype), np.empty(indptr[-1], np.float32)
    while parts:
        part = parts.pop()
        _copy_rows(*part, destinations[-part.n_cells :], genes, values)
        destinations = destinations[: -part.n_cells]

    pieces = []
    for low, high in pairwise([0, *(np.flatnonzero(np.diff(chunk.batches[order])) + 1), len(order)]):
        stored = slice(indptr[low], indptr[high])
        load = store.put(genes[stored], values[stored])
        pointers = read_only(indptr[low : high + 1] - indptr[low])
        batch, cells = int(chunk.batches[order[low]]), chunk.start + order[low:high]
        pieces.append(Piece(chunk.section, batch, n_selected, cells, pointers, load))
    return pieces, reader.moments


@kernel
def _copy_rows(
    indptr: NDArray, genes: NDArray, values: NDArray, destinations: NDArray, to_genes: NDArray, to_values: NDArray
) -> None:
    for cell in range(len(destinations)):
        origin, destination = np.uint64(indptr[cell]), np.uint64(destinations[cell])
        for offset in range(np.uint64(indptr[cell + 1] - indptr[cell])):
            to_genes[destination + offset] = genes[origin + offset]
            to_values[destination + offset] = values[origin + offset]
