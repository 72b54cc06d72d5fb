"""Scores of integrations and matchings."""

from ._by_group import by_label, mixing_by_cluster
from ._integration import integration
from ._label_free import agreement, alignment
from ._matching import matching, neighborhood_overlap

__all__ = ["agreement", "alignment", "by_label", "integration", "matching", "mixing_by_cluster", "neighborhood_overlap"]
