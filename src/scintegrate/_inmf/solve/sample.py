"""A weighted sample of the cells, on which a large fit makes its early iterations.

Cells are drawn one by one, so the order of a file does not matter. A third of the draws is spread evenly over the
cells, a third evenly over the batches, and a third by a cell's squared norm, which is large where a cell expresses
genes that few others do. Each drawn cell is weighted by one over its chance, so the objective stays unbiased.
Any weights that the problem gives its cells are folded into the rows too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import take_rows
from ..._numerics.products import Table
from ..._numerics.threads import Pool
from .problem import Block, Cells, Job, Problem
from .steps import squared_norms

_BLOCK_CELLS = 2048
Csr = tuple[NDArray, NDArray, NDArray]


@dataclass(frozen=True)
class _Draw(Job):
    """Returns a block's drawn cells, scaled and weighted, as (first cell, batch, lengths, genes, values)."""

    size: int
    seed: int
    among: NDArray[np.bool_] | None

    def __call__(self, block: Block) -> tuple[int, int, NDArray, NDArray, NDArray]:
        n_cells, gain = self.problem.n_cells, self.problem.gain[block.batch]
        even = 1 / n_cells.sum() + 1 / (len(n_cells) * n_cells[block.batch])
        rng = np.random.default_rng([self.seed, first := int(block.cells[0])])
        parts = []
        for place, (indptr, genes, values) in block.load():
            norms = squared_norms(indptr, genes, values, gain)
            say = self.problem.cell_weights(norms)
            by_norm = say * norms / max(self.problem.energy.sum(), 1e-300)
            chance = np.minimum(1, self.size * (even + by_norm) / 3 + (self.size >= n_cells.sum()))
            allowed = True if self.among is None else self.among[block.cells[place]]
            drawn = np.flatnonzero((rng.random(len(chance)) < chance) & allowed)
            pointers, genes, values = take_rows(indptr, genes, values, drawn)
            lengths = np.diff(pointers)
            weights = np.repeat(((chance / say)[drawn] ** -0.5).astype(np.float32), lengths)
            parts.append((lengths, genes, values * gain.take(genes) * weights))
        lengths, genes, values = map(np.concatenate, zip(*parts, strict=True))
        return first, block.batch, lengths, genes, values


@dataclass
class _SampleBlock:
    batch: int
    n_cells: int
    rows: Csr
    usage: Table | None = None

    def load(self) -> list[tuple[slice, Csr]]:
        return [(slice(None), self.rows)]


@dataclass(frozen=True)
class _SampleCells:
    blocks: list[_SampleBlock]
    pool: Pool

    def map(self, job: Callable) -> Iterator:
        return self.pool.map(job, self.blocks)

    def sum(self, job: Callable) -> Iterator[tuple[int, Any]]:
        return zip((block.batch for block in self.blocks), self.map(job), strict=True)


def draw_sample(
    cells: Cells, problem: Problem, size: int, seed: int, pool: Pool, among: NDArray[np.bool_] | None = None
) -> tuple[Cells, Problem]:
    """Return about `size` cells and their problem, in which batches that measured the same genes are one.

    A batch's few sampled cells could not settle its V, and pooling spares the dense work that each batch needs.
    """
    drawn = defaultdict(list)
    # In the order of their first cells, the sample does not depend on what the batches are called.
    for _, batch, *rows in sorted(cells.map(_Draw(problem, None, size, seed, among)), key=lambda part: part[0]):
        drawn[problem.measured[batch].tobytes()].append((batch, *rows))

    blocks, representatives = [], []
    for pooled, key in enumerate(list(drawn)):
        batches, *parts = zip(*drawn.pop(key), strict=True)
        representatives.append(batches[0])
        lengths, genes, values = map(np.concatenate, parts)
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        for array in (indptr, genes, values):
            array.flags.writeable = False  # as the blocks' arrays are, so that one compiled kernel serves both
        for start in range(0, len(lengths), _BLOCK_CELLS):
            pointers = indptr[start : start + _BLOCK_CELLS + 1]
            blocks.append(_SampleBlock(pooled, len(pointers) - 1, (pointers, genes, values)))
    measured = problem.measured[representatives]
    lam, gain = problem.lam[representatives], measured.astype(np.float32)
    return _SampleCells(blocks, pool), replace(problem, lam=lam, gain=gain, measured=measured, cell_cap=np.inf)
