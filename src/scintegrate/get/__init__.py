"""Stored results as objects and tables."""

from .._annotated.model import Model
from ._matching import joint, matching, pairs
from ._model import model

__all__ = ["Model", "joint", "matching", "model", "pairs"]
