"""Preprocessing."""

from ._lsi import lsi

__all__ = ["lsi"]
