"""From columns of `obs` to the table of their associations with the factors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import BatchKey, key_list
from .._annotated.cells import batches_of, column_of, fitted_cells, labels_of, numbers_of
from .._annotated.checks import listed
from .._annotated.counts import Data
from .._annotated.factors import factor_names, named
from .._annotated.inmf import load_result
from .._inmf.analysis.association import (
    Covariate,
    Finding,
    between_samples,
    combinations,
    within_samples,
    without_covariates,
)
from .._numerics.groups import group_chunks
from .._numerics.statistics import adjusted
from .._warnings import warn
from .design import constant_within, present_batches, samples_of, warn_if_confounded

_MOST_LEVELS = 1000
_CONFOUNDED = (
    "A factor that follows it may follow batch effects, and the fit may have removed part of its effect with them. "
    "si.tl.factor_markers(condition_key=...) compares the genes themselves."
)


@dataclass(frozen=True)
class Comparison:
    """The arguments of `tl.factor_association` that are stored with its table."""

    sample_key: BatchKey
    pair_key: str | None
    label_key: str | None
    adjust_for: list[str] | None
    fdr: float
    min_cells: int


@dataclass(frozen=True)
class _Observations:
    """Each cell's usage, sample and donor, and what is held fixed."""

    usage: NDArray[np.float32]
    samples: NDArray[np.intp]
    donors: Covariate | None
    of_samples: list[Covariate]
    of_cells: list[Covariate]

    def test(self, tested: Covariate, rows: NDArray[np.intp], min_cells: int, *, between: bool) -> Iterator[Finding]:
        """Yield the finding for each level, from these cells."""
        usage, tested, samples = self.usage[rows], tested.take(rows), combinations(self.samples[rows])
        if self.of_cells:
            usage = without_covariates(usage, [each.take(rows) for each in self.of_cells], tested, samples)
        if not between:
            donors = samples if self.donors is None else self.donors.values[rows]
            return within_samples(usage, tested, samples, donors, min_cells)
        fixed = [each.take(rows) for each in self.of_samples]
        if self.donors is not None:  # a donor's like samples are no replicates of its response
            fixed.append(self.donors.take(rows))
            samples = combinations(tested.values, *(each.values for each in fixed))
        return between_samples(usage, tested, samples, fixed, min_cells)


def associate(data: Data, key: str, keys: list[str], options: Comparison) -> pd.DataFrame:
    """Return the table of `tl.factor_association`."""
    result = load_result(data, key)
    objects, batches = fitted_cells(result), present_batches(result)
    cells = _read_cells(objects, result.H, samples_of(objects, options.sample_key, batches).codes, options)
    labels = None if options.label_key is None else labels_of(objects, options.label_key)
    strata = np.zeros(len(result.H), np.int8) if labels is None else labels.codes

    parts = []
    for name in keys:
        tested, levels = _read(objects, name)
        between, confounded = constant_within(tested.values, cells.samples), False
        _check_testable(name, tested, cells, options)
        # A fit keeps a condition only if batches replicate it.
        if between and name not in [result.params["batch_key"], *key_list(result.params.get("keep"))]:
            confounded = warn_if_confounded(name, tested.values, batches, _CONFOUNDED)
        known = np.flatnonzero(~np.isnan(tested.values) & (strata >= 0))
        if not len(known):
            raise ValueError(f"No cell has both a value of obs[{name!r}] and one of obs[{options.label_key!r}].")
        table = pd.concat(
            _rows(finding, covariate=name, label=label, level=level)
            for label, rows in group_chunks(strata[known], len(known))
            for level, finding in zip(
                levels, cells.test(tested, known[rows], options.min_cells, between=between), strict=True
            )
        )
        if between and not table["n_samples"].any():
            raise ValueError(f"No sample has min_cells={options.min_cells} cells. Check sample_key.")
        table.insert(table.shape[1] - 1, "qvalue", adjusted(table["pvalue"].to_numpy()))
        table.insert(table.shape[1] - 1, "significant", table["qvalue"] <= options.fdr)
        _warn_if_untested(name, table, levels, options)
        parts.append(table.assign(between_samples=between, confounded=confounded))

    table = pd.concat(parts, ignore_index=True)
    table["factor"] = named(table["factor"], factor_names(result.model))
    for name in ("covariate", "level"):
        table[name] = named(*pd.factorize(table[name]))
    if labels is None:
        return table.drop(columns="label")
    return table.assign(label=named(table["label"], labels.categories))


def _rows(finding: Finding, **names: object) -> pd.DataFrame:
    n_samples, (effect, pvalue, margin) = finding
    values = {"effect": effect, "ci_low": effect - margin, "ci_high": effect + margin, "pvalue": pvalue}
    return pd.DataFrame({**names, "factor": np.arange(len(effect)), **values, "n_samples": n_samples})


def _read(objects: Data, name: str) -> tuple[Covariate, list[str | None]]:
    """Return a column, and its levels: None alone for a quantity."""
    dtype = column_of(objects, name).dtype
    if pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_bool_dtype(dtype):
        values, levels = numbers_of(objects, name), []
        values = np.where(np.isfinite(values), values, np.nan)
    else:
        labels = labels_of(objects, name)
        values, levels = np.where(labels.codes < 0, np.nan, labels.codes.astype(float)), list(labels.categories)
        if len(levels) > _MOST_LEVELS:
            raise ValueError(f"obs[{name!r}] has {len(levels)} levels, and the limit is {_MOST_LEVELS}.")
    if constant_within(values, np.zeros(len(values), np.int8)):
        raise ValueError(f"obs[{name!r}] has only one value, so there is nothing to compare.")
    return Covariate(values, len(levels)), levels or [None]


def _read_cells(objects: Data, usage: NDArray[np.float32], samples: NDArray, options: Comparison) -> _Observations:
    donors = None
    if options.pair_key is not None:
        pairs = batches_of(objects, options.pair_key)
        donors, samples = Covariate(pairs.codes.astype(float), len(pairs)), combinations(samples, pairs.codes)
    of_samples: list[Covariate] = []
    of_cells: list[Covariate] = []
    for name in options.adjust_for or []:
        covariate = _read(objects, name)[0]
        if constant_within(covariate.values, samples):
            covariate = Covariate(
                pd.Series(covariate.values).groupby(samples).transform("first").to_numpy(), covariate.n_levels
            )
        if np.isnan(covariate.values).any():
            raise ValueError(f"adjust_for names obs[{name!r}], which has missing values. Fill them in, or drop those.")
        (of_samples if constant_within(covariate.values, samples) else of_cells).append(covariate)
    return _Observations(usage, samples, donors, of_samples, of_cells)


def _check_testable(name: str, tested: Covariate, cells: _Observations, options: Comparison) -> None:
    if name == options.label_key:
        raise ValueError(f"obs[{name!r}] cannot be tested within its own labels. Test it in a call without label_key.")
    if cells.donors is not None and constant_within(tested.values, cells.donors.values.astype(np.intp)):
        raise ValueError(
            f"obs[{name!r}] is not paired: no obs[{options.pair_key!r}] has two of its values. Test it in a call with "
            f"sample_key={options.pair_key!r} and without pair_key."
        )


def _warn_if_untested(name: str, table: pd.DataFrame, levels: list[str | None], options: Comparison) -> None:
    """Warn of levels without any test. That a rare cell type has none is usual, and shows in the table."""
    tested = set(table["level"][table["pvalue"].notna()])
    if untested := [level for level in levels if level not in tested]:
        which = "" if levels == [None] else f" for {listed(untested)}"
        warn(
            f"obs[{name!r}] has too few samples to be tested{which}, so the p-values are NaN. Cells are not "
            "replicates: pass sample_key with the column of samples"
            + (", and check that adjust_for does not determine it." if options.adjust_for else ".")
        )
