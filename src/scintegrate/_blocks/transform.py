"""What is done to a cell's values as they are read: normalising, the logarithm, selecting genes and summing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._numerics.jit import kernel
from .._numerics.simd import trailing_zeros
from .rows import Rows, read_only


@dataclass(frozen=True)
class Transform:
    """For each batch: the total that a cell is scaled to (0 leaves it as it is), and whether log1p follows."""

    target_sum: NDArray[np.float64]
    log: NDArray[np.bool_]

    def apply(self, rows: Rows, batches: NDArray[np.int32], columns: NDArray | None = None) -> tuple[Rows, NDArray]:
        """Return the transformed rows, and each cell's total over all genes.

        `columns` is from `column_map`, and keeps only the selected genes.
        """
        totals = _totals(rows.indptr, rows.values)
        if columns is None:
            rows = rows._replace(values=rows.values.copy())
        else:
            room = len(rows.values)
            kept = Rows(np.zeros_like(rows.indptr), np.empty(room, columns.dtype), np.empty(room, np.float32))
            _select(*rows, columns, np.iinfo(columns.dtype).max, *kept)
            rows = Rows(kept.indptr, kept.genes[: kept.indptr[-1]].copy(), kept.values[: kept.indptr[-1]].copy())
        target = self.target_sum[batches]
        factors = np.divide(target, totals, out=np.ones_like(totals), where=(target > 0) & (totals > 0))
        _rescale(read_only(rows.indptr), rows.values, factors, self.log[batches])
        return Rows(*map(read_only, rows)), totals


def column_map(genes: NDArray[np.integer], n_genes: int) -> NDArray:
    """Return each of the matrix's columns' place among `genes`, in which -1 is a gene that the matrix lacks."""
    dtype = np.uint16 if len(genes) < np.iinfo(np.uint16).max else np.int32
    columns = np.full(n_genes, np.iinfo(dtype).max, dtype)
    columns[genes[genes >= 0]] = np.flatnonzero(genes >= 0)
    return columns


@kernel
def _totals(indptr: NDArray, values: NDArray) -> NDArray[np.float64]:
    totals = np.empty(len(indptr) - 1)
    for cell in range(len(totals)):
        total = 0.0
        for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            total += values[position]
        totals[cell] = total
    return totals


@kernel
def _select(
    indptr: NDArray,
    genes: NDArray,
    values: NDArray,
    columns: NDArray,
    dropped: int,
    kept_indptr: NDArray,
    kept_genes: NDArray,
    kept_values: NDArray,
) -> None:
    kept, one, word = np.uint64(0), np.uint64(1), np.uint64(64)
    for cell in range(len(indptr) - 1):
        stop = np.uint64(indptr[cell + 1])
        for start in range(np.uint64(indptr[cell]), stop, word):
            # A branch on each gene could not be predicted, so mark 64 in a word and then visit its set bits.
            marks = np.uint64(0)
            for bit in range(min(word, stop - start)):
                marks |= np.uint64(columns[np.uint32(genes[start + bit])] != dropped) << np.uint64(bit)
            while marks:
                position = start + np.uint64(trailing_zeros(marks))
                kept_genes[kept], kept_values[kept] = columns[np.uint32(genes[position])], values[position]
                kept += one
                marks &= marks - one
        kept_indptr[cell + 1] = kept


@kernel
def _rescale(indptr: NDArray, values: NDArray, factors: NDArray, log: NDArray) -> None:
    for cell in range(len(factors)):
        positions = range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1]))
        factor = np.float32(factors[cell])
        if log[cell]:
            for position in positions:
                values[position] = _log(np.float32(1) + values[position] * factor)
        else:
            for position in positions:
                values[position] *= factor


_SQRT_HALF_BITS = 0x3F3504F3
_SERIES = tuple(np.float32(2 / power) for power in (1, 3, 5, 7, 9))


@kernel
def _log(x: np.float32) -> np.float32:
    # The C library's logarithm does not vectorise, and would cost more than all the rest of a read.
    # With x = m 2^e and m near 1, log(m) = 2 atanh((m - 1) / (m + 1)), and five terms reach float32 precision.
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = _SERIES[0] + square * (_SERIES[1] + square * (_SERIES[2] + square * (_SERIES[3] + square * _SERIES[4])))
    return ratio * series + np.float32(exponent) * np.float32(0.6931471805599453)
