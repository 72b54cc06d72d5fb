"""Which populations of a query are of a type that the reference lacks.

A batch effect or a stimulus adds genes, but mostly leaves a type's markers on. A missing type is given the nearest
label, and then lacks that label's markers. So the loss of markers is the main sign, and genes far above the reference's
range add to it. Nothing is subtracted from the expression first, since a new type would be subtracted too.

Another protocol or species shows both signs in every type. So a population is allowed as much of them as is shown by
clear populations of other labels that depart from the reference in the same way. A lone population is allowed none.
"""

import numpy as np
from numpy.typing import NDArray

from .profiles import ProfileComparison
from .settings import SETTINGS

_HALF_PRESENT_CELLS = 10


def find_novelty(
    comparison: ProfileComparison, chances: NDArray, sizes: NDArray, shares: NDArray
) -> NDArray[np.float32]:
    """Return a score that exceeds 1 for new populations, from their labels' `chances` and `shares` of the reference."""
    loss, excess = (comparison.marker_loss() * chances).sum(axis=1), comparison.excess()
    alike = comparison.likeness(chances) > SETTINGS.alike_above
    clear = (chances > SETTINGS.clear_above) * (sizes * (loss < SETTINGS.clear_loss))[:, None]
    cells = alike @ clear.astype(float)
    present = cells / (cells + _HALF_PRESENT_CELLS) * (chances < chances.max(axis=1, keepdims=True))
    support = (present.sum(axis=1) - 0.5).clip(0, 1) * (present @ shares / SETTINGS.vouching_share).clip(0, 1)

    def shared(sign: NDArray) -> NDArray:
        by_label = alike @ (clear * sign[:, None]) / cells.clip(1)
        return (present * by_label).sum(axis=1) / present.sum(axis=1).clip(1e-9)

    loss = loss - support * (shared(loss) - SETTINGS.usual_loss).clip(0)
    excess = excess * (1 - support * shared(excess))
    return ((loss + SETTINGS.excess_weight * excess) / SETTINGS.unknown_above).astype(np.float32)
