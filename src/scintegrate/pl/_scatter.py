"""Cells as points: laying them out in two dimensions, and drawing any number of them."""

from typing import Any, Literal

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from numpy.typing import NDArray

from .._annotated.checks import check_choice
from .._numerics.threads import thread_pool
from .._numerics.umap_layout import principal_plane, umap_layout
from ._canvas import FONT, GREY, text

Layout = Literal["umap", "tsne", "pca"]
MOST_POINTS = 200_000  # more would only be drawn over
_LAID_OUT_CELLS = 2000  # enough for a panel; the others are placed among them


def basis_key(adata: AnnData, basis: str) -> str:
    """Return the `obsm` key that a basis names: as in scanpy, `"umap"` is `"X_umap"`."""
    return f"X_{basis}" if basis not in adata.obsm and f"X_{basis}" in adata.obsm else basis


def lay_out(points: NDArray[np.float32], layout: Layout) -> NDArray[np.float32]:
    """Return two coordinates for each cell. Points that have no more than two are left as they are."""
    check_choice("layout", layout, ["umap", "tsne", "pca"])
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    if layout == "pca" or len(points) < 10:
        return principal_plane(points)
    if layout == "tsne":
        from sklearn.manifold import TSNE

        return TSNE(perplexity=min(30, len(points) / 4), max_iter=500, random_state=0).fit_transform(points)
    with thread_pool(None) as pool:
        return umap_layout(points, _LAID_OUT_CELLS, np.random.default_rng(0), pool)


def drawing_order(n_cells: int) -> NDArray[np.intp]:
    """Return the rows to draw, shuffled so that no batch hides the others."""
    return np.random.default_rng(0).permutation(n_cells)[:MOST_POINTS]


def scatter(ax: Axes, xy: NDArray, name: str, **style: Any) -> Any:
    """Draw points as an image, so that a PDF stays small, on axes without a scale."""
    size = np.clip(12_000 / len(xy), 0.3, 14)
    points = ax.scatter(xy[:, 0], xy[:, 1], s=size, linewidths=0, rasterized=True, **style)
    ax.set(xticks=[], yticks=[])
    ax.set_xlabel(f"{text(name)} 1", fontsize=FONT)
    ax.set_ylabel(f"{text(name)} 2", fontsize=FONT)
    return points


def scatter_labels(ax: Axes, xy: NDArray, name: str, codes: NDArray, colors: NDArray) -> None:
    """Draw points in their labels' colours, and in grey without one."""
    order = drawing_order(len(xy))
    scatter(ax, xy[order], name, c=np.vstack([colors, to_rgba(GREY)])[codes[order]])
