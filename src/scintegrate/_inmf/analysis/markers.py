"""Reading a factor: the genes that all groups of cells share in it, and those that one group adds.

V alone cannot say what a group adds. The penalty shrinks it, a scale for each batch hides part of the difference, and
it knows only the selected genes. So groups are compared by the mean expression of the factor's cells.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.jit import kernel
from ..._numerics.statistics import regress

LEAST_CELLS = 20
_LEAST_CELLS_OF_A_SAMPLE = 5
_PRIVATE_SHARE, _SCARCE, _VERY_SCARCE = 0.8, 5, 50
_LOW_QUANTILE = 0.1
# Means are in counts per 10,000. What is added before a ratio grows as the cells get few, and their mean noisy.
_PSEUDOCOUNT, _PSEUDOCOUNT_CELLS = 1.0, 50


def members_of(H: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return cells x factors: a factor's cells rise above its background by at least half of what its users do.

    Each factor is judged alone, since one that every cell uses heavily would otherwise claim them all. The users' level
    is the mean weighted by the square, which finds them however few they are.
    """
    members = np.zeros(H.shape, bool)
    for factor, usage in enumerate(H.T):
        excess = np.maximum(usage - np.quantile(usage, _LOW_QUANTILE), 0, dtype=float)
        members[:, factor] = 2 * excess * (excess @ excess) > excess**2 @ excess
    return members


@kernel
def add_members(
    indptr: NDArray, genes: NDArray, values: NDArray, members: NDArray, samples: NDArray, sums: NDArray
) -> None:
    """Add each cell's values to `sums[factor, sample]` for its factors, and to the last table whatever they are."""
    n_comps = members.shape[1]
    for cell in range(len(samples)):
        for factor in range(n_comps + 1):
            if factor == n_comps or members[cell, factor]:
                total = sums[factor, samples[cell]]
                for position in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                    total[np.uint32(genes[position])] += values[position]


@dataclass(frozen=True)
class Pseudobulk:
    """Some cells of each sample: their number, and their sums of each gene, with which genes the sample measured."""

    n_cells: NDArray[np.int64]
    sums: NDArray[np.float32]
    measured: NDArray[np.bool_]

    def rescaled(self) -> "Pseudobulk":
        """Give all samples one total on the genes that they all measured, so that panels can be compared."""
        totals = self.sums[:, self.measured.all(axis=0)].sum(axis=1, dtype=float)
        if self.measured.all() or not totals.any():
            return self
        factors = np.divide(self.n_cells, totals, out=np.ones(len(totals)), where=totals > 0)
        factors *= totals.sum() / self.n_cells.sum()
        return Pseudobulk(self.n_cells, (self.sums * self.measured * factors[:, None]).astype("f4"), self.measured)

    def pooled(self, groups: NDArray[np.integer], n_groups: int) -> tuple[NDArray, NDArray]:
        """Return groups x genes: the sums, and the cells behind each."""
        owner = (groups == np.arange(n_groups)[:, None]).astype(np.float32)
        return (owner @ self.sums).astype(float), (owner * self.n_cells.astype(np.float32)) @ self.measured


@dataclass(frozen=True)
class Comparison:
    """One factor's groups, each against the rest. The tables are groups x genes, with NaN for too few cells."""

    mean: NDArray[np.float64]
    rest: NDArray[np.float64]
    log2_fold_change: NDArray[np.float64]
    pvalue: NDArray[np.float64]
    n_cells: NDArray[np.int64]
    private: bool

    def evenness(self) -> NDArray[np.float64]:
        """Return each gene's level in the groups where it is lowest, over its average level."""
        levels = self.mean + _PSEUDOCOUNT / 10
        known = np.maximum(np.isfinite(levels).sum(axis=0), 1)
        low = np.take_along_axis(np.sort(levels, axis=0), (_LOW_QUANTILE * known).astype(int)[None], axis=0)[0]
        return np.nan_to_num(low * known / np.nansum(levels, axis=0), nan=1)

    def specificity(self, columns: NDArray[np.intp], weights: NDArray) -> float:
        """Return the mean of `|a - b| / (a + b)` between a group and the rest, over these genes and all cells."""
        if self.private:
            return 1.0
        gaps = np.tanh(np.abs(self.log2_fold_change[:, columns]) * np.log(2) / 2)
        weights = np.outer(self.n_cells, weights) * np.isfinite(gaps)
        return float(np.nansum(gaps * weights) / weights.sum()) if weights.any() else np.nan


def compare_groups(own: Pseudobulk, everyone: Pseudobulk, groups: NDArray[np.integer], n_groups: int) -> Comparison:
    """Compare the groups of samples in one factor's cells.

    A factor whose cells are nearly all in one group is private to it. They are compared with all the others' cells.
    """
    n_cells = np.bincount(groups, own.n_cells, n_groups).astype(np.int64)
    top = int(n_cells.argmax())
    private = _is_private(n_cells, np.bincount(groups, everyone.n_cells, n_groups), top)
    if private:
        inside = groups == top
        own = Pseudobulk(
            np.where(inside, own.n_cells, everyone.n_cells),
            np.where(inside[:, None], own.sums, everyone.sums),
            own.measured,
        )
    own = own.rescaled()
    sums, cells = own.pooled(groups, n_groups)
    rest_sums, rest_cells = sums.sum(axis=0) - sums, cells.sum(axis=0) - cells
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where((cells >= LEAST_CELLS) & (n_cells >= LEAST_CELLS)[:, None], sums / cells, np.nan)
        rest = np.where(rest_cells >= LEAST_CELLS, rest_sums / rest_cells, np.nan)
        added = _PSEUDOCOUNT + _PSEUDOCOUNT_CELLS / np.minimum(cells, rest_cells)
        change = np.log2((mean + added) / (rest + added))
    pvalue = np.where(np.isnan(change), np.nan, _pvalues(own, groups, n_groups))
    return Comparison(mean, rest, change, pvalue, n_cells, private)


def _is_private(members: NDArray, sizes: NDArray, top: int) -> bool:
    others, elsewhere = members.sum() - members[top], sizes.sum() - sizes[top]
    # By rates, since a small group has few cells of any factor. Enough cells to compare need stronger evidence.
    enrichment = members[top] / max(sizes[top], 1) * elsewhere / (others + 1)
    scarce = enrichment > (_SCARCE if others < LEAST_CELLS else _VERY_SCARCE)
    return bool(scarce and members[top] >= max(LEAST_CELLS, _PRIVATE_SHARE * members.sum()))


def _pvalues(own: Pseudobulk, groups: NDArray[np.integer], n_groups: int) -> NDArray[np.float64]:
    """Test each group against the rest with samples as replicates, on the genes that all of them measured."""
    pvalues = np.full((n_groups, own.sums.shape[1]), np.nan)
    usable = own.n_cells >= _LEAST_CELLS_OF_A_SAMPLE
    if len(replicated := np.flatnonzero(np.bincount(groups[usable], minlength=n_groups) > 1)):
        genes = own.measured[usable].all(axis=0) & own.sums[usable].any(axis=0)
        values = np.log1p(own.sums[np.ix_(usable, genes)] / own.n_cells[usable, None])
        for group in replicated:
            pvalues[group, genes] = regress(values, 1.0 * (groups[usable] == group), np.ones((len(values), 1))).pvalue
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
