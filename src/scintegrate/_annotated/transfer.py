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
from .modalities import in_memory

UNKNOWN = "unknown"
MAX_DENSE_BYTES = 16 * 2**30
_VALUES_PER_READ = 1 << 24


@dataclass(frozen=True)
class Route:
    """Weights from every cell of `target` to the cells of `source`, and the trust in each target cell's weights."""

    source: AnnData
    target: AnnData
    weights: sparse.csr_array
    reliability: np.ndarray
    novel: np.ndarray | None = None
    """The target cells that are unlike any source cell."""


def carry(route: Route, key: str | Sequence[str], layer: str | None, key_added: str | None) -> None:
    """Write what `key` names in the source to the target, with a confidence."""
    source = route.source
    if layer is not None:
        check_key(layer, layer_names(source), "the source's layers")
    name = key_added or f"{key if isinstance(key, str) else 'features'}_transferred".replace("/", "_")
    reached = route.weights.sum(axis=1) > 0
    shares: np.ndarray = reached
    if isinstance(key, str) and key in source.obs.columns:
        route.target.obs[name], shares = _column(route.weights, column(source.obs, key), route.novel)
    elif isinstance(key, str) and key in (source.var_names if layer is None else pick_matrix(source, layer)[1]):
        route.target.obs[name] = _means(route.weights, *_features(source, layer, [key]))[:, 0]
    else:
        matrix, chosen, columns = _table(source, key, layer)
        means = _means(route.weights, matrix, chosen)
        route.target.obsm[name] = means if columns is None else pd.DataFrame(means, route.target.obs_names, columns)
    route.target.obs[f"{name}_confidence"] = (shares * route.reliability).astype(np.float32)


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


def _table(
    source: AnnData, key: str | Sequence[str], layer: str | None
) -> tuple[Any, np.ndarray | None, pd.Index | None]:
    """Return the matrix that `key` names, the columns wanted of it, and their names."""
    if not isinstance(key, str):
        names = list(dict.fromkeys(key))
        return *_features(source, layer, names), pd.Index(names)
    if key in source.obsm:
        return source.obsm[key], None, getattr(source.obsm[key], "columns", None)
    keys = [*source.obs.columns, *source.obsm, *source.layers, "X", *source.var_names]
    check_key(key, keys, "the source's obs, obsm, layers or features")
    return pick_matrix(source, layer if key == "X" else key)[0], None, None


def _features(source: AnnData, layer: str | None, names: list[str]) -> tuple[Any, np.ndarray]:
    """Return the matrix, and the columns of these features."""
    matrix, features, _ = pick_matrix(source, layer)
    found = features[features.isin(names)]
    if found.has_duplicates:
        raise ValueError(
            f"The source has several features named {listed(found[found.duplicated()])}. Make them unique."
        )
    if absent := [name for name in names if name not in found]:
        raise KeyError(f"The source has no feature named {listed(absent)}.")
    return matrix, np.flatnonzero(features.isin(names))[found.get_indexer(names)]


def _means(weights: sparse.csr_array, matrix: Any, columns: np.ndarray | None) -> Any:
    """Return weighted means of the matrix's rows. A whole sparse matrix stays sparse."""
    if columns is None:
        values = in_memory(matrix)
    elif getattr(matrix, "format", None) == "csc":
        values = matrix[:, np.sort(columns)][:, np.argsort(np.argsort(columns))]
    else:
        # Plain row slices, since any other index loads the whole of a backed matrix.
        step = max(_VALUES_PER_READ // matrix.shape[1], 1)
        bands = (in_memory(matrix[start : start + step]) for start in range(0, matrix.shape[0], step))
        values = sparse.vstack([sparse.csr_array(band.astype(np.float32, copy=False)[:, columns]) for band in bands])
    stays_sparse = columns is None and sparse.issparse(values)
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
