"""Plots of factors."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._annotated.cells import embedding_of, fitted_cells, has_embedding, labels_of
from .._annotated.checks import check_count
from .._annotated.counts import Data
from .._annotated.factors import MARKERS, factor_names, find_factor, has_tables, load_tables, long_names, top_genes
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_model, load_result
from .._inmf.model import Model
from .._numerics.voting import indicator
from .._pipeline.markers import MarkerOptions, find_markers
from ._canvas import (
    BLUE,
    FONT,
    GREY,
    ORANGE,
    Drawn,
    colorbar,
    finish,
    heatmap,
    inches,
    name_ticks,
    palette,
    panels,
    text,
)
from ._scatter import basis_key, drawing_order, lay_out, scatter

_LAID_OUT_CELLS = 5000


def axis_names(model: Model) -> pd.Index:
    """Return the factors' numbers with their top genes, short enough for an axis."""
    return pd.Index([f"{place}: {genes or 'unused'}" for place, genes in enumerate(top_genes(model))], name="factor")


def title_of(name: str) -> str:
    """Return a factor's long name as literal text."""
    return ", ".join(map(text, name.split(", ")))


def _markers(data: Data, key: str, n_genes: int = 1) -> Any:
    stored = has_tables(data, key, MARKERS)
    return load_tables(data, key, MARKERS) if stored else find_markers(data, key, MarkerOptions(n_genes=n_genes))[0]


def factor(
    data: Data,
    factor: int | str,
    *,
    basis: str | None = None,
    n_genes: int = 12,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw one factor: its usage on an embedding, its shared genes and its specific genes.

    The genes are those stored by :func:`~scintegrate.tl.factor_markers`. Without them, each call reads the counts.
    A factor without shared genes shows its largest loadings, and one without specific genes its usage in each batch.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`.
    factor
        Its number, from 0, or its name.
    basis
        An `obsm` key, whose first two columns are drawn. The default is `"X_umap"`, or where that is absent a UMAP of
        up to 5,000 cells, made for this call.
    n_genes
        The most genes in each list.
    key
        The `key_added` of the fit.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> figure = si.pl.factor(adata, 3, basis="X_inmf", return_fig=True)
    """
    check_count("n_genes", n_genes)
    result = load_result(data, key)
    cells, place = fitted_cells(result), find_factor(result.model, factor)
    name, tables = factor_names(result.model)[place], _markers(data, key, n_genes)
    shared, specific = (tables[kind][tables[kind]["factor"] == name] for kind in ("shared", "specific"))
    shared, title, unit = shared.head(n_genes), "Shared genes", "score"
    if shared.empty:
        summary = tables["summary"].loc[name]
        loadings = pd.Series(result.model.W[:, place] + result.model.V[..., place].mean(axis=0), result.model.genes)
        shared = loadings.nlargest(n_genes).rename_axis("gene").reset_index(name="score")
        title = f"Private to {text(summary['top_group'])}" if summary["specificity"] == 1 else "Top genes"
        unit = "loading"
    # Every group's best gene comes before any group's second.
    specific = specific.assign(rank=specific.groupby("group", observed=True).cumcount())
    specific = specific.sort_values(["rank", "log2_fold_change"], ascending=[True, False]).head(n_genes)
    specific = specific.sort_values(["group", "rank"])

    rows = drawing_order(len(result.H))
    if basis is None and not (isinstance(cells, AnnData) and has_embedding(cells, "X_umap")):
        rows = rows[:_LAID_OUT_CELLS]
        xy, axis_name = lay_out(embedding_of(cells, embedding_key(key), rows), "umap"), "UMAP"
    else:
        basis = basis_key(result.objects[0], basis or "X_umap")
        xy, axis_name = lay_out(embedding_of(cells, basis, rows)[:, :2], "pca"), basis.removeprefix("X_").upper()
    usage = result.H[rows, place]
    order = np.argsort(usage, kind="stable")

    width = 8.5 + inches(shared["gene"]) + inches(specific["gene"]) + inches(specific["group"])
    axes = panels(ax, (width, max(3.3, 0.17 * n_genes + 1)), (1, 3), width_ratios=[2, 1, 1])
    top = np.quantile(usage[usage > 0], 0.995) if usage.any() else 1
    colorbar(axes[0], scatter(axes[0], xy[order], axis_name, c=usage[order], cmap="viridis", vmin=0, vmax=top), "usage")
    kind = f" ({tables['summary'].loc[name, 'kind']})" if "kind" in tables["summary"] else ""
    axes[0].set_title(title_of(long_names(result.model)[name]) + kind, fontsize=FONT + 2)
    _gene_bars(axes[1], shared["gene"], shared["score"], BLUE, n_genes, title, unit)
    if specific.empty:
        means = pd.Series(result.H[:, place]).groupby(result.batches.codes).mean().nlargest(n_genes)
        batches = result.batches.names[means.index].to_series()
        _gene_bars(axes[2], batches, means, GREY, n_genes, "No specific genes", "mean usage in each batch")
        return finish(axes, show, return_fig)
    groups, names = pd.factorize(specific["group"])
    colors = np.roll(palette(len(names) + 1), -1, axis=0)[groups]
    _gene_bars(
        axes[2], specific["gene"], specific["log2_fold_change"], colors, n_genes, "Specific genes", "log2 fold change"
    )
    for group, label in enumerate(names):  # named in place, so that colour is not the only key
        at, across = np.flatnonzero(groups == group)[0], axes[2].get_yaxis_transform()
        axes[2].text(1.02, at, text(label), transform=across, va="center", fontsize=FONT)
    return finish(axes, show, return_fig)


def _gene_bars(ax: Axes, genes: pd.Series, values: pd.Series, color: Any, room: int, title: str, unit: str) -> None:
    ax.barh(np.arange(len(genes)), values, color=color)
    name_ticks(ax, "y", list(genes))
    ax.set(title=title, xlabel=unit, ylim=(room - 0.4, -0.6))


def factors_by_cluster(
    data: Data,
    groupby: str,
    *,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each group's mean usage of each factor, with the factors ordered by the group that uses them most.

    Parameters
    ----------
    data, key, ax, show, return_fig
        As for :func:`factor`.
    groupby
        An `obs` column of clusters, cell types or batches.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> ax = si.pl.factors_by_cluster(adata, "cell_type", show=False)
    """
    result = load_result(data, key)
    labels = labels_of(fitted_cells(result), groupby)
    members = indicator(labels.codes, len(labels.categories)).T
    means = (members @ result.H) / members.sum(axis=1)[:, None]
    table = pd.DataFrame(means / np.maximum(means.max(axis=0), 1e-30), labels.categories.rename(groupby))
    table = table.set_axis(axis_names(result.model), axis=1).iloc[:, np.argsort(means.argmax(axis=0), kind="stable")]
    return finish([heatmap(table, "mean usage / highest", ax, vmin=0, vmax=1)], show, return_fig)


def factor_specificity(
    data: Data, *, key: str = DEFAULT_KEY, ax: Axes | None = None, show: bool | None = None, return_fig: bool = False
) -> Drawn:
    """Draw each factor's specificity, and the share of the sum of squares that it carries through W and through V.

    The parameters are those of :func:`factor`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> figure = si.pl.factor_specificity(adata, return_fig=True)
    """
    summary = _markers(data, key)["summary"]
    places, names = np.arange(len(summary)), axis_names(load_model(data, key))
    axes = panels(ax, (min(max(0.22 * len(summary) + 1.8, 4.5), 40), 4.4 + 0.7 * inches(names)), (3, 1))
    axes[0].bar(places, summary["specificity"], color="#555555")
    for place in places[summary["specificity"].isna()]:
        axes[0].text(place, 0.02, "not compared", rotation=90, ha="center", fontsize=FONT - 1, color="grey")
    axes[0].set(ylabel="specificity", ylim=(0, 1))
    # V carries far less than W, so each has its own scale.
    for panel, kind, name, color in ((axes[1], "shared", "W", BLUE), (axes[2], "specific", "V", ORANGE)):
        panel.bar(places, 100 * summary[f"variance_{kind}"], color=color)
        panel.set_ylabel(f"% fitted by {name}")
    axes[2].set_xlabel("factor")
    for panel in axes:
        panel.set(xticks=places, xticklabels=[], xlim=(-0.7, len(places) - 0.3))
    name_ticks(axes[2], "x", names)
    return finish(axes, show, return_fig)
