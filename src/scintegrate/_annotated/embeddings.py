"""The one reader of embeddings, however they are stored."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._blocks.sources import is_dask
from .checks import check_key, listed


def in_memory(matrix: Any) -> Any:
    """Load a matrix as a numpy array or a scipy matrix."""
    if is_dask(matrix):
        return matrix.compute()
    if isinstance(matrix, pd.DataFrame):
        return matrix.to_numpy(dtype=float, na_value=np.nan)
    if sparse.issparse(matrix):
        return matrix
    return matrix.to_memory() if hasattr(matrix, "to_memory") else np.asarray(matrix)


def read_embedding(adata: AnnData, key: str, owner: str = "adata") -> np.ndarray:
    """Return the finite, dense values of an `obsm` entry, or of the matrix itself for "X"."""
    is_matrix = key == "X" and key not in adata.obsm
    if not is_matrix:
        check_key(key, adata.obsm, f"{owner}.obsm")
    where = f"{owner}.X" if is_matrix else f"{owner}.obsm[{key!r}]"
    try:
        loaded = in_memory(adata.X if is_matrix else adata.obsm[key])
        values = (loaded.toarray() if sparse.issparse(loaded) else loaded).reshape(adata.n_obs, -1)
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} must hold numbers: {error}") from error
    if (bad := ~np.isfinite(values).all(axis=1)).any():
        raise ValueError(
            f"{where} holds NaN or infinite values in {bad.sum()} cells ({listed(adata.obs_names[bad], 3)}). "
            "Remove those cells, or compute it again."
        )
    return values
