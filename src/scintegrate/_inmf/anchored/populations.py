"""Small groups of like cells, and how far each cell belongs to them."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.kmeans import averager, kmeans
from ..._numerics.neighbors import squared_distances
from .parameters import Parameters


def soft_nearest(distances: NDArray, width: float) -> NDArray[np.float32]:
    """Return Gaussian weights of squared distances, with rows that sum to 1."""
    exponents = (distances.min(axis=1, keepdims=True) - distances) / np.float32(width)
    weights = np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)  # denormal numbers are slow
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def landmark_weights(points: NDArray, landmarks: NDArray, width: float) -> NDArray[np.float32]:
    """Return how far each cell belongs to each landmark."""
    return soft_nearest(squared_distances(points, landmarks), width)


def find_centres(points: NDArray, rows: NDArray, most: int, parameters: Parameters) -> NDArray[np.float32]:
    """Return the centres of up to `most` populations among these rows, which may repeat. They depend on no seed."""
    rng = np.random.default_rng(0)
    points = points[rng.permutation(rows)[: most * parameters.most_landmarks * 2]]
    count = int(np.clip(len(points) // parameters.cells_per_landmark, 1, most))
    return np.asarray(averager(kmeans(points, count, rng)) @ points)
