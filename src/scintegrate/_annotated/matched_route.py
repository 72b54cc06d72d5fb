"""Weights between the cells of two matched modalities, for a transfer."""

from typing import Any

from .._warnings import warn
from .checks import check_key, listed
from .counts import Data, datasets_of
from .inmf import DEFAULT_KEY, embedding_key
from .matching import check_takes_results, load_matching, matched_with
from .transfer import Route


def named_ends(data: Data, source: Any, target: Any, matching_key: str | None) -> tuple[Any, Any]:
    """Return the source and target by name where they are among `data`'s data sets, and find the only target."""
    named = datasets_of(data)
    if named is None:
        return source, target
    source, target = (next((name for name in named if named[name] is end), end) for end in (source, target))
    if target is not None or not isinstance(source, str):
        return source, target
    check_key(source, named, "the data sets that source may name")
    others = matched_with(data, source, matching_key) or [name for name in named if name != source]
    if len(others) != 1:
        raise ValueError(f"Name the target of the transfer from {source!r}, out of {listed(others)}.")
    return source, others[0]


def matched_route(data: Data, source: Any, target: Any, use_rep: str | None, matching_key: str | None) -> Route | None:
    """Return the route through a matching, or None where the transfer should go through an embedding."""
    if not (hasattr(data, "mod") and use_rep is None and isinstance(source, str) and isinstance(target, str)):
        if matching_key is not None:
            raise ValueError("matching_key needs a MuData, a source and target among its modalities, and no use_rep.")
        return None
    embedded = all(name in data.mod and embedding_key(DEFAULT_KEY) in data.mod[name].obsm for name in (source, target))
    if embedded and matching_key is None and target not in matched_with(data, source, None):
        return None
    matching = load_matching(data, (target, source), matching_key)
    check_takes_results(data)
    edges = matching.edges()
    if stranded := int((edges.sum(axis=1) == 0).sum()):
        warn(
            f"{stranded} cells of {target!r} got nothing, because all their matches in {source!r} have been removed. "
            "Run si.tl.synmatch again to match them to the remaining cells."
        )
    power = float(matching.entry.get("vote_power", 1))
    return Route(
        matching.other.adata, matching.own.adata, edges, matching.reliability(), matching.novel(), power, source
    )
