"""One modality's shape, learnt from a sample of its cells: who neighbours whom, and how similar two places are."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import nearest, squared_distances, unit_rows
from .._numerics.voting import row_shares
from .tuning import TUNING


@dataclass(frozen=True)
class Frame:
    """Maps a modality's rows to directions (as cosine distance does), on their centred principal axes."""

    lift: tuple[np.ndarray, float] | None
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray) -> "Frame":
        """Learn the frame of the sampled rows `x`."""
        lift = None
        if x.shape[1] <= TUNING.few_features:
            # Directions in a line or a plane say too little. Seen from a height, they keep the whole layout.
            middle = x.mean(axis=0, dtype=np.float64)
            lift = middle, TUNING.lift_height * float(np.sqrt(((x - middle) ** 2).sum(axis=1).mean())) or 1.0
        directions = _directions(x, lift)
        centre = directions.mean(axis=0)
        variances, axes = principal_axes(directions - centre, TUNING.max_axes)
        spread = np.sqrt(variances.sum())
        return cls(lift, centre, axes / spread if spread > 1e-7 else 0 * axes)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the rows' points, whose mean squared length over the sample is 1."""
        return ((_directions(x, self.lift) - self.centre) @ self.axes).astype(np.float32)


def _directions(x: np.ndarray, lift: tuple[np.ndarray, float] | None) -> np.ndarray:
    x = x.astype(np.float64)
    return unit_rows(x if lift is None else np.column_stack([x - lift[0], np.full(len(x), lift[1])]))


def principal_axes(x: np.ndarray, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest variances of the centred `x`, and their axes as columns."""
    if x.shape[1] > len(x):
        _, singular, rows = np.linalg.svd(x, full_matrices=False)
        return singular[:n_axes] ** 2 / len(x), rows[:n_axes].T
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    return variances[::-1][:n_axes].clip(0), axes[:, ::-1][:, :n_axes]


@dataclass(frozen=True)
class Geometry:
    """The sampled cells as points, with their neighbour graph and the linear maps under which they are compared."""

    points: np.ndarray
    smoother: sparse.csr_array
    smoothed: np.ndarray
    maps: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, points: np.ndarray) -> "Geometry":
        """Learn the geometry of points from a `Frame`."""
        graph = nearest(points, k=min(TUNING.neighbors, len(points) // 10) + 1).graph(len(points))
        smoother = row_shares(graph + graph.T)
        smoothed = smoother @ points
        signal, signal_axes = principal_axes(smoothed, TUNING.max_axes)
        noise, noise_axes = principal_axes(points - smoothed, TUNING.max_axes)
        maps = (
            np.eye(points.shape[1]),
            signal_axes / np.sqrt(np.sqrt(signal) + TUNING.signal_floor * np.sqrt(signal[0]) + 1e-6),
            noise_axes / np.sqrt(noise + TUNING.noise_floor * noise.mean() + 1e-6),
        )
        return cls(points, smoother, smoothed, tuple(own.astype(np.float32) for own in maps))

    def similarity(self, places: np.ndarray, centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the similarity of each place to each of the weighted centres.

        Modalities stress different axes, so no single distance agrees between them. This is minus the sum of four:
        the plain distance, and the angle about the mean on the axes as they are, evened out, and scaled by their noise.
        The plain one counts twice, because it alone does not move with the mixture of cell types.
        """
        spaces = [(places, centres)] + [(unit_rows(places @ own), unit_rows(centres @ own)) for own in self.maps]
        total = np.zeros((len(places), len(centres)), np.float32)
        for (here, there), emphasis in zip(spaces, (TUNING.plain_weight, 1, 1, 1), strict=True):
            mean, spread = moments(np.sqrt(squared_distances(there, there)), weights)
            total -= emphasis * (np.sqrt(squared_distances(here, there)) - mean) / spread
        return total

    def features(self, rng: np.random.Generator) -> np.ndarray:
        """Return coordinates of the cells whose inner products follow the centred similarity (Nyström)."""
        groups = kmeans(self.smoothed, TUNING.landmarks, rng)
        average = averager(groups)
        weights = shares(groups)
        profiles = self.similarity(self.points, average @ self.points, weights)
        profiles -= profiles.mean(axis=0)
        profiles -= (profiles @ weights)[:, None]
        root = np.sqrt(weights)
        among = root[:, None] * (average @ profiles) * root
        values, vectors = np.linalg.eigh((among + among.T).astype(np.float64) / 2)
        values, vectors = values[::-1][: TUNING.rank].clip(1e-6), vectors[:, ::-1][:, : TUNING.rank]
        return (profiles @ (root[:, None] * vectors / np.sqrt(values * max(values.sum(), 1e-2)))).astype(np.float32)


def region_weights(centres: np.ndarray, weights: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Return how far meta-cells share a region, and their weights divided by this power of their regions' density."""
    squares = squared_distances(centres, centres)
    closeness = np.exp(-TUNING.region_sharpness * squares / max(weights @ squares @ weights, 1e-12))
    weights = weights / (closeness @ weights) ** power
    return closeness, weights / weights.sum()


def shares(groups: np.ndarray) -> np.ndarray:
    """Return each group's share of the cells."""
    return (np.bincount(groups) / len(groups)).astype(np.float32)


def moments(matrix: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation (never 0) of a square matrix whose rows and columns are weighted."""
    mean = float(weights @ matrix @ weights)
    return mean, max(float(np.sqrt(weights @ (matrix - mean) ** 2 @ weights)), 1e-3)
