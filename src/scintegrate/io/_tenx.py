"""Matrix Market folders, as Cell Ranger, STARsolo and GEO lay them out."""

import logging
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

from .._annotated.checks import listed
from .._blocks.files import is_zarr

logger = logging.getLogger("scintegrate")
_MATRIX = re.compile(r"(?!\.)(.*?)(?:matrix(.*))?\.mtx(?:\.gz)?")
_GEO_FILE = re.compile(r"GSM\d+.*\.(h5|h5ad|loom)")


def find_samples(path: Path) -> dict[str, Path]:
    """Return the matrix of each sample in a folder, by what its files' names have beside the usual words."""
    if not path.is_dir() or is_zarr(path):
        return {"": path} if path.is_file() and _MATRIX.fullmatch(path.name) and _tables(path, "barcodes") else {}
    samples = {}
    for file in sorted(path.iterdir()):
        # STARsolo puts other estimates of the same cells beside matrix.mtx, and they have no barcodes of their own.
        if (match := _MATRIX.fullmatch(file.name)) and (match[2] is not None or _tables(file, "barcodes")):
            samples["".join(match.groups("")).strip("_.- ")] = file
    others = [file for file in sorted(path.glob("[!.]*")) if not file.name.startswith(tuple(samples))]
    accessions = {name.partition("_")[0] for name in samples}
    for file in others:
        if _GEO_FILE.fullmatch(file.name) and file.name.partition("_")[0] not in accessions:
            samples[file.stem.removesuffix("_filtered_feature_bc_matrix")] = file
    unread = [file.name for file in others if file.suffix in (".h5", ".loom") and not _GEO_FILE.fullmatch(file.name)]
    names = [file.name for file in samples.values()]
    twice = any("raw" in name and name.replace("raw", "filtered") in names for name in names)
    if samples and (unread or twice):
        raise ValueError(
            f"The folder {path} holds the matrices {listed(samples)}, "
            + (f"and also {listed(unread)}. " if unread else "with the same cells raw and filtered. ")
            + "Pass the files that you want as a list, with the .mtx file standing for its sample."
        )
    return samples


def _tables(matrix: Path, *words: str) -> list[Path]:
    """Return the files that are named as the matrix is, with one of these words in place of "matrix"."""
    prefix, suffix = _MATRIX.fullmatch(matrix.name).groups("")  # type: ignore[union-attr]
    start = re.escape(prefix.rstrip("_.-")) + "[_.-]?"
    pattern = re.compile(rf"{start}({'|'.join(words)}){re.escape(suffix)}\.(tsv|txt)(\.gz)?", re.IGNORECASE)
    return sorted(file for file in matrix.parent.iterdir() if pattern.fullmatch(file.name))


def _read_names(matrix: Path, n_lines: int, *words: str) -> pd.DataFrame:
    found = _tables(matrix, *words)
    if not found and "genes" in words:  # a series often has one table of genes for all of its samples
        found = [file for word in words for file in matrix.parent.glob(f"[!.]*{word}.tsv*")]
        found += _tables(matrix.with_name("matrix.mtx"), *words)
        owners = {file for other in matrix.parent.glob("[!.]*.mtx*") for file in _tables(other, *words)}
        found = found if len(found) == 1 and found[0] not in owners else []
    if not found:
        raise FileNotFoundError(f"{matrix} has no {words[0]}.tsv or {words[0]}.tsv.gz beside it, with its prefix.")
    try:
        table = pd.read_csv(found[0], sep="\t", header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {found[0]} as tab-separated UTF-8: {error}") from error
    table = table.apply(lambda column: column.str.strip())
    table = table.loc[(table != "").any(axis=1), (table != "").any(axis=0)]
    if table.shape[1] == 1 and table.iloc[:, 0].str.contains("[,;| ]").all() and "genes" in words:
        raise ValueError(f"The columns of {found[0]} must be separated by tabs, but it starts {table.iat[0, 0]!r}.")
    if len(table) != n_lines:
        raise ValueError(
            f"{found[0]} has {len(table)} lines, but {matrix.name} has {n_lines} {words[0]}. The table must have no "
            "header, and the matrix a row for each feature and a column for each barcode."
        )
    return table


def read_sample(matrix: Path) -> ad.AnnData:
    """Read a matrix and its two tables. scanpy's reader takes only two of the combinations of names and compression."""
    try:
        X = sp.csr_matrix(scipy.io.mmread(matrix).T, dtype=np.float32)
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {matrix} as a Matrix Market file: {error}") from error
    cells, genes = _read_names(matrix, X.shape[0], "barcodes"), _read_names(matrix, X.shape[1], "features", "genes")
    ids, *others = genes.to_numpy(object).T
    names = pd.Index(np.where(others[0] == "", ids, others[0]) if others else ids)
    var = pd.DataFrame({"gene_ids": ids}, index=ad.utils.make_index_unique(names))
    if len(others) > 1:
        var["feature_types"] = others[1]
    return gene_expression(ad.AnnData(X, pd.DataFrame(index=cells.to_numpy(object)[:, 0]), var))


def gene_expression(adata: ad.AnnData) -> ad.AnnData:
    """Leave out antibodies, guides and peaks, unless they are all that there is."""
    types = adata.var.get("feature_types", pd.Series(dtype=str)).astype(str)
    is_gene = types.str.contains(r"(?i)gene\sexpression").to_numpy(bool)
    if is_gene.any() and not is_gene.all():
        logger.info("Leaving out %d features of the type %s.", (~is_gene).sum(), listed(types[~is_gene].unique()))
        adata = adata[:, is_gene].copy()
    adata.var_names_make_unique()
    return adata
