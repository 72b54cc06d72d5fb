"""Preprocessing."""

from ._link_features import gene_activity, link_features
from ._lsi import lsi
from ._scale import scale_not_center
from ._select_genes import select_genes

__all__ = ["gene_activity", "link_features", "lsi", "scale_not_center", "select_genes"]
