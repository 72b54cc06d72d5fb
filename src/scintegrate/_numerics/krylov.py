"""The leading eigenvectors of a large symmetric matrix, from its products with a few dozen vectors at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_MOST_STEPS = 16
_LEAST_EIGENVALUE = 1e-4  # of a Gram matrix, against its largest: below it, float32 loses the direction


def leading_eigenvectors(times: Callable[[NDArray], NDArray], start: NDArray, count: int, tol: float = 1e-2) -> NDArray:
    """Return `count` eigenvectors of a positive semi-definite matrix by block Lanczos, from the block `start`.

    It stops when a step raises no eigenvalue by more than `tol` of itself. Eigenvalues that lie closer than that, as
    those of noise do, get vectors that are mixtures of theirs.
    """
    size, width = start.shape
    if size < (most := _MOST_STEPS * width):  # the whole matrix takes no more products than the iteration might
        parts = [times(columns) for columns in np.array_split(np.eye(size), -(-size // width), axis=1)]
        return np.linalg.eigh(np.hstack(parts).astype(float))[1][:, -count:]
    basis, projected = np.empty((most, size), np.float32), np.zeros((most, most))
    block, previous = start, np.zeros(count)
    for step in range(_MOST_STEPS):
        done, end = step * width, (step + 1) * width
        for _ in range(2):  # once would leave rounding errors as large as a small remainder
            block = _orthonormal(block - basis[:done].T @ (basis[:done] @ block))
        basis[done:end] = block.T
        block = times(block)
        projected[:end, done:end] = basis[:end] @ block
        values, vectors = np.linalg.eigh(projected[:end, :end], "U")
        if end < count:
            continue
        if (values[-count:] - previous <= tol * values[-count:] + 1e-7 * values[-1]).all():
            break
        previous = values[-count:]
    return basis[:end].T @ vectors[:, -count:].astype(np.float32)


def _orthonormal(block: NDArray) -> NDArray:
    """Return a basis of the columns: where possible from their Gram matrix, which is ten times as fast as QR."""
    gram = (block.T @ block).astype(float)
    lengths = np.sqrt(gram.diagonal()).clip(1e-30)
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    if values[0] <= _LEAST_EIGENVALUE * values[-1]:
        return np.linalg.qr(block)[0]
    return block @ (vectors / lengths[:, None] / np.sqrt(values)).astype(block.dtype)
