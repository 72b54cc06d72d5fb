"""Columns of `obs` as batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .checks import check_key, listed

BatchKey = str | Sequence[str] | None
ONLY_BATCH = "all"
# The finest first. These are the names that scanpy, Seurat, CELLxGENE and io.open give.
_BATCH_COLUMNS = (
    "batch",
    "batch_id",
    "sample",
    "sample_id",
    "library_id",
    "orig.ident",
    "donor",
    "donor_id",
    "dataset",
    "dataset_id",
    "study",
)
_LEAST_MEAN_BATCH = 20


@dataclass(frozen=True)
class Batches:
    """The names of the batches that have cells, and each cell's place among them."""

    names: pd.Index
    codes: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.names)

    def find(self, wanted: Any, argument: str) -> NDArray[np.intp]:
        """Return the places of one or more batches that an argument names."""
        wanted = [str(name) for name in (wanted if pd.api.types.is_list_like(wanted) else [wanted])]
        for name in wanted:
            check_key(name, self.names, f"the batches that {argument} may name")
        return self.names.get_indexer(wanted)

    def spread(self, value: Any, default: Any, argument: str) -> list[Any]:
        """Return one value for each batch, from one for all or a mapping for some."""
        value = value.to_dict() if isinstance(value, pd.Series) else value
        values = [default if isinstance(value, Mapping) or value is None else value] * len(self)
        if isinstance(value, Mapping):
            for place, own in zip(self.find(list(value), argument), value.values(), strict=True):
                values[place] = own
        return values


def column(frame: Any, key: str, where: str = "adata.obs") -> pd.Series:
    """Return a column of `obs` or `var`, which may be lazy."""
    check_key(key, frame.columns, where)
    return frame[key].reset_index(drop=True) if isinstance(frame, pd.DataFrame) else pd.Series(np.asarray(frame[key]))


def as_names(values: pd.Series | pd.Categorical) -> pd.Categorical:
    """Return labels of any type as text categories, without unused ones. Missing labels stay missing."""
    labels = pd.Categorical(values)
    used = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories)) > 0
    places, names = pd.factorize(np.array([str(name) for name in labels.categories[used]], object))
    recoded = np.full(len(used) + 1, -1, np.int32)
    recoded[np.flatnonzero(used)] = places
    return pd.Categorical.from_codes(recoded[labels.codes], pd.Index(names, dtype=object))


def combine(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    """Return one category for each combination of labels that occurs."""
    combined = columns[0]
    for other in columns[1:]:
        width = len(other.categories)
        pairs, codes = np.unique(combined.codes.astype(np.int64) * width + other.codes, return_inverse=True)
        names = pd.Index([f"{combined.categories[pair // width]} | {other.categories[pair % width]}" for pair in pairs])
        if names.has_duplicates:
            raise ValueError(f"Different batches would share the name {listed(names[names.duplicated()])}. Rename one.")
        combined = pd.Categorical.from_codes(codes, names)
    return combined


def key_list(key: Any) -> list[str]:
    """Return one column's name, several or none, as a list."""
    return list(key) if pd.api.types.is_list_like(key) else [] if key is None else [key]


def batch_labels(adata: AnnData, batch_key: BatchKey) -> pd.Categorical:
    """Return each cell's batch, from one column, from several, or from none."""
    columns = []
    for key in key_list(batch_key):
        labels = as_names(values := column(adata.obs, key))
        if pd.api.types.is_numeric_dtype(values):
            _check_not_a_measurement(key, values, labels)
        if (missing := labels.codes < 0).any():
            raise ValueError(
                f"obs[{key!r}] has missing batch labels, for {missing.sum()} of the cells "
                f"({listed(adata.obs_names[missing][:3])} among them). Fill them in, or remove those cells."
            )
        columns.append(labels)
    if not columns:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, np.int8), [ONLY_BATCH])
    combined = combine(columns)
    if len(combined.categories) > max(10, adata.n_obs / 2):
        raise ValueError(
            f"batch_key={batch_key!r} gives {len(combined.categories)} batches for {adata.n_obs} cells, so it looks "
            "like a cell id or a measurement. Name the column that says which sample or run a cell comes from."
        )
    return combined


def _check_not_a_measurement(key: str, values: pd.Series, labels: pd.Categorical) -> None:
    """Refuse many numbers that are fractions or have a tail of rare values. Numbered samples are neither."""
    sizes = np.bincount(labels.codes[labels.codes >= 0])
    if len(sizes) > 10 and ((sizes <= max(3, np.median(sizes) / 100)).mean() > 0.1 or (values.dropna() % 1).any()):
        raise ValueError(
            f"obs[{key!r}] holds {len(sizes)} different numbers, so it looks like a cell id or a measurement. "
            "batch_key takes labels, and cannot regress a number out. If these do name batches, convert the "
            "column with .astype('category')."
        )


def obvious_batch_column(adata: AnnData) -> str | None:
    """Return a complete column of several batches, under a name that can mean nothing else."""
    names = {str(name).lower(): name for name in adata.obs.columns}
    for name in (names[usual] for usual in _BATCH_COLUMNS if usual in names):
        values = column(adata.obs, name)
        if pd.api.types.is_float_dtype(values.dtype) or values.isna().any():
            continue
        if 1 < values.nunique() <= adata.n_obs / _LEAST_MEAN_BATCH:
            return name
    return None


def as_batches(labels: pd.Categorical) -> Batches:
    """Return complete labels as batches."""
    return Batches(pd.Index(labels.categories, dtype=object), labels.codes.astype(np.int32))
