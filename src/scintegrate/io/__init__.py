"""Opening and saving files."""

from ._corrected import write_corrected
from ._model import load_model, save_model
from ._open import open
from ._peak_links import write_peak_links
from ._write import write

__all__ = ["load_model", "open", "save_model", "write", "write_corrected", "write_peak_links"]
