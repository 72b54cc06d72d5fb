"""Telling log-normalised values from counts."""

import numpy as np
from numpy.typing import NDArray

from .._numerics.groups import group_chunks
from .chosen import read_rows
from .rows import Rows, joined
from .sources import Source

_CELLS_OF_A_BATCH = 16
LARGEST_LOGARITHM = 21
LOG_BASES = np.log([np.e, 2, 10])[:, None]


def first_cells(source: Source, groups: NDArray[np.integer], count: int) -> dict[int, tuple[NDArray[np.intp], Rows]]:
    """Return the rows of each group's first few cells, and their values."""
    probes = {group: rows[:count] for group, rows in group_chunks(groups, len(groups))}
    wanted = np.sort(np.concatenate(list(probes.values())))
    cells = {}
    for rows, (indptr, genes, values) in read_rows(source, wanted):
        for row, start, stop in zip(rows, indptr, indptr[1:], strict=False):
            own = start + np.flatnonzero(values[start:stop])
            cells[row] = Rows(np.array([0, len(own)]), genes[own], values[own])
    return {group: (rows, joined([cells[row] for row in rows])) for group, rows in probes.items()}


def logged_batches(source: Source, batches: NDArray[np.int32]) -> list[int]:
    """Return the batches whose first few cells hold logarithms. Each is judged alone, since files get concatenated."""
    return [
        batch
        for batch, (_, cells) in first_cells(source, batches, _CELLS_OF_A_BATCH).items()
        if _are_logged(np.split(cells.values.astype(float), cells.indptr[1:-1]))
    ]


def _are_logged(cells: list[NDArray]) -> bool:
    cells = [values for values in cells if len(values)]
    if not cells or max(values.max() for values in cells) > LARGEST_LOGARITHM:
        return False
    fractional = [values for values in cells if (values != np.round(values)).any()]
    if len(fractional) <= len(cells) / 2:
        return False
    levels = [np.unique(values)[:5] for values in fractional]
    votes = [_spaced_as_logarithms(smallest) for smallest in levels if len(smallest) > 2]
    return sum(votes) > len(votes) / 2 or _share_a_total(fractional)


def _spaced_as_logarithms(smallest: NDArray) -> bool:
    """Tell whether undoing a logarithm turns the values into whole multiples of the smallest."""

    def misfit(values: NDArray) -> NDArray:
        multiples = values / values[..., :1]
        return np.abs(multiples / np.round(multiples) - 1).max(axis=-1) + (multiples[..., 1] < 1.5)

    return bool(misfit(np.expm1(LOG_BASES * smallest)).min() < min(0.005, misfit(smallest) / 2))


def _share_a_total(cells: list[NDArray]) -> bool:
    """Tell whether undoing a logarithm gives every cell the same total, as it does for log TPM."""
    if np.ptp([values.sum() for values in cells]) < 0.01 * cells[0].sum():
        return False
    totals = np.array([np.expm1(LOG_BASES * values).sum(axis=1) for values in cells])
    return len(cells) > 2 and bool((np.ptp(totals, axis=0) < 0.005 * totals.mean(axis=0)).any())
