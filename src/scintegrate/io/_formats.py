"""Formats that are read whole, and what to do about those that are not read."""

import csv
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._annotated.checks import listed
from ._tenx import gene_expression

Elements = dict[str, Any]  # the arguments of AnnData, with an address in place of each matrix that is on disk

_FROM_R = "In R, load it and save it as h5ad, with anndataR::write_h5ad or zellkonverter::writeH5AD."
_UNPACK = "Unpack it, and open what it holds."
_ADVICE = {
    (".rds", ".rda", ".rdata", ".robj", ".qs", ".qs2"): f"an R file, as Seurat and Bioconductor save. {_FROM_R}",
    (".h5seurat",): 'an h5Seurat file. In R, convert it with SeuratDisk::Convert(path, dest = "h5ad").',
    (".tar", ".tgz"): f"a tar archive. {_UNPACK}",
    (
        ".xlsx",
        ".xls",
    ): "an Excel workbook. Read it with anndata.io.read_excel, and save it with cells as rows, as h5ad.",
    (".mtx",): "a Matrix Market file. Name it matrix.mtx, and put features.tsv and barcodes.tsv beside it.",
}
_CELL_NAME, _GENE_NAME = r"[ACGT]{8}", r"(?i)^(?:ENS[A-Z]*G\d{11}|(?:ACTB|GAPDH|MALAT1|B2M|RP[LS]\d+)$)"
_SLAB_VALUES = 1 << 23


def elements_of(adata: ad.AnnData) -> Elements:
    """Take apart an object that is in memory."""
    elements = {name: dict(getattr(adata, name)) for name in ("layers", "obsm", "varm", "obsp", "varp", "uns")}
    elements["layers"].pop(None, None)
    raw = None if adata.raw is None else {"X": adata.raw.X, "var": adata.raw.var, "varm": dict(adata.raw.varm)}
    return elements | {"X": adata.X, "obs": adata.obs, "var": adata.var, "raw": raw}


def read_other_format(path: Path, root: Any) -> ad.AnnData:
    """Read what is no current AnnData file. `root` is its top group, and empty unless it is HDF5 or zarr."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if "mod" in root:
        raise ValueError(f"{path} is a MuData file. Open it with mudata.read, and pass it or one of its modalities.")
    if "obs" in root:
        return ad.read_h5ad(path)
    if "row_attrs" in root and "matrix" in root:
        return _read_loom(path, root)
    if path.is_dir() and not root:
        raise ValueError(
            f"The folder {path} is no zarr store and has no matrix.mtx. It holds "
            f"{listed(sorted(each.name for each in path.iterdir()))}. Pass the samples' own paths, as a list."
        )
    for suffixes, advice in _ADVICE.items():
        if suffix in suffixes:
            raise ValueError(f"{path} is {advice}")
    if suffix in (".csv", ".tsv", ".txt"):
        return _read_table(path)
    if path.suffix == ".gz":
        raise ValueError(f"{path} is compressed with gzip. {_UNPACK}")
    import scanpy as sc

    try:
        return gene_expression(sc.read_10x_h5(path, gex_only=False))
    except Exception as error:  # scanpy raises a bare Exception for some files
        raise OSError(f"Cannot read {path} as h5ad, zarr, loom or 10x Genomics output: {error}") from error


def _read_loom(path: Path, root: h5py.File) -> ad.AnnData:
    """Read it with h5py, since the reader in anndata is deprecated and needs loompy."""

    def matrix(dataset: h5py.Dataset) -> sp.csr_matrix:
        step = max(1, _SLAB_VALUES // dataset.shape[0] // 64) * 64  # loom's usual chunks are 64 cells wide
        slabs = [sp.csr_matrix(dataset[:, start : start + step].T) for start in range(0, dataset.shape[1], step)]
        return sp.vstack(slabs, format="csr")

    def attributes(group: str, *names: str) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        values = {
            key: (each.asstr("utf-8") if h5py.check_string_dtype(each.dtype) else each)[()]
            for key, each in root[group].items()
        }
        if (name := next((name for name in names if name in values), None)) is None:
            raise ValueError(f"The loom file {path} has none of {listed(names)} in {group}, but {listed(values)}.")
        index = values.pop(name).astype(str)
        table = pd.DataFrame({key: each for key, each in values.items() if each.ndim == 1 and not each.dtype.names})
        return table.reindex(range(len(index))).set_axis(index), {k: v for k, v in values.items() if k not in table}

    obs, obsm = attributes("col_attrs", "CellID", "obs_names", "cell_names", "cell_id", "Barcode")
    var, varm = attributes("row_attrs", "Gene", "var_names", "gene_names", "gene_name", "Accession")
    var.index = ad.utils.make_index_unique(var.index)
    layers = {name: matrix(layer) for name, layer in root.get("layers", {}).items()}
    return ad.AnnData(matrix(root["matrix"]), obs, var, obsm=obsm, varm=varm, layers=layers)


def _read_table(path: Path) -> ad.AnnData:
    """Read counts with names in the first row and column, if those say which way round they are."""
    remedy = "Read it with pandas, make an AnnData with cells as rows, and save that as h5ad."
    options: dict[str, Any] = {"encoding": "utf-8-sig", "keep_default_na": False}
    try:
        head = pd.read_csv(path, sep="\0", header=None, nrows=1, quoting=csv.QUOTE_NONE, dtype=str, **options).iat[0, 0]
        options["sep"] = max("\t,; ", key=lambda mark: (mark in head and mark != " ", head.count(mark)))
        header = pd.read_csv(path, header=None, nrows=1, dtype=str, **options).iloc[0].str.strip()
        slabs, names = [], []
        step = max(1, _SLAB_VALUES // len(header))
        # The header is read apart, because R leaves out its first field and pandas renames repeated ones.
        with pd.read_csv(path, header=None, skiprows=1, index_col=0, dtype={0: str}, chunksize=step, **options) as file:
            for slab in file:
                slabs.append(sp.csr_matrix(slab.to_numpy(np.float32)))
                names.extend(slab.index)
        X = sp.vstack(slabs, format="csr")
        if not X.shape[1] or len(header) - X.shape[1] not in (0, 1) or np.isnan(X.data).any():
            raise ValueError("a value is missing, or its lines differ in length")
        if options["sep"] == ";" and (X.data % 1).any():
            raise ValueError("with semicolons, a point may stand for decimals or for thousands")
        if len(set(names)) < len(names) and not any(map(str.isalpha, "".join(set(names)))):
            raise ValueError("its first column holds no names")
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {path} as a CSV or TSV table of counts in UTF-8: {error}. {remedy}") from error
    rows, columns = pd.Index(names).str.strip(), pd.Index(header.to_numpy()[-X.shape[1] :])
    cells_in_rows, cells_in_columns = (
        cells.str.contains(_CELL_NAME).mean() > 0.9 or genes.str.contains(_GENE_NAME).any()
        for cells, genes in ((rows, columns), (columns, rows))
    )
    if cells_in_rows == cells_in_columns:
        raise ValueError(f"The names in the CSV or TSV table {path} do not say if cells are rows or columns. {remedy}")
    X, cells, genes = (X, rows, columns) if cells_in_rows else (X.T.tocsr(), columns, rows)
    is_barcode = cells.str.contains(_CELL_NAME)
    others = cells[~is_barcode & (is_barcode.mean() > 0.5)].append(genes[genes.str.lower().isin(["total", "sum"])])
    if len(others):
        raise ValueError(f"In the table {path}, {listed(others)} seems to be no cell and no gene. Remove it. {remedy}")
    return ad.AnnData(X, pd.DataFrame(index=cells), pd.DataFrame(index=ad.utils.make_index_unique(genes)))
