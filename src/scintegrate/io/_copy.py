"""Writing one element of a file, in chunks if it is on disk."""

import shutil
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from anndata.io import read_elem, sparse_dataset, write_elem

from .._annotated.private import register_writer, to_memory
from .._blocks.files import FileMatrix, Watch, is_zarr, local_folder, open_root, stored_element
from .._blocks.sources import is_dask
from .._blocks.stack import StackedMatrix

_SLAB_VALUES = 1 << 23
_KNOWN = {
    *("X", "layers", "raw", "obs", "var", "obsm", "varm", "obsp", "varp", "uns", "mod", "obsmap", "varmap"),
    *("raw.X", "raw.var", "raw.varm", "raw.cat", "zarr.json", ".zgroup", ".zattrs", ".zmetadata"),
}


def write_element(group: Any, key: str, value: Any, options: dict[str, str]) -> None:
    """Write anything that an AnnData can hold, or the matrix at an address."""
    if "/" in key:
        raise ValueError(f"A file cannot hold the key {key!r} in {group.name}, because it has a '/'. Rename it.")
    value = value.open() if isinstance(value, FileMatrix) else value
    if (element := stored_element(value)) is not None:
        watch = Watch(value)
        _copy(element, group, key, options)
        watch.check()
    elif is_dask(value) and not hasattr(value, "columns") and value.dtype.kind in "biuf" and value.size:
        _write_dask(group, key, value, options)
    else:
        write_elem(group, key, value if isinstance(value, StackedMatrix) else _loaded(value), dataset_kwargs=options)


def _loaded(value: Any) -> Any:
    """Load an annotation. `read_lazy` leaves even those of `uns` on disk, in types that anndata cannot write."""
    if isinstance(value, Mapping) and not hasattr(value, "columns"):
        return {key: _loaded(member) for key, member in value.items()}
    if hasattr(value, "get_duck_array"):
        return getattr(array := value.get_duck_array(), "array", array)
    return to_memory(value)


def _write_dask(group: Any, key: str, matrix: Any, options: dict[str, str]) -> None:
    """Write from this process. anndata would have a cluster's workers write, which HDF5 does not allow."""
    if sp.issparse(corner := matrix[(slice(1),) * matrix.ndim].compute()):
        by_column = corner.format == "csc"
        bands = (matrix.blocks[:, i] if by_column else matrix.blocks[i] for i in range(matrix.numblocks[by_column]))
        _write_sparse(group, key, (band.compute().asformat("csc" if by_column else "csr") for band in bands), options)
        return
    written = _new_array(group, key, matrix, options)
    written.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    edges = [np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks]
    for block in np.ndindex(matrix.numblocks):
        place = tuple(slice(*own[i : i + 2]) for own, i in zip(edges, block, strict=True))
        written[place] = matrix.blocks[block].compute()


def _write_sparse(group: Any, key: str, chunks: Iterator[Any], options: dict[str, Any]) -> None:
    write_elem(group, key, next(chunks), dataset_kwargs={"indptr_dtype": np.int64, "chunks": (1 << 18,), **options})
    for chunk in chunks:
        sparse_dataset(group[key]).append(chunk)


def _write_stack(group: Any, key: str, matrix: StackedMatrix, options: dict[str, Any]) -> None:
    chunks = chain([matrix[:0]], matrix.chunks_of_rows(0, matrix.shape[0]))
    _write_sparse(group, key, (each if each.has_sorted_indices else each.sorted_indices() for each in chunks), options)


register_writer(_write_stack)


def _new_array(group: Any, key: str, like: Any, options: dict[str, str]) -> Any:
    create = group.create_array if isinstance(group, zarr.Group) else group.create_dataset
    return create(key, shape=tuple(map(int, like.shape)), dtype=like.dtype, **options)


def _copy(element: Any, group: Any, key: str, options: dict[str, str]) -> None:
    """Copy a stored array, or a group of them, without holding it in memory."""
    folder = local_folder(element)
    if isinstance(element, h5py.HLObject) and isinstance(group, h5py.Group):
        group.copy(element, key, expand_soft=True, expand_external=True)
    elif folder and isinstance(group, zarr.Group) and element.metadata.zarr_format == group.metadata.zarr_format:
        # With the times of its files, by which open handles know that the matrix is still theirs.
        shutil.copytree(folder, Path(group.store.root, group.path, key))
    else:
        if isinstance(element, h5py.Group | zarr.Group):
            copied = group.create_group(key)
            for name in element:
                _copy(element[name], copied, name, options)
        else:
            copied = _new_array(group, key, element, options)
            step = max(1, _SLAB_VALUES // max(1, int(np.prod(element.shape[1:]))))
            for start in range(0, element.shape[0], step):
                copied[start : start + step] = element[start : start + step]
        copied.attrs.update({name: _plain(value) for name, value in element.attrs.items()})


def _plain(attribute: Any) -> Any:
    values = np.asarray(attribute)
    return (values.astype(str) if values.dtype.kind == "S" else values).tolist()


def keep_unknown(target: Path, new: Any, cells: pd.Index) -> None:
    """Carry over what anndata does not read: from any folder, and from a file that holds some of these cells."""
    if isinstance(new, zarr.Group) and is_zarr(target):
        _carry(open_root(target), new, None)
    elif isinstance(new, h5py.Group) and target.is_file() and h5py.is_hdf5(target):
        try:
            old = open_root(target)
        except OSError as error:
            if isinstance(error.__cause__, BlockingIOError):  # another program is writing it
                raise
            return  # a damaged file has nothing to keep
        _carry(old, new, cells)


def _carry(old: Any, new: Any, cells: pd.Index | None) -> None:
    pairs, members, attributes = [(old, new)], [], []
    for source, copy in pairs:
        folder = local_folder(source)
        names = [each.name for each in folder.iterdir()] if folder else list(source)
        is_list_of_modalities = source.name == "/mod"
        for name in names:
            if (name in ("raw", "mod") or is_list_of_modalities) and name not in _KNOWN - {"raw", "mod"}:
                if name in copy and isinstance(source[name], h5py.Group | zarr.Group):
                    pairs.append((source[name], copy[name]))
            elif name not in _KNOWN:
                members.append((source, copy, name))
        attributes += [(source, copy, name) for name in source.attrs if name not in copy.attrs]
    if not (members or attributes) or (cells is not None and not _holds_any(old, cells)):
        return
    for source, copy, name in attributes:
        copy.attrs[name] = source.attrs[name]
    for source, copy, name in members:
        if (folder := local_folder(source)) is None:
            link = source.get(name, getlink=True)
            source.copy(name, copy) if isinstance(link, h5py.HardLink) else copy.update({name: link})
        elif (folder / name).is_dir() and not (folder / name).is_symlink():
            shutil.copytree(folder / name, Path(copy.store.root, copy.path, name), symlinks=True)
        else:
            shutil.copy2(folder / name, Path(copy.store.root, copy.path, name), follow_symlinks=False)


def _holds_any(root: h5py.Group, cells: pd.Index) -> bool:
    """Tell whether the file has some of these cells, or as many, since they may have been renamed."""
    if "obs" not in root or "_index" not in root["obs"].attrs:
        return "obs" in root
    names = read_elem(root["obs"][root["obs"].attrs["_index"]])
    return len(names) == len(cells) or bool(cells.isin(np.asarray(names)).any())
