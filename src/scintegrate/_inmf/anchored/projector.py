"""Unit-length rows of E on a few axes, which is how the anchored flavor sees a cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.products import padded
from ..solve.problem import Block, Problem
from ..solve.steps import back_project, block_squared_norms, project


def orthonormal_basis(table: NDArray) -> NDArray[np.float32]:
    """Return a basis of the columns' span, with a zero column for each that adds no direction."""
    vectors, values, _ = np.linalg.svd(table.astype(float), full_matrices=False)
    basis = np.zeros(table.shape, np.float32)
    basis[:, : len(values)] = vectors * (values > 1e-5 * values[0]) * table.any(axis=1, keepdims=True)
    return basis


@dataclass(frozen=True)
class Projector:
    """Each assay's axes (assays x genes x axes), each batch's assay, and genes' weights for all batches and each."""

    bases: NDArray[np.float32]
    assays: NDArray[np.int64]
    coverage_ridge: float
    common_weights: NDArray[np.float32] | float = 1.0
    baseline: NDArray[np.float32] | float = 0.0
    gene_weights: NDArray[np.float32] | None = None

    def project(self, problem: Problem, block: Block, parts: Sequence) -> NDArray[np.float32]:
        """Return a loaded block's projections."""
        return self.rows(problem, block, parts).projected

    def rows(self, problem: Problem, block: Block, parts: Sequence) -> "UnitRows":
        """Return a loaded block's rows, on the genes that its batch measured and its basis uses."""
        basis = self.bases[self.assays[block.batch]]
        placing = basis.any(axis=1)
        seen = problem.measured[block.batch] & placing
        gain = problem.gain[block.batch] * seen * self.common_weights
        if self.gene_weights is not None:
            gain *= self.gene_weights[block.batch]
        table, coverage = basis * seen[:, None], max(seen.sum(), 1) / max(placing.sum(), 1)
        if coverage < 1:  # least squares on the genes that were measured
            whole, ridge = basis.T @ basis, self.coverage_ridge
            table = table @ np.linalg.pinv((1 - ridge) * table.T @ table + ridge * coverage * whole, 1e-6) @ whole
        lengths = np.sqrt(block_squared_norms(parts, gain) / coverage)
        weights = (1 / np.where(lengths > 0, lengths, np.inf)).astype(np.float32)[:, None]
        projected = project(parts, padded(table), gain, len(weights))[:, : basis.shape[1]] * weights
        if coverage < 1:
            projected -= (self.baseline * seen).astype(np.float32) @ table
        return UnitRows(projected, parts, gain, weights)


@dataclass(frozen=True)
class UnitRows:
    """A block's rows of E at unit length, and their projections."""

    projected: NDArray[np.float32]
    parts: Sequence
    gain: NDArray[np.float32]
    weights: NDArray[np.float32]

    def gene_sums(self, by_cell: NDArray) -> NDArray[np.float32]:
        """Return the transposed rows times `by_cell`."""
        return back_project(self.parts, padded(by_cell * self.weights), self.gain)[:, : by_cell.shape[1]]
