"""What a batch does to each gene, judged among like cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_sums
from .parameters import Parameters
from .sample import UnitRowSample

_SWEEPS = 8  # of proportional fitting, which has settled by then


@dataclass(frozen=True)
class GeneEffects:
    """The mean of a gene in a batch's cells of a population is `profiles[population] * ratios[batch]`."""

    ratios: NDArray[np.float32]
    profiles: NDArray[np.float32]
    sizes: NDArray[np.float32]
    """Batches x populations."""
    dispersion: NDArray[np.float32]
    """Each gene's variance over its mean, among cells that rarely express it."""

    def variances(self, means: NDArray) -> NDArray[np.float32]:
        """Return those of cells' values that have these means."""
        return np.asarray(means * np.maximum(self.dispersion - means, self.dispersion / 10))

    @property
    def expected(self) -> NDArray[np.float32]:
        """Each batch's mean, had it no effect."""
        return self.sizes @ self.profiles / self.sizes.sum(axis=1, keepdims=True)

    @property
    def signal(self) -> tuple[NDArray, NDArray]:
        """Each gene's variance between populations, and its mean square."""
        shares = self.sizes.sum(axis=0) / self.sizes.sum()
        return shares @ (self.profiles - shares @ self.profiles) ** 2, shares @ self.profiles**2


def fit_gene_effects(
    sample: UnitRowSample,
    membership: NDArray,
    measured: NDArray[np.bool_],
    groups: NDArray | None,
    parameters: Parameters,
) -> GeneEffects:
    """Fit ratios as random effects, given each cell's `membership` of the populations.

    A ratio is shrunk towards 1 by its sampling variance. Ratios average 1 within each of the batches' `groups`.
    Where a batch has populations of its own, their genes could be its effect or their nature. They are taken for their
    nature, or without `groups` for its effect, so that profiles then differ only as they do within batches.
    """
    n_cells, totals = sample.sizes[:, None].astype(np.float32), sample.gene_sums(membership).T
    observed, sizes = sample.means * n_cells, group_sums(membership, sample.batches) + np.float32(1e-6)
    squares = sample.moments[..., 1].sum(axis=0)
    dispersion = np.maximum(squares / observed.sum(axis=0).clip(1e-12), 1e-12).astype(np.float32)
    ratios, say = np.ones_like(observed), n_cells * measured
    if groups is None:
        groups, ratios = (
            np.zeros(len(sizes), np.intp),
            (observed + dispersion) / (n_cells * observed.sum(axis=0) / say.sum(axis=0).clip(1) + dispersion),
        )
    for _ in range(_SWEEPS):
        profiles = totals / (sizes.T @ (ratios * measured) + 1e-9)
        expected = sizes @ profiles * measured
        # The variance of the true ratios, by moments. Every gene that is seen often enough to show it counts alike.
        weights = 1 / (expected + parameters.cells_per_landmark * dispersion) ** 2
        excess = (observed - expected) ** 2 - parameters.noise_margin * dispersion * expected
        variance = (weights * excess).sum(axis=1) / (weights * expected**2).sum(axis=1).clip(1e-12)
        prior = dispersion / variance.clip(1e-9)[:, None]
        logs = np.log((observed + prior) / (expected + prior))
        ratios = np.exp(logs - (group_sums(say * logs, groups) / group_sums(say, groups).clip(1))[groups])
    return GeneEffects(ratios, profiles, sizes, dispersion)
