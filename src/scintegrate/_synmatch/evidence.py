"""Whether links, a shared embedding or labels agree with the data more than shuffled ones would. No truth is used."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # loads scipy.stats, which is slow to import, on first use
from scipy.optimize import linear_sum_assignment, quadratic_assignment

from .._numerics.kmeans import kmeans
from .._numerics.neighbors import squared_distances
from .._numerics.voting import indicator
from .coarse import Grouping
from .profiles import Profiles, standardised
from .tuning import TUNING

Outcome = Literal["passed", "failed", "untested"]


@dataclass(frozen=True)
class Finding:
    """A test of `n` links, columns or labels. `z` is how many deviations they score above shuffled ones."""

    outcome: Outcome
    n: int
    z: float = np.nan
    p_value: float = np.nan


def stratify(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Return strata of about `size` items or more: quantiles of the first value, and within each of the second."""
    count = max(int(np.sqrt(len(first) / size)), 1)

    def quantiles(values: np.ndarray) -> np.ndarray:
        return (scipy.stats.rankdata(values, "min").astype(np.int64) - 1) * count // len(values)

    strata = (levels := quantiles(first)) * count
    for level in np.unique(levels):
        strata[levels == level] += quantiles(second[levels == level])
    return strata


def _compared(scores: np.ndarray) -> tuple[float, float]:
    """Return the z-score and the p-value of the first score among the others."""
    z = (scores[0] - scores[1:].mean()) / (scores[1:].std() + 1e-9)
    return float(z), float(np.mean(scores >= scores[0] - 1e-6))


def judge_columns(
    profiles: list[Profiles], metacells: list[Grouping], embedding: bool, rng: np.random.Generator
) -> Finding:
    """Compare the columns with the same columns shuffled on one side.

    Each fold of columns is held out in turn, and the rest match the meta-cells. The score adds how well the held-out
    columns agree across that matching, and how near the matched meta-cells are.
    """
    n = len(profiles[0].reliability)
    if n < (TUNING.testable_axes if embedding else TUNING.testable_links):
        return Finding("untested", n)
    tested = rng.permutation(np.argsort(-profiles[0].reliability * profiles[1].reliability)[: TUNING.tested_links])
    (u, a), (v, b) = (_coarse(own[tested], cells, rng) for own, cells in zip(profiles, metacells, strict=True))
    width, scores = len(tested), [_agreement(u, v, a, b)]
    # Long genes have many peaks and a pattern of their own, so any peaks would do: like is swapped only with like.
    levels = [own.means[:, tested].mean(axis=0) * (not embedding) for own in profiles]
    strata = stratify(levels[0], levels[1], TUNING.shuffled_together)
    places = np.argsort(np.argsort(strata, kind="stable"))

    def shuffled() -> np.ndarray:
        signs = rng.choice(np.array([-1, 1], np.float32), width) if embedding else 1
        if embedding and width <= TUNING.rotated_axes:
            return v @ np.linalg.qr(rng.normal(size=(width, width)))[0].astype(np.float32) * signs
        return v[:, np.lexsort((rng.random(width), strata))[places]] * signs

    for _ in range(TUNING.shuffle_rounds):
        scores += [_agreement(u, shuffled(), a, b) for _ in range(TUNING.shuffles)]
        z, p_value = _compared((np.array(scores) / (np.std(scores, axis=0) + 1e-9)).sum(axis=1))
        if z > TUNING.clear_z or p_value > TUNING.clear_p:
            break
    passed = p_value <= TUNING.alpha and z > TUNING.least_effect * np.sqrt(width)
    return Finding("passed" if passed else "failed", n, z, p_value)


def _coarse(profiles: Profiles, metacells: Grouping, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    groups = kmeans(metacells.centres, TUNING.tested_metacells, rng)
    members = indicator(groups, groups.max() + 1).T * metacells.weights
    weights = members.sum(axis=1)
    values = standardised(members @ profiles.means / weights[:, None], weights)[0] * np.sqrt(profiles.reliability)
    return values.astype(np.float32), weights.astype(np.float32)


def _agreement(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    folds = min(TUNING.folds, u.shape[1])
    parts = [(u[:, fold::folds], v[:, fold::folds]) for fold in range(folds)]
    products = np.stack([first @ second.T for first, second in parts])
    squares = [np.stack([(part[side] ** 2).sum(axis=1) for part in parts]) for side in (0, 1)]
    rows, columns = (np.sqrt((own.sum(axis=0) - own).clip(0) + 1e-6) for own in squares)
    cosines = ((products.sum(axis=0) - products) / (rows[:, :, None] * columns[:, None, :])).clip(-1, 1)
    plans = np.exp((cosines - 1) / TUNING.test_temperature) * np.outer(a, b)
    # Each side chooses freely, so that a difference in composition costs nothing.
    plans *= a[:, None] / plans.sum(axis=2, keepdims=True) + b / plans.sum(axis=1, keepdims=True)
    return float(np.vdot(plans, products)), float(np.vdot(plans, cosines))


def judge_labels_by_plan(confusion: np.ndarray, rng: np.random.Generator) -> Finding:
    """Judge labels by the mass that a matching, made without them, sends from each label to each."""
    excess = confusion - np.outer(confusion.sum(axis=1), confusion.sum(axis=0)) / max(confusion.sum(), 1e-9)
    own = np.arange(len(excess))
    scores = np.array([excess[own, order].sum() for order in _orders(len(own), rng)])
    return _label_finding(scores, excess[linear_sum_assignment(excess, maximize=True)].sum(), len(own))


def judge_labels_by_shape(centres: list[np.ndarray], rng: np.random.Generator) -> Finding:
    """Judge labels by whether those that are near each other in one modality are so in the other."""
    n = len(centres[0])
    if n < TUNING.testable_labels:
        return Finding("untested", n)
    apart = ~np.eye(n, dtype=bool)
    gaps = [np.sqrt(squared_distances(own, own)).astype(np.float64) for own in centres]
    u, v = (apart * (own - own[apart].mean()) / (own[apart].std() * np.sqrt(apart.sum()) + 1e-9) for own in gaps)
    scores = np.array([np.vdot(u, v[np.ix_(order, order)]) for order in _orders(n, rng)])
    options = {"maximize": True, "P0": "randomized", "rng": rng}
    best = max(scores.max(), *(quadratic_assignment(u, v, options=options).fun for _ in range(TUNING.starts)))
    return _label_finding(scores, best if best >= TUNING.refuting_fit else -np.inf, n)


def _orders(n: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [np.arange(n), *(rng.permutation(n) for _ in range(TUNING.shuffles * TUNING.shuffle_rounds))]


def _label_finding(scores: np.ndarray, best: float, n: int) -> Finding:
    """Labels are a person's knowledge, and right ones often cannot be confirmed. They fail only when refuted."""
    z, p_value = _compared(scores)
    refuted = best > 0 and scores[0] < best / 2
    return Finding("passed" if p_value <= TUNING.alpha else "failed" if refuted else "untested", n, z, p_value)
