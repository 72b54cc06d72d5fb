"""The ways to factorise scaled cells: from a sample, from an earlier model, or by a consensus of starts."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from .._annotated.inmf import find_genes
from .._inmf.analysis.consensus import agree
from .._inmf.model import Model
from .._inmf.solve.problem import Factors, Problem
from .._inmf.solve.sample import draw_sample
from .._inmf.solve.solver import Fit, iterate
from .._inmf.solve.start import default_sample_size, find_start, fit_sample
from .._inmf.stages import Scaled
from .._numerics.products import padded
from .._numerics.progress import progress_bar
from .._warnings import ConvergenceWarning, warn
from .options import Options

logger = logging.getLogger("scintegrate")


def sample_size(options: Options, n_comps: int) -> int:
    """Return how many cells the early iterations see."""
    return options.minibatch_size or default_sample_size(n_comps)


def sample_start(data: Scaled, problem: Problem, options: Options) -> Factors:
    """Return factors that fit a sample of the cells."""
    with progress_bar(None, "Fitting a sample", options.progress) as bar:
        size = sample_size(options, problem.n_comps)
        return find_start(data.cells, problem, size, options.generator, data.pool, bar.update, data.modules)


def warm_start(model: Model, data: Scaled, genes: pd.Index, batches: pd.Index) -> Factors:
    """Return a model's factors on these genes, with the V of the batches that it knows."""
    places = find_genes(model, genes)
    found = places >= 0
    if not found.any():
        raise ValueError("init has none of the genes that are being fitted.")
    W = np.zeros((len(genes), model.n_comps), np.float32)
    V = np.zeros((len(batches), *W.shape), np.float32)
    W[places[found]] = model.W[found]
    for batch, known in enumerate(model.batches.get_indexer(batches)):
        if known >= 0:
            V[batch, places[found]] = model.V[known, found]
    return Factors(padded(W * data.shared[:, None]), padded(V * data.measured[..., None]))


def converge(data: Scaled, problem: Problem, start: Factors, options: Options) -> Fit:
    """Make full passes until the stopping rule holds, and say how that went."""
    max_iter, tol = options.max_iter, options.tol
    with progress_bar(None, "Fitting all cells", options.progress) as bar:
        fit = iterate(data.cells, problem, start, data.pool, max_iter=max_iter, tol=tol, report=bar.update)
    outcome, objective = "Converged" if fit.converged else "Stopped", problem.energy.sum() - fit.explained[-1]
    logger.info("%s after %d passes, at an objective of %.6g.", outcome, len(fit.explained), objective)
    if not fit.converged and tol > 0:
        warn(
            f"The fit was still improving after max_iter={max_iter} passes. Raise max_iter or tol.", ConvergenceWarning
        )
    return fit


def consensus(data: Scaled, problem: Problem, n_starts: int, options: Options) -> Fit:
    """Return the fit whose W is the median of many starts' factors."""
    runs, size, rng = [], sample_size(options, problem.n_comps), options.generator
    sample, pooled = draw_sample(data.cells, problem, size, int(rng.integers(2**63)), data.pool)
    for _ in progress_bar(range(n_starts), "Fitting starts", options.progress):
        runs.append(fit_sample(sample, pooled, rng, data.pool, lambda: None).factors.W[:, : problem.n_comps])
    W, stability = agree(np.array(runs), data.modules)
    fit = converge(data, replace(problem, hold_shared=True), Factors.of_shared(W, problem.n_live), options)
    return replace(fit, stability=stability)
