"""The usual reductions of a modality, learnt from a sample of its cells and then applied to bands of all of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._numerics.lsi import depth_correlations, fit_lsi, follows_depth, weigh_counts
from .._numerics.threads import Pool
from .tuning import TUNING

Reduction = Callable[[Any], np.ndarray]


def principal_components(bands: list[Any], rng: np.random.Generator) -> Reduction:
    """Return the PCA of the most variable features, scaled and capped. The bands are normalised, dense or sparse."""
    n = sum(band.shape[0] for band in bands)
    mean: Any = sum(band.sum(axis=0, dtype=np.float64) for band in bands) / n
    variance: Any = sum((band.astype(np.float64) ** 2).sum(axis=0) for band in bands) / n - mean**2
    chosen = np.sort(np.argsort(-variance, kind="stable")[: TUNING.variable_features])
    varies = variance[chosen] > 1e-9 * mean[chosen] ** 2
    factor = (np.where(varies, variance[chosen], np.inf) ** -0.5).astype(np.float32)
    centre = (mean[chosen] * factor).astype(np.float32)

    def scaled(band: Any) -> Any:
        if not sparse.issparse(band):
            return np.minimum(band[:, chosen] * factor, centre + TUNING.max_z)
        band = band[:, chosen]
        band.data = np.minimum(band.data * factor[band.indices], centre[band.indices] + TUNING.max_z)
        return band

    from sklearn.utils.extmath import randomized_svd

    sample = sparse.vstack([sparse.csr_array(scaled(band)) for band in bands]).toarray()
    sample -= (middle := sample.mean(axis=0))
    count = min(TUNING.components, *sample.shape)
    axes = np.ascontiguousarray(randomized_svd(sample, count, random_state=int(rng.integers(2**31)))[2].T)
    # A cell without counts stays a row of zeros, which matching takes for blank.
    return lambda band: (scaled(band) @ axes - middle @ axes) * (abs(band).sum(axis=1) > 0)[:, None]


def latent_semantics(bands: list[sparse.csr_array], rng: np.random.Generator, pool: Pool) -> Reduction:
    """Return the LSI of counts, without a first component that follows depth, and with the others standardised."""
    count = min(TUNING.components + 1, sum(band.shape[0] for band in bands), bands[0].shape[1])
    depth = np.concatenate([band.sum(axis=1) for band in bands]).mean()
    scale = TUNING.typical_tf_idf * depth**2 / bands[0].shape[1]
    fit = fit_lsi([sparse.csr_matrix(band, copy=True) for band in bands], count, rng, pool, scale)
    kept = slice(int(count > 1 and follows_depth(depth_correlations(fit))), None)
    spread = fit.embedding.std(axis=0) + 1e-6
    axes, centre = (
        np.ascontiguousarray((fit.loadings / spread)[:, kept], np.float32),
        (fit.embedding.mean(axis=0) / spread)[kept],
    )

    def reduce(counts: sparse.csr_array) -> np.ndarray:
        weigh_counts(weighted := sparse.csr_matrix(counts, copy=True), depths := counts.sum(axis=1), fit.idf)
        return (weighted @ axes - centre) * (depths > 0)[:, None]

    return reduce
