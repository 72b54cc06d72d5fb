"""Mapping a query into a reference."""

import os
from typing import Any

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, store_result
from .._annotated.labels import store_annotation
from .._inmf.model import Model
from .._pipeline import place
from .._pipeline.options import MIN_COVERAGE, Options
from .._pipeline.values import Values
from ..io._model import given_model


def project(
    query: Data,
    model: Model | Data | str | os.PathLike[str],
    *,
    batch_key: BatchKey = None,
    layer: str | None = None,
    values: Values = None,
    measured: Measured | None = None,
    like: Any = None,
    min_coverage: float = MIN_COVERAGE,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Place new cells in a reference, whose coordinates do not move, and give them its labels and layout.

    Genes are matched by name and scaled as the reference's were, so a query of one cell type is not distorted. Its
    batches are always new ones, whatever they are called, and each is aligned with the reference.

    Parameters
    ----------
    query
        Raw counts, in any form that :func:`inmf` takes. Keep all genes: a cell is normalised by its total.
    model
        A model from :func:`~scintegrate.get.model`, the path of its file, or the fitted reference.
    batch_key
        The query's batches. By default they are in a column such as `"batch"` or `"sample"`, if it has one. `[]` makes
        it one batch.
    like
        Where the reference has several assays, one of its batches whose assay the query shares. By default it is the
        assay whose features and their scales are most like the query's.
    min_coverage
        The least share of the model's genes that the query must have.
    layer, values, measured, n_jobs, memory_limit, scratch_dir, client, progress, rng, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets the fields that :func:`inmf` does. `uns["inmf"]` holds the reference's model, and its
    `["params"]["coverage"]` is the share of the model's genes that were found. If the model has
    labels or a layout, it also sets:

    `obs[f"{key}_transferred"]`, `obs[f"{key}_transferred_confidence"]`
        For each column of labels: the label or `"unknown"`, and the chance that it is right.
    `obs[f"{key}_transferred_unknown"]`
        The groups of unknown cells, which :func:`~scintegrate.get.unknown` describes.
    `obsm["X_umap"]`, or whatever the model's basis is
        The cells' places in the reference's picture. What was there moves to `obsm["X_umap_before"]`.
    `obs["inmf_novelty"]`
        Above 1 for populations that are new to the first column of labels. Without labels, an anchored model marks
        those that its factors cannot express.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> reference, query = adata[:600].copy(), adata[600:].copy()
    >>> si.tl.inmf(reference, "batch")
    >>> si.tl.project(query, si.get.model(reference, labels="cell_type"))
    >>> len(query.obsm["X_inmf"]), len(query.obs["cell_type_transferred"])
    (300, 300)
    """
    options, model = Options.of(locals()), given_model(model, key_added)
    query = copy_of(query) if copy else query
    result, annotation = place.project(query, model, options)
    store_result(result, key_added, options.params())
    store_annotation(result.counts, annotation)
    return query if copy else None
