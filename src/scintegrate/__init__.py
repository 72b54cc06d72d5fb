"""Integrate single-cell experiments: iNMF for batches that share genes, Synmatch for modalities that do not."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ._warnings import AmbiguousMatchWarning, ConvergenceWarning

if TYPE_CHECKING:
    from . import datasets, get, io, metrics, pl, pp, tl

__version__ = "0.2.0"
__all__ = ["AmbiguousMatchWarning", "ConvergenceWarning", "datasets", "get", "io", "metrics", "pl", "pp", "tl"]


def __getattr__(name: str) -> ModuleType:
    # Namespaces load on first use, so that importing the package and `scintegrate --help` are instant.
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
