"""Reading genes off an aligned embedding, by a regression in which each batch has its own intercept."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.groups import group_chunks

# Relative to the mean variance. It keeps a direction that barely varies within batches from being extrapolated.
_RIDGE = 1e-3


class Readout:
    """Gathers the sums of the regression from chunks of cells. `measured` is batches x genes."""

    def __init__(self, embedding: NDArray[np.float32], batches: NDArray[np.integer], measured: NDArray) -> None:
        self._embedding, self._batches, self._measured = embedding, batches, measured
        width = embedding.shape[1]
        self._sizes = np.bincount(batches, minlength=len(measured))
        self._centres, self._scatter = np.zeros((len(measured), width)), np.zeros((len(measured), width, width))
        for batch, rows in group_chunks(batches, len(batches)):
            self._centres[batch] = embedding[rows].mean(axis=0, dtype=float)
            offsets = embedding[rows] - self._centres[batch]
            self._scatter[batch] = offsets.T @ offsets
        self._products = np.zeros((measured.shape[1], width + 1))

    def add(self, rows: NDArray[np.intp], values: sparse.csr_matrix) -> None:
        """Take in these cells' values of the genes."""
        batches = self._batches[rows]
        values.data *= self._measured[np.repeat(batches, np.diff(values.indptr)), values.indices]
        self._products += values.T @ np.column_stack(
            [self._embedding[rows] - self._centres[batches], np.ones(len(rows))]
        )

    def predict(self) -> NDArray[np.float32]:
        """Return cells x genes. A gene that no present batch measured is NaN."""
        slopes, levels = np.zeros_like(self._products[:, :-1]), np.full(len(self._products), np.nan)
        patterns, places = np.unique(self._measured.T, axis=0, return_inverse=True)
        for place, genes in group_chunks(places.ravel(), len(places)):
            sizes, scatter = self._sizes * patterns[place], self._scatter[patterns[place]].sum(axis=0)
            if sizes.any():
                scatter += (_RIDGE * scatter.diagonal().mean() + 1e-6) * np.eye(len(scatter))
                slopes[genes] = np.linalg.solve(scatter, self._products[genes, :-1].T).T
                levels[genes] = (self._products[genes, -1] - slopes[genes] @ (sizes @ self._centres)) / sizes.sum()
        values = self._embedding @ slopes.T.astype(np.float32)
        values += levels.astype(np.float32)
        return np.maximum(values, 0, out=values)
