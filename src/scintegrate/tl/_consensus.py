"""An iNMF whose factors many starts agree on."""

import os
from typing import Any, Literal

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_count
from .._annotated.counts import Data, Measured, copy_of
from .._annotated.inmf import DEFAULT_KEY, store_result
from .._pipeline.integrate import integrate
from .._pipeline.options import LAM, MAX_ITER, TOL, Default, Lam, MaskVar, Options
from .._pipeline.values import Values

_MOST_STARTS = 200


def consensus_inmf(
    data: Data,
    batch_key: BatchKey = None,
    *,
    n_starts: int = 10,
    keep: BatchKey = None,
    label_key: str | None = None,
    strength: float = 1.0,
    n_comps: int | None = None,
    lam: Lam = LAM,
    flavor: Literal["anchored", "liger2", "linear"] = "anchored",
    layer: str | None = None,
    values: Values = None,
    mask_var: MaskVar = Default.MARKED,
    n_top_genes: int | None = None,
    measured: Measured | None = None,
    assay_key: str | None = None,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Integrate with the gene programs that many random starts agree on, and say how stable each is.

    The data are read once. Like factors of the starts are grouped, each group's median becomes a column of W, and H
    and V are fitted to that W. There are always `n_comps` factors. `flavor="linear"` is the counterpart of cNMF.

    Parameters
    ----------
    n_starts
        The number of fits to pool.
    data, batch_key, n_comps, lam, flavor, layer, values, mask_var, n_top_genes, measured, assay_key, max_iter, tol
        As in :func:`inmf`.
    keep, label_key, strength, n_jobs, memory_limit, scratch_dir, client, progress, rng, key_added, copy
        As in :func:`inmf`.

    Returns
    -------
    `None`, or a copy. Sets the fields that :func:`inmf` does. The model's `stability` gives, for each factor, the mean
    cosine to its nearest factor in each start: 1 if every start found it.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.consensus_inmf(adata, "batch", n_comps=6, n_starts=4)
    >>> si.get.model(adata).stability.shape
    (6,)
    """
    options = Options.of(locals())
    check_count("n_starts", n_starts, 2, _MOST_STARTS)
    data = copy_of(data) if copy else data
    store_result(
        integrate(data, options, n_starts),
        key_added,
        options.params(*options.design_names, "max_iter", "tol", n_starts=n_starts),
    )
    return data if copy else None
