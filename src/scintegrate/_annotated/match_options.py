"""The options of a matching: checked once, turned into arrays, and stored."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from mudata import MuData

from .._synmatch.confidence import Diagnosis, required_fit
from .._synmatch.hints import Hints
from .._synmatch.paper import MAX_DIFFUSED, MAX_GROUPS, Link, PaperOptions
from .._warnings import AmbiguousMatchWarning, warn
from . import modalities as read
from .checks import Seed, check_choice, check_count, stored_seed
from .matching import confidence_key
from .modalities import PerModality

logger = logging.getLogger("scintegrate")


@dataclass(frozen=True)
class MatchOptions:
    """The arguments of `tl.synmatch` that belong to one flavor."""

    flavor: str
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
        ours = "label_key", "shared_rep", "capacity", "allow_unmatched"
        for name in ours if self.flavor == "paper" else ("n_metacells", "link", "groupby", "n_starts"):
            if given[name] is not None:
                raise ValueError(f"{name} does not apply to flavor={self.flavor!r}.")

    @property
    def leaves_unmatched(self) -> bool:
        """Whether a cell may stay without a partner although some are free."""
        return self.flavor != "paper" if self.allow_unmatched is None else bool(self.allow_unmatched)

    def hints(self, mdata: MuData, pair: tuple[str, str], known_pairs: Any) -> Hints:
        """Read the hints."""
        return Hints(
            read.pair_rows(mdata, pair, () if known_pairs is None else known_pairs, self.capacity),
            None if self.label_key is None else read.label_hints(mdata, pair, self.label_key),
            None if self.shared_rep is None else read.shared_embedding(mdata, pair, self.shared_rep),
        )

    def params(self, mdata: MuData, pair: tuple[str, str], rng: Seed) -> dict[str, Any]:
        """Return the options in a form that a file can hold."""
        params: dict[str, Any] = vars(self) | {"allow_unmatched": self.leaves_unmatched, "rng": stored_seed(rng)}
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


def report(diagnosis: Diagnosis, pair: tuple[str, str], flavor: str, key: str) -> None:
    """Log a matching, and warn if the data do not settle it."""
    logger.info("Matched %r and %r, with a fit of %.3f.", *pair, diagnosis.fit)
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
