"""Matching two small weighted sets by their inner similarities: Gromov-Wasserstein with relaxed marginals.

A plan P sums to 1, and has marginals p and q. With standardised similarities U and V, it is scored by

    1 - sum (U[i, j] - V[k, l])^2 P[i, k] P[j, l] / 2 + 2 <hint, P>
      - 2 marginal_weight (KL(p | a) + KL(q | b)) - 2 temperature KL(P | p q')

The first line, without hints, is the correlation of the similarities of matched pairs. Plans are handled in stacks,
because one of them is too small to keep numpy busy.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.neighbors import unit_rows
from .tuning import TUNING


@dataclass(frozen=True)
class Transport:
    """Both sides' similarities and weights, and what the hints add for each pair."""

    u: np.ndarray
    v: np.ndarray
    a: np.ndarray
    b: np.ndarray
    hint: np.ndarray | None

    def affinity(self, plans: np.ndarray) -> np.ndarray:
        """Return, for each pair, how well its two members agree about their similarity to the matched pairs."""
        return self.u @ plans @ self.v

    def correlation(self, plan: np.ndarray) -> float:
        """Return how well the similarities of matched pairs agree: 1 is perfect, and 0 is no agreement or no shape."""
        p, q = plan.sum(axis=1), plan.sum(axis=0)
        return float(2 * (self.affinity(plan) * plan).sum() / (p @ self.u**2 @ p + q @ self.v**2 @ q + 1e-6))


@dataclass(frozen=True)
class Plans:
    """A stack of plans, with their affinities and scores."""

    plans: np.ndarray
    affinities: np.ndarray
    scores: np.ndarray

    def __getitem__(self, chosen: list[int]) -> "Plans":
        return Plans(self.plans[chosen], self.affinities[chosen], self.scores[chosen])

    def __add__(self, other: "Plans") -> "Plans":
        return Plans(
            np.concatenate([self.plans, other.plans]),
            np.concatenate([self.affinities, other.affinities]),
            np.concatenate([self.scores, other.scores]),
        )

    def best_distinct(self, problem: Transport, count: int) -> "Plans":
        """Return the best plans, passing over near copies of better ones."""
        # Compared after a local blur: affinities would differ only along the few axes that dominate them.
        blurred = _blur(problem.u, problem.a).T @ self.plans @ _blur(problem.v, problem.b)
        roots = unit_rows(np.sqrt(blurred).reshape(len(self.scores), -1))
        alike = roots @ roots.T > TUNING.same_plan
        kept: list[int] = []
        for plan in np.argsort(-self.scores, kind="stable"):
            if len(kept) < count and not alike[plan, kept].any():
                kept.append(plan)
        return self[kept]


def _blur(similarity: np.ndarray, weights: np.ndarray) -> np.ndarray:
    near = np.exp(np.maximum(TUNING.blur_sharpness * (similarity - similarity.max()), -20)) * weights
    return near / near.sum(axis=1, keepdims=True)


def sinkhorn(
    kernel: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    column_scale: np.ndarray,
    power: float,
    steps: int,
    floor: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return scalings, up to a factor, that bring the kernel's marginals towards the columns `a` and `b`.

    A `power` of 1 meets them exactly, and less relaxes them. The kernel may be a stack.
    """
    for _ in range(steps):
        row_scale = a * (kernel @ column_scale) ** -power
        row_scale /= row_scale.max(axis=-2, keepdims=True)
        column_scale = b * (kernel.mT @ row_scale) ** -power
        column_scale = np.maximum(column_scale / column_scale.max(axis=-2, keepdims=True), floor)
    return row_scale, column_scale


def ascend(problem: Transport, affinities: np.ndarray, steps: int, start: float = TUNING.temperature) -> Plans:
    """Climb from each affinity to a nearby optimum, cooling from the temperature `start` in the first steps."""
    a, b = problem.a[:, None], problem.b[:, None]
    half_u, half_v = problem.u**2 / 2, problem.v**2 / 2
    p, q, column_scale = a, b, b
    cooling = np.geomspace(start, TUNING.temperature, steps - 3).tolist() + [TUNING.temperature] * 3
    for temperature in cooling:
        plans = affinities - half_u @ p
        plans -= (half_v @ q).mT
        if problem.hint is not None:
            plans += problem.hint
        plans -= plans.max(axis=(1, 2), keepdims=True)
        plans *= 1 / temperature
        np.exp(np.maximum(plans, -40, out=plans), out=plans)
        row_scale, column_scale = sinkhorn(
            plans,
            a,
            b,
            column_scale,
            TUNING.marginal_weight / (TUNING.marginal_weight + temperature),
            TUNING.sinkhorn_steps,
        )
        q = column_scale * (plans.mT @ row_scale)
        total = q.sum(axis=1, keepdims=True)
        q /= total
        row_scale /= total
        p = row_scale * (plans @ column_scale)
        plans *= row_scale
        plans *= column_scale.mT
        # Subnormal numbers would slow the products down many times.
        np.maximum(plans, 1e-20, out=plans)
        affinities = problem.affinity(plans)
    gain = affinities if problem.hint is None else affinities + 2 * problem.hint
    scores = 1 + _total(gain * plans) - _total(p * (half_u @ p)) - _total(q * (half_v @ q))
    scores -= 2 * TUNING.marginal_weight * (_divergence(p, a) + _divergence(q, b))
    scores -= 2 * TUNING.temperature * _divergence(plans, p * q.mT)
    return Plans(plans, affinities, scores)


def _total(stack: np.ndarray) -> np.ndarray:
    return stack.sum(axis=(1, 2))


def _divergence(stack: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return _total(stack * (np.log(stack + 1e-30) - np.log(reference + 1e-30)))


def search(problem: Transport, rng: np.random.Generator) -> Plans:
    """Return good, distinct optima: from random starts, then from variations on the best so far."""
    found = ascend(
        problem, _random_rotations(problem, TUNING.starts, rng), TUNING.start_steps, TUNING.start_temperature
    )
    for _ in range(TUNING.rounds):
        found = found.best_distinct(problem, TUNING.parents)
        varied = [_swap(problem, found.affinities[start % len(found.scores)], rng) for start in range(TUNING.starts)]
        found += ascend(problem, np.stack(varied), TUNING.variation_steps, TUNING.variation_temperature)
    return found.best_distinct(problem, TUNING.kept_per_view)


def _random_rotations(problem: Transport, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lay the two sides' leading axes on each other at random. The first start leaves the choice to the hints."""
    rank = min(TUNING.start_rank, len(problem.a), len(problem.b))

    def leading(similarity: np.ndarray, weights: np.ndarray) -> np.ndarray:
        root = np.sqrt(weights)
        values, vectors = np.linalg.eigh(root[:, None] * similarity * root)
        return vectors[:, -rank:] / root[:, None] * np.sqrt(values[-rank:].clip(0))

    rotations = np.linalg.qr(rng.normal(size=(count, rank, rank)))[0] * rng.choice([-0.5, 0.5], (count, 1, rank))
    if problem.hint is not None:
        rotations[0] = 0
    return (leading(problem.u, problem.a) @ rotations @ leading(problem.v, problem.b).T).astype(np.float32)


def _swap(problem: Transport, affinity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirror one side so that two of its places trade partners: this swaps two clusters, or reverses a gradient."""
    by_column = rng.random() < 0.5
    similarity, affinity = (problem.v, affinity.T) if by_column else (problem.u, affinity)
    i, j = rng.choice(len(similarity), 2, replace=len(similarity) < 2)
    normal = similarity[i] - similarity[j]
    mirrored = affinity - 2 * np.outer(normal, affinity[i] - affinity[j]) / max(normal[i] - normal[j], 1e-3)
    return mirrored.T if by_column else mirrored
