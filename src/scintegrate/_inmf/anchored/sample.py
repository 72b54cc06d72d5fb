"""A sample of the cells as unit-length rows of E, on which the axes and the genes' batch effects are found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.groups import row_positions
from ..._numerics.kmeans import averager
from ..._numerics.products import gather, padded, padded_width, scatter
from ..._numerics.simd import aligned_zeros
from ..._numerics.threads import Pool
from ..solve.problem import Block, Cells, Job, Problem
from ..solve.steps import squared_norms

_CHUNK, _LEAST_OF_A_BATCH = 8192, 50
_LARGEST_LOGARITHM = 14  # of a million


@dataclass(frozen=True)
class _Take(Job):
    """Returns a block's chosen cells, and their rows of E."""

    chosen: NDArray[np.bool_]

    def __call__(self, block: Block) -> list[tuple[NDArray, sparse.csr_array]]:
        gain, parts = self.problem.gain[block.batch], []
        for place, (indptr, genes, values) in block.load():
            cells = block.cells[place]
            taken = np.flatnonzero(self.chosen[cells])
            pointers, positions = row_positions(indptr, taken)
            columns, ends = genes[positions].astype(np.int32), pointers.astype(np.int32)
            rows = sparse.csr_array((values[positions] * gain[columns], columns, ends), (len(taken), len(gain)))
            parts.append((cells[taken], rows))
        return parts


@dataclass(frozen=True)
class UnitRowSample:
    """Cells in the input's order: their places in it, their batches, and their rows."""

    cells: NDArray[np.int64]
    batches: NDArray[np.intp]
    rows: sparse.csr_array
    pool: Pool

    def weighted(self, gene_weights: NDArray) -> "UnitRowSample":
        """Return the rows times these weights, at unit length."""
        indptr, genes, values = self._arrays
        lengths = np.sqrt(squared_norms(indptr, genes, values, gene_weights := gene_weights.astype(np.float32)))
        values = values * gene_weights[genes]
        values *= np.repeat((1 / np.where(lengths > 0, lengths, np.inf)).astype(np.float32), np.diff(indptr))
        return replace(self, rows=sparse.csr_array((values, genes, indptr), self.rows.shape))

    def square_roots(self, scale: NDArray, offset: float) -> "UnitRowSample":
        """Return unit rows of square roots, from rows of E. Logarithms would hide the ratios of abundant genes."""
        indptr, genes, values = self._arrays
        values = values * scale[genes]
        if values.max(initial=0) <= _LARGEST_LOGARITHM:
            np.expm1(values, out=values)
        unlogged = replace(self, rows=sparse.csr_array((values, genes, indptr), self.rows.shape))
        mean, square = (unlogged.power_sums(power) / len(self.cells) for power in (1, 2))
        deviation = np.sqrt((square - mean**2).clip(0))
        values /= (deviation + offset * np.median(deviation) + 1e-3 * mean).astype(np.float32).clip(1e-30)[genes]
        roots = sparse.csr_array((np.sqrt(values, out=values), genes, indptr), self.rows.shape)
        return replace(self, rows=roots).weighted(np.ones(len(scale)))

    def of_batches(self, batches: NDArray[np.intp]) -> "UnitRowSample":
        """Return the cells of these batches, which are numbered anew in this order."""
        places = np.full(self.batches.max() + 1, -1)
        places[batches] = np.arange(len(batches))
        taken = np.flatnonzero(places[self.batches] >= 0)
        rows = self.rows if len(taken) == len(self.cells) else self.rows[taken]
        return UnitRowSample(self.cells[taken], places[self.batches[taken]], rows, self.pool)

    @property
    def _arrays(self) -> tuple[NDArray, NDArray, NDArray]:
        return self.rows.indptr, self.rows.indices, self.rows.data

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The cells of each batch."""
        return np.bincount(self.batches)

    @cached_property
    def means(self) -> NDArray[np.float32]:
        """Batches x genes."""
        return np.asarray((averager(self.batches) @ self.rows).toarray())

    def power_sums(self, power: int) -> NDArray[np.float64]:
        """Return each gene's sum of its values to this power."""
        (_, genes, values), sums = self._arrays, np.zeros(self.rows.shape[1])
        for start in range(0, len(values), step := 1 << 20):
            sums += np.bincount(genes[start : start + step], values[start : start + step] ** power, len(sums))
        return sums

    def project(self, table: NDArray) -> NDArray[np.float32]:
        """Return `rows @ table`."""
        (indptr, genes, values), width = self._arrays, table.shape[1]
        by_gene, out = (
            aligned_zeros(len(table), padded_width(width)),
            aligned_zeros(len(self.cells), padded_width(width)),
        )
        by_gene[:, :width] = table

        def part(start: int) -> None:
            gather((indptr[start : start + _CHUNK + 1], genes, values), by_gene, out[start : start + _CHUNK])

        self.pool.each(part, range(0, len(out), _CHUNK))
        return out[:, :width]

    def gene_sums(self, by_cell: NDArray) -> NDArray[np.float32]:
        """Return `rows.T @ by_cell`."""
        (indptr, genes, values), table = self._arrays, padded(by_cell)

        def part(start: int) -> NDArray[np.float32]:
            out = aligned_zeros(self.rows.shape[1], table.shape[1])
            scatter((indptr[start : start + _CHUNK + 1], genes, values), table[start : start + _CHUNK], out)
            return out

        return np.sum(list(self.pool.map(part, range(0, len(table), _CHUNK))), axis=0)[:, : by_cell.shape[1]]


def draw_cells(
    cells: Cells, problem: Problem, batches: NDArray, labels: NDArray | None, size: int, pool: Pool
) -> UnitRowSample:
    """Return about `size` cells, with some of every batch, and up to a third more that have labels.

    The draw depends on no seed, so that the embedding does not.
    """
    n_cells, draws = np.bincount(batches), np.random.default_rng(0).random(len(batches), np.float32)
    chosen = draws < np.maximum(size / len(batches), _LEAST_OF_A_BATCH / n_cells).astype(np.float32)[batches]
    if labels is not None:
        chosen |= (labels >= 0) & (draws < size / 3 / max(int((labels >= 0).sum()), 1))
    places, rows = zip(*(part for parts in cells.map(_Take(problem, None, chosen)) for part in parts), strict=True)
    order, stacked = np.argsort(taken := np.concatenate(places)), sparse.vstack(rows, "csr")
    del rows
    return UnitRowSample(taken[order], batches[taken[order]].astype(np.intp), stacked[order], pool)
