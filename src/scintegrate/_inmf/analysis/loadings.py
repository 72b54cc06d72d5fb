"""Loadings for every gene: its expression, regressed on the shares that the factors have of each cell."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.products import padded, padded_width, scatter
from ..._numerics.simd import aligned_zeros
from ..model import Model
from ..solve.nnls import solve_rows

_RIDGE = 1e-3  # of each factor's own sum of squares, for factors that are used together
_BETWEEN_BATCHES = 0.02  # the weight of differences between batches, which settle only what none shows within itself
_DEVIATION_OFFSET = 0.1  # of the median, so that a gene with a few counts cannot top a list
_SWEEPS, _TOL = 300, 1e-8


def factor_masses(model: Model) -> NDArray[np.float32]:
    """Return how much expression one unit of each factor's usage stands for."""
    scale = np.average(model.scale, axis=0, weights=model.n_cells)
    return np.asarray(scale @ (model.W + model.V.mean(axis=0)), np.float32)


def usage_shares(H: NDArray[np.float32], masses: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each factor's share of each cell's fitted expression."""
    shares = H * masses
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-30)
    return shares


class GeneRegression:
    """Gathers the sums of the regression from chunks of cells. `measured` is batches x genes."""

    def __init__(self, H: NDArray[np.float32], masses: NDArray, batches: NDArray, measured: NDArray[np.bool_]) -> None:
        self._H, self._masses, self._batches, self._measured = H, masses, batches, measured
        (n_batches, n_genes), k = measured.shape, H.shape[1]
        self._sizes, self._centres = np.bincount(batches, minlength=n_batches), np.zeros((n_batches, k))
        self._grams = np.zeros((n_batches, k, k))
        for batch, rows in group_chunks(batches):
            shares = usage_shares(H[rows], masses).astype(float)
            self._centres[batch] += shares.sum(axis=0) / self._sizes[batch]
            self._grams[batch] += shares.T @ shares
        self._products = np.zeros((n_genes, padded_width(k)))
        self.moments = np.zeros((n_batches, n_genes, 2))
        """Each batch's sums of values and of squares, which the caller adds to."""

    def add(self, cells: NDArray[np.intp], values: tuple[NDArray, NDArray, NDArray]) -> None:
        """Take in these cells' CSR rows, which hold nothing for unmeasured genes."""
        offsets = usage_shares(self._H[cells], self._masses) - self._centres[self._batches[cells]]
        scatter(values, padded(offsets), part := aligned_zeros(*self._products.shape))
        self._products += part

    def solve(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return genes x factors, twice: scores, and the expression of a cell that used one factor alone.

        A score is how far that expression lies above the average cell's, in the gene's standard deviations.
        """
        sums, squares = (self.moments[..., power] * self._measured for power in (0, 1))
        n_cells = (self._sizes @ self._measured).clip(1)
        means = sums.sum(axis=0) / n_cells
        deviations = np.sqrt((squares.sum(axis=0) / n_cells - means**2).clip(0))
        deviations += _DEVIATION_OFFSET * np.median(deviations[deviations > 0]) if deviations.any() else 1
        scores, expression = np.zeros((2, len(means), self._H.shape[1]), np.float32)
        patterns, places = np.unique(np.packbits(self._measured, axis=0).T, axis=0, return_inverse=True)
        for place, genes in group_chunks(places.ravel(), len(places)):
            sizes = self._sizes * np.unpackbits(patterns[place], count=len(self._sizes))
            if sizes.any():
                centre, spread, slopes = self._centred_sums(sizes, sums[:, genes], genes)
                slopes /= deviations[genes, None]
                gram = spread + sizes.sum() * np.outer(centre, centre)
                gram += np.diag(_RIDGE * gram.diagonal() + 1e-12)
                scores[genes] = np.linalg.solve(gram, slopes.T).T
                cross = slopes + np.outer(means[genes] / deviations[genes], sizes.sum() * centre)
                levels = np.zeros(cross.shape, np.float32)
                solve_rows(gram.astype(np.float32), cross.astype(np.float32), levels, _SWEEPS, _TOL)
                expression[genes] = levels * deviations[genes, None]
        expression *= means.sum() / expression.sum(axis=0).clip(1e-30)  # clipping at zero has added to it
        return scores, expression

    def _centred_sums(self, sizes: NDArray, sums: NDArray, genes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the mean shares, their scatter and their products with the genes, for batches of these sizes."""
        centre = sizes @ self._centres / sizes.sum()
        offsets = self._centres - centre
        within = self._grams[sizes > 0].sum(axis=0) - (self._centres.T * sizes) @ self._centres
        products = self._products[genes, : len(centre)] + _BETWEEN_BATCHES * sums.T @ offsets
        return centre, within + _BETWEEN_BATCHES * (offsets.T * sizes) @ offsets, products
