"""What a factor is: the mark of a cell type, an activity that types share, or something technical."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .association import combinations, group_means


@dataclass(frozen=True)
class KindTuning:
    """The thresholds between the kinds."""

    least_cells: int = 10
    least_share: float = 0.005
    """With fewer cells than both, nothing can be said of a factor but that it fits those."""
    top_genes: int = 10
    """A factor is mitochondrial if half of this many best genes are."""
    batch_share: float = 0.8
    """Of the cells of a factor that follows one batch, as for a private factor."""
    batch_ratio: float = 5
    """How much commoner its cells are there, so that a large batch does not claim every factor."""
    depth_share: float = 0.25
    """Of the variance of usage that depth explains among like cells: a correlation of one half."""
    diversity: float = 0.5
    """Halfway between cells that are alike in all else, and cells that are as varied as any."""
    least_remainder: float = 0.35
    """An activity displaces the other factors, which is undone up to here. Beyond, only noise is left of them."""
    label_share: float = 0.7
    """With labels: the share of a factor's cells in one type, or of those types' cells that use it, that marks them."""
    cells: int = 50_000
    """Enough for any of these shares."""


TUNING = KindTuning()


def find_kinds(
    H: NDArray[np.float32],
    members: NDArray[np.bool_],
    gram: NDArray,
    batches: NDArray,
    populations: NDArray,
    totals: NDArray | None,
    mitochondrial: NDArray[np.bool_],
    *,
    labelled: bool,
    logged: bool,
) -> NDArray:
    """Return each factor's kind. `gram` is that of the loadings, and `mitochondrial` marks each factor's best genes."""
    in_batches, in_populations = (_counts(members, groups) for groups in (batches, populations))
    rules = {
        "unused": ~members.any(axis=0),
        "outliers": members.sum(axis=0) < min(TUNING.least_cells, TUNING.least_share * len(H)),
        "mitochondrial": 2 * mitochondrial.sum(axis=0) >= max(len(mitochondrial), 1),
        "batch": _follows_a_batch(in_batches, np.bincount(batches)),
        "depth": _depth_shares(H, combinations(populations, batches), totals) >= TUNING.depth_share,
        "activity": _crosses_labels(in_populations, np.bincount(populations))
        if labelled
        else _diversity(H, members, gram, logged=logged) >= TUNING.diversity,
    }
    return np.select(list(rules.values()), list(rules), "type")


def _counts(members: NDArray[np.bool_], groups: NDArray) -> NDArray[np.int64]:
    return np.stack([np.bincount(groups[own], minlength=groups.max() + 1) for own in members.T], axis=1)


def _follows_a_batch(counts: NDArray, sizes: NDArray) -> NDArray[np.bool_]:
    most, total, size = counts.max(axis=0), counts.sum(axis=0), sizes[counts.argmax(axis=0)]
    commoner = most * (sizes.sum() - size) > TUNING.batch_ratio * (total - most + 1) * size
    return np.asarray((most >= TUNING.batch_share * total) & commoner)


def _depth_shares(H: NDArray, groups: NDArray, totals: NDArray | None) -> NDArray[np.float64]:
    """Return the share of each factor's variance that the logarithm of depth explains within groups."""
    if totals is None:
        return np.zeros(H.shape[1])
    depth = np.log1p(totals, dtype=float)[:, None]
    depth -= group_means(depth, groups)[groups]
    scale = np.square(depth).sum() * len(H) * H.var(axis=0, dtype=float)
    return np.asarray((depth[:, 0] @ H) ** 2 / scale.clip(1e-12))


def _crosses_labels(counts: NDArray, sizes: NDArray) -> NDArray[np.bool_]:
    """Tell whether a factor's cells are a part of several types, and not the whole of a lineage."""
    total = counts.sum(axis=0).clip(1)
    coverage = (counts**2 / sizes.clip(1)[:, None]).sum(axis=0) / total
    return np.asarray(np.maximum(counts.max(axis=0) / total, coverage) < TUNING.label_share)


def _diversity(H: NDArray, members: NDArray[np.bool_], gram: NDArray, *, logged: bool) -> NDArray[np.float64]:
    """Return how much each factor's cells vary in what the other factors fit, relative to all cells."""
    overall, ratios = np.atleast_2d(np.cov(H.T, bias=True)) * gram, np.zeros(H.shape[1])
    for factor in np.flatnonzero(members.any(axis=0)):
        others = np.arange(H.shape[1]) != factor
        own = np.atleast_2d(np.cov(H[members[:, factor]].T, bias=True)) * gram
        ratios[factor] = others @ own @ others / max(others @ overall @ others, 1e-30)
        if not logged:  # logarithms hardly displace each other
            left, usual = (
                np.sum((part * others) @ gram * (part * others)) / len(part) for part in (H[members[:, factor]], H)
            )
            ratios[factor] /= np.clip(left / max(usual, 1e-30), TUNING.least_remainder, 1)
    return ratios
