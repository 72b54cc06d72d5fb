"""The order of a matching's steps: read the hints, represent each modality, match each with the first, and store."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData

from .._numerics.threads import Pool
from .._synmatch.hints import Hints
from .._synmatch.matching import Matching, match, match_like_paper, pair_up
from .._synmatch.several import common_coordinates, through_first
from .checks import Seed
from .match_options import MatchOptions, report
from .matching import pair_keys, representation_key, store_group, store_matching
from .modalities import PerModality, for_each
from .representations import Representation, represent


@dataclass(frozen=True)
class Inputs:
    """The arguments of `tl.synmatch` that say what to read."""

    use_rep: PerModality | None
    layer: PerModality | None
    batch_key: PerModality | None
    known_pairs: Any


@dataclass(frozen=True)
class _Pair:
    matching: Matching
    params: dict[str, Any]
    linked: pd.Index | None = None


@dataclass(frozen=True)
class Matchings:
    """Every pair's result, each modality's representation, and the embedding that three or more share."""

    pairs: dict[tuple[str, str], _Pair]
    representations: dict[str, Representation]
    common: list[np.ndarray] | None

    def store(self, mdata: MuData, key: str) -> None:
        """Write everything, and then report on it."""
        names, keys = list(self.representations), pair_keys(list(self.representations), key)
        for name, own in self.representations.items():
            if own.key is None:
                mdata.mod[name].obsm[representation_key(key)] = own.values
        for pair, result in self.pairs.items():
            used = [self.representations[name].key or representation_key(key) for name in pair]
            store_matching(mdata, pair, keys[pair], result.matching, result.params | {"use_rep": used}, result.linked)
        if self.common is not None:
            store_group(mdata, names, key, self.common)
        for other in names[1:]:
            result = self.pairs[pair := (names[0], other)]
            report(result.matching, pair, result.params["flavor"], keys[pair])


def match_modalities(
    mdata: MuData, names: list[str], inputs: Inputs, options: MatchOptions, seed: Seed, pool: Pool
) -> Matchings:
    """Match two or more modalities. Nothing is written."""

    def by_name(argument: str, value: PerModality | None) -> dict[str, Any]:
        return dict(zip(names, for_each(argument, value, names, mdata), strict=True))

    reps, layers, batch_keys = (by_name(name, getattr(inputs, name)) for name in ("use_rep", "layer", "batch_key"))
    per_modality = {name: getattr(options, name) for name in ("label_key", "shared_rep", "groupby")}
    options = replace(options, **{name: by_name(name, own) for name, own in per_modality.items() if own is not None})  # type: ignore[arg-type]
    options.check_links_apply(names)
    with_first = [(names[0], other) for other in names[1:]]
    known = _known_pairs(inputs.known_pairs, with_first)
    hinted = [options.hints(mdata, pair, [layers[name] for name in pair], known[pair]) for pair in with_first]
    variants = [options.paper(mdata, pair) if options.flavor == "paper" else None for pair in with_first]

    rng = np.random.default_rng(seed)
    spaces = {
        name: represent(mdata.mod[name], name, reps[name], layers[name], batch_keys[name], rng, pool) for name in names
    }
    pairs, limits = {}, (options.capacity, options.leaves_unmatched)
    for pair, (hints, linked), variant in zip(with_first, hinted, variants, strict=True):
        x, y = (spaces[name] for name in pair)
        if variant is None:
            matching = match([x.values, y.values], [x.batches, y.batches], hints, *limits, rng, pool)
        else:
            matching = match_like_paper(x.values, y.values, hints.pairs, variant, rng, pool)
        params = options.params(mdata, pair, seed) | {"n_known_pairs": len(hints.pairs)}
        for argument, keys in (("layer", layers), ("batch_key", batch_keys)):
            params |= {argument: [keys[name] or "" for name in pair]} if any(keys[name] for name in pair) else {}
        pairs[pair] = _Pair(matching, params, linked)
    if len(names) == 2:
        return Matchings(pairs, spaces, None)

    matchings = [own.matching for own in pairs.values()]
    common = common_coordinates(matchings, pool)
    for i, j in combinations(range(1, len(names)), 2):
        placed, pair = through_first((matchings[i - 1], matchings[j - 1]), [common[i], common[j]]), (names[i], names[j])
        params = options.params(mdata, pair, seed) | {"through": names[0]}
        pairs[pair] = _Pair(pair_up(placed, Hints(), *limits, rng, pool), params)
    return Matchings(pairs, spaces, common)


def _known_pairs(known: Any, pairs: list[tuple[str, str]]) -> dict[tuple[str, str], Any]:
    if known is None or len(pairs) == 1:
        return dict.fromkeys(pairs, known)
    if not isinstance(known, pd.DataFrame) or not any(set(pair) <= set(known.columns) for pair in pairs):
        raise ValueError(
            f"With three or more modalities, known_pairs must be a table with a column of cells for {pairs[0][0]!r}, "
            "and one for each other modality that has known partners."
        )
    return {pair: known[list(pair)].dropna() if pair[1] in known else None for pair in pairs}
