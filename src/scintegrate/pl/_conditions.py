"""Plots that compare conditions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from .._annotated.batches import BatchKey
from .._annotated.cells import batches_of, fitted_cells, labels_of
from .._annotated.checks import check_count, check_non_negative
from .._annotated.counts import Data
from .._annotated.factors import find_factor, long_names
from .._annotated.inmf import DEFAULT_KEY, load_result
from .._pipeline.design import present_batches, samples_of
from ._canvas import FONT, GREY, Drawn, colors_of, finish, heatmap, inches, legend, legend_width, name_ticks, panels
from ._factors import axis_names, title_of

_MOST_PANELS = 30


def factor_association(
    data: Data,
    *,
    min_effect: float = 0.5,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the effects that :func:`~scintegrate.tl.factor_association` found, with a dot on the notable ones.

    The colours end at the typical row's largest effect. Of a column with two levels, only the second is drawn. Grey
    squares could not be tested.

    Parameters
    ----------
    data, key, ax, show, return_fig
        As for :func:`factor`.
    min_effect
        A dot marks an effect that is significant and this large, in standard deviations of the factor's usage. Where a
        level is one of many, such as a cell type, the effect must also be positive.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_association(adata, "cell_type")
    >>> ax = si.pl.factor_association(adata, show=False)
    """
    check_non_negative("min_effect", min_effect)
    table, result = get.factor_association(data, key=key), load_result(data, key)
    shape, first = (-1, result.model.n_comps), table.iloc[:: result.model.n_comps]
    levels = first.groupby("covariate", observed=True)["level"]
    n_levels = levels.transform("nunique").to_numpy()
    shown = (n_levels != 2) | (first["level"] != levels.transform("first")).to_numpy()
    names = [_row_name(row) for _, row in first.iterrows()]

    effects, tested = table["effect"].to_numpy().reshape(shape), table["pvalue"].notna().to_numpy().reshape(shape)
    in_deviations = "ci_low" not in table  # as release 0.1.0 stored them
    sizes = np.where(n_levels[:, None] > 2, effects, np.abs(effects))
    large = sizes >= min_effect * (1 if in_deviations else result.H.std(axis=0))
    marks = np.where(table["significant"].to_numpy().reshape(shape) & large, "•", "")
    drawn = pd.DataFrame(np.where(tested | ~tested.any(), effects, np.nan), names, axis_names(result.model))[shown]
    reach = float(np.nan_to_num(drawn.abs().max(axis=1).median())) or 1
    label = f"effect on usage{' (SD)' * in_deviations}\n• significant and large"
    ax = heatmap(drawn, label, ax, marks=marks[shown], cmap="RdBu_r", vmin=-reach, vmax=reach)
    return finish([ax], show, return_fig)


def _row_name(row: pd.Series) -> str:
    name = row["covariate"] if pd.isna(row["level"]) else f"{row['covariate']}: {row['level']}"
    return f"{name} in {row['label']}" if "label" in row else str(name)


def factor_usage(
    data: Data,
    factors: int | str | Sequence[int | str],
    condition_key: str,
    *,
    sample_key: BatchKey = None,
    pair_key: str | None = None,
    label_key: str | None = None,
    min_cells: int = 5,
    key: str = DEFAULT_KEY,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each sample's mean usage by condition, for each cell type: the points behind a test of association.

    Parameters
    ----------
    data, key, ax, show, return_fig
        As for :func:`factor`.
    factors
        One or several, by number or name. Each gets a panel.
    condition_key
        The `obs` column that gives the colours.
    sample_key, pair_key, label_key, min_cells
        As for :func:`~scintegrate.tl.factor_association`. Lines join a donor's samples.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> ax = si.pl.factor_usage(adata, 0, "batch", label_key="cell_type", show=False)
    """
    result = load_result(data, key)
    places = [find_factor(result.model, each) for each in np.atleast_1d(np.asarray(factors, object))]
    check_count("the number of factors", len(places), 1, _MOST_PANELS)
    cells = fitted_cells(result)
    conditions, labels = labels_of(cells, condition_key), None if label_key is None else labels_of(cells, label_key)
    groups = {
        "label": 0 if labels is None else labels.codes,
        "donor": 0 if pair_key is None else batches_of(cells, pair_key).codes,
        "condition": conditions.codes,
        "sample": samples_of(cells, sample_key, present_batches(result)).codes,
    }
    grouped = pd.DataFrame(result.H[:, places]).assign(**groups).query("label >= 0 and condition >= 0")
    grouped = grouped.groupby(list(groups))
    means = grouped.mean()[grouped.size() >= min_cells].reset_index()
    if means.empty:
        raise ValueError(f"No sample has min_cells={min_cells} cells. Check sample_key.")
    names, n_conditions = ["all cells"] if labels is None else list(labels.categories), len(conditions.categories)
    step, colors = 0.8 / n_conditions, colors_of(data, condition_key, conditions.categories)
    means["centre"] = means["label"] + step * (means["condition"] - (n_conditions - 1) / 2)
    means["x"] = means["centre"] + (pair_key is None) * step * (0.5 * (means.index * 0.618 % 1) - 0.25)

    width = min(max(0.25 * len(names) * n_conditions, 2.5) + 1 + legend_width(conditions.categories), 40)
    axes = panels(ax, (width, 2.2 * len(places) + 0.7 * inches(names)), (len(places), 1))
    for column, (panel, name) in enumerate(zip(axes, long_names(result.model).iloc[places], strict=True)):
        for _, own in means.groupby(["label", "donor"]) if pair_key is not None else ():
            panel.plot(own["x"], own[column], color=GREY, linewidth=0.7, zorder=1)
        panel.scatter(means["x"], means[column], s=12, color=colors[means["condition"]], zorder=2, clip_on=False)
        averages = means.groupby("centre")[column].mean()
        panel.hlines(averages, averages.index - 0.4 * step, averages.index + 0.4 * step, color="black", linewidth=1)
        name_ticks(panel, "x", names if panel is axes[-1] else [""] * len(names))
        panel.set(xlim=(-0.6, len(names) - 0.4), ylim=(0, None), ylabel="mean usage")
        panel.set_title(title_of(name), fontsize=FONT + 2)
    legend(axes[0], condition_key, list(conditions.categories), colors)
    return finish(axes, show, return_fig)
