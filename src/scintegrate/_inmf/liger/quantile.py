"""LIGER's quantile normalisation: in each cluster, every batch takes on a reference's distribution of a factor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks
from ..._numerics.neighbors import nearest
from ..._numerics.threads import Pool
from ..._numerics.voting import vote
from ..._warnings import warn
from ..stages import Factorised

_QUANTILES = np.linspace(0, 1, 51)
_VOTERS = 20
_MOST_VOTERS = 20_000
_LEAST_CELLS = 20


@dataclass(frozen=True)
class QuantileAlignment:
    """The reference's quantiles (clusters x quantiles x factors, NaN for a small cluster) and its factors' scales."""

    quantiles: NDArray[np.float32]
    scales: NDArray[np.float32]

    @property
    def frame(self) -> NDArray:
        """What two alignments share if their embeddings can be compared."""
        return self.scales

    def place(
        self, new: Factorised, counterparts: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], "QuantileAlignment"]:
        """Return new cells' H and embedding, and this alignment, which holds nothing of any batch but the reference."""
        H, _ = new.collect()
        return H, align_quantiles(H, new.data.batches, self, new.data.pool, reference=None), self


def factor_scales(H: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each factor's root mean square, or 1 for an unused one."""
    scales = np.sqrt(np.einsum("ij,ij->j", H, H, dtype=float) / max(len(H) - 1, 1))
    return np.where(scales > 0, scales, 1).astype(np.float32)


def _clusters(H: NDArray[np.float32], scales: NDArray[np.float32], pool: Pool) -> NDArray[np.int64]:
    """Label cells by their largest factor, then let neighbours vote, all at once so that order does not matter."""
    voters = H[:: -(-len(H) // _MOST_VOTERS)]
    graph = nearest(voters, H, k=_VOTERS, pool=pool).graph(len(voters))
    return vote(graph, (voters / scales).argmax(axis=1))[0]


def fit_quantiles(reference: NDArray[np.float32], pool: Pool) -> QuantileAlignment:
    """Describe the reference batch."""
    k, scales = reference.shape[1], factor_scales(reference)
    quantiles = np.full((k, len(_QUANTILES), k), np.nan, np.float32)
    for cluster, rows in group_chunks(_clusters(reference, scales, pool), len(reference)):
        if len(rows) >= _LEAST_CELLS:
            quantiles[cluster] = np.quantile(reference[rows], _QUANTILES, axis=0)
    return QuantileAlignment(quantiles, scales)


def align_quantiles(
    H: NDArray[np.float32],
    batches: NDArray[np.int32],
    alignment: QuantileAlignment,
    pool: Pool,
    *,
    reference: int | None,
) -> NDArray[np.float32]:
    """Return the embedding, and warn if many cells were in clusters too small to correct.

    Without a `reference` among them the batches are queries. They may hold one cell type, so they are clustered on the
    reference's scales and not on their own.
    """
    embedding, uncorrected = H.copy(), 0
    for batch, rows in group_chunks(batches, len(batches)):
        if batch == reference:
            continue
        scales = alignment.scales if reference is None else factor_scales(H[rows])
        for cluster, members in group_chunks(_clusters(H[rows], scales, pool), len(rows)):
            targets, cells = alignment.quantiles[cluster], rows[members]
            if len(cells) < _LEAST_CELLS or np.isnan(targets).any():
                uncorrected += len(cells)
                continue
            own = np.quantile(H[cells], _QUANTILES, axis=0)
            for factor in range(H.shape[1]):
                # Tied quantiles, as at zero, map to the mean of their counterparts.
                levels, tie = np.unique(own[:, factor], return_inverse=True)
                means = np.bincount(tie, targets[:, factor]) / np.bincount(tie)
                embedding[cells, factor] = np.interp(H[cells, factor], levels, means)
    if uncorrected > 0.01 * len(H):
        warn(
            f"{uncorrected} of {len(H)} cells are uncorrected, since their cluster has under {_LEAST_CELLS} cells "
            "in their batch or in the reference. Centroid alignment corrects every cell."
        )
    return embedding
