"""Clusters and a picture, from any embedding."""

from collections.abc import Sequence

import numpy as np

from .._annotated.checks import MOST_NEIGHBORS, Seed, check_count, check_key_added, check_non_negative, stored_seed
from .._annotated.counts import Data, copy_of
from .._annotated.overview import (
    CLUSTER_KEY,
    LAYOUT_KEY,
    check_uns_key,
    fingerprint,
    points_of,
    store_clusters,
    store_layout,
)
from .._numerics.clusters import CLUSTERED_CELLS, cluster_cells
from .._numerics.threads import thread_pool
from .._numerics.umap_layout import LAID_OUT_CELLS, umap_layout


def cluster(
    data: Data,
    resolution: float | Sequence[float] = 1.0,
    *,
    use_rep: str | None = None,
    n_neighbors: int = 15,
    max_cells: int | None = CLUSTERED_CELLS,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key_added: str = CLUSTER_KEY,
    copy: bool = False,
) -> Data | None:
    """Find Leiden clusters in an embedding, for any number of cells.

    It stands for :func:`scanpy.pp.neighbors` and :func:`scanpy.tl.leiden`. Large inputs are clustered on a sample that
    keeps rare populations, and every other cell joins its neighbours there.

    Parameters
    ----------
    data
        An AnnData, in memory or backed, or a MuData or a mapping whose objects share the embedding.
    resolution
        Higher gives more clusters. Several cost little more than one.
    use_rep
        The `obsm` key of the embedding: by default `"X_inmf"`, or else `"X_synmatch"`.
    n_neighbors
        The size of a cell's neighbourhood, itself included.
    max_cells
        The size of the sample. `None` clusters the graph of all cells, which splits large inputs more finely.
    n_jobs, rng, copy
        As in :func:`inmf`.
    key_added
        Replaces `"leiden"` in the keys below.

    Returns
    -------
    `None`, or a copy. Sets `obs["leiden"]`, where cluster `"0"` is the largest, and its parameters in `uns["leiden"]`.
    With a list of resolutions, the keys are `"leiden_0.5"` and so on.

    Notes
    -----
    The sample is drawn from 64 k-means regions, and from compact groups among the 2% of cells that lie farthest out.
    Each keeps up to 100 cells, however rare it is.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600, n_types=4)
    >>> si.tl.inmf(adata, "batch")
    >>> si.tl.cluster(adata, [0.2, 1])
    >>> list(adata.obs["leiden_0.2"].cat.categories)
    ['0', '1', '2', '3']
    """
    several = np.ndim(resolution) > 0
    resolutions = list(dict.fromkeys(np.atleast_1d(resolution).tolist()))
    for each in resolutions or [resolution]:
        check_non_negative("resolution", each)
    params = _checked(n_neighbors, max_cells, rng, key_added)
    data = copy_of(data) if copy else data
    use_rep, points = points_of(data, use_rep)
    keys = [f"{key_added}_{each:g}" if several else key_added for each in resolutions]
    for key in keys:
        check_uns_key(data, key)
    with thread_pool(n_jobs) as pool:
        found = cluster_cells(points, resolutions, max_cells, np.random.default_rng(rng), pool, n_neighbors=n_neighbors)
    source = fingerprint(points)
    for key, each, codes in zip(keys, resolutions, found, strict=True):
        store_clusters(data, key, codes, source, {"resolution": each, "use_rep": use_rep, **params})
    return data if copy else None


def layout(
    data: Data,
    *,
    use_rep: str | None = None,
    n_neighbors: int = 15,
    min_dist: float = 0.5,
    max_cells: int | None = LAID_OUT_CELLS,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key_added: str = LAYOUT_KEY,
    copy: bool = False,
) -> Data | None:
    """Lay an embedding out in two dimensions by UMAP, for any number of cells.

    It stands for :func:`scanpy.pp.neighbors` and :func:`scanpy.tl.umap`. Of a large input, a sample that keeps rare
    populations is laid out, and every other cell is placed among its neighbours there.

    Parameters
    ----------
    data, use_rep, n_neighbors, n_jobs, rng, copy
        As in :func:`cluster`.
    min_dist
        From 0 to 1. Lower packs populations more tightly.
    max_cells
        The size of the sample. `None` lays out all cells.
    key_added
        Replaces `"umap"` in the keys below.

    Returns
    -------
    `None`, or a copy. Sets `obsm["X_umap"]`, for :func:`scanpy.pl.umap`, and its parameters in `uns["umap"]`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(300)
    >>> si.tl.inmf(adata, "batch")
    >>> si.tl.layout(adata)
    >>> adata.obsm["X_umap"].shape
    (300, 2)
    """
    params = _checked(n_neighbors, max_cells, rng, key_added)
    check_non_negative("min_dist", min_dist)
    if min_dist > 1:
        raise ValueError(f"min_dist must be from 0 to 1, but is {min_dist!r}.")
    data = copy_of(data) if copy else data
    use_rep, points = points_of(data, use_rep)
    if (key := key_added.removeprefix("X_")) == use_rep.removeprefix("X_"):
        raise ValueError(f"The layout would replace the embedding {use_rep!r}. Pass another key_added.")
    check_uns_key(data, key)
    with thread_pool(n_jobs) as pool:
        placed = umap_layout(
            points, max_cells, np.random.default_rng(rng), pool, n_neighbors=n_neighbors, min_dist=min_dist
        )
    store_layout(data, key, placed, fingerprint(points), {"min_dist": min_dist, "use_rep": use_rep, **params})
    return data if copy else None


def _checked(n_neighbors: int, max_cells: int | None, rng: Seed, key_added: str) -> dict[str, int]:
    """Check the arguments that both functions take, and return those to store."""
    check_count("n_neighbors", n_neighbors, 2, MOST_NEIGHBORS)
    check_key_added(key_added)
    if max_cells is not None:
        check_count("max_cells", max_cells, 500)
    params = {"n_neighbors": n_neighbors, "max_cells": max_cells, "rng": stored_seed(rng)}
    return {name: value for name, value in params.items() if value is not None}
