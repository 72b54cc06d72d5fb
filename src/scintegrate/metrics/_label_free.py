"""LIGER's two scores that need no labels."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.batches import BatchKey
from .._annotated.cells import batches_of, embedding_of
from .._annotated.checks import MOST_NEIGHBORS, check_count, listed
from .._annotated.counts import Data
from .._annotated.expression import open_expression
from .._inmf.preprocess.scaling import gain_of
from .._numerics.groups import group_chunks
from .._numerics.mixing import fair_neighbors
from .._numerics.sampling import take_quotas
from .._numerics.threads import thread_pool
from .._warnings import warn
from ._scored import Seed

_ALIGNMENT_CELLS, _LEAST_DEFAULT, _MOST_DEFAULT = 20_000, 10, 100
_AGREEMENT_FACTORS = 40
_SMALLEST_BATCH = 20


def alignment(
    data: Data,
    embedding: str = "X_inmf",
    *,
    batch_key: BatchKey = None,
    n_neighbors: int | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> float:
    """Return LIGER's alignment: 0 where batches lie apart, and about 1 where they are mixed.

    Batches are sampled equally. With `D` of them, and `x` of a cell's `k` neighbours from its own batch on average, the
    score is `1 - (x - k/D) / (k - k/D)`. Batches of different composition should not reach 1.

    Parameters
    ----------
    data, batch_key, n_jobs, rng
        As for :func:`integration`.
    embedding
        An `obsm` key.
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
    batches, points = batches_of(data, batch_key), embedding_of(data, embedding)
    sizes = np.bincount(batches.codes)
    # One stray batch would otherwise shrink the sample of all the others.
    usable = sizes >= min(_SMALLEST_BATCH, float(np.median(sizes)))
    if not usable.all():
        warn(f"Batches of under {_SMALLEST_BATCH} cells are left out: {listed(batches.names[~usable])}.")
    if (n_batches := int(usable.sum())) < 2:
        warn("Alignment cannot be computed and will be NaN: there is only one batch.")
        return np.nan
    each = min(sizes[usable].min(), max(_ALIGNMENT_CELLS // n_batches, _SMALLEST_BATCH))
    rows = take_quotas(batches.codes, batches.codes, each * usable, np.random.default_rng(rng))
    k = n_neighbors or max(1, min(int(np.clip(len(rows) // 100, _LEAST_DEFAULT, _MOST_DEFAULT)), each - 1))
    with thread_pool(n_jobs) as pool:
        found = fair_neighbors(points[rows], k + 1, pool).indices[:, 1:]
    codes = batches.codes[rows]
    return float((codes[found] != codes[:, None]).mean() / (1 - 1 / n_batches))


def agreement(
    data: Data,
    embedding: str = "X_inmf",
    *,
    batch_key: BatchKey = None,
    layer: str | None = None,
    n_neighbors: int = 15,
    max_cells: int = 10_000,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> float:
    """Return LIGER's agreement: how far each batch keeps the neighbourhoods that it has alone.

    It is the mean Jaccard index between a cell's neighbours within its batch, in the embedding and in a 40-factor NMF
    of that batch. Noise keeps it far below 1, so compare embeddings of the same cells.

    Parameters
    ----------
    data, batch_key, layer, n_jobs, rng
        As for :func:`integration`.
    embedding
        An `obsm` key.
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
    batches, points = batches_of(data, batch_key), embedding_of(data, embedding)
    usable = np.bincount(batches.codes) > 2 * n_neighbors
    if not usable.any():
        warn(f"Agreement cannot be computed and will be NaN: no batch has over {2 * n_neighbors} cells.")
        return np.nan
    quotas = usable * max(max_cells // usable.sum(), 200, 4 * n_neighbors)
    rows = take_quotas(batches.codes, batches.codes, quotas, np.random.default_rng(rng))
    values = open_expression(data, batches, layer, n_jobs).variable_genes(rows)
    members = [own for _, own in group_chunks(batches.codes[rows], len(rows))]
    with thread_pool(n_jobs) as pool:
        indices = [
            jaccard(*(fair_neighbors(space, n_neighbors + 1, pool).indices[:, 1:] for space in (points[rows[own]], H)))
            for own, H in zip(members, pool.map(lambda own: _factorise(values[own]), members), strict=True)
        ]
    return float(np.concatenate(indices).mean())


def _factorise(values: sparse.csr_matrix) -> NDArray[np.float32]:
    from sklearn.decomposition import non_negative_factorization

    scaled = values @ sparse.diags_array(gain_of(np.sqrt(np.asarray(values.power(2).mean(axis=0)).ravel())))
    if not scaled.nnz:
        return np.zeros((values.shape[0], 1), np.float32)
    k = min(_AGREEMENT_FACTORS, *scaled.shape)
    H, W, _ = non_negative_factorization(scaled, n_components=k, init="nndsvd", tol=0, max_iter=30, random_state=0)
    return H * np.linalg.norm(W, axis=1)


def jaccard(first: NDArray[np.integer], second: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return the Jaccard index of each pair of rows, whose entries are distinct."""
    both = np.sort(np.hstack([first, second]), axis=1)
    common = (both[:, 1:] == both[:, :-1]).sum(axis=1)
    return common / (both.shape[1] - common)
