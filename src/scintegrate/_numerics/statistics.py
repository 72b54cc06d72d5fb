"""Tests in which each row is a replicate and each column a feature, and their false discovery rate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit


class Estimate(NamedTuple):
    """For each feature: an estimate, its two-sided p-value and half its 95% interval, which need enough replicates."""

    estimate: NDArray[np.float64]
    pvalue: NDArray[np.float64]
    margin: NDArray[np.float64]

    @classmethod
    def untested(cls, estimate: NDArray[np.float64]) -> "Estimate":
        """Return an estimate with NaN for the rest."""
        return cls(estimate, *np.full((2, len(estimate)), np.nan))


def regress(values: NDArray, term: NDArray, others: NDArray) -> Estimate:
    """Regress each column of `values` on `term` and the columns of `others`, and test the coefficient of `term`.

    The standard error is the larger of the classical one and HC2, which for two groups is Welch's. Either alone gives
    too many discoveries when a small group is the more, or the less, variable one.
    """
    basis, lengths, _ = np.linalg.svd(others, full_matrices=False)
    basis = basis[:, lengths > 1e-9 * lengths.max(initial=0)]
    own, nothing = term - basis @ (basis.T @ term), np.full(values.shape[1], np.nan)
    size = own @ own
    if size <= 1e-12 * (term @ term):
        return Estimate.untested(nothing)
    estimate = own @ values / size
    freedom, leverage = len(term) - basis.shape[1] - 1, (basis**2).sum(axis=1) + own**2 / size
    informative = own**2 > 1e-12 * size
    if freedom < 1 or (leverage[informative] > 1 - 1e-9).any():  # a group of one has no variance to show
        return Estimate.untested(estimate)
    squares = (values - basis @ (basis.T @ values) - np.outer(own, estimate)) ** 2
    robust = (own**2 / np.maximum(1 - leverage, 1e-9)) @ squares / size**2
    error = np.sqrt(np.maximum(squares.sum(axis=0) / freedom / size, robust))
    rounding = 1e-7 * np.abs(values).max(axis=0) / np.sqrt(size) + 1e-300
    pvalue = 2 * stdtr(freedom, -np.abs(estimate) / np.maximum(error, rounding))
    return Estimate(estimate, pvalue, stdtrit(freedom, 0.975) * error)


def adjusted(pvalues: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the q-values of Benjamini and Hochberg, over all the entries that are not NaN."""
    from scipy.stats import false_discovery_control

    qvalues, tested = np.full(pvalues.shape, np.nan), ~np.isnan(pvalues)
    if tested.any():
        qvalues[tested] = false_discovery_control(pvalues[tested].clip(0, 1))
    return qvalues
