"""Finding modules: genes that rise together in a few cells, beyond what the main axes of variation explain.

Such genes are hardly more dispersed than others, and their direction is too weak for a fit to find from a random start.
But one cell of the module is a good enough start. So many cells are tried, each by alternating between the genes that
are highest in its cells and the cells that are highest in its genes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.jit import kernel
from ..._numerics.products import gather, padded, scatter
from ..._numerics.threads import Pool

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class ModuleTuning:
    """The tuned numbers of the search."""

    cells: tuple[int, int] = (300, 6144)
    """The fewest cells worth searching, and the most: a module in 1% of those has 60."""
    values: int = 10_000_000
    """The most non-zero values in the sample, which bounds time and memory for deeply sequenced cells."""
    genes: int = 300
    """With fewer, a module cannot be told from the rest."""
    detected: float = 0.02
    """A gene must be seen in this share of the cells."""
    half_weight: float = 0.1
    """A gene that is seen in this share counts half, since a single count of a rare one is mostly chance."""
    common_discount: float = 0.8
    """A gene that all cells express counts this much less: its variation is rarely that of a few cells."""
    axes: int = 24
    """The main axes. They are fewer than a default fit's factors, which find what lies in them."""
    genes_per_axis: int = 70
    """A panel gets fewer axes, since a module is so large a part of it that it would be among them."""
    batches: int = 40
    """The largest get a mean of their own."""
    waves: tuple[tuple[int, ...], ...] = ((96, 64, 48, 32), (512, 448, 192, 64, 32, 16))
    """The starts that go into each round. A wave's modules are taken out, so that the next is not drawn to them."""
    deepest: float = 0.7
    """The share of the cells that may be starts."""
    all_starts: int = 1200
    """Of this many cells or fewer, all are starts in the last wave, since a module may have only a dozen."""
    start_genes: int = 400
    """One cell's highest genes must be many to hold most of a module."""
    round_genes: int = 100
    round_cells: int = 64
    """Enough to measure genes. Most modules have more."""
    cells_per_pick: int = 70
    """A small sample gets fewer, or a rare module's would be mostly other cells."""
    same: float = 0.5
    """The cosine, over genes or cells, from which two modules are one."""
    cell_score: tuple[float, float] = (3, 15)
    """In standard deviations: from where a cell counts towards a module's strength, and up to where."""
    gene_score: float = 4
    """In standard deviations, for a gene to belong. Noise gives that to under one of 10,000."""
    least_genes: int = 12
    least_strength: float = 90
    """Counts without structure stay below."""
    most: int = 6
    """A fifth of a default fit's factors."""


TUNING = ModuleTuning()


class Module(NamedTuple):
    """Columns, with how far each rises in the module's cells, and the evidence that they do so together."""

    genes: NDArray[np.intp]
    weights: Floats
    strength: float


class _Picks(NamedTuple):
    """Starts x a few: the cells or genes that each start holds, and their weights."""

    places: NDArray[np.intp]
    weights: Floats

    def take(self, starts: NDArray | slice) -> "_Picks":
        return _Picks(self.places[starts], self.weights[starts])

    def cosines(self) -> NDArray:
        rows = np.arange(len(self.places) + 1) * self.places.shape[1]
        table = sparse.csr_array((_unit(self.weights).ravel(), self.places.ravel(), rows))
        return np.asarray((table @ table.T).toarray())


class _Round(NamedTuple):
    cells: _Picks
    genes: _Picks
    strengths: NDArray
    scores: Floats
    gene_scores: Floats


def find_modules(values: sparse.csr_matrix, batches: NDArray, selected: NDArray[np.bool_], pool: Pool) -> list[Module]:
    """Return the strongest modules of logged counts, which are overwritten. The main axes are of the selected genes."""
    residuals, found = _Residuals(values, batches, selected), []
    deepest = np.argsort(-residuals.depths, kind="stable")[: max(int(TUNING.deepest * len(batches)), TUNING.all_starts)]
    for wave, sizes in enumerate(TUNING.waves, 1):
        if wave == len(TUNING.waves) and len(batches) <= TUNING.all_starts:
            sizes = (len(batches), *sizes[1:])
        starts = np.unique(deepest[np.linspace(0, len(deepest) - 1, sizes[0]).astype(int)])
        last = residuals.follow(starts, sizes[1:], pool)
        kept = [start for start in _distinct(last) if last.strengths[start] >= TUNING.least_strength]
        for start in kept:
            genes = last.genes.places[start][last.gene_scores[start] >= TUNING.gene_score]
            if len(genes) >= TUNING.least_genes:
                rises = last.gene_scores[start][last.gene_scores[start] >= TUNING.gene_score]
                found.append(Module(genes, rises, float(last.strengths[start])))
        if kept and wave < len(TUNING.waves):
            residuals.take_out(last.scores[kept].T * residuals.lengths[:, None])
    modules: list[Module] = []
    for module in sorted(found, key=lambda module: -module.strength):
        if len(modules) < TUNING.most and all(
            np.isin(module.genes, other.genes).mean() < TUNING.same for other in modules
        ):
            modules.append(module)
    return modules


class _Residuals:
    """Cells x genes with even noise, less a part of low rank, `axes @ loadings.T`, which is never formed."""

    def __init__(self, values: sparse.csr_matrix, batches: NDArray, selected: NDArray[np.bool_]) -> None:
        self._rows = _arrays(values)
        (n_cells, n_genes), ones = values.shape, np.ones(values.shape[1], np.float32)
        self.depths = np.sqrt(values @ ones + np.float32(1e-6))
        detected, squares, _ = _scale(*self._rows[:2], values.data, 1 / self.depths, ones)
        largest = np.argsort(-np.bincount(batches), kind="stable")[: TUNING.batches]
        self.axes, self.loadings = np.zeros((n_cells, 0), np.float32), np.zeros((n_genes, 0), np.float32)
        self.take_out(np.column_stack([batches[:, None] == largest, np.ones(n_cells, bool)]) * self.depths[:, None])
        self.take_out(self._main_axes(selected * self._gains(squares)))

        rates, gains = detected / n_cells, self._gains(squares)
        weights = rates / (rates + TUNING.half_weight) * (1 - TUNING.common_discount * rates)
        gains *= np.sqrt(n_cells * weights / weights.mean())
        self.loadings *= gains[:, None]
        _, _, squares = _scale(*self._rows[:2], values.data, np.ones(n_cells, np.float32), gains)
        fitted = 2 * self._times(self.loadings) - self.axes @ (self.loadings.T @ self.loadings)
        squares = (squares - np.einsum("ij,ij->i", fitted, self.axes)).clip(1e-3 * squares.mean())
        self.lengths = np.sqrt(squares / squares.mean())
        self._columns = _arrays(values.tocsc())

    def take_out(self, by_cell: NDArray) -> None:
        """Add these directions to the part of low rank."""
        axes = _orthonormal(self._rest(by_cell.astype(np.float32)))
        self.axes, self.loadings = np.hstack([self.axes, axes]), np.hstack([self.loadings, self._sums(axes)])

    def _gains(self, squares: NDArray) -> Floats:
        left = np.maximum(squares - np.square(self.loadings).sum(axis=1), 0.01 * squares + 1e-12)
        return np.asarray(left**-0.5, np.float32)

    def _rest(self, by_cell: Floats) -> Floats:
        return np.asarray(by_cell - self.axes @ (self.axes.T @ by_cell), np.float32)

    def _times(self, by_gene: Floats) -> Floats:
        table = padded(by_gene)
        gather(self._rows, table, out := np.zeros((len(self.axes), table.shape[1]), np.float32))
        return out[:, : by_gene.shape[1]]

    def _sums(self, by_cell: Floats) -> Floats:
        table = padded(by_cell)
        scatter(self._rows, table, out := np.zeros((len(self.loadings), table.shape[1]), np.float32))
        return out[:, : by_cell.shape[1]]

    def _main_axes(self, gains: Floats) -> Floats:
        """Return the leading directions among the cells, by three steps of subspace iteration with spare ones."""
        count = min(TUNING.axes, len(gains) // TUNING.genes_per_axis)
        by_gene = np.random.default_rng(0).standard_normal((len(gains), count + TUNING.axes // 3), np.float32)
        for _ in range(3):
            by_cell = _orthonormal(self._rest(self._times(_orthonormal(by_gene) * gains[:, None])))
            by_gene = self._sums(by_cell) * gains[:, None]
        return np.asarray(by_cell @ np.linalg.eigh(by_gene.T @ by_gene)[1][:, -count:])

    def follow(self, starts: NDArray[np.intp], sizes: tuple[int, ...], pool: Pool) -> _Round:
        """Grow modules from single cells, going on with fewer in each round."""
        last = self._round(_Picks(starts[:, None], np.ones((len(starts), 1), np.float32)), TUNING.start_genes, pool)
        for size in sizes:
            cells = last.cells if size >= len(starts) else last.cells.take(np.array(_distinct(last)[:size]))
            last = self._round(cells, TUNING.round_genes, pool)
        return last

    def _round(self, cells: _Picks, n_genes: int, pool: Pool) -> _Round:
        shares = [cells.take(slice(at, at + 32)) for at in range(0, len(cells.places), 32)]
        parts = list(pool.map(lambda share: self._step(share, min(n_genes, len(self.loadings) // 5)), shares))
        places, weights, genes, gene_weights, strengths, scores, rises = map(np.concatenate, zip(*parts, strict=True))
        return _Round(_Picks(places, weights), _Picks(genes, gene_weights), strengths, scores, rises)

    def _step(self, cells: _Picks, n_genes: int) -> tuple[NDArray, ...]:
        weights = _unit(cells.weights) / self.lengths[cells.places]
        rises = -(weights[:, None] @ self.axes[cells.places])[:, 0] @ self.loadings.T
        _add_rows(*self._rows, cells.places, weights, rises)
        genes, excess, caps = _highest(rises, n_genes)
        own, scores = np.zeros((2, len(rises), len(self.axes)), np.float32)
        np.put_along_axis(own, cells.places, weights, axis=1)
        _score_cells(*self._columns, genes, excess, caps, own, scores)
        scores -= scores @ self.axes @ self.axes.T
        scores /= self.lengths
        scores /= np.float32(np.sqrt(np.pi / 2)) * np.abs(scores).mean(axis=1, keepdims=True) + np.float32(1e-12)
        low, high = TUNING.cell_score
        strengths = np.square(scores.clip(low, high) - np.float32(low)).sum(axis=1)
        places, above, tops = _highest(scores, min(TUNING.round_cells, len(self.axes) // TUNING.cells_per_pick))
        picks = places, np.minimum(above, tops[:, None]), genes, np.minimum(excess, caps[:, None])
        return *picks, strengths, scores, np.take_along_axis(rises, genes, axis=1)


def _arrays(matrix: sparse.csr_matrix | sparse.csc_matrix) -> tuple[NDArray, NDArray, NDArray]:
    """Return a matrix's arrays in the form of the blocks', so that the same compiled products serve."""
    arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint16), matrix.data.view()
    for array in arrays:
        array.flags.writeable = False
    return arrays


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12))


def _orthonormal(columns: Floats) -> Floats:
    """Return a basis of the columns, without the directions that only rounding gave them."""
    values, vectors = np.linalg.eigh(columns.T.astype(float) @ columns)
    kept = values > 1e-8 * values.max(initial=0) + 1e-12
    return np.asarray(columns @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32))


def _highest(table: Floats, count: int) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Return each row's highest places, their excess over the next, and a cap that keeps a few from outweighing all."""
    places = np.argpartition(table, -count - 1, axis=1)[:, -count - 1 :]
    values = np.take_along_axis(table, places, axis=1)
    excess = values[:, 1:] - values[:, :1]
    return places[:, 1:].copy(), excess, np.sort(excess, axis=1)[:, -max(1, count // 5)].copy()


def _distinct(last: _Round) -> list[int]:
    """Return the starts, strongest first, without those that have reached a stronger one's module."""
    same = np.maximum(last.cells.cosines(), last.genes.cosines()) > TUNING.same
    kept, taken = [], np.zeros(len(same), bool)
    for start in np.argsort(-last.strengths, kind="stable"):
        if not taken[start]:
            kept.append(int(start))
            taken |= same[start]
    return kept


@kernel
def _scale(indptr: NDArray, genes: NDArray, values: Floats, by_cell: Floats, by_gene: Floats) -> tuple:
    """Scale in place. Returns the number of values of each gene, and the sums of squares of genes and of cells."""
    detected, of_genes, of_cells = np.zeros(len(by_gene)), np.zeros(len(by_gene)), np.zeros(len(by_cell), np.float32)
    for cell in range(len(by_cell)):
        total = np.float32(0)
        for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene = genes[position]
            values[position] = value = values[position] * by_cell[cell] * by_gene[gene]
            detected[gene] += 1
            of_genes[gene] += value * value
            total += value * value
        of_cells[cell] = total
    return detected, of_genes, of_cells


@kernel
def _add_rows(indptr: NDArray, genes: NDArray, values: Floats, cells: NDArray, weights: Floats, out: Floats) -> None:
    for start in range(len(out)):
        sums = out[start]
        for pick in range(cells.shape[1]):
            cell, weight = cells[start, pick], weights[start, pick]
            for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                sums[genes[position]] += weight * values[position]


@kernel
def _score_cells(
    indptr: NDArray,
    cells: NDArray,
    values: Floats,
    genes: NDArray,
    excess: Floats,
    caps: Floats,
    own: Floats,
    out: Floats,
) -> None:
    """Sum each start's genes. A cell's own part in a gene's weight is left out, or any set of cells would hold."""
    for start in range(len(out)):
        sums, parts, cap = out[start], own[start], caps[start]
        for pick in range(genes.shape[1]):
            gene, weight = genes[start, pick], excess[start, pick]
            for position in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
                cell, value = cells[position], values[position]
                sums[cell] += value * min(cap, max(weight - parts[cell] * value, np.float32(0)))
