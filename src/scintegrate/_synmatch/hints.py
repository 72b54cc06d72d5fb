"""What the user knows, turned into evidence about every pair of sampled cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .._numerics.neighbors import unit_rows
from .._numerics.voting import indicator
from .profiles import SharedColumns
from .sample import ModalitySample
from .tuning import TUNING


@dataclass(frozen=True)
class Hints:
    """Known pairs of rows; each side's label codes, -1 where unknown; shared columns, by argument."""

    pairs: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    labels: tuple[np.ndarray, np.ndarray] | None = None
    columns: dict[str, SharedColumns] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """Places of both samples in a common space. A pair gains their inner product, less that of their `penalties`.

    `strength`, from 0 to 1, says how far the hints could be told from noise.
    """

    places: tuple[np.ndarray, np.ndarray]
    penalties: tuple[np.ndarray, np.ndarray]
    strength: float

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices whose rows' inner products are the gains."""
        return np.hstack([self.places[0], self.penalties[0]]), np.hstack([self.places[1], -self.penalties[1]])


def weigh(
    hints: Hints, first: ModalitySample, second: ModalitySample, untested: Sequence[list[np.ndarray]] = ()
) -> Evidence | None:
    """Combine the pairs, the labels and the samples' values of columns that are too few to test, if there are any."""
    parts = []
    if len(hints.pairs):
        parts.append(_from_pairs(hints.pairs, first, second))
    if hints.labels is not None:
        parts.append(_from_labels(hints.labels, first, second))
    parts += [_from_columns(values, first, second) for values in untested]
    if not parts:
        return None
    u, v = (np.hstack([part.places[side] for part in parts]).astype(np.float32) for side in (0, 1))
    s, t = (np.hstack([part.penalties[side] for part in parts]).astype(np.float32) for side in (0, 1))
    return Evidence((u, v), (s, t), max(part.strength for part in parts))


def _directions(embedding: np.ndarray) -> np.ndarray:
    """Return a shared embedding without its modality's offset and its cells' depth."""
    centred = embedding.astype(np.float32) - embedding.mean(axis=0, dtype=np.float64).astype(np.float32)
    # One coordinate, such as a pseudotime, would keep only its sign.
    return unit_rows(centred) if embedding.shape[1] > 1 else centred / (centred.std() or 1)


def _regress(
    known: np.ndarray, targets: np.ndarray, asked: np.ndarray, penalty: float = TUNING.hint_ridge
) -> tuple[np.ndarray, float]:
    """Predict the targets at `asked` by ridge regression. Also returns the strength of its leave-one-out fit."""
    centre, mean = known.mean(axis=0, dtype=np.float64), targets.mean(axis=0, dtype=np.float64)
    known, targets = known - centre, targets - mean
    inverse = np.linalg.inv(known.T @ known + penalty * np.eye(known.shape[1]))
    slopes = inverse @ (known.T @ targets)
    leverage = np.einsum("ij,ij->i", known @ inverse, known) + 1 / len(known)
    error, spread = (((targets - known @ slopes) / (1 - leverage[:, None]).clip(1e-6)) ** 2).sum(), (targets**2).sum()
    return mean + (asked - centre) @ slopes, float(
        np.clip((spread - error) / (TUNING.convincing_share * spread + 1e-12), 0, 1)
    )


def _by_distance(u: np.ndarray, v: np.ndarray, strength: float) -> Evidence:
    """Return evidence in which a pair loses half of its squared distance."""
    half_u, half_v = (u**2).sum(axis=1) / 2, (v**2).sum(axis=1) / 2
    penalties = np.column_stack([half_u, np.ones(len(u))]), np.column_stack([np.ones(len(v)), half_v])
    return Evidence((u, v), penalties, strength)


def _from_pairs(pairs: np.ndarray, first: ModalitySample, second: ModalitySample) -> Evidence:
    """Predict, from either side alone, where a cell lies on both."""
    u, v = first.ties[pairs[:, 0]] @ first.features, second.ties[pairs[:, 1]] @ second.features
    both = np.sqrt(TUNING.pair_weight) * np.hstack([u, v])
    strength = max(_regress(u, v, u)[1], _regress(v, u, v)[1]) * min(len(pairs) / TUNING.convincing_pairs, 1) ** 2
    return _by_distance(_regress(u, both, first.features)[0], _regress(v, both, second.features)[0], strength)


def _from_labels(labels: tuple[np.ndarray, np.ndarray], first: ModalitySample, second: ModalitySample) -> Evidence:
    """Make a pair pay as far as its members' labels are known to differ. Unlabelled regions pay nothing."""
    n_labels = max(labels[0].max(), labels[1].max()) + 1
    (u, u_strength), (v, v_strength) = _spread(first, labels[0], n_labels), _spread(second, labels[1], n_labels)
    # Labels vouch for a matching as far as those that both sides use cover the cells.
    common = np.intersect1d(labels[0][labels[0] >= 0], labels[1])
    covered = max(u[:, common].sum(axis=1).mean(), v[:, common].sum(axis=1).mean()) if len(common) > 1 else 0.0
    penalties = np.sqrt(u.sum(axis=1, keepdims=True)), np.sqrt(v.sum(axis=1, keepdims=True))
    return Evidence((np.sqrt(u), np.sqrt(v)), penalties, min(u_strength, v_strength, covered))


def label_chances(
    sides: Sequence[ModalitySample], labels: tuple[np.ndarray, np.ndarray]
) -> tuple[list[np.ndarray], float]:
    """Return the samples' probabilities of the labels that both sides use, and how far the labels follow structure."""
    common = np.intersect1d(labels[0][labels[0] >= 0], labels[1])
    (u, u_strength), (v, v_strength) = (
        _spread(side, own, max(own.max(), common.max()) + 1) for side, own in zip(sides, labels, strict=True)
    )
    return [u[:, common], v[:, common]], min(u_strength, v_strength)


def _spread(side: ModalitySample, codes: np.ndarray, n_labels: int) -> tuple[np.ndarray, float]:
    """Return each sampled cell's probability of each label. A row sums to less than 1 far from any labelled cell."""
    smoother, one_hot = side.geometry.smoother, np.eye(n_labels, dtype=np.float32)
    features = (side.features + smoother @ side.features) / 2
    labelled = np.flatnonzero(codes >= 0)
    taught = labelled[:: len(labelled) // 20_000 + 1]
    scores, strength = _regress(side.ties[taught] @ features, one_hot[codes[taught]], features, TUNING.label_ridge)
    density = seeds = (side.ties.T @ indicator(codes, n_labels)).sum(axis=1)
    for _ in range(TUNING.label_steps):
        density = TUNING.label_restart * seeds + (1 - TUNING.label_restart) * (smoother @ density)
    chances = (
        unit_rows(scores.clip(0) ** 2) ** 2 * np.minimum(density / (TUNING.label_density * density.mean()), 1)[:, None]
    )
    own = codes[side.rows]
    chances[own >= 0] = one_hot[own[own >= 0]]
    return chances, strength


def _from_columns(values: list[np.ndarray], first: ModalitySample, second: ModalitySample) -> Evidence:
    """Keep the part of the columns that each side's own structure predicts. Being untested, they vouch for nothing."""
    (u, u_strength), (v, v_strength) = (
        _regress(side.features, _directions(own), side.features)
        for side, own in zip((first, second), values, strict=True)
    )
    weight = np.sqrt(min(u_strength, v_strength))
    return _by_distance(weight * _directions(u), weight * _directions(v), 0)
