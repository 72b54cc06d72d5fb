"""Reading the modalities of a MuData: their names, and the hints that link them."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .cells import are_placeholders
from .checks import check_key, listed
from .representations import stored_representation

logger = logging.getLogger("scintegrate")

PerModality = str | Mapping[str, str] | Sequence[str]

MAX_LABELS = 1_000


def as_mudata(modalities: Mapping[str, AnnData]) -> MuData:
    """Return a new MuData."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about a default of mudata's that is not used here
        return MuData(modalities)


def check_mudata(mdata: Any) -> None:
    """Refuse what is no MuData."""
    if not isinstance(mdata, MuData):
        raise TypeError(
            f"Expected a MuData object, but got {type(mdata).__name__}. "
            "Make one with mudata.MuData({'rna': rna, 'atac': atac})."
        )


def modality_pair(mdata: MuData, modalities: Sequence[str] | None) -> tuple[str, str]:
    """Return the names of two modalities that hold uniquely named cells."""
    check_mudata(mdata)
    names = list(mdata.mod) if modalities is None else [modalities] if isinstance(modalities, str) else list(modalities)
    if len(names) != 2 or names[0] == names[1]:
        raise ValueError(f"Name two different modalities, out of {listed(mdata.mod)}, but got {listed(names)}.")
    for name in names:
        check_key(name, mdata.mod, "the modalities")
        cells = mdata.mod[name].obs_names
        if len(cells) == 0:
            raise ValueError(f"Modality {name!r} has no cells.")
        if not cells.is_unique:
            raise ValueError(
                f"Modality {name!r} has duplicate cell names ({listed(cells[cells.duplicated()].unique(), 3)}), and "
                f"partners are stored by name. Run mdata[{name!r}].obs_names_make_unique() first."
            )
    return str(names[0]), str(names[1])


def modality_names(mdata: MuData, modalities: Sequence[str] | None) -> list[str]:
    """Return the names of two or more modalities, as `modality_pair` does."""
    check_mudata(mdata)
    names = list(mdata.mod) if modalities is None else [modalities] if isinstance(modalities, str) else list(modalities)
    if len(names) <= 2 or len(set(names)) < len(names):
        return list(modality_pair(mdata, names))
    return [str(names[0]), *(modality_pair(mdata, (names[0], other))[1] for other in names[1:])]


def for_each(argument: str, value: PerModality | None, pair: Sequence[str], mdata: MuData) -> list[str | None]:
    """Return an argument's value for each modality, whether it was given once, by name or in order."""
    if value is None or isinstance(value, str):
        return [value] * len(pair)
    if isinstance(value, pd.Series) and value.index.inferred_type != "integer":
        value = value.to_dict()
    if isinstance(value, Mapping):
        for name in value:
            check_key(name, mdata.mod, f"the modalities, so it cannot be in {argument}")
        return [value.get(name) for name in pair]
    if len(value) != len(pair):
        raise ValueError(f"{argument} must be one key, or one for each of {listed(pair)}, but is {value!r}.")
    return list(value)


def _for_both(argument: str, value: PerModality, pair: tuple[str, str], mdata: MuData) -> list[str]:
    keys = [key for key in for_each(argument, value, pair, mdata) if key is not None]
    if len(keys) != 2:
        raise ValueError(f"{argument} needs a key for each of {listed(pair)}, but is {value!r}.")
    return keys


def shared_embedding(mdata: MuData, pair: tuple[str, str], keys: PerModality) -> tuple[np.ndarray, np.ndarray]:
    """Return each modality's rows of an embedding whose columns mean the same in both."""
    both = list(zip(pair, _for_both("shared_rep", keys, pair, mdata), strict=True))
    first, second = (stored_representation(mdata.mod[name], name, key) for name, key in both)
    own, other = (_column_names(mdata.mod[name], key) for name, key in both)
    if own is not None and other is not None and not own.equals(other) and len(common := own[own.isin(other)]):
        if own.has_duplicates or other.has_duplicates:
            raise ValueError("shared_rep's columns are matched by name, but some names occur twice. Make them unique.")
        logger.info("Using the %d columns of shared_rep that both modalities have.", len(common))
        return first[:, own.get_indexer(common)], second[:, other.get_indexer(common)]
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"shared_rep must have the same columns in both modalities, but has {first.shape[1]} in {pair[0]!r} and "
            f"{second.shape[1]} in {pair[1]!r}."
        )
    return first, second


def _column_names(adata: AnnData, key: str) -> pd.Index | None:
    names = adata.var_names if key == "X" else getattr(adata.obsm[key], "columns", None)
    return None if names is None else pd.Index(names).astype(str)


def label_codes(
    mdata: MuData, pair: tuple[str, str], keys: PerModality, argument: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return both modalities' labels as codes of one list. Missing ones are -1, as are a hint's placeholders."""
    columns = []
    for name, key in zip(pair, _for_both(argument, keys, pair, mdata), strict=True):
        check_key(key, mdata.mod[name].obs.columns, f"mdata[{name!r}].obs")
        columns.append(pd.factorize(np.asarray(mdata.mod[name].obs[key], dtype=object)))
    # As text, so that the number 1 on one side, which missing values turn into 1.0, meets "1" on the other.
    texts = [
        [str(int(label)) if isinstance(label, float) and label.is_integer() else str(label) for label in labels]
        for _, labels in columns
    ]
    known = pd.Index(texts[0] + texts[1]).unique().drop("", errors="ignore")
    if argument == "label_key":
        known = known[~are_placeholders(known)]
    first, second = (
        np.append(known.get_indexer(text), -1)[codes] for (codes, _), text in zip(columns, texts, strict=True)
    )
    return first, second


def label_hints(mdata: MuData, pair: tuple[str, str], keys: PerModality) -> tuple[np.ndarray, np.ndarray]:
    """Return label codes that can link the modalities."""
    first, second = label_codes(mdata, pair, keys, "label_key")
    if not np.isin(first[first >= 0], second).any():
        raise ValueError(
            f"No label in label_key={keys!r} occurs in both {pair[0]!r} and {pair[1]!r}. Spell the labels alike, and "
            "leave those of other cells missing."
        )
    if max(first.max(), second.max()) >= MAX_LABELS:
        raise ValueError(f"label_key={keys!r} has over {MAX_LABELS:,} labels. Pass pairs of cells as known_pairs.")
    return first, second


def pair_rows(
    mdata: MuData, pair: tuple[str, str], known: Iterable[Sequence[str]] | pd.DataFrame, capacity: int
) -> np.ndarray:
    """Return the distinct known pairs as rows of the two modalities."""
    if isinstance(known, pd.DataFrame):
        known = (known[list(pair)] if set(pair) <= set(known.columns) else known).to_numpy()
    elif isinstance(known, pd.Series) and (known.name, known.index.name) == pair:
        known = zip(known, known.index, strict=True)
    listing = list(known.items() if isinstance(known, Mapping | pd.Series) else known)
    if any(isinstance(item, str) or np.shape(item) != (2,) for item in listing):
        raise ValueError(
            f"known_pairs must hold pairs of cell names, such as [('cell of {pair[0]}', 'cell of {pair[1]}')]."
        )
    names = np.array(listing, dtype=str).reshape(-1, 2)
    cells = [mdata.mod[name].obs_names for name in pair]
    rows = np.column_stack([cells[i].get_indexer(names[:, i]) for i in (0, 1)])
    for i in (0, 1):
        absent = names[rows[:, i] < 0, i]
        if len(absent):
            swapped = f" They are cells of {pair[1 - i]!r}: give each pair in the order {pair}."
            raise ValueError(
                f"known_pairs names cells that are not in {pair[i]!r}: {listed(absent, 3)}."
                + (swapped if (cells[1 - i].get_indexer(absent) >= 0).all() else "")
            )
    rows = np.unique(rows, axis=0)
    smaller = 1 if len(cells[0]) >= len(cells[1]) else 0
    for i in (0, 1):
        limit = capacity if i == smaller else 1
        crowded = np.flatnonzero(np.bincount(rows[:, i]) > limit)
        if len(crowded):
            raise ValueError(
                f"known_pairs gives {listed(cells[i][crowded], 3)} of {pair[i]!r} more than {limit} partner(s). Only "
                "cells of the smaller modality can have several, up to capacity."
            )
    return rows
