"""Adding batches to a model without its old counts."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_key_added, listed, stored_seed
from .._annotated.counts import Data, Measured, copy_of, read_counts
from .._annotated.inmf import DEFAULT_KEY, load_model, store_result
from .._annotated.model import Model
from .._annotated.values import Values
from .._inmf.flavors import LIGER2
from .._inmf.problem import Factors, Problem, Sums
from .._inmf.scaling import gain_of, root_mean_square
from .._inmf.solver import Fit
from .._numerics.products import padded
from ._decode import Decoded, Lam, Machine, penalties, ready_to_factorise
from ._finish import MAX_ITER, TOL, check_stopping, fit_to_the_end
from ._place import MIN_COVERAGE, decode_for, match_genes, place


def extend(
    data: Data,
    model: Model | Data,
    *,
    batch_key: BatchKey = None,
    lam: Lam | None = None,
    layer: str | None = None,
    values: Values = None,
    measured: Measured | None = None,
    like: Any = None,
    min_coverage: float = MIN_COVERAGE,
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
    """Add new batches to a model, without the counts that it was fitted to.

    W is refined by old and new cells alike, the old ones through the sums that the model keeps. Their H, V and
    embedding stay as they are, so they can be stacked with the new cells'. Genes and the embedding's axes stay too:
    fit afresh when the new batches bring biology that the model has no genes for.

    Parameters
    ----------
    data
        The new batches' raw counts, in any form that :func:`inmf` takes.
    model
        A model, or a fitted AnnData. It is not changed.
    batch_key
        The new batches, whose names must be new to the model.
    lam
        Their penalty, by default the median of the model's.
    like, min_coverage
        As in :func:`project`.
    layer, values, measured, max_iter, tol, n_jobs, memory_limit, scratch_dir, client, progress, rng, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets the fields that :func:`inmf` does. :func:`~scintegrate.get.model` then gives the extended
    model, with the old batches first.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> old, new = adata[:600].copy(), adata[600:].copy()
    >>> si.tl.inmf(old, "batch")
    >>> si.tl.extend(new, si.get.model(old), batch_key="batch")
    >>> list(si.get.model(new).batches)
    ['batch0', 'batch1', 'batch2']
    """
    check_key_added(key_added)
    check_stopping(max_iter, tol)
    generator, model = np.random.default_rng(rng), load_model(model)
    data = copy_of(data) if copy else data
    counts = read_counts(data, batch_key, layer, measured)
    if len(known := counts.batches.names.intersection(model.batches)):
        raise ValueError(
            f"The model already has a batch {listed(known)}. Pass a batch_key whose names are new, or use "
            "si.tl.project to place cells without adding them."
        )
    lams = penalties(counts, lam, float(np.median(model.lam)))
    columns, present, coverage = match_genes(model, counts, min_coverage)
    machine = Machine(n_jobs, memory_limit, scratch_dir, client, progress)
    with decode_for(model, counts, columns, present, values, like, machine) as decoded:
        if model.flavor == LIGER2:  # as published, a batch that is fitted has its own scale
            ready = ready_to_factorise(decoded.kinds, LIGER2)[:, None]
            decoded = replace(decoded, scale=np.where(ready, 1, root_mean_square(decoded.moments)).astype(np.float32))
        problem = _with_earlier(decoded.problem(model.n_comps, lams), model)
        start = Factors.of_shared(model.W, len(problem.lam))
        start.V[problem.n_live :] = padded(model.V)
        fit = fit_to_the_end(decoded, problem, start, max_iter, tol)
        H, embedding, alignment = place(model, decoded, problem, fit.factors, generator, fitted=True)
    extended = replace(_grown(model, decoded, problem, fit), alignment=alignment)
    params = {
        "layer": layer,
        "coverage": coverage,
        "extended": True,
        "max_iter": max_iter,
        "tol": tol,
        "rng": stored_seed(rng),
    }
    store_result(
        data,
        counts,
        columns,
        extended,
        H,
        embedding,
        totals=decoded.moments.totals,
        values=decoded.kinds.names,
        key=key_added,
        batch_key=batch_key,
        params=params,
    )
    return data if copy else None


def _with_earlier(problem: Problem, model: Model) -> Problem:
    """Append the model's batches, as sums alone."""
    return replace(
        problem,
        n_cells=np.append(problem.n_cells, model.n_cells),
        energy=np.append(problem.energy, model.energy),
        lam=np.append(problem.lam, model.lam),
        gain=np.concatenate([problem.gain, gain_of(model.scale)]),
        measured=np.concatenate([problem.measured, model.measured]),
        earlier=Sums(padded(padded(model.A).swapaxes(1, 2)), padded(model.B)),
    )


def _grown(model: Model, decoded: Decoded, problem: Problem, fit: Fit) -> Model:
    k, n = model.n_comps, problem.n_live
    new = {
        "V": fit.factors.V[:n, :, :k],
        "A": fit.sums.A[:n, :k, :k],
        "B": fit.sums.B[:n, :, :k],
        "scale": decoded.scale,
        "measured": decoded.measured,
        "lam": problem.lam[:n],
        "n_cells": problem.n_cells[:n],
        "energy": problem.energy[:n],
        "values": decoded.kinds.names,
        "assays": decoded.assays,
    }
    by_batch: dict[str, Any] = {name: np.concatenate([getattr(model, name), rows]) for name, rows in new.items()}
    return replace(
        model,
        batches=model.batches.append(decoded.counts.batches.names),
        W=fit.factors.W[:, :k].copy(),
        objective=problem.energy.sum() - fit.explained,
        converged=bool(fit.converged),
        stability=None,
        **by_batch,
    )
