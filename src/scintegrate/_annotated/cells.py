"""Labels and embeddings of the cells of an input, which may be one AnnData or several."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from .batches import Batches, BatchKey, as_batches, as_names, batch_labels, column
from .checks import listed
from .counts import Data, objects_of
from .embeddings import read_embedding
from .inmf import DEFAULT_KEY, StoredResult
from .model import is_model_entry

_PLACEHOLDERS = ["", "unknown", "unlabeled", "unlabelled", "unassigned", "nan", "na", "none", "-1"]


def are_placeholders(labels: pd.Index) -> NDArray[np.bool_]:
    """Mark the texts that say that a cell has no label."""
    return np.asarray(labels.astype(str).str.strip().str.lower().isin(_PLACEHOLDERS))


def fit_params(data: Data, key: str = DEFAULT_KEY) -> Mapping[str, Any]:
    """Return the parameters of a stored fit, or nothing if there is none."""
    entry = objects_of(data)[0].uns.get(key)
    return entry.get("params", {}) if is_model_entry(entry) else {}


def fitted_cells(result: StoredResult) -> Data:
    """Return the input of a result, without the objects that took no part in it."""
    return result.objects[0] if len(result.objects) == 1 else dict(enumerate(result.objects))


def batches_of(data: Data, batch_key: BatchKey) -> Batches:
    """Return the batches that `batch_key` names, or else those of the stored fit."""
    batch_key = fit_params(data).get("batch_key") if batch_key is None else batch_key
    if batch_key is None:
        columns = listed(objects_of(data)[0].obs.columns)
        raise ValueError(f"Pass batch_key, the obs column of each cell's batch. There is {columns}.")
    return as_batches(union_categoricals([batch_labels(adata, batch_key) for adata in objects_of(data)]))


def column_of(data: Data, key: str) -> pd.Series:
    """Return an `obs` column for all cells."""
    return pd.concat([column(adata.obs, key) for adata in objects_of(data)], ignore_index=True)


def labels_of(data: Data, key: str) -> pd.Categorical:
    """Return an `obs` column as text categories, in which missing labels stay missing."""
    labels = union_categoricals([as_names(column(adata.obs, key)) for adata in objects_of(data)])
    if not len(labels.categories):
        raise ValueError(f"obs[{key!r}] labels no cell.")
    if len(labels.categories) > max(10, len(labels) / 2):
        raise ValueError(
            f"obs[{key!r}] has {len(labels.categories)} values for {len(labels)} cells, so it looks like a cell id or "
            "a measurement. Name a column of labels."
        )
    return labels


def numbers_of(data: Data, key: str) -> NDArray[np.float64]:
    """Return a numeric `obs` column, with NaN where it is missing."""
    values = column_of(data, key)
    if not pd.api.types.is_numeric_dtype(values):
        raise TypeError(f"obs[{key!r}] must hold numbers, but its type is {values.dtype}.")
    return values.to_numpy(float, na_value=np.nan)


def cell_names(data: Data) -> pd.Index:
    """Return the names of all cells."""
    first, *others = (adata.obs_names for adata in objects_of(data))
    return first.append(others)


def has_embedding(data: Data, key: str) -> bool:
    """Tell whether every cell has this `obsm` entry."""
    return all(key in adata.obsm for adata in objects_of(data))


def embedding_of(data: Data, key: str, rows: NDArray[np.intp] | slice = slice(None)) -> NDArray[np.float32]:
    """Return the finite values of an `obsm` entry."""
    parts = [read_embedding(adata, key) for adata in objects_of(data)]
    tables = [adata.obsm.get(key) for adata in objects_of(data)]
    if len(tables) > 1 and all(isinstance(table, pd.DataFrame) for table in tables):
        names = tables[0].columns
        if names.is_unique and all(set(table.columns) == set(names) for table in tables):
            parts = [part[:, table.columns.get_indexer(names)] for part, table in zip(parts, tables, strict=True)]
        elif not all(table.columns.equals(names) for table in tables):
            raise ValueError(f"The columns of obsm[{key!r}] are matched by name, but differ between the objects.")
    values = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return np.ascontiguousarray(values[rows], np.float32)
