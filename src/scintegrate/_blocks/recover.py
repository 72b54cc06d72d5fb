"""Getting back the values of a fit from a matrix that has since been subset, normalised, logged or scaled.

Each way back is tried on a few cells. It is believed if it gives the totals that the fit stored, or whole numbers.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import brentq

from .._numerics.jit import kernel
from .logged import LARGEST_LOGARITHM, LOG_BASES
from .rows import Rows, read_only

_TOLERANCE, _ROUNDING = 0.005, 1e-5  # values that were saved with three decimals, and those of float32
_LARGEST_SMALLEST_COUNT = 12
_LEAST_VALUES = 20  # of a cell, for its smallest to be taken as a count of one


class Depth(IntEnum):
    """What restores a cell's depth."""

    KEPT = 0
    TOTAL = 1
    """All genes are present, so they must add up to the stored total."""
    TARGET = 2
    """The cells were brought to one target while all genes were present."""
    SMALLEST = 3
    """The values are whole multiples of what one count became."""


class Recovery(NamedTuple):
    """The way back, for some cells or as arrays with an entry for each cell."""

    log: Any = 0.0
    """The natural logarithm of the base of `log1p`, or 0 if none was taken."""
    depth: Any = Depth.KEPT
    target: Any = 1.0
    whole_numbers: Any = False
    """Whether nothing but whole numbers shows it to be right, so that every cell must give them."""

    def apply(self, rows: Rows, totals: NDArray) -> Rows:
        """Return the values of the fit."""
        values = rows.values
        if np.any(self.log):
            log = rows.of_values(np.broadcast_to(self.log, rows.n_cells).astype(np.float32))
            values = read_only(np.expm1(log * values, values.copy(), where=log > 0))
        if np.any(self.depth):
            factors = np.where(self.depth == Depth.TARGET, totals / self.target, 1.0)
            if np.any(chosen := self.depth == Depth.TOTAL):
                factors = np.where(chosen, totals / row_sums(rows._replace(values=values)).clip(1e-30), factors)
            if np.any(chosen := self.depth == Depth.SMALLEST):
                factors = np.where(chosen, _factors_to_counts(rows.indptr, values), factors)
            values = read_only(values * rows.of_values(factors.astype(np.float32)))
        return rows._replace(values=values)

    def fails(self, restored: Rows, totals: NDArray) -> NDArray[np.bool_]:
        """Return the cells whose restored values cannot be those of the fit."""
        failed = row_sums(restored) > totals * (1 + _TOLERANCE)
        if np.any(self.whole_numbers):
            failed |= (self.whole_numbers > 0) & (_misfits(restored.indptr, restored.values) > _TOLERANCE)
        return failed


def row_sums(rows: Rows) -> NDArray[np.float64]:
    """Return each cell's sum."""
    sums, filled = np.zeros(rows.n_cells), np.diff(rows.indptr) > 0
    sums[filled] = np.add.reduceat(rows.values, rows.indptr[:-1][filled])
    return sums


def is_constant(totals: NDArray) -> bool:
    """Tell whether several cells have one total, as after normalising."""
    totals = totals[totals > 0]
    return len(totals) > 2 and bool(np.ptp(totals) < _TOLERANCE * totals.mean())


def find_log(cells: Rows, stated: float) -> float | None:
    """Return the logarithm that was taken of counts, 0 for none, or None if the values do not show it."""
    ways = [Recovery(log, Depth.SMALLEST) for log in _logs(cells, stated)]
    if found := _best(cells, np.full(cells.n_cells, np.inf), ways):
        return found.log
    return next((way.log for way in ways if is_constant(row_sums(Recovery(way.log).apply(cells, np.empty(0))))), None)


def find_recovery(cells: Rows, totals: NDArray, stated: float, *, counts: bool, all_genes: bool) -> Recovery | None:
    """Return a way back that these cells confirm, or None. `stated` is a logarithm that the object says was taken."""
    ways = []
    for log in _logs(cells, stated):
        linear = Recovery(log).apply(cells, totals)
        sums = row_sums(linear)
        if all_genes and np.allclose(sums, totals, rtol=_ROUNDING * 100 if log else _ROUNDING * 10):
            return Recovery(log)
        if counts and all_genes:
            if is_constant(sums) and not are_whole(totals):
                return Recovery(log, Depth.TOTAL)
            ways.append(Recovery(log, Depth.TOTAL))
        elif counts:
            target = (linear.values * cells.of_values(totals)).min(initial=np.inf)
            ways += [Recovery(log, Depth.KEPT, 1, True), Recovery(log, Depth.TARGET, target, True)]
            if np.median(np.diff(cells.indptr)) >= _LEAST_VALUES:
                ways.append(Recovery(log, Depth.SMALLEST, 1, True))
    return _best(cells, totals, sorted(ways, key=lambda way: way.depth))


def are_whole(totals: NDArray) -> bool:
    """Tell whether the totals are those of whole counts."""
    return bool((totals == np.round(totals)).all()) and not is_constant(totals)


def looks_unchanged(cells: Rows, totals: NDArray, *, counts: bool) -> bool:
    """Tell whether fractional values, of which genes were dropped, show no sign of having been normalised again."""
    sums = row_sums(cells)
    if (counts and are_whole(totals)) or Recovery().fails(cells, totals).any():
        return False
    if not counts or is_constant(totals) or (filled := sums > 0).sum() < _LEAST_VALUES:
        return not is_constant(sums)
    # The genes that remain hold a share of each cell's total, unless the cells were brought to one depth.
    return bool(np.log(sums[filled] / totals[filled]).std() < np.log(sums[filled]).std())


def _best(cells: Rows, totals: NDArray, ways: list[Recovery]) -> Recovery | None:
    """Return the first of the ways that come closest to whole numbers, if they are close."""

    def misfit(way: Recovery) -> float:
        restored = way.apply(cells, totals)
        worst = _misfits(restored.indptr, restored.values).max(initial=_ROUNDING)
        return np.inf if Recovery().fails(restored, totals).any() else worst

    return min((way for way in ways if misfit(way) < _TOLERANCE), key=misfit, default=None)


def _logs(cells: Rows, stated: float) -> list[float]:
    """Return the logarithms to try: none, the usual ones, and one that makes the two smallest values 1 and 2 counts."""
    logs = [0.0, stated, *LOG_BASES.ravel()]
    richest = np.diff(cells.indptr).argmax()
    levels = np.unique(cells.values[cells.indptr[richest] : cells.indptr[richest + 1]]).astype(float)
    if len(levels) > 2 and 1.001 < (ratio := levels[1] / levels[0]) < 1.999:
        logs.append(brentq(lambda x: np.logaddexp(x * ratio, 0) - x - np.log(2), 1e-4, 1e3) / levels[0])
    return [log for log in dict.fromkeys(logs) if log * cells.values.max(initial=0) < LARGEST_LOGARITHM]


@kernel
def _misfit(values: NDArray, factor: float) -> float:
    """Return the largest distance from a whole number, relative to what rounding does to a value of that size."""
    worst = 0.0
    for value in values:
        count = value * factor
        if count > 0:
            worst = max(worst, abs(count - max(np.rint(count), 1.0)) / (min(count, 20.0) + count / 500))
    return worst


@kernel
def _misfits(indptr: NDArray, values: NDArray) -> NDArray[np.float64]:
    return np.array([_misfit(values[indptr[cell] : indptr[cell + 1]], 1.0) for cell in range(len(indptr) - 1)])


@kernel
def _factors_to_counts(indptr: NDArray, values: NDArray) -> NDArray[np.float64]:
    factors = np.ones(len(indptr) - 1)
    for cell in range(len(factors)):
        own, smallest = values[indptr[cell] : indptr[cell + 1]], np.inf
        for value in own:
            if 0 < value < smallest:
                smallest = value
        for count in range(1, _LARGEST_SMALLEST_COUNT + 1):
            factors[cell] = count / smallest
            if _misfit(own, factors[cell]) < _TOLERANCE:
                break
    return factors


class Unscaled:
    """A matrix from `scanpy.pp.scale`, read as it was before. It is sliced by rows, like a dense one."""

    dtype = np.dtype(np.float32)

    def __init__(self, matrix: Any, mean: NDArray, std: NDArray) -> None:
        self._matrix, self._mean, self._std, self.shape = matrix, mean, std, matrix.shape

    def __getitem__(self, rows: slice) -> NDArray[np.float32]:
        scaled = self._matrix[rows]
        scaled = scaled.compute() if hasattr(scaled, "compute") else scaled
        scaled = scaled.toarray() if sparse.issparse(scaled) else np.asarray(scaled)
        top = float(scaled.max())
        if top > 0 and abs(top - round(top, 1)) < 1e-12 and (scaled == top).any(axis=0).sum() > 1:
            raise ValueError(f"It was scaled with max_value={top:g}, which cut off its largest values.")
        mean = self._mean * (scaled.min() < 0)  # without zero_center, a mean is stored and not subtracted
        values = scaled * self._std + mean
        values[np.abs(values) < 1e-4 * mean] = 0
        return values.astype(np.float32)
