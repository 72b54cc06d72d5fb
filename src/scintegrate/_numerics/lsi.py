"""Latent semantic indexing of sparse counts that are held as bands of rows."""

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np
from scipy import sparse

from .krylov import leading_eigenvectors
from .products import gather, padded, padded_width, scatter
from .threads import Pool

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
    band.data *= idf.astype(np.float32)[band.indices]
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
    """Weigh the bands in place, and find their leading singular vectors."""
    depths = [np.asarray(band.sum(axis=1, dtype=np.float64)).ravel() for band in bands]
    tops = np.cumsum([0, *map(len, depths)])
    n_cells, n_features = int(tops[-1]), bands[0].shape[1]
    totals = sum(pool.map(lambda band: np.bincount(band.indices, band.data, n_features), bands))
    idf = scale * n_cells / np.where(totals > 0, totals, np.inf)

    def times(right: np.ndarray) -> np.ndarray:
        table = padded(right)
        out = np.zeros((n_cells, table.shape[1]), np.float32)
        pool.each(lambda index: gather(rows[index], table, out[tops[index] : tops[index + 1]]), range(len(bands)))
        return out[:, : right.shape[1]]

    def transposed_times(left: np.ndarray) -> np.ndarray:
        table = padded(left)

        def part(index: int) -> np.ndarray:
            out = np.zeros((n_features, table.shape[1]), np.float32)
            scatter(rows[index], table[tops[index] : tops[index + 1]], out)
            return out

        return reduce(iadd, pool.map(part, range(len(bands))))[:, : left.shape[1]]

    pool.each(lambda index: weigh_counts(bands[index], depths[index], idf), range(len(bands)))
    rows = [(band.indptr, band.indices, band.data) for band in bands]
    # The iteration holds many vectors, so it runs on the shorter side.
    size, width, by_cell = min(n_cells, n_features), padded_width(n_comps + _SPARE_VECTORS), n_cells <= n_features
    first, second = (transposed_times, times) if by_cell else (times, transposed_times)
    start = rng.standard_normal((size, width), np.float32)
    vectors = leading_eigenvectors(lambda block: second(first(block)), start, n_comps)
    left = vectors if by_cell else np.linalg.qr(times(vectors))[0]
    loadings, singular_values, _ = np.linalg.svd(transposed_times(left), full_matrices=False)
    # A singular vector's sign is arbitrary. Fixing it keeps plots the same from run to run.
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(n_comps)])
    return Lsi(times(loadings), loadings, singular_values, idf, np.concatenate(depths))
