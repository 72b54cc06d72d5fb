"""What an iNMF fit is given and what it finds.

The objective, over non-negative `W`, `V_i` and `H_i`, is the sum over batches of

    |E_i - H_i (W + V_i)'|^2 + lam_i |H_i V_i'|^2

on the genes that batch `i` measured. Tables of factors are padded with zero columns to `products.padded_width`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..._numerics.products import Table, padded


class Block(Protocol):
    """Cells of one batch: their unscaled values, and their rows of H once a pass has solved them."""

    batch: int
    n_cells: int
    usage: Table | None

    @property
    def cells(self) -> NDArray[np.int64]:
        """The cells' rows in the input."""

    def load(self) -> Sequence[tuple[slice, Any]]:
        """Return the values in parts: each one's place in the block, and its CSR arrays."""


class Cells(Protocol):
    """Something that runs a job on every block, wherever the blocks live."""

    def map(self, job: Any) -> Iterator:
        """Yield each block's result, in a fixed order."""

    def sum(self, job: Any) -> Iterator[tuple[int, Any]]:
        """Yield (batch, terms) in a fixed order, for a job that returns terms. Blocks may come already added up."""


@dataclass(frozen=True)
class Factors:
    """`W` is genes x factors, and `V` batches x genes x factors."""

    W: Table
    V: Table
    excluded: NDArray[np.bool_] | None = None
    """In a start: the entries of W that the fit keeps at zero."""

    @classmethod
    def of_shared(cls, W: NDArray, n_batches: int) -> Self:
        """Return this W, padded, with V at zero."""
        W = padded(W)
        return cls(W, np.zeros((n_batches, *W.shape), np.float32))


@dataclass(frozen=True)
class Job:
    """Work on one block. It is sent to wherever the block is."""

    problem: "Problem"
    factors: Factors | None

    def for_batches(self, batches: NDArray) -> Self:
        """Return the job with only these batches' V, which is most of what has to travel."""
        if self.factors is None:
            return self
        own: Any = {int(batch): self.factors.V[batch] for batch in batches}
        return replace(self, factors=Factors(self.factors.W, own))


@dataclass(frozen=True)
class Sums:
    """All that `W` and `V` need to know of the cells: `A_i = H_i' H_i` and `B_i = E_i' H_i`."""

    A: Table
    B: Table


@dataclass(frozen=True)
class Problem:
    """The fixed parts of the objective.

    Blocks hold unscaled values. `gain` (batches x genes) is one over each gene's scale, and is folded into the small
    dense side of each product, so the data are never rewritten.
    """

    n_comps: int
    n_cells: NDArray[np.int64]
    energy: NDArray[np.float64]
    """Each batch's `|E_i|^2`."""
    lam: NDArray[np.float32]
    gain: NDArray[np.float32]
    measured: NDArray[np.bool_]
    shared: NDArray[np.bool_]
    """Genes on which W may differ from zero."""
    cell_cap: float = np.inf
    """A cell whose squared norm is larger is weighted down to count as one of this."""
    earlier: Sums | None = None
    """The sums of the last batches, whose cells are gone. Their H and V stay as they are."""
    hold_shared: bool = False

    @property
    def n_live(self) -> int:
        """The number of batches whose cells are at hand."""
        return len(self.lam) - (0 if self.earlier is None else len(self.earlier.A))

    @cached_property
    def patterns(self) -> list[tuple[NDArray[np.bool_], NDArray[np.intp]]]:
        """The shared genes, grouped by the batches that measured them."""
        groups: dict[bytes, list[int]] = {}
        for gene in np.flatnonzero(self.shared):
            groups.setdefault(self.measured[:, gene].tobytes(), []).append(int(gene))
        return [(np.frombuffer(batches, bool), np.array(genes)) for batches, genes in groups.items()]

    def cell_weights(self, squared_norms: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the cells' weights in the objective."""
        return 1 / np.maximum(squared_norms / self.cell_cap, 1)

    def loadings(self, factors: Factors, batch: int) -> tuple[Table, Table]:
        """Return `W + V_i` on the measured genes, and the Gram matrix of the batch's problem in H."""
        specific = factors.V[batch]
        loadings = factors.W + specific
        loadings[~self.measured[batch]] = 0
        return loadings, loadings.T @ loadings + self.lam[batch] * (specific.T @ specific)


def explained(loadings: Table, gram: Table, A: Table, B: Table) -> float:
    """Return `|E|^2` less the objective, for cells with these sums."""
    return 2 * float(np.vdot(loadings, B)) - float(np.vdot(gram, A))
