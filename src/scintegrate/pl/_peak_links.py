"""A plot of the peaks that are linked to a gene."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from mudata import MuData

from .._annotated.checks import check_key
from .._annotated.peak_links import DEFAULT_KEY, load_peak_links
from ._canvas import BLUE, FONT, ORANGE, Drawn, finish, panels, text


def peak_links(
    mdata: MuData,
    gene: str,
    *,
    fdr: float = 0.05,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw a gene's tested peaks by place and correlation, with an arc from its start to each linked one.

    Parameters
    ----------
    mdata, fdr, key
        As for :func:`scintegrate.get.peak_links`.
    gene
        Its name in `var_names`.
    ax, show, return_fig
        See :mod:`scintegrate.pl`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(900, ("rna", "atac"))
    >>> si.tl.synmatch(mdata)
    >>> si.tl.link_peaks(mdata)
    >>> ax = si.pl.peak_links(mdata, "CD4", show=False)
    """
    tested = load_peak_links(mdata, key, None)
    check_key(gene, tested["gene"].unique(), "the genes that were tested")
    tested = tested[tested["gene"] == gene]
    linked = tested["q_value"] <= fdr
    (ax,) = panels(ax, (6.4, 3.2))
    ax.axhline(0, color="black", linewidth=0.6)
    ax.scatter(tested["distance"] / 1000, tested["correlation"], s=8, color="grey", linewidths=0)
    turn = np.linspace(0, np.pi / 2, 40)
    for distance, correlation in tested.loc[linked, ["distance", "correlation"]].to_numpy():
        arc = distance / 1000 * (1 - np.cos(turn)), correlation * np.sin(turn)
        ax.plot(*arc, "-o", color=BLUE if correlation > 0 else ORANGE, linewidth=0.9, markevery=[-1], markersize=4)
    ax.plot(0, 0, ">", color="black")
    marks = [Line2D([], [], marker="o", linestyle="", color=color, markersize=4) for color in (BLUE, ORANGE, "grey")]
    names = [f"positive, q ≤ {fdr:g}", f"negative, q ≤ {fdr:g}", "not linked"]
    ax.legend(marks, names, frameon=False, fontsize=FONT, ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    start = f"{text(tested['chrom'].iloc[0])}:{tested['tss'].iloc[0] + 1:,}"
    ax.set(xlabel=f"kb downstream of the start of {text(gene)} ({start})", ylabel="correlation")
    return finish([ax], show, return_fig)
