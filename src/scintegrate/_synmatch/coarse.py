"""Which region of one modality belongs to which region of the other, and what else would fit nearly as well.

Several views, each with its own meta-cells, propose plans. Every view then scores every proposal, so that the winner
owes nothing to one grouping. The other proposals are the rivals from which confidence is measured.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import squared_distances, unit_rows
from .._numerics.threads import Pool
from .._numerics.voting import indicator
from .geometry import Geometry, moments, shares
from .transport import Plans, Problem, ascend, search

_VIEWS = 6
_METACELLS = 64
_PROPOSALS = 20
_EVENINGS = (0.0, 0.15, 0.3)
_HINT_NOISE = 0.3
_REWEIGHTINGS = 4
_MAX_REWEIGHTING = 2.0


@dataclass(frozen=True)
class Grouping:
    """One side's meta-cells."""

    groups: np.ndarray
    average: sparse.csr_array
    closeness: np.ndarray
    similarity: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, geometry: Geometry, evening: float, rng: np.random.Generator) -> "Grouping":
        """Group the cells. `evening` moves weight from crowded regions to sparse ones, so that sizes count for less."""
        n = len(geometry.points)
        groups = kmeans(geometry.smoothed, min(_METACELLS, max(n // 3, 16)), rng)
        average, weights = averager(groups), shares(groups)
        centres = average @ ((geometry.points + geometry.smoothed) / 2)
        similarity = geometry.similarity(centres, centres, weights)
        squares = squared_distances(centres, centres)
        # A Gaussian about as wide as a major cell type.
        closeness = np.exp(-4 * squares / max(weights @ squares @ weights, 1e-12))
        weights = weights / (closeness @ weights) ** evening
        return cls(groups, average, closeness, similarity, weights / weights.sum())

    def regional_uptake(self, mass: np.ndarray) -> np.ndarray:
        """Return the factor by which `mass` exceeds the weights in the region around each meta-cell."""
        return (self.closeness @ mass) / (self.closeness @ self.weights) + 1e-6

    def growth(self, shake: float, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw log factors on the weights, as from resampled cells and from regions that change by about `shake`."""
        regional, local = rng.normal(size=(2, len(self.weights), draws))
        field = unit_rows(self.closeness * np.sqrt(self.weights))
        return shake * field @ regional + local / np.sqrt(np.bincount(self.groups))[:, None]


@dataclass(frozen=True)
class View:
    """Both sides' meta-cells, and what the hints say of each pair of them."""

    first: Grouping
    second: Grouping
    hint: np.ndarray | None

    def problem(self, a: np.ndarray | None = None, b: np.ndarray | None = None) -> Problem:
        """Pose the problem, with the meta-cells' own weights or with others."""
        a, b = self.first.weights if a is None else a, self.second.weights if b is None else b
        return Problem(
            _standardised(self.first.similarity, a), _standardised(self.second.similarity, b), a, b, self.hint
        )

    def adopt(self, plans: np.ndarray, other: "View") -> np.ndarray:
        """Express another view's plans in this one's meta-cells."""

        def overlap(mine: Grouping, theirs: Grouping) -> np.ndarray:
            return (theirs.average @ indicator(mine.groups, len(mine.weights))).toarray()

        return overlap(self.first, other.first).T @ plans @ overlap(self.second, other.second)


def _standardised(similarity: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean, spread = moments(similarity, weights)
    return (similarity - mean) / spread


@dataclass(frozen=True)
class Verdict:
    """One view's version of the winning plan, with its fit and imbalance, and of all proposals."""

    view: View
    winner: np.ndarray
    fit: float
    imbalance: float
    rivals: Plans


def match_regions(
    first: Geometry, second: Geometry, hint: tuple[np.ndarray, np.ndarray] | None, rng: np.random.Generator, pool: Pool
) -> list[Verdict]:
    """Return each view's verdict. A pair of cells gains the inner product of its rows of `hint`."""
    streams = rng.spawn(_VIEWS)

    def propose(index: int) -> tuple[View, Plans]:
        u, v = (Grouping.draw(side, _EVENINGS[index % len(_EVENINGS)], streams[index]) for side in (first, second))
        view = View(u, v, None if hint is None else _forgiven((u.average @ hint[0]) @ (v.average @ hint[1]).T))
        return view, search(view.problem(), streams[index], count=6)

    views, found = zip(*pool.map(propose, range(_VIEWS)), strict=True)
    lead = views[0].problem()
    gathered = np.concatenate([views[0].adopt(own.plans, view) for view, own in zip(views, found, strict=True)])
    proposals = ascend(lead, lead.attraction(gathered), 6).best_distinct(lead, _PROPOSALS).plans

    def judge(view: View) -> Plans:
        problem = view.problem()
        return ascend(problem, problem.attraction(view.adopt(proposals, views[0])), 12)

    judged = list(pool.map(judge, views))
    best = int(np.mean([rivals.scores for rivals in judged], axis=0).argmax())
    return [_verdict(view, rivals, best) for view, rivals in zip(views, judged, strict=True)]


def _forgiven(gains: np.ndarray) -> np.ndarray:
    """Take out the small loss that noisy hints give even a region's best match, which would only drain its weight."""
    gains = gains - gains.max(axis=1, keepdims=True).clip(-_HINT_NOISE, 0)
    return gains - gains.max(axis=0).clip(-_HINT_NOISE / 2, 0)


def _verdict(view: View, rivals: Plans, best: int) -> Verdict:
    winner, sides = rivals.plans[best], (view.first, view.second)
    fit = view.problem().correlation(winner)
    uptake = [side.regional_uptake(winner.sum(axis=1 - i)) for i, side in enumerate(sides)]
    imbalance = float(
        np.sqrt(np.mean([side.weights @ np.log(own) ** 2 for side, own in zip(sides, uptake, strict=True)]))
    )
    # With the regions settled, their sizes need count no longer: each takes the weight that the plan gave it.
    for _ in range(_REWEIGHTINGS):
        factors = [side.regional_uptake(winner.sum(axis=1 - i)) for i, side in enumerate(sides)]
        # Bounded, or the regions that fit best would draw ever more of the weight.
        a, b = (sides[i].weights * factors[i].clip(1 / _MAX_REWEIGHTING, _MAX_REWEIGHTING) for i in (0, 1))
        problem = view.problem(a / a.sum(), b / b.sum())
        winner = ascend(problem, problem.attraction(winner[None]), 6).plans[0]
    return Verdict(view, winner, fit, imbalance, rivals)
