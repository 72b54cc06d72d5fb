"""Labelling by the embedding alone, for cells whose features cannot be compared with the reference's."""

import numpy as np
from numpy.typing import NDArray

from .._numerics.neighbors import nearest
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights, heaviest, indicator
from .labelling import Calls, chance_of_known
from .settings import SETTINGS


class EmbeddingVote:
    """Each query cell's nearest references, with their `weights`, and a `novelty` that exceeds 1 if none is like it.

    One cell's votes and its offset from its matches are mostly noise, which the mean over its own neighbours cancels.
    """

    def __init__(
        self, references: NDArray, queries: NDArray, by_factors: NDArray, k: int, pool: Pool, *, across_assays: bool
    ) -> None:
        """Take, in `by_factors`, the novelty that the fit's factors gave each cell."""
        found = nearest(references, queries, k=k, pool=pool)
        self.weights = found.graph(len(references), distance_weights(found))
        self._sampled = np.arange(0, len(queries), -(-len(queries) // SETTINGS.query_cells))
        # A small query may have few cells of each type.
        own = int(np.clip(len(queries) // SETTINGS.group_cells, 1, SETTINGS.group_cells))
        self._around = nearest(queries[self._sampled], queries, k=own, pool=pool).graph(len(self._sampled))

        matches, radius = references[found.indices[self._sampled]], np.sqrt(references.var(axis=0, dtype=float).sum())
        offsets = np.linalg.norm(self._around @ (queries[self._sampled] - matches.mean(axis=1)), axis=1)
        scatter = self._around @ np.sqrt(matches.var(axis=1).sum(axis=1))
        allowed = scatter.clip(SETTINGS.least_offset * radius, SETTINGS.most_offset * radius)
        if across_assays or own < 10:
            allowed[:] = SETTINGS.offset_across_assays * radius
        apart = offsets / allowed if radius > 0 and len(references) >= 2 * found.indices.shape[1] else 0
        self.novelty = np.hypot(apart, np.nan_to_num(by_factors)).astype(np.float32)

    def calls(self, codes: NDArray) -> Calls:
        """Return the vote on the references' codes."""
        votes = self.weights @ indicator(codes, codes.max() + 1)
        share = SETTINGS.group_share if self.weights.nnz > len(self.novelty) else 0  # one neighbour means that one
        winners, chances = heaviest((1 - share) * votes + share * self._around @ votes[self._sampled])
        if not np.ptp(codes):  # a vote without an alternative is no evidence
            chances = chances / 2
        return Calls(
            winners, chances.clip(0, 1) * chance_of_known(self.novelty), self.novelty, np.full(len(winners), -1)
        )
