"""The shared and the specific genes of each factor."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import Batches, BatchKey
from .._annotated.cells import fitted_cells, labels_of
from .._annotated.checks import check_count, check_non_negative, listed
from .._annotated.counts import Data, copy_of
from .._annotated.expression import Expression, open_expression
from .._annotated.factors import MARKERS, factor_names, named, store_tables
from .._annotated.inmf import DEFAULT_KEY, find_genes, load_model, load_result
from .._annotated.transfer import MAX_DENSE_BYTES
from .._inmf.analysis.markers import (
    Comparison,
    Pseudobulk,
    add_members,
    compare_groups,
    members_of,
    shared_loadings,
    variance_shares,
)
from .._inmf.model import Model
from .._numerics.statistics import adjusted
from .._numerics.voting import indicator
from ._design import present_batches, samples_of, warn_if_confounded

_N_GENES, _LEAST_CHANGE = 50, 0.5


def factor_markers(
    data: Data,
    *,
    condition_key: str | None = None,
    sample_key: BatchKey = None,
    n_genes: int = _N_GENES,
    min_log2_fold_change: float = _LEAST_CHANGE,
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Find each factor's shared genes, and the genes that are specific to a batch or a condition in its cells.

    Shared genes come from the loadings. Specific genes come from one pass over the counts, so they may be any gene of
    the matrix, and mean the same for both flavors. Read the results with :func:`~scintegrate.get.factor_markers` and
    :func:`~scintegrate.get.factor_summary`.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, in memory or backed.
    condition_key
        An `obs` column that groups the batches or samples. Its groups are compared, in place of the batches. Cells
        without a condition are left out.
    sample_key
        The `obs` column, or columns, of biological replicates, by default the batches. A group is tested only if it
        and the rest each have two.
    n_genes
        The most genes to keep for a factor, and for each group in it.
    min_log2_fold_change
        How much higher than in the rest a specific gene must be.
    layer
        The counts, logged or not. By default, those that were fitted.
    n_jobs
        Threads, by default all cores.
    key
        The `key_added` of the fit.
    copy
        Whether to return a copy, and leave `data` alone.

    Returns
    -------
    `None`, or a copy. Sets these fields:

    `uns["inmf_markers"]["shared"]`
        `factor`, `gene` and `score`, best first.
    `uns["inmf_markers"]["specific"]`
        `factor`, `group`, `gene`, `log2_fold_change`, `mean` and `mean_rest` in counts per 10,000, `pvalue`, `qvalue`.
    `uns["inmf_markers"]["summary"]`
        For each factor: `n_cells`, `specificity`, `top_group`, `top_share`, `variance_shared`, `variance_specific`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_markers(adata)
    >>> list(si.get.factor_markers(adata, 0).columns)
    ['factor', 'gene', 'score']
    """
    check_count("n_genes", n_genes)
    check_non_negative("min_log2_fold_change", min_log2_fold_change)
    data = copy_of(data) if copy else data
    tables = find_markers(data, key, condition_key, sample_key, n_genes, min_log2_fold_change, layer, n_jobs)
    params: dict[str, object] = {
        "condition_key": condition_key,
        "n_genes": n_genes,
        "min_log2_fold_change": min_log2_fold_change,
    }
    params |= {"sample_key": list(sample_key) if isinstance(sample_key, tuple) else sample_key}
    store_tables(data, key, MARKERS, load_model(data, key), tables, params)
    return data if copy else None


def find_markers(
    data: Data,
    key: str,
    condition_key: str | None = None,
    sample_key: BatchKey = None,
    n_genes: int = _N_GENES,
    min_log2_fold_change: float = _LEAST_CHANGE,
    layer: str | None = None,
    n_jobs: int | None = None,
) -> dict[str, pd.DataFrame]:
    """Return the tables of `factor_markers`, without storing them."""
    result = load_result(data, key)
    model, cells, batches = result.model, fitted_cells(result), present_batches(result)
    names, codes, replicates = batches.names, batches.codes, samples_of(cells, sample_key, batches)
    if condition_key is not None:
        conditions = labels_of(cells, condition_key)
        names, codes = conditions.categories, conditions.codes
        if len(names) < 2:
            raise ValueError(f"obs[{condition_key!r}] has only one value, so there is nothing to compare.")
        if len(replicates) > len(batches):
            consequence = "Its genes include batch effects, which the samples of one batch do not replicate."
            warn_if_confounded(condition_key, np.where(codes < 0, np.nan, codes), batches, consequence)

    # A sample that spans groups, as a donor does, is one replicate in each.
    rows = np.flatnonzero(codes >= 0)
    pairs = replicates.codes.astype(np.int64) * len(names) + codes
    kept, places = np.unique(pairs[rows], return_inverse=True)
    samples = np.full(len(codes), -1)
    samples[rows] = places
    expression = open_expression(cells, batches, layer, n_jobs, key)
    if not expression.counts.genes.isin(model.genes).any():
        raise ValueError(
            f"The result {key!r} is stale: none of its genes ({listed(model.genes, 3)}) is in the matrix, so they were "
            "renamed or removed. Run si.tl.inmf again."
        )
    *bulks, everyone = _pseudobulks(expression, batches, members_of(result.H), samples)
    comparisons = (compare_groups(bulk, everyone, kept % len(names), len(names)) for bulk in bulks)
    return _tables(model, expression.counts.genes, names, comparisons, n_genes, min_log2_fold_change)


def _pseudobulks(expression: Expression, batches: Batches, members: NDArray, samples: NDArray) -> list[Pseudobulk]:
    """Return the sums of each factor's cells, and last of all cells."""
    shape = members.shape[1] + 1, int(samples.max()) + 1, len(expression.counts.genes)
    if 4 * np.prod(shape, dtype=float) > MAX_DENSE_BYTES:
        raise MemoryError(
            f"Summing {shape[2]} genes in {shape[1]} samples for {shape[0] - 1} factors would take over "
            f"{MAX_DENSE_BYTES >> 30} GiB. Pass a coarser sample_key, or an object with fewer genes."
        )
    sums = np.zeros(shape, np.float32)
    for cells, chunk in expression.chunks(log=False, rows=np.flatnonzero(samples >= 0)):
        add_members(*chunk, members[cells], samples[cells], sums)
    owners = indicator(samples, shape[1]).T
    measured = (owners @ indicator(batches.codes, len(batches))) @ ~expression.measured == 0
    sums *= measured
    n_cells = np.column_stack([owners @ members, owners.sum(axis=1)]).astype(np.int64)
    return [Pseudobulk(count, table, measured) for count, table in zip(n_cells.T, sums, strict=True)]


def _best(scores: NDArray, least: float, count: int) -> NDArray[np.intp]:
    passing = np.flatnonzero(scores > least)
    return passing[np.argsort(-scores[passing], kind="stable")[:count]]


def _tables(
    model: Model, genes: pd.Index, groups: pd.Index, comparisons: Iterable[Comparison], n_genes: int, least: float
) -> dict[str, pd.DataFrame]:
    columns = find_genes(model, genes)
    present, loadings = columns >= 0, shared_loadings(model.W, model.V, model.measured)
    weights = (model.W + model.V.mean(axis=0))[present] ** 2
    shared, specific, summary = [], [], []
    for factor, found in enumerate(comparisons):
        score = loadings[:, factor] * np.where(present, found.evenness()[columns], 1) * (not found.private)
        best = _best(score, 0, n_genes)
        shared.append(pd.DataFrame({"factor": factor, "gene": best, "score": score[best]}))

        ranked = [_best(changes, least, n_genes) for changes in found.log2_fold_change]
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
    for name, parts, names in (("shared", shared, model.genes), ("specific", specific, genes)):
        table = tables[name] = pd.concat(parts, ignore_index=True)
        table["factor"], table["gene"] = named(table["factor"], factors), named(*pd.factorize(names[table["gene"]]))
    tables["specific"]["group"] = named(tables["specific"]["group"], groups)
    return tables
