"""What `--report` adds to an integration: clusters, a layout, and the page with the run's warnings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Provide a list that gets every warning that is shown."""
    noted: list[str] = []
    show = warnings.showwarning

    def note(message: Any, *arguments: Any, **options: Any) -> None:
        noted.append(str(message))
        show(message, *arguments, **options)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield noted


def cluster_and_lay_out(adata: Any, settings: dict[str, Any]) -> str:
    """Add clusters and a layout, beside any that another tool made. Returns where they are."""
    from .. import tl
    from .._annotated.overview import CLUSTER_KEY, LAYOUT_KEY, free_key

    shared = {name: settings[name] for name in ("n_jobs", "rng") if name in settings}
    tl.cluster(adata, key_added=(clusters := free_key(adata, CLUSTER_KEY)), **shared)
    tl.layout(adata, key_added=(layout := free_key(adata, LAYOUT_KEY)), **shared)
    return f"clusters in obs[{clusters!r}] and the layout in obsm['X_{layout}']"
