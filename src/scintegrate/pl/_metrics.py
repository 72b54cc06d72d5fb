"""Plots of the tables that `metrics` returns."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .._annotated.checks import check_key
from .._pipeline.panel import BATCH, BIO
from ._canvas import BLUE, FONT, GREY, ORANGE, Drawn, finish, heatmap, inches, name_ticks, panels, text

_TITLES = {"nmi": "NMI", "ari": "ARI", "clisi": "cLISI", "ilisi": "iLISI", "kbet": "kBET", "pcr": "PCR"}
_GROUPS = {"Biology": BIO, "Batch removal": BATCH, "Means": ("bio", "batch", "total")}


def metrics(
    table: pd.DataFrame, *, ax: Axes | None = None, show: bool | None = None, return_fig: bool = False
) -> Drawn:
    """Draw the table of :func:`scintegrate.metrics.integration`, with the best total first.

    Parameters
    ----------
    table
        As it was returned, or some of its rows.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> table = si.metrics.integration(adata, label_key="cell_type", metrics=["clisi", "ilisi"])
    >>> ax = si.pl.metrics(table, show=False)
    """
    _check_table(table, "total", "integration")
    groups = {title: [name for name in names if name in table] for title, names in _GROUPS.items()}
    scores = table.sort_values("total", ascending=False)[[name for names in groups.values() for name in names]]
    scores = scores.rename(columns=lambda name: _TITLES.get(name, name.replace("_", " ").replace("f1", "F1")))
    marks = scores.map(lambda score: "n/a" if np.isnan(score) else f"{score:.2f}").to_numpy()
    ax = heatmap(scores.rename_axis(None), "score", ax, marks=marks, cell=0.45, vmin=0, vmax=1)
    edge = -0.5
    for title, names in groups.items():
        if names:
            ax.text(
                edge + len(names) / 2, 1.03, title, transform=ax.get_xaxis_transform(), ha="center", fontsize=FONT + 1
            )
            ax.axvline(edge := edge + len(names), color="white", linewidth=4)
    if "fraction_scored" in table and (share := table["fraction_scored"].min()) < 1:
        ax.set_xlabel(f"scored on {100 * share:.3g}% of the cells", fontsize=FONT)
    return finish([ax], show, return_fig)


def by_label(
    table: pd.DataFrame, *, ax: Axes | None = None, show: bool | None = None, return_fig: bool = False
) -> Drawn:
    """Draw the report of :func:`scintegrate.metrics.by_label`, with unmixed and merged labels in orange and named.

    The parameters are those of :func:`metrics`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> figure = si.pl.by_label(si.metrics.by_label(adata, "cell_type"), return_fig=True)
    """
    _check_table(table, "merged", "by_label")
    places, merged = np.arange(len(table)), table["merged"].to_numpy()
    size = (6.5 + inches(table.index) + inches(table["other"][merged]), min(0.2 * len(table) + 1.4, 60))
    left, right = axes = panels(ax, size, (1, 2))
    left.barh(places, table["mixing"], color=np.where(table["unmixed"], ORANGE, BLUE))
    left.plot(table["least_mixing"], places, "|", color="black", clip_on=False)
    for place in places[table["mixing"].isna()]:
        left.text(0.02, place, "one batch, or too few cells", va="center", fontsize=FONT - 1, color="grey")
    name_ticks(left, "y", table.index)
    left.set_xlabel("mixing of batches")
    before, after = table["overlap_before"], table["overlap_after"]
    right.hlines(places, before.fillna(0), after, color=GREY, zorder=0)
    right.plot(before, places, "o", color="grey", fillstyle="none", clip_on=False)
    right.scatter(after, places, color=np.where(merged, ORANGE, BLUE), clip_on=False)
    for place in places[merged]:
        name = f"with {text(table['other'].iloc[place])}"
        right.text(1.04, place, name, va="center", fontsize=FONT)
    right.set(yticks=places, yticklabels=[], xlabel="overlap with another label")
    keys = (
        [
            Patch(color=BLUE, label="mixed"),
            Patch(color=ORANGE, label="unmixed"),
            _key("|", "black", "least mixed batch"),
        ],
        [_key("o", "grey", "before", "none"), _key("o", BLUE, "after"), _key("o", ORANGE, "after, merged")],
    )
    for panel, handles in zip(axes, keys, strict=True):
        panel.set(xlim=(0, 1), ylim=(len(table) - 0.4, -0.6))
        spacing = {"columnspacing": 0.8, "handletextpad": 0.3, "handlelength": 1, "borderpad": 0}
        panel.legend(
            handles=handles, frameon=False, fontsize=FONT, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), **spacing
        )
    return finish(axes, show, return_fig)


def _key(marker: str, color: str, label: str, fill: Literal["full", "none"] = "full") -> Line2D:
    return Line2D([], [], marker=marker, linestyle="", color=color, fillstyle=fill, label=label)


def _check_table(table: pd.DataFrame, column: str, source: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Pass the table that si.metrics.{source} returns, and not a {type(table).__name__}.")
    check_key(column, table.columns, f"the table, which must be from si.metrics.{source}")
