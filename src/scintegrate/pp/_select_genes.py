"""Selecting variable genes, in chunks and batch by batch."""

from collections.abc import Sequence
from typing import Any, Literal

from anndata import AnnData

from .._annotated.batches import BatchKey
from .._annotated.checks import check_choice, check_copyable, check_not_backed_view
from .._annotated.counts import Measured, read_counts
from .._annotated.inmf import on_var
from .._pipeline.genes import TARGET_SUMS, rank_genes
from .._pipeline.options import Options
from .._pipeline.values import Values


def select_genes(
    adata: AnnData,
    batch_key: BatchKey = None,
    *,
    flavor: Literal["seurat", "dispersion", "liger"] = "seurat",
    n_top_genes: int | None = None,
    combine: Literal["union", "intersection"] = "union",
    batches: Sequence[Any] | None = None,
    layer: str | None = None,
    values: Values = None,
    measured: Measured | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark variable genes, from counts in memory or on disk.

    :func:`~scintegrate.tl.inmf` selects genes itself when none are marked. Call this to choose how, or to look at them:
    by default it marks the genes that the default fit would select.

    Parameters
    ----------
    adata
        Raw counts.
    batch_key
        The `obs` column, or columns, of batches. Genes are judged within each, so batch effects do not count as
        variation, and a gene that one batch lacks can still be chosen by the others.
    flavor
        `"seurat"` is scanpy's ranking of that name, which the anchored flavor uses. `"dispersion"` is its `cell_ranger`
        ranking on `log1p` of counts per million, which the `"liger2"` flavor uses. `"liger"` keeps the genes that
        vary more than Poisson sampling explains.
    n_top_genes
        How many to mark: 2,000 by default, but for `"liger"` all that pass its test.
    combine
        For `"liger"`: whether a gene must pass in one batch, or in every batch that detects it.
    batches
        The batches that have a say, such as the RNA ones beside ATAC. By default, all that hold counts.
    layer, values, measured, n_jobs, copy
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
    options = Options.of(locals(), flavor="liger2" if flavor == "dispersion" else "anchored", gene_batches=batches)
    check_not_backed_view(adata)
    counts = read_counts(adata, batch_key, layer, options.measured)
    if copy:
        check_copyable(adata)
    selection, means = rank_genes(counts, options, flavor, combine)
    columns = {
        "highly_variable": selection.chosen,
        "highly_variable_nbatches": selection.n_batches,
        "highly_variable_score": selection.score,
        "highly_variable_mean": means,
    }
    adata = adata.copy() if copy else adata
    for name, by_gene in columns.items():
        adata.var[name] = on_var(counts.members[0], counts, by_gene)
    return adata if copy else None
