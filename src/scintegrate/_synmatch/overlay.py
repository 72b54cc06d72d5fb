"""Shared coordinates in which matched populations lie on each other, and not just side by side."""

import numpy as np

from .._numerics.layout import SampleIndex
from .._numerics.neighbors import nearest
from .._numerics.threads import Pool
from .pairing import soft_matches
from .tuning import TUNING


def overlay(coordinates: list[np.ndarray], alone: list[np.ndarray], pool: Pool) -> list[np.ndarray]:
    """Move each neighbourhood halfway to its matches, a few times over. Cells that are `alone` have no pull.

    Each modality's noise has its own directions. The offsets that this leaves do not change who is nearest on the other
    side, but they part the modalities in a graph of both, and so in its clusters and its picture.
    """
    rng = np.random.default_rng(0)
    rows = [np.sort(rng.permutation(len(own))[: TUNING.sample]) for own in coordinates]
    sampled = [own[chosen] for own, chosen in zip(coordinates, rows, strict=True)]
    around = [nearest(own, k=TUNING.overlay_neighbors, pool=pool).graph(len(own)) for own in sampled]
    moved = sampled
    for _ in range(TUNING.overlay_rounds):
        pulls = [soft_matches(moved[i], moved[1 - i], pool) @ moved[1 - i] - moved[i] for i in (0, 1)]
        moved = [moved[i] + around[i] @ (pulls[i] * ~alone[i][rows[i], None]) / 2 for i in (0, 1)]

    def follow(i: int) -> np.ndarray:
        if len(rows[i]) == len(coordinates[i]):
            return moved[i]
        near = SampleIndex(sampled[i], TUNING.overlay_ties).neighbors(coordinates[i], pool)
        return coordinates[i] + near.graph(len(rows[i])) @ (moved[i] - sampled[i])

    return [follow(i).astype(np.float32, copy=False) for i in (0, 1)]
