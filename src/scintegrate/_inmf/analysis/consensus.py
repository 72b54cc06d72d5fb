"""The factors that many starts agree on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..._numerics.neighbors import unit_rows
from ..preprocess.modules import Module
from ..solve.start import missing_modules

_SAME_PROGRAM = 0.75


def agree(runs: NDArray[np.float32], modules: Sequence[Module] = ()) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Return k consensus factors (genes x k) and their stabilities, from runs x genes x k.

    The factor that most runs repeat founds a group, with its similarity from each run. What is unlike it is left for
    later groups, or never used. A group takes at most one factor of a run, so there are always k. A stability is the
    cosine between a consensus factor and a run's nearest, averaged over the runs. Modules that no factor
    stands for replace the last groups, which fewest runs repeat.
    """
    n_runs, _, k = runs.shape
    pooled = unit_rows(runs.transpose(0, 2, 1).reshape(n_runs * k, -1))
    similarity = (pooled @ pooled.T).reshape(-1, n_runs, k)
    free = np.ones((n_runs, k), bool)
    medians = []
    for _ in range(k):
        best = (similarity * free).max(axis=2)
        founder = np.where(free.ravel(), (best * (best >= _SAME_PROGRAM)).sum(axis=1), -1).argmax()
        alike = np.flatnonzero(best[founder] >= _SAME_PROGRAM)
        members = np.union1d(alike * k + (similarity[founder] * free).argmax(axis=1)[alike], founder)
        medians.append(np.median(pooled[members], axis=0))
        free.flat[members] = False
    factors = unit_rows(np.array(medians))
    seeds, holders = missing_modules(factors.T, modules)
    factors[np.setdiff1d(np.arange(k), holders)[::-1][: seeds.shape[1]]] = seeds.T
    stability = (factors @ pooled.T).reshape(k, n_runs, k).max(axis=2).mean(axis=1, dtype=float)
    return factors.T, stability.clip(0, 1)
