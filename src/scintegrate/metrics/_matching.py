"""Scores of a matching against known pairs and labels: the three of the Synmatch paper."""

import numpy as np
import pandas as pd
from mudata import MuData

from .._annotated import modalities as read
from .._annotated.checks import MOST_NEIGHBORS, check_choice, check_count
from .._annotated.matching import StoredMatching, load_matching
from .._annotated.modalities import PerModality
from .._numerics.neighbors import Metric
from .._numerics.threads import Pool, thread_pool
from .._synmatch.scores import label_hits, true_ranks
from .._warnings import warn

_MAX_CELLS = 10_000


def matching(
    mdata: MuData,
    *,
    pair_key: str | None = None,
    label_key: PerModality | None = None,
    n_neighbors: int = 50,
    metric: Metric = "cosine",
    max_cells: int | None = _MAX_CELLS,
    matching_key: str | None = None,
    n_jobs: int | None = None,
) -> pd.Series:
    """Score a matching against the truth, in both directions, within the representations that were matched.

    Parameters
    ----------
    mdata
        After :func:`scintegrate.tl.synmatch`.
    pair_key
        An `obs` column of both modalities whose value is equal for the two measurements of one cell. By default,
        cells of equal name are the true pairs, as in a co-assay.
    label_key
        An `obs` column of true labels in both modalities. Cells with a missing label are not scored.
    n_neighbors
        The size of the neighbourhood for the overlap.
    metric
        `"cosine"` or `"euclidean"`.
    max_cells
        Larger modalities are scored on a fixed random sample of this many cells, each still ranked exactly among all.
        `None` scores every cell, in time that grows with their square.
    matching_key
        The `key_added` of the matching, where there are several.
    n_jobs
        Threads. By default all cores.

    Returns
    -------
    These scores. The first two are NaN without true pairs, and the third without `label_key`.

    `foscttm`
        The share of cells that are nearer to the predicted partner than the true partner is. 0 is perfect and 0.5
        is chance. Ties count a half, and an unmatched cell scores 0.5.
    `neighborhood_overlap`
        The share of cells whose true partner is the predicted one, or among its `n_neighbors` nearest.
    `label_transfer_accuracy`
        The share of cells whose label wins the vote of the five labelled cells nearest to their partner.
    `matched`
        The share of cells with a partner.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> scores = si.metrics.matching(mdata, pair_key="pair_id", label_key="cell_type")
    >>> bool(scores["foscttm"] < 0.25)
    True
    """
    check_count("n_neighbors", n_neighbors, 0, MOST_NEIGHBORS)
    stored = load_matching(mdata, None, matching_key)
    directions = stored, stored.reversed()
    scores = dict.fromkeys(["foscttm", "neighborhood_overlap", "label_transfer_accuracy"], np.nan)
    with thread_pool(n_jobs) as pool:
        ranks, shares = _ranks(stored, pair_key, metric, max_cells, pool)
        if len(ranks):
            scores |= {"foscttm": shares.mean(), "neighborhood_overlap": (ranks <= n_neighbors).mean()}
        elif label_key is None:
            warn(_no_truth(pair_key) + " Or pass label_key, to score labels.")
        if label_key is not None:
            codes = read.label_codes(mdata, (stored.own.name, stored.other.name), label_key, "label_key")
            if min(codes[0].max(), codes[1].max()) < 0:
                raise ValueError(f"label_key={label_key!r} must label cells of both modalities.")
            hits = [
                label_hits(way.other.space(), way.partners(), codes[i], codes[1 - i], metric, max_cells, pool)
                for i, way in enumerate(directions)
            ]
            scores["label_transfer_accuracy"] = np.concatenate(hits).mean()
    scores["matched"] = np.concatenate([direction.partners() >= 0 for direction in directions]).mean()
    return pd.Series(scores, name=stored.key, dtype=float)


def neighborhood_overlap(
    mdata: MuData,
    *,
    pair_key: str | None = None,
    metric: Metric = "cosine",
    max_cells: int | None = _MAX_CELLS,
    matching_key: str | None = None,
    n_jobs: int | None = None,
) -> pd.Series:
    """Return the neighbourhood overlap for every size of neighbourhood, from 0 to all other cells.

    The parameters are those of :func:`matching`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> len(si.metrics.neighborhood_overlap(mdata, pair_key="pair_id"))
    600
    """
    stored = load_matching(mdata, None, matching_key)
    with thread_pool(n_jobs) as pool:
        ranks, _ = _ranks(stored, pair_key, metric, max_cells, pool)
    if not len(ranks):
        raise ValueError(_no_truth(pair_key))
    sizes = pd.RangeIndex(max(len(stored.own.rows), len(stored.other.rows)), name="n_neighbors")
    return pd.Series(np.searchsorted(np.sort(ranks), sizes, side="right") / len(ranks), sizes, name=stored.key)


def _no_truth(pair_key: str | None) -> str:
    shared = "cell name" if pair_key is None else f"value of obs[{pair_key!r}]"
    return f"The modalities share no {shared}, so there are no true pairs to score. Name them with pair_key."


def _ranks(
    stored: StoredMatching, pair_key: str | None, metric: Metric, max_cells: int | None, pool: Pool
) -> np.ndarray:
    check_choice("metric", metric, ("cosine", "euclidean"))
    check_count("max_cells", 1 if max_cells is None else max_cells)
    ways = [(way.other.space(), way.partners(), way.true_partners(pair_key)) for way in (stored, stored.reversed())]
    return np.hstack([true_ranks(*way, metric, max_cells, pool) for way in ways])
