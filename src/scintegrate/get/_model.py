"""The fitted model."""

from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, load_model
from .._inmf.model import Model


def model(data: Data, key: str = DEFAULT_KEY) -> Model:
    """Return the model of a fit, which with `obsm["inmf_H"]` reproduces it.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`. Subsetting cells or genes does not change its model.
    key
        The `key_added` of the fit.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=8)
    >>> si.get.model(adata).V.shape
    (3, 1000, 8)
    """
    return load_model(data, key)
