"""Opening files without loading their matrices."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem

from .._annotated.checks import check_fits, check_key, listed
from .._annotated.counts import RAW, join_genes, note_measured
from .._blocks.files import FileMatrix, declared_bytes, lazy_matrix, open_root, stored_element
from .._blocks.stack import Part, StackedMatrix

PathLike = str | os.PathLike[str]


def open(
    path: PathLike | Sequence[PathLike] | Mapping[str, PathLike], *, layer: str | None = None, label: str = "dataset"
) -> ad.AnnData:
    """Open one file or many as an AnnData whose matrices stay on disk.

    `backed="r"` loads every layer into memory, and this loads none. Files from 10x Genomics, and h5ad files older than
    anndata 0.7, are the exception: they are read whole.

    Parameters
    ----------
    path
        An `.h5ad` file, a `.zarr` folder, a 10x `.h5` file or a 10x matrix folder. Of 10x features, only gene
        expression is kept. A list of paths, or a mapping of names to paths, is stacked without being copied: genes are
        joined by name, a gene that a file lacks counts as unmeasured there, and if barcodes repeat, each gets its
        file's name as a suffix. Only the counts and `obs` of such files are kept.
    layer
        Where the counts are, if not in X: a layer's name, or `"raw"`. They become the X of the result.
    label
        For many files, the new `obs` column that names each cell's file.

    Returns
    -------
    An AnnData to pass to :func:`~scintegrate.tl.inmf`, and to save with :func:`write`.

    Examples
    --------
    >>> si.io.write(si.datasets.simulate_batches(300), "cells.h5ad")
    >>> adata = si.io.open("cells.h5ad")
    >>> adata.n_obs
    300
    """
    if isinstance(path, str | os.PathLike):
        return _open_one(Path(path).expanduser(), layer, whole=True)
    paths = [Path(each).expanduser() for each in (path.values() if isinstance(path, Mapping) else path)]
    if not paths:
        raise ValueError("The list of files is empty.")
    resolved = pd.Index([each.resolve() for each in paths])
    if resolved.has_duplicates:
        raise ValueError(f"These files are listed more than once: {listed(resolved[resolved.duplicated()])}.")
    names = list(map(str, path)) if isinstance(path, Mapping) else _distinct_names(paths)
    return _open_many(dict(zip(names, paths, strict=True)), layer, label)


def _distinct_names(paths: list[Path]) -> list[str]:
    """Name files by the parts of their paths that differ: Cell Ranger gives every run's output the same name."""
    parts = [
        (*path.absolute().parent.parts, path.stem if path.suffix in (".h5ad", ".h5", ".zarr") else path.name)
        for path in paths
    ]
    if len({own[-1] for own in parts}) == len(parts):
        return [own[-1] for own in parts]
    if len(set(parts)) < len(parts):
        parts = [path.absolute().parts for path in paths]
    head = _common_length(parts)
    tail = _common_length([own[head:][::-1] for own in parts])
    return ["_".join(own[head : len(own) - tail]) or own[-1] for own in parts]


def _common_length(parts: list[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))))


def _open_many(paths: dict[str, Path], layer: str | None, label: str) -> ad.AnnData:
    gene_lists: dict[Path, pd.Index] = {}
    frames, matrices = {}, []
    for name, path in paths.items():
        adata = _open_one(path, layer, whole=False)
        if label in adata.obs:
            raise ValueError(f"{path} already has a column obs[{label!r}]. Pass another name for the files' as label=.")
        if adata.X is None:
            raise ValueError(f"{path} has no X. Pass layer= with the name of its counts.")
        # Files mostly repeat one gene list, and hundreds of copies of it would outweigh the cells.
        same = (genes for genes in reversed(gene_lists.values()) if genes.equals(adata.var_names))
        frames[name], gene_lists[path] = adata.obs, next(same, adata.var_names)
        element = stored_element(adata.X)
        matrices.append(adata.X if element is None else FileMatrix.at(path, element.name.lstrip("/")))

    genes, columns = join_genes(gene_lists)
    sizes = [len(frame) for frame in frames.values()]
    obs = _stack_frames(list(frames.values()))
    obs[label] = pd.Categorical.from_codes(np.repeat(np.arange(len(paths)), sizes), list(paths))
    if obs.index.has_duplicates:
        obs.index = obs.index + "-" + obs[label].to_numpy(object)
    stacked = ad.AnnData(
        StackedMatrix(list(map(Part, matrices, sizes, columns)), len(genes)), obs, pd.DataFrame(index=genes)
    )
    note_measured(stacked, label, list(paths), columns)
    return stacked


def _stack_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, giving each column whose files disagree on its type one that can be saved."""
    obs = pd.concat(frames)
    for name in obs.columns[[pd.api.types.is_object_dtype(dtype) for dtype in obs.dtypes]]:
        converted = obs[name].convert_dtypes()
        is_text = pd.api.types.is_object_dtype(converted) or pd.api.types.is_string_dtype(converted)
        obs[name] = obs[name].map(str, na_action="ignore").astype("category") if is_text else converted
    return obs.set_axis(obs.index.astype(str))


def _open_one(path: Path, layer: str | None, *, whole: bool) -> ad.AnnData:
    """Open a file. Unless `whole`, only the counts, `obs` and `var` are wanted."""
    if path.is_dir() and any(path.glob("*matrix.mtx*")):
        return _read_10x(path, layer)
    root = open_root(path)
    if "mod" in root:
        raise ValueError(f"{path} is a MuData file. Open it with mudata.read, and pass it or one of its modalities.")
    if "obs" not in root:
        return _read_10x(path, layer)
    if isinstance(root["obs"], h5py.Dataset):
        return _read_legacy(path, layer)

    def lazy_members(key: str) -> dict[str, Any]:
        return {name: lazy_matrix(root[key][name]) for name in root.get(key, ())}

    def loaded(group: Any, *keys: str) -> dict[str, Any]:
        wanted = {key: group[key] for key in keys if key in group and (whole or key in ("obs", "var"))}
        remedy = "The file may be corrupt. If it is not, anndata.experimental.read_lazy loads nothing."
        check_fits(sum(map(declared_bytes, wanted.values())), f"The {listed(wanted)} of {path}", remedy)
        return {key: read_elem(element) for key, element in wanted.items()}

    layers = lazy_members("layers")
    raw = root[RAW] if RAW in root and hasattr(root[RAW], "keys") and "X" in root[RAW] else None
    if layer is not None:
        check_key(layer, [*layers, *[RAW] * (raw is not None)], f"the layers of {path}")
    by_cell = loaded(root, "obs", "obsm", "obsp", "uns")
    in_raw = None if raw is None else {"X": lazy_matrix(raw["X"]), **loaded(raw, "var", "varm")}
    if in_raw is not None and layer == RAW and RAW not in layers:
        return ad.AnnData(**in_raw, **by_cell)
    X = layers[layer] if layer is not None else lazy_matrix(root["X"]) if "X" in root else None
    return ad.AnnData(X, layers=layers, raw=in_raw, **by_cell, **loaded(root, "var", "varm", "varp"))


def _read_legacy(path: Path, layer: str | None) -> ad.AnnData:
    if layer is not None:
        raise ValueError(
            f"{path} is from anndata 0.6 or older, and its layers cannot be opened on disk. "
            "Read it with anndata.read_h5ad and save it again."
        )
    return ad.read_h5ad(path)


def _read_10x(path: Path, layer: str | None) -> ad.AnnData:
    import scanpy as sc

    if layer is not None:
        raise ValueError(f"{path} is no AnnData file, so it has no layer {layer!r}.")
    try:
        if path.is_dir():
            adata = sc.read_10x_mtx(path, prefix=next(path.glob("*matrix.mtx*")).name.partition("matrix.mtx")[0])
        else:
            adata = sc.read_10x_h5(path)
    except (KeyError, ValueError, OSError) as error:
        raise OSError(f"Cannot read {path} as an AnnData file or as 10x Genomics output: {error}") from error
    adata.var_names_make_unique()
    return adata
