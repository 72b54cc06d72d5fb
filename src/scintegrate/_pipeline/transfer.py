"""A transfer between cells that share an embedding."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.batches import column
from .._annotated.checks import check_key
from .._annotated.inmf import load_model, load_result, novelty_key, usage_key
from .._annotated.labels import Labelled, label_set
from .._annotated.transfer import Route
from .._annotated.transfer_ends import EmbeddedCells
from .._inmf.model import Model
from .._numerics.threads import Pool
from .._reference.embedding import EmbeddingVote
from .._reference.labelling import MOST_NOVEL, chance_of_known
from .._reference.reference import Reference
from .annotate import Query, QueryGenes, annotate
from .reference import fitted_counts, sample_reference, with_genes


def neighbor_route(source: EmbeddedCells, target: EmbeddedCells, n_neighbors: int, pool: Pool) -> Route:
    """Weigh each target cell's nearest source cells, and score how unlike any of them it is."""
    by_factors = _novelty_of(target, projected=source.adata is not target.adata)[target.rows]
    ends = source.embedding[source.rows], target.embedding[target.rows]
    vote = EmbeddingVote(*ends, by_factors, n_neighbors, pool, across_assays=_has_several_assays(target))
    edges, shape = vote.weights.tocoo(), (target.adata.n_obs, source.adata.n_obs)
    weights = sparse.csr_array((edges.data, (target.rows[edges.row], source.rows[edges.col])), shape)
    novelty = np.zeros(target.adata.n_obs, np.float32)
    novelty[target.rows] = vote.novelty
    return Route(source.adata, target.adata, weights, chance_of_known(novelty), novelty > 1)


def transfer_labels(
    source: EmbeddedCells, target: EmbeddedCells, key: str, labels: pd.Categorical, n_neighbors: int, pool: Pool
) -> Labelled:
    """Make a reference of the source, as a model file would hold it, and label the target with that."""
    rng, own = np.random.default_rng(0), label_set(key, labels[source.rows])
    result = load_result(source.adata, source.fit_key) if source.fit_key and target.fit_key else None
    batches = None if result is None else result.batches.codes[source.rows]
    reference, rows = sample_reference(source.embedding[source.rows], [own], batches, rng, pool)
    if result is not None and source.fit_key and target.fit_key:
        theirs = load_result(target.adata, target.fit_key)
        shared = np.isin(result.assays[batches], theirs.assays[theirs.batches.codes[target.rows]]).any()
        if shared and (expression := fitted_counts(result, source.fit_key, None, pool.size, "source")):
            reference = with_genes(reference, source.rows[rows], result, expression, rng)
    return labels_from(reference, target, n_neighbors, pool, projected=source.adata is not target.adata)


def column_reference(model: Model, key: Any) -> Reference:
    """Return the model's reference with this column of labels alone."""
    if model.reference is None or not model.reference.labels:
        raise ValueError("The model holds no labels. Make it with si.get.model(reference, labels=...).")
    check_key(key, (each.key for each in model.reference.labels), "the model's labels, which are all that it can carry")
    return replace(model.reference, labels=[each for each in model.reference.labels if each.key == key])


def labels_from(
    reference: Reference, target: EmbeddedCells, n_neighbors: int, pool: Pool, *, projected: bool
) -> Labelled:
    """Label the target with a reference of one column."""
    genes = None
    if reference.labels[0].evidence is not None and target.fit_key:
        result = load_result(target.adata, target.fit_key)
        if expression := fitted_counts(result, target.fit_key, None, pool.size, "target"):
            genes = QueryGenes.of_result(result, expression, target.rows, pool)
    query = Query(
        target.adata.n_obs,
        lambda: target.embedding,
        target.rows,
        genes,
        _has_several_assays(target),
        partial(_novelty_of, target, projected=projected),
    )
    return annotate(reference, query, pool, n_neighbors)[0]


def _has_several_assays(cells: EmbeddedCells) -> bool:
    return cells.fit_key is not None and bool(load_model(cells.adata, cells.fit_key).assays.any())


def _novelty_of(cells: EmbeddedCells, *, projected: bool) -> NDArray[np.float32]:
    """Return what a projection stored of all cells of the object."""
    adata, key = cells.adata, cells.use_rep.removeprefix("X_")
    novelty = np.zeros(adata.n_obs, np.float32)
    if projected and novelty_key(key) in adata.obs:
        novelty[:] = column(adata.obs, novelty_key(key)).to_numpy(np.float32)
    if usage_key(key) in adata.obsm:  # a cell without counts in the model's genes is like nothing
        novelty[~np.asarray(adata.obsm[usage_key(key)]).any(axis=1)] = MOST_NOVEL
    return novelty
