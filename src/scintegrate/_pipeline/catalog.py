"""Scoring a fixed catalogue of programs in some cells, and comparing two catalogues."""

import logging
import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._annotated.catalog import by_program, read_catalog
from .._annotated.checks import listed
from .._annotated.counts import Counts
from .._annotated.factors import LOADINGS, current_tables, factor_names
from .._annotated.inmf import load_model
from .._inmf.analysis.catalog import are_expression, as_factors, signatures
from .._inmf.preprocess.scaling import gain_of, pooled_deviation
from .._inmf.solve.problem import Factors
from .._inmf.solve.solution import no_rescaling
from .._inmf.stages import Factorised, Scaled
from .._warnings import warn
from .expression import TARGET_SUM
from .options import Options
from .read import open_input

logger = logging.getLogger("scintegrate")
_LEAST_COVERAGE = 0.5
_LEAST_GENES, _SHOWN_GENES = 20, 5


class Scores(NamedTuple):
    """Cells x programs, and what was decided on the way."""

    usage: pd.DataFrame
    params: dict[str, Any]


def score_catalog(counts: Counts, table: pd.DataFrame, units: str | None, options: Options) -> Scores:
    """Solve each cell's usage of fixed programs, on its counts per 10,000 in each gene's standard deviations."""
    table = by_program(table, counts.genes)
    columns = np.flatnonzero(counts.genes.isin(table.columns))
    if (genes := counts.genes[columns]).has_duplicates:
        raise ValueError(
            f"Genes are matched by name, but the data repeats {listed(genes[genes.duplicated()].unique())}. "
            "Call .var_names_make_unique()."
        )
    if len(empty := table.index[~(table[genes] > 0).any(axis=1)]):
        raise ValueError(f"The programs {listed(empty)} have no positive entry for any gene of the data. Drop them.")
    weights = table.clip(lower=0) ** 2
    coverage = weights[genes].sum(axis=1) / weights.sum(axis=1)
    if len(poor := coverage.index[coverage < _LEAST_COVERAGE]):
        warn(f"The data lack the genes that carry most of the programs {listed(poor)}, so their usage is unreliable.")

    with open_input(counts, options, len(columns), len(table) + 1, 0) as source:
        cells, moments = source.cells(columns, TARGET_SUM, log=False)
        reader, measured = source.reader, source.counts.measured[:, columns]
        assays, shared = np.zeros(len(measured), np.int64), measured.any(axis=0)
        scale = pooled_deviation(moments, measured, assays, 0).astype(np.float32)
        gain, programs = gain_of(scale[0]), table[genes].to_numpy().T
        average = gain * (moments.sums * measured).sum(axis=0) / (moments.n_cells @ measured).clip(1)
        programs = programs * (gain > 0)[:, None]
        units = units or ("expression" if are_expression(programs, gain, average) else "scaled")
        logger.info("Taking the programs for %r values, on %d genes.", units, len(genes))
        W = as_factors(programs * gain[:, None] if units == "expression" else programs, average)
        scaled = Scaled(cells, reader.batches, assays, measured, shared, moments, scale, reader.pool, reader.release)
        problem = scaled.problem(W.shape[1], np.zeros(len(measured), np.float32))
        usage, _ = Factorised(
            scaled, problem, Factors.of_shared(W, len(measured)), no_rescaling(W.shape[1]), False
        ).collect()
    usage /= usage.sum(axis=1, keepdims=True).clip(1e-30)
    params = {"units": units, "n_genes": len(genes), "coverage": coverage.to_numpy()}
    return Scores(pd.DataFrame(usage[:, : len(table)], columns=table.index), params)


def programs_of(source: Any, key: str) -> pd.DataFrame:
    """Return a fit's programs x genes, from all genes' scores if it has them, or else a table as it is."""
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        return read_catalog(source)
    model, stored = load_model(source, key), current_tables(source, key, LOADINGS)
    fitted = pd.DataFrame(model.W[model.shared].T, factor_names(model), model.genes[model.shared])
    table = fitted if stored is None else stored["scores"].T
    return table.loc[:, ~table.columns.duplicated(keep=False)]


def match_programs(first: pd.DataFrame, second: pd.DataFrame, min_correlation: float) -> pd.DataFrame:
    """Return the table of `tl.compare_programs`."""
    first = by_program(first, max(second.axes, key=len))
    second = by_program(second, first.columns)
    genes = first.columns[first.columns.isin(second.columns)]
    if len(genes) < _LEAST_GENES:
        raise ValueError(f"The two sets of programs share {len(genes)} genes, and a comparison needs {_LEAST_GENES}.")
    own, other = (signatures(table[genes].to_numpy(float)) for table in (first, second))
    correlations, places = own @ other.T, np.arange(len(first))
    best = correlations.argmax(axis=1)
    agreement = np.minimum(own, other[best])
    tops = np.argsort(-agreement, kind="stable")[:, :_SHOWN_GENES]
    mutual, correlation = correlations.argmax(axis=0)[best] == places, correlations[places, best].clip(-1, 1)
    columns = {
        "match": second.index[best],
        "correlation": correlation,
        "recurs": mutual & (correlation >= min_correlation),
        "top_genes": [", ".join(genes[top[row[top] > 0]]) for row, top in zip(agreement, tops, strict=True)],
    }
    return pd.DataFrame(columns, first.index.rename("program"))
