"""Carrying labels and values along weighted edges, from reference cells to query cells."""

import numpy as np
from scipy import sparse

from .neighbors import Neighbors


def distance_weights(neighbors: Neighbors) -> np.ndarray:
    """Return Gaussian weights that sum to 1 for each query, and do not depend on the embedding's scale."""
    excess = neighbors.distances**2 - neighbors.distances[:, :1] ** 2
    bandwidth = excess.mean(axis=1, keepdims=True)
    weights = np.exp(-excess / np.where(bandwidth > 0, bandwidth, 1))
    return weights / weights.sum(axis=1, keepdims=True)


def row_shares(weights: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to sum to 1. An empty row stays empty."""
    totals = weights.sum(axis=1)
    return sparse.csr_array(sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ weights)


def indicator(codes: np.ndarray, n_codes: int) -> sparse.csr_array:
    """Return the cells x codes matrix with a 1 at each cell's code. A negative code gives an empty row."""
    cells = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(cells), np.float32), (cells, codes[cells])), shape=(len(codes), n_codes))


def vote(weights: sparse.csr_array, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's heaviest code and that code's share of the query's weight.

    `weights` is queries x references. A reference with a negative code abstains, which lowers the winner's share.
    A query without votes gets -1 and 0.
    """
    tally = row_shares(weights) @ indicator(codes, max(codes.max(initial=0) + 1, 1))
    winners, shares = heaviest(tally)
    return winners, np.minimum(shares, 1)


def heaviest(weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the column and value of each row's largest positive entry, or -1 and 0. The lowest column wins a tie."""
    weights = weights.sorted_indices()
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    largest = np.zeros(weights.shape[0], weights.dtype)
    np.maximum.at(largest, rows, weights.data)
    tops = np.flatnonzero((weights.data == largest[rows]) & (weights.data > 0))
    tops = tops[np.diff(rows[tops], prepend=-1) > 0]
    columns = np.full(weights.shape[0], -1)
    columns[rows[tops]] = weights.indices[tops]
    return columns, largest
