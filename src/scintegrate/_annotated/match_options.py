"""The options of a matching: checked once, turned into arrays, and stored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from mudata import MuData

from .._synmatch.confidence import required_fit
from .._synmatch.hints import Hints
from .._synmatch.matching import Matching
from .._synmatch.paper import MAX_DIFFUSED, MAX_GROUPS, Link, PaperOptions
from .._synmatch.profiles import Columns, SharedColumns
from .._warnings import AmbiguousMatchWarning, warn
from . import modalities as read
from .checks import Seed, check_choice, check_count, listed, stored_seed
from .features.links import Layers, checked_links, find_links, linked_columns
from .features.values import Features
from .matching import confidence_key
from .modalities import PerModality

logger = logging.getLogger("scintegrate")

_CHECKS = {
    "links": "Check the features' names, the links' signs and, for peaks, the genome.",
    "shared_rep": "Its columns must mean the same on both sides, which each modality's own components do not.",
    "label_key": "A label must mean the same on both sides, which each modality's own cluster numbers do not.",
}
Links: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | Literal["auto"] | None


@dataclass(frozen=True)
class MatchOptions:
    """The arguments of `tl.synmatch` that belong to one flavor."""

    flavor: str
    links: Links
    label_key: PerModality | None
    shared_rep: PerModality | None
    capacity: int
    allow_unmatched: bool | None
    n_metacells: int | None
    link: Link | None
    groupby: PerModality | None
    n_starts: int | None

    def __post_init__(self) -> None:
        check_choice("flavor", self.flavor, ("default", "paper"))
        check_count("capacity", self.capacity)
        given = vars(self) | {"capacity": self.capacity > 1 or None, "allow_unmatched": self.allow_unmatched or None}
        if not all(isinstance(table, pd.DataFrame) for table in self._tables):
            raise TypeError(
                f"links must be 'auto', None or a table as from si.pp.link_features, but is {self.links!r:.60}."
            )
        given["links"] = None if self._finds_links else self.links
        ours = "links", "label_key", "shared_rep", "capacity", "allow_unmatched"
        for name in ours if self.flavor == "paper" else ("n_metacells", "link", "groupby", "n_starts"):
            if given[name] is not None:
                raise ValueError(f"{name} does not apply to flavor={self.flavor!r}.")

    @property
    def _tables(self) -> list[Any]:
        if self.links is None or self._finds_links:
            return []
        return list(self.links) if isinstance(self.links, list | tuple) else [self.links]

    @property
    def _finds_links(self) -> bool:
        return isinstance(self.links, str) and self.links == "auto"

    @property
    def leaves_unmatched(self) -> bool:
        """Whether a cell may stay without a partner although some are free."""
        return self.flavor != "paper" if self.allow_unmatched is None else bool(self.allow_unmatched)

    def hints(
        self, mdata: MuData, pair: tuple[str, str], layers: Layers, known_pairs: Any
    ) -> tuple[Hints, pd.Index | None]:
        """Read the hints. Also returns the names of the linked columns."""
        pairs = read.pair_rows(mdata, pair, () if known_pairs is None else known_pairs, self.capacity)
        labels = None if self.label_key is None else read.label_hints(mdata, pair, self.label_key)
        columns, linked = {}, None
        if (table := self._link_table(mdata, pair, layers)) is not None:
            features = [Features.of(mdata.mod[name], name, layer) for name, layer in zip(pair, layers, strict=True)]
            columns["links"], linked = linked_columns(checked_links(table, pair, features), features)
        if self.shared_rep is not None:
            first, second = read.shared_embedding(mdata, pair, self.shared_rep)
            columns["shared_rep"] = SharedColumns(
                (Columns.of(first), Columns.of(second)), np.ones(first.shape[1]), True
            )
        return Hints(pairs, labels, columns), linked

    def _link_table(self, mdata: MuData, pair: tuple[str, str], layers: Layers) -> pd.DataFrame | None:
        if self.links is None or self.flavor == "paper":
            return None
        if own := [table for table in self._tables if set(pair) <= set(table.columns)]:
            return pd.concat([table.assign(**{key: table.get(key, 1) for key in ("weight", "sign")}) for table in own])
        if any(layer is None and mdata.mod[name].X is None for name, layer in zip(pair, layers, strict=True)):
            return None
        try:
            table = find_links(mdata, pair, layers)
        except ValueError as error:  # nobody asked for these links, so the matching goes on
            warn(f"{pair[0]!r} and {pair[1]!r} are matched without links. {error}")
            return None
        return None if table.empty else table

    def check_links_apply(self, names: Sequence[str]) -> None:
        """Refuse a table that links the first modality with none of the others."""
        for table in self._tables:
            if names[0] not in table or not set(names[1:]) & set(table.columns):
                raise ValueError(
                    f"links needs a column of features named {names[0]!r}, and one named after another modality "
                    f"({listed(names[1:])}), but has {listed(table.columns)}."
                )

    def params(self, mdata: MuData, pair: tuple[str, str], rng: Seed) -> dict[str, Any]:
        """Return the options in a form that a file can hold."""
        params: dict[str, Any] = vars(self) | {"allow_unmatched": self.leaves_unmatched, "rng": stored_seed(rng)}
        params["links"] = "none" if self.links is None else "auto" if self._finds_links else "table"
        params["capacity"] = min(int(self.capacity), max(mdata.mod[name].n_obs for name in pair))
        for name in ("label_key", "shared_rep", "groupby"):
            if params[name] is not None:
                params[name] = read.for_each(name, params[name], pair, mdata)
        return {name: value for name, value in params.items() if value is not None}

    def paper(self, mdata: MuData, pair: tuple[str, str]) -> PaperOptions:
        """Return the published variant, if the modalities are within its limits."""
        n_metacells = PaperOptions.n_metacells if self.n_metacells is None else self.n_metacells
        check_count("n_metacells", n_metacells, 2)
        check_choice("link", link := self.link or PaperOptions.link, ("diffusion", "centroid"))
        check_count("n_starts", 1 if self.n_starts is None else self.n_starts)
        most_cells = max(mdata.mod[name].n_obs for name in pair)
        if link == "diffusion" and most_cells > MAX_DIFFUSED:
            raise ValueError(
                f"The paper's diffusion inverts a cells x cells matrix, so it takes up to {MAX_DIFFUSED:,} cells a "
                f"side, and here are {most_cells:,}. Use the default flavor, or link='centroid'."
            )
        groups = None if self.groupby is None else read.label_codes(mdata, pair, self.groupby, "groupby")
        most_groups = max([n_metacells, *(len(np.unique(codes)) for codes in groups or ())])
        if most_groups > MAX_GROUPS:
            raise ValueError(f"The paper flavor takes up to {MAX_GROUPS:,} meta-cells a side, but got {most_groups:,}.")
        return PaperOptions(n_metacells, link, groups, self.n_starts)


def report(result: Matching, pair: tuple[str, str], flavor: str, key: str) -> None:
    """Log a matching, and warn of evidence that failed and if the data do not settle it."""
    diagnosis = result.diagnosis
    logger.info("Matched %r and %r, with a fit of %.3f.", *pair, diagnosis.fit)
    for name, finding in result.findings.items():
        logger.info("Evidence from %s (%d): %s, p = %.3f.", name, finding.n, finding.outcome, finding.p_value)
        if finding.outcome == "failed":
            warn(
                f"The evidence from {name} failed its test, and was dropped: between {pair[0]!r} and {pair[1]!r}, its "
                f"{finding.n:,} entries agree little or no better than shuffled ones (p = {finding.p_value:.2f}). "
                f"{_CHECKS[name]}"
            )
    if diagnosis.unlike and result.correlations:
        cause = "their linked features agree only in part, as when one side is sorted, or has few and shallow cells"
    elif diagnosis.unlike:
        needed = required_fit(diagnosis.imbalance)
        cause = f"their shapes fit no better than unrelated ones can (fit {diagnosis.fit:.3f}, below {needed:.3f})"
    elif diagnosis.contested:
        cause = f"quite different matchings fit about as well for {diagnosis.doubtful:.0%} of the cells"
    else:
        return
    remedy = "links (see si.pp.link_features), about 20 known_pairs, or five labelled cells of each type (label_key)"
    remedy = "known_pairs or label_key, or match only the types that both have" if result.correlations else remedy
    warn(
        f"The data do not settle the matching of {pair[0]!r} and {pair[1]!r}: {cause}. Whole cell types may be "
        f"swapped; see obs[{confidence_key(key)!r}]. "
        + (f"Use the default flavor, if possible with {remedy}." if flavor == "paper" else f"Add {remedy}."),
        AmbiguousMatchWarning,
    )
