"""Whether a cell has a counterpart at all, by where a round trip through the other modality takes it.

A population that the other side lacks is matched to something, but that is matched back to its true counterpart.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.threads import Pool
from .pairing import soft_matches
from .sample import ModalitySample
from .tuning import TUNING


@dataclass(frozen=True)
class RoundTrips:
    """For all cells of one side: the trust that their trips leave, and whether they lack a counterpart."""

    reliability: np.ndarray
    novel: np.ndarray


def round_trips(
    sides: tuple[ModalitySample, ModalitySample], coordinates: list[np.ndarray], pool: Pool
) -> list[RoundTrips]:
    """Follow each sampled cell to its matches, and on to theirs."""
    sampled = [own[side.rows] for own, side in zip(coordinates, sides, strict=True)]
    edges = [soft_matches(sampled[i], sampled[1 - i], pool) for i in (0, 1)]

    def judge(i: int) -> RoundTrips:
        side, smoother = sides[i], sides[i].geometry.smoother

        def length(places: np.ndarray) -> np.ndarray:
            # Averaged over neighbours before it is squared, so that only a population's common offset is left.
            offsets = smoother @ (places - edges[i] @ (edges[1 - i] @ places))
            return (offsets**2).sum(axis=1) / max((places**2).sum(axis=1).mean(), 1e-12)

        own, shared = length(side.geometry.smoothed), length(smoother @ sampled[i])
        # Noise, and structure that the other modality cannot see, lengthen trips too. But such cells are still chosen.
        chosen = smoother @ (smoother @ edges[1 - i].sum(axis=0)) * len(sampled[i]) / len(sampled[1 - i])
        far = own > max(TUNING.longest_trip, TUNING.trip_noise * np.quantile(own, 0.25))
        novel = (far & (chosen < TUNING.least_chosen)) | (shared > TUNING.longest_shared_trip)
        trust = np.exp(-TUNING.trip_cost * own).astype(np.float32)
        return RoundTrips(side.ties @ trust * ~side.blank, side.ties @ novel > 0.5)

    return [judge(0), judge(1)]
