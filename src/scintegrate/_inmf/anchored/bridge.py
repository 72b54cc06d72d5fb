"""Common axes for assays that differ in depth and in features.

The span of W serves one assay. Among several, a shallow one fills it with noise, and a narrow panel leaves the others
few genes to be placed by. So each assay's own signal is found first, and the common axes are drawn from those.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..solve.problem import Block, Cells, Job, Problem
from ..stages import Factorised
from .coordinates import residual_noise, signal_share, within_batch_variance
from .parameters import Parameters
from .projector import Projector, orthonormal_basis


@dataclass(frozen=True)
class _Scatter(Job):
    """Returns the rows' products with their projections, and in a last column their sum."""

    projector: Projector

    def __call__(self, block: Block) -> tuple[NDArray]:
        rows = self.projector.rows(self.problem, block, block.load())
        return (rows.gene_sums(np.column_stack([rows.projected, np.ones(block.n_cells, np.float32)])),)


@dataclass(frozen=True)
class _Signal:
    """An assay's principal axes within batches, their variances, and each gene's variance and noise."""

    axes: NDArray
    variances: NDArray
    regression: NDArray
    """What a unit along each axis adds to each gene."""
    gene_variance: NDArray
    noise: NDArray
    least_signal: float

    @property
    def shares(self) -> NDArray:
        return signal_share(self.variances, self.noise @ self.axes**2, self.least_signal)

    @property
    def loadings(self) -> NDArray:
        return self.axes * np.sqrt(self.variances * (self.shares - self.least_signal))


def _covariance_products(cells: Cells, problem: Problem, projector: Projector) -> NDArray[np.float64]:
    """Return each assay's covariance within batches, times its basis."""
    products, sums = np.zeros(projector.bases.shape), np.zeros(problem.gain.shape)
    for batch, (part,) in cells.sum(_Scatter(problem, None, projector)):
        products[projector.assays[batch]] += part[:, :-1]
        sums[batch] += part[:, -1]
    for assay, basis in enumerate(projector.bases):
        own = projector.assays == assay
        products[assay] -= (sums[own].T / problem.n_cells[own]) @ (sums[own] @ basis)
    return products / np.bincount(projector.assays, problem.n_cells)[:, None, None]


def _signals(fit: Factorised, starts: NDArray, parameters: Parameters) -> list[_Signal]:
    """Find every assay's principal axes by subspace iteration, which its factors have nearly done already."""
    products, problem, assays = starts, fit.problem, fit.data.assays
    for _ in range(parameters.subspace_passes):
        bases = np.array([orthonormal_basis(table) for table in products])
        products = _covariance_products(fit.data.cells, problem, Projector(bases, assays, parameters.coverage_ridge))
    signals = []
    for assay, (basis, product) in enumerate(zip(bases, products, strict=True)):
        variances, rotation = np.linalg.eigh((basis.T @ product + product.T @ basis) / 2)
        axes, variances = basis @ rotation, variances.clip(0)
        gene_variance = within_batch_variance(fit.data.moments, problem, np.outer(assays == assay, basis.any(axis=1)))
        noise = residual_noise(variances, axes**2, gene_variance, problem.n_cells[assays == assay].sum())
        regression = product @ rotation / np.where(variances > 1e-9, variances, np.inf)
        signals.append(_Signal(axes, variances, regression, gene_variance, noise, parameters.least_signal))
    return signals


def bridge_assays(fit: Factorised, bridging: NDArray[np.bool_], parameters: Parameters) -> NDArray[np.float32]:
    """Return what takes each assay's unit rows to the common axes: assays x genes x axes.

    The axes span the assays' signal on the `bridging` genes. A cell's place on them is read from those genes, and
    predicted from all of its own. The less of its variance the bridging genes hold, the more the prediction counts.
    An axis is damped unless it rises above the noise in some assay.
    """
    problem, assays = fit.problem, fit.data.assays
    W, V = (table[..., : problem.n_comps] for table in (fit.factors.W, fit.factors.V))
    starts = [
        (W + V[own].mean(axis=0)) * problem.measured[own].any(axis=0)[:, None]
        for own in (assays == assay for assay in range(assays.max() + 1))
    ]
    signals = _signals(fit, np.array(starts), parameters)
    tables = [each * bridging[:, None] for each in (*(signal.loadings for signal in signals), W)]
    # The faint copy of W supplies axes where the assays have fewer that are signal.
    weights = [*[1.0] * len(signals), 1e-2]
    pooled = np.hstack([w * each / max(np.linalg.norm(each), 1e-30) for w, each in zip(weights, tables, strict=True)])
    common = orthonormal_basis(pooled)[:, : W.shape[1]]

    bases, signal_weights = [], np.zeros(W.shape[1])
    for signal in signals:
        direct = (signal.gene_variance[bridging].sum() / max(signal.gene_variance.sum(), 1e-300)) ** 2
        predicted = (signal.axes * np.sqrt(signal.shares)) @ (signal.regression.T @ common)
        bases.append(basis := direct * common * signal.axes.any(axis=1, keepdims=True) + (1 - direct) * predicted)
        variances = signal.variances @ (signal.axes.T @ basis) ** 2
        signal_weights = np.maximum(
            signal_weights, signal_share(variances, signal.noise @ basis**2, parameters.least_signal)
        )
    return (np.array(bases) * np.sqrt(signal_weights)).astype(np.float32)
