"""The names of factors, and how tables about them are stored."""

import zlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._inmf.analysis.markers import shared_loadings
from .._inmf.model import Model
from .checks import check_key
from .counts import Counts, Data, objects_of
from .inmf import load_model
from .model import is_model_entry

MARKERS, ASSOCIATION, LOADINGS = "markers", "association", "loadings"
_VERSION = 1
_NAMING_GENES = 3


def factor_names(model: Model) -> pd.Index:
    """Return `factor_0` and so on, for the columns of H and W."""
    return pd.Index([f"factor_{place}" for place in range(model.n_comps)], dtype=object, name="factor")


def top_genes(model: Model, count: int = _NAMING_GENES) -> pd.Series:
    """Return each factor's best genes as one text. They come from the model alone, so no later step renames one."""
    weights = shared_loadings(model.W, model.V, model.measured)
    weights = np.where(weights.any(axis=0), weights, model.W + model.V.mean(axis=0)).T
    best = [own[weights[place, own] > 0] for place, own in enumerate(np.argsort(-weights, kind="stable")[:, :count])]
    return pd.Series([", ".join(map(str, model.genes[own])) for own in best], factor_names(model), object, "top_genes")


def long_names(model: Model, count: int = _NAMING_GENES) -> pd.Series:
    """Return names such as `factor_3: ISG15, IFI6, IFIT1`."""
    genes = top_genes(model, count)
    return pd.Series([f"{name}: {own or 'unused'}" for name, own in genes.items()], genes.index, object, "name")


def find_factor(model: Model, factor: int | str) -> int:
    """Return the column of a factor that is given by its number, or by its short or long name."""
    if isinstance(factor, Integral):
        if not 0 <= factor < model.n_comps:
            raise ValueError(f"There is no factor {factor}: they are numbered from 0 to {model.n_comps - 1}.")
        return int(factor)
    check_key(name := str(factor).partition(":")[0], factor_names(model), "the factors")
    return int(factor_names(model).get_loc(name))


def _fingerprint(model: Model) -> int:
    return zlib.crc32(np.ascontiguousarray(model.W, "<f4").tobytes() + np.asarray(model.n_cells, "<i8").tobytes())


def store_tables(
    data: Data, key: str, kind: str, tables: Mapping[str, pd.DataFrame], params: Mapping[str, Any]
) -> None:
    """Write tables to `uns[f"{key}_{kind}"]`, marked with the fit that they describe."""
    fit = _fingerprint(load_model(data, key))
    params = {name: list(value) if isinstance(value, tuple) else value for name, value in params.items()}
    for adata in objects_of(data):
        if key in adata.uns:
            given = {name: value for name, value in params.items() if value is not None}
            adata.uns[f"{key}_{kind}"] = {"version": _VERSION, "fit": fit, "params": given, **tables}


def store_usage(counts: Counts, key: str, usage: pd.DataFrame, params: Mapping[str, Any]) -> None:
    """Write the usage of a catalogue's programs to `obsm[key]`, and how it was found to `uns[key]`."""
    if any(is_model_entry(member.adata.uns.get(key)) for member in counts.members):
        raise ValueError(f"uns[{key!r}] holds a fit, which would be lost. Choose another key_added.")
    usage = usage.rename(columns=lambda name: name.replace("/", "_"))  # a file could not hold it
    for member in counts.members:
        member.adata.obsm[key] = usage.iloc[member.rows].set_axis(member.adata.obs_names)
        member.adata.uns[key] = {"version": _VERSION, "params": dict(params)}


def has_tables(data: Data, key: str, kind: str) -> bool:
    """Tell whether tables of this kind are stored, stale or not."""
    return any(f"{key}_{kind}" in adata.uns for adata in objects_of(data))


def current_tables(data: Data | Model, key: str, kind: str) -> Mapping[str, Any] | None:
    """Return stored tables if they describe the present fit, for a step that can do without them."""
    if isinstance(data, Model):
        return None
    fit, entries = _fingerprint(load_model(data, key)), (adata.uns.get(f"{key}_{kind}") for adata in objects_of(data))
    return load_tables(data, key, kind) if (next(filter(None, entries), None) or {}).get("fit") == fit else None


def load_tables(data: Data, key: str, kind: str) -> Mapping[str, Any]:
    """Return stored tables, after checking that they describe the present fit."""
    model, name = load_model(data, key), f"{key}_{kind}"
    entry = next((adata.uns[name] for adata in objects_of(data) if name in adata.uns), None)
    if entry is None:
        raise KeyError(f"There is no uns[{name!r}]. Run si.tl.factor_{kind} first.")
    if entry["version"] > _VERSION:
        raise ValueError(f"uns[{name!r}] was written by a newer scintegrate. Upgrade to read it.")
    if entry["fit"] != _fingerprint(model):
        raise ValueError(f"uns[{name!r}] is stale: it describes an earlier fit. Run si.tl.factor_{kind} again.")
    return entry


def named(codes: Any, names: pd.Index) -> pd.Categorical:
    """Return a column of names that a file can hold, even when it is empty or has gaps."""
    return pd.Categorical.from_codes(np.asarray(codes, np.int64), pd.Index(list(names), dtype=object))
