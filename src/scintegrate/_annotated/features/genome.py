"""Where peaks and genes lie. Tables here are half-open and start at 0, with chromosomes named without "chr"."""

import csv
import os
from collections.abc import Collection
from typing import TypeAlias

import numpy as np
import pandas as pd

from ..checks import listed

Genes: TypeAlias = pd.DataFrame | str | os.PathLike[str]

_REGION = r"^(?:[A-Za-z]+:(?=.+[:_-]\d+[:_-]\d+$))?(?P<chrom>.+)[:_-](?P<start>\d+)[:_-](?P<end>\d+)$"
_COLUMNS = {
    "gene": ("gene", "gene_name", "gene_symbol", "symbol", "name"),
    "id": ("gene_id", "gene_ids", "ensgene"),
    "chrom": ("chrom", "chr", "chromosome", "seqname", "seqnames", "chromosome_name"),
    "start": ("start", "chromstart", "start_position"),
    "end": ("end", "chromend", "end_position"),
    "strand": ("strand",),
}
PLACE = ["chrom", "start", "end"]
UPSTREAM = 2_000


def _standard(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that are known here, under their usual names."""
    present = {str(name).strip().lower(): name for name in table.columns}
    found = {ours: [present[name] for name in names if name in present] for ours, names in _COLUMNS.items()}
    return pd.DataFrame({ours: table[names[0]].to_numpy() for ours, names in found.items() if names})


def _placed(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a place."""
    table = table.dropna(subset=PLACE)
    for name in ("start", "end"):
        numbers = pd.to_numeric(table[name].astype(str).str.replace(r",(?=\d{3}\b)", "", regex=True), errors="coerce")
        if (bad := ~(numbers % 1 == 0)).any():
            raise ValueError(f"The column {name!r} must hold whole numbers, but has {listed(table[name][bad], 3)}.")
        table = table.assign(**{name: numbers.astype(np.int64)})
    chrom = table["chrom"].astype(str).str.strip().str.upper().str.removeprefix("CHR").replace("MT", "M")
    return table.assign(chrom=chrom.astype(object))[table["start"] <= table["end"]]


def are_regions(names: pd.Index) -> bool:
    """Tell whether features are named by their place, as in `chr1:100-200`."""
    return bool(names[:: len(names) // 200 + 1].astype(str).str.match(_REGION).mean() > 0.9)


def peak_table(var: pd.DataFrame) -> pd.DataFrame:
    """Return the peaks' places, from their names or else from `var`, indexed by their positions in it."""
    table = var.index.astype(str).str.extract(_REGION) if are_regions(var.index) else _standard(var)
    if not set(PLACE) <= set(table):
        raise ValueError(
            f"Peaks must be named like 'chr1:100-200', or have chrom, start and end in var, but are "
            f"{listed(var.index, 3)}."
        )
    return _placed(table.assign(contig=table["chrom"], peak=var.index))


def has_places(var: pd.DataFrame) -> bool:
    """Tell whether `var` says where its features lie."""
    return set(PLACE) <= set(_standard(var.iloc[:0]))


def gene_table(genes: Genes, wanted: Collection[str] | None = None) -> pd.DataFrame:
    """Return `gene`, `chrom`, `start`, `end` and `reverse`. Ids name the genes if `wanted` (in capitals) has more."""
    raw = genes if isinstance(genes, pd.DataFrame) else _read(os.fspath(genes))
    table = _standard(raw)
    if not set(PLACE) <= set(table):
        raise ValueError(f"genes needs the columns gene, chrom, start and end, but has {listed(raw.columns)}.")
    namings = [table[name].astype(str).where(table[name].notna()) for name in ("gene", "id") if name in table]
    namings += [own.str.replace(r"(?<=^ENS)(\w+)\.\d+$", r"\1", regex=True) for own in namings]
    if raw.index.inferred_type == "string":
        namings.append(pd.Series(raw.index))
    if not namings:
        raise ValueError(f"genes needs a column 'gene' with their names, but has {listed(raw.columns)}.")
    names = namings[0] if wanted is None else max(namings, key=lambda own: own.str.upper().isin(wanted).sum())
    reverse = table["strand"].astype(str).str.strip().str.startswith("-") if "strand" in table else False
    table = _placed(table.assign(gene=names.str.strip(), reverse=reverse).dropna(subset="gene"))
    return table.assign(start=(table["start"] - 1).clip(0))[["gene", *PLACE, "reverse"]].reset_index(drop=True)


def _read(path: str) -> pd.DataFrame:
    name = path.lower().removesuffix(".gz")
    try:
        if not name.endswith(".gtf"):
            return pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
        columns = {0: "chrom", 2: "feature", 3: "start", 4: "end", 6: "strand", 8: "attributes"}
        options = {
            "sep": "\t",
            "comment": "#",
            "header": None,
            "dtype": str,
            "quoting": csv.QUOTE_NONE,
            "encoding": "utf-8-sig",
        }
        with pd.read_csv(path, usecols=list(columns), chunksize=100_000, **options) as parts:
            return _gtf_genes(pd.concat(_gtf_rows(part.rename(columns=columns)) for part in parts))
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"Cannot read {path} as a GTF, CSV or TSV file of genes in UTF-8: {error}") from error


def _gtf_rows(part: pd.DataFrame) -> pd.DataFrame:
    # Some files have no rows for genes, or only for exons. A gene then spans its parts.
    part = part[part["feature"].isin(["gene", "transcript", "exon"])]
    text = part["attributes"].astype(str)
    ids, names = (text.str.extract(rf'\b{key} "([^"]+)"')[0] for key in ("gene_id", "(?:gene_name|gene)"))
    return _gtf_genes(part.assign(gene=names.fillna(ids), gene_id=ids).astype({"start": np.int64, "end": np.int64}))


def _gtf_genes(rows: pd.DataFrame) -> pd.DataFrame:
    spans = {"gene": "first", "strand": "first", "start": "min", "end": "max"}
    return rows.groupby(["gene_id", "chrom"], as_index=False, sort=False).agg(spans)


def with_promoters(genes: pd.DataFrame, upstream: int) -> pd.DataFrame:
    """Extend each gene before its start."""
    forward = ~genes["reverse"]
    return genes.assign(start=(genes["start"] - upstream * forward).clip(0), end=genes["end"] + upstream * ~forward)


def overlaps(genes: pd.DataFrame, peaks: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the index values of the genes and the peaks that overlap, in pairs, and refuse if none do."""
    import bioframe

    found: pd.DataFrame = pd.DataFrame()
    if set(genes["chrom"]) & set(peaks["chrom"]):
        found = bioframe.overlap(genes[PLACE], peaks[PLACE], how="inner", return_index=True, return_input=False)
    if found.empty:
        raise ValueError(
            f"No peak lies at any of the {len(genes):,} genes. Their chromosomes are "
            f"{listed(genes['chrom'].unique(), 3)}, and the peaks' {listed(peaks['chrom'].unique(), 3)}. "
            "Check the genes' names and the genome."
        )
    first, second = found[["index", "index_"]].sort_values(["index", "index_"]).to_numpy(np.int64).T
    return first, second
