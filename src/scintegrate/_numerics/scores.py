"""Scores of an embedding, as functions of arrays."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .groups import group_chunks
from .mixing import batch_mixing, cross_counts, fair_neighbors
from .neighbors import squared_distances
from .threads import Pool

_N_COMPONENTS, _AGREEMENT_FACTORS = 50, 40
_LEAST_CELLS = 10
_SILHOUETTE_ROWS = 128


class UndefinedError(ValueError):
    """The metric has no value on these cells."""


def silhouette_widths(points: NDArray[np.float32], groups: NDArray[np.integer], pool: Pool) -> NDArray[np.float64]:
    """Return each cell's silhouette, which is 0 in a group of its own.

    As products of matrices it is ten times as fast as scib-metrics', which also compiles again for every size.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    points, members = points - points.mean(axis=0), np.eye(len(sizes), dtype=np.float32)[groups]

    def widths(start: int) -> NDArray:
        rows = np.arange(start, min(start + _SILHOUETTE_ROWS, len(points)))
        distances, own = squared_distances(points[rows], points), (rows - start, groups[rows])
        distances[rows - start, rows] = 0
        means = np.sqrt(distances, out=distances) @ members / sizes
        within = means[own] * sizes[own[1]] / (sizes[own[1]] - 1).clip(1)
        means[own] = np.inf
        between = means.min(axis=1)
        return (between - within) / np.maximum(between, within).clip(1e-300) * (sizes[own[1]] > 1)

    return np.concatenate(list(pool.map(widths, range(0, len(points), _SILHOUETTE_ROWS))))


def principal_components(values: sparse.csr_matrix) -> NDArray[np.float32]:
    """Return the cells' leading principal components."""
    from sklearn.utils.extmath import randomized_svd

    dense = values.toarray()
    dense -= dense.mean(axis=0)
    vectors, lengths, _ = randomized_svd(dense, min(_N_COMPONENTS, *dense.shape), n_iter=4, random_state=0)
    return np.ascontiguousarray(vectors * lengths, np.float32)


def alignment_score(points: NDArray, batches: NDArray[np.integer], k: int, pool: Pool) -> float:
    """Return the share of neighbours from other batches over that by chance, for batches of one size."""
    found = fair_neighbors(points, k + 1, pool).indices[:, 1:]
    return float((batches[found] != batches[:, None]).mean() / (1 - 1 / len(np.unique(batches))))


def agreement_score(points: NDArray, values: sparse.csr_matrix, batches: NDArray, k: int, pool: Pool) -> float:
    """Return the mean Jaccard index of a cell's neighbours within its batch, in `points` and in the batch's NMF."""
    members = [own for _, own in group_chunks(batches, len(batches))]
    indices = [
        jaccard(*(fair_neighbors(space, k + 1, pool).indices[:, 1:] for space in (points[own], H)))
        for own, H in zip(members, pool.map(lambda own: _factorise(values[own]), members), strict=True)
    ]
    return float(np.concatenate(indices).mean())


def _factorise(values: sparse.csr_matrix) -> NDArray[np.float32]:
    from sklearn.decomposition import non_negative_factorization

    sizes = np.sqrt(np.asarray(values.power(2).mean(axis=0)).ravel())
    scaled = values @ sparse.diags_array(1 / np.where(sizes > 0, sizes, np.inf))
    if not scaled.nnz:
        return np.zeros((values.shape[0], 1), np.float32)
    k = min(_AGREEMENT_FACTORS, *scaled.shape)
    H, W, _ = non_negative_factorization(scaled, n_components=k, init="nndsvd", tol=0, max_iter=30, random_state=0)
    return H * np.linalg.norm(W, axis=1)


def jaccard(first: NDArray[np.integer], second: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return the Jaccard index of each pair of rows, whose entries are distinct."""
    both = np.sort(np.hstack([first, second]), axis=1)
    common = (both[:, 1:] == both[:, :-1]).sum(axis=1)
    return common / (both.shape[1] - common)


def label_mixing(points: NDArray, labels: NDArray, batches: NDArray, shape: tuple[int, int], pool: Pool) -> NDArray:
    """Return labels x batches: how each batch mixes among a label's cells, or NaN where too few cells could tell."""
    scores = np.full(shape, np.nan)
    for label, rows in group_chunks(labels, len(labels)):
        sizes = np.bincount(batches[rows], minlength=shape[1])
        judged = (sizes >= min(_LEAST_CELLS, int(sizes.max()))) & (len(rows) - sizes >= _LEAST_CELLS)
        if judged.any():
            scores[label, judged] = batch_mixing(points[rows], batches[rows], shape[1], pool)[judged]
    return scores


def best_f1(labels: NDArray[np.integer], clusterings: list[NDArray[np.intp]]) -> NDArray[np.float64]:
    """Return each label's F1 score against the cluster that fits it best, in any of the clusterings."""
    scores = []
    for clusters in clusterings:
        table = cross_counts(labels, clusters, (int(labels.max()) + 1, int(clusters.max()) + 1))
        scores.append((2 * table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0))).max(axis=1))
    return np.max(scores, axis=0)


def cycle_conservation(before: NDArray, after: NDArray, cycle: NDArray, batches: NDArray[np.integer]) -> float:
    """Return the batches' mean of 1 - |a - b| / b, at least 0, for the variance shares that the scores explain."""
    scores = []
    for _, rows in group_chunks(batches, len(batches)):
        rows = rows[np.isfinite(cycle[rows]).all(axis=1)]
        if len(rows) > cycle.shape[1] + 1 and (was := _explained(before[rows], cycle[rows])) > 1e-12:
            scores.append(max(1 - abs(_explained(after[rows], cycle[rows]) - was) / was, 0))
    if not scores:
        raise UndefinedError("the cell-cycle scores explain nothing before integration")
    return float(np.mean(scores))


def _explained(points: NDArray, covariates: NDArray) -> float:
    points, covariates = (values - values.mean(axis=0, dtype=float) for values in (points, covariates))
    fitted = covariates @ np.linalg.lstsq(covariates, points)[0]
    return float(np.sum(fitted**2) / max(np.sum(points**2), 1e-300))
