"""The two flavors, from two matrices to a finished matching."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._numerics.threads import Pool
from .._numerics.voting import heaviest, indicator, row_shares
from .coarse import RegionMatch, match_regions
from .confidence import Diagnosis, diagnose, support_of_shapes
from .fine import place_cells, place_pairs
from .hints import Evidence, Hints, directions, weigh
from .pairing import assign, soft_matches
from .paper import PaperOptions, match_as_published
from .sample import ModalitySample
from .tuning import TUNING

_ANY_DISTANCE = 30.0  # beyond all cells, and still exact in float32


@dataclass(frozen=True)
class Matched:
    """One side's cells.

    `partners` holds rows of the other side, or -1, and `confidence` is about that partner. `edges` is the soft
    matching, whose rows sum to 1, and `reliability` is about a cell's place, whether or not it got a partner.
    """

    partners: np.ndarray
    confidence: np.ndarray
    coordinates: np.ndarray
    edges: sparse.csr_array
    reliability: np.ndarray


@dataclass(frozen=True)
class Matching:
    """Both sides' results, and the diagnosis of the whole."""

    sides: tuple[Matched, Matched]
    diagnosis: Diagnosis


def match(
    x: np.ndarray,
    y: np.ndarray,
    hints: Hints,
    capacity: int,
    allow_unmatched: bool,
    rng: np.random.Generator,
    pool: Pool,
) -> Matching:
    """Match the rows of `x` and `y`. A row of the smaller side takes up to `capacity` partners."""
    if hints.shared is not None:
        hints = replace(hints, shared=(directions(hints.shared[0]), directions(hints.shared[1])))
    sides, evidence, regions = _match_samples(x, y, hints, rng, pool)
    features = sides[0].features, sides[1].features
    placement = place_cells(features, regions, _hinted_places(sides, evidence, hints, regions))
    coordinates = [sides[i].extend(placement.coordinates[i], hints.shared and hints.shared[i]) for i in (0, 1)]
    mass_ratio = [sides[i].ties @ placement.mass_ratio[i].astype(np.float32) for i in (0, 1)]
    reliability, diagnosis = diagnose(sides, evidence, regions, [region.plan for region in regions], rng)
    del sides  # the largest arrays

    edges = [soft_matches(coordinates[i], coordinates[1 - i], pool) for i in (0, 1)]
    for i in (0, 1):
        reliability[i] *= np.clip(mass_ratio[i] / TUNING.min_mass - 1, 0, 1)
        if hints.labels is not None:
            edges[i], kept = _without_conflicts(edges[i], hints.labels[i], hints.labels[1 - i])
            reliability[i] *= kept

    large, small = (0, 1) if len(x) >= len(y) else (1, 0)
    most = {large: 1, small: min(capacity, len(coordinates[large]))}
    room = [most[i] - np.bincount(hints.pairs[:, i], minlength=len(coordinates[i])) for i in (0, 1)]
    if allow_unmatched:
        room = [room[i] * (mass_ratio[i] >= TUNING.min_mass) for i in (0, 1)]
    labels = hints.labels or (np.full(len(x), -1), np.full(len(y), -1))
    found = assign(
        (coordinates[large], coordinates[small]),
        (room[large], room[small]),
        (labels[large], labels[small]),
        np.bincount(heaviest(edges[large])[0], minlength=len(room[small])),
        _max_distance(coordinates[small], coordinates[large], edges[small]) if allow_unmatched else _ANY_DISTANCE,
        rng,
        pool,
    )
    return _finish(found[:, [large, small]], hints.pairs, coordinates, edges, reliability, diagnosis)


def match_like_paper(
    x: np.ndarray, y: np.ndarray, known: np.ndarray, options: PaperOptions, rng: np.random.Generator, pool: Pool
) -> Matching:
    """Match by the published method. Confidence comes from comparing its pairs with the default flavor's plans."""
    pairs = match_as_published(x, y, known, options, rng, pool)
    sides, evidence, regions = _match_samples(x, y, Hints(known), rng, pool)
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
    return _finish(pairs[len(known) :], known, coordinates, edges, reliability, diagnosis)


def _match_samples(
    x: np.ndarray, y: np.ndarray, hints: Hints, rng: np.random.Generator, pool: Pool
) -> tuple[tuple[ModalitySample, ModalitySample], Evidence | None, list[RegionMatch]]:
    first, second = ModalitySample.fit(x, rng, pool), ModalitySample.fit(y, rng, pool)
    evidence = weigh(hints, first, second)
    gains = None if evidence is None else evidence.factors()
    return (first, second), evidence, match_regions(first.geometry, second.geometry, gains, rng, pool)


def _hinted_places(
    sides: tuple[ModalitySample, ModalitySample], evidence: Evidence | None, hints: Hints, regions: list[RegionMatch]
) -> list[np.ndarray] | None:
    """Return what the hints add to the sampled cells' coordinates."""
    if evidence is None:
        return None
    doubt = 1 - support_of_shapes(regions)
    if hints.shared is None:
        weight = np.float32(
            1
            if hints.labels is not None
            else TUNING.least_pair_weight + (1 - TUNING.least_pair_weight) * np.sqrt(doubt)
        )
        return [weight * places for places in evidence.places]
    # Where the shapes fit badly, what they cannot explain of the embedding is more likely signal than noise.
    weight = np.float32(np.sqrt(TUNING.embedding_weight * doubt))
    return [np.hstack([evidence.places[i], weight * hints.shared[i][sides[i].rows]]) for i in (0, 1)]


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
    found: np.ndarray,
    known: np.ndarray,
    coordinates: list[np.ndarray],
    edges: list[sparse.csr_array],
    reliability: list[np.ndarray],
    diagnosis: Diagnosis,
) -> Matching:
    """Name each cell's closest partner, and make the known pairs certain."""
    gaps = coordinates[0][found[:, 0]] - coordinates[1][found[:, 1]]
    closeness = np.exp(-np.einsum("ij,ij->i", gaps, gaps) / TUNING.tolerance).clip(1e-30, 1)
    pairs, strengths = np.concatenate([found, known]), np.concatenate([closeness, np.full(len(known), 2, np.float32)])
    shape = len(coordinates[0]), len(coordinates[1])
    links = sparse.csr_array((strengths, (pairs[:, 0], pairs[:, 1])), shape=shape)
    sides = []
    for i, own_links in enumerate((links, links.T.tocsr())):
        partners, strength = heaviest(own_links)
        certain = strength > 1
        reliable = np.where(certain, 1, reliability[i].clip(0, 1)).astype(np.float32)
        soft = edges[i]
        if certain.any():
            soft = row_shares(sparse.csr_array(soft * ~certain[:, None] + own_links * (own_links > 1)))
        sides.append(Matched(partners, reliable * np.minimum(strength, 1), coordinates[i], soft, reliable))
    return Matching((sides[0], sides[1]), diagnosis)
