"""The anchored flavor's alignment: batches move only as far as populations that they share show that they should.

Each batch is summarised by landmarks. Landmarks of two batches anchor each other when each is the other's nearest,
and they are much nearer to each other than to the rest. A population without a counterpart has no anchor, and just
follows the smooth shift of its batch. Abundance is never evidence, so composition may differ freely.
"""

from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._numerics.groups import group_chunks
from .._numerics.jit import kernel
from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import squared_distances
from .._numerics.threads import Pool
from .breadth import licence, total_variance

_MOST_LANDMARKS, _CELLS_OF_A_LANDMARK, _CELLS_FOR_LANDMARKS = 100, 20, 5000
_PARTNERS, _MOST_POOLED = 8, 400
_RIGID_ROUNDS, _ROUNDS = 3, 20
# Squared distances, where the median cell has length 1.
_MATCH_WIDTH, _FIELD_WIDTH, _CELL_WIDTH, _LOCAL_WIDTH = 0.08, 0.6, 0.15, 0.3
_SHARED_RATIO, _RIGID_SOFTNESS = 0.6, 0.15
_SLIDING = 0.02
_FAR_WEIGHT = 0.01
_HALF_TRUSTED_SIZE = 15


@dataclass(frozen=True)
class Anchors:
    """Every batch's landmarks: where each is, how it moves, how many sampled cells it holds, and whose it is."""

    landmarks: NDArray[np.float32]
    shifts: NDArray[np.float32]
    sizes: NDArray[np.int64]
    owners: NDArray[np.int64]

    def followed_by(self, new: "Anchors") -> "Anchors":
        """Return both, with the new batches numbered after these."""
        new = replace(new, owners=new.owners + self.owners.max() + 1)
        return Anchors(*(np.concatenate([getattr(self, each.name), getattr(new, each.name)]) for each in fields(self)))


@dataclass(frozen=True)
class Reference:
    """A model's landmarks as one batch: where they lie before and after alignment, and their sizes."""

    unaligned: NDArray[np.float32]
    places: NDArray[np.float32]
    sizes: NDArray[np.floating]


def as_reference(anchors: Anchors, rng: np.random.Generator) -> Reference:
    """Pool the batches. Taken one by one, each that lacks a population would pull it towards its neighbour."""
    places = anchors.landmarks + anchors.shifts
    mean = averager(groups := kmeans(places, _MOST_POOLED, rng))
    return Reference(mean @ anchors.landmarks, mean @ places, np.bincount(groups, anchors.sizes))


class _Batch:
    """One batch's landmarks while they move."""

    def __init__(self, landmarks: NDArray, sizes: NDArray) -> None:
        self.landmarks, self.sizes = landmarks, sizes
        self.spread = total_variance(landmarks, sizes)
        self._trust = np.sqrt(sizes / (sizes + _HALF_TRUSTED_SIZE))
        self._distances = squared_distances(landmarks, landmarks)
        self._around = _soft_nearest(self._distances, _LOCAL_WIDTH)
        self.move_to(landmarks)

    def move_to(self, moved: NDArray) -> None:
        """Set the landmarks' places.

        A landmark's core is the mean of those around it. Sharing is judged by cores, because the fringes of two
        different populations can lie close, and one wrong anchor would draw the rest after it.
        """
        self.moved = moved
        self.state = (moved, self._around @ moved, self._trust)

    def prepare_to_move(self) -> None:
        """Work out how the shifts are smoothed."""
        self.smoother = _FAR_WEIGHT + np.exp(-self._distances / _FIELD_WIDTH)
        # Along the directions in which a population itself stretches, a pull may be mere composition. It is damped by
        # the local covariance, as in point-to-plane registration.
        weights = self._around
        offsets = (self.landmarks - (weights @ self.landmarks)[:, None]) * np.sqrt(weights)[..., None]
        stretch = offsets.swapaxes(1, 2) @ offsets / _SLIDING
        self.damping = np.linalg.inv(stretch + np.eye(stretch.shape[1], dtype=np.float32))

    def step(self, partners: list["_Batch"], stride: float, *, rigid: bool) -> NDArray[np.float32]:
        """Return the landmarks after one move towards their anchors: all together if `rigid`, else smoothly."""
        weights, pulls = np.zeros((len(partners), len(self.moved))), np.zeros((len(partners), *self.moved.shape))
        best = np.empty(len(partners))
        for index, other in enumerate(partners):
            best[index] = _pull(self.state, other.state, rigid, weights[index], pulls[index])
        say = np.exp((best.min() - best) / _RIGID_SOFTNESS) if rigid else np.ones(len(partners))
        weight, pull, prior = say @ weights, np.tensordot(say, pulls, 1), np.sqrt(len(partners))
        if rigid:
            shift = pull.sum(axis=0) / (weight.sum() + prior)
        else:  # a weighted mean, which unlike a regression never extrapolates to a population without anchors
            pull = np.einsum("ijk,ik->ij", self.damping, pull.astype(np.float32))
            shift = self.smoother @ pull / (self.smoother @ weight + prior)[:, None]
        stride *= float(np.mean([licence(self.spread, other.spread) for other in partners]))
        return (self.moved + stride * shift).astype(np.float32)


@kernel
def _squared_gaps(own: NDArray, other: NDArray) -> NDArray[np.float32]:
    gaps = np.zeros((len(own), len(other)), np.float32)
    by_axis = np.ascontiguousarray(other.T)
    for i in range(len(own)):
        row = gaps[i]
        for axis in range(own.shape[1]):
            coordinate, theirs = own[i, axis], by_axis[axis]
            for j in range(len(row)):
                row[j] += (coordinate - theirs[j]) ** 2
    return gaps


@kernel
def _pull(own: tuple, other: tuple, rigid: bool, weights: NDArray, pulls: NDArray) -> float:
    """Add up each own landmark's anchors, for batches as (landmarks, cores, trust), and return the best pair's ratio.

    A pair's weight is a softmax over its row, and falls as far as the partner has a nearer landmark. Its ratio is the
    distance of the two cores over their mean distances to the other batch. Rigid rounds favour the pairs with the best
    ratio, however bad that is. Later ones drop every pair that is not clearly shared.
    """
    distance, ratio = _squared_gaps(own[0], other[0]), _squared_gaps(own[1], other[1])
    n, m = distance.shape
    row_least, row_mean = np.empty(n, np.float32), np.empty(n, np.float32)
    column_least, column_mean = distance[0].copy(), np.zeros(m, np.float32)
    for i in range(n):
        least, total = distance[i, 0], np.float32(1e-12)
        for j in range(m):
            least, total = min(least, distance[i, j]), total + ratio[i, j]
            column_least[j] = min(column_least[j], distance[i, j])
            column_mean[j] += ratio[i, j] / n
        row_least[i], row_mean[i] = least, total / m
    best = np.inf
    for i in range(n):
        for j in range(m):
            ratio[i, j] *= 2 / (row_mean[i] + column_mean[j])
            best = min(best, ratio[i, j])

    reach = 7 * _MATCH_WIDTH  # beyond that a weight is under a thousandth
    for i in range(n):
        row_total = 0.0
        for j in range(m):
            if distance[i, j] - row_least[i] < reach:
                row_total += np.exp(np.float32((row_least[i] - distance[i, j]) / _MATCH_WIDTH))
        for j in range(m):
            excess = 2 * distance[i, j] - row_least[i] - column_least[j]
            if excess < reach and (rigid or ratio[i, j] < _SHARED_RATIO):
                penalty = excess / _MATCH_WIDTH + ((ratio[i, j] - best) / _RIGID_SOFTNESS if rigid else 0)
                weight = np.exp(np.float32(-penalty)) * own[2][i] * other[2][j] / row_total
                weights[i] += weight
                for axis in range(pulls.shape[1]):
                    pulls[i, axis] += weight * (other[0][j, axis] - own[0][i, axis])
    return best


def _soft_nearest(distances: NDArray, width: float) -> NDArray[np.float32]:
    exponents = (distances.min(axis=1, keepdims=True) - distances) / np.float32(width)
    weights = np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)  # denormal numbers are slow
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def landmark_weights(points: NDArray, landmarks: NDArray) -> NDArray[np.float32]:
    """Return how far each cell belongs to each landmark."""
    return _soft_nearest(squared_distances(points, landmarks), _CELL_WIDTH)


def _summarise(coordinates: NDArray, seed: int, chunk: tuple[int, NDArray]) -> _Batch:
    rows = chunk[1]
    rng = np.random.default_rng([seed, rows[0]])
    count = np.clip(len(rows) / _CELLS_OF_A_LANDMARK, 2 * np.sqrt(len(rows)), _MOST_LANDMARKS)
    points = coordinates[rng.permutation(rows)[:_CELLS_FOR_LANDMARKS]]
    groups = kmeans(points, int(count), rng)
    batch = _Batch(averager(groups) @ points, np.bincount(groups))
    batch.prepare_to_move()
    return batch


def find_anchors(
    coordinates: NDArray[np.float32],
    batches: NDArray[np.int32],
    rng: np.random.Generator,
    pool: Pool,
    reference: Reference | None = None,
    *,
    together: bool = True,
) -> Anchors:
    """Align the batches' landmarks with a reference that stays still, and with each other if `together`."""
    whole = group_chunks(batches, len(batches))
    moving = list(pool.map(partial(_summarise, coordinates, int(rng.integers(2**63))), whole))
    # However many batches move together, the reference has half of the say.
    still = [] if reference is None else [_Batch(reference.places, reference.sizes)] * (len(moving) if together else 1)
    # In the order of their first cells, the draws do not depend on what the batches are called.
    order = [moving[index] for index in np.argsort([rows[0] for _, rows in whole])]
    candidates = still + order * together

    def step(rigid: bool, task: tuple[_Batch, NDArray]) -> NDArray:
        batch, drawn = task
        chosen = [index for index in drawn if candidates[index] is not batch][:_PARTNERS]
        if not chosen:
            return batch.moved
        stride = 1 - np.mean(np.array(chosen) >= len(still)) / (len(chosen) + 1)  # moving partners come to meet it
        return batch.step([candidates[index] for index in chosen], float(stride), rigid=rigid)

    for round_ in range(_ROUNDS):
        tasks = [
            (batch, rng.choice(len(candidates), min(len(candidates), _PARTNERS + 1), replace=False)) for batch in order
        ]
        for batch, moved in zip(order, list(pool.map(partial(step, round_ < _RIGID_ROUNDS), tasks)), strict=True):
            batch.move_to(moved)
    landmarks, moved, sizes = (
        np.concatenate([getattr(b, name) for b in moving]) for name in ("landmarks", "moved", "sizes")
    )
    return Anchors(
        landmarks, moved - landmarks, sizes, np.repeat(np.arange(len(moving)), [len(b.sizes) for b in moving])
    )


def apply_anchors(coordinates: NDArray[np.float32], batches: NDArray[np.int32], anchors: Anchors, pool: Pool) -> None:
    """Move each cell, in place, as the landmarks of its own batch around it moved."""
    owned = dict(group_chunks(anchors.owners))

    def move(chunk: tuple[int, NDArray]) -> None:
        own, part = owned[chunk[0]], coordinates[chunk[1]]
        coordinates[chunk[1]] = part + landmark_weights(part, anchors.landmarks[own]) @ anchors.shifts[own]

    pool.each(move, group_chunks(batches, 2048))
