"""LIGER's two alignments of a fitted H."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._annotated.checks import check_choice, check_non_negative
from .._annotated.counts import Data, copy_of
from .._annotated.inmf import DEFAULT_KEY, StoredResult, embedding_key, load_result
from .._annotated.model import model_entry
from .._inmf.liger.centroid import RIDGE, align_centroids
from .._inmf.liger.quantile import align_quantiles, fit_quantiles
from .._inmf.model import Alignment
from .._numerics.threads import thread_pool


def align(
    data: Data,
    method: Literal["centroid", "quantile"] = "centroid",
    *,
    reference: Any = None,
    ridge: float = RIDGE,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Align the batches of a fitted H again, by one of LIGER's methods.

    :func:`inmf` already aligns. This replaces its embedding, in the model too, so later projections follow.

    Parameters
    ----------
    data
        After :func:`inmf`.
    method
        `"centroid"` moves each factor's centroid in every batch to a common one, and keeps more biology. `"quantile"`
        gives every batch the reference's distribution within each cluster, and mixes harder.
    reference
        For `"quantile"`, the batch that the others follow. Name an RNA batch. By default it is the largest batch
        of the assay that the factors explain best, and never methylation.
    ridge
        For `"centroid"`, the penalty that keeps a batch with few cells in a cluster from being moved far.
    n_jobs
        Threads, by default all cores.
    key
        The `key_added` of the fit.
    copy
        Whether to return a copy, and leave `data` alone.

    Returns
    -------
    `None`, or a copy. Sets `obsm["X_inmf"]`, and the alignment in `uns["inmf"]`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> si.tl.inmf(adata, "batch", flavor="liger2", n_comps=6)
    >>> si.tl.align(adata, "quantile", reference="batch0")
    """
    check_choice("method", method, ["centroid", "quantile"])
    check_non_negative("ridge", ridge)
    if reference is not None and method != "quantile":
        raise ValueError("Only method='quantile' has a reference. Centroid alignment moves every batch.")
    data = copy_of(data) if copy else data
    result = load_result(data, key)
    if "coverage" in result.params:
        raise ValueError(
            "These cells were placed in a reference, and aligning would move them out. Align the reference first."
        )
    H, codes = result.H, result.batches.codes
    alignment: Alignment
    with thread_pool(n_jobs) as pool:
        if method == "centroid":
            embedding, alignment = align_centroids(H, codes, len(result.batches), max(float(ridge), 1e-9), pool)
        else:
            leader = _reference_batch(result, reference)
            alignment = fit_quantiles(H[codes == leader], pool)
            embedding = align_quantiles(H, codes, alignment, pool, reference=leader)

    entry, done = model_entry(replace(result.model, alignment=alignment, reference=None)), 0
    for adata in result.objects:
        adata.obsm[embedding_key(key)] = embedding[done : (done := done + adata.n_obs)]
        adata.uns[key] = {"params": dict(adata.uns[key]["params"]), **entry}
    return data if copy else None


def _reference_batch(result: StoredResult, reference: Any) -> int:
    model, sizes = result.model, np.bincount(result.batches.codes, minlength=len(result.batches))
    if reference is not None:
        (leader,) = result.batches.find([reference], "reference")
        if not sizes[leader]:
            raise ValueError(f"No cell of the reference {reference!r} is left in the data.")
        return int(leader)
    # Gene activity from ATAC is counts too, but the factors explain far less of it than of RNA.
    explained = np.einsum("gk,bgk->b", model.W, model.B, dtype=float)
    signal = (np.bincount(model.assays, explained) / np.bincount(model.assays, model.energy).clip(1e-300))[model.assays]
    return int(np.lexsort((sizes, signal, model.values != "methylation", sizes > 0))[-1])
