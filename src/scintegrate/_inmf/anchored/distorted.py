"""Where the anchors start for a batch that is distorted, as between species or very unlike protocols.

Anchors find their way from nearby. Where no one shift brings a batch's populations near their counterparts, they would
settle on a few and leave the rest apart. Such a batch starts where the trial put it. Others do not, because the trial
joins more than it should.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks, group_sums
from .anchors import Anchors
from .coordinates import Coordinates
from .parameters import Parameters

_LEAST_CELLS = 5  # the mean of fewer is mostly noise


@dataclass(frozen=True)
class TrialPopulations:
    """Batches x the trial's populations: the cells, and their mean projection on the final axes."""

    sizes: NDArray[np.float32]
    means: NDArray[np.float32]

    @classmethod
    def of(cls, projections: NDArray, batches: NDArray, membership: NDArray, sizes: NDArray) -> "TrialPopulations":
        """Average a sample's cells. `sizes` are each batch's sums of `membership`."""
        sums = np.array([membership[rows].T @ projections[rows] for _, rows in group_chunks(batches, len(batches))])
        return cls(sizes, sums / sizes[..., None])

    def starts(self, coordinates: Coordinates, groups: NDArray[np.intp], parameters: Parameters) -> Anchors:
        """Return the shifts of the distorted batches' populations to their means in the batches' `groups`."""
        places = np.array([coordinates.of(means, batch) for batch, means in enumerate(self.means)])
        totals = group_sums(self.sizes, groups)[groups]
        shifts = group_sums(places * self.sizes[..., None], groups)[groups] / totals[..., None] - places
        others = (totals - self.sizes).clip(1e-6)
        shared = np.minimum(self.sizes, others) >= _LEAST_CELLS
        gaps = shifts * (totals / others)[..., None]
        mean = (shared / shared.sum(axis=1, keepdims=True).clip(1))[:, None]
        left = (mean @ np.square(gaps - mean @ gaps)).sum(axis=2)
        owners, populations = np.nonzero((left > parameters.distortion) & (self.sizes >= _LEAST_CELLS))
        landmarks, shifts, sizes = (each[owners, populations] for each in (places, shifts, self.sizes))
        return Anchors(landmarks, shifts.astype(np.float32), sizes.astype(np.int64), owners)
