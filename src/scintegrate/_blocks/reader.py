"""One call's access to a matrix: its threads, its scratch space, and the passes that read it."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inmf.preprocess.genes import Moments
from .._inmf.solve.problem import Cells
from .._numerics.progress import progress_bar
from .._numerics.threads import Pool
from .batch_values import BatchValues, largest_value
from .cells import LocalCells, StoredBlock, group_pieces
from .chunks import Chunk, ChunkMoments, Piece, cache_chunk, measure_chunk, plan_chunks, total_moments
from .files import Watch
from .sources import Source, open_source
from .store import Store
from .transform import Transform, column_map

logger = logging.getLogger("scintegrate")
_SAMPLED_CELLS, _SAMPLED_OF_A_BATCH = 200_000, 2000  # a type of one cell in a thousand keeps 200


@dataclass(frozen=True)
class Resources:
    """What a call may use."""

    n_jobs: int | None = None
    cache_bytes: int = 0
    scratch_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None
    client: Any = None


class Reader:
    """Reads a matrix whose rows belong to batches, on this machine's threads."""

    def __init__(self, matrix: Any, batches: NDArray[np.int32], store: Store, pool: Pool, resources: Resources) -> None:
        self._watch = Watch(matrix)
        self.source = self._stored = open_source(matrix, store, pool)
        self.wrap: Callable[[Source], Source] | None = None
        self.batches, self.pool, self.progress = batches, pool, resources.progress
        self._store, self._resources = store, resources
        self._chunks = plan_chunks(batches)
        self._n_cells = np.bincount(batches)
        self._blocks: list[StoredBlock] = []

    def interpret(
        self, batches: NDArray[np.int32], measured: NDArray[np.bool_], methylation: NDArray[np.bool_] | None = None
    ) -> None:
        """From now on, skip NaN in the genes that a batch did not measure, and reverse these batches' methylation."""
        wrap = partial(BatchValues, batches=batches, measured=measured)
        self.wrap = None if measured.all() else wrap
        if methylation is not None and methylation.any():
            top = largest_value(wrap(self._stored), methylation[batches])
            self.wrap = partial(wrap, methylation=methylation, top=top)
        self.source = self._stored if self.wrap is None else self.wrap(self._stored)

    def map_chunks(self, job: Callable[[Chunk], Any], description: str, *, backwards: bool = False) -> Iterator:
        """Run a job on every chunk, in order."""
        chunks = self._chunks[::-1] if backwards else self._chunks
        try:
            yield from progress_bar(self.pool.map(job, chunks), description, self.progress, len(self._chunks))
        finally:
            self._watch.check()  # a damaged file is the real cause of whatever else went wrong

    def moments(self, transform: Transform, sampled: NDArray[np.intp] | None = None) -> Moments:
        """Read every gene's moments: in all cells, or in the `sampled` batches, of which large ones give a part."""
        shares = np.ones(len(self._n_cells))
        if sampled is not None:
            sizes, shares[:] = self._n_cells[sampled], 0
            shares[sampled] = np.maximum(_SAMPLED_CELLS / sizes.sum(), _SAMPLED_OF_A_BATCH / sizes.clip(1))
            shares[shares > 0.5] = 1
        parts = self._measure(partial(measure_chunk, transform, shares))
        return total_moments(parts, self._n_cells, self.source.shape[1])

    def cells(self, transform: Transform, genes: NDArray[np.integer]) -> tuple[Cells, Moments]:
        """Read the matrix once, and keep these columns in compact blocks. A column of -1 is all zeros."""
        cells, parts = self._cache(partial(cache_chunk, transform, column_map(genes, self.source.shape[1]), len(genes)))
        return cells, total_moments(parts, self._n_cells, len(genes))

    def release(self) -> None:
        """Free the blocks, once every result has been taken from them."""
        self._blocks.clear()
        self._store.close()

    def _measure(self, measure: Callable) -> Iterator[ChunkMoments]:
        # Of a file larger than the page cache, the next pass then starts with the part that is still there.
        return self.map_chunks(partial(measure, self.source), "Measuring genes", backwards=True)

    def _cache(self, cache: Callable) -> tuple[Cells, Iterator[ChunkMoments]]:
        """Return the cells, which are complete once the moments have been drawn."""

        def read() -> Iterator[ChunkMoments]:
            pieces: list[Piece] = []
            for new, moments in self.map_chunks(partial(cache, self.source, self._store), "Reading cells"):
                pieces.extend(new)
                yield moments
            self._blocks[:] = group_pieces(pieces, self._store, self.pool)
            if self._store.scratch_bytes:
                logger.info("Wrote %d bytes of scratch data.", self._store.scratch_bytes)

        return LocalCells(self._blocks, self.pool), read()
