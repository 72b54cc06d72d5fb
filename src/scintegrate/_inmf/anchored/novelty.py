"""Populations of a query that the reference's factors cannot express.

The embedding alone hides them, since it has no axis for what is new. Their genes show it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.jit import kernel
from ..._numerics.kmeans import averager, kmeans
from ..._numerics.neighbors import nearest
from ..._numerics.threads import Pool
from ..solve.problem import Block, Cells, Job, Problem
from ..solve.steps import squared_norms

_MOST_GROUPS, _CELLS_OF_A_GROUP, _CELLS_FOR_GROUPS, _LEAST_CELLS = 100, 20, 20_000, 5
_LEAST_RESIDUAL, _LEAST_RATIO = 0.06, 0.85


@kernel
def _add_rows(
    indptr: NDArray, genes: NDArray, values: NDArray, weights: NDArray, groups: NDArray, sums: NDArray
) -> None:
    for cell in range(len(groups)):
        for position in range(indptr[cell], indptr[cell + 1]):
            sums[groups[cell], genes[position]] += weights[cell] * values[position]


@dataclass(frozen=True)
class _GroupSums(Job):
    """Adds up each group's unit-length rows of E."""

    groups: NDArray[np.uint8]
    seen: NDArray[np.bool_]

    def __call__(self, block: Block) -> tuple[NDArray]:
        gain, groups = self.problem.gain[block.batch] * self.seen, self.groups[block.cells]
        sums = np.zeros((_MOST_GROUPS, len(gain)), np.float32)
        for place, (indptr, genes, values) in block.load():
            lengths = np.sqrt(squared_norms(indptr, genes, values, gain))
            _add_rows(indptr, genes, values, 1 / np.where(lengths > 0, lengths, np.inf), groups[place], sums)
        return (sums * gain,)


def find_novelty(
    cells: Cells,
    problem: Problem,
    embedding: NDArray,
    basis: NDArray,
    centre: NDArray,
    rng: np.random.Generator,
    pool: Pool,
) -> NDArray[np.float32]:
    """Return a score for each cell that exceeds 1 where its population is new.

    The mean of a small group of like cells is free of most noise. The group is new if what the basis leaves of that
    mean, less what it leaves of the whole query, is large: in itself, beside the other groups', and beside what the
    basis says sets the group apart from the reference's `centre`.
    """
    points = embedding[rng.permutation(len(embedding))[:_CELLS_FOR_GROUPS]]
    count = int(np.clip(len(points) // _CELLS_OF_A_GROUP, 1, _MOST_GROUPS))
    groups = nearest(averager(kmeans(points, count, rng)) @ points, embedding, k=1, pool=pool).indices[:, 0]
    placing = basis.any(axis=1)
    seen = np.asarray(placing & problem.measured.all(axis=0))
    totals = np.zeros((_MOST_GROUPS, len(seen)))
    for _, (part,) in cells.sum(_GroupSums(problem, None, groups.astype(np.uint8), seen)):
        totals += part
    sizes = np.bincount(groups)
    means, basis = totals[: len(sizes), seen] / sizes.clip(1)[:, None], basis[seen].astype(float)

    fitted = means @ np.linalg.pinv(basis, 1e-6).T @ basis.T
    residuals = means - fitted
    common = np.median(residuals[sizes > 0], axis=0)
    residuals -= np.outer((residuals @ common / max(common @ common, 1e-30)).clip(0, 3), common)
    noise = (1 - (means**2).sum(axis=1)) / (sizes - 1).clip(1)
    residual = ((residuals**2).sum(axis=1) - noise).clip(0) * (sizes >= _LEAST_CELLS)
    distinct = ((fitted - basis @ centre * np.sqrt(placing.sum() / max(int(seen.sum()), 1))) ** 2).sum(axis=1)
    floor = max(_LEAST_RESIDUAL, 2 * float(np.median(residual[groups])))
    return (residual / np.maximum(_LEAST_RATIO * distinct, floor)).astype(np.float32)[groups]
