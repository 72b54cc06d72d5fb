"""How strongly each landmark of other batches anchors each of one batch's own."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.jit import kernel


@kernel
def lift(places: NDArray, cores: NDArray, trust: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return a batch's landmarks in the forms that products need.

    The first two hold places and cores with two more axes, so that one batch's first times another's second gives
    their squared distances, plus a little that keeps rounding from making any negative. The third is the places and a
    one, times their trust.
    """
    n, k = places.shape
    left, right = np.ones((2, n, k + 2), np.float32), np.ones((2, k + 2, n), np.float32)
    trusted = np.empty((n, k + 1), np.float32)
    for i in range(n):
        for kind in range(2):
            point, square = cores[i] if kind else places[i], np.float32(0)
            for axis in range(k):
                left[kind, i, axis], right[kind, axis, i] = point[axis], -2 * point[axis]
                square += point[axis] ** 2
            left[kind, i, k + 1], right[kind, k, i] = square, square + 1e-5
        for axis in range(k + 1):
            trusted[i, axis] = left[0, i, axis] * trust[i]
    return left, right, trusted


@kernel
def _falling(x: np.float32) -> np.float32:
    # exp(-x) as (1 - x / 256)^256, which unlike the C library's vectorises. The cap keeps off slow denormal numbers.
    y = np.float32(1) - min(x, np.float32(24)) / np.float32(256)
    for _ in range(8):
        y *= y
    return y


@kernel
def weigh_anchors(
    distance: NDArray, ratio: NDArray, bounds: NDArray, shared_ratio: float, width: float, softness: float, rigid: bool
) -> None:
    """Turn squared distances (partners' landmarks x own) into weights, in place. `bounds` separates the partners.

    A pair's weight is a softmax over one partner's landmarks, and falls as far as that landmark has a nearer one here.
    `ratio` starts as the distances of the cores, and is divided by their means. Rigid rounds favour the pairs with the
    best ratio, however bad that is. Later ones drop every pair that is not clearly shared.
    """
    n, best = distance.shape[1], np.int32(2**31 - 1)
    # Numbers that are not negative order as their bits do, and a minimum of integers vectorises.
    distance_bits, ratio_bits = distance.view(np.int32), ratio.view(np.int32)
    for partner in range(len(bounds) - 1):
        rows = range(bounds[partner], bounds[partner + 1])
        least, usual, total = np.full(n, np.inf, np.float32), np.zeros(n, np.float32), np.zeros(n, np.float32)
        for j in rows:
            for i in range(n):
                least[i] = min(least[i], distance[j, i])
                usual[i] += ratio[j, i] / np.float32(len(rows))
        for j in rows:
            their_least, their_usual = distance_bits[j, 0], np.float32(1e-12)
            for i in range(n):
                their_least = min(their_least, distance_bits[j, i])
                their_usual += ratio[j, i] / np.float32(n)
            nearest = np.int32(their_least).view(np.float32)
            for i in range(n):
                closeness = _falling((distance[j, i] - least[i]) / np.float32(width))
                total[i] += closeness
                distance[j, i] = closeness * _falling((distance[j, i] - nearest) / np.float32(width))
            for i in range(n):
                ratio[j, i] *= np.float32(2) / (usual[i] + their_usual)
            for i in range(n * rigid):
                best = min(best, ratio_bits[j, i])
        for j in rows:
            for i in range(n):
                distance[j, i] *= np.float32(rigid or ratio[j, i] < shared_ratio) / total[i]
    best_ratio = np.int32(best).view(np.float32)
    for j in range(len(distance) * rigid):
        for i in range(n):
            distance[j, i] *= _falling((ratio[j, i] - best_ratio) / np.float32(softness))
