"""Factors as named tables."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from .._annotated.cells import cell_names, fitted_cells
from .._annotated.checks import check_choice, check_count, check_key
from .._annotated.counts import Data
from .._annotated.factors import (
    ASSOCIATION,
    LOADINGS,
    MARKERS,
    current_tables,
    find_factor,
    load_tables,
    long_names,
    top_genes,
)
from .._annotated.factors import factor_names as short_names
from .._annotated.inmf import DEFAULT_KEY, load_model, load_result
from .._inmf.analysis.loadings import factor_masses, usage_shares
from .._inmf.analysis.markers import shared_loadings
from .._inmf.model import Model


def factor_names(data: Data | Model, n_genes: int = 3, *, key: str = DEFAULT_KEY) -> pd.Series:
    """Return each factor's long name, such as `factor_3: ISG15, IFI6, IFIT1`. Any call that takes a factor takes it.

    Parameters
    ----------
    data, key
        As for :func:`factors`.
    n_genes
        The most genes in a name.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.get.factor_names(adata)["factor_2"].startswith("factor_2: gene")
    True
    """
    check_count("n_genes", n_genes)
    return long_names(load_model(data, key), n_genes)


def _names(model: Model, named: bool) -> pd.Index:
    return pd.Index(long_names(model), name="factor") if named else short_names(model)


def _with_top_genes(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    return table.assign(top_genes=top_genes(model)[table["factor"].astype(object)].to_numpy()).reset_index(drop=True)


def factors(
    data: Data | Model,
    batch: Any = None,
    *,
    kind: Literal["fitted", "scores", "expression"] = "fitted",
    named: bool = False,
    key: str = DEFAULT_KEY,
) -> pd.DataFrame:
    """Return the loadings as factors x genes: the `data` of decoupler's methods, with rows for `gseapy.prerank`.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, or its model.
    batch
        With a batch's name, `W + V` of that batch on the genes that it measured. Otherwise `W`, on the shared genes.
    kind
        The loadings of the fit, or those of :func:`~scintegrate.tl.factor_loadings` on all genes: signed scores, which
        suit enrichment, or counts per 10,000.
    named
        Whether to use the long names of :func:`factor_names`.
    key
        The `key_added` of the fit.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.get.factors(adata).shape
    (6, 1000)
    """
    check_choice("kind", kind, ["fitted", "scores", "expression"])
    model = load_model(data, key)
    if kind != "fitted":
        if batch is not None or isinstance(data, Model):
            raise ValueError(f"kind={kind!r} is stored with the cells, for all batches. Pass those, without a batch.")
        return load_tables(data, key, LOADINGS)[kind].T.set_axis(_names(model, named)).copy()
    loadings, genes = model.W, model.shared
    if batch is not None:
        check_key(str(batch), model.batches, "the batches of the fit")
        place = model.batches.get_loc(str(batch))
        loadings, genes = model.W + model.V[place], model.measured[place]
    return pd.DataFrame(loadings[genes].T, _names(model, named), model.genes[genes])


def usage(data: Data, *, normalize: bool = False, named: bool = False, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return H as cells x factors.

    Parameters
    ----------
    data, named, key
        As for :func:`factors`.
    normalize
        Whether to give each factor's share of the cell's fitted expression, so that rows sum to 1.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> adata.obs["first"] = si.get.usage(adata)["factor_0"]
    """
    result = load_result(data, key)
    H = usage_shares(result.H, factor_masses(result.model)) if normalize else result.H
    return pd.DataFrame(H, cell_names(fitted_cells(result)), _names(result.model, named), copy=True)


def factor_network(data: Data | Model, n_genes: int = 50, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return each factor's best genes as `source`, `target` and `weight`: the `net` of decoupler's methods.

    Parameters
    ----------
    data, key
        As for :func:`factors`.
    n_genes
        The most genes of a factor. After :func:`~scintegrate.tl.factor_loadings` all genes rank by their score. Before,
        the fitted genes rank by their shared loading, lowered for those that load on many factors.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.get.factor_network(adata, 10).shape
    (60, 3)
    """
    check_count("n_genes", n_genes)
    model = load_model(data, key)
    if (stored := current_tables(data, key, LOADINGS)) is None:
        weights, genes = shared_loadings(model.W, model.V, model.measured).T, model.genes
    else:
        weights, genes = stored["scores"].to_numpy().T, stored["scores"].index
    best = np.argsort(-weights, axis=1, kind="stable")[:, :n_genes]
    columns = {"source": short_names(model).repeat(best.shape[1]), "target": genes[best.ravel()]}
    table = pd.DataFrame(columns | {"weight": np.take_along_axis(weights, best, axis=1).ravel()})
    return table[table["weight"] > 0].drop_duplicates(["source", "target"], ignore_index=True)


def factor_gene_sets(data: Data | Model, n_genes: int = 50, *, key: str = DEFAULT_KEY) -> dict[str, list[str]]:
    """Return each factor's best genes as a list: the `gene_sets` of gseapy, with a `gene_list` in each entry.

    The parameters are those of :func:`factor_network`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> len(si.get.factor_gene_sets(adata, 10)["factor_0"])
    10
    """
    return factor_network(data, n_genes, key=key).groupby("source", sort=False)["target"].agg(list).to_dict()


def factor_markers(
    data: Data,
    factor: int | str | None = None,
    *,
    kind: Literal["shared", "specific"] = "shared",
    key: str = DEFAULT_KEY,
) -> pd.DataFrame:
    """Return the genes that :func:`~scintegrate.tl.factor_markers` found, best first within a factor and group.

    Parameters
    ----------
    data, key
        As for :func:`factors`.
    factor
        A factor's number or name. By default, all.
    kind
        The genes that all groups share, or those that are higher in one.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_markers(adata)
    >>> si.get.factor_markers(adata, kind="specific")["group"].nunique()
    3
    """
    check_choice("kind", kind, ["shared", "specific"])
    table, model = load_tables(data, key, MARKERS)[kind], load_model(data, key)
    if factor is not None:
        table = table[table["factor"] == short_names(model)[find_factor(model, factor)]]
    return _with_top_genes(table.astype({"gene": object}), model)


def factor_summary(data: Data, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return each factor's top genes, kind and specificity, from :func:`~scintegrate.tl.factor_markers`.

    The parameters are those of :func:`factors`.

    Notes
    -----
    A factor's `kind` is the first of these that applies. Without labels, a type that is mostly seen in doublets passes
    for an activity.

    - `unused`: no cell stands out.
    - `outliers`: under 10 cells do, and under 0.5% of all.
    - `mitochondrial`: half of its 10 best genes are, by their `MT-` symbols or human Ensembl ids.
    - `batch`: one batch holds 80% of its cells, at 5 times the others' rate. So may a condition or a type of one batch.
    - `depth`: within populations and batches, log depth explains a quarter of its variance.
    - `activity`: its cells vary in the other factors at least half as much as all cells do. With labels: no label has
      70% of them, and they are under 70% of their labels' cells.
    - `type`: any other.

    `n_cells` counts the cells that stand out.
    `specificity` is the mean of `abs(a - b) / (a + b)` between a group's expression and the rest's, weighted by squared
    loading: 0 if they agree, 1 for a private factor, and NaN with too few cells. `top_group` has the most of its cells,
    and `top_share` of them. `variance_shared` and `variance_specific` are the shares of the sum of squares that it fits
    through W and through V.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_markers(adata)
    >>> si.get.factor_summary(adata).shape
    (6, 8)
    """
    summary = load_tables(data, key, MARKERS)["summary"].copy()
    summary.insert(0, "top_genes", top_genes(load_model(data, key)).to_numpy())
    return summary


def factor_association(data: Data, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return the table of :func:`~scintegrate.tl.factor_association`.

    The parameters are those of :func:`factors`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_association(adata, "cell_type")
    >>> len(si.get.factor_association(adata))
    36
    """
    return _with_top_genes(load_tables(data, key, ASSOCIATION)["table"], load_model(data, key))
