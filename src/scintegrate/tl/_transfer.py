"""Transferring labels and measurements between cells that have been linked."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._annotated.checks import MOST_NEIGHBORS, check_count, check_key_added
from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY
from .._annotated.labels import dtype_of, source_labels, store_labels, transferred_key
from .._annotated.matched_route import matched_route, named_ends
from .._annotated.transfer import carry
from .._annotated.transfer_ends import find_ends, find_placed
from .._inmf.model import Model
from .._numerics.threads import thread_pool
from .._pipeline.annotate import N_NEIGHBORS
from .._pipeline.transfer import column_reference, labels_from, neighbor_route, transfer_labels
from ..io._model import given_model


def transfer(
    data: Data,
    key: str | Sequence[str],
    *,
    source: Any,
    target: Any = None,
    layer: str | None = None,
    normalize: bool = True,
    use_rep: str | None = None,
    n_neighbors: int = N_NEIGHBORS,
    unknown: bool = True,
    matching_key: str | None = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
) -> None:
    """Carry labels, features or a matrix to other cells, through a soft matching or a shared embedding.

    Every target cell draws on the source cells nearest to it, whether or not it has a partner, so the two sides may
    differ in size and in composition. After :func:`inmf` or :func:`project`, labels within one assay rest mainly on
    both sides' counts, and are those that a model with these labels would give.

    Parameters
    ----------
    data
        A MuData after :func:`synmatch`, anything after :func:`inmf`, or a query after :func:`project`.
    key
        What to carry, looked up in the source in this order: an `obs` column (floats are averaged, and all else is
        voted on), a feature, an `obsm` key, a layer or `"X"`. A list names features.
    source, target
        Names of modalities or data sets. For an AnnData: one or more of its batches, a boolean mask of its cells, or
        another AnnData, such as the reference. The source may also be a model with labels, or the path of its
        `.h5` file. By default the target is the rest of an AnnData, or the only modality
        that was matched with the source, or the only other data set.
    layer
        The layer to read features from, in place of `X`, or `"raw"`.
    normalize
        Whether counts are normalised before they are averaged: as log(1 + count per 10,000), and for antibodies as
        centred logs. Other values are averaged as they are.
    use_rep
        The `obsm` key of a shared embedding. By default the matching is used if there is one, and else the fit
        that both sides share, whatever its `key_added`.
    n_neighbors
        How many source cells each target cell draws on in an embedding.
    unknown
        Whether cells unlike any in the source get the label `"unknown"` and not the nearest one.
        Labels that are not text keep their type, and are missing for such cells.
    n_jobs
        Threads, by default all cores.
    matching_key
        The `key_added` of the matching, where these modalities have several.
    key_added
        The name of the result: `f"{key}_transferred"` by default, and `"features_transferred"` for a list.

    Returns
    -------
    `None`. Sets these fields of the target. Cells of the same AnnData that are no targets get missing values.

    `obs[key_added]` or `obsm[key_added]`
        A column or one feature goes to `obs`. A matrix goes to `obsm`, as a table of named features unless it is
        sparse. For features, `uns[key_added]` has their names and their `normalization`.
    `obs[f"{key_added}_confidence"]`
        For a label, the chance that it is right. For values, the trust in the cell's matches, from 0 to 1.
    `obs[f"{key_added}_unknown"]`
        For labels in an embedding, the groups of unknown cells that :func:`~scintegrate.get.unknown` describes.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    >>> si.tl.transfer(mdata, ["rna_0", "rna_1"], source="rna", target="atac", key_added="markers")

    >>> adata = si.datasets.simulate_batches(900)
    >>> si.tl.inmf(adata, "batch")
    >>> si.tl.transfer(adata, "cell_type", source="batch0")
    """
    if key_added is not None:
        check_key_added(key_added)
    check_count("n_neighbors", n_neighbors, most=MOST_NEIGHBORS)
    if isinstance(source, Model | os.PathLike) or (isinstance(source, str) and source.endswith(".h5")):
        if layer is not None or matching_key is not None:
            raise ValueError("A model carries only its labels, so layer and matching_key do not apply.")
        reference = column_reference(model := given_model(source, DEFAULT_KEY), key)
        taking, dtype = find_placed(data, target, use_rep, model), dtype_of(reference.labels[0])
        with thread_pool(n_jobs) as pool:
            labelled = labels_from(reference, taking, n_neighbors, pool, projected=True)
    else:
        source, target = named_ends(data, source, target, matching_key)
        if (route := matched_route(data, source, target, use_rep, matching_key)) is not None:
            carry(route if unknown else replace(route, novel=None), key, layer, key_added, normalize)
            return
        giving, taking = find_ends(data, source, target, use_rep)
        with thread_pool(n_jobs) as pool:
            if not isinstance(key, str) or (labels := source_labels(giving.adata, key, layer)) is None:
                carry(neighbor_route(giving, taking, n_neighbors, pool), key, layer, key_added, normalize)
                return
            labelled, dtype = transfer_labels(giving, taking, key, labels, n_neighbors, pool), labels.dtype
    name = key_added or transferred_key(labelled.labels.key)
    store_labels(taking.adata, slice(None), labelled, name, dtype, unknown=unknown)
