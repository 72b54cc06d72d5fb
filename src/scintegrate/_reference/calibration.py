"""The reference tests itself: its batches are held out in turn, and confidence is set to what they bear out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from .classifier import Classifier, Trainer
from .expression import csr_rows, times
from .groups import find_groups
from .settings import SETTINGS

_MOST_TESTED = 4000


class _HeldOut(NamedTuple):
    logged: sparse.csr_array
    logits: NDArray
    labels: NDArray


def pooled_chances(own: NDArray, of_group: NDArray, sharpness: float) -> NDArray:
    """Return the labels' chances, from a cell's own and its group's."""
    chances = (own + SETTINGS.group_share * (of_group - own)).clip(0) ** sharpness
    return chances / chances.sum(axis=1, keepdims=True)


def fit_calibrated(
    logged: sparse.csr_array, labels: NDArray, batches: NDArray, rng: np.random.Generator
) -> tuple[Classifier, float]:
    """Return a classifier of labels numbered from 0 without gaps, and the sharpness for `pooled_chances`."""
    trainer, tests = Trainer(logged, labels, rng), []
    for held in _folds(batches, rng):
        known = np.unique(labels[~held])
        if len(known) > 1 and len(cells := rng.permutation(np.flatnonzero(held & np.isin(labels, known)))):
            fold, own = trainer.fit(np.flatnonzero(~held)), logged[cells := cells[:_MOST_TESTED]]
            tests.append(_HeldOut(own, fold.logits(fold.coordinates(own)), np.searchsorted(known, labels[cells])))
    classifier = trainer.fit(np.arange(len(labels)))
    if not tests:
        return classifier, 1.0

    def best(loss: object, bounds: tuple[float, float]) -> float:
        return float(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.01}).x)

    factor = best(lambda x: sum(_brier(softmax(x * test.logits, axis=1), test.labels) for test in tests), (0.25, 2))
    pairs = []
    for test in tests:
        groups, average = find_groups(test.logged, classifier.mean, rng)
        means = average @ (chances := softmax(factor * test.logits, axis=1))
        memberships = groups.memberships(times(csr_rows(test.logged), groups.axes))
        pairs.append((chances, memberships @ (groups.pooling(means) @ means), test.labels))
    sharpness = best(
        lambda x: sum(_brier(pooled_chances(own, group, x), truth) for own, group, truth in pairs), (0.5, 2)
    )
    return classifier.sharpened(factor), SETTINGS.caution * sharpness


def _folds(batches: NDArray, rng: np.random.Generator) -> list[NDArray[np.bool_]]:
    """Return masks of whole batches, which are as new to the rest as a query is. One batch is split by cell."""
    sizes = np.bincount(batches)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))[batches]
    folds = (ranks if sizes.max() < 0.9 * len(batches) else rng.permutation(len(batches))) % SETTINGS.folds
    return [folds == fold for fold in np.unique(folds)]


def _brier(chances: NDArray, labels: NDArray) -> float:
    """Return the Brier score less its constant. Unlike the likelihood, a few wrong labels do not rule it."""
    return float((chances**2).sum(dtype=float) - 2 * chances[np.arange(len(labels)), labels].sum(dtype=float))
