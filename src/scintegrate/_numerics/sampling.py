"""Samples of cells that keep rare groups."""

import numpy as np
from numpy.typing import NDArray

from .groups import group_chunks

_LEAST_OF_A_GROUP = 100


def stratified_sample(
    groups: NDArray[np.integer], batches: NDArray[np.integer], size: int | None, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return at most `size` ascending rows, with each group in proportion but for rare ones, which keep more.

    Cells of a negative group are left out. Every group keeps at least one cell, even if that exceeds `size`.
    """
    rows = np.flatnonzero(groups >= 0)
    if size is None or len(rows) <= size:
        return rows
    sizes = np.bincount(groups[rows])
    floors = np.minimum(sizes, max(1, min(_LEAST_OF_A_GROUP, size // (2 * int(np.count_nonzero(sizes))))))
    quotas = floors + (sizes - floors) * max(size - floors.sum(), 0) // max((sizes - floors).sum(), 1)
    return take_quotas(groups, batches, quotas, rng)


def levelled_sample(
    groups: NDArray[np.integer], batches: NDArray[np.integer], size: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return about `size` ascending rows, in which small groups are whole and the others are cut to one size."""
    sizes = np.sort(np.bincount(groups[groups >= 0]))
    caps = (size - (np.cumsum(sizes) - sizes)) // np.arange(len(sizes), 0, -1)
    return take_quotas(groups, batches, np.full(len(sizes), max(caps.max(), 1)), rng)


def take_quotas(
    groups: NDArray[np.integer], batches: NDArray[np.integer], quotas: NDArray[np.integer], rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return ascending rows, up to its quota from each group, in the proportions of that group's batches."""
    order = rng.permutation(np.flatnonzero(groups >= 0))
    order = order[np.argsort(batches[order], kind="stable")]
    taken = []
    for group, members in group_chunks(groups[order], len(order)):
        count = min(quotas[group], len(members))
        taken.append(order[members[((np.arange(count) + 0.5) * len(members) / max(count, 1)).astype(np.intp)]])
    return np.sort(np.concatenate(taken))
