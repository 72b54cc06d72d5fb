"""Plots of matchings and of what was transferred."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from mudata import MuData

from .._annotated.cells import embedding_of, labels_of, numbers_of
from .._annotated.checks import check_choice, check_count
from .._annotated.matching import StoredMatching, confidence_key, load_matching
from .._annotated.modalities import PerModality, for_each
from .._numerics.mixing import cross_counts
from .._numerics.neighbors import unit_rows
from .._synmatch.tuning import TUNING
from ._canvas import (
    BLUE,
    FONT,
    ORANGE,
    Drawn,
    colors_of,
    finish,
    heatmap,
    inches,
    legend,
    legend_width,
    name_ticks,
    palette,
    panels,
    text,
)
from ._populations import draw_flows, evidence_caption, populations
from ._scatter import basis_key, drawing_order, lay_out, scatter_labels

_SIZE = (4.4, 3.2)
_GAP = 1.25
_MOST_NUMBERED = 25


def matching(
    mdata: MuData,
    color: str | None = None,
    *,
    kind: Literal["cells", "populations"] = "cells",
    basis: PerModality | None = None,
    n_lines: int = 150,
    modalities: Sequence[str] | None = None,
    matching_key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw which cells or populations of two modalities were matched, and name the evidence.

    Parameters
    ----------
    mdata
        After :func:`~scintegrate.tl.synmatch`.
    color
        An `obs` column of labels, in either modality or both.
    kind
        `"cells"` draws both modalities, with lines that join matched cells. `"populations"` draws ribbons from the
        second modality's labels to the first's, as wide as the share of its cells that went there.
    basis
        An `obsm` key, or one for each modality, whose first two columns are drawn. The default is `"X_umap"`, or where
        that is absent the principal components of what was matched.
    n_lines
        How many random pairs to join.
    modalities, matching_key
        The two to draw, left and right, and the `key_added` of their matching, where there are several.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> ax = si.pl.matching(mdata, "cell_type", show=False)
    """
    check_count("n_lines", n_lines, 0)
    check_choice("kind", kind, ("cells", "populations"))
    stored = load_matching(mdata, modalities, matching_key)
    if kind == "cells":
        ax = _draw_cells(mdata, stored, color, basis, n_lines, ax)
    elif color is None or basis is not None:
        raise ValueError("kind='populations' needs color, an obs column of labels, and takes no basis.")
    else:
        ax = draw_flows(stored, color, ax)
    _caption(ax, stored, -4)
    return finish([ax], show, return_fig)


def _caption(ax: Axes, stored: StoredMatching, points_down: int) -> None:
    place = {"xy": (0.5, 0), "xycoords": "axes fraction", "xytext": (0, points_down), "textcoords": "offset points"}
    ax.annotate(evidence_caption(stored), **place, ha="center", va="top", fontsize=FONT, color="dimgrey")  # type: ignore[arg-type]


def _draw_cells(
    mdata: MuData, stored: StoredMatching, color: str | None, basis: PerModality | None, n_lines: int, ax: Axes | None
) -> Axes:
    sides = stored.own, stored.other
    places: list[np.ndarray] = []
    titles = []
    for side, key in zip(sides, for_each("basis", basis, (sides[0].name, sides[1].name), mdata), strict=True):
        name = basis_key(side.adata, key or "umap")
        given = key is not None or name in side.adata.obsm
        points = embedding_of(side.adata, name)[:, :2] if given else side.space()
        # Wider representations are matched by direction, and depth would otherwise fill the picture.
        xy = lay_out(unit_rows(points) if points.shape[1] > TUNING.few_features else points, "pca")
        places.append((xy - xy.min(axis=0)) / np.maximum(np.ptp(xy, axis=0), 1e-30) + [_GAP * len(places), 0])
        titles.append(f"{text(side.name)} ({text(name) if given else 'PCA'})")

    if color is None:
        names, colors = pd.Index([]), palette(2)
        codes = [np.full(side.adata.n_obs, place) for place, side in enumerate(sides)]
    else:
        owners = [side.adata for side in sides if color in side.adata.obs] or [sides[0].adata]
        names = labels_of(dict(enumerate(owners)), color).categories
        colors = colors_of(owners[0], color, names)
        codes = [
            labels_of(side.adata, color).set_categories(names).codes
            if color in side.adata.obs
            else np.full(side.adata.n_obs, -1)
            for side in sides
        ]
    (ax,) = panels(ax, (7 + legend_width(names), 3.5))
    scatter_labels(ax, np.vstack(places), "", np.concatenate(codes), colors)
    partners = stored.partners()
    joined = np.flatnonzero(partners >= 0)
    joined = joined[drawing_order(len(joined))[:n_lines]]
    lines = list(np.stack([places[0][joined], places[1][partners[joined]]], axis=1))
    shades = np.vstack([colors, [0.4, 0.4, 0.4, 1]])[codes[0][joined]] if color else "grey"
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=0.4, alpha=0.4, zorder=0))
    ax.set_axis_off()
    for place, title in enumerate(titles):
        ax.text(0.5 + _GAP * place, 1.06, title, ha="center")
    if color is not None:
        legend(ax, color, names, colors)
    return ax


def neighborhood_overlap(
    curves: pd.Series | Mapping[str, pd.Series],
    *,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the curve of :func:`scintegrate.metrics.neighborhood_overlap`, against chance.

    Parameters
    ----------
    curves
        One curve, or a mapping of names to curves of the same cells.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> ax = si.pl.neighborhood_overlap(si.metrics.neighborhood_overlap(mdata, pair_key="pair_id"), show=False)
    """
    named = {curves.name: curves} if isinstance(curves, pd.Series) else curves
    if not isinstance(named, Mapping | pd.DataFrame) or not len(named):
        raise TypeError("Pass the curve that si.metrics.neighborhood_overlap returns, or a mapping of names to curves.")
    (ax,) = panels(ax, _SIZE)
    lines = []
    for place, ((_, curve), color) in enumerate(zip(named.items(), palette(len(named.keys())), strict=True)):
        lines += ax.plot(curve.index, curve, color=color, linestyle=["-", "--", "-."][place % 3])
    lines += ax.plot([0, curve.index[-1]], [1 / len(curve), 1], ":", color="grey")
    ax.legend(lines, [*map(text, named), "chance"], frameon=False, fontsize=FONT, loc="lower right")
    ax.set(xlabel="size of the neighbourhood", ylabel="share of true partners within it", ylim=(0, 1.02))
    return finish([ax], show, return_fig)


def transfer_confusion(
    adata: AnnData,
    label_key: str,
    transferred_key: str | None = None,
    *,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw what became of each known label in a transfer, as shares of its cells.

    Parameters
    ----------
    adata
        The target of :func:`~scintegrate.tl.transfer`, such as `mdata["atac"]`.
    label_key
        Its `obs` column of known labels.
    transferred_key
        Its column of transferred labels, by default `f"{label_key}_transferred"`.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    >>> ax = si.pl.transfer_confusion(mdata["atac"], "cell_type", show=False)
    """
    transferred_key = transferred_key or f"{label_key}_transferred"
    known, given = labels_of(adata, label_key), labels_of(adata, transferred_key)
    # Labels that both columns have come first and in one order, so that agreement is the diagonal.
    common = known.categories.intersection(given.categories, sort=False)
    known, given = (
        labels.reorder_categories(common.append(labels.categories.difference(common, sort=False)))
        for labels in (known, given)
    )
    rows, shape = known.codes >= 0, (len(known.categories), len(given.categories) + 1)
    counts = cross_counts(known.codes[rows], given.codes[rows].astype(np.intp) % shape[1], shape)
    table = pd.DataFrame(counts / counts.sum(axis=1, keepdims=True), known.categories, [*given.categories, "(none)"])
    table = table.iloc[:, : shape[1] - (not counts[:, -1].any())].rename_axis(index="known", columns="transferred")
    numbered = max(table.shape) <= _MOST_NUMBERED
    marks = table.map(lambda share: f"{share:.2f}" if share >= 0.05 else "").to_numpy() if numbered else None
    ax = heatmap(table, "share of cells", ax, marks=marks, cell=0.36 if numbered else 0.22, vmin=0, vmax=1)
    return finish([ax], show, return_fig)


def confidence(
    data: MuData | AnnData,
    key: str | None = None,
    *,
    label_key: str | None = None,
    groupby: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the confidence in a matching, with its evidence, or in a transfer: as a histogram, or by population.

    Parameters
    ----------
    data
        A MuData after :func:`~scintegrate.tl.synmatch`, or the AnnData that was the target of a transfer.
    key
        The `key_added` of the matching, or the transferred column, such as `"cell_type_transferred"`.
    label_key
        For a transfer, a column of known labels. Right and wrong cells are then drawn apart.
    groupby
        An `obs` column of populations, each of which gets a box. A matched modality that lacks it takes the other's.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> ax = si.pl.confidence(mdata, show=False)
    """
    if isinstance(data, MuData):
        if label_key is not None:
            raise ValueError("label_key is for a transfer. Pass its target, such as mdata['atac'], and its column.")
        stored = load_matching(data, None, key)
        series = {side.name: numbers_of(side.adata, confidence_key(stored.key)) for side in (stored.own, stored.other)}
        groups = [populations(way, groupby) for way in (stored, stored.reversed())] if groupby else []
    else:
        if key is None and label_key is None:
            raise ValueError("Pass key, the transferred column, such as 'cell_type_transferred'.")
        key = key or f"{label_key}_transferred"
        values = numbers_of(data, confidence_key(key))
        series, groups = {key: values}, [labels_of(data, groupby)] if groupby else []
        if label_key is not None:
            known, given = labels_of(data, label_key), labels_of(data, key)
            right, judged = given.set_categories(known.categories).codes == known.codes, known.codes >= 0
            series = {"right": values[judged & right], "wrong": values[judged & ~right]}
            groups = [own[judged & part] for own in groups for part in (right, ~right)]
    if groups:
        ax, steps = _boxes(list(series.values()), groups, ax)
    else:
        (ax,) = panels(ax, _SIZE)
        steps = [
            ax.stairs(*np.histogram(values, 25, (0, 1)), color=color, linestyle=line, linewidth=1.5)
            for values, color, line in zip(series.values(), (BLUE, ORANGE), ("-", "--"), strict=False)
        ]
        ax.set(ylabel="cells")
    names = [f"{text(name)} ({len(values):,})" for name, values in series.items()]
    ax.legend(steps, names, frameon=False, fontsize=FONT, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    ax.set(xlabel="confidence")
    if isinstance(data, MuData):
        _caption(ax, stored, -36)
    return finish([ax], show, return_fig)


def _boxes(series: list[np.ndarray], groups: list[pd.Categorical], ax: Axes | None) -> tuple[Axes, list[Any]]:
    """Draw each population's quartiles as a bar, its median as a dot, and 90% of its cells as a line."""
    names = pd.Index([name for own in groups for name in own.categories]).unique()
    (ax,) = panels(ax, (_SIZE[0] + inches(names), 1.6 + 0.26 * len(names)))
    marks = []
    for place, (values, own, color) in enumerate(zip(series, groups, (BLUE, ORANGE), strict=False)):
        grouped = pd.Series(values).groupby(own, observed=True)
        low, first, median, third, high = (grouped.quantile(share) for share in (0.05, 0.25, 0.5, 0.75, 0.95))
        rows = names.get_indexer(median.index) + 0.32 * (place - (len(series) - 1) / 2)
        ax.hlines(rows, low, high, color=color, linewidth=0.8)
        ax.hlines(rows, first, third, color=color, linewidth=3)
        marks += ax.plot(median, rows, "os"[place], color=color, markersize=5, markerfacecolor="white")
    name_ticks(ax, "y", list(names))
    ax.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    return ax, marks
