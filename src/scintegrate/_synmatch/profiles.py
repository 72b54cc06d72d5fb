"""Columns that mean the same in both modalities, and their means over each side's meta-cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._numerics.kmeans import kmeans
from .._numerics.threads import Pool
from .._numerics.voting import indicator
from .coarse import Grouping
from .sample import ModalitySample
from .tuning import TUNING


@dataclass(frozen=True)
class Columns:
    """A cells x columns matrix, dense or sparse, that is read in bands of rows. A band may have a step."""

    read: Callable[[slice], Any]
    bands: Sequence[slice]

    @classmethod
    def of(cls, values: np.ndarray) -> "Columns":
        """Wrap an array."""
        return cls(values.__getitem__, [slice(0, len(values))])

    def times(self, right: np.ndarray, pool: Pool) -> np.ndarray:
        """Return the product with a narrow matrix."""
        right = np.ascontiguousarray(right, np.float32)
        return np.concatenate(list(pool.map(lambda band: self.read(band) @ right, self.bands)), dtype=np.float32)


@dataclass(frozen=True)
class SharedColumns:
    """Both sides' values of the same columns, with a prior weight for each.

    The columns of an `embedding` have no direction of their own, unlike linked features, in which more means more.
    """

    sides: tuple[Columns, Columns]
    weights: np.ndarray
    embedding: bool = False


def small_groups(side: ModalitySample, rng: np.random.Generator) -> Grouping:
    """Return meta-cells that are finer than those which shape alone is matched on."""
    count = int(np.clip(len(side.rows) // 4, TUNING.least_metacells, TUNING.link_metacells))
    return Grouping.of(side.geometry, kmeans(side.geometry.smoothed, count, rng), TUNING.link_density_power)


@dataclass(frozen=True)
class Profiles:
    """Each meta-cell's mean of each column, and the column's correlation in cells with the adjacent meta-cells."""

    means: np.ndarray
    reliability: np.ndarray
    n_cells: int

    @property
    def beyond_chance(self) -> float:
        """The share of the squared correlations that chance does not give. Half of its own are clipped to 0."""
        return float(1 - min(0.5 / (self.n_cells * np.mean(self.reliability**2) + 1e-12), 1))

    def __getitem__(self, chosen: np.ndarray) -> "Profiles":
        return replace(self, means=self.means[:, chosen], reliability=self.reliability[chosen])

    @classmethod
    def side_by_side(cls, parts: list["Profiles"]) -> "Profiles":
        """Join the columns."""
        reliability = np.concatenate([part.reliability for part in parts])
        return cls(np.hstack([part.means for part in parts]), reliability, parts[0].n_cells)

    @classmethod
    def measure(cls, columns: Columns, side: ModalitySample, metacells: Grouping, pool: Pool) -> "Profiles":
        """Read the columns, in every cell or in an evenly spaced share of them."""
        count, step = len(metacells.weights), -(-len(side.points) // TUNING.profiled_cells)
        groups = metacells.groups[side.closest()]

        def moments(band: slice) -> tuple[np.ndarray, ...]:
            values = columns.read(rows := slice(band.start, band.stop, step)).astype(np.float64)
            members = indicator(groups[rows], count).T
            sums = members @ values
            return sums.toarray() if sparse.issparse(sums) else sums, (values * values).sum(axis=0), members.sum(axis=1)

        sums: Any = 0
        squares = sizes = sums
        for part in pool.map(moments, columns.bands):
            sums, squares, sizes = sums + part[0], squares + part[1], sizes + part[2]
        n, centre = sizes.sum(), sums.sum(axis=0) / sizes.sum()
        sums -= sizes[:, None] * centre
        total = squares - n * centre**2
        adjacent = (metacells.average @ side.geometry.smoother @ indicator(metacells.groups, count)).toarray()
        blur, others = adjacent + np.eye(count), adjacent * (1 - np.eye(count))
        means, around = (own @ sums / (own @ sizes).clip(1e-9)[:, None] for own in (blur, others))
        spreads = np.sqrt(np.where(total > 1e-9 * squares, total, np.inf) * (sizes @ around**2 + 1e-30))
        reliability = ((sums * around).sum(axis=0) / spreads).clip(0)
        return cls(centre + means, reliability, int(n))


def standardised(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns with a weighted mean of 0 and deviation of 1, the means, and the factors that were applied."""
    mean = weights @ values
    deviation = np.sqrt(weights @ (values - mean) ** 2)
    factor = 1 / np.where(deviation > 1e-7 * np.abs(mean), deviation, np.inf)
    return (values - mean) * factor, mean, factor
