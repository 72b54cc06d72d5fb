"""Working through cells group by group."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .jit import kernel


def take_rows(indptr: NDArray, columns: NDArray, values: NDArray, rows: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the CSR arrays of some rows, read-only."""
    starts = indptr[rows].astype(np.int64)
    pointers = np.append(0, np.cumsum(indptr[rows + 1] - starts))
    taken = np.empty(pointers[-1], columns.dtype), np.empty(pointers[-1], values.dtype)
    for source, target in zip((columns, values), taken, strict=True):
        copy_runs(source, starts, target, pointers[:-1], np.diff(pointers))
    for array in (pointers, *taken):
        array.flags.writeable = False  # as the blocks' arrays are, so that one compiled kernel serves both
    return pointers, *taken


def copy_runs(source: NDArray, origins: NDArray, target: NDArray, destinations: NDArray, lengths: NDArray) -> None:
    """Copy runs of entries between two contiguous vectors of one type."""
    pieces = source.view(np.uint8)  # as bytes, so that one compilation serves every type
    pieces.flags.writeable = False
    size = np.int64(source.itemsize)
    _copy_bytes(pieces, origins * size, target.view(np.uint8), destinations * size, lengths * size)


@kernel
def _copy_bytes(source: NDArray, origins: NDArray, target: NDArray, destinations: NDArray, lengths: NDArray) -> None:
    for run in range(len(lengths)):
        origin, destination = np.uint64(origins[run]), np.uint64(destinations[run])
        for offset in range(np.uint64(lengths[run])):
            target[destination + offset] = source[origin + offset]


def group_chunks(groups: NDArray[np.integer], size: int = 8192) -> list[tuple[int, NDArray[np.intp]]]:
    """Return (group, rows) for every group, in order, with a large group cut into several."""
    order = np.argsort(groups, kind="stable")
    whole = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [(int(groups[rows[0]]), rows[at : at + size]) for rows in whole for at in range(0, len(rows), size)]


def group_sums(values: NDArray, groups: NDArray[np.integer], n_groups: int | None = None) -> NDArray:
    """Return the sum of each group's rows."""
    shape = (n_groups or int(groups.max()) + 1, len(groups))
    members = sparse.csc_array((np.ones(len(groups), np.float32), groups, np.arange(len(groups) + 1)), shape)
    return np.asarray(members @ values.reshape(len(groups), -1)).reshape(-1, *values.shape[1:])


@kernel
def add_moments(indptr: NDArray, genes: NDArray, values: NDArray, slots: NDArray, moments: NDArray) -> None:
    """Add each value and its square to `moments[slots[cell], gene]`."""
    for cell in range(len(slots)):
        sums = moments[slots[cell]]
        for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(genes[position]), np.float64(values[position])
            sums[gene, 0] += value
            sums[gene, 1] += value * value
