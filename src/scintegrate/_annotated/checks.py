"""Checks of arguments and objects that many functions share."""

import difflib
import os
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from anndata import AnnData

from .._blocks.available import total_memory
from .._blocks.sources import is_lazy
from .private import viewed

MOST_NEIGHBORS = 1000
Seed = int | np.random.Generator | None


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote names for a message."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "") or "nothing"


def check_key(key: Any, keys: Iterable[Any], where: str) -> None:
    """Refuse a key that is absent, and say what is there."""
    keys = [name for name in keys if name is not None]
    if key not in keys:
        folded = {str(name).casefold(): str(name) for name in keys}
        near = difflib.get_close_matches(str(key).casefold(), folded, 1)
        hint = f"Did you mean {folded[near[0]]!r}?" if near else f"It has {listed(keys)}."
        raise KeyError(f"{key!r} is not in {where}. {hint}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name}={value} is above the limit of {most:,}.")


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse what is larger than the memory that the process may use, before any of it is taken."""
    if n_bytes > (total := total_memory()):
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and this machine has {total / 2**30:.1f} GiB for this "
            f"process. {remedy}"
        )


def check_non_negative(name: str, value: Any) -> None:
    """Refuse anything but a finite number from zero up."""
    if not isinstance(value, Real) or not np.isfinite(float(value)) or value < 0:
        raise ValueError(f"{name} must be a finite number of at least 0, but is {value!r}.")


def stored_seed(rng: Seed) -> int | None:
    """Return the seed, if it is one that a file can hold."""
    return int(rng) if isinstance(rng, int | np.integer) and rng < 2**63 else None


def check_key_added(key: Any) -> None:
    """Refuse a key that a file could not hold."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added must be a name without '/', but is {key!r}.")


def is_backed(adata: AnnData) -> bool:
    """Tell whether the object, or the one that it is a view of, keeps X in a file that anndata would have to load."""
    whole = viewed(adata)
    return whole.isbacked or (is_lazy(whole.X) and not hasattr(whole.X, "compute"))


def check_not_backed_view(adata: Any) -> None:
    """Refuse what is no AnnData, or is a slice of a file."""
    if not isinstance(adata, AnnData):
        hint = " Open a file with si.io.open." * isinstance(adata, str | os.PathLike)
        hint += " Pass several as a mapping from names to objects." * isinstance(adata, list | tuple)
        raise TypeError(f"Expected an AnnData object, but got {type(adata).__name__}.{hint}")
    if adata.is_view and is_backed(adata):
        raise ValueError(
            "This is a view of a backed AnnData, which can neither be read in chunks nor take results. Load it with "
            ".to_memory(), or pass the whole object, with mask_var= to choose genes."
        )


def check_copyable(adata: AnnData) -> None:
    """Refuse `copy=True` on a backed object."""
    if is_backed(adata):
        raise ValueError(
            "A backed AnnData cannot be copied. Leave copy=False: results are kept in memory, and the file is not "
            "changed until you call scintegrate.io.write."
        )
