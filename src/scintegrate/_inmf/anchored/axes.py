"""The axes of one assay: the principal axes of its cells, once what is a batch effect has been set aside."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.krylov import leading_eigenvectors
from ..design import Conditions, Design, share_beyond_chance
from .anchors import JoinRules, apply_anchors, find_anchors
from .comparable import comparable_batches
from .coordinates import fit_coordinates
from .distorted import TrialPopulations
from .gene_effects import GeneEffects, fit_gene_effects
from .labels import judge_batches
from .parameters import Parameters
from .populations import find_centres, landmark_weights
from .sample import UnitRowSample

_PRIOR_SAMPLES = 4  # a usual weight of the prior in a moderated test of genes
_TOL = 1e-5  # so fine that the factors which the iteration starts from leave next to nothing of their seed


def principal_axes(sample: UnitRowSample, offsets: NDArray, start: NDArray) -> NDArray[np.float32]:
    """Return the leading axes of the rows less their batch's `offsets`, refined from the columns of `start`."""
    offsets = (offsets + sample.sizes @ (sample.means - offsets) / len(sample.cells)).astype(np.float32)
    # The scatter about the offsets is that within batches, plus that of what the offsets leave of the batches' means.
    left, means = (
        np.sqrt(sample.sizes, dtype=np.float32)[:, None] * each for each in (sample.means - offsets, sample.means)
    )

    def times(block: NDArray) -> NDArray:
        return sample.gram_times(block) - means.T @ (means @ block) + left.T @ (left @ block)

    axes = leading_eigenvectors(times, start, start.shape[1], _TOL)[:, ::-1]
    # An eigenvector's sign is arbitrary, and rounding must not flip it.
    return (axes * np.where(np.sum(axes**3, axis=0) < 0, -1, 1)).astype(np.float32)


@dataclass(frozen=True)
class Trial:
    """What a first alignment shows: which batches may be joined, and what they do to each gene."""

    evidence: JoinRules
    effects: GeneEffects
    axes: NDArray[np.float32]
    membership: NDArray[np.float32]


def _trial_coordinates(
    sample: UnitRowSample, measured: NDArray[np.bool_], start: NDArray, parameters: Parameters
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the axes within batches, and the cells on them, with the batches' genes brought halfway to one level.

    A strong effect, as of an unlike protocol, turns the differences between types, which no shift undoes. But whole
    batches also differ in their types, so dividing by the full ratios would hide markers.
    """
    wholes = fit_gene_effects(sample, np.ones((len(sample.cells), 1), np.float32), measured, None, parameters)
    sample = sample.weighted(wholes.ratios**-0.5)
    points = sample.project(axes := principal_axes(sample, sample.means, start))
    return axes, fit_coordinates(points, sample.batches, np.zeros(len(measured), int), parameters).of(points, 0)


def try_alignment(
    sample: UnitRowSample,
    roots: UnitRowSample,
    measured: NDArray[np.bool_],
    start: NDArray,
    labels: NDArray | None,
    parameters: Parameters,
) -> Trial:
    """Align the sample on its axes within batches, which ignore what only tells batches apart, and judge the result."""
    axes, points = _trial_coordinates(sample, measured, start, parameters)
    # Further rigid rounds would fit a distorted batch's best population ever better, and carry the others away.
    parameters = replace(parameters, rigid_rounds=min(parameters.rigid_rounds, 1))
    batches, labels = sample.batches, None if labels is None else labels[sample.cells]

    def line_up(evidence: JoinRules) -> NDArray[np.float32]:
        aligned, rng = points.copy(), np.random.default_rng(0)
        anchors = find_anchors(aligned, batches, parameters, rng, sample.pool, evidence=evidence)
        apply_anchors(aligned, batches, anchors, parameters, sample.pool)
        centres = find_centres(aligned, np.arange(len(aligned)), parameters.populations // 2, parameters)
        return landmark_weights(aligned, centres, parameters.cell_width)

    evidence = JoinRules(np.ones((len(measured),) * 2, bool))
    membership = line_up(evidence)
    within = fit_gene_effects(roots, membership, measured, None, parameters)
    comparable = comparable_batches(roots, membership, within, measured, parameters)
    if labels is not None:
        comparable = judge_batches(comparable, membership, batches, labels)
    if labels is not None or not comparable.all():
        membership = line_up(evidence := JoinRules(comparable, labels))
    effects = fit_gene_effects(sample, membership, measured, evidence.groups, parameters)
    return Trial(evidence, effects, axes, membership)


def technical_ratios(effects: GeneEffects, conditions: Conditions | None, parameters: Parameters) -> NDArray:
    """Return the batches' ratios, less what their conditions explain beyond chance."""
    if conditions is None:
        return effects.ratios
    logs = np.log(effects.ratios)
    n_cells = effects.sizes.sum(axis=1)
    means, between, within = conditions.compare(logs, n_cells / (n_cells + parameters.half_trusted_size))
    df_between, df_within = conditions.degrees_of_freedom
    # A few samples say little of one gene's variance, so it borrows from the other genes'.
    usual = np.average(within, weights=effects.signal[1] + 1e-30)
    within = (df_within * within + _PRIOR_SAMPLES * usual) / (df_within + _PRIOR_SAMPLES) + 1e-12
    kept = share_beyond_chance(between / within, df_between, df_within + _PRIOR_SAMPLES, parameters.significance)
    return np.exp(logs - (means * kept)[conditions.of_batch])


def corrected_axes(
    sample: UnitRowSample, trial: Trial, measured: NDArray[np.bool_], design: Design, parameters: Parameters
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32], TrialPopulations]:
    """Return each gene's weight, the axes and the mean of the weighted rows, and the trial's populations on the axes.

    A gene is weighted by the share of its variance that lies between populations and not between batches. Differences
    between batches that are not a batch effect, such as those of sorted types or of conditions, keep their axes.
    """
    effects = trial.effects
    ratios = technical_ratios(effects, design.conditions, parameters) ** design.strength
    signal, squares = effects.signal
    nuisance = np.average((ratios - 1) ** 2, axis=0, weights=sample.sizes) * squares
    weights = np.sqrt((signal + 1e-15) / (signal + nuisance + 1e-15)).astype(np.float32)
    sample = sample.weighted(weights)
    # A gene that a batch did not measure must not give that batch an axis.
    offsets = np.where(measured, sample.means * (1 - 1 / ratios), -effects.expected * weights)
    mean = np.average(np.where(measured, sample.means, -offsets), axis=0, weights=sample.sizes).astype(np.float32)
    axes = principal_axes(sample, offsets, trial.axes)
    populations = TrialPopulations.of(sample.project(axes), sample.batches, trial.membership, effects.sizes)
    return weights, axes, mean, populations
