"""Turning a finished fit into factors that can be read, and bringing the cells' results together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.products import Table
from .problem import Block, Cells, Factors, Job, Problem
from .solver import TIGHTEST, Fit
from .steps import solve_block

Projection = Callable[[Problem, Block, Sequence], NDArray[np.float32]]
"""Gives a loaded block's cells as many coordinates as there are factors."""


@dataclass(frozen=True)
class Rescaling:
    """An order and a length for the factors. The objective is the same for any, but alignment and reading are not."""

    order: NDArray[np.intp]
    lengths: NDArray[np.float32]

    def of_loadings(self, table: Table) -> NDArray[np.float32]:
        """Convert W or V."""
        return _columns(table, self.order, 1 / self.lengths)

    def of_usage(self, table: Table) -> NDArray[np.float32]:
        """Convert H or B."""
        return _columns(table, self.order, self.lengths)

    def of_gram(self, table: Table) -> NDArray[np.float32]:
        """Convert A."""
        return self.of_usage(self.of_usage(table).swapaxes(-1, -2))


def _columns(table: Table, order: NDArray, factors: NDArray) -> NDArray[np.float32]:
    chosen = table.take(order, axis=-1)
    chosen *= factors
    return chosen


def converted_in_place(stack: Table, convert: Callable[[Table], NDArray[np.float32]]) -> NDArray[np.float32]:
    """Convert each batch's V or B within the stack's own memory, which with many batches is most of a fit's."""
    first = convert(stack[0])
    packed = stack.reshape(-1)[: len(stack) * first.size].reshape(len(stack), *first.shape)
    for batch, table in enumerate(stack):
        packed[batch] = convert(table)
    return packed


def no_rescaling(n_comps: int) -> Rescaling:
    """Leave the factors as they are."""
    return Rescaling(np.arange(n_comps), np.ones(n_comps, np.float32))


def standard_rescaling(problem: Problem, fit: Fit) -> Rescaling:
    """Give `W + V_i` unit length on average over the cells, and put the most used factor first."""
    squares = [np.square(problem.loadings(fit.factors, batch)[0]).sum(axis=0) for batch in range(len(problem.lam))]
    squared = np.average(squares, axis=0, weights=problem.n_cells)[: problem.n_comps]
    order = np.argsort(-squared * fit.sums.A.sum(axis=0).diagonal()[: problem.n_comps], kind="stable")
    return Rescaling(order, np.sqrt(np.where(squared > 0, squared, 1))[order].astype(np.float32))


@dataclass(frozen=True)
class _Collect(Job):
    factors: Factors
    rescaling: Rescaling
    projection: Projection | None
    solved: bool

    def __call__(self, block: Block) -> tuple[NDArray, NDArray, NDArray | None]:
        problem, parts = self.problem, block.load()
        if block.usage is None or not self.solved:  # a worker that was lost took its H along
            solve_block(block, parts, problem, self.factors, TIGHTEST, cold=True)
        usage, block.usage = self.rescaling.of_usage(block.usage), None  # type: ignore[arg-type]
        projected = None if self.projection is None else self.projection(problem, block, parts)
        return block.cells, usage, projected


def collect_cells(
    cells: Cells, problem: Problem, factors: Factors, rescaling: Rescaling, projection: Projection | None, solved: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return H in the input's order, and the cells' projections if asked.

    With `solved`, the blocks already hold the H of these factors.
    """
    n_cells = int(problem.n_cells[: problem.n_live].sum())
    H = np.empty((n_cells, problem.n_comps), np.float32)
    projections = np.empty((n_cells, 0 if projection is None else problem.n_comps), np.float32)
    for rows, usage, projected in cells.map(_Collect(problem, factors, rescaling, projection, solved)):
        H[rows] = usage
        if projected is not None:
            projections[rows] = projected
    return H, projections
