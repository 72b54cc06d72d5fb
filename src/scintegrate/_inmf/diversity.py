"""How far a batch may be corrected, given how much of the other cells' variety it holds."""

import numpy as np
from numpy.typing import NDArray


def total_variance(points: NDArray, weights: NDArray) -> float:
    """Return the weighted variance, summed over the axes."""
    return float(np.average(np.square(points - np.average(points, 0, weights)).sum(axis=1), weights=weights))


def correction_share(own_variance: float, enough_variance: float) -> float:
    """Return the share of a correction to make.

    A batch of one cell type cannot show whether it is shifted, or is a neighbouring type. Correcting it in full would
    smear it over its neighbours.
    """
    return 1.0 if own_variance >= enough_variance else (own_variance / enough_variance) ** 3
