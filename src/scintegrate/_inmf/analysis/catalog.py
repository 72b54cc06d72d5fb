"""Programs from elsewhere: putting them on the scale of some cells, and comparing them with others."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from ..._numerics.neighbors import unit_rows

_UNEXPLAINED = 0.3  # of the average cell's length; whole catalogues leave much less, and sets of markers more
_FEW_PROGRAMS = 3  # fewer have no average to stand out from


def _misfit(W: NDArray, average: NDArray) -> float:
    """Return the share of the average cell that no mixture of the programs gives."""
    return float(nnls(unit_rows(W.T).T, average, maxiter=100 * W.shape[1])[1] / np.linalg.norm(average))


def are_expression(programs: NDArray, gain: NDArray, average: NDArray) -> bool:
    """Tell whether genes x programs are in units of expression, by whether scaling them fits the cells better."""
    return bool(programs.min() >= 0 and _misfit(programs * gain[:, None], average) < _misfit(programs, average))


def as_factors(scaled: NDArray, average: NDArray) -> NDArray[np.float64]:
    """Return genes x factors that each sum to 1. The average cell is added last, if the programs do not account for it.

    Scores and sets of markers say only what is raised, and their usage would otherwise follow every cell's baseline.
    """
    W = scaled.clip(0)
    if scaled.min() < 0 or _misfit(W, average) > _UNEXPLAINED:
        W = np.column_stack([W, average])
    return np.asarray(W / W.sum(axis=0).clip(1e-300))


def signatures(programs: NDArray) -> NDArray:
    """Return programs x genes as rows whose products are correlations, of what sets each apart from the others.

    Signed scores say that already. Other loadings share the genes' levels, and become log ratios to the mean program.
    """
    if programs.min() >= 0 and len(programs) >= _FEW_PROGRAMS:
        programs = programs / programs.sum(axis=1, keepdims=True).clip(1e-300)
        mean = programs.mean(axis=0)
        offset = np.median(mean[mean > 0]) if mean.any() else 1
        programs = np.log((programs + offset) / (mean + offset)) * programs.any(axis=1, keepdims=True)
    return unit_rows(programs - programs.mean(axis=1, keepdims=True))
