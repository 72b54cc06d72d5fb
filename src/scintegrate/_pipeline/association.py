"""Testing the factors against columns of `obs`, with samples as the replicates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import BatchKey
from .._annotated.cells import column_of, fitted_cells, labels_of, numbers_of
from .._annotated.checks import listed
from .._annotated.counts import Data
from .._annotated.factors import factor_names, named
from .._annotated.inmf import load_result
from .._numerics.groups import group_chunks
from .._numerics.statistics import Estimate, adjusted, regress
from .._numerics.voting import indicator
from .._warnings import warn
from .design import constant_within, present_batches, samples_of, warn_if_confounded

_MOST_LEVELS = 1000
_Finding = tuple[str | None, int, Estimate]  # a level, the samples that were used, and the result for every factor


@dataclass(frozen=True)
class _Covariate:
    """Each cell's number, or the place of its level. Missing values are NaN."""

    values: NDArray[np.float64]
    levels: pd.Index | None


def associate(
    data: Data, key: str, keys: list[str], sample_key: BatchKey, fixed: list[str], fdr: float, min_cells: int
) -> pd.DataFrame:
    """Return the table of `tl.factor_association`."""
    result = load_result(data, key)
    cells, batches, factors = fitted_cells(result), present_batches(result), factor_names(result.model)
    samples = samples_of(cells, sample_key, batches).codes
    spread = result.H.std(axis=0, dtype=float)
    usage = result.H / np.where(spread > 0, spread, 1).astype(np.float32)
    design = _design(cells, fixed, samples)

    parts = []
    for name in keys:
        covariate = _read(cells, name)
        between, confounded = constant_within(covariate.values, samples), False
        if between and name != result.params["batch_key"]:
            consequence = (
                "A factor that follows it may follow batch effects, and the fit may have put part of its effect in V. "
                "See that part with si.tl.factor_markers(condition_key=...)."
            )
            confounded = warn_if_confounded(name, covariate.values, batches, consequence)
        findings = list(
            _between_samples(usage, covariate, samples, min_cells, design)
            if between
            else _within_samples(usage, covariate, samples, min_cells)
        )
        table = pd.concat(
            pd.DataFrame(
                {"covariate": name, "level": level, "factor": np.arange(len(factors))}
                | {"effect": test.estimate, "pvalue": test.pvalue, "n_samples": n_samples}
            )
            for level, n_samples, test in findings
        )
        table.insert(5, "qvalue", adjusted(table["pvalue"].to_numpy()))
        table.insert(6, "significant", table["qvalue"] <= fdr)
        if untested := [level for level, _, test in findings if np.isnan(test.pvalue).all()]:
            which = "" if covariate.levels is None else f" for {listed(untested)}"
            warn(
                f"obs[{name!r}] has too few samples to be tested{which}, so the p-values are NaN. Cells are not "
                "replicates: pass sample_key with the column of samples"
                + (", and check that adjust_for does not determine it." if fixed else ".")
            )
        parts.append(table.assign(between_samples=between, confounded=confounded))

    table = pd.concat(parts, ignore_index=True)
    table["factor"] = named(table["factor"], factors)
    for name in ("covariate", "level"):
        table[name] = named(*pd.factorize(table[name]))
    return table


def _read(cells: Data, name: str) -> _Covariate:
    dtype = column_of(cells, name).dtype
    if pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_bool_dtype(dtype):
        values = numbers_of(cells, name)
        covariate = _Covariate(np.where(np.isfinite(values), values, np.nan), None)
    else:
        labels = labels_of(cells, name)
        if len(labels.categories) > _MOST_LEVELS:
            raise ValueError(f"obs[{name!r}] has {len(labels.categories)} levels, and the limit is {_MOST_LEVELS}.")
        covariate = _Covariate(np.where(labels.codes < 0, np.nan, labels.codes.astype(float)), labels.categories)
    if constant_within(covariate.values, np.zeros(len(covariate.values), np.int8)):
        raise ValueError(f"obs[{name!r}] has only one value, so there is nothing to compare.")
    return covariate


def _of_samples(covariate: _Covariate, samples: NDArray) -> NDArray[np.float64]:
    return pd.Series(covariate.values).groupby(samples).first().to_numpy()


def _design(cells: Data, names: list[str], samples: NDArray) -> NDArray[np.float64]:
    """Return samples x columns: an intercept, and what is held fixed."""
    columns = [np.ones((samples.max() + 1, 1))]
    for name in names:
        covariate = _read(cells, name)
        values = _of_samples(covariate, samples)[:, None]
        if not constant_within(covariate.values, samples) or np.isnan(values).any():
            raise ValueError(f"adjust_for needs one value in each sample, and obs[{name!r}] has several or none.")
        levels = covariate.levels
        columns.append((values - values.mean()) / values.std() if levels is None else values == np.arange(len(levels)))
    return np.hstack(columns)


def _between_samples(
    usage: NDArray, covariate: _Covariate, samples: NDArray, min_cells: int, design: NDArray
) -> Iterator[_Finding]:
    sizes, values = np.bincount(samples), _of_samples(covariate, samples)
    kept = (sizes >= min_cells) & ~np.isnan(values)
    if not kept.any():
        raise ValueError(f"No sample has min_cells={min_cells} cells. Check sample_key.")
    means = ((indicator(samples, len(sizes)).T @ usage) / sizes[:, None])[kept]
    values, design = values[kept], design[kept]
    if covariate.levels is None:
        terms = {None: (values - values.mean()) / (values.std() or 1)}
    else:
        terms = {level: 1.0 * (values == place) for place, level in enumerate(covariate.levels)}
    for level, term in terms.items():
        # Mean usages are skewed, like the shares of cells behind them, and their roots much less so.
        pvalue = regress(np.sqrt(means), term, design).pvalue
        yield level, len(means), Estimate(regress(means, term, design).estimate, pvalue)


def _within_samples(usage: NDArray, covariate: _Covariate, samples: NDArray, min_cells: int) -> Iterator[_Finding]:
    levels = [None] if covariate.levels is None else list(covariate.levels)
    effects: list[list[NDArray]] = [[] for _ in levels]
    spread = np.nanstd(covariate.values)
    for _, rows in group_chunks(samples, len(samples)):
        rows = rows[~np.isnan(covariate.values[rows])]
        values, own = covariate.values[rows], usage[rows].astype(float)
        if covariate.levels is not None:
            sizes = np.bincount(values.astype(np.intp), minlength=len(levels))
            sums = indicator(values.astype(np.intp), len(levels)).T @ own
            for level in np.flatnonzero(np.minimum(sizes, len(rows) - sizes) >= min_cells):
                rest = (sums.sum(axis=0) - sums[level]) / (len(rows) - sizes[level])
                effects[level].append(sums[level] / sizes[level] - rest)
        elif len(rows) >= min_cells and np.ptp(values):
            centred = (values - values.mean()) / spread
            effects[0].append(centred @ own / (centred @ centred))
    for name, found in zip(levels, effects, strict=True):
        table, nothing = np.reshape(found, (len(found), usage.shape[1])), np.full(usage.shape[1], np.nan)
        test = regress(table, np.ones(len(table)), np.zeros((len(table), 1))) if found else Estimate(nothing, nothing)
        yield name, len(found), test
