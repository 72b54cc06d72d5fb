"""One embedding for three or more modalities, each of which was matched with the first."""

import numpy as np

from .._numerics.threads import Pool
from .geometry import principal_axes
from .matching import Matching
from .placement import Placed
from .tuning import TUNING


def common_coordinates(matchings: list[Matching], pool: Pool) -> list[np.ndarray]:
    """Return the first modality's coordinates, then each other's.

    The matchings' coordinates stand side by side. In a matching that it took no part in, a cell has the mean
    coordinates of its matches in the first modality.
    """
    first = [matching.sides[0].coordinates for matching in matchings]
    sample = np.hstack([own[:: len(own) // TUNING.sample + 1] for own in first])
    variances, axes = principal_axes(sample - sample.mean(axis=0), TUNING.axes)
    axes = (axes / np.sqrt(max(variances.sum(), 1e-6))).astype(np.float32)
    blocks, centre = np.split(axes, np.cumsum([own.shape[1] for own in first])[:-1]), sample.mean(axis=0) @ axes
    whole = sum(own @ block for own, block in zip(first, blocks, strict=True)) - centre

    def place(j: int) -> np.ndarray:
        side = matchings[j].sides[1]
        return side.coordinates @ blocks[j] + side.edges @ (whole - first[j] @ blocks[j])

    return [whole, *pool.map(place, range(len(matchings)))]


def through_first(both: tuple[Matching, Matching], coordinates: list[np.ndarray]) -> Placed:
    """Place two modalities for each other. A cell is trusted as far as both of its steps, to the first and on, are."""
    reliability, novel = [], []
    for own, other in (both, both[::-1]):
        step, onward = own.sides[1], other.sides[0]
        reliability.append(step.reliability * (step.edges @ onward.reliability))
        novel.append(step.novel | (step.edges @ onward.novel > 0.5))
    worst = min((own.diagnosis for own in both), key=lambda own: (not own.ambiguous, own.support))
    return Placed(coordinates, reliability, novel, novel, worst)
