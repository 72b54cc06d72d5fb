"""Tools that integrate experiments."""

from ._align import align
from ._consensus import consensus_inmf
from ._extend import extend
from ._inmf import inmf
from ._project import project
from ._suggest_k import suggest_k
from ._synmatch import synmatch
from ._transfer import transfer

__all__ = ["align", "consensus_inmf", "extend", "inmf", "project", "suggest_k", "synmatch", "transfer"]
