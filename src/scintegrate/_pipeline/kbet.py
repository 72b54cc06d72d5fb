"""scib-metrics' kBET for each label, with two of its steps done here.

Its neighbour search compiles for minutes, and its chi-square test compiles again for every label. It takes no
arguments for either, so both are exchanged while it runs, for the calling thread alone.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError
from scipy.special import chdtrc

from .._numerics.neighbors import nearest
from .._numerics.scores import UndefinedError
from .._numerics.threads import Pool

_lock = threading.Lock()


def kbet_per_label(scib: ModuleType, graph: Any, batches: NDArray, labels: NDArray, pool: Pool) -> float:
    """Return the labels' mean share of neighbourhoods whose batches are as mixed as the label's."""
    module = sys.modules[scib.kbet_per_label.__module__]

    def search(points: NDArray, n_neighbors: int) -> Any:
        if not np.isfinite(points).all():
            raise ValueError("The diffusion map is not finite.")
        found = nearest(points, k=n_neighbors, pool=pool)
        return scib.nearest_neighbors.NeighborsResults(found.indices, found.distances)

    with (
        _lock,
        _exchanged(scib.nearest_neighbors, "pynndescent", search),
        _exchanged(module, "kbet", _chi_square_test),
        _collected(logging.getLogger(module.__name__)) as messages,
    ):
        try:
            score = scib.kbet_per_label(graph, batches, labels)
        except ArpackError as error:
            raise UndefinedError("the diffusion map of a label did not converge") from error
    if any("failed" in message for message in messages):  # which scib-metrics would score as 0
        raise UndefinedError("the diffusion map of a label failed")
    return score


def _chi_square_test(graph: Any, batches: NDArray, alpha: float) -> tuple[float, NDArray, NDArray]:
    _, codes, sizes = np.unique(batches, return_inverse=True, return_counts=True)
    n, k = graph.indices.shape
    pairs = np.arange(n)[:, None] * len(sizes) + codes[graph.indices]
    observed, expected = np.bincount(pairs.ravel(), minlength=n * len(sizes)).reshape(n, -1), k * sizes / n
    statistics = ((observed - expected) ** 2 / expected).sum(axis=1)
    p_values = chdtrc(len(sizes) - 1, statistics)
    return float(np.mean(p_values >= alpha)), statistics, p_values


@contextmanager
def _exchanged(module: ModuleType, name: str, own: Callable) -> Iterator[None]:
    original, caller = getattr(module, name), threading.get_ident()

    def choose(*arguments: Any, **options: Any) -> Any:
        return (own if threading.get_ident() == caller else original)(*arguments, **options)

    setattr(module, name, choose)
    try:
        yield
    finally:
        setattr(module, name, original)


@contextmanager
def _collected(logger: logging.Logger) -> Iterator[list[str]]:
    """Collect what kBET logs, which is the only sign of its failures, and keep it off the console."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(collect)
    try:
        yield messages
    finally:
        logger.removeFilter(collect)
        logger.setLevel(level)
