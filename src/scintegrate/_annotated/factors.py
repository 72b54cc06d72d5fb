"""The names of factors, and how tables about them are stored."""

import zlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._inmf.model import Model
from .checks import check_key
from .counts import Data, objects_of
from .inmf import load_model

MARKERS, ASSOCIATION = "markers", "association"
_VERSION = 1


def factor_names(model: Model) -> pd.Index:
    """Return `factor_0` and so on, for the columns of H and W."""
    return pd.Index([f"factor_{place}" for place in range(model.n_comps)], dtype=object, name="factor")


def find_factor(model: Model, factor: int | str) -> int:
    """Return the column of a factor that is given by its number or its name."""
    if isinstance(factor, Integral):
        if not 0 <= factor < model.n_comps:
            raise ValueError(f"There is no factor {factor}: they are numbered from 0 to {model.n_comps - 1}.")
        return int(factor)
    check_key(factor, factor_names(model), "the factors")
    return int(factor_names(model).get_loc(factor))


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


def has_tables(data: Data, key: str, kind: str) -> bool:
    """Tell whether tables of this kind are stored, stale or not."""
    return any(f"{key}_{kind}" in adata.uns for adata in objects_of(data))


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
