"""Tools that integrate experiments."""

from ._align import align
from ._inmf import inmf
from ._synmatch import synmatch
from ._transfer import transfer

__all__ = ["align", "inmf", "synmatch", "transfer"]
