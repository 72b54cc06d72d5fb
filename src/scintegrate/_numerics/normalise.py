"""The usual normalisations of counts."""

import numpy as np
from scipy import sparse


def log_normalised(counts: sparse.csr_array, totals: np.ndarray) -> sparse.csr_array:
    """Return log(1 + count per 10,000) of float32 counts."""
    factors = (1e4 / np.where(totals > 0, totals, np.inf)).astype(np.float32)
    values = np.log1p(counts.data * np.repeat(factors, np.diff(counts.indptr)))
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


def centred_logs(counts: np.ndarray) -> np.ndarray:
    """Return log(1 + count), less each cell's mean."""
    logs = np.log1p(counts)
    return logs - logs.mean(axis=1, keepdims=True)
