"""Which region of one modality belongs to which region of the other, and what else would fit nearly as well.

Several views, each with its own meta-cells, propose plans. Every view then scores every proposal, so that the best
owes nothing to one grouping. The other proposals are the alternatives from which confidence is measured.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import unit_rows
from .._numerics.threads import Pool
from .._numerics.voting import indicator
from .geometry import Geometry, moments, region_weights, shares
from .transport import Plans, Transport, ascend, search
from .tuning import TUNING


@dataclass(frozen=True)
class Grouping:
    """One side's meta-cells."""

    groups: np.ndarray
    average: sparse.csr_array
    centres: np.ndarray
    closeness: np.ndarray
    similarity: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, geometry: Geometry, power: float, rng: np.random.Generator) -> "Grouping":
        """Group the cells. `power` moves weight from crowded regions to sparse ones, so that sizes count for less."""
        n = len(geometry.points)
        return cls.of(
            geometry, kmeans(geometry.smoothed, min(TUNING.metacells, max(n // 3, TUNING.least_metacells)), rng), power
        )

    @classmethod
    def of(cls, geometry: Geometry, groups: np.ndarray, power: float) -> "Grouping":
        """Describe these groups."""
        average, weights = averager(groups), shares(groups)
        centres = average @ ((geometry.points + geometry.smoothed) / 2)
        similarity = geometry.similarity(centres, centres, weights)
        closeness, weights = region_weights(centres, weights, power)
        return cls(groups, average, centres, closeness, similarity, weights)

    def regional_mass_ratio(self, mass: np.ndarray) -> np.ndarray:
        """Return the factor by which `mass` exceeds the weights in the region around each meta-cell."""
        return (self.closeness @ mass) / (self.closeness @ self.weights) + 1e-6

    def growth(self, spread: float, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw log factors on the weights, as from resampled cells and from regions that change by about `spread`."""
        regional, local = rng.normal(size=(2, len(self.weights), draws))
        field = unit_rows(self.closeness * np.sqrt(self.weights))
        return spread * field @ regional + local / np.sqrt(np.bincount(self.groups))[:, None]


@dataclass(frozen=True)
class View:
    """Both sides' meta-cells, and what the hints say of each pair of them."""

    first: Grouping
    second: Grouping
    hint: np.ndarray | None

    def problem(self, a: np.ndarray | None = None, b: np.ndarray | None = None) -> Transport:
        """Pose the problem, with the meta-cells' own weights or with others."""
        a, b = self.first.weights if a is None else a, self.second.weights if b is None else b
        return Transport(
            _standardised(self.first.similarity, a), _standardised(self.second.similarity, b), a, b, self.hint
        )

    def fit_and_imbalance(self, plan: np.ndarray) -> tuple[float, float]:
        """Return how well matched similarities correlate, and the typical log factor that regions grow by."""
        sides = self.first, self.second
        squares = [
            own.weights @ np.log(own.regional_mass_ratio(plan.sum(axis=1 - i))) ** 2 for i, own in enumerate(sides)
        ]
        return self.problem().correlation(plan), float(np.sqrt(np.mean(squares)))

    def adopt(self, plans: np.ndarray, other: "View") -> np.ndarray:
        """Express another view's plans in this one's meta-cells."""

        def overlap(mine: Grouping, theirs: Grouping) -> np.ndarray:
            return (theirs.average @ indicator(mine.groups, len(mine.weights))).toarray()

        return overlap(self.first, other.first).T @ plans @ overlap(self.second, other.second)


def _standardised(similarity: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean, spread = moments(similarity, weights)
    return (similarity - mean) / spread


@dataclass(frozen=True)
class RegionMatch:
    """One view's version of the winning plan, with its fit and imbalance, and of all proposals."""

    view: View
    plan: np.ndarray
    fit: float
    imbalance: float
    alternatives: Plans


def match_regions(
    first: Geometry, second: Geometry, hint: tuple[np.ndarray, np.ndarray] | None, rng: np.random.Generator, pool: Pool
) -> list[RegionMatch]:
    """Return each view's match. A pair of cells gains the inner product of its rows of `hint`."""
    streams = rng.spawn(TUNING.views)

    def propose(index: int) -> tuple[View, Plans]:
        u, v = (
            Grouping.draw(side, TUNING.density_powers[index % len(TUNING.density_powers)], streams[index])
            for side in (first, second)
        )
        view = View(
            u, v, None if hint is None else _without_noise_loss((u.average @ hint[0]) @ (v.average @ hint[1]).T)
        )
        return view, search(view.problem(), streams[index])

    views, found = zip(*pool.map(propose, range(TUNING.views)), strict=True)
    lead = views[0].problem()
    gathered = np.concatenate([views[0].adopt(own.plans, view) for view, own in zip(views, found, strict=True)])
    proposals = (
        ascend(lead, lead.affinity(gathered), TUNING.polishing_steps).best_distinct(lead, TUNING.proposals).plans
    )

    def score(view: View) -> Plans:
        problem = view.problem()
        return ascend(problem, problem.affinity(view.adopt(proposals, views[0])), TUNING.scoring_steps)

    scored = list(pool.map(score, views))
    best = int(np.mean([alternatives.scores for alternatives in scored], axis=0).argmax())
    return [_reweighted(view, alternatives, best) for view, alternatives in zip(views, scored, strict=True)]


def _without_noise_loss(gains: np.ndarray) -> np.ndarray:
    """Take out the small loss that noisy hints give even a region's best match, which would only drain its weight."""
    gains = gains - gains.max(axis=1, keepdims=True).clip(-TUNING.hint_noise, 0)
    return gains - gains.max(axis=0).clip(-TUNING.hint_noise / 2, 0)


def _reweighted(view: View, alternatives: Plans, best: int) -> RegionMatch:
    plan, sides = alternatives.plans[best], (view.first, view.second)
    fit, imbalance = view.fit_and_imbalance(plan)
    # With the regions settled, their sizes need count no longer: each takes the weight that the plan gave it.
    for _ in range(TUNING.reweightings):
        factors = [side.regional_mass_ratio(plan.sum(axis=1 - i)) for i, side in enumerate(sides)]
        a, b = (sides[i].weights * factors[i].clip(1 / TUNING.max_reweighting, TUNING.max_reweighting) for i in (0, 1))
        problem = view.problem(a / a.sum(), b / b.sum())
        plan = ascend(problem, problem.affinity(plan[None]), TUNING.polishing_steps).plans[0]
    return RegionMatch(view, plan, fit, imbalance, alternatives)
