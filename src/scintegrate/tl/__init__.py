"""Tools that integrate experiments."""

from ._synmatch import synmatch
from ._transfer import transfer

__all__ = ["synmatch", "transfer"]
