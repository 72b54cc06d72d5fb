"""Weights between cells that share an embedding, for a transfer."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._numerics.neighbors import Neighbors, nearest
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights
from .batches import column
from .inmf import novelty_key, usage_key
from .transfer import Route
from .transfer_ends import EmbeddedCells

_USUAL_GAP, _LARGEST_GAP = 0.75, 1.5
_MOST_FOR_SPACING, _MOST_NOVEL = 20_000, 100
_BOTH_SIGNS = 1.4  # a place apart and unexplained genes each make the other more telling


def neighbor_route(source: EmbeddedCells, target: EmbeddedCells, n_neighbors: int, pool: Pool) -> Route:
    """Weigh each target cell's nearest source cells, and score how unlike any of them it is."""
    key, use_rep = target.use_rep.removeprefix("X_"), target.use_rep
    references, queries = source.coordinates(), target.coordinates()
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
