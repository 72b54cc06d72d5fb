"""From shared coordinates to partners and to soft matches, at a cost close to linear in the cells."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from .._numerics.neighbors import nearest, squared_distances
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights
from .tuning import TUNING


def soft_matches(own: np.ndarray, other: np.ndarray, pool: Pool) -> sparse.csr_array:
    """Return weights from each cell to the nearest cells of the other side."""
    found = nearest(
        other, own, k=min(TUNING.edges, max(len(other) // 10, 1)), regions=TUNING.searched_regions, pool=pool
    )
    return found.graph(len(other), distance_weights(found)).sorted_indices()


def assign(
    coordinates: tuple[np.ndarray, np.ndarray],
    room: tuple[np.ndarray, np.ndarray],
    labels: tuple[np.ndarray, np.ndarray],
    demand: np.ndarray,
    max_distance: float,
    rng: np.random.Generator,
    pool: Pool,
) -> np.ndarray:
    """Return the pairs of least total squared distance, where having no partner costs `max_distance` squared.

    A cell takes up to its `room` of partners, which on the first side is 0 or 1. `demand` is how many cells would
    choose each cell of the second side. Cells with different labels (-1 is none) are never paired. Large inputs are
    solved region by region, and the cells left over meet again in new regions. Once those are mostly one-sided,
    they meet in random groups, which span the whole space.
    """
    first, second = coordinates
    free, spare = np.flatnonzero(room[0]), room[1].copy()
    found = [np.empty((0, 2), np.int64)]

    def solve(region: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        u, v, repeated = region
        costs = np.minimum(
            squared_distances(first[u], second[v]) + np.float32(TUNING.repeat_cost) * repeated, max_distance**2
        )
        own, other = labels[0][u, None], labels[1][v]
        costs[(own != other) & (own >= 0) & (other >= 0)] = max_distance**2
        rows, columns = linear_sum_assignment(costs)
        near = costs[rows, columns] < np.float32(max_distance**2)
        return np.column_stack([u[rows[near]], v[columns[near]]])

    scattered = False
    while len(free) and spare.any():
        offered = np.minimum(spare, np.maximum(demand, 2 * -(-len(free) // np.count_nonzero(spare))))
        # Shuffled, so that ties are not broken by row order.
        free, order = rng.permutation(free), rng.permutation(len(second))
        slots = np.repeat(order, offered[order])
        repeated = (np.diff(slots, prepend=-1) == 0) | (spare < room[1])[slots]
        whole = len(free) * len(slots) <= TUNING.exact_pairs
        parts = _parts(first, free, second, slots, whole, scattered, rng)
        regions = ((free[u], slots[v], repeated[v]) for u, v in parts)
        pairs = np.concatenate(list(pool.map(solve, regions)))
        found.append(pairs)
        progress = len(pairs) / min(len(free), len(slots))
        free = np.setdiff1d(free, pairs[:, 0], assume_unique=True)
        exhausted = (offered == spare).all()
        spare -= np.bincount(pairs[:, 1], minlength=len(spare))
        if (whole and exhausted) or ((whole or scattered) and progress < TUNING.stop_below):
            break
        scattered |= progress < TUNING.scatter_below
    return np.concatenate(found)


def _parts(
    first: np.ndarray,
    free: np.ndarray,
    second: np.ndarray,
    slots: np.ndarray,
    whole: bool,
    scattered: bool,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions in `free` and `slots` to solve together: all, random shares of them, or compact regions."""
    if whole or scattered:
        count = 1 if whole else -(-(len(free) + len(slots)) // TUNING.assigned_region)
        yield from ((np.arange(i, len(free), count), np.arange(i, len(slots), count)) for i in range(count))
        return
    pooled = np.concatenate([first[free], second[slots]])
    pending = [rng.permutation(len(pooled))]
    while pending:
        inside = pending.pop()
        if len(inside) <= TUNING.assigned_region:
            yield inside[inside < len(free)], inside[inside >= len(free)] - len(free)
        else:
            pending += [inside[half] for half in _halves(pooled[inside], rng)]


def _halves(points: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Cut points in two across their longest axis, as a few power iterations on a sample find it."""
    probe = points[rng.integers(len(points), size=256)]
    probe -= probe.mean(axis=0)
    axis = np.asarray(rng.normal(size=points.shape[1]), np.float32)
    for _ in range(3):
        axis = (probe @ axis) @ probe
        axis /= np.linalg.norm(axis) or 1
    return np.split(np.argpartition(points @ axis, len(points) // 2), [len(points) // 2])
