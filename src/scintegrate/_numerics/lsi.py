"""Latent semantic indexing of sparse counts that are held as bands of rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from .threads import Pool

_SCALE = 1e4
_DENSE_CELLS = 500


@dataclass(frozen=True)
class Lsi:
    """`embedding` is U S and `loadings` is V, of the TF-IDF matrix U S V'."""

    embedding: np.ndarray
    loadings: np.ndarray
    singular_values: np.ndarray
    idf: np.ndarray
    depths: np.ndarray


def fit_lsi(bands: list[sparse.csr_matrix], n_comps: int, rng: np.random.Generator, pool: Pool) -> Lsi:
    """Turn the float32 bands, in place, into log(1 + 10^4 TF IDF), and find its leading singular vectors."""
    depths = [np.asarray(band.sum(axis=1, dtype=np.float64)).ravel() for band in bands]
    tops = np.cumsum([0, *map(len, depths)])
    n_cells, n_features = int(tops[-1]), bands[0].shape[1]
    totals = sum(np.bincount(band.indices, band.data, n_features) for band in bands)
    idf = n_cells / np.where(totals > 0, totals, np.inf)

    def weigh(index: int) -> None:
        band, per_count = bands[index], _SCALE / np.where(depths[index] > 0, depths[index], np.inf)
        band.data[:] = np.log1p(band.data * np.repeat(per_count, np.diff(band.indptr)) * idf[band.indices])

    def times(right: np.ndarray) -> np.ndarray:
        return np.concatenate(list(pool.map(lambda band: band @ right, bands)))

    def transposed_times(left: np.ndarray) -> np.ndarray:
        left = left.astype(np.float32)
        parts = pool.map(lambda index: bands[index].T @ left[tops[index] : tops[index + 1]], range(len(bands)))
        return sum(parts, np.zeros((n_features, *left.shape[1:]), np.float32))

    pool.each(weigh, range(len(bands)))
    if n_cells <= max(_DENSE_CELLS, 2 * n_comps + 1):
        whole = sparse.vstack(bands, dtype=np.float64)
        left = np.linalg.eigh((whole @ whole.T).toarray())[1][:, -n_comps:]
    else:
        gram = LinearOperator((n_cells, n_cells), lambda x: times(transposed_times(x)), dtype=np.float64)
        left = eigsh(gram, n_comps, tol=1e-5, v0=rng.normal(size=n_cells))[1]
    loadings, singular_values, _ = np.linalg.svd(transposed_times(left), full_matrices=False)
    # A singular vector's sign is arbitrary. Fixing it keeps plots the same from run to run.
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    return Lsi(times(loadings), loadings, singular_values, idf, np.concatenate(depths))
