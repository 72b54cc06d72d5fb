"""What is known of the batches and cells besides their counts, and the test of conditions against their samples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtri

from .._numerics.groups import group_sums


@dataclass(frozen=True)
class Conditions:
    """Each batch's condition, its replicate, and its block, as numbers from 0.

    The batches of one replicate are not independent, as a donor's runs are not. A block, such as a donor who was
    sampled before and after treatment, holds replicates of several conditions.
    """

    of_batch: NDArray[np.intp]
    replicates: NDArray[np.intp]
    blocks: NDArray[np.intp]

    def of_batches(self, batches: NDArray[np.intp]) -> "Conditions":
        """Return the design of just these batches."""
        parts = (self.of_batch, self.replicates, self.blocks)
        return Conditions(*(np.unique(each[batches], return_inverse=True)[1] for each in parts))

    def _of_replicates(self) -> tuple[NDArray, NDArray]:
        first = np.unique(self.replicates, return_index=True)[1]
        return np.eye(self.of_batch.max() + 1)[self.of_batch[first]], self.blocks[first]

    @property
    def degrees_of_freedom(self) -> tuple[int, int]:
        """Those of the differences between conditions, and those of the replicates' scatter."""
        indicators, blocks = self._of_replicates()
        within_blocks = indicators - (group_sums(indicators, blocks) / np.bincount(blocks)[:, None])[blocks]
        between = int(np.linalg.matrix_rank(within_blocks, 1e-8))
        return between, int(len(blocks) - blocks.max() - 1 - between)

    def compare(self, values: NDArray, weights: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Analyse the variance of `values`, batches x features, with a positive weight for each batch.

        Returns the conditions' effects, which sum to zero, and each feature's mean squares between and within them.
        """
        indicators, blocks = self._of_replicates()
        totals = np.bincount(self.replicates, weights)[:, None]
        means = group_sums(values * weights[:, None], self.replicates) / totals
        weights = totals / np.bincount(self.replicates)[:, None]
        x, y = (
            (table - (group_sums(table * weights, blocks) / group_sums(weights, blocks))[blocks]) * np.sqrt(weights)
            for table in (indicators, means)
        )
        effects = np.linalg.pinv(x, 1e-8) @ y
        fitted, (between, within) = x @ effects, self.degrees_of_freedom
        return effects, (fitted**2).sum(axis=0) / between, ((y - fitted) ** 2).sum(axis=0) / within


def share_beyond_chance(ratio: NDArray, between: float, within: float, level: float) -> NDArray:
    """Return the share of an effect to keep: none until its F ratio is significant, and then quickly all of it."""
    critical = fdtri(between, within, 1 - level)
    return 1 - (critical / np.maximum(ratio, critical)) ** 2


@dataclass(frozen=True)
class Design:
    """How the batches are related, and how far to correct them."""

    groupings: tuple[NDArray[np.intp], ...] = ()
    """For each of several keys, every batch's level. Batches of one level pool their evidence."""
    conditions: Conditions | None = None
    labels: NDArray[np.int32] | None = None
    """Each cell's label, or -1."""
    strength: float = 1.0
    wholes: NDArray[np.intp] | None = None
    """If the caller's batches were split by condition, the one that each is a part of. Its parts move as one."""
