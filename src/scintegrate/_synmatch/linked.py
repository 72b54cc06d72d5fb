"""Shared coordinates from columns that mean the same on both sides, and from the shapes that they bring into line.

Meta-cells are matched by unbalanced transport. Each column's offset, scale and weight are estimated again under that
matching, because standardising each side alone would assume equal compositions. Later rounds add the canonical
variates of the two full representations, through which a few links recruit all features.
"""

from dataclasses import dataclass

import numpy as np

from .._numerics.neighbors import squared_distances, unit_rows
from .._numerics.threads import Pool
from .coarse import Grouping
from .geometry import principal_axes
from .profiles import Profiles, standardised
from .sample import ModalitySample, chunks
from .transport import sinkhorn
from .tuning import TUNING


@dataclass(frozen=True)
class Projection:
    """An affine map."""

    centre: np.ndarray
    axes: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map the rows."""
        return (values @ self.axes.astype(values.dtype) - self.centre @ self.axes).astype(np.float32)


@dataclass(frozen=True)
class LinkedFit:
    """The plan between meta-cells, each column's correlation under it, and each side's maps to the shared space."""

    plan: np.ndarray
    correlations: np.ndarray
    of_columns: list[Projection]
    of_points: list[Projection]


def fit_links(
    profiles: list[Profiles], prior: np.ndarray, metacells: list[Grouping], hinted: list[np.ndarray] | None
) -> LinkedFit:
    """Match the meta-cells. `hinted` holds the sampled cells' places according to other hints."""
    a, b = masses = [own.weights.astype(np.float64) for own in metacells]
    weights = trust = prior * np.sqrt(profiles[0].reliability * profiles[1].reliability) + 1e-12
    of_columns = _column_maps(profiles, masses, weights)
    of_points: list[Projection] = []
    for round_ in range(2 * TUNING.link_rounds):
        places = []
        for i, own in enumerate(metacells):
            parts = [of_columns[i](profiles[i].means), *(maps(own.centres) for maps in of_points[i : i + 1])]
            places.append(_joined(parts, None if hinted is None else own.average @ hinted[i]))
        cost = squared_distances(*places).astype(np.float64) / 2
        kernel = np.exp((cost.min() - cost) / TUNING.link_temperature)
        power = TUNING.link_marginal_weight / (TUNING.link_marginal_weight + TUNING.link_temperature)
        rows, columns = sinkhorn(kernel, a[:, None], b[:, None], b[:, None], power, TUNING.link_sinkhorn_steps)
        plan = rows * kernel * columns.T
        plan /= plan.sum()
        masses = [plan.sum(axis=1), plan.sum(axis=0)]
        u, v = (standardised(own.means, mass)[0] for own, mass in zip(profiles, masses, strict=True))
        correlations = (u * (plan @ v)).sum(axis=0)
        weights = trust * np.sqrt(correlations.clip(0) + TUNING.least_correlation)
        of_columns = _column_maps(profiles, masses, weights)
        if round_ + 1 >= TUNING.link_rounds:
            of_points = _canonical_maps([own.centres for own in metacells], masses, plan)
    return LinkedFit(plan, correlations, of_columns, of_points)


def _column_maps(profiles: list[Profiles], masses: list[np.ndarray], weights: np.ndarray) -> list[Projection]:
    """Standardise and weight the columns, and keep the leading axes of both sides together."""
    from sklearn.utils.extmath import randomized_svd

    scaled = [standardised(own.means, mass) for own, mass in zip(profiles, masses, strict=True)]
    both = np.vstack([np.sqrt(mass)[:, None] * own[0] for own, mass in zip(scaled, masses, strict=True)])
    both = (both * np.sqrt(weights / weights.sum())).astype(np.float32)
    leading = randomized_svd(both, min(TUNING.link_axes, *both.shape), n_iter=3, random_state=0)[2]
    axes = np.sqrt(weights)[:, None] * leading.T
    return [
        _of_unit_length(own.means, mass, factor[:, None] * axes)
        for own, mass, (_, _, factor) in zip(profiles, masses, scaled, strict=True)
    ]


def _canonical_maps(centres: list[np.ndarray], masses: list[np.ndarray], plan: np.ndarray) -> list[Projection]:
    """Return a ridge CCA of matched meta-cells, with each variate weighted by its squared correlation."""
    whitening, whitened = [], []
    for own, mass in zip(centres, masses, strict=True):
        centred = own - mass @ own
        variances, axes = principal_axes(centred * np.sqrt(mass * len(mass))[:, None], own.shape[1])
        whitening.append(axes / np.sqrt(variances + TUNING.cca_ridge * variances.sum() + 1e-12))
        whitened.append(centred @ whitening[-1])
    left, correlations, right = np.linalg.svd(whitened[0].T @ plan @ whitened[1], full_matrices=False)
    turns = left * correlations**2, right.T * correlations**2
    return [_of_unit_length(centres[i], masses[i], whitening[i] @ turns[i]) for i in (0, 1)]


def _of_unit_length(values: np.ndarray, mass: np.ndarray, axes: np.ndarray) -> Projection:
    centre = mass @ values
    return Projection(centre, axes / (np.sqrt(mass @ (((values - centre) @ axes) ** 2).sum(axis=1)) or 1))


def _joined(parts: list[np.ndarray], hinted: np.ndarray | None) -> np.ndarray:
    """Return directions, since noise and smoothing shorten the two sides' vectors unequally."""
    places = unit_rows(np.hstack(parts))
    return places if hinted is None else np.hstack([places, hinted.astype(np.float32)])


def place_linked(
    fit: LinkedFit,
    sides: tuple[ModalitySample, ModalitySample],
    projected: list[np.ndarray],
    hinted: list[np.ndarray] | None,
    pool: Pool,
) -> list[np.ndarray]:
    """Return every cell's coordinates. `projected` holds all cells' columns after the fit's maps, and is changed."""
    around = []
    for side, values in zip(sides, projected, strict=True):
        side.remove_batch_offsets(values)
        around.append((side.geometry.smoother @ side.gather(values)).astype(np.float32))

    def place(i: int, rows: slice | np.ndarray) -> np.ndarray:
        side, ties = sides[i], sides[i].ties[rows]
        by_columns = TUNING.own_share * projected[i][rows] + (1 - TUNING.own_share) * (ties @ around[i])
        by_points = fit.of_points[i]((side.points[rows] + ties @ side.geometry.smoothed) / 2)
        return _joined([by_columns, by_points], None if hinted is None else ties @ hinted[i])

    sampled = np.concatenate([place(i, sides[i].rows) for i in (0, 1)])
    variances, axes = principal_axes(sampled - sampled.mean(axis=0), TUNING.axes)
    reduce = Projection(sampled.mean(axis=0), axes / np.sqrt(max(variances.sum(), 1e-6)))
    coordinates = [np.empty((len(side.points), axes.shape[1]), np.float32) for side in sides]

    def fill(task: tuple[int, slice]) -> None:
        coordinates[task[0]][task[1]] = reduce(place(*task))

    pool.each(fill, [(i, rows) for i in (0, 1) for rows in chunks(len(sides[i].points))])
    return coordinates
