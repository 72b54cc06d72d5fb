"""Columns of labels to arrays, and what a reference says of a query back to its objects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._reference.labelling import Calls
from .._reference.reference import LabelSet
from .batches import column
from .cells import column_of, has_embedding, labels_of
from .checks import check_key
from .counts import Counts, Data, layer_names
from .transfer import with_unknown

logger = logging.getLogger("scintegrate")
_FORMAT_VERSION = 1


def transferred_key(key: str) -> str:
    """Return the default `obs` key of a transferred column."""
    return f"{key}_transferred".replace("/", "_")


def unknown_key(name: str) -> str:
    """Return the `obs` and `uns` key of the groups of unknown cells in a transferred column."""
    return f"{name}_unknown"


def _holds_labels(values: pd.Series) -> bool:
    """Tell labels from measurements."""
    return not pd.api.types.is_float_dtype(values.dtype)


def source_labels(adata: AnnData, key: str, layer: str | None) -> pd.Categorical | None:
    """Return the labels that `key` names in the source of a transfer, or None if it names something else."""
    if layer is not None:
        check_key(layer, layer_names(adata), "the source's layers")
    if key not in adata.obs.columns or not _holds_labels(values := column(adata.obs, key)):
        return None
    return pd.Categorical(values)


def reference_labels(data: Data, key: str) -> pd.Categorical:
    """Return an `obs` column of labels, in its own type."""
    if not _holds_labels(values := column_of(data, key)):
        raise TypeError(f"obs[{key!r}] holds floats, and not labels. Convert it with .astype('category') if it does.")
    labels_of(data, key)  # refuses cell names, which a model must not hold
    return pd.Categorical(values)


def layout_key(data: Data, basis: str) -> str:
    """Return the `obsm` key that a basis names: as in scanpy, `"umap"` is `"X_umap"`."""
    return f"X_{basis}" if not has_embedding(data, basis) and has_embedding(data, f"X_{basis}") else basis


def label_set(key: str, labels: pd.Categorical) -> LabelSet:
    """Return labels as arrays that a file can hold. Names that are not whole numbers or booleans become text."""
    kind = pd.api.types.infer_dtype(labels.categories)
    dtype = {"integer": np.int64, "boolean": bool}.get(kind)
    names = np.asarray(labels.categories, dtype) if dtype else np.array(list(map(str, labels.categories)), object)
    return LabelSet(key, names, bool(labels.ordered), labels.codes.astype(np.int32))


def dtype_of(labels: LabelSet) -> pd.CategoricalDtype:
    """Return the type of a column of these labels."""
    return pd.CategoricalDtype(list(labels.names), labels.ordered)


@dataclass(frozen=True)
class UnknownGroup:
    """A population of unknown cells, by name."""

    nearest: str
    higher: Sequence[str]
    lower: Sequence[str]


@dataclass(frozen=True)
class Labelled:
    """One column's calls for the cells of an input. `groups` are those that `calls.population` numbers."""

    labels: LabelSet
    calls: Calls
    groups: list[UnknownGroup]


@dataclass(frozen=True)
class Annotation:
    """What a model's reference says of the cells of an input."""

    columns: list[Labelled]
    basis: str | None = None
    layout: NDArray[np.float32] | None = None


def store_annotation(counts: Counts, annotation: Annotation) -> None:
    """Write labels and layout to every object of the input."""
    for member in counts.members:
        for each in annotation.columns:
            store_labels(member.adata, member.rows, each, transferred_key(each.labels.key), dtype_of(each.labels))
        if annotation.basis is not None and annotation.layout is not None:
            _store_layout(member.adata, annotation.basis, annotation.layout[member.rows])


def store_labels(
    adata: AnnData, rows: slice, labelled: Labelled, name: str, dtype: pd.CategoricalDtype, *, unknown: bool = True
) -> None:
    """Write these rows of the calls to an object, with the groups of its unknown cells, largest first."""
    calls = labelled.calls
    new = (calls.novelty > 1) & unknown
    adata.obs[name] = with_unknown(calls.codes[rows], dtype, new[rows])
    adata.obs[f"{name}_confidence"] = calls.confidence[rows]

    members = np.where(new, calls.population, -1)
    sizes = np.bincount(members[members >= 0], minlength=len(labelled.groups))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    ranks = np.full(len(sizes) + 1, -1)
    ranks[order] = np.arange(len(order))
    names = [f"unknown {rank + 1}" for rank in range(len(order))]
    groups = [labelled.groups[number] for number in order]
    adata.obs[unknown_key(name)] = pd.Categorical.from_codes(ranks[members[rows]], pd.Index(names, dtype=object))
    adata.uns[unknown_key(name)] = {
        "version": _FORMAT_VERSION,
        "label_key": labelled.labels.key,
        "groups": np.array(names, object),
        "nearest": np.array([group.nearest for group in groups], object),
        "higher": np.array([", ".join(group.higher) for group in groups], object),
        "lower": np.array([", ".join(group.lower) for group in groups], object),
    }
    if new[rows].any():
        logger.info("%d of %d cells are unknown in obs[%r]. See si.get.unknown.", new[rows].sum(), adata.n_obs, name)


def transferred_columns(adata: AnnData) -> dict[str, str]:
    """Return the `obs` columns of labels from a reference, each with the reference's own column."""
    names = (name for name in adata.obs.columns if isinstance(name, str) and unknown_key(name) in adata.uns)
    return {name: str(adata.uns[unknown_key(name)]["label_key"]) for name in names}


def find_transferred(adata: AnnData, key: str | None) -> str:
    """Return the transferred column that `key` means: itself, the one that came from it, or else the first."""
    columns = transferred_columns(adata)
    if not columns:
        raise KeyError(
            "There are no labels from a reference. Run si.tl.project with a labelled model, or si.tl.transfer."
        )
    found = [name for name, own in columns.items() if key in (None, name)] or [
        name for name, own in columns.items() if own == key
    ]
    if not found:
        raise KeyError(f"{key!r} is not among the transferred labels, which are {', '.join(map(repr, columns))}.")
    if (version := adata.uns[unknown_key(found[0])]["version"]) > _FORMAT_VERSION:
        raise ValueError(f"uns[{unknown_key(found[0])!r}] has format {version}, from a newer scintegrate: upgrade it.")
    return found[0]


def _store_layout(adata: AnnData, basis: str, layout: NDArray) -> None:
    """Write a layout. Another one of that name is kept under a name that is free."""
    if basis in adata.obsm and not np.array_equal(adata.obsm[basis], layout):
        names = (f"{basis}_before" + f"_{number}" * (number > 1) for number in count(1))
        kept = next(name for name in names if name not in adata.obsm)
        adata.obsm[kept] = adata.obsm[basis]
        logger.info("obsm[%r] is now the reference's layout. What it held is in obsm[%r].", basis, kept)
    adata.obsm[basis] = layout
