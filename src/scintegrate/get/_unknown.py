"""The cells of a query that its reference does not know."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._annotated.batches import column
from .._annotated.checks import check_not_backed_view
from .._annotated.labels import find_transferred, unknown_key


def unknown(query: AnnData, key: str | None = None) -> pd.DataFrame:
    """Describe each group of unknown cells: what it is nearest to, and the genes that set it apart.

    Parameters
    ----------
    query
        After :func:`~scintegrate.tl.project` on a model with labels, or :func:`~scintegrate.tl.transfer` of labels.
    key
        The labels, such as `"cell_type"`, or their transferred column. By default they are the first.

    Returns
    -------
    A row for each group in `obs[f"{key}_transferred_unknown"]`. Labels that rest on the embedding alone have no groups.

    `n_cells`, `share`
        Its cells, and their share of the query.
    `nearest`
        The label that it would otherwise get.
    `higher`, `lower`
        The genes that are most above and below their level in that label, and at least twofold.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> reference, query = adata[:600][adata.obs["cell_type"][:600] != "type0"].copy(), adata[600:].copy()
    >>> si.tl.inmf(reference, "batch")
    >>> si.tl.project(query, si.get.model(reference, labels="cell_type"))
    >>> list(si.get.unknown(query).columns)
    ['n_cells', 'share', 'nearest', 'higher', 'lower']
    """
    check_not_backed_view(query)
    name = unknown_key(find_transferred(query, key))
    entry = query.uns[name]
    groups = pd.Index(np.asarray(entry["groups"], object), dtype=object, name="group")
    sizes = column(query.obs, name).value_counts().reindex(groups, fill_value=0).to_numpy()
    described = {part: np.asarray(entry[part], object) for part in ("nearest", "higher", "lower")}
    return pd.DataFrame({"n_cells": sizes, "share": sizes / query.n_obs, **described}, groups)[sizes > 0]
