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
from .files import FileMatrix, Watch, stored_element
from .rows import Rows, check_indices, overlaps, read_only
from .sources import Source, is_by_column, open_source
from .store import Store

_OPEN_FILES = 32
_CHUNK_VALUES, _MOST_LOADED_VALUES = 1 << 21, 1 << 25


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

    def __init__(self, parts: Sequence[Part], n_genes: int, dtype: Any = np.float32) -> None:
        self.parts, self.dtype = list(parts), np.dtype(dtype)
        self.shape = (sum(part.n_cells for part in parts), n_genes)

    def __repr__(self) -> str:
        return f"StackedMatrix: {len(self.parts)} parts, shape {self.shape}"

    def __getitem__(self, index: Any) -> sp.csr_matrix:
        rows, columns = (*index, slice(None), slice(None))[:2] if isinstance(index, tuple) else (index, slice(None))
        wanted, order = np.unique(np.arange(self.shape[0])[rows], return_inverse=True)
        columns, done = np.arange(self.shape[1])[columns].ravel(), int(wanted[0]) if len(wanted) else 0
        chunks = [sp.csr_matrix((0, len(columns)), dtype=self.dtype)]
        for chunk in self.chunks_of_rows(done, int(wanted.max(initial=-1)) + 1):
            here = wanted[slice(*np.searchsorted(wanted, [done, done + chunk.shape[0]]))] - done
            chunks.append(chunk[here][:, columns])
            done += chunk.shape[0]
        return sp.vstack(chunks, format="csr")[order.ravel()]

    def chunks_of_rows(self, start: int, stop: int) -> Iterator[sp.csr_matrix]:
        """Yield these rows in order, with their values as they are stored."""
        for index, first, end in overlaps(np.cumsum([0, *(part.n_cells for part in self.parts)]), start, stop):
            watch = Watch((part := self.parts[index]).matrix)
            for chunk in _stored_rows(part.open(), first, end):
                check_indices(chunk.indices, len(part.columns))
                arrays = chunk.data.astype(self.dtype, copy=False), part.columns.take(chunk.indices), chunk.indptr
                yield sp.csr_matrix(arrays, shape=(chunk.shape[0], self.shape[1]))
            watch.check()

    def to_memory(self) -> sp.csr_matrix:
        """Load the whole matrix."""
        return self[:]


def _stored_rows(matrix: Any, start: int, stop: int) -> Iterator[sp.csr_matrix]:
    element = stored_element(matrix)
    is_sparse_on_disk = element is not None and hasattr(matrix, "format")
    n_values = element["data"].shape[0] if is_sparse_on_disk else matrix.size
    if is_by_column(matrix):
        if is_sparse_on_disk and n_values > _MOST_LOADED_VALUES:
            with Store(1 << 27) as store, thread_pool(1) as pool:
                for rows in open_source(matrix, store, pool).read(start, stop):
                    yield rows.to_scipy(matrix.shape[1])
            return
        matrix = (matrix.to_memory() if is_sparse_on_disk else matrix).tocsr()
    step = max(1, _CHUNK_VALUES * matrix.shape[0] // max(n_values, 1))
    for first in range(start, stop, step):
        yield sp.csr_matrix(matrix[first : min(first + step, stop)])


@open_source.register(StackedMatrix)
class _StackedSource:
    def __init__(self, matrix: StackedMatrix, store: Store, pool: Pool) -> None:
        self.shape = matrix.shape
        self._parts = parts = matrix.parts
        self._tops = np.cumsum([0, *(part.n_cells for part in parts)])
        self._watches = [Watch(part.matrix) for part in parts]
        regrouped: dict[int, Source] = {}

        def source(index: int) -> Source:
            if index in regrouped:
                return regrouped[index]
            return open_source(parts[index].open(), store, pool)

        for index, part in enumerate(parts):
            if is_by_column(part.open()):
                regrouped[index] = source(index)
        self._source: Callable[[int], Source] = lru_cache(_OPEN_FILES)(source)

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        for index, first, end in overlaps(self._tops, start, stop):
            part = self._parts[index]
            in_place = np.array_equal(part.columns, np.arange(len(part.columns)))
            try:
                for rows in self._source(index).read(first, end, keep_nan=keep_nan):
                    yield rows if in_place else rows._replace(genes=read_only(part.columns.take(rows.genes)))
            except ValueError as error:
                name = part.matrix.path if isinstance(part.matrix, FileMatrix) else f"data set {index + 1}"
                raise ValueError(f"In {name}: {error}") from error
            self._watches[index].check()
