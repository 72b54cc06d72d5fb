"""Saving AnnData and MuData safely, without loading what is on disk."""

import os
import threading
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import anndata as ad
import pandas as pd
from anndata.io import read_elem

from .. import __version__
from .._annotated.checks import check_not_backed_view
from .._annotated.counts import RAW, datasets_of, objects_of
from .._annotated.private import detach, to_memory
from .._blocks.files import FileMatrix, address_of, is_zarr, open_root, stored_element
from .._blocks.sources import is_dask
from ._copy import keep_unknown, write_element
from ._formats import Elements, elements_of
from ._layer import opened, restored, was_opened_from
from ._open import read_elements
from ._replace import check_target, new_hdf5, new_zarr, replacing

_ALIGNED = ("layers", "obsm", "varm", "obsp", "varp")
_settings_lock = threading.Lock()  # anndata's settings belong to the whole process


def write(data: Any, path: str | os.PathLike[str], *, compression: Literal["gzip", "lzf"] | None = None) -> None:
    """Save an AnnData or a MuData, even onto the file that it was opened from.

    A new file is written beside `path` and takes its name when complete, so an error or an interrupt loses nothing.
    Matrices that are still on disk are copied in chunks. If the object came from :func:`open` with `layer=`, the file's
    own X, layers and raw all keep their places. Saving cells onto their own file keeps what anndata does not read.

    Parameters
    ----------
    data
        An AnnData or a MuData, in memory or backed.
    path
        Ends in `.h5ad` or `.zarr` for an AnnData, and in `.h5mu` or `.zarr` for a MuData.
    compression
        For HDF5 files. A matrix that is copied from another HDF5 file keeps the compression that it has.

    Notes
    -----
    After :func:`open` with `layer=`, an object that was loaded is still saved onto its file with X back in its layer.
    If its X, cells or genes have changed, that is refused. Saved anywhere else, it is written as it is.

    Members that anndata does not read are carried over from a replaced file that has some of the same cells or as many,
    and from any zarr folder. An output that is one of several inputs, or has an input inside it, is refused. A symbolic
    link is followed, and other hard links keep the old content. Writes from several threads take turns.

    A killed write leaves a hidden `.partial` folder beside the target, which can be deleted. A zarr folder is replaced
    by two renames: if a kill falls between them, the old store is `old` in that folder.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(300)
    >>> si.io.write(adata, "cells.h5ad")
    """
    target = check_output(data, path)
    as_zarr, replaces = Path(path).suffix == ".zarr", target.exists()
    options: dict[str, str] = {} if compression is None or as_zarr else {"compression": compression}
    with (
        _settings_lock,
        ad.settings.override(allow_write_nullable_strings=True),
        replacing(path) as new,
        new_zarr(new, _zarr_format(target, data)) if as_zarr else new_hdf5(new, _header(data)) as root,
    ):
        (_write_anndata if isinstance(data, ad.AnnData) else _write_mudata)(root, data, target, options)
        keep_unknown(target, root, data.obs_names)
    for name, adata in (datasets_of(data) or {"": data}).items() if replaces else ():
        _reopen(adata, target, name and f"mod/{name}/")


def check_output(data: Any, path: str | os.PathLike[str]) -> Path:
    """Return the real path to write, or raise what :func:`write` would, before any work is done."""
    if isinstance(data, Mapping):
        raise TypeError("A mapping cannot be saved as one file. Write each AnnData, or pass mudata.MuData(mapping).")
    suffixes = (".h5ad" if datasets_of(data) is None else ".h5mu", ".zarr")
    if Path(path).suffix not in suffixes:
        raise ValueError(f"Cannot tell the format of {path}: its name must end in {' or '.join(suffixes)}.")
    joined: list[Path] = []
    others: list[Path] = []
    if datasets_of(data) is None:
        check_not_backed_view(data)
    for adata in (each for each in objects_of(data) if not each.is_view):
        joined += getattr(adata.X, "inputs", [])
        others += [address.path for address in map(address_of, [adata.X, *adata.layers.values()]) if address]
    target = check_target(path, joined + others)
    if target.exists() and any(each.exists() and each.samefile(target) for each in joined):
        raise ValueError(f"{path} is one of several inputs, and would be lost. Write them to a new file.")
    return target


def _zarr_format(target: Path, data: Any) -> Literal[2, 3]:
    # Keeping the source's version lets its folders be copied as they are, so open handles stay valid after a replace.
    source = open_root(target) if is_zarr(target) else stored_element(objects_of(data)[0].X)
    return getattr(getattr(source, "metadata", None), "zarr_format", ad.settings.zarr_write_format)


def _header(data: Any) -> bytes:
    text = f"MuData (format-version=0.1.0;creator=scintegrate;creator-version={__version__})"
    return b"" if isinstance(data, ad.AnnData) else text.encode()


def _writable(frame: Any) -> pd.DataFrame:
    # SeuratDisk leaves a column with the one name that anndata reserves.
    frame = to_memory(frame).rename(columns={"_index": "_index_"})
    ad.AnnData().strings_to_categoricals(frame)
    return frame


def _write_group(group: Any, encoding: str, members: Elements, options: dict[str, str]) -> None:
    group.attrs.update({"encoding-type": encoding, "encoding-version": "0.1.0"})
    for key, value in members.items():
        if encoding == "dict":
            write_element(group, key, value, options)
        elif key in (*_ALIGNED, RAW) and value is not None:
            _write_group(group.create_group(key), "raw" if key == RAW else "dict", value, options)
        elif value is not None:
            write_element(group, key, _writable(value) if key in ("obs", "var") else value, options)


def _write_anndata(group: Any, adata: ad.AnnData, target: Path, options: dict[str, str]) -> None:
    layer = None if hasattr(adata.X, "displaced") else was_opened_from(adata, target)
    replaced = None if layer is None else (layer, read_elements(target, whole=True))
    _write_group(group, "anndata", restored(elements_of(adata), replaced), options)


def _write_mudata(root: Any, mdata: Any, target: Path, options: dict[str, str]) -> None:
    """Write what mudata's own writer does. That one loads backed matrices, and leaves out their raw."""
    members = {name: dict(getattr(mdata, name)) for name in (*_ALIGNED[1:], "uns", "obsmap", "varmap")}
    _write_group(root, "MuData", members | {"obs": mdata.obs, "var": mdata.var}, options)
    root.attrs.update({"axis": int(mdata.axis), "encoder": "mudata", "encoder-version": version("mudata")})
    modalities = root.create_group("mod")
    modalities.attrs["mod-order"] = list(mdata.mod)
    for name, adata in mdata.mod.items():
        if "/" in name:
            raise ValueError(f"A file cannot hold the modality {name!r}, whose name has a '/'. Rename it.")
        if "var" in getattr(adata.X, "displaced", (None, ()))[1]:
            raise ValueError(f"{name!r} was opened with layer='raw'. Load it with .to_memory() to save it in a MuData.")
        _write_anndata(modalities.create_group(name), adata, target, options)


def _reopen(adata: ad.AnnData, path: Path, prefix: str) -> None:
    """Point an object at the file just written, where the one that it was reading may be gone."""
    if adata.isbacked:
        return

    def is_stale(matrix: Any) -> bool:
        return is_dask(matrix) or ((address := address_of(matrix)) is not None and address.path == path)

    def reopened(value: Any, key: str) -> Any:
        if hasattr(value, "displaced") and is_stale(value):  # it went back to where it came from
            matrix = opened(FileMatrix.at(path, prefix + value.address.key))
            matrix.displaced = value.displaced
            return matrix
        if is_dask(value) and not hasattr(value, "columns"):
            return ad.experimental.read_elem_lazy(open_root(path)[prefix + key])
        if hasattr(value, "columns") and not isinstance(value, pd.DataFrame):
            return read_elem(open_root(path)[prefix + key])
        return opened(FileMatrix.at(path, prefix + key)) if is_stale(value) else value

    if adata.is_view and is_dask(adata.X):
        detach(adata, elements_of(adata))
    for name in ("X", "obs", "var"):
        if (value := reopened(old := getattr(adata, name), name)) is not old:
            setattr(adata, name, value)
    for name in _ALIGNED:
        for key, old in list((members := getattr(adata, name)).items()):
            if key is not None and (value := reopened(old, f"{name}/{key}")) is not old:
                members[key] = value
    if adata.raw is not None and is_dask(adata.raw.X):
        var, varm = (read_elem(open_root(path)[f"{prefix}raw/{key}"]) for key in ("var", "varm"))
        adata.raw = ad.AnnData(reopened(adata.raw.X, "raw/X"), var=var, varm=varm)
