"""Stored results as objects and tables."""

from ._matching import joint, matching, pairs

__all__ = ["joint", "matching", "pairs"]
