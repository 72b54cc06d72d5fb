"""The default flavor's way from factorised cells to an aligned embedding."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.threads import Pool
from ..design import Conditions, Design
from ..preprocess.assays import bridging_genes, widely_measured
from ..stages import Factorised
from .anchors import Anchors, JoinRules, apply_anchors, as_reference, find_anchors
from .axes import corrected_axes, try_alignment
from .bridge import bridge_assays
from .coordinates import Coordinates, apply_coordinates, even_rows, fit_coordinates
from .distorted import TrialPopulations
from .gene_weights import weigh_genes
from .labels import discriminant_axes
from .parameters import Parameters
from .placement import Placement, project_sample
from .projector import Projector
from .sample import draw_cells
from .shifts import estimate_shifts


@dataclass(frozen=True)
class AnchoredAlignment:
    """An embedding as data: unit rows of E go onto `bases`, into `coordinates`, and along the shifts of `anchors`."""

    bases: NDArray[np.float32]
    """Assays x genes x axes."""
    gene_weights: NDArray[np.float32]
    """What multiplies each gene of E, before a row is scaled to unit length."""
    baseline: NDArray[np.float32]
    """What the axes leave of the mean unit row."""
    coordinates: Coordinates
    anchors: Anchors
    groups: NDArray[np.intp]
    """A number for each batch. Batches with different numbers were not joined, directly or through others."""
    parameters: Parameters
    conditions: Conditions | None = None
    """Those that were kept, for the batches of the first fit."""

    @property
    def frame(self) -> NDArray:
        """What two alignments share if their embeddings can be compared."""
        return self.bases

    @property
    def span(self) -> tuple[NDArray, NDArray]:
        """For one assay, columns that span the unit rows of E that the axes express, and the mean row on those."""
        basis = np.column_stack([self.bases[0], self.baseline]) / self.gene_weights.clip(1e-30)[:, None]
        centre = np.append(self.coordinates.centres[0], 1)
        return basis, centre * np.linalg.norm((basis @ centre) * self.gene_weights) / np.linalg.norm(basis @ centre)

    def place(
        self, new: Factorised, counterparts: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], "AnchoredAlignment"]:
        """Return new cells' H and embedding, and this alignment with their batches appended.

        `counterparts` has a known batch of each new one's assay. Cells that were fitted also align with each other.
        """
        data, parameters = new.data, self.parameters
        projector = Projector(self.bases, data.assays, parameters.coverage_ridge, self.gene_weights, self.baseline)
        coordinates, reference = self.coordinates.for_batches(counterparts), as_reference(self.anchors, parameters, rng)
        if len(self.bases) == 1:
            projector = weigh_genes(new, projector, coordinates, reference, parameters)
        rows, points = project_sample(new, projector, parameters)
        apply_coordinates(points, batches := data.batches[rows], coordinates, data.pool)
        anchors = find_anchors(points, batches, parameters, rng, data.pool, reference, together=new.fitted)
        H, embedding = new.collect(Placement(projector, coordinates, anchors, parameters.cell_width))
        coordinates = self.coordinates.for_batches(np.append(np.arange(len(self.groups)), counterparts))
        groups = np.append(self.groups, np.full(len(counterparts), np.bincount(self.groups).argmax()))
        anchors = self.anchors.followed_by(anchors)
        return H, embedding, replace(self, coordinates=coordinates, anchors=anchors, groups=groups)


def embed(
    fit: Factorised, design: Design, parameters: Parameters
) -> tuple[NDArray[np.float32], NDArray[np.float32], AnchoredAlignment]:
    """Return H, the aligned embedding, and what places new cells in it."""
    data, pool = fit.data, fit.data.pool
    # A query has only its anchors to guard it. Here the genes say what may be joined, and the noise how far.
    # The genes cannot compare assays, so those keep the guard against sliding.
    fitting = replace(parameters, enough_diversity=0, sliding=parameters.sliding if data.assays.any() else np.inf)
    found = _find_axes(fit, design, fitting)
    projector = Projector(found.bases, data.assays, parameters.coverage_ridge, found.gene_weights, found.baseline)
    rows, points = project_sample(fit, projector, parameters, None if design.labels is None else found.cells)
    batches, labels = data.batches[rows], None if design.labels is None else design.labels[rows]
    even = np.searchsorted(rows, even_rows(data.batches, data.assays, parameters))
    coordinates = fit_coordinates(points[even], batches[even], data.assays, parameters)
    if labels is not None:
        own, full = np.searchsorted(rows, found.cells), replace(design, strength=1)
        trial, rules = points[own], JoinRules(found.comparable, labels[own])
        anchors = _align(trial, batches[own], coordinates, rules, found.populations, full, fitting, pool)
        apply_anchors(trial, batches[own], anchors, fitting, pool)
        axes = discriminant_axes(trial, labels[own], parameters.label_stretch)
        coordinates = fit_coordinates(points[even], batches[even], data.assays, parameters, axes)
    rules = JoinRules(found.comparable, labels)
    anchors = _align(points, batches, coordinates, rules, found.populations, design, fitting, pool)
    del points
    H, embedding = fit.collect(Placement(projector, coordinates, anchors, parameters.cell_width))
    data.release()
    alignment = AnchoredAlignment(
        found.bases,
        found.gene_weights,
        found.baseline,
        coordinates,
        anchors,
        rules.groups,
        parameters,
        design.conditions,
    )
    return H, embedding, alignment


def _align(
    points: NDArray[np.float32],
    batches: NDArray,
    coordinates: Coordinates,
    evidence: JoinRules,
    populations: TrialPopulations | None,
    design: Design,
    parameters: Parameters,
    pool: Pool,
) -> Anchors:
    """Replace projections by coordinates, and return the anchors that align those."""
    apply_coordinates(points, batches, coordinates, pool)
    starts = None if populations is None else populations.starts(coordinates, evidence.groups, parameters)
    rng = np.random.default_rng(0)
    anchors = find_anchors(points, batches, parameters, rng, pool, evidence=evidence, starts=starts)
    return estimate_shifts(points, batches, anchors, evidence, design, parameters, pool)


@dataclass(frozen=True)
class _Axes:
    """The first three are as in `AnchoredAlignment`. A trial on `cells` gave the rest."""

    bases: NDArray[np.float32]
    gene_weights: NDArray[np.float32]
    baseline: NDArray[np.float32]
    cells: NDArray[np.int64]
    comparable: NDArray[np.bool_]
    populations: TrialPopulations | None = None


def _find_axes(fit: Factorised, design: Design, parameters: Parameters) -> _Axes:
    data, W = fit.data, fit.rescaling.of_loadings(fit.factors.W)
    sample = draw_cells(data.cells, fit.problem, data.batches, design.labels, parameters.sample_size, data.pool)
    comparable = np.ones((len(data.assays),) * 2, bool)
    for assay in np.unique(data.assays):
        own = np.flatnonzero(data.assays == assay)
        if len(own) == 1 and data.assays.any():
            continue
        measured, scale = data.measured[own], data.scale[own].max(axis=0)
        # Factors need all genes on one scale. Distances are better halfway back, where precise genes count more.
        first = np.sqrt(scale / scale.max()) * widely_measured(
            measured, fit.problem.n_cells[own], parameters.placing_share
        )
        part = sample.of_batches(own)
        part, roots = part.weighted(first), part.square_roots(scale, parameters.scale_offset)
        trial = try_alignment(part, roots, measured, W * first[:, None], design.labels, parameters)
        comparable[np.ix_(own, own)] = trial.evidence.comparable
    if data.assays.any():
        bases = bridge_assays(fit, bridging_genes(data.measured, data.assays), parameters)
        return _Axes(bases, np.ones(len(W), np.float32), np.zeros(len(W), np.float32), sample.cells, comparable)
    weights, axes, mean, populations = corrected_axes(part, trial, measured, design, parameters)
    axes *= (first > 0)[:, None]
    baseline = mean - axes @ (mean @ axes)
    return _Axes(axes[None], (weights * first).astype(np.float32), baseline, part.cells, comparable, populations)
