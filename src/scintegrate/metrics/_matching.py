"""Scores of a matching against known pairs and labels: the three of the Synmatch paper."""

import numpy as np
import pandas as pd
from mudata import MuData

from .._annotated import modalities as read
from .._annotated.checks import MOST_NEIGHBORS, check_choice, check_count, check_key, listed
from .._annotated.matching import StoredMatching, StoredSide, load_matching
from .._annotated.modalities import PerModality
from .._numerics.neighbors import Metric, nearest
from .._numerics.ranks import partner_ranks
from .._numerics.threads import Pool, thread_pool
from .._numerics.voting import vote
from .._warnings import warn

_VOTERS = 5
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
            hits = [_label_hits(directions[i], codes[i], codes[1 - i], metric, max_cells, pool) for i in (0, 1)]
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
) -> tuple[np.ndarray, np.ndarray]:
    """Return each true partner's rank around the predicted one (infinite if unmatched), and that rank as a share."""
    check_choice("metric", metric, ("cosine", "euclidean"))
    check_count("max_cells", 1 if max_cells is None else max_cells)
    ranks, shares = [], []
    for direction in (stored, stored.reversed()):
        own, other = _identities(direction.own, pair_key), _identities(direction.other, pair_key)
        true = np.append(np.flatnonzero(other.notna()), -1)[other.dropna().get_indexer(own)]
        cells = _sampled(np.flatnonzero(true >= 0), max_cells)
        predicted = direction.partners()[cells]
        rank, found = np.full(len(cells), np.inf), predicted >= 0
        rank[found] = partner_ranks(_space(direction.other), predicted[found], true[cells[found]], metric, pool)
        ranks.append(rank)
        shares.append(np.where(found, rank / max(len(other) - 1, 1), 0.5))
    return np.concatenate(ranks), np.concatenate(shares)


def _identities(side: StoredSide, pair_key: str | None) -> pd.Index:
    if pair_key is None:
        return side.adata.obs_names
    check_key(pair_key, side.adata.obs.columns, f"mdata[{side.name!r}].obs")
    values = pd.Index(np.asarray(side.adata.obs[pair_key]))
    if len(repeated := values[values.duplicated() & values.notna()]):
        raise ValueError(f"obs[{pair_key!r}] of {side.name!r} must identify cells, but repeats {listed(repeated, 3)}.")
    return values


def _space(side: StoredSide) -> np.ndarray:
    return read.representation(side.adata, side.name, side.use_rep)[1]


def _sampled(cells: np.ndarray, max_cells: int | None) -> np.ndarray:
    return cells if max_cells is None else np.random.default_rng(0).permutation(cells)[:max_cells]


def _label_hits(
    direction: StoredMatching, own: np.ndarray, other: np.ndarray, metric: Metric, max_cells: int | None, pool: Pool
) -> np.ndarray:
    cells, voters = _sampled(np.flatnonzero(own >= 0), max_cells), np.flatnonzero(other >= 0)
    partners, space = direction.partners()[cells], _space(direction.other)
    found = nearest(space[voters], space[partners], k=_VOTERS, metric=metric, pool=pool)
    return (vote(found.graph(len(voters)), other[voters])[0] == own[cells]) & (partners >= 0)
