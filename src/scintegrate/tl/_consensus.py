"""An iNMF whose factors many starts agree on."""

import os
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_count, check_key_added, stored_seed
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, store_result
from .._annotated.values import Values
from .._inmf.consensus import agree
from .._inmf.problem import Factors
from .._inmf.solution import standard_gauge
from .._inmf.solver import iterate
from .._inmf.start import default_sample_size, find_start
from .._numerics.progress import progress_bar
from ._decode import LAM, Default, Lam, Machine, MaskVar, Reading, decode, penalties, read_input
from ._finish import MAX_ITER, TOL, check_stopping, finish, fit_to_the_end

_MOST_STARTS = 200


def consensus_inmf(
    data: Data,
    batch_key: BatchKey = None,
    *,
    n_starts: int = 10,
    n_comps: int | None = None,
    lam: Lam = LAM,
    flavor: Literal["anchored", "liger2"] = "anchored",
    layer: str | None = None,
    values: Values = None,
    mask_var: MaskVar = Default.MARKED,
    n_top_genes: int | None = None,
    measured: Measured | None = None,
    assay_key: str | None = None,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Integrate with the gene programs that many random starts agree on, and say how stable each is.

    The data are decoded once. Like factors of the starts are grouped, each group's median becomes a column of W, and H
    and V are fitted to that W. There are always `n_comps` factors.

    Parameters
    ----------
    n_starts
        The number of fits to pool.
    data, batch_key, n_comps, lam, flavor, layer, values, mask_var, n_top_genes, measured, assay_key, max_iter, tol
        As in :func:`inmf`.
    n_jobs, memory_limit, scratch_dir, client, progress, rng, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets the fields that :func:`inmf` does. The model's `stability` gives, for each factor, the mean
    cosine to its nearest factor in each start: 1 if every start found it.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.consensus_inmf(adata, "batch", n_comps=6, n_starts=4)
    >>> si.get.model(adata).stability.shape
    (6,)
    """
    check_key_added(key_added)
    check_stopping(max_iter, tol)
    check_count("n_starts", n_starts, 2, _MOST_STARTS)
    generator = np.random.default_rng(rng)
    data = copy_of(data) if copy else data
    reading = Reading(batch_key, flavor, layer, values, mask_var, n_top_genes, measured, assay_key)
    counts = read_input(data, reading)
    lams = penalties(counts, lam)
    with decode(counts, reading, Machine(n_jobs, memory_limit, scratch_dir, client, progress), n_comps) as decoded:
        problem, cells, pool = decoded.problem(n_comps, lams), decoded.cells, decoded.reader.pool
        runs = []
        for _ in progress_bar(range(n_starts), "Fitting starts", progress):
            start = find_start(cells, problem, default_sample_size(problem.n_comps), generator, pool, lambda: None)
            fit = iterate(cells, problem, start, pool, max_iter=max_iter, tol=tol)
            runs.append(fit.factors.W[:, : problem.n_comps])
        W, stability = agree(np.array(runs))
        fit = fit_to_the_end(
            decoded, replace(problem, hold_shared=True), Factors.of_shared(W, len(lams)), max_iter, tol
        )
        gauge = standard_gauge(problem, fit)
        model, H, embedding = finish(decoded, problem, fit, gauge, generator)

    model = replace(model, stability=stability[gauge.order])
    params = {"layer": layer, "max_iter": max_iter, "tol": tol, "n_starts": n_starts, "rng": stored_seed(rng)}
    store_result(
        data,
        counts,
        decoded.columns,
        model,
        H,
        embedding,
        totals=decoded.moments.totals,
        values=decoded.kinds.names,
        key=key_added,
        batch_key=batch_key,
        params=params,
    )
    return data if copy else None
