"""The iNMF loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.threads import Pool
from .problem import Cells, Factors, Problem, Sums
from .steps import solve_cells, solve_shared, solve_specific

_WINDOW = 2
_LOOSEST, TIGHTEST = 1e-3, 1e-6


@dataclass(frozen=True)
class Fit:
    """The factors, the sums of the H that is best for them, and what was explained after each accepted pass."""

    factors: Factors
    sums: Sums
    explained: NDArray[np.float64]
    converged: bool
    stability: NDArray[np.float64] | None = None
    """For a consensus, how well the starts agreed on each factor."""


def iterate(
    cells: Cells,
    problem: Problem,
    factors: Factors,
    pool: Pool,
    *,
    max_iter: int,
    tol: float,
    report: Callable[[], object] = lambda: None,
) -> Fit:
    """Alternate passes for H with updates of W and V, until two passes gain less than `tol` each, as a share.

    W runs ahead of its update by a growing part of its last step, which about halves the passes. A pass that comes out
    worse for that is repeated from the plain update, so the objective never rises. The blocks keep the final H.
    """
    history: list[float] = []
    plain, streak, accuracy, excluded = factors, 0, _LOOSEST, factors.excluded
    while True:
        last = len(history) + 1 >= max_iter
        sums, explained = solve_cells(cells, problem, factors, TIGHTEST if last else accuracy, cold=not history)
        report()
        if history and explained < history[-1] and factors is not plain:
            factors, streak, accuracy = plain, 0, TIGHTEST
            continue
        history.append(explained)
        converged = (
            len(history) > _WINDOW and tol > 0 and explained - history[-1 - _WINDOW] <= _WINDOW * tol * explained
        )
        if converged or last:
            if np.isfinite(problem.cell_cap):  # what is stored describes the cells as they are
                sums, _ = solve_cells(cells, replace(problem, cell_cap=np.inf), factors, TIGHTEST, cold=False)
            return Fit(factors, sums, np.array(history), converged)
        if len(history) > 1 and explained > 0:
            # H need be solved only a little more finely than the fit is moving.
            accuracy = float(np.clip(0.01 * (explained - history[-2]) / explained, TIGHTEST, _LOOSEST))

        W = solve_shared(problem, factors, sums, pool, excluded)
        previous, plain = plain.W, Factors(W, solve_specific(problem, Factors(W, factors.V), sums, pool))
        momentum = np.float32(streak / (streak + 2))
        factors = Factors(np.maximum(W + momentum * (W - previous), 0), plain.V) if streak else plain
        streak += 1
        del sums
