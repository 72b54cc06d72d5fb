"""Rows of a matrix that is stored by column."""

from collections.abc import Iterator
from functools import lru_cache, partial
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


@kernel
def _deal(keys: NDArray, shift: int, genes: NDArray, values: NDArray, cursors: NDArray, out: tuple) -> None:
    """Append each entry to the group `key >> shift`, at that group's cursor. `out` may have no room for the keys."""
    for entry, key in enumerate(keys):
        place = cursors[key >> shift]
        cursors[key >> shift] += 1
        out[1][place], out[2][place] = genes[entry], values[entry]
        if len(out[0]):
            out[0][place] = key & ((1 << shift) - 1)


def _regroup(parts: list[tuple], shift: int, n_groups: int) -> tuple[NDArray, tuple[NDArray, ...]]:
    """Return where each group starts, and the parts' (rows, genes, values) in order of `row >> shift`."""
    starts = np.append(0, np.cumsum(sum(np.bincount(keys >> shift, minlength=n_groups) for keys, *_ in parts)))
    size, cursors = starts[-1], starts.copy()
    out = np.empty(size if shift else 0, np.uint16), np.empty(size, np.int32), np.empty(size, np.float32)
    for keys, genes, values in parts:
        _deal(read_only(keys, np.int32), shift, read_only(genes), read_only(values, np.float32), cursors, out)
    return starts, out


class ColumnSource:
    """A CSC matrix, read once and cut into bands of rows, each small enough to transpose in memory."""

    def __init__(self, matrix: Any, store: Store, pool: Pool) -> None:
        self.shape = matrix.shape
        n_bands = -(-self.shape[0] // _BAND_ROWS)
        self._tops = np.arange(n_bands + 1) * _BAND_ROWS

        def cut(columns: tuple[int, int]) -> tuple[NDArray, Loader]:
            indptr, cells, values = matrix.arrays(*columns)
            check_indices(cells, self.shape[0])
            genes = np.repeat(np.arange(*columns, dtype=np.int32), np.diff(indptr))
            starts, entries = _regroup([(read_only(cells, np.int32), genes, values)], _BAND_BITS, n_bands)
            return starts, store.put(*entries)

        # Every band draws on every cut, so cuts must grow with the bands, or their product would outgrow the data.
        self._cuts = list(pool.map(cut, matrix.ranges(0, self.shape[1], n_bands * _VALUES_OF_A_PART)))
        # A sample reads a band a few rows at a time.
        self._band = lru_cache(pool.size)(partial(_transposed_band, self._cuts))

    def read(self, start: int, stop: int, *, keep_nan: bool = False) -> Iterator[Rows]:
        """Yield these rows in order."""
        for band, first, end in overlaps(self._tops, start, stop):
            indptr, genes, values = self._band(band)
            stored, row = slice(indptr[first], indptr[end]), band * _BAND_ROWS + first
            yield checked_rows(indptr[first : end + 1], genes[stored], values[stored], self.shape[1], row, keep_nan)


def _transposed_band(cuts: list[tuple[NDArray, Loader]], band: int) -> tuple[NDArray, NDArray, NDArray]:
    # Copies, because each mapping of the scratch file holds a descriptor open.
    parts = [tuple(each[at[band] : at[band + 1]].copy() for each in load()) for at, load in cuts]
    indptr, (_, genes, values) = _regroup(parts, 0, _BAND_ROWS)
    return indptr, genes, values
