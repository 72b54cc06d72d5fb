"""Scores of one side's partners, given as rows of the other side's `space` or -1, against the truth."""

import numpy as np

from .._numerics.neighbors import Metric, nearest
from .._numerics.ranks import partner_ranks
from .._numerics.threads import Pool
from .._numerics.voting import vote

_VOTERS = 5  # as published


def true_ranks(
    space: np.ndarray, partners: np.ndarray, true: np.ndarray, metric: Metric, max_cells: int | None, pool: Pool
) -> np.ndarray:
    """Return two rows: each true partner's rank around the predicted one (infinite if none), and that as a share."""
    cells = _sampled(true >= 0, max_cells)
    ranks, found = np.full(len(cells), np.inf), partners[cells] >= 0
    ranks[found] = partner_ranks(space, partners[cells[found]], true[cells[found]], metric, pool)
    return np.stack([ranks, np.where(found, ranks / max(len(space) - 1, 1), 0.5)])


def label_hits(
    space: np.ndarray,
    partners: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    metric: Metric,
    max_cells: int | None,
    pool: Pool,
) -> np.ndarray:
    """Tell for labelled cells whether their label wins the vote of the labelled cells nearest to their partner."""
    cells, voters = _sampled(own >= 0, max_cells), np.flatnonzero(other >= 0)
    found = nearest(space[voters], space[partners[cells]], k=_VOTERS, metric=metric, pool=pool)
    return (vote(found.graph(len(voters)), other[voters])[0] == own[cells]) & (partners[cells] >= 0)


def _sampled(eligible: np.ndarray, max_cells: int | None) -> np.ndarray:
    cells = np.flatnonzero(eligible)
    return cells if max_cells is None else np.random.default_rng(0).permutation(cells)[:max_cells]
