"""Matching cells across modalities that share no features."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from mudata import MuData

from .._annotated import modalities as read
from .._annotated.checks import Seed
from .._annotated.match_options import MatchOptions, report
from .._annotated.matching import DEFAULT_KEY, check_destination, store_matching
from .._annotated.modalities import PerModality
from .._numerics.threads import thread_pool
from .._synmatch.matching import match, match_like_paper
from .._synmatch.paper import Link


def synmatch(
    mdata: MuData,
    modalities: Sequence[str] | None = None,
    *,
    use_rep: PerModality | None = None,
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
    """Match the cells of two modalities that share no features, by the shape of their neighbourhoods.

    Cells that are alike in one modality are taken to be alike in the other. Cell names and row order are never
    evidence. Shape alone cannot tell look-alike cell types apart, so pass whatever hints you have.

    Parameters
    ----------
    mdata
        In memory or backed.
    modalities
        The two to match. It can be left out when there are only two.
    use_rep
        An `obsm` key or `"X"`, for both modalities or for each. By default a modality's `X_lsi`, or else its `X_pca`,
        or else `X` if that has at most 200 features. Cells are compared by cosine.
    flavor
        `"paper"` is the published greedy method. The default is more accurate, and scales to millions of cells.
    known_pairs
        Hint: pairs of cell names, in the order of `modalities`. They stay partners, and guide the other cells.
    label_key
        Hint: an `obs` column that labels some cells of both modalities, and is missing for the rest. Cells with
        different labels are never partners.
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
        The modalities, the parameters, a `diagnosis`, and the soft matching for :func:`scintegrate.get.matching`.

    Warns
    -----
    AmbiguousMatchWarning
        When the data do not settle the matching.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata, ("rna", "atac"))
    >>> si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    """
    pair = read.modality_pair(mdata, modalities)
    options = MatchOptions(
        flavor, label_key, shared_rep, capacity, allow_unmatched, n_metacells, link, groupby, n_starts
    )
    check_destination(mdata, pair, key_added, copy)
    reps = read.for_each("use_rep", use_rep, pair, mdata)
    (x_key, x), (y_key, y) = (read.representation(mdata.mod[pair[i]], pair[i], reps[i]) for i in (0, 1))
    hints = options.hints(mdata, pair, known_pairs)
    with thread_pool(n_jobs) as pool:
        if flavor == "paper":
            result = match_like_paper(x, y, hints.pairs, options.paper(mdata, pair), np.random.default_rng(rng), pool)
        else:
            result = match(x, y, hints, capacity, options.leaves_unmatched, np.random.default_rng(rng), pool)
    params = options.params(mdata, pair, rng) | {"use_rep": [x_key, y_key], "n_known_pairs": len(hints.pairs)}
    mdata = mdata.copy() if copy else mdata
    store_matching(mdata, pair, key_added, result, params)
    report(result.diagnosis, pair, flavor, key_added)
    return mdata if copy else None
