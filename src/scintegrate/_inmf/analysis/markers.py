"""Reading a factor: the genes that all groups of cells share in it, and those that one group adds.

V alone cannot say what a group adds. The penalty shrinks it, a scale for each batch hides part of the difference, and
it knows only the selected genes. So groups are compared by their expression. That is done within each population that
uses the factor, and averaged with the same weights on both sides, so a different mixture of cells is no difference.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc, xlogy

from ..._numerics.jit import kernel
from ..._numerics.statistics import regress


@dataclass(frozen=True)
class MarkerTuning:
    """The tuned numbers of the comparison."""

    cells_per_population: int = 40
    """Populations are finer than cell types, so that little variation is left within one."""
    populations: tuple[int, int] = (30, 100)
    """The most populations, with many samples and with few. The sums take memory for each pair of the two."""
    pairs: int = 2000
    """Between those bounds, the most pairs of a population and a sample."""
    clustered_cells: int = 20_000
    """Enough to find a population of one cell in a thousand."""
    min_cells: int = 20
    """On each side of a comparison."""
    min_sample_cells: int = 5
    """For a sample to be a replicate, and for a side to be present in a population beyond doubt."""
    rarer: tuple[int, int] = (5, 50)
    """Cells that are this many times rarer than on the other side are strays: if they are few, and however many."""
    private_share: float = 0.8
    """A factor can be private to a group that holds this share of its cells."""
    hardly_used: float = 0.1
    """A group does not use a factor if like cells of the other groups are ten times as often among its cells."""
    low_quantile: float = 0.1
    """Stands for a minimum, without resting on one cell or group."""
    pseudocount: float = 1.0
    """Added to means in counts per 10,000 before a ratio."""
    pseudocount_cells: int = 50
    """Over the number of cells, it is added too, since the mean of few is noisy."""
    noise_rate: float = 0.05
    """The false discovery rate, over all factors, at which a difference is told from the sampling of cells."""


TUNING = MarkerTuning()


def members_of(H: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return cells x factors: a factor's cells rise above its background by at least half of what its users do.

    Each factor is judged alone, since one that every cell uses heavily would otherwise claim them all. The users' level
    is the mean weighted by the square, which finds them however few they are.
    """
    members = np.zeros(H.shape, bool)
    for factor, usage in enumerate(H.T):
        excess = np.maximum(usage - np.quantile(usage, TUNING.low_quantile), 0, dtype=float)
        members[:, factor] = 2 * excess * (excess @ excess) > excess**2 @ excess
    return members


@kernel
def add_cells(
    indptr: NDArray,
    genes: NDArray,
    values: NDArray,
    populations: NDArray,
    samples: NDArray,
    sums: NDArray,
    squares: NDArray,
) -> None:
    """Add each cell's values to `sums[population, sample]`, and their squares to `squares[population]`."""
    for cell in range(len(samples)):
        total, square = sums[populations[cell], samples[cell]], squares[populations[cell]]
        for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(genes[position]), values[position]
            total[gene] += value
            square[gene] += value * value


@dataclass(frozen=True)
class Pseudobulk:
    """Populations x samples: the number of cells, and the sum of each gene. The other fields are of one of the two."""

    n_cells: NDArray[np.int64]
    sums: NDArray[np.float32]
    dispersion: NDArray[np.float64]
    """Populations x genes: the variance between cells, over their mean."""
    measured: NDArray[np.bool_]
    """Samples x genes, or x 1 if all are measured."""
    groups: NDArray[np.intp]

    @cached_property
    def owner(self) -> NDArray[np.float32]:
        """Groups x samples."""
        return (self.groups == np.arange(self.groups.max() + 1)[:, None]).astype(np.float32)

    @cached_property
    def group_sums(self) -> NDArray[np.float32]:
        """Populations x groups x genes."""
        return self.sums if np.array_equal(self.groups, np.arange(len(self.groups))) else self.owner @ self.sums

    @cached_property
    def totals(self) -> NDArray[np.float64]:
        """Populations x genes."""
        return self.sums.sum(axis=1, dtype=float)


def pseudobulk(n_cells: NDArray, sums: NDArray, squares: NDArray, measured: NDArray, groups: NDArray) -> Pseudobulk:
    """Finish the sums in place. Panels of genes become comparable by getting one total on what all of them measured."""
    totals = sums.sum(axis=1, dtype=float)
    dispersion = np.maximum(_ratio(squares, totals) - _ratio(totals, n_cells @ measured), 0)
    if measured.all():
        return Pseudobulk(n_cells, sums, dispersion, measured[:, :1], groups)
    common = sums @ measured.all(axis=0).astype(np.float32)
    wanted = n_cells * _ratio(common.sum(axis=1), n_cells.sum(axis=1))[:, None]
    sums *= np.where(common > 0, _ratio(wanted, common), 1)[..., None]
    sums *= measured
    return Pseudobulk(n_cells, sums, dispersion, measured, groups)


def _ratio(top: NDArray, bottom: NDArray) -> NDArray:
    return top / np.where(bottom > 0, bottom, np.inf)


@dataclass(frozen=True)
class GroupContrast:
    """One factor's groups, each against the rest. The tables are groups x genes, with NaN for too few like cells."""

    mean: NDArray[np.float64]
    rest: NDArray[np.float64]
    log2_fold_change: NDArray[np.float64]
    noise: NDArray[np.float64]
    """The p-value with cells as replicates. It can only rule a gene out."""
    pvalue: NDArray[np.float64]
    n_cells: NDArray[np.int64]
    private: bool
    users: NDArray[np.bool_]
    """The groups that use the factor. What is higher in any other group is no gene of this factor."""

    def changes_beyond_noise(self, n_factors: int) -> NDArray[np.float64]:
        """Return the fold changes, with NaN for those that drawing cells at random could give."""
        rate = TUNING.noise_rate / n_factors
        small = np.sort(self.noise[self.noise <= rate])  # only these can pass Benjamini and Hochberg's rule
        passed = small[small * np.isfinite(self.noise).sum() <= rate * np.arange(1, len(small) + 1)]
        return np.where((self.noise <= passed.max(initial=-1)) & self.users[:, None], self.log2_fold_change, np.nan)

    def evenness(self) -> NDArray[np.float64]:
        """Return each gene's level in the groups where it is lowest, over its average level."""
        levels = self.mean + TUNING.pseudocount / 10
        known = np.maximum(np.isfinite(levels).sum(axis=0), 1)
        low = np.take_along_axis(np.sort(levels, axis=0), (TUNING.low_quantile * known).astype(int)[None], axis=0)[0]
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(low * known / np.nansum(levels, axis=0), nan=1)

    def specificity(self, columns: NDArray[np.intp], weights: NDArray) -> float:
        """Return the mean of `|a - b| / (a + b)` between a group and the rest, over these genes and all cells."""
        if self.private:
            return 1.0
        gaps = np.tanh(np.abs(self.log2_fold_change[:, columns]) * np.log(2) / 2)
        weights = np.outer(self.n_cells, weights) * np.isfinite(gaps)
        return float(np.nansum(gaps * weights) / weights.sum()) if weights.any() else np.nan


def compare_groups(bulk: Pseudobulk, members: NDArray) -> GroupContrast:
    """Compare the groups in the populations that use one factor. `members` is populations x samples: its cells."""
    owner = bulk.owner
    sizes, n_cells = owner @ bulk.n_cells.sum(axis=0), (owner @ members.sum(axis=0)).astype(np.int64)
    # A population counts if the factor's share of it is at least half of that in the typical member's population.
    shares = _ratio(members.sum(axis=1), bulk.n_cells.sum(axis=1))
    used = np.flatnonzero(2 * shares * n_cells.sum() > shares @ members.sum(axis=1))
    counts, totals = bulk.n_cells[used], bulk.totals[used]
    all_cells = counts @ bulk.measured.astype(float)
    means = _ratio(totals, all_cells)
    variances = means * bulk.dispersion[used]

    tables = np.full((5, len(owner), totals.shape[1]), np.nan)
    for group, inside in enumerate(owner > 0):
        here, there = counts[:, inside].sum(axis=1), counts[:, ~inside].sum(axis=1)
        size, others = sizes[group], sizes.sum() - sizes[group]
        both = ~_are_strays(here, size, there, others) & ~_are_strays(there, others, here, size)
        own = counts[:, inside] @ bulk.measured[inside].astype(float)
        weights = both[:, None] * _ratio(own * (all_cells - own), all_cells)  # those of Mantel and Haenszel
        weights = _ratio(weights, weights.sum(axis=0))
        own_sums = bulk.group_sums[used, group].astype(float)
        dispersion = _ratio(_weighted(weights, variances), _weighted(weights, means))
        sides = _mean(weights, own_sums, own), _mean(weights, totals - own_sums, all_cells - own)
        tables[:4, group] = _contrast(*sides[0], *sides[1], dispersion)
        if min(inside.sum(), (~inside).sum()) > 1:
            per_cell = (both * _ratio(here * there, here + there))[:, None] * counts
            per_cell = _ratio(per_cell, np.where(inside, here[:, None], there[:, None]))
            tables[4, group] = _pvalues(bulk, used, per_cell, means, inside)
    tables[4, np.isnan(tables[2])] = np.nan
    mean, rest, change, noise, pvalue = tables
    using, alike = owner @ members[used].sum(axis=0), owner @ counts.sum(axis=0)
    users = _ratio(using, alike) >= TUNING.hardly_used * _ratio(using.sum() - using, alike.sum() - alike)
    return GroupContrast(mean, rest, change, noise, pvalue, n_cells, _is_private(n_cells, sizes), users)


def _are_strays(few: NDArray, among: float, many: NDArray, of: float, enough: int = TUNING.min_sample_cells) -> NDArray:
    """Tell whether `few` of `among` cells are next to none beside `many` of `of`. More cells need a greater gap."""
    return many * among > np.where(few < enough, *TUNING.rarer) * few * of


def _is_private(members: NDArray, sizes: NDArray) -> bool:
    top, most = members.argmax(), members.max()
    scarce = _are_strays(members.sum() - most + 1, sizes.sum() - sizes[top], most, sizes[top], TUNING.min_cells + 1)
    return bool(scarce and most >= max(TUNING.min_cells, TUNING.private_share * members.sum()))


def _weighted(weights: NDArray, table: NDArray) -> NDArray[np.float64]:
    """Sum populations x genes with a weight for each entry, or for each row."""
    return weights[:, 0] @ table if weights.shape[1] == 1 else np.einsum("pg,pg->g", weights, table)


def _mean(weights: NDArray, sums: NDArray, cells: NDArray) -> tuple[NDArray, NDArray]:
    """Return one side's mean over the populations, and the number of cells that a plain mean would need to match it."""
    per_cell = _ratio(weights, cells)
    return np.maximum(_weighted(per_cell, sums), 0), _ratio(np.ones(1), (weights * per_cell).sum(axis=0))


def _contrast(a: NDArray, n: NDArray, b: NDArray, m: NDArray, dispersion: NDArray) -> NDArray[np.float64]:
    """Return 4 x genes: the means `a` and `b` of `n` and `m` cells, their log ratio and its p-value."""
    added = TUNING.pseudocount + TUNING.pseudocount_cells / np.maximum(np.minimum(n, m), 1)
    # A quasi-Poisson likelihood ratio. A z-test would be misled by one cell with many counts in a small group.
    pooled = _ratio(n * a + m * b, n + m)
    deviance = np.maximum(n * xlogy(a, _ratio(a, pooled)) + m * xlogy(b, _ratio(b, pooled)), 0)
    tables = np.array([a, b, np.log2((a + added) / (b + added)), erfc(np.sqrt(_ratio(deviance, dispersion)))])
    return np.where(np.minimum(n, m) > TUNING.min_cells - 0.01, tables, np.nan)


def _pvalues(bulk: Pseudobulk, used: NDArray, weights: NDArray, means: NDArray, inside: NDArray) -> NDArray[np.float64]:
    """Test a group against the rest with samples as replicates, on the genes that all of them measured.

    A sample's value is its expression less what its own mixture of populations predicts. A logarithm would be biased
    in samples with few cells, and so turn abundance into expression.
    """
    pvalues, counts = np.full(means.shape[1], np.nan), bulk.n_cells[used]
    usable = (counts * (weights > 0)).sum(axis=0) >= TUNING.min_sample_cells
    if min((usable & inside).sum(), (usable & ~inside).sum()) > 1:
        weights = _ratio(weights, weights.sum(axis=0)).astype(np.float32)
        per_cell = _ratio(weights, counts).astype(np.float32)[..., None]
        observed = np.asarray(sum(own * bulk.sums[place] for place, own in zip(used, per_cell, strict=True)))[usable]
        genes = bulk.measured[usable].all(axis=0) & observed.any(axis=0)
        excess = observed[:, genes].astype(float) - weights.T[usable] @ means[:, genes]
        pvalues[genes] = regress(excess, 1.0 * inside[usable], np.ones((len(excess), 1))).pvalue
    return pvalues


def shared_loadings(W: NDArray, V: NDArray, measured: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return genes x factors: the least `W + V_i` among the batches that measured a gene, if it sets the factor apart.

    A gene that loads on every factor, as a ribosomal one does, names none. So a loading counts half where it is
    three times the gene's average, and in full where it is far above that.
    """
    least = W + np.min(V, axis=0, where=measured[..., None], initial=V.max())
    least = least * (measured.sum(axis=0) >= min(2, len(measured)))[:, None]
    return least**2 / np.maximum(least + 3 * least.mean(axis=1, keepdims=True), 1e-30)


def variance_shares(W: NDArray, V: NDArray, A: NDArray, measured: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return 2 x factors: the parts of the fitted sum of squares that each factor carries through W and through V.

    A part is its inner product with the whole fit, so the parts are non-negative and add up to that sum.
    """
    parts = np.zeros((2, W.shape[1]))
    for own, gram, seen in zip(V, A, measured, strict=True):
        shared, specific = W[seen].astype(float), own[seen].astype(float)
        fitted = (shared + specific) @ gram
        parts += [(shared * fitted).sum(axis=0), (specific * fitted).sum(axis=0)]
    return parts
