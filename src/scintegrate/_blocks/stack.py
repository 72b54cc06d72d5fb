"""Matrices with different genes, stacked without being copied."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata.abc import CSRDataset
from numpy.typing import NDArray

from .._numerics.threads import Pool, thread_pool
from .files import FileMatrix
from .rows import Rows, overlaps, read_only
from .sources import Source, is_by_column, open_source
from .store import Store

_OPEN_FILES = 32


@dataclass(frozen=True)
class Part:
    """A matrix or its address, and the column of the stack that each of its own columns becomes."""

    matrix: Any
    n_cells: int
    columns: NDArray[np.int32]

    def open(self) -> Any:
        """Return the matrix, unread."""
        return self.matrix.open() if isinstance(self.matrix, FileMatrix) else self.matrix


class StackedMatrix(CSRDataset):
    """The parts' rows, one part after another. It stands where AnnData takes a backed sparse matrix."""

    backend = "hdf5"
    dtype = np.dtype(np.float32)

    def __init__(self, parts: Sequence[Part], n_genes: int) -> None:
        self.parts = list(parts)
        self.shape = (sum(part.n_cells for part in parts), n_genes)

    def __repr__(self) -> str:
        return f"StackedMatrix: {len(self.parts)} parts, shape {self.shape}"

    def __getitem__(self, index: Any) -> sp.csr_matrix:
        rows, columns = (*index, slice(None), slice(None))[:2] if isinstance(index, tuple) else (index, slice(None))
        wanted, order = np.unique(np.arange(self.shape[0])[rows], return_inverse=True)
        columns = np.arange(self.shape[1])[columns].ravel()
        chunks = [sp.csr_matrix((0, len(columns)), dtype=self.dtype)]
        with Store(1 << 28) as store, thread_pool(1) as pool:
            done = int(wanted[0]) if len(wanted) else 0
            for chunk in open_source(self, store, pool).read(done, int(wanted.max(initial=-1)) + 1):
                here = wanted[slice(*np.searchsorted(wanted, [done, done + chunk.n_cells]))] - done
                chunks.append(chunk.to_scipy(self.shape[1])[here][:, columns])
                done += chunk.n_cells
        return sp.vstack(chunks, format="csr")[order.ravel()]

    def to_memory(self) -> sp.csr_matrix:
        """Load the whole matrix."""
        return self[:]


@open_source.register(StackedMatrix)
class _StackedSource:
    def __init__(self, matrix: StackedMatrix, store: Store, pool: Pool) -> None:
        self.shape = matrix.shape
        self._parts = parts = matrix.parts
        self._tops = np.cumsum([0, *(part.n_cells for part in parts)])
        regrouped: dict[int, Source] = {}

        def source(index: int) -> Source:
            if index in regrouped:
                return regrouped[index]
            return open_source(parts[index].open(), store, pool)

        for index, part in enumerate(parts):
            if is_by_column(part.open()):
                regrouped[index] = source(index)
        self._source: Callable[[int], Source] = lru_cache(_OPEN_FILES)(source)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        for index, first, end in overlaps(self._tops, start, stop):
            part = self._parts[index]
            in_place = np.array_equal(part.columns, np.arange(len(part.columns)))
            try:
                for rows in self._source(index).read(first, end):
                    yield rows if in_place else rows._replace(genes=read_only(part.columns.take(rows.genes)))
            except ValueError as error:
                name = part.matrix.path if isinstance(part.matrix, FileMatrix) else f"data set {index + 1}"
                raise ValueError(f"In {name}: {error}") from error
            if isinstance(part.matrix, FileMatrix):
                part.matrix.check()
