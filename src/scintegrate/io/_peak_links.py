"""Links between peaks and genes, for a genome browser."""

import os

import pandas as pd
from mudata import MuData

from .._annotated.peak_links import DEFAULT_KEY, load_peak_links
from ._replace import replacing


def write_peak_links(
    mdata: MuData, path: str | os.PathLike[str], *, fdr: float | None = 0.05, key: str = DEFAULT_KEY
) -> None:
    """Write the result of :func:`scintegrate.tl.link_peaks` as BEDPE, which genome browsers draw as arcs.

    Each line has a peak, the first base of a gene, the gene's name and their correlation.

    Parameters
    ----------
    mdata, fdr, key
        As for :func:`scintegrate.get.peak_links`.
    path
        The file, usually ending in `.bedpe`. One that exists is replaced once the new one is whole.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(900, ("rna", "atac"))
    >>> si.tl.synmatch(mdata)
    >>> si.tl.link_peaks(mdata)
    >>> si.io.write_peak_links(mdata, "links.bedpe")
    """
    if os.fspath(path).lower().rstrip("/").endswith((".h5mu", ".h5ad", ".h5", ".zarr")):
        raise ValueError(f"{path} is named like a data file, and would be replaced by text. End the name in .bedpe.")
    links = load_peak_links(mdata, key, fdr).sort_values(["chrom", "start", "tss"])
    names = links["gene"].astype(str).str.replace(r"\s", "_", regex=True)
    columns = [links["chrom"], links["start"], links["end"], links["chrom"], links["tss"], links["tss"] + 1, names]
    with replacing(path) as new:
        table = pd.concat([*columns, links["correlation"]], axis=1)
        table.to_csv(new, sep="\t", header=False, index=False, float_format="%.4f", lineterminator="\n")
