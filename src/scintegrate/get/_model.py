"""The fitted model."""

from collections.abc import Sequence
from dataclasses import replace

from .._annotated.checks import Seed
from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, load_model
from .._inmf.model import Model
from .._pipeline.reference import build_reference


def model(
    data: Data,
    key: str = DEFAULT_KEY,
    *,
    labels: str | Sequence[str] | None = None,
    basis: str | None = None,
    layer: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> Model:
    """Return the model of a fit, which with `obsm["inmf_H"]` reproduces it.

    With `labels` or a `basis` it is a whole reference: :func:`~scintegrate.tl.project` then labels a query and places
    it in that layout. It gains the coordinates of up to 20,000 cells, and no cell's name or counts.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`. Subsetting cells or genes does not change its model.
    key
        The `key_added` of the fit.
    labels
        Columns of `obs`. Cells with a missing label are not learned from.
    basis
        The `obsm` key of a layout, such as `"X_umap"`.
    layer
        Where the counts are now, if they cannot be found.
    n_jobs, rng
        Threads, and the seed of the sample.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=8)
    >>> si.get.model(adata).V.shape
    (3, 1000, 8)
    >>> si.io.save_model(si.get.model(adata, labels="cell_type"), "reference.inmf.h5")
    """
    fitted, labels = (
        load_model(data, key),
        [labels] if isinstance(labels, str) else [] if labels is None else list(labels),
    )
    if not labels and basis is None:
        return fitted
    return replace(fitted, reference=build_reference(data, key, labels, basis, layer, n_jobs, rng))
