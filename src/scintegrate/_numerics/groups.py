"""Working through cells group by group."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


def row_positions(indptr: NDArray, rows: NDArray[np.intp]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the pointers of some CSR rows taken alone, and where their entries are in the whole."""
    lengths = np.diff(indptr)[rows]
    pointers = np.append(0, np.cumsum(lengths, dtype=np.int64))
    return pointers, np.repeat(indptr[rows] - pointers[:-1], lengths) + np.arange(pointers[-1])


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
