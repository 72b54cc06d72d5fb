"""Carrying a column, features or a matrix from some cells to others, whatever gave the weights between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._numerics.voting import row_shares, vote
from .batches import column
from .checks import check_key, listed
from .counts import layer_names, pick_matrix
from .embeddings import in_memory
from .features.values import Features

UNKNOWN = "unknown"
MAX_DENSE_BYTES = 16 * 2**30


@dataclass(frozen=True)
class Route:
    """Weights from every cell of `target` to the cells of `source`, and the trust in each target cell's weights."""

    source: AnnData
    target: AnnData
    weights: sparse.csr_array
    reliability: np.ndarray
    novel: np.ndarray | None = None
    """The target cells that are unlike any source cell."""
    vote_power: float = 1
    """The power of a label's share of the votes that is its probability."""
    source_name: str = "source"


def carry(
    route: Route, key: str | Sequence[str], layer: str | None, key_added: str | None, normalize: bool = True
) -> None:
    """Write what `key` names in the source to the target, with a confidence."""
    source = route.source
    if layer is not None:
        check_key(layer, layer_names(source), "the source's layers")
    name = key_added or f"{key if isinstance(key, str) else 'features'}_transferred".replace("/", "_")
    reached = route.weights.sum(axis=1) > 0
    shares: np.ndarray = reached
    if isinstance(key, str) and key in source.obs.columns:
        route.target.obs[name], shares = _column(route.weights, column(source.obs, key), route.novel)
    elif isinstance(key, str) and key in source.obsm and key not in source.var_names:
        means, columns = _means(route.weights, in_memory(source.obsm[key])), getattr(source.obsm[key], "columns", None)
        route.target.obsm[name] = means if columns is None else pd.DataFrame(means, route.target.obs_names, columns)
    else:
        _carry_features(route, key, layer, name, normalize)
    route.target.obs[f"{name}_confidence"] = (shares**route.vote_power * route.reliability).astype(np.float32)


def _column(weights: sparse.csr_array, series: pd.Series, novel: np.ndarray | None) -> tuple[Any, np.ndarray]:
    """Average a column of floats, and vote on any other. Also returns the share of weight behind each value."""
    if pd.api.types.is_float_dtype(series.dtype):
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        shares = row_shares(weights) @ ~np.isnan(values)
        return (row_shares(weights) @ np.where(np.isnan(values), 0, values)) / np.where(
            shares > 0, shares, np.nan
        ), shares.clip(0, 1)
    labels = pd.Categorical(series)
    winners, shares = vote(weights, labels.codes.astype(np.int64))
    return with_unknown(winners, labels.dtype, novel), shares


def with_unknown(codes: np.ndarray, dtype: pd.CategoricalDtype, unknown: np.ndarray | None) -> pd.Categorical:
    """Return labels in which these cells are `"unknown"`. Among labels that are not text, they are missing instead.

    Categories of mixed types could not be saved.
    """
    labels = pd.Categorical.from_codes(codes, dtype=dtype)
    if unknown is not None and unknown.any():
        is_text = pd.api.types.infer_dtype(labels.categories) == "string"
        if is_text and UNKNOWN not in labels.categories:
            labels = labels.add_categories(UNKNOWN)
        labels[unknown] = UNKNOWN if is_text else np.nan
    return labels


def _carry_features(route: Route, key: str | Sequence[str], layer: str | None, name: str, normalize: bool) -> None:
    """Write the means of one feature, of several or of a whole matrix, and note their names and normalisation."""
    source, target = route.source, route.target
    wanted = None if isinstance(key, str) else list(dict.fromkeys(key))
    if isinstance(key, str) and key in (source.var_names if layer is None else pick_matrix(source, layer)[1]):
        wanted = [key]
    elif isinstance(key, str):
        keys = [*source.obs.columns, *source.obsm, *source.layers, "X", *source.var_names]
        check_key(key, keys, "the source's obs, obsm, layers or features")
        layer = layer if key == "X" else key
    features = Features.of(source, route.source_name, layer)
    columns = slice(None) if wanted is None else _positions(features.names, wanted)
    normalisation = features.normalisation if normalize else "none"
    read = features.load if normalisation == "none" else features.normalised
    bands = [read(band)[:, columns] for band in features.bands()]
    means = _means(
        route.weights, sparse.vstack(bands, "csr") if sparse.issparse(bands[0]) else np.vstack(bands), wanted is None
    )
    if wanted is not None and isinstance(key, str):
        target.obs[name] = means[:, 0]
    else:
        names = features.names[columns]
        target.obsm[name] = (
            means
            if sparse.issparse(means) or names.has_duplicates
            else pd.DataFrame(means, target.obs_names, names.rename(None))
        )
    target.uns[name] = {
        "version": 1,
        "features": np.array(features.names[columns], object),
        "normalization": normalisation,
    }


def _positions(features: pd.Index, names: list[str]) -> np.ndarray:
    found = features[features.isin(names)]
    if found.has_duplicates:
        raise ValueError(
            f"The source has several features named {listed(found[found.duplicated()])}. Make them unique."
        )
    if absent := [name for name in names if name not in found]:
        raise KeyError(f"The source has no feature named {listed(absent)}.")
    return np.flatnonzero(features.isin(names))[found.get_indexer(names)]


def _means(weights: sparse.csr_array, values: Any, keep_sparse: bool = True) -> Any:
    """Return weighted means of the rows."""
    stays_sparse = keep_sparse and sparse.issparse(values)
    width = (
        min(values.shape[1], values.nnz / values.shape[0] * weights.nnz / weights.shape[0])
        if stays_sparse
        else values.shape[1]
    )
    if weights.shape[0] * width * (8 if stays_sparse else 4) > MAX_DENSE_BYTES:
        raise ValueError(
            f"The result would take over {MAX_DENSE_BYTES >> 30} GiB. Pass a list of the features that you need."
        )
    means = row_shares(weights) @ values.astype(np.result_type(values.dtype, np.float32), copy=False)
    if stays_sparse:
        return sparse.csr_matrix(means)
    means = means.toarray() if sparse.issparse(means) else means
    means[weights.sum(axis=1) == 0] = np.nan
    return means
