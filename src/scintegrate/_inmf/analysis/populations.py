"""Populations: fine clusters of like cells, whatever their batch or condition."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.kmeans import averager, kmeans
from ..._numerics.neighbors import nearest, unit_rows
from ..._numerics.threads import Pool
from ..anchored.anchors import apply_anchors, find_anchors
from ..anchored.parameters import Parameters
from ..model import Model
from .markers import TUNING


def find_populations(points: NDArray[np.float32], unaligned: NDArray | None, n_samples: int, pool: Pool) -> NDArray:
    """Return each cell's cluster in an embedding. Groups that it has not aligned are first aligned as batches are."""
    rng = np.random.default_rng(0)
    if unaligned is not None:
        points = points - points.mean(axis=0)
        points /= np.median(np.linalg.norm(points, axis=1)) or 1
        anchors = find_anchors(points, unaligned, Parameters(), rng, pool)
        apply_anchors(points, unaligned, anchors, Parameters(), pool)
    count = min(len(points) // TUNING.cells_per_population + 1, np.clip(TUNING.pairs // n_samples, *TUNING.populations))
    drawn = points[rng.permutation(len(points))[: TUNING.clustered_cells]]
    centres = averager(kmeans(drawn, int(count), rng)) @ drawn
    parts = np.array_split(points, -(-len(points) // TUNING.clustered_cells))  # the search copies what it is given
    return np.concatenate([nearest(centres, part, k=1, pool=pool).indices[:, 0] for part in parts])


def fitted_profiles(model: Model, H: NDArray[np.float32], batches: NDArray[np.integer]) -> NDArray[np.float32]:
    """Return the cells' fitted expression on one scale for each assay, as unaligned coordinates.

    LIGER's scale for each batch, and its alignments, mix cell types where compositions differ. `batches` are the
    model's, or -1 for projected cells.
    """
    same = model.assays[:, None] == model.assays
    pooled = np.sqrt(same @ model.scale**2 / same.sum(axis=1, keepdims=True))
    basis, points = np.linalg.qr(model.W)[0], np.empty_like(H)
    for batch, rows in group_chunks(batches, len(batches)):
        loadings = model.W
        if batch >= 0:
            loadings = (model.W + model.V[batch]) * (model.scale[batch] / pooled[batch].clip(1e-30))[:, None]
        points[rows] = unit_rows(H[rows] @ (loadings.T @ basis))
    return points
