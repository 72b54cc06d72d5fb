"""The table of integration metrics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._annotated.batches import BatchKey
from .._annotated.cells import embedding_of, numbers_of
from .._annotated.checks import Seed, check_choice
from .._annotated.counts import Data
from .._annotated.inmf import embedding_key
from .._pipeline.fitted_values import unintegrated
from .._pipeline.panel import BATCH, BIO, load_scib
from .._pipeline.scoring import choose_cells, find_fit, score_table
from .._warnings import warn

_LABEL_FREE = ("cell_cycle", "ilisi", "pcr")
_LEAST_CELLS = 10


def integration(
    data: Data,
    use_rep: str | Sequence[str] | None = None,
    *,
    batch_key: BatchKey = None,
    label_key: str | None = None,
    cell_cycle_keys: Sequence[str] | None = None,
    unintegrated_key: str | None = None,
    layer: str | None = None,
    metrics: Sequence[str] | None = None,
    max_cells: int | None = 20_000,
    n_jobs: int | None = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key: str | None = None,
) -> pd.DataFrame:
    """Score embeddings by the metrics of the LIGER2 paper, through scib-metrics.

    It needs scib-metrics, from the `metrics` extra, and changes nothing in `data`.

    Parameters
    ----------
    data
        An AnnData, in memory or backed, or a MuData or mapping whose objects share the embeddings.
    use_rep
        One or more `obsm` keys, from any method. By default, that of the fit.
    batch_key
        The `obs` column, or columns, of batches. By default, those of the fit.
    label_key
        The `obs` column of cell types. Cells with none, or with `"unknown"` or the like, are left out. With no column,
        only `ilisi`, `pcr` and `cell_cycle` are computed.
    cell_cycle_keys
        The `obs` columns of cell-cycle scores, such as `["S_score", "G2M_score"]`. They add `cell_cycle`.
    unintegrated_key
        The `obsm` key of the data before integration, for `pcr` and `cell_cycle`. The default is `"X_pca"`, or where
        that is absent a PCA of the scored cells.
    layer
        The counts, logged or not, for that PCA, which is then made even beside `"X_pca"`. By default, those that were
        fitted, or `X`.
    metrics
        The columns to compute, by default all. `"kbet"` takes the longest.
    max_cells
        Larger inputs are scored on a sample of this size, stratified by label and batch, in which rare labels keep
        more than their share. `None` scores every cell.
    n_jobs
        Threads for reading and for the neighbour search, by default all cores.
    progress
        Whether to show a progress bar. By default it appears in a terminal or a notebook.
    rng
        A seed or a generator, for the sample.
    key
        The `key_added` of the fit that gives these defaults. Left out, it is the fit that made the first of
        `use_rep`, or else `"inmf"` or the only one.

    Returns
    -------
    One row for each embedding. Higher is better, up to 1. What cannot be computed is NaN, with a warning.

    `nmi`, `ari`, `silhouette_label`, `clisi`, `isolated_label_f1`, `isolated_label_silhouette`, `cell_cycle`
        Conservation of biology.
    `graph_connectivity`, `ilisi`, `kbet`, `pcr`, `silhouette_batch`
        Removal of batch effects.
    `bio`, `batch`, `total`
        The means of the two groups, over the metrics that every row has, and `0.6 * bio + 0.4 * batch`.
    `fraction_scored`
        The share of the cells that was scored.

    Notes
    -----
    `nmi` and `ari` compare the labels with Leiden clusters, at the best resolution from 0.2 to 2. `isolated_label_f1`
    is that of the best cluster for the labels in the fewest batches. `cell_cycle` says how little the variance that the
    scores explain has changed within each batch. scib-metrics computes the others. Nothing is rescaled across rows.

    In a sample, a label keeps 100 cells unless there are over 100 labels. LISI finds its neighbours among all cells,
    and kBET has a sample of its own in which small labels are whole.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> table = si.metrics.integration(adata, ["X_inmf"], label_key="cell_type", metrics=["clisi", "ilisi"])
    >>> list(table.columns)
    ['clisi', 'ilisi', 'bio', 'batch', 'total', 'fraction_scored']
    """
    keys = [use_rep] if isinstance(use_rep, str) else [] if use_rep is None else list(use_rep)
    if not keys and use_rep is not None:
        raise ValueError("Name at least one obsm key in use_rep.")
    key, batch_key = find_fit(data, key, batch_key, keys)
    names = _chosen_metrics(metrics, label_key, cell_cycle_keys)
    generator = np.random.default_rng(rng)
    scored = choose_cells(data, batch_key, label_key, max_cells, generator)
    if len(scored.rows) < _LEAST_CELLS:
        raise ValueError(f"There are {len(scored.rows)} cells to score, and at least {_LEAST_CELLS} are needed.")
    spaces = {name: embedding_of(data, name) for name in keys or [embedding_key(key)]}
    cycle = before = None
    if cell_cycle_keys is not None:
        columns = [cell_cycle_keys] if isinstance(cell_cycle_keys, str) else cell_cycle_keys
        cycle = np.column_stack([numbers_of(data, name)[scored.rows] for name in columns])
    load_scib()
    if {"pcr", "cell_cycle"} & set(names):
        try:
            before = unintegrated(data, scored.batches, scored.rows, unintegrated_key, layer, n_jobs, key)
        except ValueError as error:
            if unintegrated_key is not None or layer is not None:
                raise
            warn(f"{error} Or pass unintegrated_key, the obsm key of the data before integration.")
    return score_table(spaces, names, scored, before, cycle, max_cells, generator, n_jobs, progress)


def _chosen_metrics(metrics: Sequence[str] | None, label_key: str | None, cycle_keys: object) -> list[str]:
    lacking = {name: "label_key" for name in BIO + BATCH if label_key is None and name not in _LABEL_FREE}
    lacking |= {"cell_cycle": "cell_cycle_keys"} if cycle_keys is None else {}
    if metrics is None:
        return [name for name in BIO + BATCH if name not in lacking]
    wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in wanted:
        check_choice("Each of metrics", name, BIO + BATCH)
        if name in lacking:
            raise ValueError(f"The metric {name!r} needs {lacking[name]}.")
    return [name for name in BIO + BATCH if name in wanted]
