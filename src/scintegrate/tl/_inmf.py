"""Integrative NMF, from counts to an aligned embedding."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from anndata import AnnData

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, model_for, store_result
from .._inmf.model import Model
from .._pipeline.integrate import integrate
from .._pipeline.options import LAM, MAX_ITER, TOL, Default, Lam, MaskVar, Options
from .._pipeline.values import Values


def inmf(
    data: Data,
    batch_key: BatchKey = None,
    *,
    keep: BatchKey = None,
    label_key: str | None = None,
    strength: float = 1.0,
    n_comps: int | None = None,
    lam: Lam = LAM,
    flavor: Literal["anchored", "liger2", "linear"] = "anchored",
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
        mapping is one batch if this is left out. With several, such as study and donor, a small batch borrows its
        correction from the batches that share a column's value with it.
    keep
        An `obs` column of conditions, or several. Their differences are kept, population by population, as far as they
        exceed those between the batches of one condition. Some condition needs two batches or more.
    label_key
        An `obs` column of cell types, which may be partial and partly wrong. Missing values and `"unknown"` are no
        label. Like labels help to join batches, unlike ones keep cells apart, and the directions that separate labels
        are stretched.
    strength
        The share of the correction to make, from 0 for none to 1. Lower it where samples truly differ, as tumours do.
    n_comps
        The number of factors: 30 by default, or 20 for the other flavors, and never more than the genes.
    lam
        The penalty on batch-specific factors, or a mapping from some batches to theirs. Higher shares more. It
        shapes the factors, and in the default flavor not the embedding.
    flavor
        `"anchored"` is this package's method, which corrects only where batches share a population. `"liger2"` is the
        published one, with centroid alignment. `"linear"` gives the most exact gene programs, and is aligned likewise.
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
        What the call may add to the process, in bytes or as text such as `"2GB"`. Cells that do not fit go to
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

    Notes
    -----
    Values look logged if, in the first 16 cells of a batch, none exceeds 21, most are fractional, and undoing a
    logarithm gives whole multiples or equal totals.

    Without `assay_key`, batches are different assays if their `values` differ, or one has over half of its expression
    in features that the other lacks. Those of different objects or measured genes also are if their mean profiles
    correlate below 0.75, as RNA and gene activity do. The choice is logged, and is in the model's `assays`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> adata.obsm["X_inmf"].shape
    (600, 30)
    """
    if init is not None:
        init = model_for(init, key_added)
        n_comps = n_comps or init.n_comps
    options = Options.of(locals())
    data = copy_of(data) if copy else data
    store_result(
        integrate(data, options), key_added, options.params(*options.design_names, "max_iter", "tol", "minibatch_size")
    )
    return data if copy else None
