"""From matched regions to shared coordinates of the sampled cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .coarse import RegionMatch
from .geometry import principal_axes
from .transport import sinkhorn
from .tuning import TUNING


@dataclass(frozen=True)
class Placement:
    """For each side's sample: shared coordinates, and how much of its due weight the matching gave each cell."""

    coordinates: tuple[np.ndarray, np.ndarray]
    mass_ratio: tuple[np.ndarray, np.ndarray]


def place_cells(
    features: tuple[np.ndarray, np.ndarray], matches: list[RegionMatch], hinted: list[np.ndarray] | None
) -> Placement:
    """Continue the winning plan at the level of cells, with each region's weight held as the plan found it."""
    sides = [[match.view.first for match in matches], [match.view.second for match in matches]]
    masses, mass_ratio = [], []
    for groupings, axis in zip(sides, (1, 0), strict=True):
        taken = [(grouping, match.plan.sum(axis=axis)) for grouping, match in zip(groupings, matches, strict=True)]
        masses.append(np.mean([mass @ grouping.average for grouping, mass in taken], axis=0))
        mass_ratio.append(np.mean([(mass / grouping.weights)[grouping.groups] for grouping, mass in taken], axis=0))
    a, b = masses
    f, g = _flattened(features[0], a), _flattened(features[1], b)
    cross = np.mean([(w.view.first.average @ f).T @ w.plan @ (w.view.second.average @ g) for w in matches], axis=0)
    plan, column_scale = np.empty((len(f), len(g)), np.float32), b
    for _ in range(int(np.clip(TUNING.cell_work / plan.size, *TUNING.cell_steps))):
        u, v = _common_axes(f, g, cross)
        if hinted is not None:
            u, v = np.hstack([u, hinted[0]]), np.hstack([v, hinted[1]])
        np.matmul(u / TUNING.cell_temperature, v.T, out=plan)
        plan -= (v**2).sum(axis=1) / (2 * TUNING.cell_temperature)
        plan -= plan.max(axis=1, keepdims=True)
        np.exp(np.maximum(plan, -25, out=plan), out=plan)
        column_scale = sinkhorn(
            plan, a[:, None], b[:, None], column_scale[:, None], 1, TUNING.cell_sinkhorn_steps, 1e-12
        )[1][:, 0]
        row_scale = a / (plan @ column_scale)
        cross = (f.T * row_scale) @ (plan @ (column_scale[:, None] * g))
    # Each cell moves half way to the mean of its matches, so that matched regions come to lie on each other.
    u_seen = plan @ (column_scale[:, None] * v) / (plan @ column_scale)[:, None]
    v_seen = plan.T @ (row_scale[:, None] * u) / (row_scale @ plan)[:, None]
    return Placement(_standard_coordinates((u + u_seen) / 2, (v + v_seen) / 2), (mass_ratio[0], mass_ratio[1]))


def place_pairs(features: tuple[np.ndarray, np.ndarray], plan: sparse.sparray) -> tuple[np.ndarray, np.ndarray]:
    """Return shared coordinates for a finished matching of the samples."""
    plan = plan / plan.sum()
    f, g = _flattened(features[0], plan.sum(axis=1)), _flattened(features[1], plan.sum(axis=0))
    return _standard_coordinates(*_common_axes(f, g, f.T @ (plan @ g)))


def _flattened(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre the features and lift their minor axes, on which the finer cell states lie."""
    features = features - weights @ features
    n_axes = int(np.clip(len(features) // 16, TUNING.least_axes, TUNING.axes))
    variances, axes = principal_axes(features * np.sqrt(weights * len(weights))[:, None], n_axes)
    stretch = (variances + TUNING.axis_floor * variances[0] + 1e-9) ** TUNING.axis_power
    return (features @ axes * stretch / np.sqrt(np.linalg.norm(variances * stretch**2).clip(1e-3))).astype(np.float32)


def _common_axes(f: np.ndarray, g: np.ndarray, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn both sides' features onto the axes along which matched cells covary, weighted by how much they do."""
    left, strengths, right = np.linalg.svd(cross, full_matrices=False)
    return f @ (left * np.sqrt(strengths)), g @ (right.T * np.sqrt(strengths))


def _standard_coordinates(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put both sides on their joint principal axes, with a mean squared length of 1."""
    centre = np.concatenate([u, v]).mean(axis=0)
    variances, axes = principal_axes(np.concatenate([u, v]) - centre, TUNING.axes)
    axes = axes / np.sqrt(max(variances.sum(), 1e-6))
    return ((u - centre) @ axes).astype(np.float32), ((v - centre) @ axes).astype(np.float32)
