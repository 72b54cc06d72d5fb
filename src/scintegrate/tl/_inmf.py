"""Integrative NMF, from counts to an aligned embedding."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_count, check_key_added, stored_seed
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, find_genes, load_model, store_result
from .._annotated.model import Model
from .._annotated.values import Values
from .._inmf.problem import Factors
from .._inmf.solution import standard_gauge
from .._inmf.start import default_sample_size, find_start
from .._numerics.products import padded
from ._decode import LAM, Decoded, Default, Lam, Machine, MaskVar, Reading, decode, penalties, read_input
from ._finish import MAX_ITER, TOL, check_stopping, counting_iterations, finish, fit_to_the_end


def inmf(
    data: Data,
    batch_key: BatchKey = None,
    *,
    n_comps: int | None = None,
    lam: Lam = LAM,
    flavor: Literal["anchored", "liger2"] = "anchored",
    layer: str | None = None,
    values: Values = None,
    mask_var: MaskVar = Default.MARKED,
    n_top_genes: int | None = None,
    gene_batches: Sequence[Any] | None = None,
    measured: Measured | None = None,
    assay_key: str | None = None,
    unshared: bool = True,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    minibatch_size: int | None = None,
    init: Model | AnnData | None = None,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Integrate batches by integrative non-negative matrix factorisation.

    Selects genes, normalises, scales, factorises and aligns. The counts are read in chunks and never changed, and the
    result depends on neither their storage nor the number of threads.

    Parameters
    ----------
    data
        An AnnData of raw counts: in memory, backed, from :func:`~scintegrate.io.open`, or dask-backed. Or a MuData, or
        a mapping of names to AnnData, whose features are joined by name and may differ.
    batch_key
        The `obs` column of batches, or several whose combinations are the batches. Each object of a MuData or a
        mapping is one batch if this is left out.
    n_comps
        The number of factors: 30 by default, or 20 for `"liger2"`, and never more than the genes.
    lam
        The penalty on batch-specific factors, or a mapping from some batches to theirs. Higher shares more.
    flavor
        `"anchored"` is this package's method, which corrects only where batches share a population. `"liger2"` is the
        published one, with centroid alignment.
    layer
        The layer that holds the counts, or `"raw"`.
    values
        What the matrix holds, for all batches or as a mapping for some. By default it is taken for counts, fractional
        or not, and refused if it looks logged. `"counts"` skips that check. `"normalized"` values, logged or not, are
        only scaled. `"scaled"` ones are factorised as they are. `"methylation"` is reversed.
    mask_var
        The genes to use: a boolean `var` column, a boolean array or a list of names. The default is
        `var["highly_variable"]` if that marks any. Otherwise, and with `None`, genes are selected.
    n_top_genes
        How many genes to select, 2,000 by default. Giving it overrides `var["highly_variable"]`.
    gene_batches
        The batches that select the shared genes, such as the RNA ones beside ATAC.
    measured
        For one AnnData whose batches measured different features: a mapping from a batch to a boolean `var` column or
        a list of names. Its other features count as unmeasured, and not as zero.
    assay_key
        An `obs` column that groups batches by assay or species. The anchored flavor scales each group's genes by
        themselves. By default, objects and batches that `measured` tells apart are different assays if their features
        or their mean profiles differ greatly, and so are those with different `values`. All else is one.
    unshared
        Whether features that only some batches measured take part (UINMF).
    max_iter, tol
        Passes over all cells end when two in a row raise the explained sum of squares by less than `tol` of itself
        each, or at `max_iter`. With `tol=0`, exactly `max_iter` are made.
    minibatch_size
        The early iterations see a weighted random sample of about this many cells, 1,500 for each factor and at least
        30,000 by default. With `max_iter=1`, the other cells are visited only to be placed.
    init
        A model, or a fitted AnnData, to start from. Its genes, factors, and the V of batches that it knows are used.
    n_jobs
        Threads, by default all the cores that the process may use.
    memory_limit
        What the call may add to the process, in bytes or as text such as `"2GB"`. Decoded cells that do not fit go to
        a scratch file. By default, backed input keeps 64 MiB of them in memory.
    scratch_dir
        The folder for that file, by default the system's temporary one.
    client
        A :class:`distributed.Client`, whose workers then read and hold the cells.
    progress
        Whether to show progress bars. By default they appear for long work in a terminal or a notebook.
    rng
        A seed or a generator.
    key_added
        Replaces `"inmf"` in the keys below.
    copy
        Whether to return a copy, and leave `data` alone.

    Returns
    -------
    `None`, or a copy. Sets these fields of every AnnData in `data`:

    `obsm["X_inmf"]`
        The aligned embedding, for :func:`scanpy.pp.neighbors`.
    `obsm["inmf_H"]`
        Each cell's usage of the factors: non-negative and unaligned.
    `varm["inmf_W"]`
        The shared gene programs. Genes that were not used have zeros.
    `uns["inmf"]`
        The parameters, `"objective"`, `"converged"` and the rest of :func:`~scintegrate.get.model`.
    `obs["inmf_batch"]`
        Each cell's batch, unless one column already says it.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> adata.obsm["X_inmf"].shape
    (600, 30)
    """
    check_key_added(key_added)
    check_stopping(max_iter, tol)
    if minibatch_size is not None:
        check_count("minibatch_size", minibatch_size, 100)
    generator = np.random.default_rng(rng)
    data = copy_of(data) if copy else data
    reading = Reading(
        batch_key, flavor, layer, values, mask_var, n_top_genes, measured, assay_key, gene_batches, unshared
    )
    counts = read_input(data, reading)
    lams = penalties(counts, lam)
    earlier = (
        None if init is None else load_model(init, key_added if key_added in getattr(init, "uns", ()) else DEFAULT_KEY)
    )
    if earlier is not None:
        _check_warm_start(earlier, flavor, n_comps)
        n_comps = earlier.n_comps
        if mask_var is Default.MARKED and n_top_genes is None:
            reading = replace(
                reading, mask_var=np.isin(np.arange(len(counts.genes)), find_genes(earlier, counts.genes))
            )

    machine = Machine(n_jobs, memory_limit, scratch_dir, client, progress)
    with decode(counts, reading, machine, n_comps, minibatch_size) as decoded:
        problem = decoded.problem(n_comps, lams)
        if earlier is not None:
            start = _warm_start(earlier, decoded)
        else:
            with counting_iterations(decoded, "Fitting a sample") as report:
                size = minibatch_size or default_sample_size(problem.n_comps)
                start = find_start(decoded.cells, problem, size, generator, decoded.reader.pool, report)
        fit = fit_to_the_end(decoded, problem, start, max_iter, tol)
        model, H, embedding = finish(decoded, problem, fit, standard_gauge(problem, fit), generator)

    params = {
        "layer": layer,
        "max_iter": max_iter,
        "tol": tol,
        "minibatch_size": minibatch_size,
        "rng": stored_seed(rng),
    }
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


def _check_warm_start(model: Model, flavor: str, n_comps: int | None) -> None:
    if model.flavor != flavor or n_comps not in (None, model.n_comps):
        raise ValueError(
            f"init has flavor={model.flavor!r} and n_comps={model.n_comps}. Pass the same, or start afresh without it."
        )


def _warm_start(model: Model, decoded: Decoded) -> Factors:
    places = find_genes(model, decoded.counts.genes[decoded.columns])
    found = places >= 0
    if not found.any():
        raise ValueError("init has none of the genes that are being fitted.")
    W = np.zeros((len(decoded.columns), model.n_comps), np.float32)
    V = np.zeros((len(decoded.counts.batches), *W.shape), np.float32)
    W[places[found]] = model.W[found]
    for batch, known in enumerate(model.batches.get_indexer(decoded.counts.batches.names)):
        if known >= 0:
            V[batch, places[found]] = model.V[known, found]
    return Factors(padded(W * decoded.shared[:, None]), padded(V * decoded.measured[..., None]))
