"""Cells into the embedding. The caller aligns a sample, and every cell is then moved wherever its block is held."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import take_rows
from ..solve.problem import Block, Job, Problem
from ..stages import Factorised
from .anchors import Anchors
from .coordinates import Coordinates, even_rows
from .parameters import Parameters
from .projector import Projector


@dataclass(frozen=True)
class Placement:
    """Gives a loaded block's cells their aligned coordinates."""

    projector: Projector
    coordinates: Coordinates
    anchors: Anchors
    cell_width: float

    def __call__(self, problem: Problem, block: Block, parts: Sequence) -> NDArray[np.float32]:
        points = self.coordinates.of(self.projector.project(problem, block, parts), block.batch)
        return self.anchors.move(points, block.batch, self.cell_width)


@dataclass(frozen=True)
class _ProjectSome(Job):
    """Returns a block's cells that are among the ascending `rows`, as places in those, and their projections."""

    projector: Projector
    rows: NDArray[np.intp]

    def __call__(self, block: Block) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        places = np.searchsorted(self.rows, cells := block.cells).clip(max=len(self.rows) - 1)
        chosen, parts, done = self.rows[places] == cells, [], 0
        for place, (indptr, genes, values) in block.load():
            own = np.flatnonzero(chosen[place])
            parts.append((slice(done, done := done + len(own)), take_rows(indptr, genes, values, own)))
        return places[chosen], self.projector.project(self.problem, block, parts)


def project_sample(
    fit: Factorised, projector: Projector, parameters: Parameters, needed: NDArray | None = None
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return ascending rows and their projections: enough of each batch to align it, `even_rows`, and those needed."""
    batches = fit.data.batches
    shares = (parameters.cells_for_landmarks / np.bincount(batches)).astype(np.float32)
    chosen = np.random.default_rng(0).random(len(batches), np.float32) < shares[batches]
    chosen[even_rows(batches, fit.data.assays, parameters)] = True
    if needed is not None:
        chosen[needed] = True
    rows = np.flatnonzero(chosen)
    points = np.empty((len(rows), projector.bases.shape[2]), np.float32)
    for places, projected in fit.data.cells.map(_ProjectSome(fit.problem, None, projector, rows)):
        points[places] = projected
    return rows, points
