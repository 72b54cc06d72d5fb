"""What partial and imperfect labels add: evidence of which populations are the same, and which directions matter."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks, group_sums
from ..._numerics.neighbors import squared_distances


def label_counts(membership: NDArray, labels: NDArray, n_labels: int) -> NDArray[np.float32]:
    """Return groups x labels, from cells x groups."""
    known = labels >= 0
    if not known.any():
        return np.zeros((membership.shape[1], n_labels), np.float32)
    return group_sums(membership[known], labels[known], n_labels).T


def agreement(first: NDArray, second: NDArray) -> NDArray[np.float32]:
    """Compare every two rows of label counts: 1 if they are surely alike, -1 if surely not, and 0 without labels."""
    lengths = [np.linalg.norm(counts, axis=-1, keepdims=True) for counts in (first, second)]
    own, theirs = (counts / (length + 1) for counts, length in zip((first, second), lengths, strict=True))
    own_trust, their_trust = (length / (length + 1) for length in lengths)
    return np.asarray(2 * own @ theirs.swapaxes(-1, -2) - own_trust @ their_trust.swapaxes(-1, -2), np.float32)


def support(alike: NDArray) -> NDArray[np.float32]:
    """Return what is left of the evidence for joining two groups, given their `agreement`."""
    return np.asarray((1 + np.minimum(alike, 0)) ** 2, np.float32)


def judge_batches(
    comparable: NDArray[np.bool_], membership: NDArray, batches: NDArray, labels: NDArray
) -> NDArray[np.bool_]:
    """Overrule which batches may be joined: yes if they have mostly the same labels, and no if theirs contradict.

    Labels contradict only in populations where both batches have some, since each may have labelled other types.
    """
    members = group_chunks(batches, len(batches))
    counts = np.array([label_counts(membership[rows], labels[rows], labels.max() + 1) for _, rows in members])
    labelled, judged = counts.sum(axis=2).clip(max=1), comparable | (agreement(*[counts.sum(axis=1)] * 2) > 0)
    for batch, own in enumerate(counts):
        both = (labelled * labelled[batch])[:, None]
        judged[batch] &= agreement(both @ own, both @ counts)[:, 0, 0] > -0.5
    return np.asarray(judged & judged.T)


def discriminant_axes(points: NDArray, labels: NDArray, most_stretch: float) -> NDArray[np.float32]:
    """Return a linear map that evens out the variance within labels, and stretches the directions between them.

    `points` are aligned. No direction falls below the mean variance within labels, so types without a label stay apart.
    """
    points, k = points[labels >= 0].astype(float), points.shape[1]
    labels, typical = np.unique(labels[labels >= 0], return_inverse=True)[1], np.ones(len(points), bool)
    for _ in range(2):  # the second time without the cells that lie much nearer to another label, as wrong ones do
        sizes = np.bincount(labels, typical).clip(1)[:, None]
        means = group_sums(points * typical[:, None], labels) / sizes
        distances = squared_distances(points, means)
        typical = distances[np.arange(len(points)), labels] <= 2 * distances.min(axis=1) + 1e-9
    residuals = (points - means[labels])[typical]
    level = max(np.square(residuals).mean(), 1e-9)
    # Few labels say little of a covariance, so it is shrunk towards a sphere.
    values, vectors = np.linalg.eigh((residuals.T @ residuals / level + 2 * k * np.eye(k)) / (len(residuals) + 2 * k))
    whiten = vectors / np.sqrt(np.maximum(values, 1)) @ vectors.T
    centred = (means - means.mean(axis=0)) @ whiten
    between, directions = np.linalg.eigh(centred.T @ centred / level / len(means))
    between = (between - np.mean(1 / sizes)).clip(0)
    stretch = 1 + (most_stretch - 1) * between / (between + 1)
    return np.asarray(whiten @ (directions * stretch) @ directions.T, np.float32)
