"""Where the results of an iNMF go in an AnnData, and reading them back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._inmf.model import Model
from .batches import Batches, as_names, column
from .checks import check_not_backed_view, listed
from .counts import Counts, Data, Member, objects_of
from .model import is_model_entry, model_entry, read_model_entry

DEFAULT_KEY, SUGGESTION_KEY = "inmf", "suggest_k"
_PROJECTED, _UNMEASURED, _INPUT = "projected", "unmeasured", "input"


def embedding_key(key: str) -> str:
    """Return the `obsm` key of the aligned embedding."""
    return f"X_{key}"


def usage_key(key: str) -> str:
    """Return the `obsm` key of H."""
    return f"{key}_H"


def loadings_key(key: str) -> str:
    """Return the `varm` key of W."""
    return f"{key}_W"


def total_key(key: str) -> str:
    """Return the `obs` key of each cell's total over all genes of the fitted matrix."""
    return f"{key}_total"


def novelty_key(key: str) -> str:
    """Return the `obs` key that says how unlike the reference a projected cell is."""
    return f"{key}_novelty"


def on_var(member: Member, counts: Counts, by_gene: NDArray) -> NDArray:
    """Return rows for the object's own `var`, from rows for all the genes of the input. Other genes get zeros."""
    if not member.from_raw or member.adata.var_names.equals(counts.genes[member.columns]):
        return by_gene[member.columns]
    first = np.flatnonzero(~counts.genes.duplicated())
    places = counts.genes[first].get_indexer(member.adata.var_names)
    rows = by_gene[first[places]]
    rows[places < 0] = 0
    return rows


@dataclass(frozen=True)
class Result:
    """What a fit, a projection or an extension found for the cells of an input."""

    counts: Counts
    columns: NDArray[np.intp]
    """The model's genes in the input, or -1."""
    model: Model
    H: NDArray[np.float32]
    embedding: NDArray[np.float32]
    totals: NDArray[np.float32] | None
    values: NDArray
    coverage: float | None = None
    projected: bool = False
    novelty: NDArray[np.float32] | None = None
    assays: NDArray[np.int64] | None = None
    """For projected batches, the model's assay that each was taken for."""


def store_result(result: Result, key: str, params: Mapping[str, Any]) -> None:
    """Write a result to every object of its input."""
    counts, model, found, batches = result.counts, result.model, result.columns >= 0, result.counts.batches
    W = np.zeros((len(counts.genes), model.n_comps), np.float32)
    W[result.columns[found]] = model.W[found]
    # Where no one column names the batches, a new one does, so that later calls can find each cell's.
    batch_column = counts.batch_column or f"{key}_batch"
    params = {"batch_key": batch_column, "flavor": model.flavor, "n_comps": model.n_comps, **params}
    if result.coverage is not None:
        params["coverage"] = result.coverage
    entry = model_entry(model)
    if result.projected:  # the model knows nothing of these cells, and later calls must recognise them
        entry[_PROJECTED] = {
            "batches": np.asarray(batches.names, object),
            "n_cells": np.bincount(batches.codes),
            "squares": _squares(result.H, batches.codes, len(batches)),
            "values": result.values,
            "assays": result.assays,
        }
    if len(gaps := np.flatnonzero(~counts.measured.all(axis=0))):
        entry[_UNMEASURED] = {
            "batches": np.asarray(batches.names, object),
            "genes": np.asarray(counts.genes[gaps], object),
            "table": ~counts.measured[:, gaps],
        }
    for member in counts.members:
        adata = member.adata
        adata.obsm[usage_key(key)] = result.H[member.rows]  # first, since it turns a view into an object of its own
        adata.obsm[embedding_key(key)] = result.embedding[member.rows]
        adata.varm[loadings_key(key)] = on_var(member, counts, W)
        if counts.batch_column is None:
            labels = pd.Categorical.from_codes(batches.codes[member.rows], batches.names)
            adata.obs[batch_column] = labels.remove_unused_categories()
        for name, by_cell in ((total_key(key), result.totals), (novelty_key(key), result.novelty)):
            if by_cell is not None:
                adata.obs[name] = by_cell[member.rows]
            elif name in adata.obs and isinstance(adata.obs, pd.DataFrame):
                del adata.obs[name]
        seen = {"n_genes": len(member.columns)} | {step: step in _scanpy_steps(adata) for step in ("log1p", "scale")}
        adata.uns[key] = {"params": dict(params), _INPUT: seen, **entry}


def _scanpy_steps(adata: AnnData) -> set[str]:
    traces = {"log1p": "log1p" in adata.uns, "scale": {"mean", "std"} <= set(adata.var.columns)}
    return {step for step, found in traces.items() if found}


def changes_since_fit(member: Member, key: str) -> tuple[set[str], bool]:
    """Return the steps of scanpy that have left a trace since a fit, and whether genes are known to be dropped."""
    seen = member.adata.uns.get(key, {}).get(_INPUT, {})
    steps = {step for step in _scanpy_steps(member.adata) if not seen.get(step)}
    return steps, len(member.columns) < seen.get("n_genes", 0)


def _entry(adata: AnnData, key: str) -> Any:
    if not is_model_entry(adata.uns.get(key)):
        others = [name for name, entry in adata.uns.items() if is_model_entry(entry)]
        lost = " Concatenating keeps it only for one fit, with uns_merge='same'." * (usage_key(key) in adata.obsm)
        advice = f"Pass key= one of {listed(others)}." if others else f"Run si.tl.inmf first.{lost}"
        raise KeyError(f"There is no iNMF result in uns[{key!r}]. {advice}")
    return adata.uns[key]


def load_model(data: Data | Model, key: str = DEFAULT_KEY) -> Model:
    """Return the model of a fitted input, or a model as it is."""
    if isinstance(data, Model):
        return data
    objects = objects_of(data)
    if not all(isinstance(adata, AnnData) for adata in objects):
        hint = " Load a model file with si.io.load_model." * isinstance(data, str | os.PathLike)
        raise TypeError(f"Expected a fitted AnnData or a Model, but got {type(data).__name__}.{hint}")
    fitted = next((adata for adata in objects if key in adata.uns), objects[0])
    return read_model_entry(_entry(fitted, key), f"uns[{key!r}]")


def fit_keys(data: Data | Model) -> list[str]:
    """Return the keys of an input's fits."""
    entries = [entry for adata in objects_of(data) for entry in getattr(adata, "uns", {}).items()]
    return list(dict.fromkeys(name for name, entry in entries if is_model_entry(entry)))


def model_for(data: Data | Model, key: str) -> Model:
    """Return the model that a call which writes to `key` means: the fit of that key, the only one or the default."""
    keys = fit_keys(data)
    return load_model(data, key if key in keys else keys.pop() if len(keys) == 1 else DEFAULT_KEY)


def with_unmeasured(counts: Counts, key: str) -> Counts:
    """Return the counts with the genes that a stored result took for unmeasured. Batches must be the result's."""
    entry = counts.members[0].adata.uns.get(key, {}).get(_UNMEASURED, {})
    if len(entry) < 3:  # concatenating drops the parts that differ
        return counts
    measured, genes = counts.measured.copy(), np.asarray(entry["genes"], object)
    for name, gaps in zip(entry["batches"], np.asarray(entry["table"]), strict=True):
        measured[counts.batches.names == name] &= ~counts.genes.isin(genes[gaps])
    return replace(counts, measured=measured)


def same_space(first: Model, second: Model) -> bool:
    """Tell whether two models' embeddings can be compared, as those of a reference and its extension can."""
    return np.array_equal(first.alignment.frame, second.alignment.frame)


@dataclass(frozen=True)
class StoredResult:
    """A model with the cells that are present now. Their batches are the model's, unless they were projected."""

    model: Model
    H: NDArray[np.float32]
    batches: Batches
    objects: list[AnnData]
    params: dict[str, Any]
    values: NDArray
    """What the matrix held, for each of `batches`."""
    totals: NDArray[np.float32] | None
    """Each cell's total in the fitted matrix. Release 0.1.0 did not store these, and a user may have dropped them."""
    assays: NDArray[np.int64]
    """The model's assay that each of `batches` has, or -1 where a projection of release 0.1.0 left it open."""

    @property
    def projected(self) -> bool:
        """Whether the cells took no part in the fit."""
        return self.batches.names is not self.model.batches


def load_result(data: Data, key: str = DEFAULT_KEY) -> StoredResult:
    """Return a stored result, after checking that the cells still belong to its model."""
    model = load_model(data, key)
    objects = [adata for adata in objects_of(data) if key in adata.uns]
    usages, labels = [], []
    for adata in objects:
        check_not_backed_view(adata)
        params = dict(_entry(adata, key).get("params", {}))
        if (
            usage_key(key) not in adata.obsm
            or "batch_key" not in params
            or not np.array_equal(adata.uns[key]["W"], model.W)
        ):
            raise _stale(key, "its parts come from different fits, or some were deleted")
        usages.append(np.asarray(adata.obsm[usage_key(key)], np.float32))
        labels.append(as_names(column(adata.obs, params["batch_key"], "adata.obs, which held the batches of the fit")))
    H = usages[0] if len(usages) == 1 else np.concatenate(usages)
    names = pd.api.types.union_categoricals(labels)
    if H.shape[1] != model.n_comps or not np.isfinite(H).all() or (names.codes < 0).any():
        raise _stale(key, "cells were added after the fit")
    *recorded, values, assays = _recorded(objects[0].uns[key], model)
    totals = None
    if all(total_key(key) in adata.obs.columns for adata in objects):
        totals = np.concatenate([column(adata.obs, total_key(key)).to_numpy(np.float32) for adata in objects])
    return StoredResult(model, H, _recognised(key, names, H, *recorded), objects, params, values, totals, assays)


def _squares(H: NDArray, codes: NDArray, n_batches: int) -> NDArray[np.float64]:
    return np.stack([np.bincount(codes, factor.astype(float) ** 2, n_batches) for factor in H.T], axis=1)


def _recorded(entry: Any, model: Model) -> tuple[pd.Index, NDArray, NDArray, NDArray, NDArray]:
    """Return the batches of a result, their sizes, the sums of squares of their H, their kinds of values and assays."""
    projected, wanted = entry.get(_PROJECTED, {}), ("batches", "n_cells", "squares")
    if not all(name in projected for name in wanted):  # concatenating drops the parts that differ
        return model.batches, model.n_cells, model.A.diagonal(axis1=1, axis2=2), model.values, model.assays
    names, n_cells, squares = (np.asarray(projected[name]) for name in wanted)
    values = np.asarray(projected.get("values", [model.values[0]] * len(names)), object)
    assays = np.asarray(projected.get("assays", [-1 if model.assays.any() else 0] * len(names)))
    return pd.Index(names.astype(object), dtype=object), n_cells, squares, values, assays


def _recognised(
    key: str, labels: pd.Categorical, H: NDArray, names: pd.Index, n_cells: NDArray, stored: NDArray
) -> Batches:
    """Return the cells' batches, if these are the recorded cells or some of them."""
    if len(unknown := labels.categories.difference(names)):
        raise _stale(key, f"it has no batch {listed(unknown)}, so cells were added or batches renamed")
    codes = names.get_indexer(labels.categories).astype(np.int32)[labels.codes]
    # Any subset of the cells has sums of squares within the stored ones, and all of them have exactly those.
    present, change = np.bincount(codes, minlength=len(names)), _squares(H, codes, len(names)) - stored
    excess = np.where((present == n_cells)[:, None], np.abs(change), change)
    if (present > n_cells).any() or (excess > 0.05 * stored + 1e-3 * stored.max(axis=1, keepdims=True)).any():
        raise _stale(key, "its cells or their batches are not those of the fit")
    return Batches(names, codes)


def _stale(key: str, reason: str) -> ValueError:
    return ValueError(f"The result {key!r} is stale: {reason}. Run si.tl.inmf again, or si.tl.project for new cells.")


def find_genes(model: Model, genes: pd.Index) -> NDArray[np.intp]:
    """Return where each of the model's genes is among `genes`, or -1."""
    wanted = genes.isin(model.genes)
    if genes[wanted].equals(model.genes):
        return np.flatnonzero(wanted)
    for owner, names in (("data", genes[wanted]), ("model", model.genes[model.genes.isin(genes)])):
        if names.has_duplicates:
            raise ValueError(
                f"Genes are matched by name, but the {owner} repeats {listed(names[names.duplicated()].unique())}. "
                "Call .var_names_make_unique() on the reference before fitting, and on the new data."
            )
    return np.append(np.flatnonzero(wanted), -1)[genes[wanted].get_indexer(model.genes)]
