"""From a finished fit to a model and an embedding."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from .._annotated.checks import check_count, check_non_negative
from .._annotated.model import Alignment, AnchoredAlignment, Model
from .._inmf.anchors import apply_anchors, find_anchors
from .._inmf.assays import bridging_genes, widely_measured
from .._inmf.bridge import bridge_assays
from .._inmf.centroid import align_centroids
from .._inmf.coordinates import apply_coordinates, fit_coordinates, within_batch_variance
from .._inmf.flavors import LIGER2
from .._inmf.problem import Factors, Problem
from .._inmf.projector import Projector, orthonormal_basis
from .._inmf.solution import Gauge, collect_cells, converted_in_place
from .._inmf.solver import Fit, iterate
from .._numerics.progress import progress_bar
from .._warnings import ConvergenceWarning, warn
from ._decode import Decoded

logger = logging.getLogger("scintegrate")
MAX_ITER, TOL, RIDGE = 100, 5e-4, 1.0


def check_stopping(max_iter: int, tol: float) -> None:
    """Refuse a stopping rule that makes no sense."""
    check_count("max_iter", max_iter)
    check_non_negative("tol", tol)


@contextmanager
def counting_iterations(decoded: Decoded, description: str) -> Iterator[Callable[[], object]]:
    """Provide what a fit calls after each pass."""
    with progress_bar(None, description, decoded.reader.progress) as bar:
        yield bar.update


def fit_to_the_end(decoded: Decoded, problem: Problem, start: Factors, max_iter: int, tol: float) -> Fit:
    """Make full passes until the stopping rule holds, and say how that went."""
    with counting_iterations(decoded, "Fitting all cells") as report:
        fit = iterate(decoded.cells, problem, start, decoded.reader.pool, max_iter=max_iter, tol=tol, report=report)
    outcome = "Converged" if fit.converged else "Stopped"
    logger.info(
        "%s after %d passes, at an objective of %.6g.",
        outcome,
        len(fit.explained),
        problem.energy.sum() - fit.explained[-1],
    )
    if not fit.converged and tol > 0:
        warn(
            f"The fit was still improving after max_iter={max_iter} passes. Raise max_iter or tol.", ConvergenceWarning
        )
    return fit


def _projector(decoded: Decoded, problem: Problem, W: NDArray, factors: Factors) -> Projector:
    assays = decoded.assays
    if not assays.any():
        placing = widely_measured(decoded.measured, problem.n_cells)
        return Projector(orthonormal_basis(W * placing[:, None])[None], assays)
    bridging = bridging_genes(decoded.measured, assays)
    return Projector(bridge_assays(decoded.cells, problem, decoded.moments, factors, assays, bridging), assays)


def finish(
    decoded: Decoded, problem: Problem, fit: Fit, gauge: Gauge, rng: np.random.Generator
) -> tuple[Model, NDArray[np.float32], NDArray[np.float32]]:
    """Return the model, H and the aligned embedding. The fit is used up."""
    batches, pool = decoded.counts.batches, decoded.reader.pool
    W = gauge.of_loadings(fit.factors.W)
    projector = None if decoded.flavor == LIGER2 else _projector(decoded, problem, W, fit.factors)
    H, embedding = collect_cells(decoded.cells, problem, fit.factors, gauge, projector, solved=True)
    decoded.reader.release()
    alignment: Alignment
    if projector is None:
        embedding, alignment = align_centroids(H, batches.codes, len(batches), RIDGE, pool)
    else:
        basis, *others = projector.bases
        noise = None if others else within_batch_variance(decoded.moments, problem, basis.any(axis=1))
        coordinates = fit_coordinates(embedding, batches.codes, decoded.assays, basis, noise, pool)
        apply_coordinates(embedding, batches.codes, coordinates, pool)
        alignment = AnchoredAlignment(projector.bases, coordinates, find_anchors(embedding, batches.codes, rng, pool))
        apply_anchors(embedding, batches.codes, alignment.anchors, pool)
    model = Model(
        flavor=decoded.flavor,
        genes=decoded.counts.genes[decoded.columns],
        batches=batches.names,
        W=W,
        V=converted_in_place(fit.factors.V, gauge.of_loadings),
        A=gauge.of_gram(fit.sums.A),
        B=converted_in_place(fit.sums.B, gauge.of_usage),
        scale=decoded.scale,
        measured=decoded.measured,
        shared=decoded.shared,
        lam=problem.lam,
        n_cells=problem.n_cells,
        energy=problem.energy,
        values=decoded.kinds.names,
        assays=decoded.assays,
        objective=problem.energy.sum() - fit.explained,
        converged=bool(fit.converged),
        alignment=alignment,
    )
    return model, H, embedding
