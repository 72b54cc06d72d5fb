"""Plots of stored results.

Every function takes `ax`, the axes to draw in, which a plot of several panels divides; `show`, which by default follows
`scanpy.settings.autoshow`; and `return_fig`. It returns the figure if asked, or else the axes if they were not shown.

Colours in `uns["<column>_colors"]` are kept. Otherwise up to 18 categories get colours for colour-blind readers.
Legends name up to 100 categories, as plain text that is shortened beyond 32 characters. At most 200,000 points are
drawn in a panel, in random order so that no batch hides another, and as an image so that a PDF stays small.
"""

from ._cells import composition, integration
from ._conditions import factor_association, factor_usage
from ._factors import factor, factor_specificity, factors_by_cluster
from ._fit import convergence, selected_genes, suggest_k
from ._mapping import mapping
from ._matching import confidence, matching, neighborhood_overlap, transfer_confusion
from ._metrics import by_label, metrics
from ._peak_links import peak_links
from ._report import report

__all__ = [
    "by_label",
    "composition",
    "confidence",
    "convergence",
    "factor",
    "factor_association",
    "factor_specificity",
    "factor_usage",
    "factors_by_cluster",
    "integration",
    "mapping",
    "matching",
    "metrics",
    "neighborhood_overlap",
    "peak_links",
    "report",
    "selected_genes",
    "suggest_k",
    "transfer_confusion",
]
