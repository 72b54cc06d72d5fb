"""Joining a query's unknown groups into populations, and naming the genes that set each apart."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .profiles import ProfileComparison

_GENES_NAMED, _LEAST_LOG_FOLD = 8, np.log(2)
_JOINED_BELOW = 0.35  # in cosine distance, between the ways in which groups depart from the reference


class Population(NamedTuple):
    """Unknown cells that are alike: their nearest label, and the genes that are most above and below that label's."""

    nearest: int
    higher: NDArray[np.intp]
    lower: NDArray[np.intp]


def describe_unknown(
    comparison: ProfileComparison, novelty: NDArray, chances: NDArray, sizes: NDArray, genes: NDArray
) -> tuple[NDArray[np.int32], list[Population]]:
    """Return each group's population, or -1 if it is known, and the populations. `genes` are the comparison's."""
    from scipy.cluster.hierarchy import fclusterdata

    numbers, new = np.full(len(novelty), -1, np.int32), np.flatnonzero(novelty > 1)
    numbers[new] = 0
    if len(new) > 1:
        departures = np.log1p(comparison.means[new]) - comparison.levels.mean(axis=0)
        # Cubed, so that the few large differences count, and not the many small ones of a batch.
        numbers[new] = fclusterdata(departures**3 + 1e-6, _JOINED_BELOW, "distance", "cosine", method="average") - 1
    populations = []
    for number in range(numbers.max() + 1):
        weights = sizes * (numbers == number) / sizes[numbers == number].sum()
        label = int((weights @ chances).argmax())
        folds = np.log1p(weights @ comparison.means) - comparison.levels[label]
        ends = (np.argsort(-sign * folds, kind="stable")[:_GENES_NAMED] for sign in (1, -1))
        higher, lower = (
            genes[end[sign * folds[end] > _LEAST_LOG_FOLD]] for end, sign in zip(ends, (1, -1), strict=True)
        )
        populations.append(Population(label, higher, lower))
    return numbers, populations
