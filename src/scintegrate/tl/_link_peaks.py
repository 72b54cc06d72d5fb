"""Linking peaks to the genes that they vary with."""

from collections.abc import Sequence

import numpy as np
from mudata import MuData

from .._annotated import peak_links
from .._annotated.checks import Seed, check_count, check_key_added
from .._annotated.features.genome import Genes, peak_table
from .._annotated.features.links import locate_genes
from .._annotated.features.values import Features, var_of
from .._annotated.matching import check_takes_results
from .._annotated.modalities import PerModality, for_each, modality_pair
from .._numerics.threads import thread_pool


def link_peaks(
    mdata: MuData,
    modalities: Sequence[str] | None = None,
    *,
    genes: Genes | None = None,
    window: int = 250_000,
    group_size: int = 30,
    paired: bool = False,
    layer: PerModality | None = None,
    matching_key: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key_added: str = peak_links.DEFAULT_KEY,
) -> None:
    """Correlate each gene with the peaks around it, over small groups of matched cells.

    A correlation is compared with those of the same gene and all peaks of like accessibility and width, which share
    cell types and depth with it too. A link is a correlation, and no proof of regulation.

    Parameters
    ----------
    mdata
        After :func:`synmatch`, unless `paired`. Counts are normalised, and other values are used as they are.
    modalities
        Those of the genes and of the peaks, in any order. It can be left out when there are only two.
    genes
        Their places, as for :func:`scintegrate.pp.link_features`.
    window
        The bases on either side of a gene's start within which peaks are tested.
    group_size
        The cells of a group. Groups do not overlap, and grow where there would be over 400.
    paired
        Use the true pairs of a co-assay, which are the cells of equal name, in place of a matching.
    layer
        The layer to read in place of `X`, for both modalities or for each.
    matching_key
        The `key_added` of the matching, where there are several.
    n_jobs
        Threads. By default all cores.
    rng
        The seed or generator of the grouping.
    key_added
        The key of the result in `mdata.uns`.

    Returns
    -------
    `None`. See :func:`scintegrate.get.peak_links`, :func:`scintegrate.pl.peak_links` and
    :func:`scintegrate.io.write_peak_links`.

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(900, ("rna", "atac"))
    >>> si.tl.synmatch(mdata)
    >>> si.tl.link_peaks(mdata, window=80_000)
    """
    pair = modality_pair(mdata, modalities)
    layers = dict(zip(pair, for_each("layer", layer, pair, mdata), strict=True))
    rna, atac = pair = peak_links.genes_then_peaks(mdata, pair)
    check_count("window", window, 0, 10**9)
    check_count("group_size", group_size)
    check_key_added(key_added)
    check_takes_results(mdata)
    peak_links.check_key_is_free(mdata, key_added)
    if paired and matching_key is not None:
        raise ValueError("matching_key does not apply to paired=True, which uses no matching.")
    located = locate_genes(var_of(mdata.mod[rna], layers[rna]), rna, genes)
    peaks = peak_table(var_of(mdata.mod[atac], layers[atac]))
    features = [Features.of(mdata.mod[name], name, layers[name]) for name in pair]
    with thread_pool(n_jobs) as pool:
        members = peak_links.matched_groups(
            mdata, pair, paired, matching_key, group_size, np.random.default_rng(rng), pool
        )
        table = peak_links.link_table(features, members, located, peaks, window, pool)
    params = {"modalities": list(pair), "window": window, "n_groups": members[0].shape[0], "paired": bool(paired)}
    peak_links.store_peak_links(mdata, key_added, table, params)
