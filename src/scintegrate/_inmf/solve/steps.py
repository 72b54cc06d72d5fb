"""The two halves of an iteration: a pass over the cells for H, and an update of W and V from its sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.jit import kernel
from ..._numerics.products import Table, gather, scatter
from ..._numerics.simd import aligned_zeros
from ..._numerics.threads import Pool
from .nnls import solve_rows
from .problem import Block, Cells, Factors, Job, Problem, Sums, explained

_MAX_SWEEPS = 200
_GENE_TOL = 1e-4
_BATCHES_AT_ONCE = 4


def _solve(gram: Table, cross: Table, x: Table, n_comps: int, tol: float) -> None:
    solve_rows(np.ascontiguousarray(gram[:n_comps, :n_comps], np.float32), cross, x, _MAX_SWEEPS, tol)


@kernel
def squared_norms(indptr: NDArray, genes: NDArray, values: NDArray, gain: NDArray) -> NDArray[np.float64]:
    """Return the squared length of each scaled row."""
    norms = np.empty(len(indptr) - 1)
    for cell in range(len(norms)):
        total = np.float32(0)
        for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            scaled = values[position] * gain[np.uint32(genes[position])]
            total += scaled * scaled
        norms[cell] = total
    return norms


def block_squared_norms(parts: Sequence, gain: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the squared length of each row of E, for a loaded block."""
    return np.concatenate([squared_norms(indptr, genes, values, gain) for _, (indptr, genes, values) in parts])


def project(parts: Sequence, table: Table, gain: NDArray[np.float32], n_cells: int) -> Table:
    """Return `E @ table` for a loaded block."""
    scaled, out = aligned_zeros(*table.shape), np.zeros((n_cells, table.shape[1]), np.float32)
    np.multiply(table, gain[:, None], out=scaled)
    for place, rows in parts:
        gather(rows, scaled, out[place])
    return out


def back_project(parts: Sequence, by_cell: Table, gain: NDArray[np.float32]) -> Table:
    """Return `E.T @ by_cell` for a loaded block."""
    out = aligned_zeros(len(gain), by_cell.shape[1])
    for place, rows in parts:
        scatter(rows, by_cell[place], out)
    out *= gain[:, None]
    return out


def solve_block(
    block: Block, parts: Sequence, problem: Problem, factors: Factors, tol: float, *, cold: bool
) -> tuple[Table, Table, Table]:
    """Solve a loaded block's H, from its last value unless `cold`. Returns H, the loadings and their Gram matrix."""
    loadings, gram = problem.loadings(factors, block.batch)
    cross = project(parts, loadings, problem.gain[block.batch], block.n_cells)
    if block.usage is None or cold:
        block.usage = np.zeros_like(cross)
    _solve(gram, cross, block.usage, problem.n_comps, tol)
    return block.usage, loadings, gram


@dataclass(frozen=True)
class _BlockPass(Job):
    """Solves one block's H, and returns the block's share of the sums."""

    factors: Factors
    tol: float
    cold: bool

    def __call__(self, block: Block) -> tuple[Table, Table, float]:
        parts = block.load()
        usage, loadings, gram = solve_block(block, parts, self.problem, self.factors, self.tol, cold=self.cold)
        weighted, gain = usage, self.problem.gain[block.batch]
        if np.isfinite(self.problem.cell_cap):
            weighted = usage * self.problem.cell_weights(block_squared_norms(parts, gain)).astype(np.float32)[:, None]
        A, B = usage.T @ weighted, back_project(parts, weighted, gain)
        return A, B, explained(loadings, gram, A, B)


def solve_cells(cells: Cells, problem: Problem, factors: Factors, tol: float, *, cold: bool) -> tuple[Sums, float]:
    """Make one pass, and return the sums and what they explain. A `cold` pass forgets the H of an earlier fit."""
    n_batches, _, width = factors.V.shape
    sums, total = Sums(np.zeros((n_batches, width, width), np.float32), np.zeros(factors.V.shape, np.float32)), 0.0
    for batch, (A, B, part) in cells.sum(_BlockPass(problem, factors, tol, cold)):
        sums.A[batch] += A
        sums.B[batch] += B
        total += part
    if problem.earlier is not None:
        sums.A[problem.n_live :], sums.B[problem.n_live :] = problem.earlier.A, problem.earlier.B
        for batch in range(problem.n_live, n_batches):
            total += explained(*problem.loadings(factors, batch), sums.A[batch], sums.B[batch])
    return sums, total


def _batch_groups(n_batches: int) -> list[slice]:
    return [slice(start, min(start + _BATCHES_AT_ONCE, n_batches)) for start in range(0, n_batches, _BATCHES_AT_ONCE)]


def solve_shared(problem: Problem, factors: Factors, sums: Sums, pool: Pool, excluded: NDArray | None = None) -> Table:
    """Return the W that is best for these sums and this V. Each gene is fitted over the batches that measured it."""
    if problem.hold_shared:
        return factors.W

    def unexplained(group: slice) -> Table:
        return (sums.B[group] - factors.V[group] @ sums.A[group]).sum(axis=0)

    cross = sum(pool.map(unexplained, _batch_groups(len(sums.A))), np.zeros_like(factors.W))
    if excluded is not None:
        cross[excluded] = -np.abs(cross).max()  # so steep a cost that the best value is zero
    W = np.zeros_like(factors.W)
    # Padded batches each lack other genes, which makes for thousands of patterns.
    members = np.array([batches for batches, _ in problem.patterns], np.float32).reshape(-1, len(sums.A))
    grams = np.tensordot(members, sums.A, 1)
    for gram, (_, genes) in zip(grams, problem.patterns, strict=True):
        part = factors.W[genes]
        _solve(gram, cross[genes], part, problem.n_comps, _GENE_TOL)
        W[genes] = part
    return W


def solve_specific(problem: Problem, factors: Factors, sums: Sums, pool: Pool) -> Table:
    """Return the V that is best for these sums and this W."""
    V = np.empty_like(factors.V)

    def update(group: slice) -> None:
        cross = factors.W @ sums.A[group]
        np.subtract(sums.B[group], cross, out=cross)
        cross[~problem.measured[group]] = 0
        V[group] = factors.V[group]
        for A, lam, right_side, specific in zip(sums.A[group], problem.lam[group], cross, V[group], strict=True):
            _solve((1 + lam) * A, right_side, specific, problem.n_comps, _GENE_TOL)

    pool.each(update, _batch_groups(problem.n_live))
    V[problem.n_live :] = factors.V[problem.n_live :]
    return V
