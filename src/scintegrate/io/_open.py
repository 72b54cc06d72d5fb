"""Opening files without loading their matrices."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import pandas as pd
from anndata.io import read_elem

from .._annotated.checks import check_fits, listed
from .._annotated.counts import RAW
from .._blocks.files import FileMatrix, declared_bytes, is_zarr, open_root
from ._formats import Elements, elements_of, read_other_format
from ._join import distinct_names, join
from ._layer import as_anndata, check_layer
from ._tenx import find_samples, read_sample

PathLike = str | os.PathLike[str]


def open(
    path: PathLike | Sequence[PathLike] | Mapping[str, PathLike], *, layer: str | None = None, label: str = "dataset"
) -> ad.AnnData:
    """Open one file or many as an AnnData whose matrices stay on disk.

    `backed="r"` loads every layer into memory, and this loads none. Formats other than h5ad and zarr, and h5ad files
    older than anndata 0.7, are the exception: they are read whole.

    Parameters
    ----------
    path
        An `.h5ad` file, a `.zarr` folder or its zip, a 10x `.h5` file or matrix folder, a loom file, or a table of
        counts. Of 10x features, only gene expression is kept. A list of paths, a mapping of names to paths, or a folder
        of several samples' matrices is stacked without being copied: genes are joined by name, a gene that a file lacks
        counts as unmeasured there, and if barcodes repeat, each gets its file's name as a suffix. `obs`, `var`, and the
        layers, raw and `obsm` that all files have are kept.
    layer
        Where the counts are, if not in X: a layer's name, or `"raw"`. They become the X of the result.
    label
        For many files, the new `obs` column that names each cell's file.

    Returns
    -------
    An AnnData to pass to :func:`~scintegrate.tl.inmf`, and to save with :func:`write`.

    Notes
    -----
    A matrix folder has `matrix.mtx`, `barcodes.tsv`, and `features.tsv` or `genes.tsv`, gzipped or not. Several samples
    in one folder are told apart by a prefix or suffix, as on GEO. A table needs barcodes, Ensembl ids or common genes
    such as ACTB to show which way round it is.

    Of several files, a gene is marked in `var` if any marks it, and other columns are kept where they agree. `X_pca`,
    `uns`, `varm` and graphs stay in the files. At most 32 are open at once. Plain gzip is decoded on all cores, and
    other HDF5 filters on one.

    Examples
    --------
    >>> si.io.write(si.datasets.simulate_batches(300), "cells.h5ad")
    >>> adata = si.io.open("cells.h5ad")
    >>> adata.n_obs
    300
    """
    if isinstance(path, str | os.PathLike):
        path = Path(path).expanduser()
        if len(samples := find_samples(path)) > 1:
            return as_anndata(join(_samples({"": path}, layer), label), layer, list(samples.values()))
        ((_, elements),) = _samples({"": path}, layer, whole=True)
        return as_anndata(elements, layer, list(samples.values()) or [path])
    paths = [Path(each).expanduser() for each in (path.values() if isinstance(path, Mapping) else path)]
    if not paths:
        raise ValueError("The list of files is empty.")
    identities = pd.Index([f"{(status := each.stat()).st_dev} {status.st_ino or each.resolve()}" for each in paths])
    if identities.has_duplicates:
        raise ValueError(f"These files are listed more than once: {listed(pd.Index(paths)[identities.duplicated()])}.")
    names = list(map(str, path)) if isinstance(path, Mapping) else distinct_names(paths)
    return as_anndata(join(_samples(dict(zip(names, paths, strict=True)), layer), label), layer, paths)


def _samples(paths: dict[str, Path], layer: str | None, *, whole: bool = False) -> Iterator[tuple[str, Elements]]:
    """Yield each sample with its name. A folder of matrices may hold several."""
    for name, path in paths.items():
        matrices = find_samples(path)
        for prefix, file in (matrices or {"": path}).items():
            is_matrix = bool(matrices) and ".mtx" in file.suffixes
            elements = elements_of(read_sample(file)) if is_matrix else read_elements(file, whole=whole)
            if layer is not None or not whole:
                check_layer(elements, layer, path)
            yield "_".join(filter(None, (name, prefix))) if len(matrices) > 1 else name, elements


def read_elements(path: Path, *, whole: bool) -> Elements:
    """Return a file's annotations, and its matrices or their addresses. Unless `whole`, only what can be joined."""
    if path.exists() and not (is_zarr(path) or path.suffix in (".zip", ".h5ad") or h5py.is_hdf5(path)):
        return elements_of(read_other_format(path, {}))
    root = open_root(path)
    if "obs" not in root or "mod" in root or isinstance(root["obs"], h5py.Dataset):
        return elements_of(read_other_format(path, root))

    def read(prefix: str, *keys: str) -> Elements:
        wanted = {key: root[prefix + key] for key in keys if prefix + key in root}
        remedy = "The file may be corrupt. If it is not, anndata.experimental.read_lazy loads nothing."
        check_fits(sum(map(declared_bytes, wanted.values())), f"The {listed(wanted)} of {path}", remedy)
        loaded = {key: read_elem(element) for key, element in wanted.items()}
        loaded |= {key: _table(loaded[key], wanted[key]) for key in ("obs", "var") if key in loaded}
        return loaded | {"X": FileMatrix.at(path, f"{prefix}X") if holds(f"{prefix}X") else None}

    def holds(key: str) -> bool:
        return key in root and root[key].attrs.get("encoding-type") != "null"

    elements = read("", "obs", "var", "obsm", *("obsp", "varm", "varp", "uns") * whole)
    elements["layers"] = {name: FileMatrix.at(path, f"layers/{name}") for name in root.get("layers", ())}
    elements[RAW] = read("raw/", "var", *["varm"] * whole) if holds(RAW) and holds("raw/X") else None
    return elements


def _table(columns: Any, group: Any) -> pd.DataFrame:
    """SeuratDisk does not mark a table without columns as one, and anndata reads it as a mapping."""
    if isinstance(columns, pd.DataFrame):
        return columns
    index = columns.pop(group.attrs.get("_index", "_index"), None)
    return pd.DataFrame(columns, index)
