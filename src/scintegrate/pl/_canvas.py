"""What all plots share: their axes, their ending, colours, legends and heat maps."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from .._annotated.counts import Data, objects_of

Drawn = Figure | Axes | list[Axes] | None
BLUE, ORANGE, GREY = "#0072B2", "#E69F00", "#CCCCCC"
FONT = 8
# The palette of Okabe and Ito, then colours of Paul Tol's: both were made for colour-blind readers.
_PALETTE = [BLUE, ORANGE, "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"]
_PALETTE += [
    "#332288",
    "#882255",
    "#999933",
    "#44AA99",
    "#AA4499",
    "#FFAABB",
    "#117733",
    "#BBCC33",
    "#663333",
    "#99DDFF",
]
_LONGEST_NAME, _LEGEND_ROWS, _MOST_NAMES = 32, 20, 100


def text(name: Any) -> str:
    """Return a user's name as literal text that fits. Its middle is cut, since names tend to differ at their ends."""
    name, half = str(name), _LONGEST_NAME // 2
    short = name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
    return short.replace("$", r"\$")


def inches(names: Iterable[Any]) -> float:
    """Return about the room that the longest of these names takes."""
    return 0.07 * max((len(text(name)) for name in names), default=0)


def panels(ax: Axes | None, size: tuple[float, float], shape: tuple[int, int] = (1, 1), **grid: Any) -> list[Axes]:
    """Return axes row by row: in a new figure, or in the place of the caller's."""
    if ax is None:
        spec: Any = plt.figure(figsize=size, layout="constrained").add_gridspec(*shape, **grid)
    elif shape == (1, 1):
        return [ax]
    elif (place := ax.get_subplotspec()) is None:
        raise ValueError("This plot has several panels, so ax must be one of a grid, as from plt.subplots.")
    else:
        spec = place.subgridspec(*shape, **grid)
        ax.remove()
    axes = list(np.ravel(spec.subplots()))
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=FONT)
        each.grid(visible=False)
    return axes


def finish(axes: Sequence[Axes], show: bool | None, return_fig: bool) -> Drawn:
    """End a plot as scanpy does."""
    if return_fig:
        return axes[0].get_figure(root=True)
    if show is None:
        from scanpy import settings

        show = settings.autoshow
    if show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else list(axes)


def palette(count: int) -> NDArray[np.float64]:
    """Return this many colours. Beyond the palette, those next in order are far apart in hue and lightness."""
    if count <= len(_PALETTE):
        return to_rgba_array(_PALETTE[:count])
    colors = mpl.colormaps["turbo"](0.03 + 0.94 * (np.arange(count) * 0.381966 % 1))
    colors[1::3, :3] = 0.5 + colors[1::3, :3] / 2
    colors[2::3, :3] *= 0.65
    return colors


def colors_of(data: Data, key: Any, names: pd.Index) -> NDArray[np.float64]:
    """Return a colour for each name: those that scanpy has stored for the column, if it has."""
    adata = objects_of(data)[0]
    if f"{key}_colors" in adata.uns and key in adata.obs and hasattr(adata.obs[key], "cat"):
        stored, known = adata.uns[f"{key}_colors"], adata.obs[key].cat.categories.astype(str)
        if len(stored) >= len(known) and known.is_unique and names.isin(known).all():
            return to_rgba_array(list(stored))[known.get_indexer(names)]
    return palette(len(names))


def legend_width(names: Sequence[Any]) -> float:
    """Return about the room that `legend` takes."""
    return -(-min(len(names), _MOST_NAMES) // _LEGEND_ROWS) * (inches(names) + 0.4)


def legend(ax: Axes, title: Any, names: Sequence[Any], colors: NDArray) -> None:
    """Name the colours, to the right of the axes."""
    shown = min(len(names), _MOST_NAMES)
    ax.legend(
        [Line2D([], [], marker="o", linestyle="", color=color, markersize=5) for color in colors[:shown]],
        [text(name) for name in names[:shown]],
        title=text(title) + (f" (first {shown} of {len(names)})" if shown < len(names) else ""),
        ncols=-(-shown // _LEGEND_ROWS),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        alignment="left",
        fontsize=FONT,
        title_fontsize=FONT + 1,
        labelspacing=0.25,
        handletextpad=0.1,
        columnspacing=0.6,
    )


def colorbar(ax: Axes, image: Any, label: str) -> None:
    """Explain a colour scale, to the right of the axes."""
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.7, aspect=18, pad=0.02)
    bar.set_label(label, fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT)


def name_ticks(ax: Axes, axis: str, names: Sequence[Any]) -> None:
    """Label every row or column."""
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    turned = slant if axis == "x" and inches(names) > 0.15 else {}
    getattr(ax, f"set_{axis}ticks")(range(len(names)), [text(name) for name in names], fontsize=FONT, **turned)


def heatmap(
    table: pd.DataFrame, label: str, ax: Axes | None, *, marks: NDArray | None = None, cell: float = 0.22, **style: Any
) -> Axes:
    """Draw a table as colours, with `marks` as text on them. Missing values are grey."""
    width, height = cell * table.shape[1] + inches(table.index), 0.24 * len(table) + 0.7 * inches(table.columns)
    (ax,) = panels(ax, (min(max(width + 1.6, 4), 40), min(max(height + 1, 2.4), 40)))
    values = table.to_numpy(float)
    colors = mpl.colormaps[style.pop("cmap", "Blues")].with_extremes(bad=GREY)
    image = ax.imshow(values, aspect="auto", cmap=colors, interpolation="nearest", **style)
    name_ticks(ax, "x", table.columns)
    name_ticks(ax, "y", table.index)
    ax.set(xlabel=text(table.columns.name or ""), ylabel=text(table.index.name or ""))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if marks is not None:
        dark = image.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11] < 0.5
        for row, column in np.argwhere(marks != ""):
            color = "white" if dark[row, column] else "black"
            ax.text(column, row, marks[row, column], ha="center", va="center", fontsize=FONT - 1, color=color)
    colorbar(ax, image, label)
    return ax
