"""Matching cells across modalities."""

from collections.abc import Iterable, Sequence
from typing import Literal

import pandas as pd
from mudata import MuData

from .._annotated.checks import Seed
from .._annotated.match_options import Links, MatchOptions
from .._annotated.match_run import Inputs, match_modalities
from .._annotated.matching import DEFAULT_KEY, check_destination
from .._annotated.modalities import PerModality, modality_names
from .._numerics.threads import thread_pool
from .._synmatch.paper import Link


def synmatch(
    mdata: MuData,
    modalities: Sequence[str] | None = None,
    *,
    links: Links = "auto",
    use_rep: PerModality | None = None,
    layer: PerModality | None = None,
    batch_key: PerModality | None = None,
    flavor: Literal["default", "paper"] = "default",
    known_pairs: Iterable[Sequence[str]] | pd.DataFrame | None = None,
    label_key: PerModality | None = None,
    shared_rep: PerModality | None = None,
    capacity: int = 1,
    allow_unmatched: bool | None = None,
    n_metacells: int | None = None,
    link: Link | None = None,
    groupby: PerModality | None = None,
    n_starts: int | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> MuData | None:
    """Match the cells of modalities, through the features that they have in common and the shape of their data.

    Linked features, such as an antibody and its gene, are tested and then lead the matching. Without them, cells that
    are alike in one modality are taken to be alike in the other, which cannot tell look-alike cell types apart: pass
    whatever hints you have. Cell names and row order are never evidence.

    Parameters
    ----------
    mdata
        Raw counts or normalised values, in memory or backed.
    modalities
        Those to match, by default all. Of three or more, each is matched with the first, and all share one embedding.
    links
        A table as from :func:`scintegrate.pp.link_features`: a column of features for each of two modalities, and
        optionally `weight` and `sign`. Several tables may be listed. `"auto"` finds links where names allow, as
        happens too for a modality that no table names. `None` matches without links.
    use_rep
        An `obsm` key or `"X"`, for all modalities or for each. By default a modality's `X_lsi`, or else its `X_pca`.
        Otherwise the usual one for its kind is computed, but up to 200 features that are not counts are used as they
        are. Cells are compared by cosine.
    layer
        The layer, or `"raw"`, that holds the features in place of `X`, for all modalities or for each.
    batch_key
        An `obs` column of batches to correct within a modality first, for all modalities or for each.
    flavor
        `"paper"` is the published greedy method. The default is more accurate, and scales to millions of cells.
    known_pairs
        Hint: pairs of cell names, in the order of `modalities`. They stay partners, and guide the other cells.
    label_key
        Hint: an `obs` column that labels some cells of both modalities, and is missing or `"unknown"` for the rest.
        Cells with different labels are never partners.
    shared_rep
        Hint: an `obsm` key whose columns mean the same in both modalities, such as the principal components of
        expression applied to gene activity. It may be noisy. The columns of two tables are matched by name.
    capacity
        The most partners that a cell of the smaller modality (the second, when they are equal) may take. A cell of
        the larger one has at most one.
    allow_unmatched
        Leave a cell without a partner when nothing like it is left on the other side. True by default. The
        paper flavor pairs every cell of the smaller modality, and refuses true.
    n_metacells
        Paper flavor: the number of equal-size meta-cells, 40 by default.
    link
        Paper flavor: compare meta-cells by the mean `"diffusion"` between them (the default), or by `"centroid"`.
    groupby
        Paper flavor: an `obs` column to use as the meta-cells, such as clusters or SEACells.
    n_starts
        Paper flavor: the first edges to start the greedy from. By default all, or as many as take about ten seconds.
    n_jobs
        Threads. By default all cores. The result does not depend on it.
    rng
        The seed or generator.
    key_added
        Replaces `synmatch` in the fields below, to keep several matchings side by side.
    copy
        Return a copy with the result, and leave `mdata` as it is.

    Returns
    -------
    `None`, or the copy. Sets these fields, the first three in each of the two modalities:

    `obs["synmatch_partner"]`
        The partner's name, or missing. A cell with several partners names the closest.
    `obs["synmatch_confidence"]`
        From 0 to 1: the trust that the partner comes from the right neighbourhood. It is 0 without a partner.
    `obsm["X_synmatch"]`
        Coordinates that the two modalities share. See :func:`scintegrate.get.joint`.
    `mdata.uns["synmatch"]`
        The modalities, the parameters, a `diagnosis`, the tests of the `evidence`, and the soft matching for
        :func:`scintegrate.get.matching`.

    With three or more modalities, each pair has these fields under a key with its positions, such as `synmatch_0_2`.

    Warns
    -----
    AmbiguousMatchWarning
        When the data do not settle the matching.
    UserWarning
        When links, `shared_rep` or labels fail their test, and are dropped.

    Notes
    -----
    A computed representation is LSI for peaks (names such as `chr1:100-200`), centred logs and PCA for antibodies
    (known by their names, `var["feature_types"]` or a modality called `protein`, `prot` or `adt`), and else a PCA of
    the 2,000 most variable features, after normalising and logging counts. One of up to three columns is compared by
    distance. A row of zeros gets a confidence of 0.

    Evidence has `passed` at a p-value of 0.03. Labels have `failed` if another assignment of them fits far better.
    Under 5 links or 3 columns, and labels that are neither confirmed nor refuted, are `untested`, and guide a matching
    by shape.

    The matching is ambiguous for any of three causes, whose figures are in the `diagnosis`:

    - The links correlate across it at under 0.64 of what their noise allows (`agreement`, `support`).
    - The similarities of matched pairs correlate below 0.87, or up to 0.98 as regions need more reweighting, and no
      hint makes up for it (`fit`, `imbalance`, `support`).
    - Other matchings fit as well, and send over 30% of the cells elsewhere (`doubtful`, `agreement`).

    Examples
    --------
    >>> mdata = si.datasets.simulate_counts(600, ("rna", "protein"))
    >>> si.tl.synmatch(mdata)
    >>> mdata.uns["synmatch"]["evidence"]["links"]["outcome"]
    'passed'
    >>> si.tl.transfer(mdata, "cell_type", source="rna")
    """
    names = modality_names(mdata, modalities)
    options = MatchOptions(
        flavor, links, label_key, shared_rep, capacity, allow_unmatched, n_metacells, link, groupby, n_starts
    )
    check_destination(mdata, names, key_added, copy)
    with thread_pool(n_jobs) as pool:
        result = match_modalities(mdata, names, Inputs(use_rep, layer, batch_key, known_pairs), options, rng, pool)
    mdata = mdata.copy() if copy else mdata
    result.store(mdata, key_added)
    return mdata if copy else None
