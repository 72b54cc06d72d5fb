"""Rows of a matrix that is stored by column."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._numerics.jit import kernel
from .._numerics.threads import Pool
from .rows import Rows, check_indices, checked_rows, overlaps, read_only
from .store import Loader, Store

_BAND_BITS = 12
_BAND_ROWS = 1 << _BAND_BITS
_VALUES_OF_A_PART = 8192
_ROWS_OF_A_READ = 1024


@kernel
def _count(keys: NDArray, shift: int, counts: NDArray) -> None:
    for key in keys:
        counts[np.uint32(key >> shift)] += 1


@kernel
def _deal(keys: NDArray, shift: int, genes: NDArray, values: NDArray, cursors: NDArray, out: tuple) -> None:
    """Append each entry to the group `key >> shift`, at that group's cursor. `out` may have no room for the keys."""
    kept_keys, kept_genes, kept_values = out
    for entry in range(len(keys)):
        group = np.uint32(keys[entry] >> shift)
        place = np.uint64(cursors[group])
        cursors[group] += 1
        kept_genes[place], kept_values[place] = genes[entry], values[entry]
        if shift:
            kept_keys[place] = keys[entry] & ((1 << shift) - 1)


def _regroup(parts: list[tuple], shift: int, n_groups: int) -> tuple[NDArray, tuple[NDArray, ...]]:
    """Return where each group starts, and the parts' (rows, genes, values) in order of `row >> shift`."""
    starts = np.zeros(n_groups + 1, np.int64)
    for keys, *_ in parts:
        _count(read_only(keys, np.int32), shift, starts[1:])
    size, cursors = np.cumsum(starts, out=starts)[-1], starts.copy()
    out = np.empty(size if shift else 0, np.uint16), np.empty(size, np.int32), np.empty(size, np.float32)
    for keys, genes, values in parts:
        _deal(read_only(keys, np.int32), shift, read_only(genes, np.int32), read_only(values, np.float32), cursors, out)
    return starts, tuple(map(_narrowed, out))


def _narrowed(array: NDArray) -> NDArray:
    """Return 16 bits where they hold the same numbers, as they do for most genes and counts."""
    with np.errstate(invalid="ignore"):
        narrow = array.astype(np.uint16, copy=False)
    return narrow if np.array_equal(narrow, array) else array


class ColumnSource:
    """A CSC matrix, transposed into the store: read once and cut into bands of rows, which are turned one by one."""

    def __init__(self, matrix: Any, store: Store, pool: Pool) -> None:
        self.shape = matrix.shape
        n_bands = -(-self.shape[0] // _BAND_ROWS)
        self._tops = np.arange(n_bands + 1) * _BAND_ROWS

        def cut(columns: tuple[int, int]) -> tuple[NDArray, Loader]:
            indptr, cells, values = matrix.arrays(*columns)
            check_indices(cells, self.shape[0])
            genes = np.repeat(np.arange(*columns, dtype=np.int32), np.diff(indptr))
            starts, entries = _regroup([(cells, genes, values)], _BAND_BITS, n_bands)
            return starts, between.put(*entries)

        def turn(band: int) -> tuple[NDArray, Loader]:
            # Copies, because each mapping of a scratch file holds a descriptor open.
            parts = [tuple(each[at[band] : at[band + 1]].copy() for each in load()) for at, load in cuts]
            indptr, (_, genes, values) = _regroup(parts, 0, _BAND_ROWS)
            return indptr, store.put(genes, values)

        with Store(store.budget // 2, store.folder) as between:
            # Every band draws on every cut, so cuts must grow with the bands, or their product would outgrow the data.
            cuts = list(pool.map(cut, matrix.ranges(0, self.shape[1], n_bands * _VALUES_OF_A_PART)))
            self._bands = list(pool.map(turn, range(n_bands)))

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        """Yield these rows in order."""
        for band, low, high in overlaps(self._tops, start, stop):
            indptr, load = self._bands[band]
            for first in range(low, high, _ROWS_OF_A_READ):
                pointers, row = indptr[first : min(first + _ROWS_OF_A_READ, high) + 1], band * _BAND_ROWS + first
                genes, values = (each[pointers[0] : pointers[-1]].copy() for each in load())
                yield checked_rows(pointers, genes, values, self.shape[1], row, keep_nan)
