"""One page about an integration, to send to a colleague."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .. import get
from .._annotated.cells import embedding_of, fitted_cells, labels_of
from .._annotated.counts import Data
from .._annotated.inmf import StoredResult, embedding_key, load_result
from .._numerics.sampling import stratified_sample
from .._numerics.threads import thread_pool
from .._numerics.umap_layout import umap_layout
from .._pipeline.fitted_values import unintegrated
from .._pipeline.overview import cluster_markers, cluster_programs, clusters_and_layout
from .._pipeline.scoring import Scored, find_fit, mixing_table
from ..io._replace import check_target, replacing
from ._canvas import FONT, colors_of, legend, legend_width, text
from ._page import bullets, element, page, picture, table
from ._report_text import CELLS_BEFORE, COLUMNS, cautions, left_apart, methods
from ._scatter import basis_key, scatter_labels

_CELLS_SCORED, _LAID_OUT_BEFORE = 20_000, 4000
_MARKERS, _PROGRAMS, _GENES_OF_A_PROGRAM = 8, 2, 4


def report(
    data: Data,
    path: str | os.PathLike[str],
    *,
    label_key: str | None = None,
    groupby: str | None = None,
    basis: str | None = None,
    title: str = "Integration report",
    warnings: Sequence[str] = (),
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str | None = None,
) -> None:
    """Write one web page about an integration, which needs no other file and no network.

    It shows the cells before and after, how each cluster's batches mix, what was left apart, each cluster's markers and
    programs, the warnings, and a paragraph of methods. It names batches and genes, but no cells.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, in memory or backed. It is not changed.
    path
        Ends in `.html`.
    label_key
        An `obs` column of cell types, which is drawn too and names the clusters.
    groupby, basis
        An `obs` column of clusters, and an `obsm` key of a layout. By default they are those that
        :func:`~scintegrate.tl.cluster` and :func:`~scintegrate.tl.layout` made of this embedding, or else new ones.
    title
        The page's heading.
    warnings
        Messages to show beside those that the result itself gives.
    layer, n_jobs
        As in :func:`~scintegrate.get.corrected`.
    key
        The `key_added` of the fit, by default `"inmf"` or the only one.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(300)
    >>> si.tl.inmf(adata, "batch")
    >>> si.pl.report(adata, "report.html", label_key="cell_type")
    """
    check_report(path)
    key, _ = find_fit(data, key, None, [])
    result = load_result(data, key)
    data, batches, rng = fitted_cells(result), result.batches, np.random.default_rng(0)
    labels = None if label_key is None else labels_of(data, label_key)
    points = embedding_of(data, embedding_key(key))
    with thread_pool(n_jobs) as pool:
        clusters, after = clusters_and_layout(
            data, points, groupby, basis and basis_key(result.objects[0], basis), pool
        )
        scored = Scored(batches, clusters, stratified_sample(clusters.codes, batches.codes, _CELLS_SCORED, rng))
        mixing = mixing_table(points[scored.rows], scored, pool)
        rows = stratified_sample(clusters.codes.astype(np.intp) + 1, batches.codes, CELLS_BEFORE, rng)
        before = unintegrated(data, batches, rows, None, layer, n_jobs, key)
        before = umap_layout(before, _LAID_OUT_BEFORE, rng, pool)
    colorings = {"batch": (result.params["batch_key"], pd.Categorical.from_codes(batches.codes, batches.names))}
    colorings |= {"cluster": (groupby or "cluster", clusters)} | (
        {} if labels is None else {"label": (label_key, labels)}
    )

    summary = _mixing_columns(mixing, scored, labels)
    summary["markers"] = list(map(", ".join, cluster_markers(data, result, clusters, _MARKERS, layer, n_jobs, key)))
    names = [f"{name}: {' '.join(map(str, genes))}" for name, genes in _program_genes(data, key, result)]
    summary["programs"] = [
        "\n".join(names[each] for each in own) for own in cluster_programs(result.H, clusters, _PROGRAMS)
    ]
    sizes = f"{len(points):,} cells in {len(np.unique(batches.codes))} batches, and {len(summary)} clusters."
    parts = [
        element("p", sizes),
        element("h2", "Warnings"),
        bullets(dict.fromkeys([*warnings, *cautions(result)]) or ["None."]),
        element("h2", "Before and after"),
        *(
            picture(_pair(data, *each, before, rows, after, name == "cluster"), f"Cells by {name}")
            for name, each in colorings.items()
        ),
        element("h2", "Left apart"),
        bullets(list(left_apart(mixing, scored)) or ["Nothing: the batches share every cluster, and mix in it."]),
        element("h2", "Clusters"),
        element("p", COLUMNS),
        table(summary),
        element("h2", "Methods"),
        element("p", methods(data, result, points, groupby, basis)),
    ]
    with replacing(path) as new:
        new.write_text(page(title, parts), encoding="utf-8")


def check_report(path: str | os.PathLike[str]) -> None:
    """Refuse a place that a report cannot take, before any work is done."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report's name must end in .html, but is {os.fspath(path)!r}.")
    check_target(path)


def _program_genes(data: Data, key: str, result: StoredResult) -> list[tuple[str, list[str]]]:
    genes = get.factor_gene_sets(data, _GENES_OF_A_PROGRAM, key=key)
    return [(name, genes.get(name, [])) for name in get.factors(result.model).index]


def _pair(
    data: Data, title: Any, labels: pd.Categorical, before: NDArray, rows: NDArray, after: NDArray, numbered: bool
) -> Figure:
    figure = Figure((8.4 + legend_width(list(labels.categories)), 4.2), layout="constrained")
    axes, colors = figure.subplots(1, 2), colors_of(data, title, labels.categories)
    for ax, name, xy, codes in zip(
        axes, ("Before", "After"), (before, after), (labels.codes[rows], labels.codes), strict=True
    ):
        scatter_labels(ax, xy, "UMAP", codes, colors)
        ax.set_title(name)
    for code, name in enumerate(labels.categories if numbered else ()):
        centre, box = np.median(after[labels.codes == code], axis=0), {"color": "white", "alpha": 0.7, "pad": 1}
        axes[1].text(*centre, text(name), fontsize=FONT, ha="center", va="center", bbox=box)
    legend(axes[1], title, list(labels.categories), colors)
    return figure


def _mixing_columns(mixing: pd.DataFrame, scored: Scored, labels: pd.Categorical | None) -> pd.DataFrame:
    def leading(counts: NDArray, names: pd.Index) -> list[str]:
        return [f"{names[own.argmax()]} ({own.max() / own.sum():.0%})" if own.any() else "" for own in counts]

    columns: dict[str, Any] = {"cluster": mixing.index, "cells": [f"{count:,}" for count in mixing["n_cells"]]}
    if labels is not None:
        counts = pd.crosstab(scored.labels, labels, dropna=False).reindex(index=mixing.index, columns=labels.categories)
        columns["main label"] = leading(counts.to_numpy(), labels.categories)
    columns["main batch"] = leading(scored.composition(), scored.batches.names)
    columns["mixing"] = ["" if np.isnan(score) else f"{score:.2f}" for score in mixing["mixing"]]
    return pd.DataFrame(columns)
