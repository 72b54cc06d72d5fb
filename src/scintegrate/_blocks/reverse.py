"""Methylation, reversed so that it rises where expression does."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .rows import Rows, checked_rows, sparse_from_dense
from .sources import CHUNK_VALUES, Source


def largest_value(source: Source, cells: NDArray[np.bool_]) -> float:
    """Return the largest value of these cells."""
    top, (start, last) = 0.0, np.flatnonzero(cells)[[0, -1]].tolist()
    for rows in source.read(start, last + 1):
        own = np.repeat(cells[start : (start := start + rows.n_cells)], np.diff(rows.indptr))
        top = float(rows.values[own].max(initial=top))
    return top


class ReversedSource:
    """Reads the cells of some batches as their largest value less each value, on the genes that they measured."""

    def __init__(
        self, source: Source, *, batches: NDArray, reverse: NDArray[np.bool_], measured: NDArray[np.bool_], top: float
    ) -> None:
        self.shape = source.shape
        self._source, self._batches, self._reversed, self._measured, self._top = (
            source,
            batches,
            reverse[batches],
            measured,
            top,
        )

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """Yield these rows in order."""
        step = max(1, CHUNK_VALUES // self.shape[1])
        for rows in self._source.read(start, stop):
            first, start = start, start + rows.n_cells
            if not self._reversed[first:start].any():
                yield rows
                continue
            matrix = rows.to_scipy(self.shape[1])
            for offset in range(0, rows.n_cells, step):
                dense = matrix[offset : offset + step].toarray()
                cells = slice(first + offset, first + offset + len(dense))
                own = self._reversed[cells]
                dense[own] = (self._top - dense[own]) * self._measured[self._batches[cells][own]]
                yield checked_rows(*sparse_from_dense(dense), self.shape[1], cells.start)
