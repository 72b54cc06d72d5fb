"""Factors as named tables."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from .._annotated.cells import cell_names, fitted_cells
from .._annotated.checks import check_choice, check_count, check_key
from .._annotated.counts import Data
from .._annotated.factors import ASSOCIATION, MARKERS, factor_names, find_factor, load_tables
from .._annotated.inmf import DEFAULT_KEY, load_model, load_result
from .._inmf.analysis.markers import shared_loadings
from .._inmf.model import Model


def factors(data: Data | Model, batch: Any = None, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return the loadings as factors x genes: the `data` of decoupler's methods, with rows for `gseapy.prerank`.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, or its model.
    batch
        With a batch's name, `W + V` of that batch on the genes that it measured. Otherwise `W`, on the shared genes.
    key
        The `key_added` of the fit.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.get.factors(adata).shape
    (6, 1000)
    """
    model = load_model(data, key)
    loadings, genes = model.W, model.shared
    if batch is not None:
        check_key(str(batch), model.batches, "the batches of the fit")
        place = model.batches.get_loc(str(batch))
        loadings, genes = model.W + model.V[place], model.measured[place]
    return pd.DataFrame(loadings[genes].T, factor_names(model), model.genes[genes])


def usage(data: Data, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return H as cells x factors.

    Parameters
    ----------
    data, key
        As for :func:`factors`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> adata.obs["first"] = si.get.usage(adata)["factor_0"]
    """
    result = load_result(data, key)
    return pd.DataFrame(result.H, cell_names(fitted_cells(result)), factor_names(result.model), copy=True)


def factor_network(data: Data | Model, n_genes: int = 50, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return each factor's best genes as `source`, `target` and `weight`: the `net` of decoupler's methods.

    Parameters
    ----------
    data, key
        As for :func:`factors`.
    n_genes
        The most genes of a factor. They rank by their shared loading, lowered for genes that load on many factors.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.get.factor_network(adata, 10).shape
    (60, 3)
    """
    check_count("n_genes", n_genes)
    model = load_model(data, key)
    weights = shared_loadings(model.W, model.V, model.measured).T
    best = np.argsort(-weights, axis=1, kind="stable")[:, :n_genes]
    columns = {"source": factor_names(model).repeat(best.shape[1]), "target": model.genes[best.ravel()]}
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
    table = load_tables(data, key, MARKERS)[kind]
    if factor is not None:
        model = load_model(data, key)
        table = table[table["factor"] == factor_names(model)[find_factor(model, factor)]]
    return table.astype({"gene": object}).reset_index(drop=True)


def factor_summary(data: Data, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Return each factor's specificity and share of variance, from :func:`~scintegrate.tl.factor_markers`.

    The parameters are those of :func:`factors`.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_markers(adata)
    >>> si.get.factor_summary(adata).shape
    (6, 6)
    """
    return load_tables(data, key, MARKERS)["summary"].copy()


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
    return load_tables(data, key, ASSOCIATION)["table"].reset_index(drop=True)
