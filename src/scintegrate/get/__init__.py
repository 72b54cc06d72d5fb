"""Stored results as objects and tables."""

from .._inmf.model import Model
from ._corrected import corrected, corrected_chunks
from ._correction import correction
from ._factors import (
    factor_association,
    factor_gene_sets,
    factor_markers,
    factor_names,
    factor_network,
    factor_summary,
    factors,
    usage,
)
from ._matching import joint, matching, pairs, peak_links
from ._model import model
from ._pseudobulk import pseudobulk
from ._unknown import unknown

__all__ = [
    "Model",
    "corrected",
    "corrected_chunks",
    "correction",
    "factor_association",
    "factor_gene_sets",
    "factor_markers",
    "factor_names",
    "factor_network",
    "factor_summary",
    "factors",
    "joint",
    "matching",
    "model",
    "pairs",
    "peak_links",
    "pseudobulk",
    "unknown",
    "usage",
]
