"""Reading some of a matrix's rows, in runs, since files give scattered rows slowly."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .._numerics.threads import SERIAL, Pool
from .rows import Rows
from .sources import Source

Result = TypeVar("Result")
_SKIPPED_ROWS = 64  # reading these costs about as much as starting another read
_ROWS_OF_A_TASK = 4096


def read_rows(source: Source, rows: NDArray[np.intp], *, keep_nan: bool = False) -> Iterator[tuple[NDArray, Rows]]:
    """Yield these ascending rows in parts: their numbers, and their values."""
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > _SKIPPED_ROWS) + 1) if len(rows) else ():
        top = int(run[0])
        for part in source.read(top, int(run[-1]) + 1, keep_nan=keep_nan):
            own = run[slice(*np.searchsorted(run, [top, top + part.n_cells]))]
            if len(own):
                yield own, part.take(own - top)
            top += part.n_cells


def map_rows(
    function: Callable[[NDArray, Rows], Result],
    source: Source,
    rows: NDArray[np.intp],
    pool: Pool = SERIAL,
    *,
    keep_nan: bool = False,
) -> Iterator[Result]:
    """Yield what the function makes of each part of `read_rows`, in order."""

    def task(own: NDArray[np.intp]) -> list[Result]:
        return [function(*part) for part in read_rows(source, own, keep_nan=keep_nan)]

    return chain.from_iterable(pool.map(task, np.split(rows, np.flatnonzero(np.diff(rows // _ROWS_OF_A_TASK)) + 1)))
