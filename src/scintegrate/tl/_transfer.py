"""Transferring labels and measurements between cells that have been linked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._annotated.checks import MOST_NEIGHBORS, check_count, check_key_added
from .._annotated.counts import Data
from .._annotated.matched_route import matched_route, named_ends
from .._annotated.neighbor_route import neighbor_route
from .._annotated.transfer import carry
from .._annotated.transfer_ends import find_ends
from .._numerics.threads import thread_pool


def transfer(
    data: Data,
    key: str | Sequence[str],
    *,
    source: Any,
    target: Any = None,
    layer: str | None = None,
    use_rep: str | None = None,
    n_neighbors: int = 20,
    unknown: bool = True,
    matching_key: str | None = None,
    n_jobs: int | None = None,
    key_added: str | None = None,
) -> None:
    """Carry labels, features or a matrix to other cells, through a soft matching or a shared embedding.

    Every target cell draws on the source cells nearest to it, whether or not it has a partner, so the two sides may
    differ in size and in composition.

    Parameters
    ----------
    data
        A MuData after :func:`synmatch`, anything after :func:`inmf`, or a query after :func:`project`.
    key
        What to carry, looked up in the source in this order: an `obs` column (floats are averaged, and all else is
        voted on), a feature, an `obsm` key, a layer or `"X"`. A list names features.
    source, target
        Names of modalities or data sets. For an AnnData: one or more of its batches, a boolean mask of its cells, or
        another AnnData, such as the reference. By default the target is the rest of an AnnData, or the only modality
        that was matched with the source, or the only other data set.
    layer
        The layer to read features from, in place of `X`, or `"raw"`.
    use_rep
        The `obsm` key of a shared embedding. By default the matching is used if there is one, and else the fit
        that both sides share, whatever its `key_added`.
    n_neighbors
        How many source cells each target cell draws on in an embedding.
    unknown
        Whether, in an embedding, cells unlike any in the source get the label `"unknown"` and not the nearest one.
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
        A column or one feature goes to `obs`. A matrix goes to `obsm`, and a list of features too, as a table.
    `obs[f"{key_added}_confidence"]`
        From 0 to 1: the trust in the cell's matches, times the winning label's share of their votes.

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
    source, target = named_ends(data, source, target, matching_key)
    route = matched_route(data, source, target, use_rep, matching_key)
    if route is None:
        check_count("n_neighbors", n_neighbors, most=MOST_NEIGHBORS)
        with thread_pool(n_jobs) as pool:
            route = neighbor_route(*find_ends(data, source, target, use_rep), n_neighbors, pool)
    carry(route if unknown else replace(route, novel=None), key, layer, key_added)
