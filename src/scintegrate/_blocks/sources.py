"""Every kind of matrix as a source of checked rows, read a few megabytes at a time."""

from collections.abc import Iterator
from functools import lru_cache, singledispatch
from itertools import pairwise
from typing import Any, Protocol

import h5py
import numpy as np
import scipy.sparse as sp
import zarr
from anndata.abc import CSCDataset, CSRDataset
from numpy.typing import NDArray

from .._numerics.threads import Pool
from .columns import ColumnSource
from .hdf5 import parallel_readable
from .rows import Rows, check_indptr, checked_rows, overlaps, sparse_from_dense
from .store import Store

CHUNK_VALUES = 1 << 20
_LARGEST_READ = 1 << 24


class Source(Protocol):
    """A cells x genes matrix. Several threads may read it at once."""

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and genes."""

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        """Yield these rows in order, in chunks of any size. NaN is refused unless it is to be kept."""


def is_dask(matrix: Any) -> bool:
    """Tell a dask array without importing dask."""
    return hasattr(matrix, "__dask_graph__")


def is_lazy(matrix: Any) -> bool:
    """Tell whether the values are somewhere other than in memory."""
    return isinstance(matrix, CSRDataset | CSCDataset | h5py.Dataset | zarr.Array) or is_dask(matrix)


def is_by_column(matrix: Any) -> bool:
    """Tell whether the matrix is CSC, so that its rows must be regrouped before they can be read."""
    return getattr(matrix, "format", None) == "csc"


@singledispatch
def open_source(matrix: Any, store: Store, pool: Pool) -> Source:
    """Return the rows of a matrix. One that is stored by column is first regrouped, into `store`."""
    if np.dtype(matrix.dtype).kind not in "biuf":
        raise TypeError(f"The matrix must hold real numbers, but its type is {matrix.dtype}.")
    if is_dask(matrix):
        return _DaskSource(matrix, pool)
    if is_by_column(matrix):
        return ColumnSource(_Compressed(matrix), store, pool)
    return row_source(matrix)


def row_source(matrix: Any, top: int = 0) -> Source:
    """Return the rows of a dense or CSR matrix. Errors count its rows from `top`."""
    return _RowSource(_Compressed(matrix), top) if hasattr(matrix, "format") else _DenseSource(matrix, top)


def _read_size(array: Any) -> int:
    """Return the lines to read at once: enough that few of the storage's own chunks are decoded twice."""
    line = max(1, int(np.prod(array.shape[1:])))
    stored = (getattr(array, "chunks", None) or (1,))[0]
    values = CHUNK_VALUES * (4 if isinstance(array, zarr.Array) else 1)  # each of its reads is slow to start
    return max(1, min(max(values // line, 2 * stored), _LARGEST_READ // line))


class _Compressed:
    """The three arrays of a CSR or CSC matrix, in memory or on disk."""

    def __init__(self, matrix: Any) -> None:
        self.shape = matrix.shape
        names = ("indptr", "indices", "data")
        arrays = [getattr(matrix, name) if sp.issparse(matrix) else matrix.group[name] for name in names]
        n_lines = self.shape[is_by_column(matrix)]
        self.indptr = np.asarray(arrays[0][: n_lines + 2], np.int64)  # a corrupt file may claim any length
        self.indices, self.data = map(parallel_readable, arrays[1:])
        check_indptr(self.indptr, n_lines, min(self.indices.shape[0], self.data.shape[0]))
        self._size = _read_size(self.data)

    def ranges(self, start: int, stop: int, least: int = 0) -> Iterator[tuple[int, int]]:
        """Split lines into ranges of about one read, or of `least` values if that is more."""
        size = max(self._size, min(least, _LARGEST_READ))
        while start < stop:
            end = int(np.searchsorted(self.indptr, self.indptr[start] + size, side="right")) - 1
            end = min(max(end, start + 1), stop)
            yield start, end
            start = end

    def arrays(self, start: int, stop: int) -> tuple[NDArray, NDArray, NDArray]:
        """Load a range of lines."""
        indptr = self.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        return indptr, self.indices[stored], self.data[stored]


class _RowSource:
    def __init__(self, matrix: _Compressed, top: int) -> None:
        self._matrix, self._top = matrix, top
        self.shape = matrix.shape

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        for first, end in self._matrix.ranges(start, stop):
            yield checked_rows(*self._matrix.arrays(first, end), self.shape[1], self._top + first, keep_nan)


class _DenseSource:
    def __init__(self, matrix: Any, top: int) -> None:
        self._matrix, self._top = parallel_readable(matrix), top
        self.shape = matrix.shape

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        step, part = _read_size(self._matrix), max(1, CHUNK_VALUES // max(1, self.shape[1]))
        for first, end in pairwise([start, *range(start - start % step + step, stop, step), stop]):
            dense = self._matrix[first:end]
            for offset in range(0, end - first, part):
                arrays = sparse_from_dense(dense[offset : offset + part])
                yield checked_rows(*arrays, self.shape[1], self._top + first + offset, keep_nan)


class _DaskSource:
    def __init__(self, matrix: Any, pool: Pool) -> None:
        self._tops = tops = np.cumsum([0, *matrix.chunks[0]])
        # A tall chunk is asked for by many reads in a row.
        self._band = lru_cache(pool.size + 1)(lambda band: row_source(dask_rows(matrix, band), tops[band]))
        self.shape = matrix.shape

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        for band, first, end in overlaps(self._tops, start, stop):
            yield from self._band(band).read(first, end, keep_nan=keep_nan)


def dask_rows(matrix: Any, band: int) -> Any:
    """Compute one band of a dask array's chunks in this thread, so that no cluster's slot is waited for."""
    import dask
    from dask.task_spec import DataNode

    tiles = matrix.blocks[band]
    graph = dict(tiles.__dask_optimize__(tiles.__dask_graph__(), tiles.__dask_keys__()))
    # The chunks of an array that was persisted on a cluster are futures, which only have to be fetched.
    for key in {key for task in graph.values() for key in getattr(task, "dependencies", ())} - set(graph):
        graph[key] = DataNode(key, matrix.dask[key].result())
    (parts,) = dask.get(graph, tiles.__dask_keys__())
    if not any(map(sp.issparse, parts)):
        return np.hstack(parts)
    return sp.hstack([sp.csr_matrix(part.astype(np.float32, copy=False)) for part in parts], format="csr")
