"""Preprocessing."""

from ._lsi import lsi
from ._scale import scale_not_center
from ._select_genes import select_genes

__all__ = ["lsi", "scale_not_center", "select_genes"]
