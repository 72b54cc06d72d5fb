"""Checked sparse rows: the one form that every storage is read into."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._numerics.groups import take_rows
from .._numerics.jit import kernel

_INFINITY_BITS = 0x7F800000
COUNTS_HINT = "Pass raw counts, with layer= if they are kept in a layer or layer='raw' if they are in .raw."
_NAN_HINT = (
    "NaN means not measured only where a whole batch holds it, or measured= says so. If the cells come from files with "
    "different genes, add the column that names the file to batch_key. Else replace it by 0, or remove those cells."
)


class Rows(NamedTuple):
    """CSR arrays, with `indptr` starting at zero."""

    indptr: NDArray[np.int64]
    genes: NDArray[np.integer]
    values: NDArray[np.float32]

    @property
    def n_cells(self) -> int:
        return len(self.indptr) - 1

    def of_values(self, by_cell: NDArray) -> NDArray:
        """Repeat each cell's entry for all of its values."""
        return np.repeat(by_cell, np.diff(self.indptr))

    def take(self, cells: NDArray[np.intp]) -> "Rows":
        """Return these ascending rows."""
        if len(cells) == self.n_cells:
            return self
        return Rows(*take_rows(*self, cells))

    def to_scipy(self, n_genes: int) -> sp.csr_matrix:
        """Copy into a scipy matrix."""
        return sp.csr_matrix((self.values, self.genes, self.indptr), shape=(self.n_cells, n_genes), copy=True)


def overlaps(tops: NDArray, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each band that these rows touch, with the range inside it. Band `i` is `tops[i]:tops[i + 1]`."""
    for band in range(np.searchsorted(tops, start, side="right") - 1, np.searchsorted(tops, stop)):
        first, end = max(start, tops[band]), min(stop, tops[band + 1])
        if first < end:
            yield band, int(first - tops[band]), int(end - tops[band])


def read_only(array: NDArray, dtype: type | np.dtype | None = None) -> NDArray:
    """Return a contiguous, read-only view, so that users' arrays of every kind share one compiled kernel."""
    with np.errstate(over="ignore"):
        view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def joined(parts: list[Rows]) -> Rows:
    """Return the parts' rows, one part after another."""
    tops = accumulate((len(part.values) for part in parts), initial=0)
    pointers = [parts[0].indptr[:1], *(part.indptr[1:] + top for part, top in zip(parts, tops, strict=False))]
    _, genes, values = zip(*parts, strict=True)
    return Rows(*(read_only(np.concatenate(arrays)) for arrays in (pointers, genes, values)))


def check_indptr(indptr: NDArray, n_lines: int, n_values: int) -> None:
    """Refuse pointers that would lead outside the stored values."""
    if len(indptr) != n_lines + 1 or indptr[0] < 0 or indptr[-1] > n_values or (np.diff(indptr) < 0).any():
        raise ValueError(
            "The sparse matrix is corrupt: its indptr does not fit its shape and values. Save it again from its source."
        )


def check_indices(indices: NDArray, limit: int) -> None:
    """Refuse indices outside the matrix, which would corrupt memory in a kernel."""
    if len(indices) and (indices.min() < 0 or indices.max() >= limit):
        bad = indices[(indices < 0) | (indices >= limit)][0]
        raise ValueError(
            f"The sparse matrix is corrupt: index {bad} is out of range for an axis of length {limit}. "
            "Save it again from its source."
        )


def checked_rows(
    indptr: NDArray, genes: NDArray, values: NDArray, n_genes: int, first_row: int, keep_nan: bool = False
) -> Rows:
    """Return rows whose values are finite and positive, and whose genes are in range and appear once."""
    if genes.dtype != np.int32:
        check_indices(genes, n_genes)  # before narrowing hides the fault
    rows = Rows(read_only(indptr - indptr[0], np.int64), read_only(genes, np.int32), read_only(values, np.float32))
    top_gene, top_bits, zeros, ordered = _inspect(rows.indptr, rows.genes.view(np.uint32), rows.values.view(np.uint32))
    if top_gene >= n_genes:
        check_indices(rows.genes, n_genes)
    if top_bits >= _INFINITY_BITS:
        _check_values(rows, first_row, keep_nan)
    if zeros or (not ordered and _repeats_a_gene(rows.indptr, rows.genes, n_genes)):
        summed = rows.to_scipy(n_genes)
        summed.sum_duplicates()
        summed.eliminate_zeros()  # they would change how sums are rounded
        return checked_rows(summed.indptr, summed.indices, summed.data, n_genes, first_row, keep_nan)
    return rows


def _check_values(rows: Rows, first_row: int, keep_nan: bool) -> None:
    faults = [
        ("NaN", np.isnan(rows.values), _NAN_HINT),
        ("infinite", np.isinf(rows.values), "Remove those cells or genes."),
        ("negative", rows.values < 0, f"It may have been centred or scaled. {COUNTS_HINT}"),
    ]
    for name, found, remedy in faults[keep_nan:]:
        if found.any():
            position = found.argmax()
            row = first_row + np.searchsorted(rows.indptr, position, side="right") - 1
            raise ValueError(
                f"The matrix holds {name} values, first in row {row}, column {rows.genes[position]}. {remedy}"
            )


@kernel
def _inspect(indptr: NDArray, genes: NDArray[np.uint32], bits: NDArray[np.uint32]) -> tuple[int, int, bool, bool]:
    # As unsigned numbers, negative indices and negative, infinite or NaN floats are all larger than any good one.
    top_gene = top_bits = np.uint32(0)
    least_bits = np.uint32(1)
    for position in range(len(genes)):
        top_gene = max(top_gene, genes[position])
        top_bits = max(top_bits, bits[position])
        least_bits = min(least_bits, bits[position])
    descents = 0
    for position in range(len(genes) - 1):
        descents += genes[position] >= genes[position + 1]
    for cell in range(len(indptr) - 1):
        start = indptr[cell]
        if 0 < start < indptr[cell + 1]:
            descents -= genes[start - 1] >= genes[start]
    return int(top_gene), int(top_bits), bool(least_bits == 0), descents == 0


@kernel
def _repeats_a_gene(indptr: NDArray, genes: NDArray, n_genes: int) -> bool:
    seen_in = np.zeros(n_genes, np.int32)
    for cell in range(1, len(indptr)):
        for gene in genes[indptr[cell - 1] : indptr[cell]]:
            if seen_in[np.uint32(gene)] == cell:
                return True
            seen_in[np.uint32(gene)] = cell
    return False


def sparse_from_dense(dense: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the CSR arrays of a dense matrix. NaN is kept, for the check to find."""
    dense = read_only(dense, np.float32)
    indptr = np.zeros(len(dense) + 1, np.int64)
    genes, values = np.empty(dense.size + 1, np.int32), np.empty(dense.size + 1, np.float32)
    _pack(dense, indptr, genes, values)
    return indptr, genes[: indptr[-1]], values[: indptr[-1]]


@kernel
def _pack(dense: NDArray, indptr: NDArray, genes: NDArray, values: NDArray) -> None:
    kept = np.uint64(0)
    for cell in range(dense.shape[0]):
        for gene in range(dense.shape[1]):
            genes[kept], values[kept] = gene, dense[cell, gene]
            kept += np.uint64(dense[cell, gene] != 0)
        indptr[cell + 1] = kept
