"""Plots of how a fit was made."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._annotated.batches import column
from .._annotated.counts import Data, objects_of
from .._annotated.inmf import DEFAULT_KEY, SUGGESTION_KEY, load_model
from .._inmf.model import Model
from ._canvas import BLUE, FONT, GREY, Drawn, finish, panels, text

_SIZE = (4.4, 3.2)


def convergence(
    data: Data | Model,
    *,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the share of the sum of squares that was explained after each pass over all cells.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, or its model.
    key
        The `key_added` of the fit.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> ax = si.pl.convergence(adata, show=False)
    """
    model = load_model(data, key)
    explained = 100 * (1 - np.atleast_1d(model.objective) / model.energy.sum())
    (ax,) = panels(ax, _SIZE)
    ax.plot(np.arange(len(explained)) + 1, explained, "o-", color=BLUE, markersize=3)
    ax.set(xlabel="pass over all cells", ylabel="explained (%)")
    ax.set_title("Converged" if model.converged else "Stopped at max_iter")
    ax.ticklabel_format(useOffset=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return finish([ax], show, return_fig)


def selected_genes(
    adata: AnnData, *, n_names: int = 5, ax: Axes | None = None, show: bool | None = None, return_fig: bool = False
) -> Drawn:
    """Draw every gene's score against its mean, and mark those that :func:`~scintegrate.pp.select_genes` chose.

    Parameters
    ----------
    adata
        After :func:`~scintegrate.pp.select_genes`.
    n_names
        How many of the best genes to name.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.pp.select_genes(adata, "batch", n_top_genes=200)
    >>> ax = si.pl.selected_genes(adata, show=False)
    """
    if "highly_variable_score" not in adata.var:
        raise KeyError("There are no gene scores in adata.var. Run si.pp.select_genes first.")
    chosen, score, mean = (column(adata.var, f"highly_variable{end}", "adata.var") for end in ("", "_score", "_mean"))
    (ax,) = panels(ax, (5.2, 3.4))
    for genes, color, name in ((~chosen, GREY, "other"), (chosen, BLUE, "selected")):
        shown = genes & (mean > 0)
        ax.scatter(
            mean[shown], score[shown], 5, color, linewidths=0, rasterized=True, label=f"{name} ({genes.sum():,})"
        )
    # The best genes lie close together, so their names are stacked in the margin.
    for rank, gene in enumerate(score[chosen & (mean > 0)].nlargest(n_names).index):
        line = {"arrowstyle": "-", "color": "grey", "linewidth": 0.4, "relpos": (0, 0.5)}
        place, name = (1.02, 0.97 - 0.06 * rank), text(adata.var_names[gene])
        ax.annotate(name, (mean[gene], score[gene]), place, textcoords="axes fraction", fontsize=FONT, arrowprops=line)
    ax.set(xscale="log", xlabel="mean normalised expression", ylabel="variability score")
    ax.legend(frameon=False, fontsize=FONT, markerscale=2, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return finish([ax], show, return_fig)


def suggest_k(
    data: Data, *, key: str = SUGGESTION_KEY, ax: Axes | None = None, show: bool | None = None, return_fig: bool = False
) -> Drawn:
    """Draw the held-out error, with its standard error, against the number of factors, and mark the suggestion.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.suggest_k`.
    key
        Its `key_added`.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> n_comps = si.tl.suggest_k(adata, "batch", candidates=[4, 8, 12])
    >>> ax = si.pl.suggest_k(adata, show=False)
    """
    entry = next((adata.uns[key] for adata in objects_of(data) if key in adata.uns), None)
    if entry is None:
        raise KeyError(f"There is no uns[{key!r}]. Run si.tl.suggest_k first.")
    table, best = entry["table"].sort_values("n_comps"), int(entry["n_comps"])
    (ax,) = panels(ax, _SIZE)
    ax.errorbar(
        table["n_comps"], table["error"], table["standard_error"], fmt="o-", color=BLUE, markersize=3, capsize=2
    )
    ax.axvline(best, color="black", linestyle="--", linewidth=0.8, label=f"suggested: {best}")
    ax.set(xlabel="number of factors", ylabel="held-out error / best")
    ax.ticklabel_format(useOffset=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize=FONT)
    return finish([ax], show, return_fig)
