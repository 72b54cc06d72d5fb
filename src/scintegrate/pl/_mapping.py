"""A query in its reference's picture."""

import os

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from .._annotated.batches import as_names, column
from .._annotated.inmf import DEFAULT_KEY
from .._annotated.labels import find_transferred, transferred_columns, unknown_key
from .._annotated.transfer import UNKNOWN
from .._annotated.transfer_ends import find_placed
from .._inmf.model import Model
from .._numerics.layout import place_in_layout
from .._numerics.threads import thread_pool
from ..get import unknown
from ..io._model import given_model
from ._canvas import FONT, Drawn, finish, legend, legend_width, palette, panels
from ._scatter import drawing_order, scatter, scatter_labels

_BACKGROUND, _MOST_NUMBERED = "#E8E8E8", 9


def mapping(
    query: AnnData,
    key: str | None = None,
    *,
    model: Model | str | os.PathLike[str] | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the reference, and beside it the query on the same layout, with its unknown cells as black crosses.

    An unknown cell lies among the reference cells that are nearest to it. The largest groups of them are numbered as
    in :func:`~scintegrate.get.unknown`.

    Parameters
    ----------
    query
        After :func:`~scintegrate.tl.project`.
    key
        The labels, such as `"cell_type"`, or their transferred column. By default they are the first.
    model
        A model with a layout, or its file. By default it is the one that the query was projected on.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900)
    >>> reference, query = adata[:600].copy(), adata[600:].copy()
    >>> si.tl.inmf(reference, "batch")
    >>> reference.obsm["X_plane"] = reference.obsm["X_inmf"][:, :2]
    >>> si.tl.project(query, si.get.model(reference, labels="cell_type", basis="X_plane"))
    >>> axes = si.pl.mapping(query, show=False)
    """
    name, model = find_transferred(query, key), given_model(query if model is None else model, DEFAULT_KEY)
    if (reference := model.reference) is None or reference.layout is None or reference.layout.shape[1] < 2:
        raise ValueError("The model has no layout. Pass model=si.get.model(reference, labels=..., basis='X_umap').")
    rows, given, label_key = (
        drawing_order(query.n_obs),
        as_names(column(query.obs, name)),
        transferred_columns(query)[name],
    )
    with thread_pool(None) as pool:  # placed again, since the query's own obsm may have been overwritten
        xy = place_in_layout(
            reference.embedding, reference.layout, find_placed(query, None, None, model).embedding[rows], pool
        )

    own = next((labels for labels in reference.labels if labels.key == label_key), None)
    names = given.categories if own is None else pd.Index(list(map(str, own.names)))
    shown = names[names != UNKNOWN]
    colors = palette(len(shown) + 1)
    colors = np.delete(colors, colors[:, :3].sum(axis=1).argmin(), axis=0)  # the darkest would pass for unknown
    codes = np.append(shown.get_indexer(given.categories), -1)[given.codes[rows]]
    known = np.full(len(reference.layout), -1) if own is None else np.append(shown.get_indexer(names), -1)[own.codes]

    axes, basis = panels(ax, (7.6 + legend_width(list(shown)), 3.9), (1, 2)), str(reference.basis).removeprefix("X_")
    scatter_labels(axes[0], reference.layout, basis, known, colors)
    scatter(axes[1], reference.layout, basis, color=_BACKGROUND)
    if (codes >= 0).any():
        scatter_labels(axes[1], xy[codes >= 0], basis, codes[codes >= 0], colors)
    new = xy[codes < 0]
    axes[1].scatter(
        new[:, 0], new[:, 1], s=np.clip(20_000 / len(xy), 2, 14), c="black", marker="x", linewidths=0.5, rasterized=True
    )
    groups = column(query.obs, unknown_key(name)).to_numpy()[rows]
    for group in unknown(query, name).index[:_MOST_NUMBERED]:
        _number(axes[1], xy[groups == group], group.removeprefix(UNKNOWN).strip())
    axes[0].set_title("reference", fontsize=FONT + 2)
    axes[1].set_title(f"query: {(codes < 0).mean():.1%} unknown (\N{MULTIPLICATION SIGN})", fontsize=FONT + 2)
    legend(axes[1], label_key, list(shown), colors)
    return finish(axes, show, return_fig)


def _number(ax: Axes, xy: NDArray, number: str) -> None:
    """Write a group's number beside its most central cell."""
    if len(xy):
        centre = xy[np.abs(xy - np.median(xy, axis=0)).sum(axis=1).argmin(), :2]
        outline = [withStroke(linewidth=3, foreground="white")]
        ax.annotate(
            number,
            tuple(centre),
            (7, 7),
            textcoords="offset points",
            fontsize=FONT + 3,
            weight="bold",
            path_effects=outline,
        )
