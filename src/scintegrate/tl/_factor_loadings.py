"""Loadings for all genes."""

from .._annotated.counts import Data, copy_of
from .._annotated.factors import LOADINGS, store_tables
from .._annotated.inmf import DEFAULT_KEY
from .._pipeline.loadings import find_loadings


def factor_loadings(
    data: Data, *, layer: str | None = None, n_jobs: int | None = None, key: str = DEFAULT_KEY, copy: bool = False
) -> Data | None:
    """Give every gene of the matrix a score and an expression in each factor, in one pass over the counts.

    Each gene is regressed on the factors' shares of the cells, within batches. :func:`factor_markers` does this too.
    Read the results with :func:`~scintegrate.get.factors`. Gene sets then draw on all genes.

    Parameters
    ----------
    data, layer, n_jobs, key, copy
        As for :func:`factor_markers`.

    Returns
    -------
    `None`, or a copy. Sets these fields, both genes x factors:

    `uns["inmf_loadings"]["expression"]`
        The counts per 10,000 of a cell that used this factor alone.
    `uns["inmf_loadings"]["scores"]`
        How far that lies above or below the average cell, in the gene's standard deviations.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6, n_top_genes=300)
    >>> si.tl.factor_loadings(adata)
    >>> si.get.factors(adata, kind="scores").shape
    (6, 1000)
    """
    data = copy_of(data) if copy else data
    store_tables(data, key, LOADINGS, find_loadings(data, key, layer, n_jobs), {"layer": layer})
    return data if copy else None
