"""Synmatch as published: greedy matching, through meta-cells when cells are many."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._numerics.jit import kernel
from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import squared_distances, unit_rows
from .._numerics.threads import Pool
from .greedy import diffusion_similarity, greedy_matching
from .tuning import TUNING

Link = Literal["diffusion", "centroid"]

MAX_DIFFUSED = 20_000
MAX_GROUPS = 1_000


@dataclass(frozen=True)
class PaperOptions:
    """The published variants. `groups` gives each side's cells a code, and replaces the first level of meta-cells."""

    n_metacells: int = 40
    link: Link = "diffusion"
    groups: tuple[np.ndarray, np.ndarray] | None = None
    n_starts: int | None = None


def match_as_published(
    x: np.ndarray, y: np.ndarray, known: np.ndarray, options: PaperOptions, rng: np.random.Generator, pool: Pool
) -> np.ndarray:
    """Return pairs of rows, one for each cell of the smaller side. The `known` pairs are among them."""
    free = (np.setdiff1d(np.arange(len(side)), known[:, column]) for column, side in enumerate((x, y)))
    matcher = _Matcher(x, y, rng.permutation(known)[: TUNING.max_anchors], options, rng, pool)
    # Shuffled, so that ties are not broken by row order.
    u, v = (rng.permutation(cells) for cells in free)
    groups = options.groups and (options.groups[0][u], options.groups[1][v])
    return np.concatenate([known, matcher.match(u, v, groups)])


@dataclass(frozen=True)
class _Matcher:
    """Matches subsets of the cells. Known pairs join every subproblem as edges that are already chosen."""

    x: np.ndarray
    y: np.ndarray
    anchors: np.ndarray
    options: PaperOptions
    rng: np.random.Generator
    pool: Pool

    def match(self, u: np.ndarray, v: np.ndarray, groups: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        if min(len(u), len(v)) == 0:
            return np.empty((0, 2), np.int64)
        sides = [
            np.concatenate([self.x[self.anchors[:, 0]], self.x[u]]),
            np.concatenate([self.y[self.anchors[:, 1]], self.y[v]]),
        ]
        share = min(len(u), len(v)) / min(len(self.x), len(self.y))
        if (
            groups is None
            and max(len(u), len(v)) ** 2 < TUNING.direct_pairs * 25
            and len(u) * len(v) < TUNING.direct_pairs
        ):
            chosen = self._greedy([diffusion_similarity(side) for side in sides], share)
            return np.column_stack([u[chosen[:, 0]], v[chosen[:, 1]]])
        if groups is None:
            count = max(min(self.options.n_metacells, len(u), len(v)), 2)
            groups = equal_size_groups(self.x[u], count, self.rng), equal_size_groups(self.y[v], count, self.rng)
        codes = [np.unique(side, return_inverse=True)[1] for side in groups]
        linked = self._greedy([self._group_similarity(*side) for side in zip(sides, codes, strict=True)], share)
        pairs = np.concatenate([self.match(u[codes[0] == i], v[codes[1] == k]) for i, k in linked])
        leftovers = self.match(u[~np.isin(u, pairs[:, 0])], v[~np.isin(v, pairs[:, 1])])
        return np.concatenate([pairs, leftovers])

    def _greedy(self, similarities: list[np.ndarray], share: float) -> np.ndarray:
        small, large = sorted(len(similarity) - len(self.anchors) for similarity in similarities)
        affordable = max(int(TUNING.greedy_work * share / (small**2 * (large / 2 - small / 6))), 1)
        first, second = similarities
        return greedy_matching(
            first, second, len(self.anchors), self.options.n_starts or affordable, self.rng, self.pool
        )

    def _group_similarity(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        average = averager(np.concatenate([np.arange(len(self.anchors)), codes + len(self.anchors)]))
        if self.options.link == "centroid":
            return diffusion_similarity(average @ rows)
        similarity = average @ (average @ diffusion_similarity(rows)).T
        np.fill_diagonal(similarity, 0)
        return similarity


def equal_size_groups(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Group the rows' directions by k-means, with sizes that differ by at most one."""
    count = min(count, len(x))
    points = unit_rows(x.astype(np.float64))
    groups = kmeans(points, count, rng)
    centres = np.resize(averager(groups) @ points, (count, x.shape[1]))
    sizes = np.bincount(np.arange(len(x)) % count)
    for _ in range(5):
        distances = squared_distances(points, centres)
        # Cells with the most to lose choose first.
        two_nearest = np.partition(distances, min(1, count - 1), axis=1)[:, :2]
        groups = _fill(distances, np.argsort(two_nearest[:, 0] - two_nearest[:, -1]), sizes.copy())
        centres = averager(groups) @ points
    return groups


@kernel
def _fill(distances: np.ndarray, order: np.ndarray, room: np.ndarray) -> np.ndarray:
    groups = np.empty(len(order), np.int64)
    for cell in order:
        best = -1
        for group in range(len(room)):
            if room[group] > 0 and (best < 0 or distances[cell, group] < distances[cell, best]):
                best = group
        groups[cell] = best
        room[best] -= 1
    return groups
