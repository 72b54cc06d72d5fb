"""Values whose meaning depends on their batch: NaN for a gene that was not measured, and methylation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .rows import Rows, checked_rows, read_only, sparse_from_dense
from .sources import CHUNK_VALUES, Source


def largest_value(source: Source, cells: NDArray[np.bool_]) -> float:
    """Return the largest value of these cells."""
    top, (start, last) = 0.0, np.flatnonzero(cells)[[0, -1]].tolist()
    for rows in source.read(start, last + 1):
        own = rows.of_values(cells[start : (start := start + rows.n_cells)])
        top = float(rows.values[own].max(initial=top))
    return top


@dataclass(frozen=True)
class BatchValues:
    """Reads NaN as nothing where a batch did not measure the gene, and reverses the methylation of some batches.

    Methylation becomes `top` less each value, so that it rises where expression does.
    """

    source: Source
    batches: NDArray[np.int32]
    measured: NDArray[np.bool_]
    methylation: NDArray[np.bool_] | None = None
    top: float = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        """Yield these rows in order."""
        for rows in self.source.read(start, stop, keep_nan=True):
            first, batches = start, self.batches[start : (start := start + rows.n_cells)]
            if (missing := np.isnan(rows.values)).any():
                kept = ~missing | self.measured[rows.of_values(batches), rows.genes]
                indptr = np.append(0, np.cumsum(kept))[rows.indptr]
                rows = Rows(read_only(indptr), read_only(rows.genes[kept]), read_only(rows.values[kept]))
                rows = checked_rows(*rows, self.shape[1], first, keep_nan)
            if self.methylation is not None and (own := self.methylation[batches]).any():
                yield from self._reversed(rows, own, batches, first)
            else:
                yield rows

    def _reversed(self, rows: Rows, own: NDArray[np.bool_], batches: NDArray, first: int) -> Iterator[Rows]:
        matrix, step = rows.to_scipy(self.shape[1]), max(1, CHUNK_VALUES // self.shape[1])
        for offset in range(0, rows.n_cells, step):
            dense = matrix[cells := slice(offset, offset + step)].toarray()
            dense[own[cells]] = (self.top - dense[own[cells]]) * self.measured[batches[cells][own[cells]]]
            yield checked_rows(*sparse_from_dense(dense), self.shape[1], first + offset)
