"""Adding batches to a model without its old counts."""

import os
from typing import Any

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, store_result
from .._annotated.labels import store_annotation
from .._inmf.model import Model
from .._pipeline import place
from .._pipeline.options import MAX_ITER, MIN_COVERAGE, TOL, Lam, Options
from .._pipeline.values import Values
from ..io._model import given_model


def extend(
    data: Data,
    model: Model | Data | str | os.PathLike[str],
    *,
    batch_key: BatchKey = None,
    lam: Lam | None = None,
    layer: str | None = None,
    values: Values = None,
    measured: Measured | None = None,
    like: Any = None,
    min_coverage: float = MIN_COVERAGE,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Add new batches to a model, without the counts that it was fitted to.

    W is refined by old and new cells alike, the old ones through the sums that the model keeps. Their H, V and
    embedding stay as they are, so they can be stacked with the new cells'. Genes and the embedding's axes stay too:
    fit afresh when the new batches bring biology that the model has no genes for.

    Parameters
    ----------
    data
        The new batches' raw counts, in any form that :func:`inmf` takes.
    model
        A model, the path of its file, or a fitted AnnData. It is not changed.
    batch_key
        The new batches, whose names must be new to the model.
    lam
        Their penalty, by default the median of the model's.
    like, min_coverage
        As in :func:`project`.
    layer, values, measured, max_iter, tol, n_jobs, memory_limit, scratch_dir, client, progress, rng, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets the fields that :func:`inmf` does. :func:`~scintegrate.get.model` then gives the extended
    model, with the old batches first. Labels and a layout stay in it, and the new cells get them as in :func:`project`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> old, new = adata[:600].copy(), adata[600:].copy()
    >>> si.tl.inmf(old, "batch")
    >>> si.tl.extend(new, si.get.model(old), batch_key="batch")
    >>> list(si.get.model(new).batches)
    ['batch0', 'batch1', 'batch2']
    """
    options, model = Options.of(locals()), given_model(model, key_added)
    data = copy_of(data) if copy else data
    result, annotation = place.extend(data, model, options)
    store_result(result, key_added, options.params("max_iter", "tol", extended=True))
    store_annotation(result.counts, annotation)
    return data if copy else None
