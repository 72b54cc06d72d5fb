"""The package's warnings."""

import sys
import warnings
from pathlib import Path


class AmbiguousMatchWarning(UserWarning):
    """The data do not settle which cells belong together."""


class ConvergenceWarning(UserWarning):
    """A fit ran out of iterations while it was still improving."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the caller's line, however deep in the package it arises."""
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
