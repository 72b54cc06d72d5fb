"""Progress bars."""

import warnings
from collections.abc import Iterable
from typing import Any


def progress_bar(items: Iterable | None, description: str, shown: bool | None, total: int | None = None) -> Any:
    """Return a tqdm bar. With `shown=None` it appears in a terminal or notebook, once the work has taken a second."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # without widgets, a notebook gets text bars
        from tqdm.auto import tqdm

    disable = None if shown is None else not shown
    return tqdm(items, desc=description, total=total, disable=disable, delay=0 if shown else 1, leave=False)
