"""The published similarity, and the greedy maximisation of the published objective."""

import numpy as np
from scipy.linalg import lapack

from .._numerics.jit import kernel
from .._numerics.neighbors import unit_rows
from .._numerics.threads import Pool
from .tuning import TUNING

_STARTS_PER_TASK = 256


def diffusion_similarity(x: np.ndarray) -> np.ndarray:
    """Return (D + 0.5 I - A)^-1 on the stronger half of the cosine graph, without its diagonal and lowest 30%."""
    # In place and in double precision: this is the flavor's largest array, and its entries differ only slightly.
    directions = unit_rows(x.astype(np.float64))
    matrix = directions @ directions.T
    np.fill_diagonal(matrix, 1)
    lowest = matrix.min()
    matrix -= lowest
    matrix /= max(1 - lowest, 1e-12)
    if len(x) >= 4:
        matrix[matrix < np.median(matrix)] = 0
    np.fill_diagonal(matrix, 0)
    degrees = matrix.sum(axis=1)
    matrix *= -1
    np.fill_diagonal(matrix, degrees + TUNING.decay)
    factor, _ = lapack.dpotrf(matrix.T, overwrite_a=True)
    matrix = lapack.dpotri(factor, overwrite_c=True)[0].T
    matrix += matrix.T
    np.fill_diagonal(matrix, 0)
    matrix /= matrix.max() or 1
    matrix[matrix < np.quantile(matrix, TUNING.weakest_share)] = 0
    return matrix


def greedy_matching(
    first: np.ndarray, second: np.ndarray, n_known: int, n_starts: int, rng: np.random.Generator, pool: Pool
) -> np.ndarray:
    """Maximise the sum over matched pairs (i, l), (j, k) of sqrt(first[i, j] second[l, k]).

    The first `n_known` items of the two sides are matched already. The greedy is run from `n_starts` first edges, or
    from all where there are no more. Returns the best run's pairs, numbered from the first item that was not known.
    """
    a, b = (np.sqrt(similarity[n_known:]).astype(np.float32) for similarity in (first, second))
    gains = a[:, :n_known] @ b[:, :n_known].T
    a, b = np.ascontiguousarray(a[:, n_known:]), np.ascontiguousarray(b[:, n_known:])
    starts = rng.permutation(gains.size)[:n_starts]
    tasks = np.array_split(starts, -(-len(starts) // _STARTS_PER_TASK))
    return max(pool.map(lambda task: _best_run(a, b, gains, task), tasks), key=lambda run: run[0])[1]


@kernel
def _best_run(a: np.ndarray, b: np.ndarray, known_gains: np.ndarray, starts: np.ndarray) -> tuple[float, np.ndarray]:
    m, n = known_gains.shape
    gains, update = np.empty_like(known_gains), np.empty(n, np.float32)
    # Non-negative floats order as their bits do, and a maximum of integers vectorises.
    bits = gains.view(np.int32)
    pairs = np.empty((min(m, n), 2), np.int64)
    best_value, best_pairs = -1.0, pairs.copy()
    for start in starts:
        gains[:] = known_gains
        rows, columns = np.arange(m), np.arange(n)
        row, column, value = start // n, start % n, 0.0
        for step in range(len(pairs)):
            i, k = rows[row], columns[column]
            pairs[step, 0], pairs[step, 1] = i, k
            value += gains[i, column]
            # The last free row and column take the places of those just used, so the table stays compact.
            free_rows, free_columns = m - step - 1, n - step - 1
            rows[row], columns[column] = rows[free_rows], columns[free_columns]
            for place in range(free_columns):
                update[place] = b[k, columns[place]]
            top = np.int32(-1)
            for place in range(free_rows):
                line, weight = gains[rows[place]], a[i, rows[place]]
                line[column] = line[free_columns]
                for other in range(free_columns):
                    line[other] += weight * update[other]
                line_bits, line_top = bits[rows[place]], np.int32(-1)
                for other in range(free_columns):
                    line_top = max(line_top, line_bits[other])
                if line_top > top:
                    top, row = line_top, place
            if free_rows and free_columns:
                column = np.argmax(bits[rows[row], :free_columns])
        if value > best_value:
            best_value, best_pairs = value, pairs.copy()
    return best_value, best_pairs
