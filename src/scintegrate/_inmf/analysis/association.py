"""Testing usage against a covariate, with samples or donors as the replicates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.statistics import Estimate, regress
from ..._numerics.voting import indicator

Finding = tuple[int, Estimate]
"""For one level: the replicates that were used, and the result for every factor."""


@dataclass(frozen=True)
class Covariate:
    """Each cell's number, or the place of its level. Missing values are NaN."""

    values: NDArray[np.float64]
    n_levels: int
    """0 for a quantity."""

    def take(self, rows: NDArray) -> "Covariate":
        """Return these cells' values."""
        return replace(self, values=self.values[rows])

    def columns(self) -> NDArray[np.float64]:
        """Return an indicator of each level, or the quantity in standard deviations."""
        values = self.values[:, None]
        if self.n_levels:
            return 1.0 * (values == np.arange(self.n_levels))
        return (values - values.mean()) / (values.std() or 1)


def combinations(*columns: NDArray) -> NDArray[np.intp]:
    """Give a number to each combination of values that occurs."""
    codes = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        values, places = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + places, return_inverse=True)[1]
    return codes


def group_means(values: NDArray, groups: NDArray) -> NDArray[np.float64]:
    """Return groups x columns, for groups that are numbered without gaps."""
    sizes = np.bincount(groups)
    return np.asarray((indicator(groups, len(sizes)).T @ values) / sizes[:, None])


def without_covariates(
    usage: NDArray, fixed: Sequence[Covariate], tested: Covariate, samples: NDArray
) -> NDArray[np.float32]:
    """Return the usage at the mean of covariates of cells.

    Slopes are learnt within samples and with the tested covariate held fixed, so they take none of its effect.
    """
    columns = np.hstack([each.columns() for each in fixed])
    groups = combinations(samples, tested.values * bool(tested.n_levels))
    design = columns if tested.n_levels else np.hstack([columns, tested.columns()])
    design = (design - group_means(design, groups)[groups]).astype(np.float32)
    slopes = np.linalg.lstsq(design.T @ design, design.T @ usage, rcond=1e-5)[0][: columns.shape[1]]
    return np.asarray(usage - (columns - columns.mean(axis=0)).astype(np.float32) @ slopes)


def between_samples(
    usage: NDArray, tested: Covariate, samples: NDArray, fixed: Sequence[Covariate], min_cells: int
) -> Iterator[Finding]:
    """Regress the samples' mean usages on a covariate that has one value in each, as those in `fixed` do."""
    _, first, sizes = np.unique(samples, return_index=True, return_counts=True)
    if not (kept := sizes >= min_cells).any():
        yield from [_nothing(usage)] * (tested.n_levels or 1)
        return
    means, first = group_means(usage, samples)[kept], first[kept]
    design = np.hstack([np.ones((len(first), 1)), *(each.take(first).columns() for each in fixed)])
    for term in tested.take(first).columns().T:
        # Mean usages are skewed, like the shares of cells behind them, and their roots much less so.
        pvalue = regress(np.sqrt(means.clip(0)), term, design).pvalue
        yield len(means), regress(means, term, design)._replace(pvalue=pvalue)


def within_samples(
    usage: NDArray, tested: Covariate, samples: NDArray, donors: NDArray, min_cells: int
) -> Iterator[Finding]:
    """Measure a covariate's effect in each sample, and test the donors' means of those against zero."""
    effects: list[dict[int, list[NDArray]]] = [{} for _ in range(tested.n_levels or 1)]
    spread = tested.values.std()
    for _, rows in group_chunks(samples, len(samples)):
        values, own, donor = tested.values[rows], usage[rows].astype(float), donors[rows[0]]
        if tested.n_levels:
            sizes = np.bincount(values.astype(np.intp), minlength=tested.n_levels)
            sums = indicator(values.astype(np.intp), tested.n_levels).T @ own
            for level in np.flatnonzero(np.minimum(sizes, len(rows) - sizes) >= min_cells):
                rest = (sums.sum(axis=0) - sums[level]) / (len(rows) - sizes[level])
                effects[level].setdefault(donor, []).append(sums[level] / sizes[level] - rest)
        elif len(rows) >= min_cells and np.ptp(values):
            centred = (values - values.mean()) / spread
            effects[0].setdefault(donor, []).append(centred @ own / (centred @ centred))
    for found in effects:
        table = np.array([np.mean(own, axis=0) for own in found.values()])
        yield (len(table), regress(table, np.ones(len(table)), np.zeros((len(table), 1)))) if found else _nothing(usage)


def _nothing(usage: NDArray) -> Finding:
    return 0, Estimate.untested(np.full(usage.shape[1], np.nan))
