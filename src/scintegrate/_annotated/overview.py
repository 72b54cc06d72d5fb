"""Where clusters and layouts go in an AnnData, and whether stored ones describe an embedding."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .cells import embedding_of, has_embedding
from .checks import check_not_backed_view, listed
from .counts import Data, objects_of
from .inmf import DEFAULT_KEY, embedding_key

CLUSTER_KEY, LAYOUT_KEY = "leiden", "umap"


def points_of(data: Data, use_rep: str | None) -> tuple[str, NDArray[np.float32]]:
    """Return the name and the values of an embedding, by default that of an integration or else of a matching."""
    for adata in objects_of(data):
        check_not_backed_view(adata)
    if use_rep is None:
        usual = [key for key in (embedding_key(DEFAULT_KEY), "X_synmatch") if has_embedding(data, key)]
        if not usual:
            there = listed(objects_of(data)[0].obsm)
            raise KeyError(f"There is no obsm['X_inmf']. Run si.tl.inmf first, or pass use_rep=. There is {there}.")
        use_rep = usual[0]
    if not any(adata.n_obs for adata in objects_of(data)):
        raise ValueError("There are no cells.")
    return use_rep, embedding_of(data, use_rep)


def fingerprint(points: NDArray[np.float32]) -> int:
    """Return a number that changes with the embedding."""
    return zlib.crc32(points.data)


def as_clusters(codes: NDArray[np.integer]) -> pd.Categorical:
    """Return clusters as scanpy names them."""
    return pd.Categorical.from_codes(codes, pd.Index(np.arange(codes.max() + 1).astype(str), dtype=object))


def _with_rows(data: Data) -> Iterator[tuple[AnnData, slice]]:
    done = 0
    for adata in objects_of(data):
        yield adata, slice(done, done := done + adata.n_obs)


def store_clusters(data: Data, key: str, codes: NDArray[np.integer], source: int, params: Mapping[str, Any]) -> None:
    """Write clusters of the embedding whose fingerprint is `source`, and drop what described earlier ones."""
    clusters = as_clusters(codes)
    for adata, rows in _with_rows(data):
        adata.obs[key] = clusters[rows]
        adata.uns[key] = {"version": 1, "embedding": source, "params": dict(params)}
        for stale in (f"{key}_colors", f"{key}_sizes", f"dendrogram_{key}"):
            adata.uns.pop(stale, None)


def store_layout(data: Data, key: str, layout: NDArray[np.float32], source: int, params: Mapping[str, Any]) -> None:
    """Write a layout of the embedding whose fingerprint is `source`."""
    for adata, rows in _with_rows(data):
        adata.obsm[embedding_key(key)] = layout[rows]
        adata.uns[key] = {"version": 1, "embedding": source, "params": dict(params)}


def _is_ours(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "embedding" in entry and "version" in entry


def check_uns_key(data: Data, key: str) -> None:
    """Refuse a key whose `uns` entry is more than the parameters of earlier clusters or of an earlier layout."""
    for adata in objects_of(data):
        if not _is_ours(entry := adata.uns.get(key, {})) and not (
            isinstance(entry, Mapping) and set(entry) <= {"params", "modularity"}
        ):
            raise ValueError(f"uns[{key!r}] holds another result, which would be lost. Pass another key_added.")


def free_key(adata: AnnData, key: str) -> str:
    """Return `key`, or another where it names what a user or another tool made."""
    taken = key in adata.obs.columns or embedding_key(key) in adata.obsm or key in adata.uns
    return f"{DEFAULT_KEY}_{key}" if taken and not _is_ours(adata.uns.get(key)) else key


def find_stored(data: Data, source: int, *, layout: bool) -> str | None:
    """Return the key of clusters, or of a layout, that were made from this very embedding."""
    adata = objects_of(data)[0]
    for key, entry in sorted(adata.uns.items(), key=lambda item: item[0] not in (CLUSTER_KEY, LAYOUT_KEY)):
        made = _is_ours(entry) and np.array_equal(entry["embedding"], source)
        if made and (embedding_key(key) in adata.obsm if layout else key in adata.obs.columns):
            return key
    return None
