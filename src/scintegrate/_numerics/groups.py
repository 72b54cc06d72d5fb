"""Working through cells group by group."""

import numpy as np
from numpy.typing import NDArray


def group_chunks(groups: NDArray[np.integer], size: int = 8192) -> list[tuple[int, NDArray[np.intp]]]:
    """Return (group, rows) for every group, in order, with a large group cut into several."""
    order = np.argsort(groups, kind="stable")
    whole = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [(int(groups[rows[0]]), rows[at : at + size]) for rows in whole for at in range(0, len(rows), size)]
