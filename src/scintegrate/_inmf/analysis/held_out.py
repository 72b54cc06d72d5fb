"""How well a number of factors predicts values that no fit has seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.threads import Pool
from ..solve.problem import Cells, Factors, Problem, explained
from ..solve.sample import draw_sample
from ..solve.start import fit_sample
from ..solve.steps import solve_cells

_GENE_FOLDS = 8
_TEST_SHARE = 0.25
_KEPT_GAIN = 0.98


def held_out_errors(
    cells: Cells,
    problem: Problem,
    candidates: Sequence[int],
    size: int,
    rng: np.random.Generator,
    pool: Pool,
    report: Callable[[], object],
) -> NDArray[np.float64]:
    """Return the squared error, candidates x folds.

    W is fitted to some cells. The other cells' H is fitted to most genes, and must predict the rest. A factor that
    fits noise makes that worse, which holding out cells alone would never show.
    """
    tested = rng.permutation(int(problem.n_cells.sum())) < _TEST_SHARE * problem.n_cells.sum()
    seed = int(rng.integers(2**63))
    train, fitted = draw_sample(cells, problem, size, seed, pool, among=~tested)
    test, judged = draw_sample(cells, problem, size, seed, pool, among=tested)
    folds = rng.permutation(len(problem.shared)) % _GENE_FOLDS
    errors = np.full((len(candidates), _GENE_FOLDS), _TEST_SHARE * problem.energy.sum() / _GENE_FOLDS)
    for row, n_comps in enumerate(candidates):
        W = fit_sample(train, replace(fitted, n_comps=n_comps), rng, pool, lambda: None).factors.W
        factors = Factors.of_shared(W, len(judged.lam))
        for fold in range(_GENE_FOLDS):
            seen, hidden = (
                replace(judged, n_comps=n_comps, measured=judged.measured & genes)
                for genes in (folds != fold, folds == fold)
            )
            sums, _ = solve_cells(test, seen, factors, 1e-5, cold=True)
            errors[row, fold] -= sum(
                explained(*hidden.loadings(factors, b), sums.A[b], sums.B[b]) for b in range(len(sums.A))
            )
        report()
    return errors


def compare_candidates(errors: NDArray[np.float64], energy: float) -> tuple[int, NDArray, NDArray]:
    """Return the first candidate with 98% of the best one's gain, and each one's relative error and its standard error.

    The first row of `errors` is that of one factor, from which gains are counted.
    """
    errors = errors.clip(1e-6 * energy)  # a perfect fit leaves only rounding, of either sign
    baseline, errors = errors[0].mean(), errors[1:]
    means = errors.mean(axis=1)
    best, least = errors[means.argmin()], means.min()
    chosen = int(np.argmax(means <= least + (1 - _KEPT_GAIN) * max(baseline - least, 0)))
    return chosen, means / least, (errors - best).std(axis=1, ddof=1) / np.sqrt(len(best)) / least
