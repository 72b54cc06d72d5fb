"""The scale of each gene in each batch."""

import numpy as np
from numpy.typing import NDArray

from .genes import Moments


def root_mean_square(moments: Moments) -> NDArray[np.float64]:
    """Return LIGER's scale, batches x genes. A one-cell batch divides by one, and a gene without counts gets 0."""
    return np.sqrt(moments.squares / np.maximum(moments.n_cells - 1, 1)[:, None])


def gain_of(scale: NDArray) -> NDArray[np.float32]:
    """Return what multiplies the values: one over the scale, or 0 where that is 0."""
    return np.divide(1, scale, out=np.zeros(scale.shape, np.float32), where=scale > 1e-30, casting="same_kind")
