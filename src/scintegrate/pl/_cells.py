"""Plots of cells and batches."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .._annotated.batches import BatchKey
from .._annotated.cells import batches_of, embedding_of, labels_of
from .._annotated.checks import check_count
from .._annotated.counts import Data
from .._annotated.inmf import embedding_key
from .._numerics.mixing import cross_counts
from .._numerics.sampling import stratified_sample
from .._pipeline.fitted_values import unintegrated
from .._pipeline.scoring import find_fit
from ._canvas import GREY, Drawn, colors_of, finish, inches, legend, legend_width, name_ticks, panels, text
from ._scatter import Layout, lay_out, scatter_labels

_LAYOUT_NAMES = {"umap": "UMAP", "tsne": "t-SNE", "pca": "PC"}


def integration(
    data: Data,
    label_key: str | None = None,
    *,
    batch_key: BatchKey = None,
    before: str | None = None,
    after: str | None = None,
    layer: str | None = None,
    layout: Layout = "umap",
    max_cells: int = 10_000,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the cells before and after integration, by batch and by label.

    Parameters
    ----------
    data
        In memory or backed. It is not changed.
    label_key
        An `obs` column of cell types, for a second row of panels.
    batch_key
        The `obs` column, or columns, of batches. By default, those of the fit.
    before, after
        `obsm` keys. One of two columns, such as a UMAP, is drawn as it is. `before` is by default `"X_pca"`, or where
        that is absent a PCA of the counts in `layer`, and `after` the embedding of the fit.
    layer
        By default the counts that were fitted.
    layout
        How wider embeddings are laid out: `"umap"`, `"tsne"` or `"pca"`.
    max_cells
        Larger inputs are drawn from a sample of this size, which keeps rare labels.
    key
        The `key_added` of the fit. Left out, it is the fit that made `after`, or else `"inmf"` or the only one.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> figure = si.pl.integration(adata, "cell_type", layout="pca", return_fig=True)
    """
    check_count("max_cells", max_cells, 10)
    key, batch_key = find_fit(data, key, batch_key, [after])
    batches, after = batches_of(data, batch_key), after or embedding_key(key)
    colorings = [(_batch_title(batch_key), pd.Categorical.from_codes(batches.codes, batches.names))]
    if label_key is not None:
        colorings.append((label_key, labels_of(data, label_key)))
    strata = colorings[-1][1].codes.astype(np.intp) + 1
    rows = stratified_sample(strata, batches.codes, max_cells, np.random.default_rng(0))
    later = embedding_of(data, after, rows)
    spaces = [unintegrated(data, batches, rows, before, layer, None, key), later]
    layouts = [lay_out(points, layout) for points in spaces]
    names = [
        _LAYOUT_NAMES[layout] if points.shape[1] > 2 else str(name or "PC")
        for points, name in zip(spaces, (before, after), strict=True)
    ]

    width = 6.6 + max(legend_width(labels.categories) for _, labels in colorings)
    axes = panels(ax, (width, 3.3 * len(colorings)), (len(colorings), 2))
    for row, (title, labels) in enumerate(colorings):
        colors = colors_of(data, title, labels.categories)
        for panel, xy, name in zip(axes[2 * row :], layouts, names, strict=False):
            scatter_labels(panel, xy, name, labels.codes[rows], colors)
        legend(axes[2 * row + 1], title, labels.categories, colors)
    sampled = f" ({len(rows):,} of {len(strata):,} cells)" if len(rows) < len(strata) else ""
    axes[0].set_title("Before")
    axes[1].set_title(f"After{sampled}")
    return finish(axes, show, return_fig)


def composition(
    data: Data,
    label_key: str,
    *,
    batch_key: BatchKey = None,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each batch's shares of the labels, with its number of cells. Cells without a label are grey.

    The parameters are those of :func:`integration`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> ax = si.pl.composition(adata, "cell_type", batch_key="batch", show=False)
    """
    _, batch_key = find_fit(data, key, batch_key, [])
    batches, labels = batches_of(data, batch_key), labels_of(data, label_key)
    names = labels.categories
    counts = cross_counts(
        batches.codes, labels.codes.astype(np.intp) % (len(names) + 1), (len(batches), len(names) + 1)
    )
    sizes, colors = counts.sum(axis=1), colors_of(data, label_key, names)
    shares = counts / sizes[:, None]
    height = max(0.17 * len(batches) + 1, 0.16 * min(len(names), 20) + 0.8, 2)
    (ax,) = panels(ax, (4.8 + inches(batches.names) + legend_width(names), min(height, 60)))
    for batch, own in enumerate(shares):
        spans = list(zip(np.cumsum(own) - own, own, strict=True))
        ax.broken_barh(spans, (batch - 0.42, 0.84), facecolors=[*colors, GREY], edgecolor="white", linewidth=0.3)
    name_ticks(ax, "y", batches.names)
    ax.set_yticklabels([f"{text(name)} ({size:,})" for name, size in zip(batches.names, sizes, strict=True)])
    ax.set(xlim=(0, 1), ylim=(len(batches) - 0.5, -0.5), xlabel="share of cells")
    ax.set_ylabel(f"{text(_batch_title(batch_key))} (cells)")
    legend(ax, label_key, names, colors)
    return finish([ax], show, return_fig)


def _batch_title(batch_key: BatchKey) -> str:
    return batch_key if isinstance(batch_key, str) else " | ".join(batch_key or ())
