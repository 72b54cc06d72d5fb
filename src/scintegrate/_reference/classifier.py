"""A linear classifier on genes, which needs no alignment and can do without some of its genes.

Scaled log expression is reduced to the labels' discriminant axes and the main axes of variation within labels. A
logistic regression reads the direction of a cell in that space, and not its length, which depth and protocol change.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._numerics.kmeans import averager
from .._numerics.neighbors import unit_rows
from .expression import csr_rows, gene_scales, residual_axes, times
from .settings import SETTINGS


@dataclass(frozen=True)
class Classifier:
    """`unit_rows((logged - mean) @ axes) @ weights + bias` are the labels' logits."""

    mean: NDArray[np.float32]
    axes: NDArray[np.float32]
    weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    centres: NDArray[np.float32]
    """Labels x axes."""
    factors: NDArray[np.float32]
    noise: NDArray[np.float32]
    """The genes' covariance is `factors @ factors.T + diag(noise)`, which predicts genes that a query lacks."""

    def axes_for(self, measured: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Return axes that read only these genes, and give what the whole axes are then expected to give."""
        if measured.all():
            return self.axes
        seen, axes = self.factors[measured].astype(float), self.axes * measured[:, None]
        unseen = self.factors[~measured].T @ self.axes[~measured]
        axes[measured] += _solve_covariance(seen, self.noise[measured], seen @ unseen)
        return axes

    def coordinates(self, logged: sparse.csr_array) -> NDArray[np.float32]:
        """Return the centred coordinates of cells that have all genes."""
        return times(csr_rows(logged), self.axes) - self.mean @ self.axes

    def sharpened(self, factor: float) -> "Classifier":
        """Return the classifier with its logits multiplied."""
        return replace(self, weights=self.weights * factor, bias=self.bias * factor)

    def logits(self, coordinates: NDArray) -> NDArray[np.float32]:
        """Return the logits of cells with these centred coordinates on the axes."""
        return unit_rows(coordinates) @ self.weights + self.bias


def _solve_covariance(factors: NDArray, noise: NDArray, right: NDArray) -> NDArray:
    """Solve `(factors @ factors.T + diag(noise)) x = right` by Woodbury's identity."""
    weighted = factors / noise[:, None]
    inner = np.eye(factors.shape[1]) + factors.T @ weighted
    return right / noise[:, None] - weighted @ np.linalg.solve(inner, weighted.T @ right)


class Trainer:
    """Fits classifiers to parts of a sample. The genes' scales and covariance are taken once, from all of it."""

    def __init__(self, logged: sparse.csr_array, labels: NDArray, rng: np.random.Generator) -> None:
        """Take labels that are numbered from 0 without gaps."""
        self._logged, self._labels, shares = logged, labels, np.bincount(labels) / len(labels)
        self._mean, self._gain, squares = gene_scales(logged)
        means = (averager(labels) @ logged).toarray() * self._gain
        self._within = residual_axes(logged, self._gain, means, shares, SETTINGS.within_axes, rng)
        noise = (squares * self._gain**2 - shares @ means**2 - (self._within**2).sum(axis=1)).clip(0)
        self._noise = noise + max(noise.mean(), 1e-3)  # shrunk, or genes that are nearly silent would decide
        self._factors = np.hstack([self._within, (means - self._mean * self._gain).T * np.sqrt(shares)])

    def fit(self, cells: NDArray) -> Classifier:
        """Return the classifier of the labels that these cells have, in ascending order."""
        logged, labels = self._logged[cells], np.unique(self._labels[cells], return_inverse=True)[1]
        mean, gain = self._mean, self._gain[:, None]
        contrasts = (averager(labels) @ logged).toarray() - mean
        discriminants = _solve_covariance(self._within, self._noise, contrasts.T * gain)
        axes = np.linalg.qr(np.hstack([discriminants, self._within]))[0] * gain
        weights, bias = _logistic(unit_rows(times(csr_rows(logged), axes) - (mean @ axes).astype(np.float32)), labels)
        parts = (mean, axes, weights, bias, contrasts @ axes, self._factors / gain, self._noise / self._gain**2)
        return Classifier(*(np.ascontiguousarray(part, np.float32) for part in parts))


def _logistic(points: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return the weights and bias of a multinomial regression with a ridge on the weights.

    scikit-learn's penalty has no name that all its supported releases accept without a warning.
    """
    points, cells = np.hstack([points, np.ones((len(points), 1), np.float32)]), np.arange(len(points))
    penalty = np.append(np.full(points.shape[1] - 1, SETTINGS.ridge), 0)[:, None]
    # The search runs in whitened coordinates, where it needs a fraction of the steps.
    whiten = np.linalg.inv(np.linalg.cholesky(points.T @ points / 20 + np.diag(penalty[:, 0] + 1e-3))).T

    def loss(flat: NDArray) -> tuple[float, NDArray]:
        weights = whiten @ flat.reshape(len(whiten), -1)
        logs = log_softmax(points @ weights.astype(np.float32), axis=1)
        errors = np.exp(logs)
        errors[cells, labels] -= 1
        value = (penalty * weights**2).sum() / 2 - logs[cells, labels].sum(dtype=float)
        return value, (whiten.T @ (points.T @ errors + penalty * weights)).ravel()

    start = np.zeros(len(whiten) * (labels.max() + 1))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "ftol": 1e-5}).x
    weights = whiten @ found.reshape(len(whiten), -1)
    return weights[:-1], weights[-1]
