"""Shrinking the genes that a new batch expresses far more than the reference's cells like it do.

The reference's scales suit its own range. A response that it lacks, such as to interferon, lies many deviations out
and would drown a cell's type. Each batch is compared with the populations that it resembles, so composition plays no
part, and a batch of one type is treated as well as a whole sample.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..diversity import correction_share, total_variance
from ..solve.problem import Block, Job
from ..stages import Factorised
from .anchors import PooledLandmarks
from .coordinates import Coordinates
from .parameters import Parameters
from .populations import landmark_weights
from .projector import Projector


@dataclass(frozen=True)
class _Compare(Job):
    """Returns the sum of a block's rows, and how many of them are like each of the reference's populations."""

    projector: Projector
    coordinates: Coordinates
    places: NDArray[np.float32]
    parameters: Parameters

    def __call__(self, block: Block) -> tuple[NDArray, NDArray]:
        rows = self.projector.rows(self.problem, block, block.load())
        sample = rows.projected[:: -(-block.n_cells // self.parameters.cells_matched)]
        matched = self.coordinates.of(sample, block.batch)
        alike = landmark_weights(matched, self.places, self.parameters.cell_width).mean(axis=0) * block.n_cells
        return rows.gene_sums(np.ones((block.n_cells, 1), np.float32))[:, 0], alike


def weigh_genes(
    new: Factorised, projector: Projector, coordinates: Coordinates, reference: PooledLandmarks, parameters: Parameters
) -> Projector:
    """Return the projector with a weight for each live batch and gene. There must be one assay.

    Only a large excess is shrunk. In fitted batches that are varied enough to show it, any difference is evened out.
    """
    problem = new.problem
    (basis,), n_cells = projector.bases, problem.n_cells[: problem.n_live, None]
    profiles = coordinates.undo(reference.unaligned, 0) @ basis.T + projector.baseline
    floor = parameters.weight_floor / np.sqrt(max(basis.any(axis=1).sum(), 1))
    enough = parameters.enough_diversity * total_variance(reference.places, reference.sizes)
    weights = np.ones((problem.n_live, len(basis)), np.float32)
    for _ in range(parameters.weight_rounds):
        observed, alike = np.zeros(weights.shape), np.zeros((len(weights), len(profiles)))
        job = _Compare(
            problem, None, replace(projector, gene_weights=weights), coordinates, reference.places, parameters
        )
        for batch, (sums, counts) in new.data.cells.sum(job):
            observed[batch] += sums
            alike[batch] += counts
        expected = (alike @ profiles / n_cells).clip(0)
        ratio = (expected + floor) / (observed / n_cells / weights + floor)
        trust = new.fitted * np.array(
            [[correction_share(total_variance(reference.places, own), enough)] for own in alike]
        )
        ratio *= parameters.allowed_excess ** (1 - trust)
        weights = np.minimum(ratio, parameters.largest_weight**trust).astype(np.float32)
    return replace(projector, gene_weights=weights)
