"""Weights between cells that share an embedding, for a transfer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

from .._numerics.neighbors import Neighbors, nearest
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights
from .batches import as_names, column
from .checks import check_key, check_not_backed_view
from .counts import Data, datasets_of
from .inmf import load_model, load_result, novelty_key, same_space, usage_key
from .model import is_model_entry
from .transfer import Route

_USUAL_GAP, _LARGEST_GAP = 0.75, 1.5
_MOST_FOR_SPACING, _MOST_NOVEL = 20_000, 100
_BOTH_SIGNS = 1.4  # a place apart and unexplained genes each make the other more telling


@dataclass(frozen=True)
class Side:
    """Some cells of an AnnData."""

    adata: AnnData
    rows: NDArray[np.intp]


def find_side(data: Data, which: Any, argument: str, use_rep: str) -> Side:
    """Return the cells that `which` means: an AnnData, one of `data`'s, or a mask or batches of an AnnData."""
    named = datasets_of(data)
    if named is not None and not isinstance(which, AnnData):
        check_key(which, named, f"the data sets that {argument} may name")
        which = named[which]
    adata = which if isinstance(which, AnnData) else data
    check_not_backed_view(adata)
    check_key(use_rep, adata.obsm, f"the {argument}'s obsm. Run si.tl.inmf or si.tl.project first")
    if which is None or isinstance(which, AnnData):
        return Side(adata, np.arange(adata.n_obs))
    if pd.api.types.is_bool_dtype(np.asarray(which)) and np.ndim(which):
        if len(which) != adata.n_obs:
            raise ValueError(f"{argument} marks {len(which)} cells, but there are {adata.n_obs}.")
        return Side(adata, np.flatnonzero(which))
    batches = as_names(column(adata.obs, load_result(adata, use_rep.removeprefix("X_")).params["batch_key"]))
    wanted = [str(name) for name in np.atleast_1d(which)]
    for name in wanted:
        check_key(name, batches.categories, f"the batches that {argument} may name")
    return Side(adata, np.flatnonzero(batches.isin(wanted)))


def neighbor_route(source: Side, target: Side, use_rep: str, n_neighbors: int, pool: Pool) -> Route:
    """Weigh each target cell's nearest source cells, and score how unlike any of them it is."""
    key = use_rep.removeprefix("X_")
    fitted = [side.adata for side in (source, target) if is_model_entry(side.adata.uns.get(key))]
    for adata in fitted:
        load_result(adata, key)
    if len(fitted) == 2 and not same_space(load_model(fitted[0], key), load_model(fitted[1], key)):
        raise ValueError(
            f"The source's and the target's {use_rep!r} come from different fits, so they cannot be compared. "
            "Place the target with si.tl.project(target, source)."
        )
    references, queries = (np.asarray(side.adata.obsm[use_rep], np.float32)[side.rows] for side in (source, target))
    if not len(references) or not len(queries):
        raise ValueError(f"The source has {len(references)} cells and the target {len(queries)}. Both need some.")
    if references.shape[1] != queries.shape[1] or not (np.isfinite(references).all() and np.isfinite(queries).all()):
        raise ValueError(f"obsm[{use_rep!r}] must be finite, and of one width in the source and the target.")

    found = nearest(references, queries, k=n_neighbors, pool=pool)
    edges = found.graph(len(references), distance_weights(found)).tocoo()
    shape = (target.adata.n_obs, source.adata.n_obs)
    weights = sparse.csr_array((edges.data, (target.rows[edges.row], source.rows[edges.col])), shape)
    novelty = np.zeros(target.adata.n_obs, np.float32)
    novelty[target.rows] = _gap(references, queries, found, pool)
    if novelty_key(key) in target.adata.obs and source.adata is not target.adata:
        by_genes = column(target.adata.obs, novelty_key(key)).to_numpy(np.float32)
        novelty = np.fmax(np.fmax(novelty, by_genes), (novelty + by_genes) / _BOTH_SIGNS)
    if usage_key(key) in target.adata.obsm:  # a cell without counts in the model's genes is like nothing
        novelty[~np.asarray(target.adata.obsm[usage_key(key)]).any(axis=1)] = _MOST_NOVEL
    return Route(source.adata, target.adata, weights, 1 / (1 + novelty**4), novelty > 1)


def _gap(references: NDArray, queries: NDArray, found: Neighbors, pool: Pool) -> NDArray[np.float32]:
    """Return a score that exceeds 1 where a cell and its own neighbours lie well outside the source cells near them.

    One cell's offset from its matches is mostly noise, which the mean over its neighbours cancels.
    """
    k = found.indices.shape[1]
    if min(len(references), len(queries)) < 2 * k or k < 10:
        return np.zeros(len(queries), np.float32)
    judged = np.arange(0, len(queries), -(-len(queries) // _MOST_FOR_SPACING))
    matches = found.indices[judged]
    offsets = queries[judged] - references[matches].mean(axis=1)
    spacing = nearest(references, references[matches[:, 0]], k=k + 1, pool=pool).distances[:, 1:].mean(axis=1)
    around = nearest(queries[judged], queries, k=k, pool=pool).graph(len(judged))
    gap = np.linalg.norm(around @ offsets, axis=1) / np.maximum(around @ spacing, 1e-12)
    # Across assays every cell is somewhat off, and only those far more so are new.
    return (gap / np.clip(2 * np.median(gap), _USUAL_GAP, _LARGEST_GAP)).clip(0, _MOST_NOVEL)
