"""Where a fit starts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.products import Table
from ..._numerics.threads import Pool
from .problem import Cells, Factors, Problem
from .sample import draw_sample
from .solver import iterate

_SPARE_FACTORS = 0.6
_WIDE_ITERATIONS, _MAX_ITERATIONS, _TOL = 10, 100, 3e-4


def default_sample_size(n_comps: int) -> int:
    """Return enough cells to fit the factors to the signal rather than to the sample's noise."""
    return 1500 * max(n_comps, 20)


def find_start(
    cells: Cells, problem: Problem, sample_size: int, rng: np.random.Generator, pool: Pool, report: Callable[[], object]
) -> Factors:
    """Return a W that fits a sample of the cells, with V at zero."""
    sample, pooled = draw_sample(cells, problem, sample_size, int(rng.integers(2**63)), pool)
    return Factors.of_shared(fit_sample(sample, pooled, rng, pool, report), len(problem.lam))


def fit_sample(
    sample: Cells, problem: Problem, rng: np.random.Generator, pool: Pool, report: Callable[[], object]
) -> Table:
    """Fit W, first with spare factors and then without the least useful.

    A fit with exactly k random factors often splits a large population and misses a small one, and cannot get out of
    that. With spare factors both are found, and the split is what gets dropped.
    """
    wide = replace(problem, n_comps=problem.n_comps + round(_SPARE_FACTORS * problem.n_comps))
    # A high power makes the factors sparse and unlike each other. Uniform ones are nearly parallel, and part slowly.
    W = rng.random((len(problem.shared), wide.n_comps)) ** 8 * problem.shared[:, None]
    start = Factors.of_shared(W, len(problem.lam))
    fit = iterate(sample, wide, start, pool, max_iter=_WIDE_ITERATIONS, tol=0, report=report)

    kept = _most_useful(fit.factors.W[:, : wide.n_comps], fit.sums.A.sum(axis=0).diagonal(), problem.n_comps)
    start = Factors.of_shared(fit.factors.W[:, kept], len(problem.lam))
    return iterate(sample, problem, start, pool, max_iter=_MAX_ITERATIONS, tol=_TOL, report=report).factors.W


def _most_useful(W: Table, usage: NDArray, count: int) -> list[int]:
    """Drop, one by one, the factor whose work the others could best take over."""
    gram = W.T.astype(float) @ W
    gram += np.diag(1e-6 * gram.diagonal() + 1e-30)
    kept = list(range(len(gram)))
    while len(kept) > count:
        loss = usage[kept] / np.linalg.inv(gram[np.ix_(kept, kept)]).diagonal()
        kept.pop(int(loss.argmin()))
    return kept
