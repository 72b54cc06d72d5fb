"""The two ends of a transfer through an embedding: which cells they are, and which embedding they share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._inmf.model import Model
from .batches import as_names, column
from .checks import check_key, check_not_backed_view, listed
from .counts import Data, datasets_of
from .embeddings import read_embedding
from .inmf import DEFAULT_KEY, embedding_key, load_model, load_result, same_space
from .model import is_model_entry


@dataclass(frozen=True)
class EmbeddedCells:
    """Some cells of an AnnData, and the `obsm` key of their embedding."""

    adata: AnnData
    rows: NDArray[np.intp]
    use_rep: str

    @property
    def fit_key(self) -> str | None:
        """The key of the fit that made the embedding, if it is one of ours."""
        return _fit_of(self.adata, self.use_rep)

    @cached_property
    def embedding(self) -> NDArray[np.float32]:
        """The coordinates of all the object's cells."""
        return read_embedding(self.adata, self.use_rep).astype(np.float32, copy=False)


def find_ends(data: Data, source: Any, target: Any, use_rep: str | None) -> tuple[EmbeddedCells, EmbeddedCells]:
    """Return the cells that `source` and `target` mean. Without a target, it is the rest of `data`."""
    giver, taker = _owner(data, source, "source"), _owner(data, target, "target")
    source_rep, target_rep = _shared_embedding(giver, taker, use_rep)
    giving, taking = (
        _cells(data, giver, source, source_rep, "source"),
        _cells(data, taker, target, target_rep, "target"),
    )
    if target is None and giver is taker:
        taking = EmbeddedCells(taker, np.setdiff1d(taking.rows, giving.rows), target_rep)
    if not len(giving.rows) or not len(taking.rows):
        raise ValueError(f"The source has {len(giving.rows)} cells and the target {len(taking.rows)}. Both need some.")
    if giving.embedding.shape[1] != taking.embedding.shape[1]:
        raise ValueError(f"obsm[{target_rep!r}] must be of one width in the source and the target.")
    return giving, taking


def find_placed(data: Data, target: Any, use_rep: str | None, model: Model) -> EmbeddedCells:
    """Return the cells that `target` means, in the embedding that a projection on the model gave them."""
    adata = _owner(data, target, "target")
    for name in _candidates(adata) if use_rep is None else [use_rep]:
        if (key := _fit_of(adata, name)) and same_space(load_result(adata, key).model, model):
            return _cells(data, adata, target, name, "target")
    raise ValueError("The target has no embedding from this model. Place it with si.tl.project(target, model).")


def _owner(data: Data, which: Any, argument: str) -> AnnData:
    named = datasets_of(data)
    if named is not None and not isinstance(which, AnnData):
        check_key(which, named, f"the data sets that {argument} may name")
        which = named[which]
    adata = which if isinstance(which, AnnData) else data
    check_not_backed_view(adata)
    return adata


def _fit_of(adata: AnnData, use_rep: str) -> str | None:
    key = use_rep.removeprefix("X_")
    return key if embedding_key(key) == use_rep and is_model_entry(adata.uns.get(key)) else None


def _candidates(adata: AnnData) -> list[str]:
    """Return the embeddings that fits have made, with the default key first."""
    default = embedding_key(DEFAULT_KEY)
    return sorted((name for name in adata.obsm if name == default or _fit_of(adata, name)), key=default.__ne__)


def _shared_embedding(source: AnnData, target: AnnData, use_rep: str | None) -> tuple[str, str]:
    """Return each side's `obsm` key. They differ where a fit and a projection into it had different `key_added`."""
    options = []
    for adata, other, name in ((source, target, "source"), (target, source, "target")):
        own = [use_rep] if use_rep and use_rep in adata.obsm else _candidates(adata)
        if not own or (use_rep is not None and use_rep not in adata.obsm and not _fit_of(other, use_rep)):
            where = f"the {name}'s obsm. Run si.tl.inmf or si.tl.project first"
            check_key(use_rep or embedding_key(DEFAULT_KEY), adata.obsm, where)
        options.append(own)

    def comparable(source_rep: str, target_rep: str) -> bool:
        keys = _fit_of(source, source_rep), _fit_of(target, target_rep)
        if source is target or keys[0] is None or keys[1] is None:
            return source_rep == target_rep
        return same_space(load_model(source, keys[0]), load_model(target, keys[1]))

    pairs = [(theirs, own) for own in options[1] for theirs in options[0] if comparable(theirs, own)]
    if not pairs:
        raise ValueError(
            f"The source's {listed(options[0])} and the target's {listed(options[1])} come from different fits, so "
            "they cannot be compared. Place the target with si.tl.project(target, source)."
        )
    if pairs[0][1] != embedding_key(DEFAULT_KEY) and len(choices := dict.fromkeys(own for _, own in pairs)) > 1:
        raise ValueError(f"There are several fits. Pass use_rep= one of {listed(choices)}.")
    for adata, name in zip((source, target), pairs[0], strict=True):
        if key := _fit_of(adata, name):
            load_result(adata, key)
    return pairs[0]


def _cells(data: Data, adata: AnnData, which: Any, use_rep: str, argument: str) -> EmbeddedCells:
    if which is None or isinstance(which, AnnData) or adata is not data:
        return EmbeddedCells(adata, np.arange(adata.n_obs), use_rep)
    if np.ndim(which) and pd.api.types.infer_dtype(which, skipna=True) == "boolean":
        return EmbeddedCells(adata, np.flatnonzero(_mask(adata, which, argument)), use_rep)
    batches = as_names(column(adata.obs, load_result(adata, use_rep.removeprefix("X_")).params["batch_key"]))
    wanted = [str(name) for name in np.atleast_1d(which)]
    for name in wanted:
        check_key(name, batches.categories, f"the batches that {argument} may name")
    return EmbeddedCells(adata, np.flatnonzero(batches.isin(wanted)), use_rep)


def _mask(adata: AnnData, marks: Any, argument: str) -> NDArray[np.bool_]:
    """Return a mask in the order of the cells. A Series is matched by name, unless it has only positions."""
    names = adata.obs_names
    if isinstance(marks, pd.Series) and not isinstance(marks.index, pd.RangeIndex) and not marks.index.equals(names):
        if marks.index.has_duplicates or names.has_duplicates:
            raise ValueError(f"{argument} is matched by cell name, but names repeat. Make them unique.")
        if len(absent := names[~names.isin(marks.index)]):
            raise ValueError(f"{argument} is matched by cell name, and lacks {len(absent)} cells: {listed(absent)}.")
        marks = marks.loc[names]
    if len(marks) != adata.n_obs:
        raise ValueError(f"{argument} marks {len(marks)} cells, but there are {adata.n_obs}.")
    return pd.array(marks, dtype="boolean").to_numpy(dtype=bool, na_value=False)
