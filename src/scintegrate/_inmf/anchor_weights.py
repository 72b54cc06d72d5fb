"""How strongly each landmark of other batches anchors each of one batch's own."""

import numpy as np
from numpy.typing import NDArray

from .._numerics.jit import kernel

# Squared distances, where the median cell has length 1.
_MATCH_WIDTH = np.float32(0.08)
_RIGID_SOFTNESS = np.float32(0.15)


@kernel
def _falling(x: np.float32) -> np.float32:
    # exp(-x) as (1 - x / 256)^256, which unlike the C library's vectorises. The cap keeps off slow denormal numbers.
    y = np.float32(1) - min(x, np.float32(24)) / np.float32(256)
    for _ in range(8):
        y *= y
    return y


@kernel
def weigh_anchors(distance: NDArray, ratio: NDArray, bounds: NDArray, shared_ratio: float, rigid: bool) -> None:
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
                closeness = _falling((distance[j, i] - least[i]) / _MATCH_WIDTH)
                total[i] += closeness
                distance[j, i] = closeness * _falling((distance[j, i] - nearest) / _MATCH_WIDTH)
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
            distance[j, i] *= _falling((ratio[j, i] - best_ratio) / _RIGID_SOFTNESS)
