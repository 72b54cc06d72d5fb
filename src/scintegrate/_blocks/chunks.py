"""The jobs that read the input. Each takes one chunk of rows, so it can run on any thread or worker, or run again."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .._inmf.preprocess.genes import Moments
from .._numerics.groups import add_moments, copy_runs
from .chosen import read_rows
from .rows import Rows, read_only
from .sources import Source
from .store import Loader, Store
from .transform import Transform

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

    def __init__(self, chunk: Chunk, n_genes: int, wanted: NDArray[np.intp]) -> None:
        self._chunk, self._wanted = chunk, wanted
        present, self._slots, n_cells = np.unique(chunk.batches[wanted], return_inverse=True, return_counts=True)
        totals, sums = np.zeros(len(chunk.batches), np.float32), np.zeros((len(present), n_genes, 2))
        self.moments = ChunkMoments(chunk.start, totals, present, n_cells, sums, np.zeros(len(present)))

    def read(self, source: Source, transform: Transform, columns: NDArray | None) -> Iterator[Rows]:
        chunk, moments, totals, done = self._chunk, self.moments, np.zeros(len(self._wanted)), 0
        for cells, part in read_rows(source, chunk.start + self._wanted):
            own = slice(done, done := done + len(cells))
            rows, totals[own] = transform.apply(part, chunk.batches[cells - chunk.start], columns)
            add_moments(*rows, self._slots[own], moments.sums_and_squares)
            yield rows
        moments.totals[self._wanted] = totals
        inverse = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        moments.inverse_totals[:] = np.bincount(self._slots, inverse, len(moments.batches))


def measure_chunk(transform: Transform, shares: NDArray[np.float64], source: Source, chunk: Chunk) -> ChunkMoments:
    """Return the moments of every gene, on about these shares of each batch's cells.

    The cells are short runs at even steps, so that a sorted file shows all its populations, and reads stay sequential.
    """
    wanted = np.arange(len(chunk.batches)) % _SAMPLING_STEP < _SAMPLING_STEP * shares[chunk.batches]
    reader = _ChunkReader(chunk, source.shape[1], np.flatnonzero(wanted))
    deque(reader.read(source, transform, None), maxlen=0)
    return reader.moments


def cache_chunk(
    transform: Transform, columns: NDArray, n_selected: int, source: Source, store: Store, chunk: Chunk
) -> tuple[list[Piece], ChunkMoments]:
    """Store the selected genes' values, one piece for each batch, and return their moments."""
    reader = _ChunkReader(chunk, n_selected, np.arange(len(chunk.batches)))
    parts = list(reader.read(source, transform, columns))

    order = np.argsort(chunk.batches, kind="stable")
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    indptr = np.concatenate([[0], np.cumsum(lengths[order])])
    destinations: NDArray = np.empty(len(order), np.int64)
    destinations[order] = indptr[:-1]
    genes, values = np.empty(indptr[-1], columns.dtype), np.empty(indptr[-1], np.float32)
    while parts:
        part = parts.pop()
        for read, kept in ((part.genes, genes), (part.values, values)):
            copy_runs(read, part.indptr[:-1], kept, destinations[-part.n_cells :], np.diff(part.indptr))
        destinations = destinations[: -part.n_cells]

    pieces = []
    for low, high in pairwise([0, *(np.flatnonzero(np.diff(chunk.batches[order])) + 1), len(order)]):
        stored = slice(indptr[low], indptr[high])
        load = store.put(genes[stored], values[stored])
        pointers = read_only(indptr[low : high + 1] - indptr[low])
        batch, cells = int(chunk.batches[order[low]]), chunk.start + order[low:high]
        pieces.append(Piece(chunk.section, batch, n_selected, cells, pointers, load))
    return pieces, reader.moments
