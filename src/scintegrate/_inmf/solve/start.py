"""Where a fit starts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.neighbors import unit_rows
from ..._numerics.products import Table, padded
from ..._numerics.threads import Pool
from ..preprocess.modules import Module
from .problem import Cells, Factors, Problem
from .sample import draw_sample
from .solver import Fit, iterate

_SPARE_FACTORS = 0.6
_WIDE_ITERATIONS, _RESTART_ITERATIONS, _MAX_ITERATIONS, _TOL = 10, 3, 100, 3e-4
_KEPT_FACTORS, _FACTORS_PER_RESTART = 12, 3  # a small fit needs all its factors for the main populations
_HELD = 0.5  # the cosine with a module from which a factor stands for it


def default_sample_size(n_comps: int) -> int:
    """Return enough cells to fit the factors to the signal rather than to the sample's noise."""
    return 1500 * max(n_comps, 20)


def find_start(
    cells: Cells,
    problem: Problem,
    sample_size: int,
    rng: np.random.Generator,
    pool: Pool,
    report: Callable[[], object],
    modules: Sequence[Module] = (),
) -> Factors:
    """Return a W that fits a sample of the cells, with V at zero.

    Modules that no factor stands for replace the least useful factors. Those keep to their own genes, since they fit
    less than a diffuse factor would, and would turn into one.
    """
    sample, pooled = draw_sample(cells, problem, sample_size, int(rng.integers(2**63)), pool)
    fit, k = fit_sample(sample, pooled, rng, pool, report), problem.n_comps
    seeds, holders = missing_modules(fit.factors.W[:, :k], modules)
    if not seeds.size:
        return Factors.of_shared(fit.factors.W, len(problem.lam))
    W = np.hstack([_most_useful(fit, k, k - seeds.shape[1], holders), seeds])
    excluded = padded((W == 0) & (np.arange(k) >= k - seeds.shape[1])) > 0
    start = replace(Factors.of_shared(W, len(pooled.lam)), excluded=excluded)
    fit = iterate(sample, pooled, start, pool, max_iter=_RESTART_ITERATIONS, tol=0, report=report)
    return replace(Factors.of_shared(fit.factors.W, len(problem.lam)), excluded=excluded)


def fit_sample(
    sample: Cells, problem: Problem, rng: np.random.Generator, pool: Pool, report: Callable[[], object]
) -> Fit:
    """Fit W, first with spare factors and then without the least useful.

    A fit with exactly k random factors often splits a large population and misses a small one, and cannot get out of
    that. With spare factors both are found, and the split is what gets dropped.
    """
    wide = replace(problem, n_comps=problem.n_comps + round(_SPARE_FACTORS * problem.n_comps))
    # A high power makes the factors sparse and unlike each other. Uniform ones are nearly parallel, and part slowly.
    W = rng.random((len(problem.shared), wide.n_comps)) ** 8 * problem.shared[:, None]
    start = Factors.of_shared(W, len(problem.lam))
    fit = iterate(sample, wide, start, pool, max_iter=_WIDE_ITERATIONS, tol=0, report=report)

    start = Factors.of_shared(_most_useful(fit, wide.n_comps, problem.n_comps), len(problem.lam))
    return iterate(sample, problem, start, pool, max_iter=_MAX_ITERATIONS, tol=_TOL, report=report)


def missing_modules(W: NDArray, modules: Sequence[Module]) -> tuple[Table, NDArray[np.intp]]:
    """Return genes x the modules that no factor stands for, and the factors that stand for the others."""
    modules = modules[: max(0, W.shape[1] - _KEPT_FACTORS) // _FACTORS_PER_RESTART]
    seeds = np.zeros((len(modules), len(W)), np.float32)
    for seed, module in zip(seeds, modules, strict=True):
        seed[module.genes] = module.weights / np.linalg.norm(module.weights)
    cosines = seeds @ unit_rows(W.T).T
    held = cosines.max(axis=1) >= _HELD
    return seeds[~held].T, cosines[held].argmax(axis=1)


def _most_useful(fit: Fit, n_comps: int, count: int, needed: Sequence[int] | NDArray = ()) -> Table:
    """Return W after dropping, one by one, the factor whose work the others could best take over."""
    W, usage = fit.factors.W[:, :n_comps], fit.sums.A.sum(axis=0).diagonal()[:n_comps]
    usage = np.where(np.isin(np.arange(n_comps), needed), np.inf, usage)
    gram = W.T.astype(float) @ W
    gram += np.diag(1e-6 * gram.diagonal() + 1e-30)
    kept = list(range(len(gram)))
    while len(kept) > count:
        loss = usage[kept] / np.linalg.inv(gram[np.ix_(kept, kept)]).diagonal()
        kept.pop(int(loss.argmin()))
    return W[:, kept]
