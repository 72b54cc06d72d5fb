"""From two representations and the evidence to shared coordinates: by links if they pass their test, else by shape."""

from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from .._numerics.threads import Pool
from .._numerics.voting import indicator
from .clusters import Clusters
from .coarse import Grouping, match_regions
from .confidence import Diagnosis, diagnose, diagnose_links, support_of_shapes
from .counterparts import round_trips
from .evidence import Finding, judge_columns, judge_labels_by_plan, judge_labels_by_shape
from .fine import place_cells
from .hints import Hints, label_chances, weigh
from .linked import fit_links, place_linked
from .profiles import Profiles, SharedColumns, small_groups
from .sample import ModalitySample
from .tuning import TUNING

Sides = tuple[ModalitySample, ModalitySample]


@dataclass(frozen=True)
class Placed:
    """For all cells of each side: coordinates, the trust in them, and whether the cell has no counterpart.

    `spare` cells lie where the matching has hardly any room for them. `correlations` holds, for each source of shared
    columns that was used, how each column correlates across the matching.
    """

    coordinates: list[np.ndarray]
    reliability: list[np.ndarray]
    novel: list[np.ndarray]
    spare: list[np.ndarray]
    diagnosis: Diagnosis
    findings: dict[str, Finding] = field(default_factory=dict)
    correlations: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class _Measured:
    """The columns of a source that the modalities' own structure predicts best."""

    source: SharedColumns
    chosen: np.ndarray
    profiles: list[Profiles]

    @classmethod
    def of(cls, source: SharedColumns, sides: Sides, metacells: list[Grouping], pool: Pool) -> "_Measured":
        u, v = (Profiles.measure(source.sides[i], sides[i], metacells[i], pool) for i in (0, 1))
        chosen = np.sort(
            np.argsort(-source.weights * u.reliability * v.reliability, kind="stable")[: TUNING.used_links]
        )
        return cls(source, chosen, [u[chosen], v[chosen]])


def place(sides: Sides, hints: Hints, rng: np.random.Generator, pool: Pool) -> Placed:
    """Test the evidence, and place the cells by what is left of it."""
    # Draws of its own, so that evidence which fails leaves no trace in the result.
    testing = deepcopy(rng)
    metacells = [small_groups(side, testing) for side in sides] if hints.columns else []
    measured = {name: _Measured.of(source, sides, metacells, pool) for name, source in hints.columns.items()}
    findings = {
        name: judge_columns(own.profiles, metacells, own.source.embedding, testing) for name, own in measured.items()
    }
    if passed := {name: own for name, own in measured.items() if findings[name].outcome == "passed"}:
        placed = _by_links(sides, hints, metacells, passed, testing, pool)
        return replace(placed, findings=findings | placed.findings)
    if hints.labels is not None:
        findings["label_key"] = _judge_labels(sides, hints.labels, testing)
        hints = replace(hints, labels=None) if findings["label_key"].outcome == "failed" else hints
    untested = [
        [own.profiles[i].means[metacells[i].groups] for i in (0, 1)]
        for name, own in measured.items()
        if findings[name].outcome == "untested"
    ]
    return replace(_by_shape(sides, hints, untested, rng, pool), findings=findings)


def _judge_labels(sides: Sides, labels: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> Finding:
    chances, strength = label_chances(sides, labels)
    finding = judge_labels_by_shape(
        [own.T @ side.features / (own.sum(axis=0)[:, None] + 1e-9) for own, side in zip(chances, sides, strict=True)],
        rng,
    )
    return finding if strength > 0.5 else Finding("untested", finding.n)


def _by_links(
    sides: Sides,
    hints: Hints,
    metacells: list[Grouping],
    passed: dict[str, _Measured],
    rng: np.random.Generator,
    pool: Pool,
) -> Placed:
    parts = list(passed.values())
    profiles = [Profiles.side_by_side([part.profiles[i] for part in parts]) for i in (0, 1)]
    # Each source has an equal say, however many columns it has.
    prior = np.concatenate([(own := part.source.weights[part.chosen]) / own.sum() for part in parts])
    fit, findings = fit_links(profiles, prior, metacells, None), {}
    if hints.labels is not None:
        chances, strength = label_chances(sides, hints.labels)
        u, v = (own.average @ chance for own, chance in zip(metacells, chances, strict=True))
        finding = judge_labels_by_plan(u.T @ fit.plan @ v, rng) if strength > 0.5 else Finding("untested", u.shape[1])
        findings["label_key"] = finding
        hints = replace(hints, labels=None) if finding.outcome == "failed" else hints
    evidence = weigh(hints, *sides)
    hinted = None if evidence is None else list(evidence.places)
    fit = fit if hinted is None else fit_links(profiles, prior, metacells, hinted)

    ends = np.cumsum([len(part.chosen) for part in parts])[:-1]
    projected = []
    for i, maps in enumerate(fit.of_columns):
        values = np.zeros((len(sides[i].points), maps.axes.shape[1]), np.float32) - (maps.centre @ maps.axes).astype(
            np.float32
        )
        for part, axes in zip(parts, np.split(maps.axes, ends), strict=True):
            values += part.source.sides[i].times(indicator(part.chosen, len(part.source.weights)).T @ axes, pool)
        projected.append(values)
    coordinates = place_linked(fit, sides, projected, hinted, pool)
    trips = round_trips(sides, coordinates, pool)
    diagnosis = diagnose_links(metacells, profiles, prior, fit)
    trust = max(diagnosis.support, TUNING.least_link_trust)
    reliability, novel = [trust * own.reliability for own in trips], [own.novel for own in trips]
    # Whether novel cells stay without partners is left to their distances, since they may be merely noisy.
    spare = [np.zeros_like(own) for own in novel]
    correlations = {name: np.full(len(part.source.weights), np.nan) for name, part in passed.items()}
    for (name, part), own in zip(passed.items(), np.split(fit.correlations, ends), strict=True):
        correlations[name][part.chosen] = own
    return Placed(coordinates, reliability, novel, spare, diagnosis, findings, correlations)


def _by_shape(
    sides: Sides, hints: Hints, untested: list[list[np.ndarray]], rng: np.random.Generator, pool: Pool
) -> Placed:
    evidence = weigh(hints, *sides, untested)
    clusters = Clusters.find(sides[0].geometry, sides[1].geometry, deepcopy(rng)) if evidence is None else None
    regions = match_regions(sides[0].geometry, sides[1].geometry, evidence.factors() if evidence else None, rng, pool)
    if clusters is not None and clusters.contradict(regions):
        regions = match_regions(sides[0].geometry, sides[1].geometry, clusters.gains(), rng, pool)
    hinted = None
    if evidence is not None:
        doubt = 1 if hints.labels is not None else np.sqrt(1 - support_of_shapes(regions))
        weight = np.float32(TUNING.least_pair_weight + (1 - TUNING.least_pair_weight) * doubt)
        hinted = [weight * places for places in evidence.places]
    placement = place_cells((sides[0].features, sides[1].features), regions, hinted)
    coordinates = [side.extend(own) for side, own in zip(sides, placement.coordinates, strict=True)]
    by_distances = clusters is not None and clusters.log_odds < 0
    reliability, diagnosis = diagnose(sides, evidence, regions, [region.plan for region in regions], rng, by_distances)
    novel, spare = [], []
    for i, (side, trips) in enumerate(zip(sides, round_trips(sides, coordinates, pool), strict=True)):
        mass_ratio = side.ties @ placement.mass_ratio[i].astype(np.float32)
        reliability[i] *= np.clip(mass_ratio / TUNING.min_mass - 1, 0, 1) * trips.reliability
        spare.append(mass_ratio < TUNING.min_mass)
        # An unsettled matching cannot tell a missing population from one that it has misplaced.
        novel.append(spare[i] & trips.novel & (not diagnosis.ambiguous))
    return Placed(coordinates, reliability, novel, spare, diagnosis)
