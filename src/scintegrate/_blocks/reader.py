"""One call's access to a matrix: its threads, its scratch space, and the passes that decode it."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inmf.genes import Moments
from .._inmf.problem import Cells
from .._numerics.progress import progress_bar
from .._numerics.threads import Pool, thread_pool
from .cells import LocalCells
from .files import Watch
from .sources import open_source
from .spans import Piece, Span, SpanMoments, cache_span, measure_span, plan_spans, total_moments
from .store import Store
from .transform import Transform, column_map

logger = logging.getLogger("scintegrate")


@dataclass(frozen=True)
class Resources:
    """What a call may use."""

    n_jobs: int | None = None
    cache_bytes: int = 0
    scratch_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None
    client: Any = None


class Reader:
    """Reads a matrix whose rows belong to batches."""

    def __init__(self, matrix: Any, batches: NDArray[np.int32], store: Store, pool: Pool, resources: Resources) -> None:
        self._watch = Watch(matrix)
        self.source = open_source(matrix, store, pool)
        self.batches, self.pool, self.progress = batches, pool, resources.progress
        self._store = store
        self._spans = plan_spans(batches)
        self._n_cells = np.bincount(batches)

    def map_spans(self, job: Callable[[Span], Any], description: str) -> Iterator:
        """Run a job on every span, in order."""
        try:
            yield from progress_bar(self.pool.map(job, self._spans), description, self.progress, len(self._spans))
        finally:
            self._watch.check()  # a damaged file is the real cause of whatever else went wrong

    def moments(self, transform: Transform) -> Moments:
        """Read the matrix once, for the moments of every gene."""
        parts = self.map_spans(partial(measure_span, self.source, transform), "Measuring genes")
        return total_moments(parts, self._n_cells, self.source.shape[1])

    def cells(self, transform: Transform, genes: NDArray[np.integer]) -> tuple[Cells, Moments]:
        """Read the matrix once, and keep these columns in compact blocks. A column of -1 is all zeros."""
        columns = column_map(genes, self.source.shape[1])
        pieces: list[Piece] = []

        def kept() -> Iterator[SpanMoments]:
            job = partial(cache_span, self.source, transform, columns, len(genes), self._store)
            for new, moments in self.map_spans(job, "Reading cells"):
                pieces.extend(new)
                yield moments

        moments = total_moments(kept(), self._n_cells, len(genes))
        if self._store.scratch_bytes:
            logger.info("Wrote %d bytes of scratch data.", self._store.scratch_bytes)
        self._cells = LocalCells(pieces, self.pool)
        pieces.clear()
        return self._cells, moments

    def release(self) -> None:
        """Free the blocks, once every result has been taken from them."""
        self._cells.blocks.clear()
        self._store.close()


@contextmanager
def open_reader(matrix: Any, batches: NDArray[np.int32], resources: Resources) -> Iterator[Reader]:
    """Provide a reader. Its threads stop, and then its scratch file goes, however the work ends."""
    with Store(resources.cache_bytes, resources.scratch_dir) as store, thread_pool(resources.n_jobs) as pool:
        yield Reader(matrix, batches, store, pool, resources)
