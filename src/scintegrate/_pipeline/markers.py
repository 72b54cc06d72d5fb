"""From a fit to the tables of its factors' shared and specific genes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import BatchKey
from .._annotated.cells import embedding_of, fitted_cells, labels_of
from .._annotated.counts import Data
from .._annotated.factors import factor_names, named
from .._annotated.inmf import StoredResult, embedding_key, find_genes, load_result
from .._annotated.model import Model
from .._annotated.transfer import MAX_DENSE_BYTES
from .._inmf.analysis.kinds import TUNING as KIND_TUNING
from .._inmf.analysis.kinds import find_kinds
from .._inmf.analysis.markers import (
    GroupContrast,
    Pseudobulk,
    add_cells,
    compare_groups,
    members_of,
    pseudobulk,
    variance_shares,
)
from .._inmf.analysis.populations import find_populations, fitted_profiles
from .._inmf.liger.centroid import CentroidAlignment
from .._inmf.liger.quantile import QuantileAlignment
from .._numerics.mixing import cross_counts
from .._numerics.statistics import adjusted
from .._numerics.threads import thread_pool
from .design import constant_within, present_batches, samples_of, warn_if_confounded
from .loadings import LoadingsPass

_MITOCHONDRIAL = r"(?:^|_)mt[-:.]|^ENSG00000(?:198(?:888|763|804|712|899|938|840|886|786|695|727)|228253|212907)"
_LEAST_SCORE = 0.1  # in standard deviations; a factor that fits nothing has only rounding errors


@dataclass(frozen=True)
class MarkerOptions:
    """The arguments of `tl.factor_markers` that are stored with its tables."""

    condition_key: str | None = None
    sample_key: BatchKey = None
    label_key: str | None = None
    n_genes: int = 50
    min_log2_fold_change: float = 0.5
    layer: str | None = None


Tables = dict[str, pd.DataFrame]


def find_markers(data: Data, key: str, options: MarkerOptions, n_jobs: int | None = None) -> tuple[Tables, Tables]:
    """Return the tables of `tl.factor_markers` and those of `tl.factor_loadings`, without storing them."""
    result = load_result(data, key)
    model, cells, batches = result.model, fitted_cells(result), present_batches(result)
    groups: NDArray
    names, groups, replicates = batches.names, batches.codes, samples_of(cells, options.sample_key, batches)
    if (condition_key := options.condition_key) is not None:
        conditions = labels_of(cells, condition_key)
        names, groups = conditions.categories, conditions.codes
        if len(names) < 2:
            raise ValueError(f"obs[{condition_key!r}] has only one value, so there is nothing to compare.")
        if len(replicates) > len(batches):
            consequence = "Its genes include batch effects, which the samples of one batch do not replicate."
            warn_if_confounded(condition_key, np.where(groups < 0, np.nan, groups), batches, consequence)
    reading = LoadingsPass(result, key, options.layer, n_jobs)

    labels = None if options.label_key is None else labels_of(cells, options.label_key).codes
    rows = np.flatnonzero(groups >= 0 if labels is None else (groups >= 0) & (labels >= 0))
    if not len(rows):
        raise ValueError(f"No cell has both a value of obs[{condition_key!r}] and one of obs[{options.label_key!r}].")
    present, groups = np.unique(groups[rows], return_inverse=True)
    # A sample that spans groups, as a donor does, is one replicate in each.
    pairs, samples = np.unique(replicates.codes[rows].astype(np.int64) * len(present) + groups, return_inverse=True)
    populations = _populations(result, key, rows, groups, len(pairs), n_jobs) if labels is None else labels[rows]
    bulk = _sum_cells(reading, rows, populations.astype(np.intp), samples, pairs % len(present))
    loadings, members = reading.tables(), members_of(result.H)[rows]
    comparisons = (
        compare_groups(bulk, cross_counts(populations[own], samples[own], bulk.n_cells.shape)) for own in members.T
    )
    tables = _tables(model, loadings["scores"], names[present], comparisons, options)
    kinds = _kinds(result, rows, members, populations, loadings["scores"], labelled=labels is not None)
    tables["summary"].insert(0, "kind", named(*pd.factorize(kinds.astype(object))))
    return tables, loadings


def _kinds(
    result: StoredResult, rows: NDArray, members: NDArray, populations: NDArray, scores: pd.DataFrame, *, labelled: bool
) -> NDArray:
    drawn = np.sort(np.random.default_rng(0).permutation(len(rows))[: KIND_TUNING.cells])
    rows, loadings = rows[drawn], result.model.W + result.model.V.mean(axis=0)
    best = np.argsort(-scores.to_numpy(), axis=0, kind="stable")[: KIND_TUNING.top_genes]
    return find_kinds(
        result.H[rows],
        members[drawn],
        loadings.T @ loadings,
        result.batches.codes[rows],
        populations[drawn],
        None if result.totals is None else result.totals[rows],
        np.asarray(scores.index.astype(str).str.contains(_MITOCHONDRIAL, case=False))[best],
        labelled=labelled,
        logged=result.model.log,
    )


def _populations(
    result: StoredResult, key: str, rows: NDArray, groups: NDArray, n_samples: int, n_jobs: int | None
) -> NDArray:
    model, batches = result.model, result.batches.codes[rows]
    unaligned: NDArray | None = groups
    if isinstance(model.alignment, CentroidAlignment | QuantileAlignment):
        points = fitted_profiles(model, result.H[rows], np.where(result.projected, -1, batches))
        unaligned = np.unique(groups * len(result.batches) + batches, return_inverse=True)[1]
    else:
        points = embedding_of(
            fitted_cells(result), embedding_key(key), rows if len(rows) < len(result.H) else slice(None)
        )
        if constant_within(groups, batches) and "keep" not in result.params:
            unaligned = None
    with thread_pool(n_jobs) as pool:
        return find_populations(points, unaligned, n_samples, pool)


def _sum_cells(
    reading: LoadingsPass, rows: NDArray, populations: NDArray, samples: NDArray, groups: NDArray
) -> Pseudobulk:
    expression, batches = reading.expression, reading.batches
    shape = int(populations.max()) + 1, len(groups), len(expression.counts.genes)
    if 4 * np.prod(shape, dtype=float) > MAX_DENSE_BYTES:
        raise MemoryError(
            f"Summing {shape[2]} genes in {shape[1]} samples for {shape[0]} populations would take over "
            f"{MAX_DENSE_BYTES >> 30} GiB. Pass a coarser sample_key, or an object with fewer genes."
        )
    sums, squares = np.zeros(shape, np.float32), np.zeros(shape[::2])
    places = np.full(len(batches.codes), -1, np.int32)
    places[rows] = np.arange(len(rows))
    for cells, chunk in reading.chunks():
        own = places[cells[kept := np.flatnonzero(places[cells] >= 0)]]
        add_cells(*chunk.take(kept), populations[own], samples[own], sums, squares)
    origins = cross_counts(samples, batches.codes[rows], (len(groups), len(batches))).astype(np.float32)
    measured = origins @ ~expression.measured == 0
    return pseudobulk(cross_counts(populations, samples, shape[:2]), sums, squares, measured, groups)


def _best(scores: NDArray, least: float, count: int) -> NDArray[np.intp]:
    passing = np.flatnonzero(scores > least)
    return passing[np.argsort(-scores[passing], kind="stable")[:count]]


def _tables(
    model: Model, scores: pd.DataFrame, groups: pd.Index, comparisons: Iterable[GroupContrast], options: MarkerOptions
) -> dict[str, pd.DataFrame]:
    genes, n_genes = scores.index, options.n_genes
    present = (columns := find_genes(model, genes)) >= 0
    weights = (model.W + model.V.mean(axis=0))[present] ** 2
    shared, specific, summary = [], [], []
    for factor, found in enumerate(comparisons):
        score = scores.iloc[:, factor].to_numpy() * found.evenness() * (not found.private)
        best = _best(score, _LEAST_SCORE, n_genes)
        shared.append(pd.DataFrame({"factor": factor, "gene": best, "score": score[best]}))

        changes = found.changes_beyond_noise(model.n_comps)
        ranked = [_best(own, options.min_log2_fold_change, n_genes) for own in changes]
        at = np.repeat(np.arange(len(groups)), list(map(len, ranked))), np.concatenate(ranked)
        values = {"log2_fold_change": found.log2_fold_change[at], "mean": found.mean[at], "mean_rest": found.rest[at]}
        values |= {"pvalue": found.pvalue[at], "qvalue": adjusted(found.pvalue)[at]}
        specific.append(pd.DataFrame({"factor": factor, "group": at[0], "gene": at[1], **values}))

        total = found.n_cells.sum()
        top = (found.n_cells.argmax(), found.n_cells.max() / total) if total else (-1, np.nan)
        summary.append((total, found.specificity(columns[present], weights[:, factor]), *top))

    factors = factor_names(model)
    overview = pd.DataFrame(summary, factors, ["n_cells", "specificity", "top_group", "top_share"])
    overview["top_group"] = named(overview["top_group"], groups)
    shares = variance_shares(model.W, model.V, model.A, model.measured) / model.energy.sum()
    overview["variance_shared"], overview["variance_specific"] = shares
    tables = {"summary": overview}
    for name, parts in (("shared", shared), ("specific", specific)):
        table = tables[name] = pd.concat(parts, ignore_index=True)
        table["factor"], table["gene"] = named(table["factor"], factors), named(*pd.factorize(genes[table["gene"]]))
    tables["specific"]["group"] = named(tables["specific"]["group"], groups)
    return tables
