"""The anchored flavor's coordinates before alignment: projections, weighted by how far each axis rises above noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.threads import Pool
from ..preprocess.genes import Moments
from ..solve.problem import Problem
from .parameters import Parameters


@dataclass(frozen=True)
class Coordinates:
    """A projection `p` from a batch `b` becomes `z = (p - centres[b]) @ axes / radii[b]`, and then saturates."""

    axes: NDArray[np.float32]
    centres: NDArray[np.float32]
    radii: NDArray[np.float32]
    saturation: float

    def of(self, projections: NDArray[np.float32], batch: int) -> NDArray[np.float32]:
        """Return coordinates, in which the median cell has length 1.

        Far cells are drawn in. Scaling every row to unit length would lose the order of mixtures and trajectories that
        run through the centre.
        """
        z = (projections - self.centres[batch]) @ (self.axes / self.radii[batch])
        return z * np.sqrt((1 + self.saturation**2) / (np.einsum("ij,ij->i", z, z) + self.saturation**2))[:, None]

    def undo(self, points: NDArray[np.float32], batch: int) -> NDArray[np.float32]:
        """Return the projections that have these coordinates."""
        room = 1 + self.saturation**2 - np.einsum("ij,ij->i", points, points)
        z = points * self.saturation / np.sqrt(room.clip(0.05))[:, None]
        return z @ np.linalg.inv(self.axes) * self.radii[batch] + self.centres[batch]

    def for_batches(self, batches: NDArray[np.intp]) -> "Coordinates":
        """Return those of these batches, in this order."""
        return Coordinates(self.axes, self.centres[batches], self.radii[batches], self.saturation)


def even_rows(batches: NDArray, assays: NDArray, parameters: Parameters) -> NDArray[np.intp]:
    """Return ascending rows that are spread evenly over each assay's cells, and are enough to fit coordinates."""
    of_assays = (np.flatnonzero((assays == assay)[batches]) for assay in np.unique(assays))
    return np.sort(np.concatenate([rows[:: -(-len(rows) // parameters.sample_size)] for rows in of_assays]))


def fit_coordinates(
    projections: NDArray[np.float32],
    batches: NDArray,
    assays: NDArray,
    parameters: Parameters,
    axes: NDArray | None = None,
) -> Coordinates:
    """Centre each assay, and give its median cell the length 1. `axes` is a linear map to apply on the way."""
    k = projections.shape[1]
    axes = np.eye(k, dtype=np.float32) if axes is None else axes
    centres, radii = np.empty((len(assays), k), np.float32), np.empty(len(assays), np.float32)
    rows = even_rows(batches, assays, parameters)
    for assay in np.unique(assays):
        part = projections[rows[(own := assays == assay)[batches[rows]]]]
        centres[own] = centre = part.mean(axis=0, dtype=float)
        # Identical cells differ by rounding alone.
        radii[own] = max(np.median(np.linalg.norm((part - centre) @ axes, axis=1)), 1e-3)
    return Coordinates(axes, centres, radii, parameters.saturation)


def within_batch_variance(moments: Moments, problem: Problem, among: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return about what each gene varies within batches, once rows have unit length. `among` marks what takes part."""
    weights = (problem.gain * among).astype(float) ** 2
    spread = (moments.squares - moments.sums**2 / moments.n_cells[:, None]) * weights
    return spread.sum(axis=0) / max((moments.squares * weights).sum(), 1e-300)


def residual_noise(variances: NDArray, gene_weights: NDArray, gene_variance: NDArray, n_cells: int) -> NDArray:
    """Return each gene's variance off the axes, raised to the most that a fit to noise finds (Marchenko-Pastur)."""
    residual = np.maximum(gene_variance - gene_weights @ variances, 0) / (1.001 - gene_weights.sum(axis=1))
    effective_genes = residual.sum() ** 2 / max((residual**2).sum(), 1e-300)
    return residual * (1 + np.sqrt(effective_genes / n_cells)) ** 2


def signal_share(variances: NDArray, noise: NDArray, least: float) -> NDArray:
    """Return the share of each axis's variance that lies beyond its noise."""
    return np.maximum(1 - noise / np.maximum(variances, 1e-300), least)


def apply_coordinates(
    projections: NDArray[np.float32], batches: NDArray[np.int32], coordinates: Coordinates, pool: Pool
) -> None:
    """Replace projections by coordinates."""

    def convert(chunk: tuple[int, NDArray]) -> None:
        projections[chunk[1]] = coordinates.of(projections[chunk[1]], chunk[0])

    pool.each(convert, group_chunks(batches))
