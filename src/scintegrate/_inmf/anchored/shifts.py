"""How far each batch is moved: its shifts as random effects, in the populations that the anchors have lined up.

A batch's mean in a population is the population's own, plus an effect of the whole batch, plus one that varies smoothly
between populations. Each effect is shrunk by its sampling variance, so noise moves nothing. With several keys, each
key's levels have such effects too, and a small batch gets most of its shift from the levels that it belongs to.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks, group_sums
from ..._numerics.neighbors import squared_distances
from ..._numerics.threads import Pool
from ..design import Conditions, Design, share_beyond_chance
from .anchors import Anchors, JoinRules
from .labels import agreement, label_counts, support
from .parameters import Parameters
from .populations import find_centres, landmark_weights

_ROUNDS, _SWEEPS = 2, 4  # the populations and the effects have settled by then


@dataclass(frozen=True)
class _Table:
    """Batches x populations: the cells, their mean before alignment, and a cell's variance in each batch."""

    sizes: NDArray[np.float32]
    means: NDArray[np.float32]
    variances: NDArray[np.float32]


def estimate_shifts(
    points: NDArray[np.float32],
    batches: NDArray,
    anchors: Anchors,
    evidence: JoinRules,
    design: Design,
    parameters: Parameters,
    pool: Pool,
) -> Anchors:
    """Return the anchors with the shifts that the data support. Those given only say which cells are alike."""
    owned = dict(group_chunks(anchors.owners, len(anchors.owners)))
    whole = [rows for _, rows in group_chunks(batches, len(batches))]
    drawn = [np.random.default_rng(rows[0]).permutation(rows)[: parameters.cells_for_landmarks] for rows in whole]
    shifts, labels, width = anchors.shifts, evidence.labels, parameters.match_width
    n_labels = 0 if labels is None else int(labels.max()) + 1
    # In the order of their first cells, the populations do not depend on what the batches are called.
    order = np.concatenate([owned[batch] for batch in np.argsort([rows[0] for rows in whole])])
    centres = find_centres(
        anchors.landmarks + shifts, np.repeat(order, anchors.sizes[order]), parameters.populations, parameters
    )

    def measure(batch: int) -> tuple[NDArray, ...]:
        part, own = points[drawn[batch]], owned[batch]
        aligned = part + landmark_weights(part, anchors.landmarks[own], parameters.cell_width) @ shifts[own]
        membership = landmark_weights(aligned, centres, width)
        variance = (membership * squared_distances(aligned, centres)).sum() / len(part)
        counts = (
            np.zeros((len(centres), 0)) if labels is None else label_counts(membership, labels[drawn[batch]], n_labels)
        )
        return membership.sum(axis=0) + 1e-6, membership.T @ part, membership.T @ aligned, variance, counts

    def shifts_of(fields: NDArray) -> NDArray[np.float32]:
        return -np.concatenate([membership[own] @ fields[batch] for batch, own in owned.items()], dtype=np.float32)

    for _ in range(_ROUNDS):
        sizes, sums, aligned, variances, counts = map(np.array, zip(*pool.map(measure, range(len(drawn))), strict=True))
        membership = landmark_weights(anchors.landmarks + shifts, centres, width)
        centres = np.asarray(aligned.sum(axis=0) / sizes.sum(axis=0)[:, None], np.float32)
        # Anchors fit a small batch's noise, so its own variance would seem too small.
        variances = np.maximum(variances, np.average(variances, weights=sizes.sum(axis=1)))
        table = _Table(sizes * _label_support(counts), sums / sizes[..., None], variances)
        fields = _fit_effects(table, centres, evidence, design, parameters)
        shifts = shifts_of(fields)
    if design.conditions is not None:
        kept = _kept_effects(fields, sizes, design.conditions, parameters)[design.conditions.of_batch]
        kept *= (np.bincount(evidence.groups) > 1)[evidence.groups, None, None]
        fields = fields - kept
        if (wholes := design.wholes) is not None:
            weights = sizes[..., None] + 1
            fields = (group_sums(fields * weights, wholes) / group_sums(weights, wholes))[wholes]
        shifts = shifts_of(fields)
    return replace(anchors, shifts=shifts * np.float32(design.strength))


def _label_support(counts: NDArray) -> NDArray[np.float32]:
    """Return what is left of a batch's say in a population, where its labels there contradict the other batches'."""
    alike = agreement(counts[..., None, :], (counts.sum(axis=0) - counts).clip(0)[..., None, :])[..., 0, 0]
    return support(alike) + np.float32(1e-6)


def _fit_effects(
    table: _Table, centres: NDArray, evidence: JoinRules, design: Design, parameters: Parameters
) -> NDArray[np.float32]:
    """Return batches x populations x axes, by backfitting. Only comparable batches are compared."""
    patterns, pattern = np.unique(evidence.comparable, axis=0, return_inverse=True)  # mostly there is just one
    partners, pattern, groups, sizes = patterns.astype(np.float32), pattern.ravel(), evidence.groups, table.sizes
    totals = (partners @ sizes)[pattern]
    local = np.exp(-np.minimum(squared_distances(centres, centres) / parameters.match_width, 30))
    keys = [*design.groupings, *([] if design.conditions is None else [design.conditions.of_batch])]
    levels = [np.unique(key * len(groups) + groups, return_inverse=True)[1] for key in keys]
    levels = [*sorted(levels, key=np.max), np.arange(len(groups))]
    terms = [(level, kernel) for level in levels for kernel in (np.ones_like(local[:1]), local)]
    effects: list[NDArray] = [np.zeros((level.max() + 1, 1, 1), np.float32) for level, _ in terms]
    corrected = table.means.copy()
    for _ in range(_SWEEPS):
        for term, (level, kernel) in enumerate(terms):
            sums = np.tensordot(partners, corrected * sizes[..., None], 1)[pattern]
            n = group_sums(sizes, level)
            residuals = group_sums((corrected - sums / totals[..., None]) * sizes[..., None], level) / n[..., None]
            residuals += effects[term]
            # A population says nothing of a batch unless other batches have it too.
            others = (1 - group_sums(sizes / totals, level)).clip(0)
            weights = n * others
            total = weights @ kernel.T + 1
            estimate = kernel @ (weights[..., None] * residuals) / total[..., None]
            variance = group_sums(sizes * table.variances[:, None], level) / n
            noise = (weights * others * variance) @ kernel.T**2 / total**2
            excess = (estimate**2).sum(axis=2) - parameters.noise_margin * noise
            signal = np.average(excess, axis=1, weights=total).clip(0)[:, None]
            estimate *= (signal / (signal + noise + 1e-12))[..., None]
            corrected -= (estimate - effects[term])[level]
            effects[term] = estimate
    return table.means - corrected


def _kept_effects(
    fields: NDArray, sizes: NDArray, conditions: Conditions, parameters: Parameters
) -> NDArray[np.float32]:
    """Return conditions x populations x axes: their effects, as far as they exceed the scatter of their samples."""
    kept, (df_between, df_within) = [], conditions.degrees_of_freedom
    for field, n in zip(fields.swapaxes(0, 1), sizes.T + 1, strict=True):
        effects, between, within = conditions.compare(field, n / (n + parameters.half_trusted_size))
        within += 1e-12
        axes = within.sum() ** 2 / (within**2).sum()  # Satterthwaite's number of independent ones
        ratio = between.sum() / within.sum()
        kept.append(effects * share_beyond_chance(ratio, df_between * axes, df_within * axes, parameters.significance))
    return np.stack(kept, axis=1).astype(np.float32)
