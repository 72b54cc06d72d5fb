"""Saving AnnData and MuData safely, without loading what is on disk."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata.io import read_elem, sparse_dataset, write_elem

from .._annotated.checks import check_not_backed_view, is_backed
from .._annotated.counts import datasets_of
from .._annotated.inmf import loadings_key
from .._annotated.model import is_model_entry
from .._blocks.files import FileMatrix, Watch, lazy_matrix, local_folder, open_root, stored_element
from .._blocks.sources import is_dask, open_source
from .._blocks.stack import StackedMatrix
from .._blocks.store import Store
from .._numerics.threads import thread_pool
from ._replace import check_target, replacing

_SLAB_VALUES = 1 << 23
_ALIGNED = ("layers", "obsm", "varm", "obsp", "varp")


def write(data: Any, path: str | os.PathLike[str], *, compression: Literal["gzip", "lzf"] | None = None) -> None:
    """Save an AnnData or a MuData, even onto the file that it was opened from.

    A new file is written beside `path` and takes its name when complete, so an error or an interrupt loses nothing.
    An AnnData's matrices that are still on disk are copied in chunks. If it came from :func:`open` with `layer=`, the
    file's own X, layers and raw all keep their places.

    Parameters
    ----------
    data
        An AnnData or a MuData, in memory or backed.
    path
        Ends in `.h5ad` or `.zarr` for an AnnData, and in `.h5mu` or `.zarr` for a MuData.
    compression
        For HDF5 files. A matrix that is copied from another HDF5 file keeps the compression that it has.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(300)
    >>> si.io.write(adata, "cells.h5ad")
    """
    check_output(data, path)
    options: dict[str, str] = {} if compression is None else {"compression": compression}
    as_zarr, replaces = Path(path).suffix == ".zarr", Path(path).exists()
    with ad.settings.override(allow_write_nullable_strings=True), replacing(path) as new:
        if isinstance(data, ad.AnnData):
            with _created(new, data, as_zarr=as_zarr) as root:
                _write_anndata(root, data, {} if as_zarr else options)
        else:
            _write_mudata(new, data, options, as_zarr=as_zarr)
    if replaces and isinstance(data, ad.AnnData) and not data.is_view and is_dask(data.X):
        _follow(data, Path(path).resolve())


def check_output(data: Any, path: str | os.PathLike[str]) -> None:
    """Raise what :func:`write` would, before any work is done."""
    single = datasets_of(data) is None
    suffixes = (".h5ad" if single else ".h5mu", ".zarr")
    if Path(path).suffix not in suffixes:
        raise ValueError(f"Cannot tell the format of {path}: its name must end in {' or '.join(suffixes)}.")
    target = check_target(path)
    if single:
        check_not_backed_view(data)
        parts = data.X.parts if is_backed(data) and isinstance(data.X, StackedMatrix) else []
        if any(isinstance(part.matrix, FileMatrix) and part.matrix.path == target for part in parts):
            raise ValueError(f"{path} is one of several inputs, and would be lost. Write them to a new file.")


@contextmanager
def _created(path: Path, adata: ad.AnnData, *, as_zarr: bool) -> Iterator[Any]:
    if not as_zarr:
        with h5py.File(path, "w") as file:
            yield file
        return
    # Keeping the source's version lets its folders be copied as they are, so open handles stay valid after a replace.
    metadata = getattr(stored_element(adata.X), "metadata", None)
    root = zarr.open_group(path, mode="w", zarr_format=getattr(metadata, "zarr_format", ad.settings.zarr_write_format))
    yield root
    zarr.consolidate_metadata(root.store)


def _in_memory(frame: Any) -> pd.DataFrame:
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def _writable(frame: Any) -> pd.DataFrame:
    frame = _in_memory(frame).copy()
    ad.AnnData().strings_to_categoricals(frame)
    return frame


def _layout(adata: ad.AnnData) -> dict[str, Any]:
    """Return the file's elements. An X that was opened from a layer or from raw goes back there."""
    elements: dict[str, Any] = {
        name: {k: v for k, v in getattr(adata, name).items() if k is not None} for name in _ALIGNED
    }
    elements |= {"X": adata.X, "obs": _writable(adata.obs), "var": _writable(adata.var), "uns": dict(adata.uns)}
    if adata.raw is not None:
        elements["raw"] = {"X": adata.raw.X, "var": _writable(adata.raw.var), "varm": dict(adata.raw.varm)}
    if (element := stored_element(adata.X)) is None or not element.name.startswith(("/layers/", "/raw")):
        return elements

    source = element.file if isinstance(element, h5py.HLObject) else zarr.open_group(element.store, mode="r")
    own = {key: elements[key] for key in ("X", "var", "varm")}
    elements["X"] = lazy_matrix(source["X"]) if "X" in source else None
    if element.name.startswith("/layers/"):
        elements["layers"].setdefault(element.name.removeprefix("/layers/"), own["X"])
        return elements
    if elements["layers"] or elements["varp"]:
        raise ValueError("This was opened with layer='raw', and raw has no place for new layers or varp. Delete them.")
    elements["raw"] = own
    elements["layers"] = {name: lazy_matrix(source["layers"][name]) for name in source.get("layers", ())}
    elements |= {key: read_elem(source[key]) if key in source else {} for key in ("var", "varm", "varp")}
    if adata.var_names.is_unique and (places := adata.var_names.get_indexer(elements["var"].index)).min(initial=0) >= 0:
        # Results are looked for in varm, so the file's own genes get their rows of them too.
        fits = [loadings_key(key) for key, entry in adata.uns.items() if is_model_entry(entry)]
        elements["varm"] |= {key: own["varm"][key][places] for key in fits if key in own["varm"]}
    return elements


def _write_anndata(root: Any, adata: ad.AnnData, options: dict[str, str]) -> None:
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    for key, value in _layout(adata).items():
        if key in (*_ALIGNED, "raw"):
            group = root.create_group(key)
            group.attrs.update({"encoding-type": "raw" if key == "raw" else "dict", "encoding-version": "0.1.0"})
            for name, member in value.items():
                _write_element(group, name, member, options)
        elif value is not None:
            _write_element(root, key, value, options)


def _write_element(group: Any, key: str, value: Any, options: dict[str, str]) -> None:
    if isinstance(value, StackedMatrix):
        _write_stack(group, key, value, options)
    elif (element := stored_element(value)) is not None:
        watch = Watch(value)
        _copy(element, group, key, options)
        watch.check()
    else:
        write_elem(group, key, _in_memory(value) if hasattr(value, "columns") else value, dataset_kwargs=options)


def _write_stack(group: Any, key: str, matrix: StackedMatrix, options: dict[str, str]) -> None:
    settings = {"indptr_dtype": np.int64, "chunks": (1 << 18,), **options}
    with Store(1 << 27) as store, thread_pool(1) as pool:
        for rows in open_source(matrix, store, pool).read(0, matrix.shape[0]):
            block = rows.to_scipy(matrix.shape[1])
            block.sort_indices()
            if key in group:
                sparse_dataset(group[key]).append(block)
            else:
                write_elem(group, key, block, dataset_kwargs=settings)


def _copy(element: Any, group: Any, key: str, options: dict[str, str]) -> None:
    """Copy a stored array, or a group of them, without holding it in memory."""
    if isinstance(element, h5py.HLObject) and isinstance(group, h5py.Group):
        group.copy(element, key)
    elif isinstance(group, zarr.Group) and (folder := _same_kind_of_folder(element, group)) is not None:
        shutil.copytree(folder, Path(group.store.root, group.path, key), copy_function=shutil.copyfile)
    else:
        if isinstance(element, h5py.Group | zarr.Group):
            copied = group.create_group(key)
            for name in element:
                _copy(element[name], copied, name, options)
        else:
            create = group.create_array if isinstance(group, zarr.Group) else group.create_dataset
            copied = create(key, shape=element.shape, dtype=element.dtype, **options)
            step = max(1, _SLAB_VALUES // int(np.prod(element.shape[1:])))
            for start in range(0, element.shape[0], step):
                copied[start : start + step] = element[start : start + step]
        copied.attrs.update({name: np.asarray(value).tolist() for name, value in element.attrs.items()})


def _same_kind_of_folder(element: Any, group: zarr.Group) -> Path | None:
    same = not isinstance(element, h5py.HLObject) and element.metadata.zarr_format == group.metadata.zarr_format
    return local_folder(element) if same else None


def _write_mudata(path: Path, mdata: Any, options: dict[str, str], *, as_zarr: bool) -> None:
    import mudata

    if as_zarr:
        mudata.write_zarr(path, mdata)
        return
    mudata.write_h5mu(path, mdata, **options)
    with h5py.File(path, "r+") as file:
        for name, adata in mdata.mod.items():
            # mudata 0.3 leaves out the raw matrix of a backed modality.
            if adata.raw is not None and "X" not in (raw := file["mod"][name]["raw"]):
                _write_element(raw, "X", adata.raw.X, options)


def _follow(adata: ad.AnnData, path: Path) -> None:
    """Point a lazy object at the file just written, because the one that it was reading may be gone."""
    root = open_root(path)
    adata.X = ad.experimental.read_elem_lazy(root["X"])
    for name in ("obs", "var"):
        if not isinstance(getattr(adata, name), pd.DataFrame):
            setattr(adata, name, read_elem(root[name]))
    for name in _ALIGNED:
        members = getattr(adata, name)
        for key in [key for key in members if key is not None and is_dask(members[key])]:
            members[key] = ad.experimental.read_elem_lazy(root[name][key])
