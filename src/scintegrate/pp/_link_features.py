"""Features that two modalities have in common, and gene activity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._annotated.checks import check_count, listed
from .._annotated.features.genome import UPSTREAM, Genes, gene_table, overlaps, peak_table, with_promoters
from .._annotated.features.links import find_links
from .._annotated.features.values import Features, var_of
from .._annotated.modalities import PerModality, for_each, modality_pair
from .._numerics.threads import thread_pool


def link_features(
    mdata: MuData,
    modalities: Sequence[str] | None = None,
    *,
    genes: Genes | None = None,
    upstream: int = UPSTREAM,
    layer: PerModality | None = None,
) -> pd.DataFrame:
    """Find the features of two modalities that belong together, for :func:`scintegrate.tl.synmatch`.

    Equal names are linked whatever their case or prefix (`rna:`). Antibodies are linked to their genes under the names
    that panels use, such as `CD8a`, `CD3_TotalSeqB`, `HLA.DR` or `PD-1 (CD279)`, and controls are not. Peaks are linked
    to the genes or peaks that they overlap. What stays unlinked is logged.

    Parameters
    ----------
    mdata
        Only the features' names and `var` are read.
    modalities
        The two to link. It can be left out when there are only two.
    genes
        For peaks: a GTF file, or a table (also as TSV or CSV) with `gene`, `chrom`, `start`, `end` and optionally
        `strand`, counted from 1. By default these columns of the genes' `var`.
    upstream
        The bases before a gene's start that count as part of it.
    layer
        `"raw"`, for a modality whose features are to come from `.raw`.

    Returns
    -------
    A row for each link: a feature of each modality, in columns named after them, a `weight` and a `sign`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(300, ("rna", "protein"))
    >>> list(si.pp.link_features(mdata).columns)
    ['rna', 'protein', 'weight', 'sign']
    """
    pair = modality_pair(mdata, modalities)
    check_count("upstream", upstream, 0)
    links = find_links(mdata, pair, for_each("layer", layer, pair, mdata), genes, upstream)
    if links.empty:
        first, second = (listed(mdata.mod[name].var_names, 3) for name in pair)
        raise ValueError(
            f"No feature of {pair[0]!r} ({first}) can be linked to one of {pair[1]!r} ({second}). For peaks, pass "
            "genes, a GTF file or a table of their places. Otherwise write a table of your own."
        )
    return links


def gene_activity(
    adata: AnnData, genes: Genes, *, upstream: int = UPSTREAM, layer: str | None = None, n_jobs: int | None = None
) -> AnnData:
    """Add up each cell's counts in the peaks that overlap a gene or its promoter.

    Parameters
    ----------
    adata
        Counts of peaks, in memory or on disk. Peaks are named like `chr1:100-200`, or have `chrom`, `start` and `end`.
    genes, upstream
        As for :func:`link_features`.
    layer
        The layer that holds the counts, in place of `X`.
    n_jobs
        Threads. By default all cores.

    Returns
    -------
    A new AnnData of sparse counts, with the same `obs`, and the genes that have a peak, with their `n_peaks`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(300, ("rna", "atac"))
    >>> si.pp.gene_activity(mdata["atac"], mdata["rna"].var).shape
    (300, 200)
    """
    check_count("upstream", upstream, 0)
    peaks, located = Features.of(adata, "peaks", layer), gene_table(genes)
    if not peaks.are_counts:
        raise ValueError("The values are not counts. Pass layer= with the name of the counts.")
    rows, columns = overlaps(with_promoters(located, upstream), peak_table(var_of(adata, layer)))
    codes, names = pd.factorize(located["gene"].to_numpy(object)[rows])
    members = sparse.csr_array((np.ones(len(rows), bool), (columns, codes)), (len(peaks.names), len(names)))
    with thread_pool(n_jobs) as pool:
        counts = sparse.vstack(list(pool.map(lambda band: peaks.read(band) @ members, peaks.bands())), "csr")
    obs = adata.obs.copy() if isinstance(adata.obs, pd.DataFrame) else adata.obs.to_memory()
    var = pd.DataFrame({"n_peaks": members.sum(axis=0)}, pd.Index(names))
    return AnnData(sparse.csr_matrix(counts.sorted_indices()), obs=obs, var=var)
