"""Taking gene programs from one data set to another."""

import os
from typing import Literal

import pandas as pd

from .._annotated.batches import BatchKey
from .._annotated.catalog import Catalog, read_catalog
from .._annotated.checks import check_choice, check_non_negative
from .._annotated.counts import Data, copy_of, read_counts
from .._annotated.factors import store_usage
from .._annotated.inmf import DEFAULT_KEY
from .._inmf.model import Model
from .._pipeline.catalog import match_programs, programs_of, score_catalog
from .._pipeline.options import Options
from .._pipeline.values import Values


def score_programs(
    data: Data,
    programs: Catalog,
    *,
    units: Literal["expression", "scaled"] | None = None,
    batch_key: BatchKey = None,
    layer: str | None = None,
    values: Values = None,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    key_added: str = "programs",
    copy: bool = False,
) -> Data | None:
    """Find how much each cell uses each program of a fixed catalogue. No fit is needed.

    Parameters
    ----------
    data
        Raw counts, in memory or backed.
    programs
        Programs x genes or genes x programs, as a DataFrame or a delimited text file: any of cNMF's spectra, or
        :func:`~scintegrate.get.factors` with `kind="expression"`. Negative scores count as zero.
    units
        Whether the entries are proportional to expression, as TPM are, or are in each gene's standard deviations. By
        default, whichever fits the average cell better.
    batch_key
        Needed only where batches measured different genes. Batch effects are not removed.
    layer, values, n_jobs, memory_limit, scratch_dir, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets these fields:

    `obsm["programs"]`
        Cells x programs: each one's share of the cell. Shares sum to less than 1 if the catalogue lacks a baseline.
    `uns["programs"]["params"]`
        `units`, `n_genes`, and each program's `coverage`: the share of its squared loadings on the data's genes.

    Notes
    -----
    Usage is solved on counts per 10,000, in each gene's standard deviations. Signed scores, and programs that leave
    over 30% of the average cell unfitted, get that cell as a baseline, whose share is not stored. A program with most
    of its squared loadings on absent genes gives a warning.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_loadings(adata)
    >>> si.tl.score_programs(adata, si.get.factors(adata, kind="expression"))
    >>> adata.obsm["programs"].shape
    (600, 6)
    """
    options = Options.of(locals())
    check_choice("units", units, ["expression", "scaled", None])
    table, data = read_catalog(programs), copy_of(data) if copy else data
    counts = read_counts(data, batch_key, layer)
    store_usage(counts, key_added, *score_catalog(counts, table, units, options))
    return data if copy else None


def compare_programs(
    first: Data | Model | Catalog,
    second: Data | Model | Catalog,
    *,
    min_correlation: float = 0.5,
    key: str | tuple[str, str] = DEFAULT_KEY,
) -> pd.DataFrame:
    """Find each of the first programs' best match among the second, and say which recur.

    Parameters
    ----------
    first, second
        Fitted data, a model, or a table as for :func:`score_programs`. Fitted data are compared on all genes after
        :func:`factor_loadings`, and on the fitted ones before.
    min_correlation
        A program recurs if it and its match are each other's best, and correlate this well on the common genes.
    key
        The `key_added` of the fits, or one for each.

    Returns
    -------
    For each of the first programs: `match`, `correlation`, `recurs`, and the `top_genes` that the two share.

    Notes
    -----
    Loadings that are not signed scores are compared as log ratios to their table's mean program.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(1200)
    >>> halves = [si.tl.inmf(adata[start::2], "batch", n_comps=6, flavor="linear", copy=True) for start in (0, 1)]
    >>> int(si.tl.compare_programs(*halves)["recurs"].sum())
    6
    """
    check_non_negative("min_correlation", min_correlation)
    own, other = (key, key) if isinstance(key, str) else key
    return match_programs(programs_of(first, own), programs_of(second, other), min_correlation)
