"""Selecting variable genes, in chunks and batch by batch."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._annotated.batches import BatchKey
from .._annotated.checks import check_choice, check_copyable, check_count
from .._annotated.counts import Counts, read_counts
from .._annotated.inmf import on_var
from .._annotated.values import Kinds, Values, settle_values
from .._blocks.memory import light_resources
from .._blocks.reader import Reader, open_reader
from .._inmf.genes import GeneRule, Selection

N_TOP_GENES = 2000
_TARGET_SUMS = {"dispersion": 1e6, "seurat": 1e4, "liger": 1}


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
    check_choice("flavor", flavor, _TARGET_SUMS)
    check_choice("combine", combine, ["union", "intersection"])
    if n_top_genes is not None:
        check_count("n_top_genes", n_top_genes)
    counts = read_counts(adata, batch_key, layer)
    if copy:
        check_copyable(adata)
    with open_reader(counts.matrix, counts.batches.codes, light_resources(n_jobs, lazy=counts.lazy)) as reader:
        kinds = settle_values(counts, reader, values)
        rule = gene_rule(counts, reader, kinds, flavor, batches, combine)
    n_top = n_top_genes or (None if flavor == "liger" else N_TOP_GENES)
    selection: Selection = rule.select(n_top, np.ones(len(counts.genes), bool))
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


def gene_rule(
    counts: Counts, reader: Reader, kinds: Kinds, flavor: str, batches: Sequence[Any] | None, combine: str = "union"
) -> GeneRule:
    """Read the matrix once, and return what selects genes from its moments."""
    voters: NDArray[np.intp] = np.arange(len(counts.batches))
    if batches is not None:
        voters = counts.batches.find(batches, "the choice of batches that select genes")
    if (kinds.names[voters] != "counts").any():
        if flavor == "liger":
            raise ValueError("flavor='liger' compares genes with Poisson sampling, so it needs counts.")
        flavor = "dispersion"  # the one ranking that assumes no particular scale
    moments = reader.moments(kinds.transform(_TARGET_SUMS[flavor], log=flavor == "dispersion"))
    return GeneRule(moments, voters, flavor, combine)
