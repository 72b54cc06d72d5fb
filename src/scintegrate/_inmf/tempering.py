"""Turning down the genes that a new batch expresses far more than the reference's cells like it do.

The reference's scales suit its own range. A response that it lacks, such as to interferon, lies many deviations out
and would drown a cell's type. Each batch is compared with the populations that it resembles, so composition plays no
part, and a batch of one type is treated as well as a whole sample.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .anchors import Reference, landmark_weights
from .breadth import licence, total_variance
from .coordinates import Coordinates
from .problem import Block, Cells, Job, Problem
from .projector import Projector

_ROUNDS = 6
_ALLOWED_EXCESS, _MOST_RAISED = 1.5, 2.0
_FLOOR = 0.5  # as a share of a unit row's root mean square
_MOST_MATCHED = 512


@dataclass(frozen=True)
class _Compare(Job):
    """Returns the sum of a block's rows, and how many of them are like each of the reference's populations."""

    projector: Projector
    coordinates: Coordinates
    places: NDArray[np.float32]

    def __call__(self, block: Block) -> tuple[NDArray, NDArray]:
        rows = self.projector.rows(self.problem, block, block.load())
        matched = self.coordinates.of(rows.projected[:: -(-block.n_cells // _MOST_MATCHED)], block.batch)
        alike = landmark_weights(matched, self.places).mean(axis=0) * block.n_cells
        return rows.gene_sums(np.ones((block.n_cells, 1), np.float32))[:, 0], alike


def temper(
    cells: Cells, problem: Problem, projector: Projector, coordinates: Coordinates, reference: Reference, *, fully: bool
) -> Projector:
    """Return the projector with a weight for each live batch and gene. There must be one assay.

    Only a large excess is turned down. With `fully`, any difference is evened out, in batches varied enough to show it.
    """
    (basis,), n_cells = projector.bases, problem.n_cells[: problem.n_live, None]
    profiles = coordinates.undo(reference.unaligned, 0) @ basis.T
    floor = _FLOOR / np.sqrt(max(basis.any(axis=1).sum(), 1))
    spread = total_variance(reference.places, reference.sizes)
    weights = np.ones((problem.n_live, len(basis)), np.float32)
    for _ in range(_ROUNDS):
        observed, alike = np.zeros(weights.shape), np.zeros((len(weights), len(profiles)))
        job = _Compare(problem, None, replace(projector, tempering=weights), coordinates, reference.places)
        for batch, (sums, counts) in cells.sum(job):
            observed[batch] += sums
            alike[batch] += counts
        expected = (alike @ profiles / n_cells).clip(0)
        ratio = (expected + floor) / (observed / n_cells / weights + floor)
        trust = fully * np.array([[licence(total_variance(reference.places, own), spread)] for own in alike])
        weights = np.minimum(ratio * _ALLOWED_EXCESS ** (1 - trust), _MOST_RAISED**trust).astype(np.float32)
    return replace(projector, tempering=weights)
