"""The two flavors, from two matrices to a finished matching."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._numerics.threads import Pool
from .._numerics.voting import heaviest, indicator, row_shares
from .coarse import match_regions
from .confidence import Diagnosis, diagnose
from .evidence import Finding
from .fine import place_pairs
from .hints import Hints, weigh
from .overlay import overlay
from .pairing import assign, soft_matches
from .paper import PaperOptions, match_as_published
from .placement import Placed, place
from .sample import ModalitySample
from .tuning import TUNING

_ANY_DISTANCE = 30.0  # beyond all cells, and still exact in float32


@dataclass(frozen=True)
class Matched:
    """One side's cells.

    `partners` holds rows of the other side, or -1, and `confidence` is about that partner. `edges` is the soft
    matching, whose rows sum to 1, and `reliability` is about a cell's place, whether or not it got a partner.
    `novel` cells belong to populations that the other side lacks.
    """

    partners: np.ndarray
    confidence: np.ndarray
    coordinates: np.ndarray
    edges: sparse.csr_array
    reliability: np.ndarray
    novel: np.ndarray


@dataclass(frozen=True)
class Matching:
    """Both sides' results, the diagnosis of the whole, and what became of the evidence, as in `Placed`."""

    sides: tuple[Matched, Matched]
    diagnosis: Diagnosis
    findings: dict[str, Finding]
    correlations: dict[str, np.ndarray]


def match(
    points: list[np.ndarray],
    batches: list[np.ndarray | None],
    hints: Hints,
    capacity: int,
    allow_unmatched: bool,
    rng: np.random.Generator,
    pool: Pool,
) -> Matching:
    """Match the rows of two representations, in which any `batches` have been corrected."""
    first, second = (ModalitySample.fit(own, rng, pool, codes) for own, codes in zip(points, batches, strict=True))
    placed = place((first, second), hints, rng, pool)
    del first, second  # the largest arrays
    refuted = "label_key" in placed.findings and placed.findings["label_key"].outcome == "failed"
    return pair_up(placed, Hints(hints.pairs) if refuted else hints, capacity, allow_unmatched, rng, pool)


def pair_up(
    placed: Placed, hints: Hints, capacity: int, allow_unmatched: bool, rng: np.random.Generator, pool: Pool
) -> Matching:
    """Find soft matches and partners. A cell of the smaller side takes up to `capacity` partners."""
    coordinates, sizes = placed.coordinates, [len(own) for own in placed.coordinates]
    edges = [soft_matches(coordinates[i], coordinates[1 - i], pool) for i in (0, 1)]
    if hints.labels is not None:
        for i in (0, 1):
            edges[i], kept = _without_conflicts(edges[i], hints.labels[i], hints.labels[1 - i])
            placed.reliability[i] *= kept

    large, small = (0, 1) if sizes[0] >= sizes[1] else (1, 0)
    most = {large: 1, small: min(capacity, sizes[large])}
    room = [most[i] - np.bincount(hints.pairs[:, i], minlength=sizes[i]) for i in (0, 1)]
    if allow_unmatched:
        room = [room[i] * ~placed.spare[i] for i in (0, 1)]
    labels = hints.labels or (np.full(sizes[0], -1), np.full(sizes[1], -1))
    found = assign(
        (coordinates[large], coordinates[small]),
        (room[large], room[small]),
        (labels[large], labels[small]),
        np.bincount(heaviest(edges[large])[0], minlength=sizes[small]),
        _max_distance(coordinates[small], coordinates[large], edges[small]) if allow_unmatched else _ANY_DISTANCE,
        rng,
        pool,
    )
    return _finish(found[:, [large, small]], hints.pairs, placed, edges, pool)


def match_like_paper(
    x: np.ndarray, y: np.ndarray, known: np.ndarray, options: PaperOptions, rng: np.random.Generator, pool: Pool
) -> Matching:
    """Match by the published method. Confidence comes from comparing its pairs with the default flavor's plans."""
    pairs = match_as_published(x, y, known, options, rng, pool)
    sides = ModalitySample.fit(x, rng, pool), ModalitySample.fit(y, rng, pool)
    evidence = weigh(Hints(known), *sides)
    regions = match_regions(sides[0].geometry, sides[1].geometry, evidence.factors() if evidence else None, rng, pool)
    ties = [side.ties[cells] for side, cells in zip(sides, pairs.T, strict=True)]
    placed = place_pairs((sides[0].features, sides[1].features), ties[0].T @ ties[1])
    coordinates = [side.extend(own) for side, own in zip(sides, placed, strict=True)]
    answer = []
    for region in regions:
        groupings = region.view.first, region.view.second
        u, v = (tied @ indicator(own.groups, len(own.weights)) for tied, own in zip(ties, groupings, strict=True))
        answer.append((u.T @ v).toarray())
    reliability, diagnosis = diagnose(sides, evidence, regions, answer, rng)
    edges = [soft_matches(coordinates[i], coordinates[1 - i], pool) for i in (0, 1)]
    none = [np.zeros(len(own), bool) for own in coordinates]
    return _finish(pairs[len(known) :], known, Placed(coordinates, reliability, none, none, diagnosis), edges, pool)


def _max_distance(own: np.ndarray, other: np.ndarray, edges: sparse.csr_array) -> float:
    """Return the distance beyond which cells are unlike. Noise parts even the nearest cells, and so raises it."""
    step = len(own) // 2_000 + 1
    gaps = np.linalg.norm(own[::step] - other[heaviest(edges[::step])[0]], axis=1)
    return TUNING.max_distance + float(np.median(gaps))


def _without_conflicts(
    edges: sparse.csr_array, own: np.ndarray, other: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Drop edges between different labels, unless a cell has no others. Also returns whether each cell had any."""
    counts = np.diff(edges.indptr)
    mine, theirs = np.repeat(own, counts), other[edges.indices]
    allowed = (mine == theirs) | (mine < 0) | (theirs < 0)
    kept = np.logical_or.reduceat(allowed, edges.indptr[:-1])
    edges.data *= allowed | np.repeat(~kept, counts)
    return row_shares(edges), kept


def _finish(
    found: np.ndarray, known: np.ndarray, placed: Placed, edges: list[sparse.csr_array], pool: Pool
) -> Matching:
    """Name each cell's closest partner, and make the known pairs certain."""
    coordinates = placed.coordinates
    gaps = coordinates[0][found[:, 0]] - coordinates[1][found[:, 1]]
    closeness = np.exp(-np.einsum("ij,ij->i", gaps, gaps) / TUNING.tolerance).clip(1e-30, 1)
    pairs, strengths = np.concatenate([found, known]), np.concatenate([closeness, np.full(len(known), 2, np.float32)])
    shape = len(coordinates[0]), len(coordinates[1])
    links = sparse.csr_array((strengths, (pairs[:, 0], pairs[:, 1])), shape=shape)
    overlaid = overlay(coordinates, [placed.novel[i] | placed.spare[i] for i in (0, 1)], pool)
    sides = []
    for i, own_links in enumerate((links, links.T.tocsr())):
        partners, strength = heaviest(own_links)
        certain = strength > 1
        reliable = np.where(certain, 1, placed.reliability[i].clip(0, 1) * ~placed.novel[i]).astype(np.float32)
        soft = edges[i]
        if certain.any():
            soft = row_shares(sparse.csr_array(soft * ~certain[:, None] + own_links * (own_links > 1)))
        sides.append(
            Matched(
                partners, reliable * np.minimum(strength, 1), overlaid[i], soft, reliable, placed.novel[i] & ~certain
            )
        )
    return Matching((sides[0], sides[1]), placed.diagnosis, placed.findings, placed.correlations)
