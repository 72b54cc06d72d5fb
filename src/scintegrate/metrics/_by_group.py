"""Where an integration went wrong: reports by cluster and by cell type."""

import numpy as np
import pandas as pd
from scipy.stats import entropy

from .._annotated.batches import BatchKey
from .._annotated.cells import embedding_of
from .._annotated.checks import Seed
from .._annotated.counts import Data
from .._annotated.inmf import embedding_key
from .._numerics.threads import thread_pool
from .._pipeline.fitted_values import unintegrated
from .._pipeline.scoring import choose_cells, find_fit, label_report, mixing_table


def mixing_by_cluster(
    data: Data,
    groupby: str,
    *,
    use_rep: str | None = None,
    batch_key: BatchKey = None,
    max_cells: int | None = 30_000,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key: str | None = None,
) -> pd.DataFrame:
    """Report how the batches share each cluster, and how they mix inside it. No true labels are needed.

    Parameters
    ----------
    data, batch_key, max_cells, n_jobs, rng, key
        As for :func:`integration`.
    groupby
        An `obs` column, such as `"leiden"`.
    use_rep
        An `obsm` key, by default that of the fit.

    Returns
    -------
    One row for each cluster, with `n_cells` to `least_mixing` as in :func:`by_label`, and:

    `top_batch`, `top_share`
        The batch that gives most of the cluster's cells, and its share of them.
    `evenness`
        0 for a cluster of one batch, and 1 if all batches give it the same share of their cells.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> bool(si.metrics.mixing_by_cluster(adata, "cell_type")["evenness"].min() > 0.9)
    True
    """
    key, batch_key = find_fit(data, key, batch_key, [use_rep])
    scored = choose_cells(data, batch_key, groupby, max_cells, rng, clusters=True)
    with thread_pool(n_jobs) as pool:
        table = mixing_table(embedding_of(data, use_rep or embedding_key(key), scored.rows), scored, pool)
    counts = scored.composition()
    table["top_batch"] = scored.batches.names[counts.argmax(axis=1)]
    table["top_share"] = counts.max(axis=1) / counts.sum(axis=1)
    rates = counts / np.bincount(scored.batches.codes)
    table["evenness"] = entropy(rates, axis=1, base=rates.shape[1]) if rates.shape[1] > 1 else np.nan
    return scored.describe(table.rename_axis(groupby))


def by_label(
    data: Data,
    label_key: str,
    *,
    use_rep: str | None = None,
    batch_key: BatchKey = None,
    unintegrated_key: str | None = None,
    layer: str | None = None,
    max_cells: int | None = 30_000,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key: str | None = None,
) -> pd.DataFrame:
    """Report which cell types failed to mix, and which were merged with a type that they had been apart from.

    Parameters
    ----------
    data, label_key, batch_key, unintegrated_key, layer, max_cells, n_jobs, rng, key
        As for :func:`integration`.
    use_rep
        An `obsm` key, by default that of the fit.

    Returns
    -------
    One row for each label.

    `n_cells`, `n_batches`
        Its size, and the batches that hold it.
    `mixing`
        From 0 to 1: the share that a batch's cells have of the foreign neighbours that chance would give them among
        the cells of this label, averaged over batches. It is NaN for a label of one batch.
    `least_mixed_batch`, `least_mixing`
        The batch that mixes worst, and its score.
    `unmixed`
        Whether `mixing` is under 0.5, or `least_mixing` under 0.2.
    `other`, `overlap_before`, `overlap_after`
        The label whose overlap with this one rose most, from within batches before integration to the embedding.
        An overlap is 0 for labels that lie apart, and 1 for those that cannot be told apart. `overlap_before` is NaN
        if no batch holds enough of both: they may then be two names for one type.
    `absorbed`
        In the worst batch, the share of its cells that lost over half of their neighbours, mostly to `other`.
    `merged`
        Whether the overlap rose by more than 0.3, or over a quarter were absorbed.

    Notes
    -----
    In `mixing`, each other batch counts only up to its due, so two separate camps score about 0.5. Batches with under
    10 cells of a label are not judged. The overlap of `a` with `b` is the share of `b` among those of `a`'s 30
    neighbours that are `a` or `b`, over what chance would give.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.metrics.by_label(adata, "cell_type").query("merged or unmixed").empty
    True
    """
    key, batch_key = find_fit(data, key, batch_key, [use_rep])
    scored = choose_cells(data, batch_key, label_key, max_cells, rng)
    points = embedding_of(data, use_rep or embedding_key(key), scored.rows)
    earlier = unintegrated(data, scored.batches, scored.rows, unintegrated_key, layer, n_jobs, key)
    with thread_pool(n_jobs) as pool:
        table = label_report(points, earlier, scored, pool)
    return scored.describe(table.rename_axis(label_key))
