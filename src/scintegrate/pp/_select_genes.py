"""Selecting variable genes, in chunks and batch by batch."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .._annotated.batches import BatchKey
from .._annotated.checks import check_choice, check_copyable
from .._annotated.counts import read_counts
from .._annotated.inmf import on_var
from .._pipeline.genes import TARGET_SUMS, gene_rule
from .._pipeline.options import N_TOP_GENES, Options
from .._pipeline.read import open_input
from .._pipeline.values import Values


def select_genes(
    adata: AnnData,
    batch_key: BatchKey = None,
    *,
    flavor: Literal["dispersion", "seurat", "liger"] = "dispersion",
    n_top_genes: int | None = None,
    combine: Literal["union", "intersection"] = "union",
    batches: Sequence[Any] | None = None,
    layer: str | None = None,
    values: Values = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark variable genes, from counts in memory or on disk.

    :func:`~scintegrate.tl.inmf` selects genes itself when none are marked. Call this to choose how, or to look at them.

    Parameters
    ----------
    adata
        Raw counts.
    batch_key
        The `obs` column, or columns, of batches. Genes are judged within each, so batch effects do not count as
        variation, and a gene that one batch lacks can still be chosen by the others.
    flavor
        `"dispersion"` is scanpy's `cell_ranger` ranking on `log1p` of counts per million, which LIGER2 uses.
        `"seurat"` is scanpy's ranking of that name, which the anchored flavor uses. `"liger"` keeps the genes that
        vary more than Poisson sampling explains.
    n_top_genes
        How many to mark: 2,000 by default, but for `"liger"` all that pass its test.
    combine
        For `"liger"`: whether a gene must pass in one batch, or in every batch that detects it.
    batches
        The batches that have a say, such as the RNA ones beside ATAC. All by default.
    layer, values, n_jobs, copy
        As in :func:`~scintegrate.tl.inmf`.

    Returns
    -------
    `None`, or a copy. Sets these fields:

    `var["highly_variable"]`
        The chosen genes.
    `var["highly_variable_nbatches"]`
        How many batches flagged a gene.
    `var["highly_variable_score"]`
        The mean normalised dispersion, or for `"liger"` the log10 ratio of the variance to Poisson's.
    `var["highly_variable_mean"]`
        The mean of the normalised values that were ranked.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.pp.select_genes(adata, "batch", n_top_genes=200)
    >>> int(adata.var["highly_variable"].sum())
    200
    """
    check_choice("flavor", flavor, TARGET_SUMS)
    check_choice("combine", combine, ["union", "intersection"])
    options = Options.of(locals(), flavor="anchored")
    counts = read_counts(adata, batch_key, layer)
    if copy:
        check_copyable(adata)
    with open_input(counts, options, 0, 0, 0) as source:
        rule = gene_rule(source, flavor, batches, combine)
    n_top = n_top_genes or (None if flavor == "liger" else N_TOP_GENES)
    selection = rule.select(n_top, np.ones(len(counts.genes), bool))
    columns = {
        "highly_variable": selection.chosen,
        "highly_variable_nbatches": selection.n_batches,
        "highly_variable_score": selection.score,
        "highly_variable_mean": rule.moments.sums.sum(axis=0) / rule.moments.n_cells.sum(),
    }
    adata = adata.copy() if copy else adata
    for name, by_gene in columns.items():
        adata.var[name] = on_var(counts.members[0], counts, by_gene)
    return adata if copy else None
