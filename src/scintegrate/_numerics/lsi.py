"""Latent semantic indexing of sparse counts that are held as bands of rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .krylov import leading_eigenvectors
from .products import padded_width
from .threads import Pool
from .tiles import TiledMatrix

_SCALE = 1e4
_SPARE_VECTORS = 8
_DEPTH_CORRELATION = 0.75


@dataclass(frozen=True)
class Lsi:
    """`embedding` is U S and `loadings` is V, of the TF-IDF matrix U S V'."""

    embedding: np.ndarray
    loadings: np.ndarray
    singular_values: np.ndarray
    idf: np.ndarray
    depths: np.ndarray


def weigh_counts(band: sparse.csr_matrix, depths: np.ndarray, idf: np.ndarray) -> None:
    """Turn float32 counts, in place, into log(1 + TF IDF), where `idf` includes the scale."""
    band.data *= np.repeat((1 / np.where(depths > 0, depths, np.inf)).astype(np.float32), np.diff(band.indptr))
    band.data *= idf.astype(np.float32).take(band.indices)
    np.log1p(band.data, out=band.data)


def depth_correlations(fit: Lsi) -> np.ndarray:
    """Return each component's correlation with the log of the cells' totals."""
    depth = np.log1p(fit.depths) - np.log1p(fit.depths).mean()
    centred = fit.embedding - fit.embedding.mean(axis=0)
    return depth @ centred / (np.linalg.norm(depth) * np.linalg.norm(centred, axis=0) + 1e-30)


def follows_depth(correlations: np.ndarray) -> bool:
    """Tell whether the first component is mostly sequencing depth."""
    return bool(abs(correlations[0]) > _DEPTH_CORRELATION)


def fit_lsi(
    bands: list[sparse.csr_matrix], n_comps: int, rng: np.random.Generator, pool: Pool, scale: float = _SCALE
) -> Lsi:
    """Find the leading singular vectors of the weighted bands, which are used up."""
    depths = list(pool.map(lambda band: np.asarray(band.sum(axis=1, dtype=np.float64)).ravel(), bands))
    n_cells, n_features = sum(map(len, depths)), bands[0].shape[1]
    totals = sum(pool.map(lambda band: np.bincount(band.indices, band.data, n_features), bands))
    idf = scale * n_cells / np.where(totals > 0, totals, np.inf)
    pool.each(lambda index: weigh_counts(bands[index], depths[index], idf), range(len(bands)))
    matrix = TiledMatrix(bands, pool)
    times, transposed_times = matrix.times, matrix.transposed_times
    # The iteration holds many vectors, so it runs on the shorter side.
    size, by_cell = min(n_cells, n_features), n_cells <= n_features
    width = padded_width((n_comps + _SPARE_VECTORS) // 2)  # narrow blocks take more steps, but fewer products in all
    first, second = (transposed_times, times) if by_cell else (times, transposed_times)
    start = rng.standard_normal((size, width), np.float32)
    vectors = leading_eigenvectors(lambda block: second(first(block)), start, n_comps)
    left = vectors if by_cell else np.linalg.qr(times(vectors))[0]
    loadings, singular_values, _ = np.linalg.svd(transposed_times(left), full_matrices=False)
    # A singular vector's sign is arbitrary. Fixing it keeps plots the same from run to run.
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    return Lsi(times(loadings), loadings, singular_values, idf, np.concatenate(depths))
