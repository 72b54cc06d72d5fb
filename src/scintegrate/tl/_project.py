"""Mapping a query into a reference."""

import os
from typing import Any

import numpy as np

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_key_added, stored_seed
from .._annotated.counts import Data, Measured, copy_of, read_counts
from .._annotated.inmf import DEFAULT_KEY, load_model, novelty_key, store_result
from .._annotated.model import AnchoredAlignment, Model
from .._annotated.values import Values
from .._inmf.novelty import find_novelty
from .._inmf.problem import Factors
from ._decode import LAM, Machine, penalties
from ._place import MIN_COVERAGE, decode_for, match_genes, place


def project(
    query: Data,
    model: Model | Data,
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
    """Place new cells in a reference, whose coordinates do not move.

    Genes are matched by name and scaled as the reference's were, so a query of one cell type is not distorted. Its
    batches are always new ones, whatever they are called, and each is aligned with the reference.

    Parameters
    ----------
    query
        Raw counts, in any form that :func:`inmf` takes. Keep all genes: a cell is normalised by its total.
    model
        A model from :func:`~scintegrate.get.model` or :func:`~scintegrate.io.load_model`, or the fitted reference.
    batch_key
        The query's batches. By default it is one.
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
    `["params"]["coverage"]` is the share of the model's genes that were found. In the anchored flavor,
    `obs["inmf_novelty"]` exceeds 1 for populations that the reference's factors cannot express, which :func:`transfer`
    then calls unknown.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> reference, query = adata[:600].copy(), adata[600:].copy()
    >>> si.tl.inmf(reference, "batch")
    >>> si.tl.project(query, si.get.model(reference))
    >>> query.obsm["X_inmf"].shape
    (300, 30)
    """
    check_key_added(key_added)
    generator, model = np.random.default_rng(rng), load_model(model)
    query = copy_of(query) if copy else query
    counts = read_counts(query, batch_key, layer, measured)
    columns, present, coverage = match_genes(model, counts, min_coverage)
    machine = Machine(n_jobs, memory_limit, scratch_dir, client, progress)
    with decode_for(model, counts, columns, present, values, like, machine) as decoded:
        problem = decoded.problem(model.n_comps, penalties(counts, LAM))
        factors = Factors.of_shared(model.W, len(counts.batches))
        H, embedding, _ = place(model, decoded, problem, factors, generator, fitted=False)
        novelty = None
        if isinstance(known := model.alignment, AnchoredAlignment) and len(known.bases) == 1:
            centre = known.coordinates.centres[0]
            novelty = find_novelty(
                decoded.cells, problem, embedding, known.bases[0], centre, generator, decoded.reader.pool
            )
    params = {"layer": layer, "coverage": coverage, "rng": stored_seed(rng)}
    store_result(
        query,
        counts,
        columns,
        model,
        H,
        embedding,
        totals=decoded.moments.totals,
        values=decoded.kinds.names,
        key=key_added,
        batch_key=batch_key,
        params=params,
        projected=True,
    )
    for member in counts.members if novelty is not None else ():
        member.adata.obs[novelty_key(key_added)] = novelty[member.rows]  # type: ignore[index]
    return query if copy else None
