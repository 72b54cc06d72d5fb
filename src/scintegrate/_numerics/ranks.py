"""How far a predicted partner is from the true one, as a rank among all cells."""

import numpy as np

from .jit import kernel
from .neighbors import Metric, unit_rows
from .threads import Pool

_QUERY_TILE = 128
_CELL_TILE = 2048


def partner_ranks(x: np.ndarray, predicted: np.ndarray, true: np.ndarray, metric: Metric, pool: Pool) -> np.ndarray:
    """Count the rows of `x` that are nearer to each `predicted` row than its `true` row is.

    Ties count a half each, so that a collapsed embedding scores as chance and not as perfect. The count is exact,
    and is taken tile by tile in a few megabytes.
    """
    x = x.astype(np.float64)
    x = unit_rows(x) if metric == "cosine" else x - x.mean(axis=0)
    squares = np.einsum("ij,ij->i", x, x)
    offsets = np.zeros(len(x)) if metric == "cosine" else squares / 2

    def count(start: int) -> np.ndarray:
        around, targets = predicted[start : start + _QUERY_TILE], true[start : start + _QUERY_TILE]
        centres = x[around]
        bars = np.einsum("ij,ij->i", centres, x[targets]) - offsets[targets]
        # BLAS may round the products of identical rows differently.
        slack = 1e-13 * (squares[around] + squares[targets])
        halves = np.zeros(len(around), np.int64)
        for first in range(0, len(x), _CELL_TILE):
            tile = slice(first, first + _CELL_TILE)
            _count_halves(centres @ x[tile].T, offsets[tile], bars - slack, bars + slack, halves)
        return (halves - 1) / 2

    return np.concatenate([np.empty(0), *pool.map(count, range(0, len(predicted), _QUERY_TILE))])


@kernel
def _count_halves(
    products: np.ndarray, offsets: np.ndarray, low: np.ndarray, high: np.ndarray, halves: np.ndarray
) -> None:
    for query in range(products.shape[0]):
        total, tied, nearer = 0, low[query], high[query]
        for cell in range(products.shape[1]):
            nearness = products[query, cell] - offsets[cell]
            total += int(nearness >= tied) + int(nearness > nearer)
        halves[query] += total
