"""The arguments that the fitting and placing functions share. `tl.inmf` documents them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from .._annotated.batches import Batches, BatchKey, key_list
from .._annotated.checks import Seed, check_choice, check_count, check_key_added, check_non_negative, stored_seed
from .._annotated.counts import Measured
from .._annotated.inmf import DEFAULT_KEY
from .._inmf.flavors import FLAVORS, Flavor
from .._inmf.model import Model
from .values import Values

LAM, MAX_ITER, TOL, MIN_COVERAGE, N_TOP_GENES = 5.0, 100, 5e-4, 0.2, 2000
MOST_FACTORS = 1000


class Default(Enum):
    """An argument that was not given, where None has a meaning of its own."""

    MARKED = "highly_variable"

    def __repr__(self) -> str:
        return f"<{self.value}>"


MaskVar = str | Sequence[str] | NDArray[np.bool_] | Literal[Default.MARKED] | None
Lam = float | Mapping[Any, float]


@dataclass(frozen=True)
class Options:
    """One call's arguments, checked as far as that can be done without the data."""

    batch_key: BatchKey = None
    keep: BatchKey = None
    label_key: str | None = None
    strength: float = 1.0
    layer: str | None = None
    values: Values = None
    measured: Measured | None = None
    assay_key: str | None = None
    mask_var: MaskVar = Default.MARKED
    n_top_genes: int | None = None
    gene_batches: Sequence[Any] | None = None
    unshared: bool = True
    flavor: str = "anchored"
    n_comps: int | None = None
    lam: Lam | None = None
    max_iter: int = MAX_ITER
    tol: float = TOL
    minibatch_size: int | None = None
    init: Model | None = None
    like: Any = None
    min_coverage: float = MIN_COVERAGE
    n_jobs: int | None = None
    memory_limit: int | str | None = None
    scratch_dir: str | os.PathLike[str] | None = None
    client: Any = None
    progress: bool | None = None
    rng: Seed = 0
    key_added: str = DEFAULT_KEY

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **changed: Any) -> Self:
        """Pick the options out of a public function's arguments."""
        given = {each.name: arguments[each.name] for each in fields(cls) if each.name in arguments} | changed
        if given.get("measured") is not None:
            given["measured"] = dict(given["measured"])  # a DataFrame's columns, too
        return cls(**given)

    def __post_init__(self) -> None:
        check_choice("flavor", self.flavor, FLAVORS)
        check_key_added(self.key_added)
        check_count("max_iter", self.max_iter)
        check_non_negative("tol", self.tol)
        check_non_negative("min_coverage", self.min_coverage)
        check_non_negative("strength", self.strength)
        if self.strength > 1:
            raise ValueError(f"strength is the share of the correction to make, from 0 to 1, but is {self.strength}.")
        if self.flavor != "anchored" and (self.keep is not None or self.label_key is not None or self.strength != 1):
            raise ValueError(f"keep, label_key and strength belong to the default flavor, and not to {self.flavor!r}.")
        for name, least in (("n_top_genes", 1), ("n_comps", 1), ("minibatch_size", 100)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if self.init is not None and (self.init.flavor != self.flavor or self.n_comps != self.init.n_comps):
            raise ValueError(
                f"init has flavor={self.init.flavor!r} and n_comps={self.init.n_comps}. Pass the same, or start afresh "
                "without it."
            )
        if self.scratch_dir is not None and self.client is None and not Path(self.scratch_dir).is_dir():
            raise NotADirectoryError(f"scratch_dir={os.fspath(self.scratch_dir)!r} is not an existing folder.")

    @property
    def steps(self) -> Flavor:
        """The flavor's steps."""
        return FLAVORS[self.flavor]

    @property
    def design_names(self) -> list[str]:
        """The options that describe the design, and that a result stores if they are set."""
        return ["keep", "label_key", "batch_columns"] + ["strength"] * (self.strength != 1)

    @property
    def batch_columns(self) -> list[str] | None:
        """The columns of `batch_key`, where the stored one may be a combination."""
        keys = key_list(self.batch_key)
        return keys if len(keys) > 1 or (keys and self.keep is not None) else None

    @cached_property
    def generator(self) -> np.random.Generator:
        """The call's one source of random numbers."""
        return np.random.default_rng(self.rng)

    def penalties(self, batches: Batches, default: float = LAM) -> NDArray[np.float32]:
        """Return each batch's lam."""
        values = batches.spread(self.lam, default, "lam")
        for value in values:
            check_non_negative("lam", value)
        return np.array(values, np.float32)

    def check_n_comps(self, n_genes: int) -> None:
        """Refuse more factors than the genes can carry."""
        if (n_comps := self.n_comps or 0) > n_genes:
            raise ValueError(
                f"n_comps={n_comps} is more factors than the {n_genes} genes. Lower it, or use more genes."
            )
        if n_comps > MOST_FACTORS:
            raise ValueError(
                f"n_comps={n_comps} is above the limit of {MOST_FACTORS} factors. Most data need 20 to 50."
            )

    def params(self, *names: str, **others: Any) -> dict[str, Any]:
        """Return what a result stores of the call: the layer, the seed, these options and any others that are set."""
        params = {name: getattr(self, name) for name in ("layer", *names)} | {"rng": stored_seed(self.rng), **others}
        return {name: value for name, value in params.items() if value is not None}
