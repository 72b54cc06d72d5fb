"""Many small non-negative least-squares problems that share one Gram matrix."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.jit import kernel
from ..._numerics.simd import dot, load, multiply_add, positive_part, store

_LANES = 64


@kernel
def solve_rows(
    gram: NDArray[np.float32], cross: NDArray[np.float32], x: NDArray[np.float32], max_sweeps: int, tol: float
) -> None:
    """Lower `x G x' - 2 x c'` over non-negative `x`, in place, for each row `x` of `x` and `c` of `cross`.

    Coordinate descent from the present `x`, with 64 rows in the vector lanes, until a sweep gains less than `tol` of
    what those rows explain. Columns beyond the size of `gram` are left alone, and so is a column with no curvature:
    that keeps an unused factor able to return.
    """
    k = gram.shape[0]
    inverse = np.empty(k, np.float32)
    coupling = np.empty((k, k), np.float32)
    for j in range(k):
        inverse[j] = 1 / gram[j, j] if gram[j, j] > 1e-30 else 0
        for other in range(k):
            coupling[j, other] = -gram[j, other] * inverse[j]
        coupling[j, j] = 0 if inverse[j] else 1

    lanes = np.empty((k, _LANES), np.float32)
    targets = np.empty((k, _LANES), np.float32)
    for start in range(0, len(x), _LANES):
        used = min(_LANES, len(x) - start)
        for lane in range(_LANES):
            if lane < used:
                solution, right_side = x[start + lane], cross[start + lane]
                for j in range(k):
                    lanes[j, lane] = solution[j]
                    targets[j, lane] = right_side[j] * inverse[j]
            else:
                for j in range(k):
                    lanes[j, lane] = targets[j, lane] = 0

        for _ in range(max_sweeps):
            gain = explained = 0.0
            for j in range(k):
                new = load(targets, j * _LANES, _LANES)
                for other in range(k):
                    new = multiply_add(coupling[j, other], load(lanes, other * _LANES, _LANES), new)
                new = positive_part(new)
                explained += gram[j, j] * dot(new, load(targets, j * _LANES, _LANES))
                old = load(lanes, j * _LANES, _LANES)
                store(lanes, j * _LANES, new)
                step = multiply_add(-1, old, new)
                gain += gram[j, j] * dot(step, step)
            if gain <= tol * explained:
                break

        for lane in range(used):
            solution = x[start + lane]
            for j in range(k):
                solution[j] = lanes[j, lane]
