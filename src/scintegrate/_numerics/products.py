"""Products of sparse rows with narrow dense tables, where a fit spends most of its time.

A table's rows are padded to `padded_width`, and handled in panels of 24, 32 or 40 columns that fit in registers. Every
width is a sum of those, so one compilation serves every number of factors.
"""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

from .jit import kernel
from .simd import REGISTER, load, multiply_add, store, zeros

Table = NDArray[np.float32]
_TILE = 32_768
_ONE = np.uint64(1)  # unsigned positions spare numba's test for negative indices


def padded_width(columns: int) -> int:
    """Return the width of a table that holds this many columns."""
    return max(24, -(-columns // REGISTER) * REGISTER)


def padded(array: NDArray) -> Table:
    """Return a copy whose last axis is padded with zeros."""
    table = np.zeros((*array.shape[:-1], padded_width(array.shape[-1])), np.float32)
    table[..., : array.shape[-1]] = array
    return table


def _panel_kernel(width: int) -> Callable[..., None]:
    # Only kernels call it, and wrappers are slow to compile.
    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def panel(
        bounds: NDArray, genes: NDArray, values: NDArray, by_gene: Table, by_cell: Table, first: int, to_cells: bool
    ) -> None:
        stride = by_gene.shape[1]
        for cell in range(len(bounds)):
            position, stop = np.uint64(bounds[cell, 0]), np.uint64(bounds[cell, 1])
            if to_cells:
                # Two sums hide the latency of the multiply-add.
                even, odd = load(by_cell, cell * stride + first, width), zeros(width)
                while position + _ONE < stop:
                    even = multiply_add(values[position], load(by_gene, genes[position] * stride + first, width), even)
                    position += _ONE
                    odd = multiply_add(values[position], load(by_gene, genes[position] * stride + first, width), odd)
                    position += _ONE
                if position < stop:
                    even = multiply_add(values[position], load(by_gene, genes[position] * stride + first, width), even)
                store(by_cell, cell * stride + first, multiply_add(1, even, odd))
            else:
                weights = load(by_cell, cell * stride + first, width)
                while position < stop:
                    offset = genes[position] * stride + first
                    store(by_gene, offset, multiply_add(values[position], weights, load(by_gene, offset, width)))
                    position += _ONE

    return panel


_panel24, _panel32, _panel40 = map(_panel_kernel, (24, 32, 40))


@kernel
def _multiply(indptr: NDArray, genes: NDArray, values: NDArray, by_gene: Table, by_cell: Table, to_cells: bool) -> None:
    # A table of very many genes is taken a tile at a time, which stays in cache. Unsorted genes only cost that speed.
    bounds = np.empty((len(indptr) - 1, 2), np.int64)
    for cell in range(len(bounds)):
        bounds[cell, 1] = indptr[cell]
    for end in range(_TILE, len(by_gene) + _TILE, _TILE):
        for cell in range(len(bounds)):
            low, high = bounds[cell, 1], indptr[cell + 1]
            bounds[cell, 0] = low
            while end < len(by_gene) and low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if genes[middle] < end else (low, middle)
            bounds[cell, 1] = high
        left = by_gene.shape[1]
        while left:
            first = by_gene.shape[1] - left
            if left in (24, 48):
                _panel24(bounds, genes, values, by_gene, by_cell, first, to_cells)
                left -= 24
            elif left == 40:
                _panel40(bounds, genes, values, by_gene, by_cell, first, to_cells)
                left -= 40
            else:
                _panel32(bounds, genes, values, by_gene, by_cell, first, to_cells)
                left -= 32


def gather(rows: tuple[NDArray, NDArray, NDArray], by_gene: Table, out: Table) -> None:
    """Add `rows @ by_gene` to `out`, for CSR rows as (indptr, genes, values)."""
    _multiply(*rows, by_gene, out, True)


def scatter(rows: tuple[NDArray, NDArray, NDArray], by_cell: Table, out: Table) -> None:
    """Add `rows.T @ by_cell` to `out`, for CSR rows as (indptr, genes, values)."""
    _multiply(*rows, out, by_cell, False)
