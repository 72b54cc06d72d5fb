"""Normalised expression of a sample of cells, and its principal axes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._numerics.products import gather, padded, padded_width, scatter
from .settings import SETTINGS

TARGET_SUM = 1e4
_POWER_STEPS = 3


@dataclass(frozen=True)
class Sample:
    """Some cells' counts per 10,000, without stored zeros."""

    values: sparse.csr_array
    batches: NDArray[np.integer]
    measured: NDArray[np.bool_]
    """Batches x genes."""

    def take(self, rows: NDArray) -> "Sample":
        """Return these ascending rows."""
        if len(rows) == len(self.batches):
            return self
        return Sample(self.values[rows], self.batches[rows], self.measured)

    def mean_count_sizes(self, average: sparse.csr_array) -> NDArray[np.float32]:
        """Return what one count amounts to in each of these means of cells. In a cell, it is the least value."""
        filled, depths = np.diff(self.values.indptr) > 0, np.full(len(self.batches), 1 / TARGET_SUM, np.float32)
        depths[filled] = 1 / np.minimum.reduceat(self.values.data, self.values.indptr[:-1][filled])
        return (1 / ((average > 0) @ depths)).astype(np.float32)

    def logged(self, genes: NDArray) -> sparse.csr_array:
        """Return log1p of these genes' values."""
        return self.values[:, genes].log1p()


def times(rows: tuple[NDArray, NDArray, NDArray], table: NDArray) -> NDArray[np.float32]:
    """Return CSR rows times a narrow table."""
    out = np.zeros((len(rows[0]) - 1, padded_width(table.shape[1])), np.float32)
    gather(rows, padded(table), out)
    return out[:, : table.shape[1]]


def csr_rows(matrix: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
    """Return a matrix's arrays in the form of the blocks', so that the same compiled products serve."""
    indices = matrix.indices.astype(np.uint16 if matrix.shape[1] <= 1 << 16 else np.int32)
    arrays = (matrix.indptr.astype(np.int64), indices, matrix.data.astype(np.float32))
    for array in arrays:
        array.flags.writeable = False
    return arrays


def signal_weights(mean: NDArray) -> NDArray[np.float32]:
    """Return genes x 1, whose product with a cell's log values is 1 for the `mean` cell, and falls with depth."""
    return ((weights := mean / (mean + 1)) / max(weights @ mean, 1e-9)).astype(np.float32)[:, None]


def shallow_boost(signal: NDArray) -> NDArray:
    """Return the factors on the log values of cells with this signal."""
    return (SETTINGS.least_signal / signal.clip(1e-3)).clip(1)


def boosted(logged: sparse.csr_array, mean: NDArray) -> sparse.csr_array:
    """Return the log values with shallow cells scaled up."""
    factors = np.repeat(shallow_boost(logged @ signal_weights(mean)[:, 0]), np.diff(logged.indptr))
    return sparse.csr_array((logged.data * factors, logged.indices, logged.indptr), logged.shape)


def gene_scales(logged: sparse.csr_array) -> tuple[NDArray, NDArray, NDArray]:
    """Return each gene's mean, the gain that scales it, and its mean square."""
    n_cells, n_genes = logged.shape
    mean, squares = (np.bincount(logged.indices, logged.data**power, n_genes) / n_cells for power in (1, 2))
    return mean, 1 / np.sqrt((squares - mean**2).clip(0) + SETTINGS.variance_floor), squares


def residual_axes(
    logged: sparse.csr_array, gain: NDArray, means: NDArray, shares: NDArray, count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Return genes x axes, whose outer product is the leading part of the covariance of `logged * gain` within groups.

    The groups have these scaled `means` and these `shares` of the cells. A few power steps are enough, since only the
    span of the large axes matters.
    """
    rows, (n_cells, n_genes) = csr_rows(logged), logged.shape

    def covariance_times(block: NDArray) -> NDArray:
        out = np.zeros((n_genes, padded_width(block.shape[1])), np.float32)
        scatter(rows, padded(times(rows, gain[:, None] * block)), out)
        return gain[:, None] * out[:, : block.shape[1]] / n_cells - (means.T * shares) @ (means @ block)

    block = rng.standard_normal((n_genes, min(padded_width(count + 8), n_genes)))
    for _ in range(_POWER_STEPS):
        block = np.linalg.qr(covariance_times(block))[0]
    variances, turn = np.linalg.eigh(block.T @ covariance_times(block))
    return (block @ turn * np.sqrt(variances.clip(0)))[:, ::-1][:, :count].astype(np.float32)
