"""Tools that integrate experiments."""

from ._align import align
from ._cluster import cluster, layout
from ._consensus import consensus_inmf
from ._extend import extend
from ._factor_association import factor_association
from ._factor_loadings import factor_loadings
from ._factor_markers import factor_markers
from ._inmf import inmf
from ._link_peaks import link_peaks
from ._programs import compare_programs, score_programs
from ._project import project
from ._suggest_k import suggest_k
from ._synmatch import synmatch
from ._transfer import transfer

__all__ = [
    "align",
    "cluster",
    "compare_programs",
    "consensus_inmf",
    "extend",
    "factor_association",
    "factor_loadings",
    "factor_markers",
    "inmf",
    "layout",
    "link_peaks",
    "project",
    "score_programs",
    "suggest_k",
    "synmatch",
    "transfer",
]
