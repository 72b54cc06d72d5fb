"""Opening and saving files."""

from ._open import open
from ._write import write

__all__ = ["open", "write"]
