"""The table of integration metrics."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._annotated.batches import BatchKey
from .._annotated.cells import embedding_of, numbers_of
from .._annotated.checks import check_choice, listed
from .._annotated.counts import Data
from .._annotated.expression import unintegrated
from .._numerics.progress import progress_bar
from .._numerics.sampling import levelled_sample, stratified_sample
from .._numerics.threads import thread_pool
from .._warnings import warn
from ._panel import BATCH, BIO, Panel, Samples, Truth, UndefinedError, load_scib
from ._scored import Scored, Seed, choose_cells

_LABEL_FREE = ("cell_cycle", "ilisi", "pcr")
_BIO_WEIGHT = 0.6
_LEAST_CELLS = 10
_SILHOUETTE_CELLS = 5000


def integration(
    data: Data,
    embeddings: str | Sequence[str] = "X_inmf",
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
) -> pd.DataFrame:
    """Score embeddings by the metrics of the LIGER2 paper, through scib-metrics.

    It needs scib-metrics, from the `metrics` extra, and changes nothing in `data`.

    Parameters
    ----------
    data
        An AnnData, in memory or backed, or a MuData or mapping whose objects share the embeddings.
    embeddings
        One or more `obsm` keys, from any method.
    batch_key
        The `obs` column, or columns, of batches. By default, those of the stored iNMF.
    label_key
        The `obs` column of cell types. Cells without one are left out. With no column, only `ilisi`, `pcr` and
        `cell_cycle` are computed.
    cell_cycle_keys
        The `obs` columns of cell-cycle scores, such as `["S_score", "G2M_score"]`. They add `cell_cycle`.
    unintegrated_key
        The `obsm` key of the data before integration, for `pcr` and `cell_cycle`. The default is `"X_pca"`, or where
        that is absent a PCA of the scored cells.
    layer
        The counts, logged or not, for that PCA. By default, those that were fitted, or `X`.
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

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> table = si.metrics.integration(adata, ["X_inmf"], label_key="cell_type", metrics=["clisi", "ilisi"])
    >>> list(table.columns)
    ['clisi', 'ilisi', 'bio', 'batch', 'total', 'fraction_scored']
    """
    keys = [embeddings] if isinstance(embeddings, str) else list(dict.fromkeys(embeddings))
    if not keys:
        raise ValueError("Name at least one obsm key in embeddings.")
    names = _chosen_metrics(metrics, label_key, cell_cycle_keys)
    generator = np.random.default_rng(rng)
    scored = choose_cells(data, batch_key, label_key, max_cells, generator)
    if len(scored.rows) < _LEAST_CELLS:
        raise ValueError(f"There are {len(scored.rows)} cells to score, and at least {_LEAST_CELLS} are needed.")
    spaces = [embedding_of(data, key) for key in keys]
    cycle = before = None
    if cell_cycle_keys is not None:
        columns = [cell_cycle_keys] if isinstance(cell_cycle_keys, str) else cell_cycle_keys
        cycle = np.column_stack([numbers_of(data, key)[scored.rows] for key in columns])
    load_scib()
    if {"pcr", "cell_cycle"} & set(names):
        try:
            before = unintegrated(data, scored.batches, scored.rows, unintegrated_key, layer, n_jobs)
        except ValueError as error:
            if unintegrated_key is not None or layer is not None:
                raise
            warn(f"{error} Or pass unintegrated_key, the obsm key of the data before integration.")
    samples = None if max_cells is None else _samples(scored, max_cells, generator)
    truth = Truth(scored.batches.codes, scored.labels.codes, scored.composition(), scored.rows, samples, before, cycle)

    table = pd.DataFrame(np.nan, pd.Index(keys, name="embedding"), names)
    with thread_pool(n_jobs) as pool, progress_bar(None, "Scoring", progress, table.size) as bar:
        for key, points in zip(keys, spaces, strict=True):
            panel, failures = Panel(points, truth, pool), defaultdict(list)
            for name in names:
                try:
                    table.loc[key, name] = _score(panel, name)
                except UndefinedError as error:
                    failures[str(error)].append(name)
                bar.update()
            for reason, failed in failures.items():
                warn(f"For {key!r}, {listed(failed, len(failed))} cannot be computed and will be NaN: {reason}.")
    _add_means(table, several_batches=bool(np.ptp(truth.batches[truth.rows])))
    table["fraction_scored"] = len(scored.rows) / len(scored.labels)
    return scored.describe(table)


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


def _samples(scored: Scored, max_cells: int, rng: np.random.Generator) -> Samples | None:
    labels, batches = scored.labels.codes, scored.batches.codes
    labelled = np.flatnonzero(labels >= 0)
    if len(scored.rows) == len(labelled):
        return None
    silhouette = stratified_sample(labels, batches, min(max_cells, _SILHOUETTE_CELLS), rng)
    return Samples(silhouette, levelled_sample(labels, batches, max_cells, rng), rng.permutation(labelled))


def _score(panel: Panel, name: str) -> float:
    if not np.ptp(panel.points, axis=0).any():
        raise UndefinedError("all cells are at one point")
    score = float(getattr(panel, name)())
    if not np.isfinite(score):
        raise UndefinedError("too few cells, or too little variation")
    return score


def _add_means(table: pd.DataFrame, *, several_batches: bool) -> None:
    # Means over different metrics could not be compared, so one that a row lacks is left out for all.
    common = table.dropna(how="all").dropna(axis=1).columns
    table["bio"] = table[common.intersection(BIO)].mean(axis=1)
    table["batch"] = table[common.intersection(BATCH)].mean(axis=1) if several_batches else np.nan
    table["total"] = _BIO_WEIGHT * table["bio"] + (1 - _BIO_WEIGHT) * table["batch"]
