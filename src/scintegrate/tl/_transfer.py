"""Transferring labels and measurements between cells that have been linked."""

from collections.abc import Sequence

from mudata import MuData

from .._annotated.checks import check_key_added
from .._annotated.matching import check_takes_results, load_matching
from .._annotated.transfer import Route, carry
from .._warnings import warn


def transfer(
    data: MuData,
    key: str | Sequence[str],
    *,
    source: str,
    target: str,
    layer: str | None = None,
    matching_key: str | None = None,
    key_added: str | None = None,
) -> None:
    """Carry labels, features or a matrix from one modality to another, through the soft matching.

    Every target cell draws on the source cells nearest to it, whether or not it has a partner, so the two sides may
    differ in size and in composition.

    Parameters
    ----------
    data
        After :func:`scintegrate.tl.synmatch`.
    key
        What to carry, looked up in the source in this order: an `obs` column (floats are averaged, and all else is
        voted on), a feature, an `obsm` key, a layer or `"X"`. A list names features.
    source, target
        The modalities.
    layer
        The layer to read features from, in place of `X`.
    matching_key
        The `key_added` of the matching, where these modalities have several.
    key_added
        The name of the result: `f"{key}_transferred"` by default, and `"features_transferred"` for a list.

    Returns
    -------
    `None`. Sets these fields of the target:

    `obs[key_added]` or `obsm[key_added]`
        A column or one feature goes to `obs`. A matrix goes to `obsm`, and a list of features too, as a table.
    `obs[f"{key_added}_confidence"]`
        From 0 to 1: the trust in the cell's matches, times the winning label's share of their votes.

    Examples
    --------
    >>> mdata = si.datasets.simulate_modalities(600)
    >>> si.tl.synmatch(mdata)
    >>> si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    >>> si.tl.transfer(mdata, ["rna_0", "rna_1"], source="rna", target="atac", key_added="markers")
    """
    if key_added is not None:
        check_key_added(key_added)
    route = _matched_route(data, source, target, matching_key)
    carry(route, key, layer, key_added)
    if stranded := int((route.weights.sum(axis=1) == 0).sum()):
        warn(
            f"{stranded} cells of {target!r} got nothing, because all their matches in {source!r} have been removed. "
            "Run si.tl.synmatch again to match them to the remaining cells."
        )


def _matched_route(mdata: MuData, source: str, target: str, matching_key: str | None) -> Route:
    matching = load_matching(mdata, (target, source), matching_key)
    check_takes_results(mdata)
    return Route(matching.other.adata, matching.own.adata, matching.edges(), matching.reliability())
