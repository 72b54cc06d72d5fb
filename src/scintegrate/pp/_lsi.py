"""Latent semantic indexing, the usual reduction of ATAC counts."""

import logging
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from .._annotated.checks import Seed, check_copyable, check_count
from .._annotated.counts import Member, gene_mask, pick_matrix
from .._annotated.representations import LSI_KEY
from .._blocks.logged import logged_batches
from .._blocks.rows import joined
from .._blocks.sources import open_source
from .._blocks.store import Store
from .._numerics.lsi import depth_correlations, fit_lsi, follows_depth
from .._numerics.threads import thread_pool

logger = logging.getLogger("scintegrate")

_MAX_COMPS = 1_000
_BAND_CELLS = 2048


def lsi(
    adata: AnnData,
    n_comps: int = 50,
    *,
    layer: str | None = None,
    mask_var: Any = "auto",
    drop_first: bool | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Reduce ATAC counts by TF-IDF and a truncated SVD, without making the matrix dense.

    A count becomes log(1 + 10,000 x TF x IDF). TF is the count over the cell's total, and IDF is the number of cells
    over the peak's total, both among the chosen peaks. `X` is left alone.

    Parameters
    ----------
    adata
        Counts, in memory or on disk. The chosen peaks' non-zeros are held in memory, at 8 bytes each.
    n_comps
        The components to keep, or fewer where the matrix has no more.
    layer
        The layer that holds the counts, in place of `X`.
    mask_var
        The peaks to use: a boolean `var` column, a boolean array, a list of names, or `None` for all. By default
        `highly_variable`, if there is such a column.
    drop_first
        Whether to leave out the first component. By default it is left out if it follows sequencing depth, as it
        nearly always does (a correlation with the log total above 0.75).
    n_jobs
        Threads. By default all cores.
    rng
        The seed or generator of the solver's start.
    copy
        Return a copy with the result, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy. Sets these fields:

    `obsm["X_lsi"]`
        The cells' components, each scaled by its singular value.
    `varm["LSI"]`
        The loadings, which are 0 for peaks that were not used.
    `uns["lsi"]`
        `singular_values`, `depth_correlation`, `dropped_first` and the parameters.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(300)
    >>> si.pp.lsi(adata, 10)
    >>> adata.obsm["X_lsi"].shape
    (300, 10)
    """
    matrix, peaks, from_raw = pick_matrix(adata, layer)
    check_count("n_comps", n_comps, most=_MAX_COMPS)
    if copy:
        check_copyable(adata)
    if from_raw:
        raise ValueError("The loadings could not be stored for raw's features. Pass adata.raw.to_adata() instead.")
    if isinstance(mask_var, str) and mask_var == "auto":
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
        logger.info("Using %s peaks.", "the highly_variable" if mask_var else "all")
    whole = [Member(adata, slice(None), np.arange(len(peaks), dtype=np.int32), False)]
    used = np.ones(len(peaks), bool) if mask_var is None else gene_mask(whole, peaks, mask_var, "mask_var")
    rank = min(adata.n_obs, int(used.sum()))
    if rank < 2:
        raise ValueError(
            f"LSI needs at least 2 cells and 2 peaks, but has {adata.n_obs} and {used.sum()} (see mask_var)."
        )

    with Store(1 << 40) as store, thread_pool(n_jobs) as pool:
        source = open_source(matrix, store, pool)
        if logged_batches(source, np.zeros(adata.n_obs, np.int32)):
            raise ValueError("The values look log-normalised, but counts are needed. Pass layer= with their name.")

        def read(start: int) -> sparse.csr_matrix:
            band = joined(list(source.read(start, min(start + _BAND_CELLS, adata.n_obs)))).to_scipy(len(peaks))
            return band if used.all() else band[:, used]

        kept = list(pool.map(read, range(0, adata.n_obs, _BAND_CELLS)))
        if not any(band.data.any() for band in kept):
            raise ValueError("The chosen peaks have no counts.")
        result = fit_lsi(kept, min(n_comps + 1, rank), np.random.default_rng(rng), pool)

    correlation = depth_correlations(result)
    dropped = follows_depth(correlation) if drop_first is None else bool(drop_first)
    chosen = slice(dropped, dropped + n_comps)
    loadings = np.zeros((len(peaks), len(result.singular_values[chosen])), np.float32)
    loadings[used] = result.loadings[:, chosen]

    adata = adata.copy() if copy else adata
    adata.obsm[LSI_KEY] = np.ascontiguousarray(result.embedding[:, chosen])
    adata.varm["LSI"] = loadings
    adata.uns["lsi"] = {
        "version": 1,
        "params": {"n_comps": loadings.shape[1], "layer": layer, "n_peaks": int(used.sum())},
        "singular_values": result.singular_values[chosen],
        "depth_correlation": correlation[chosen],
        "dropped_first": dropped,
    }
    return adata if copy else None
