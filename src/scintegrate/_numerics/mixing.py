"""Who is whose neighbour: how batches mix within a group of cells, and how far two labels overlap."""

import numpy as np
from numpy.typing import NDArray

from .groups import group_chunks
from .neighbors import Neighbors, nearest
from .threads import Pool

_NEIGHBORS = 30
_LEAST_EXPECTED = 20


def fair_neighbors(points: NDArray, k: int, pool: Pool) -> Neighbors:
    """Search the cells against themselves, so that ties do not favour the batch or label that a file lists first."""
    order = np.random.default_rng(0).permutation(len(points))
    found, back = nearest(points[order], k=k, pool=pool), np.argsort(order)
    return Neighbors(order[found.indices[back]].astype(np.int32), found.distances[back])


def cross_counts(first: NDArray, second: NDArray, shape: tuple[int, int]) -> NDArray[np.int64]:
    """Count every combination of two arrays of codes."""
    pairs = first.astype(np.int64) * shape[1] + second
    return np.bincount(pairs.ravel(), minlength=shape[0] * shape[1]).reshape(shape)


def batch_mixing(points: NDArray, batches: NDArray, n_batches: int, pool: Pool) -> NDArray[np.float64]:
    """Return, for each batch, the share that its cells have of the foreign neighbours that chance would give them.

    Each other batch counts only up to its due, so batches that mix in two separate camps score about a half.
    It is NaN for a batch without cells, or without company.
    """
    sizes = np.bincount(batches, minlength=n_batches)
    found = fair_neighbors(points, min(_NEIGHBORS, max(1, len(points) // 10)) + 1, pool).indices[:, 1:]
    observed = cross_counts(batches[:, None], batches[found], (n_batches, n_batches))
    expected = np.outer(sizes, sizes) * found.shape[1] / max(len(points) - 1, 1)
    np.fill_diagonal(expected, 0)
    with np.errstate(invalid="ignore"):
        return np.minimum(observed, expected).sum(axis=1) / expected.sum(axis=1)


def label_overlap(
    points: NDArray, labels: NDArray, n_labels: int, parts: NDArray, pool: Pool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return labels x labels: the overlap, and the neighbours counted. Neighbours are sought within each part.

    Among the neighbours of a's cells that are a or b, the overlap is the share of b over its share of the two labels'
    cells: 0 where they are apart and 1 where they cannot be told apart. It is NaN where too few cells could tell.
    """
    observed, expected = np.zeros((2, n_labels, n_labels))
    for _, rows in group_chunks(parts, len(parts)):
        own = labels[rows]
        sizes = np.bincount(own, minlength=n_labels)
        found = own[fair_neighbors(points[rows], _NEIGHBORS + 1, pool).indices[:, 1:]]
        # A label with few cells would have strangers for neighbours however far apart it lay.
        cells, ranks = np.nonzero(np.arange(found.shape[1]) < sizes[own, None] // 2)
        counts = cross_counts(own[cells], found[cells, ranks], (n_labels, n_labels))
        observed += counts
        expected += (counts + counts.diagonal()[:, None]) * sizes / np.maximum(sizes[:, None] + sizes - 1, 1)
    np.fill_diagonal(expected, 0)
    overlap = np.minimum(observed / np.maximum(expected, 1), 1)
    return np.where(expected >= _LEAST_EXPECTED, overlap, np.nan), observed


def absorbed_shares(
    before: NDArray, after: NDArray, labels: NDArray, n_labels: int, batches: NDArray, pool: Pool
) -> NDArray[np.float64]:
    """Return labels x labels: in the worst batch, the share of a label's cells that lost most neighbours to others.

    Each such cell counts for the label of most of its new neighbours. This sees a merge of just a part of a label.
    """
    sizes = np.bincount(labels, minlength=n_labels)
    earlier, later = (labels[fair_neighbors(each, _NEIGHBORS + 1, pool).indices[:, 1:]] for each in (before, after))
    # A label with few cells would have strangers for neighbours however far apart it lay.
    counted = np.arange(later.shape[1]) < sizes[labels, None] // 2
    own_before, own_after = (((each == labels[:, None]) & counted).sum(axis=1) for each in (earlier, later))
    lost = np.flatnonzero(own_before - own_after > counted.sum(axis=1) / 2)
    votes = cross_counts(np.arange(len(lost))[:, None], later[lost], (len(lost), n_labels))
    votes[np.arange(len(lost)), labels[lost]] = 0
    shares, parts = np.zeros((n_labels, n_labels)), batches.astype(np.int64) * n_labels + labels
    pairs, counts = np.unique(parts[lost] * n_labels + votes.argmax(axis=1), return_counts=True)
    part, other = np.divmod(pairs, n_labels)
    np.maximum.at(shares, (part % n_labels, other), counts / np.bincount(parts)[part].clip(2 * _NEIGHBORS))
    return shares
