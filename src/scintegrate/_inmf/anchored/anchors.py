"""The anchored flavor's alignment: which cells of different batches are alike.

Each batch is summarised by landmarks. Landmarks of two batches anchor each other when each is the other's nearest,
and they are much nearer to each other than to the rest. A population without a counterpart has no anchor, and just
follows the smooth shift of its batch. Abundance is never evidence, so composition may differ freely.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from ..._numerics.groups import group_chunks
from ..._numerics.kmeans import averager, kmeans
from ..._numerics.neighbors import squared_distances
from ..._numerics.threads import Pool
from ..diversity import correction_share, total_variance
from .anchor_weights import lift, weigh_anchors
from .labels import agreement, label_counts, support
from .parameters import Parameters
from .populations import landmark_weights, soft_nearest


@dataclass(frozen=True)
class Anchors:
    """Every batch's landmarks: where each is, how it moves, how many sampled cells it holds, and whose it is."""

    landmarks: NDArray[np.float32]
    shifts: NDArray[np.float32]
    sizes: NDArray[np.int64]
    owners: NDArray[np.int64]

    def move(self, points: NDArray[np.float32], batch: int, width: float) -> NDArray[np.float32]:
        """Return a batch's cells, moved as its landmarks around them moved."""
        own = self.owners == batch
        return points + landmark_weights(points, self.landmarks[own], width) @ self.shifts[own]

    def followed_by(self, new: "Anchors") -> "Anchors":
        """Return both, with the new batches numbered after these."""
        new = replace(new, owners=new.owners + self.owners.max() + 1)
        return Anchors(*(np.concatenate([getattr(self, each.name), getattr(new, each.name)]) for each in fields(self)))


@dataclass(frozen=True)
class JoinRules:
    """Which pairs of batches may be joined, and each cell's label or -1 if there are any."""

    comparable: NDArray[np.bool_]
    labels: NDArray[np.int32] | None = None

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """Each batch's number among the sets of batches that are joined, directly or through others."""
        return np.asarray(connected_components(self.comparable, directed=False)[1], np.intp)


@dataclass(frozen=True)
class PooledLandmarks:
    """A model's landmarks as one batch: where they lie before and after alignment, and their sizes."""

    unaligned: NDArray[np.float32]
    places: NDArray[np.float32]
    sizes: NDArray


def as_reference(anchors: Anchors, parameters: Parameters, rng: np.random.Generator) -> PooledLandmarks:
    """Pool the batches. Taken one by one, each that lacks a population would pull it towards its neighbour."""
    places = anchors.landmarks + anchors.shifts
    mean = averager(groups := kmeans(places, parameters.reference_landmarks, rng))
    return PooledLandmarks(mean @ anchors.landmarks, mean @ places, np.bincount(groups, anchors.sizes))


class _Batch:
    """One batch's landmarks while they move."""

    def __init__(self, landmarks: NDArray, sizes: NDArray, parameters: Parameters) -> None:
        self.landmarks, self.sizes, self._parameters = landmarks, sizes, parameters
        self.labels: NDArray | None = None
        self.spread = total_variance(landmarks, sizes)
        self._trust = np.sqrt(sizes / (sizes + parameters.half_trusted_size), dtype=np.float32)
        self._distances = squared_distances(landmarks, landmarks)
        self._around = soft_nearest(self._distances, 2 * parameters.cell_width)
        self.move_to(landmarks)

    def move_to(self, moved: NDArray) -> None:
        """Set the landmarks' places.

        A landmark's core is the mean of those around it. Sharing is judged by cores, because the fringes of two
        different populations can lie close, and one wrong anchor would draw the rest after it.
        """
        self.moved = moved
        self.lifted, self._mirrored, self.trusted = lift(moved, self._around @ moved, self._trust)

    def prepare_to_move(self) -> None:
        """Work out how the shifts are smoothed."""
        self.smoother = self._parameters.far_weight + np.exp(-self._distances / (4 * self._parameters.cell_width))
        # Along the directions in which a population itself stretches, a pull may be mere composition. It is damped by
        # the local covariance, as in point-to-plane registration.
        self.damping = None
        if np.isfinite(self._parameters.sliding):
            weights = self._around
            offsets = (self.landmarks - (weights @ self.landmarks)[:, None]) * np.sqrt(weights)[..., None]
            stretch = offsets.swapaxes(1, 2) @ offsets / self._parameters.sliding
            self.damping = np.linalg.inv(stretch + np.eye(stretch.shape[1], dtype=np.float32))

    def step(self, partners: "_Partners", stride: float, *, rigid: bool) -> NDArray[np.float32]:
        """Return the landmarks after one move towards their anchors: all together if `rigid`, else smoothly."""
        (weights, ratio), bounds, own = partners.lifted @ self._mirrored, partners.bounds, self._parameters
        if self.labels is not None:
            alike = agreement(partners.labels, self.labels)
            weights += (1 - alike) * np.float32(own.cell_width)
            ratio *= 1 - alike
        weigh_anchors(weights, ratio, bounds, own.shared_ratio, own.match_width, own.cell_width, rigid)
        if self.labels is not None:
            weights *= support(alike)
        sums = weights.T @ partners.trusted * self._trust[:, None]
        weight, prior = sums[:, -1], len(partners.spreads) ** 0.5
        pull = sums[:, :-1] - weight[:, None] * self.moved
        if rigid:
            shift = pull.sum(axis=0) / (weight.sum() + prior)
        else:  # a weighted mean, which unlike a regression never extrapolates to a population without anchors
            pull = pull if self.damping is None else (self.damping @ pull[..., None])[..., 0]
            shift = self.smoother @ pull / (self.smoother @ weight + prior)[:, None]
        shares = [correction_share(self.spread, own.enough_diversity * spread) for spread in partners.spreads]
        stride *= sum(shares) / len(shares)
        return self.moved + stride * shift


class _Partners:
    """The landmarks of the batches that one is compared with, one batch after another."""

    def __init__(self, batches: list[_Batch]) -> None:
        self.lifted = np.concatenate([batch.lifted for batch in batches], axis=1)
        self.trusted = np.concatenate([batch.trusted for batch in batches])
        self.labels = np.concatenate([np.zeros((0, 0)) if batch.labels is None else batch.labels for batch in batches])
        self.bounds = np.cumsum([0, *(len(batch.moved) for batch in batches)])
        self.spreads = [batch.spread for batch in batches]


def _summarise(
    coordinates: NDArray, labels: NDArray | None, parameters: Parameters, seed: int, chunk: tuple[int, NDArray]
) -> _Batch:
    rows = chunk[1]
    rng = np.random.default_rng([seed, rows[0]])
    count = np.clip(len(rows) / parameters.cells_per_landmark, 2 * np.sqrt(len(rows)), parameters.most_landmarks)
    points = coordinates[rng.permutation(rows)[: parameters.cells_for_landmarks]]
    groups = kmeans(points, int(count), rng)
    batch = _Batch(averager(groups) @ points, np.bincount(groups), parameters)
    batch.prepare_to_move()
    if labels is not None:
        known = rng.permutation(rows[labels[rows] >= 0])[: parameters.cells_for_landmarks]
        near = landmark_weights(coordinates[known], batch.landmarks, parameters.cell_width)
        batch.labels = label_counts(near / near.max(axis=1, keepdims=True), labels[known], labels.max() + 1)
    return batch


def find_anchors(
    coordinates: NDArray[np.float32],
    batches: NDArray[np.integer],
    parameters: Parameters,
    rng: np.random.Generator,
    pool: Pool,
    reference: PooledLandmarks | None = None,
    *,
    together: bool = True,
    evidence: JoinRules | None = None,
    starts: Anchors | None = None,
) -> Anchors:
    """Align the batches' landmarks with a reference that stays still, and with each other if `together`.

    The batches that have `starts` are first moved by them.
    """
    whole = group_chunks(batches, len(batches))
    labels = None if evidence is None else evidence.labels
    moving = list(pool.map(partial(_summarise, coordinates, labels, parameters, int(rng.integers(2**63))), whole))
    if starts is not None:
        for index in np.unique(starts.owners):
            moving[index].move_to(starts.move(moving[index].landmarks, index, parameters.cell_width))
    # However many batches move together, the reference has half of the say.
    still = [] if reference is None else [_Batch(reference.places, reference.sizes, parameters)]
    still *= len(moving) if together else 1
    # In the order of their first cells, the draws do not depend on what the batches are called.
    ranks = np.argsort([rows[0] for _, rows in whole])
    order = [moving[index] for index in ranks]
    candidates = still + order * together
    everyone = np.arange(len(candidates))
    allowed = [everyone if evidence is None else np.flatnonzero(evidence.comparable[index, ranks]) for index in ranks]

    leading = np.ones(len(order), bool)
    if reference is None and len(order) > parameters.leading_batches:
        leading = _choose_leaders(order, allowed, parameters, rng)
        allowed = [own[leading[own]] for own in allowed]

    def step(rigid: bool, task: tuple[_Batch, list[int]]) -> NDArray:
        batch, drawn = task
        chosen = [index for index in drawn if candidates[index] is not batch][: parameters.partners]
        if not chosen:
            return batch.moved
        meeting = sum(index >= len(still) for index in chosen) / len(chosen)  # moving partners come to meet it
        stride = 1 - meeting / (len(chosen) + 1)
        return batch.step(_Partners([candidates[index] for index in chosen]), stride, rigid=rigid)

    def follow(task: tuple[_Batch, list[int]]) -> None:
        batch, partners = task[0], _Partners([candidates[index] for index in task[1]])
        for round_ in range(parameters.following_rounds):
            batch.move_to(batch.step(partners, 1, rigid=round_ < parameters.rigid_rounds))

    def tasks(among: NDArray[np.bool_]) -> list[tuple[_Batch, list[int]]]:
        return [(order[place], _draw(allowed[place], parameters.partners + 1, rng)) for place in np.flatnonzero(among)]

    for round_ in range(parameters.rounds):
        moves = list(pool.map(partial(step, round_ < parameters.rigid_rounds), own := tasks(leading)))
        for (batch, _), moved in zip(own, moves, strict=True):
            batch.move_to(moved)
    pool.each(follow, tasks(~leading))
    landmarks, moved, sizes = (
        np.concatenate([getattr(b, name) for b in moving]) for name in ("landmarks", "moved", "sizes")
    )
    return Anchors(
        landmarks, moved - landmarks, sizes, np.repeat(np.arange(len(moving)), [len(b.sizes) for b in moving])
    )


def _draw(among: NDArray, count: int, rng: np.random.Generator) -> list[int]:
    return rng.choice(among, min(len(among), count), replace=False).tolist()


def _choose_leaders(
    batches: list[_Batch], allowed: list[NDArray], parameters: Parameters, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Mark the batches that align with each other, for the rest to follow. One that could follow few must lead."""
    sizes, leading = np.array([batch.sizes.sum() for batch in batches]), np.zeros(len(batches), bool)
    leading[rng.choice(len(batches), parameters.leading_batches, replace=False, p=sizes / sizes.sum())] = True
    for place, own in enumerate(allowed):
        leading[place] |= leading[own].sum() < parameters.partners
    return leading


def apply_anchors(
    coordinates: NDArray[np.float32], batches: NDArray[np.integer], anchors: Anchors, parameters: Parameters, pool: Pool
) -> None:
    """Move the cells in place."""

    def move(chunk: tuple[int, NDArray]) -> None:
        coordinates[chunk[1]] = anchors.move(coordinates[chunk[1]], chunk[0], parameters.cell_width)

    pool.each(move, group_chunks(batches, 2048))
