"""A sample of the cells as unit-length rows of E, on which the axes and the genes' batch effects are found."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.groups import add_moments, take_rows
from ..._numerics.products import gather, padded, padded_width, scatter
from ..._numerics.simd import aligned_zeros
from ..._numerics.threads import Pool
from ..solve.problem import Block, Cells, Job, Problem
from ..solve.steps import squared_norms

_CHUNK, _LEAST_OF_A_BATCH = 2048, 50
_LARGEST_LOGARITHM = 14  # of a million


@dataclass(frozen=True)
class _Take(Job):
    """Returns a block's chosen cells, with the lengths, genes and values of their rows of E."""

    chosen: NDArray[np.bool_]

    def __call__(self, block: Block) -> list[tuple[NDArray, ...]]:
        gain, parts = self.problem.gain[block.batch], list[tuple[NDArray, ...]]()
        for place, (indptr, genes, values) in block.load():
            cells = block.cells[place]
            indptr, genes, values = take_rows(indptr, genes, values, taken := np.flatnonzero(self.chosen[cells]))
            parts.append((cells[taken], np.diff(indptr), genes, values * gain.take(genes)))
        return parts


@dataclass(frozen=True)
class UnitRowSample:
    """Cells in the input's order: their places in it, their batches, and their rows as read-only CSR arrays."""

    cells: NDArray[np.int64]
    batches: NDArray[np.intp]
    rows: tuple[NDArray, NDArray, NDArray]
    n_genes: int
    pool: Pool

    def weighted(self, gene_weights: NDArray) -> "UnitRowSample":
        """Return the rows times these weights, or times their batch's row of them, at unit length."""
        weights, ones = gene_weights.astype(np.float32), np.ones(self.n_genes, np.float32)

        def convert(indptr: NDArray, genes: NDArray, values: NDArray, batches: NDArray) -> NDArray:
            counts = np.diff(indptr)
            places = genes if weights.ndim == 1 else np.repeat(batches * self.n_genes, counts) + genes
            values = values * weights.take(places)
            values.flags.writeable = False  # as the blocks' arrays are, so that one compiled kernel serves both
            lengths = np.sqrt(squared_norms(indptr, genes, values, ones))
            return values * np.repeat((1 / np.where(lengths > 0, lengths, np.inf)).astype(np.float32), counts)

        return self._converted(convert)

    def square_roots(self, scale: NDArray, offset: float) -> "UnitRowSample":
        """Return unit rows of square roots, from rows of E. Logarithms would hide the ratios of abundant genes."""
        plain = self._converted(lambda _, genes, values, __: values * scale.take(genes))
        if plain.rows[2].max(initial=0) <= _LARGEST_LOGARITHM:
            plain = plain._converted(lambda _, genes, values, __: np.expm1(values))
        mean, square = plain.moments.sum(axis=0).T / len(self.cells)
        deviation = np.sqrt((square - mean**2).clip(0))
        spread = (deviation + offset * np.median(deviation) + 1e-3 * mean).astype(np.float32).clip(1e-30)
        plain = plain._converted(lambda _, genes, values, __: np.sqrt(values / spread.take(genes)))
        return plain.weighted(np.ones(len(scale)))

    def of_batches(self, batches: NDArray[np.intp]) -> "UnitRowSample":
        """Return the cells of these batches, which are numbered anew in this order."""
        places = np.full(self.batches.max() + 1, -1)
        places[batches] = np.arange(len(batches))
        taken = np.flatnonzero(places[self.batches] >= 0)
        rows = self.rows if len(taken) == len(self.cells) else take_rows(*self.rows, taken)
        return replace(self, cells=self.cells[taken], batches=places[self.batches[taken]], rows=rows)

    def matrix(self, rows: NDArray[np.intp]) -> sparse.csr_array:
        """Return some of the rows."""
        return sparse.csr_array(take_rows(*self.rows, rows)[::-1], (len(rows), self.n_genes), copy=True)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The cells of each batch."""
        return np.bincount(self.batches)

    @cached_property
    def moments(self) -> NDArray[np.float64]:
        """Batches x genes x 2: the sums of the values, and of their squares."""
        add_moments(*self.rows, self.batches, sums := np.zeros((len(self.sizes), self.n_genes, 2)))
        return sums

    @cached_property
    def means(self) -> NDArray[np.float32]:
        """Batches x genes."""
        return (self.moments[..., 0] / self.sizes[:, None]).astype(np.float32)

    def project(self, table: NDArray) -> NDArray[np.float32]:
        """Return `rows @ table`."""
        by_gene, out = self._aligned(table), aligned_zeros(len(self.cells), padded_width(table.shape[1]))
        self.pool.each(lambda part: gather(self._rows_of(part), by_gene, out[part]), self._parts)
        return out[:, : table.shape[1]]

    def gene_sums(self, by_cell: NDArray) -> NDArray[np.float32]:
        """Return `rows.T @ by_cell`."""
        return self._sum_parts(lambda part: padded(by_cell[part]), by_cell.shape[1])

    def gram_times(self, table: NDArray) -> NDArray[np.float32]:
        """Return `rows.T @ rows @ table`."""
        by_gene = self._aligned(table)

        def projected(part: slice) -> NDArray[np.float32]:
            gather(self._rows_of(part), by_gene, out := aligned_zeros(len(self.cells[part]), by_gene.shape[1]))
            return out

        return self._sum_parts(projected, table.shape[1])

    @property
    def _parts(self) -> list[slice]:
        return [slice(start, start + _CHUNK) for start in range(0, len(self.cells), _CHUNK)]

    def _rows_of(self, part: slice) -> tuple[NDArray, NDArray, NDArray]:
        return self.rows[0][part.start : part.stop + 1], *self.rows[1:]

    @staticmethod
    def _aligned(table: NDArray) -> NDArray[np.float32]:
        aligned = aligned_zeros(len(table), padded_width(table.shape[1]))
        aligned[:, : table.shape[1]] = table
        return aligned

    def _sum_parts(self, by_cell: Callable[[slice], NDArray[np.float32]], width: int) -> NDArray[np.float32]:
        def sums(part: slice) -> NDArray[np.float32]:
            scatter(self._rows_of(part), by_cell(part), out := aligned_zeros(self.n_genes, padded_width(width)))
            return out

        return reduce(iadd, self.pool.map(sums, self._parts))[:, :width]

    def _converted(self, convert: Callable[[NDArray, NDArray, NDArray, NDArray], NDArray]) -> "UnitRowSample":
        converted = np.empty_like(self.rows[2])

        def fill(part: slice) -> None:
            indptr, genes, values = self._rows_of(part)
            stored, indptr = slice(indptr[0], indptr[-1]), indptr - indptr[0]
            indptr.flags.writeable = False
            converted[stored] = convert(indptr, genes[stored], values[stored], self.batches[part])

        self.pool.each(fill, self._parts)
        converted.flags.writeable = False
        return replace(self, rows=(*self.rows[:2], converted))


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
    parts = (part for parts in cells.map(_Take(problem, None, chosen)) for part in parts)
    taken, lengths, genes, values = map(np.concatenate, zip(*parts, strict=True))
    rows = take_rows(np.append(0, np.cumsum(lengths)), genes, values, order := np.argsort(taken))
    return UnitRowSample(taken[order], batches[taken[order]].astype(np.intp), rows, problem.gain.shape[1], pool)
