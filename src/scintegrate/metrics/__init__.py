"""Scores of integrations and matchings."""

from ._matching import matching, neighborhood_overlap

__all__ = ["matching", "neighborhood_overlap"]
