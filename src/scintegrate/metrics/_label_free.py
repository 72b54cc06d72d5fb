"""LIGER's two scores that need no labels."""

import numpy as np

from .._annotated.batches import BatchKey
from .._annotated.cells import batches_of, embedding_of
from .._annotated.checks import MOST_NEIGHBORS, Seed, check_count, listed
from .._annotated.counts import Data
from .._annotated.inmf import embedding_key
from .._numerics.sampling import take_quotas
from .._numerics.scores import agreement_score, alignment_score
from .._numerics.threads import thread_pool
from .._pipeline.fitted_values import open_expression
from .._pipeline.scoring import find_fit
from .._warnings import warn

_ALIGNMENT_CELLS, _LEAST_DEFAULT, _MOST_DEFAULT = 20_000, 10, 100
_SMALLEST_BATCH = 20


def alignment(
    data: Data,
    use_rep: str | None = None,
    *,
    batch_key: BatchKey = None,
    n_neighbors: int | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key: str | None = None,
) -> float:
    """Return LIGER's alignment: 0 where batches lie apart, and about 1 where they are mixed.

    Batches are sampled equally. With `D` of them, and `x` of a cell's `k` neighbours from its own batch on average, the
    score is `1 - (x - k/D) / (k - k/D)`. Batches of different composition should not reach 1.

    Parameters
    ----------
    data, batch_key, n_jobs, rng, key
        As for :func:`integration`.
    use_rep
        An `obsm` key, by default that of the fit.
    n_neighbors
        By default 1% of the sampled cells, from 10 to 100.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.metrics.alignment(adata) > 0.8
    True
    """
    if n_neighbors is not None:
        check_count("n_neighbors", n_neighbors, most=MOST_NEIGHBORS)
    key, batch_key = find_fit(data, key, batch_key, [use_rep])
    batches, points = batches_of(data, batch_key), embedding_of(data, use_rep or embedding_key(key))
    sizes = np.bincount(batches.codes)
    # One stray batch would otherwise shrink the sample of all the others.
    usable = sizes >= min(_SMALLEST_BATCH, float(np.median(sizes)))
    if not usable.all():
        warn(f"Batches of under {_SMALLEST_BATCH} cells are left out: {listed(batches.names[~usable])}.")
    if (n_batches := int(usable.sum())) < 2:
        warn("Alignment cannot be computed and will be NaN: there is only one batch.")
        return np.nan
    each = min(int(sizes[usable].min()), max(_ALIGNMENT_CELLS // n_batches, _SMALLEST_BATCH))
    rows = take_quotas(batches.codes, batches.codes, each * usable, np.random.default_rng(rng))
    k = n_neighbors or max(1, min(int(np.clip(len(rows) // 100, _LEAST_DEFAULT, _MOST_DEFAULT)), each - 1))
    with thread_pool(n_jobs) as pool:
        return alignment_score(points[rows], batches.codes[rows], k, pool)


def agreement(
    data: Data,
    use_rep: str | None = None,
    *,
    batch_key: BatchKey = None,
    layer: str | None = None,
    n_neighbors: int = 15,
    max_cells: int = 10_000,
    n_jobs: int | None = None,
    rng: Seed = 0,
    key: str | None = None,
) -> float:
    """Return LIGER's agreement: how far each batch keeps the neighbourhoods that it has alone.

    It is the mean Jaccard index between a cell's neighbours within its batch, in the embedding and in a 40-factor NMF
    of that batch. Noise keeps it far below 1, so compare embeddings of the same cells.

    Parameters
    ----------
    data, batch_key, layer, n_jobs, rng, key
        As for :func:`integration`.
    use_rep
        An `obsm` key, by default that of the fit.
    n_neighbors
        The size of a neighbourhood.
    max_cells
        Each batch gives at most an equal share of these, or 200 cells if that is more.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.metrics.agreement(adata) > 0.1
    True
    """
    check_count("n_neighbors", n_neighbors, most=MOST_NEIGHBORS)
    check_count("max_cells", max_cells)
    key, batch_key = find_fit(data, key, batch_key, [use_rep])
    batches, points = batches_of(data, batch_key), embedding_of(data, use_rep or embedding_key(key))
    usable = np.bincount(batches.codes) > 2 * n_neighbors
    if not usable.any():
        warn(f"Agreement cannot be computed and will be NaN: no batch has over {2 * n_neighbors} cells.")
        return np.nan
    quotas = usable * max(max_cells // int(usable.sum()), 200, 4 * n_neighbors)
    rows = take_quotas(batches.codes, batches.codes, quotas, np.random.default_rng(rng))
    values = open_expression(data, batches, layer, n_jobs, key).variable_genes(rows, log=False)
    with thread_pool(n_jobs) as pool:
        return agreement_score(points[rows], values, batches.codes[rows], n_neighbors, pool)
