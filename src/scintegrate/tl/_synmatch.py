"""Matching cells across modalities that share no features."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from mudata import MuData

from .._annotated import modalities as read
from .._annotated.checks import check_choice, check_count, check_key_added
from .._annotated.matching import DEFAULT_KEY, check_key_is_free, check_takes_results, confidence_key, store_matching
from .._annotated.modalities import PerModality
from .._numerics.threads import thread_pool
from .._synmatch.confidence import Diagnosis, required_fit
from .._synmatch.hints import Hints
from .._synmatch.matching import match, match_like_paper
from .._synmatch.paper import MAX_DIFFUSED, MAX_GROUPS, Link, PaperOptions
from .._warnings import AmbiguousMatchWarning, warn

logger = logging.getLogger("scintegrate")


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
    rng: int | np.random.Generator | None = 0,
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
    check_choice("flavor", flavor, ("default", "paper"))
    check_count("capacity", capacity)
    check_key_added(key_added)
    check_key_is_free(mdata, pair, key_added)
    if not copy:
        check_takes_results(mdata)
    elif mdata.isbacked or any(adata.isbacked for adata in mdata.mod.values()):
        raise ValueError("A backed MuData cannot be copied. Leave copy=False: the file is not changed.")
    published = {"n_metacells": n_metacells, "link": link, "groupby": groupby, "n_starts": n_starts}
    ours: dict[str, Any] = {
        "label_key": label_key,
        "shared_rep": shared_rep,
        "capacity": None if capacity == 1 else capacity,
    }
    ours["allow_unmatched"] = allow_unmatched or None
    for name, value in (ours if flavor == "paper" else published).items():
        if value is not None:
            raise ValueError(f"{name} does not apply to flavor={flavor!r}.")

    allow_unmatched = flavor != "paper" if allow_unmatched is None else bool(allow_unmatched)
    reps = read.for_each("use_rep", use_rep, pair, mdata)
    (x_key, x), (y_key, y) = (read.representation(mdata.mod[pair[i]], pair[i], reps[i]) for i in (0, 1))
    hints = Hints(
        read.pair_rows(mdata, pair, () if known_pairs is None else known_pairs, capacity),
        None if label_key is None else read.label_hints(mdata, pair, label_key),
        None if shared_rep is None else read.shared_embedding(mdata, pair, shared_rep),
    )
    with thread_pool(n_jobs) as pool:
        if flavor == "paper":
            options = _paper_options(mdata, pair, n_metacells, link, groupby, n_starts)
            result = match_like_paper(x, y, hints.pairs, options, np.random.default_rng(rng), pool)
        else:
            result = match(x, y, hints, capacity, allow_unmatched, np.random.default_rng(rng), pool)

    params: dict[str, Any] = {"flavor": flavor, "use_rep": [x_key, y_key], "n_known_pairs": len(hints.pairs)}
    params |= {"capacity": min(int(capacity), max(len(x), len(y))), "allow_unmatched": allow_unmatched}
    params |= {name: published[name] for name in ("n_metacells", "link", "n_starts") if published[name] is not None}
    for name, keys in {"label_key": label_key, "shared_rep": shared_rep, "groupby": groupby}.items():
        if keys is not None:
            params[name] = read.for_each(name, keys, pair, mdata)
    if isinstance(rng, int) and rng < 2**63:
        params["rng"] = rng
    mdata = mdata.copy() if copy else mdata
    store_matching(mdata, pair, key_added, result, params)
    logger.info("Matched %r and %r, with a fit of %.3f.", *pair, result.diagnosis.fit)
    _warn_if_unsettled(result.diagnosis, pair, flavor, key_added)
    return mdata if copy else None


def _paper_options(
    mdata: MuData,
    pair: tuple[str, str],
    n_metacells: int | None,
    link: Link | None,
    groupby: PerModality | None,
    n_starts: int | None,
) -> PaperOptions:
    n_metacells, link = PaperOptions.n_metacells if n_metacells is None else n_metacells, link or PaperOptions.link
    check_count("n_metacells", n_metacells, 2)
    check_choice("link", link, ("diffusion", "centroid"))
    check_count("n_starts", 1 if n_starts is None else n_starts)
    most_cells = max(mdata.mod[name].n_obs for name in pair)
    if link == "diffusion" and most_cells > MAX_DIFFUSED:
        raise ValueError(
            f"The paper's diffusion inverts a cells x cells matrix, so it takes up to {MAX_DIFFUSED:,} cells a side, "
            f"and here are {most_cells:,}. Use the default flavor, or link='centroid'."
        )
    groups = None if groupby is None else read.label_codes(mdata, pair, groupby, "groupby")
    most_groups = max([n_metacells, *(len(np.unique(codes)) for codes in groups or ())])
    if most_groups > MAX_GROUPS:
        raise ValueError(f"The paper flavor takes up to {MAX_GROUPS:,} meta-cells a side, but got {most_groups:,}.")
    return PaperOptions(n_metacells, link, groups, n_starts)


def _warn_if_unsettled(diagnosis: Diagnosis, pair: tuple[str, str], flavor: str, key: str) -> None:
    if diagnosis.unlike:
        needed = required_fit(diagnosis.imbalance)
        cause = f"their shapes fit no better than unrelated ones can (fit {diagnosis.fit:.3f}, below {needed:.3f})"
    elif diagnosis.contested:
        cause = f"quite different matchings fit about as well for {diagnosis.doubtful:.0%} of the cells"
    else:
        return
    remedy = "about 20 known_pairs, five labelled cells of each type (label_key) or a shared embedding (shared_rep)"
    warn(
        f"The data do not settle the matching of {pair[0]!r} and {pair[1]!r}: {cause}. Whole cell types may be "
        f"swapped; see obs[{confidence_key(key)!r}]. "
        + (f"Use the default flavor, if possible with {remedy}." if flavor == "paper" else f"Add {remedy}."),
        AmbiguousMatchWarning,
    )
