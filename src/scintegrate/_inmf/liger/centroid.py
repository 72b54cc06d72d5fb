"""LIGER2's centroid alignment: each factor is a soft cluster, whose centroid in every batch moves to a common one."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.threads import Pool
from ..diversity import correction_share
from ..stages import Factorised

RIDGE = 1.0
_ENOUGH_DIVERSITY = 0.5


@dataclass(frozen=True)
class CentroidAlignment:
    """The embedding of a cell of batch `b` is `(h - mean) / deviation - memberships(h) @ shifts[b]`."""

    mean: NDArray[np.float32]
    deviation: NDArray[np.float32]
    centroids: NDArray[np.float32]
    shifts: NDArray[np.float32]
    ridge: float
    spread: float
    """The total variance of the memberships within batches."""

    @property
    def frame(self) -> NDArray:
        """What two alignments share if their embeddings can be compared."""
        return self.centroids

    def place(
        self, new: Factorised, counterparts: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], "CentroidAlignment"]:
        """Return new cells' H and embedding, and this alignment with their batches appended."""
        H, _ = new.collect()
        embedding, own = align_centroids(H, new.data.batches, new.problem.n_live, self.ridge, new.data.pool, self)
        return H, embedding, replace(self, shifts=np.concatenate([self.shifts, own.shifts]))


def memberships(H: NDArray) -> NDArray:
    """Return the rows scaled to sum to one. A zero row stays zero."""
    totals = H @ np.ones((H.shape[1], 1), H.dtype)
    return H / np.where(totals > 0, totals, 1)


def align_centroids(
    H: NDArray[np.float32],
    batches: NDArray[np.int32],
    n_batches: int,
    ridge: float,
    pool: Pool,
    reference: CentroidAlignment | None = None,
) -> tuple[NDArray[np.float32], CentroidAlignment]:
    """Return the aligned embedding, and the statistics that define it.

    For each factor, the standardised H is regressed on an intercept and the batch indicators, weighted by membership
    and with a ridge on the indicators. The closed form needs only each batch's weight and weighted sum.
    With a `reference`, these batches move to its centroids, in its coordinates, as far as their variety allows.
    """
    chunks = group_chunks(batches)
    k = H.shape[1]

    def measure(chunk: tuple[int, NDArray]) -> tuple[NDArray, ...]:
        part = H[chunk[1]]
        weights, part, ones = memberships(part).astype(float), part.astype(float), np.ones(len(part))
        return (
            ones @ weights,
            weights.T @ part,
            ones @ part,
            np.einsum("ij,ij->j", part, part),
            np.vdot(weights, weights),
        )

    weight, weighted_sum = np.zeros((n_batches, k, 1)), np.zeros((n_batches, k, k))
    total, squares, purity = np.zeros(k), np.zeros(k), np.zeros((n_batches, 1))
    for (batch, _), parts in zip(chunks, pool.map(measure, chunks), strict=True):
        for accumulator, part in zip(
            (weight[batch, :, 0], weighted_sum[batch], total, squares, purity[batch]), parts, strict=True
        ):
            accumulator += part

    mean = total / len(H)
    variance = (squares - len(H) * mean**2) / max(len(H) - 1, 1)
    # A constant factor varies by rounding alone, which must not be blown up.
    deviation = np.sqrt(np.where(variance > 1e-10 * mean**2, variance, np.inf))
    if reference is not None:
        mean, deviation = reference.mean.astype(float), reference.deviation.astype(float)
    weighted_sum = (weighted_sum - weight * mean) / deviation
    say = ridge / (weight + ridge)
    centroids = (say * weighted_sum).sum(axis=0) / np.maximum((say * weight).sum(axis=0), 1e-300)
    centroids = centroids if reference is None else reference.centroids.astype(float)
    shifts = (weighted_sum - weight * centroids) / (weight + ridge)
    sizes = np.bincount(batches, minlength=n_batches)
    spreads = purity[:, 0] / sizes.clip(1) - ((weight[..., 0] / sizes.clip(1)[:, None]) ** 2).sum(axis=1)
    if reference is not None:
        shifts *= np.array([correction_share(own, _ENOUGH_DIVERSITY * reference.spread) for own in spreads])[
            :, None, None
        ]
    arrays: list[NDArray] = [array.astype(np.float32) for array in (mean, deviation, centroids, shifts)]
    alignment = CentroidAlignment(
        arrays[0], arrays[1], arrays[2], arrays[3], ridge, float(np.average(spreads, weights=sizes))
    )

    embedding = np.empty_like(H)

    def move(chunk: tuple[int, NDArray]) -> None:
        batch, rows = chunk
        part = H[rows]
        embedding[rows] = (part - alignment.mean) / alignment.deviation - memberships(part) @ alignment.shifts[batch]

    pool.each(move, chunks)
    return embedding, alignment
