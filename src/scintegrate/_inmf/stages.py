"""What the steps of a fit hand to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._numerics.threads import Pool
from .preprocess.genes import Moments
from .preprocess.modules import Module
from .preprocess.scaling import gain_of
from .solve.problem import Cells, Factors, Problem
from .solve.solution import Projection, Rescaling, collect_cells


@dataclass(frozen=True)
class Scaled:
    """Blocks of cells on the chosen genes, with the scales that make them E. They can be fitted any number of times."""

    cells: Cells
    batches: NDArray[np.int32]
    assays: NDArray[np.int64]
    measured: NDArray[np.bool_]
    shared: NDArray[np.bool_]
    moments: Moments
    scale: NDArray[np.float32]
    pool: Pool
    release: Callable[[], None]
    """Frees the blocks."""
    relative_cap: float = np.inf
    """The most that a cell counts, in cells of the mean squared norm."""
    modules: Sequence[Module] = ()
    """Co-expressed genes, as places among the chosen ones, from which factors may be restarted."""

    def problem(self, n_comps: int, lam: NDArray[np.float32]) -> Problem:
        """Return the objective for this many factors."""
        gain = gain_of(self.scale) * self.measured
        energy = (self.moments.squares * gain.astype(float) ** 2).sum(axis=1)
        if not energy.any():
            raise ValueError("The selected genes have no counts in any cell. Check layer= and mask_var=.")
        cap = self.relative_cap * energy.sum() / self.moments.n_cells.sum()
        return Problem(int(n_comps), self.moments.n_cells, energy, lam, gain, self.measured, self.shared, cap)


@dataclass(frozen=True)
class Factorised:
    """Cells with their factors. If they were `fitted`, and not just projected, the blocks already hold their H."""

    data: Scaled
    problem: Problem
    factors: Factors
    rescaling: Rescaling
    fitted: bool

    def collect(self, projection: Projection | None = None) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return H in the input's order, and the cells' projections if asked."""
        return collect_cells(self.data.cells, self.problem, self.factors, self.rescaling, projection, self.fitted)
