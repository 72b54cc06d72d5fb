"""What the sizes of well-separated clusters say about which belong together.

A few such clusters have hardly any shape: only the distances between them, on which modalities need not agree.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.special import gammaln

from .._numerics.kmeans import kmeans
from .._numerics.neighbors import unit_rows
from .._numerics.voting import indicator
from .coarse import RegionMatch
from .geometry import Geometry
from .tuning import TUNING


@dataclass(frozen=True)
class Clusters:
    """Both samples in equally many clusters, and the log odds that their sizes come from one composition."""

    codes: tuple[np.ndarray, np.ndarray]
    log_odds: float

    @classmethod
    def find(cls, first: Geometry, second: Geometry, rng: np.random.Generator) -> "Clusters | None":
        """Return the split whose sizes agree best, if both sides fall apart into equally many clusters."""
        u, v = _separated(first, rng), _separated(second, rng)
        found = [cls((u[k], v[k]), _same_composition(np.bincount(u[k]), np.bincount(v[k]))) for k in u if k in v]
        return max(found, key=lambda own: own.log_odds, default=None)

    def contradict(self, matches: list[RegionMatch]) -> bool:
        """Tell whether the sizes agree, but not between the clusters that shape has matched."""
        u, v = self.gains()
        gains = [np.vdot(own.view.first.average @ u, own.plan @ (own.view.second.average @ v)) for own in matches]
        reweighted = np.mean([own.imbalance for own in matches]) > TUNING.size_imbalance
        return bool(reweighted) and self.log_odds > TUNING.size_log_odds and -np.mean(gains) > TUNING.size_conflict

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices whose rows' inner products are what a pair of cells loses by its clusters' sizes."""
        m, n = map(len, self.codes)
        p, q = np.bincount(self.codes[0])[:, None] / m, np.bincount(self.codes[1]) / n
        share = (p + q) / 2
        log_likelihood = -((p - q) ** 2) / (2 * share * (1 - share) * (1 / m + 1 / n))
        log_likelihood = np.minimum(log_likelihood + TUNING.size_tolerance, 0)
        gains = np.maximum(TUNING.cluster_score_noise * log_likelihood / (2 * share), -TUNING.max_size_loss)
        return gains.astype(np.float32)[self.codes[0]], np.eye(len(q), dtype=np.float32)[self.codes[1]]


def _separated(geometry: Geometry, rng: np.random.Generator) -> dict[int, np.ndarray]:
    """Return, by their number of clusters, the splits that few edges of the neighbour graph cross."""
    groups = kmeans(geometry.smoothed, min(TUNING.metacells, len(geometry.points) // 3 + 1), rng)
    members = indicator(groups, groups.max() + 1)
    flow = (members.T @ geometry.smoother @ members).toarray().astype(np.float64)
    if len(flow) <= TUNING.cluster_counts[-1]:
        return {}
    walk = np.linalg.matrix_power((flow / flow.sum(axis=1, keepdims=True) + np.eye(len(flow))) / 2, TUNING.walk_steps)
    splits = {}
    for codes in cut_tree(linkage(unit_rows(np.sqrt(walk)), "average", "cosine"), TUNING.cluster_counts).T:
        merge = np.eye(codes.max() + 1)[codes]
        between = merge.T @ flow @ merge
        leaving = between.sum(axis=1) - between.diagonal()
        if (
            leaving.sum() < min(TUNING.max_crossing * flow.sum(), TUNING.crossing_cells)
            and (leaving < TUNING.max_leaving * between.sum(axis=1)).all()
        ):
            splits[len(between)] = codes[groups]
    return splits


def _same_composition(first: np.ndarray, second: np.ndarray) -> float:
    """Return the log Bayes factor of one uniformly drawn composition against two, for clusters paired by rank."""

    def evidence(counts: np.ndarray) -> float:
        return gammaln(counts + 1).sum() - gammaln((counts + 1).sum()) + gammaln(len(counts))

    return evidence(np.sort(first) + np.sort(second)) - evidence(first) - evidence(second) - gammaln(len(first) + 1)
