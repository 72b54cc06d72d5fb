"""What an alignment did, read from its landmarks."""

import numpy as np
from numpy.typing import NDArray

from ..._numerics.groups import group_chunks, group_sums
from ..._numerics.neighbors import squared_distances
from .embedding import AnchoredAlignment
from .populations import find_centres

_LEAST_PARTNERS = 5


def landmark_populations(alignment: AnchoredAlignment, most: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return each landmark's population, and their centres."""
    anchors = alignment.anchors
    places = anchors.landmarks + anchors.shifts
    centres = find_centres(places, np.repeat(np.arange(len(places)), anchors.sizes), most, alignment.parameters)
    return squared_distances(places, centres).argmin(axis=1), centres


def landmark_partners(alignment: AnchoredAlignment, n_cells: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return, for each landmark, the cells that joined batches have around it, and whether they are enough."""
    anchors, parameters = alignment.anchors, alignment.parameters
    centres = landmark_populations(alignment, parameters.populations)[1]
    distances = squared_distances(anchors.landmarks + anchors.shifts, centres)
    populations, owners = distances.argmin(axis=1), anchors.owners
    shares = np.zeros((len(n_cells), len(centres)))
    np.add.at(shares, (owners, populations), anchors.sizes / np.bincount(owners, anchors.sizes)[owners])
    shares = shares @ (squared_distances(centres, centres) < 2 * parameters.cell_width)
    partners, shared = np.zeros(len(owners)), np.zeros(len(owners), bool)
    for batch, own in group_chunks(owners, len(owners)):
        others = (alignment.groups == alignment.groups[batch]) & (np.arange(len(n_cells)) != batch)
        partners[own] = (n_cells[others] @ shares[others])[populations[own]]
        frequent = shares[others].max(axis=0, initial=0) > parameters.least_share * shares[batch]
        shared[own] = frequent[populations[own]] & (partners[own] >= _LEAST_PARTNERS)
    return partners, shared


def cell_landmarks(alignment: AnchoredAlignment, embedding: NDArray, batches: NDArray) -> NDArray[np.intp]:
    """Return the landmark of its own batch that each aligned cell is nearest to."""
    anchors, nearest = alignment.anchors, np.empty(len(batches), np.intp)
    places, owned = anchors.landmarks + anchors.shifts, dict(group_chunks(anchors.owners))
    for batch, rows in group_chunks(batches):
        nearest[rows] = owned[batch][squared_distances(embedding[rows], places[owned[batch]]).argmin(axis=1)]
    return nearest


def summarise(
    alignment: AnchoredAlignment, n_cells: NDArray, embedding: NDArray, landmarks: NDArray, parts: NDArray
) -> dict[str, NDArray]:
    """Return the columns of the report, for cells with these `landmarks` that are grouped into `parts`."""
    partners, shared = landmark_partners(alignment, n_cells)
    sizes, anchors = np.bincount(parts), alignment.anchors
    pairs, counts = np.unique(parts * len(partners) + landmarks, return_counts=True)
    part, landmark = np.divmod(pairs, len(partners))
    weights = counts / sizes[part]
    offsets = np.concatenate(
        [
            np.square(embedding[rows] - (anchors.landmarks + anchors.shifts)[landmarks[rows]]).sum(axis=1)
            for rows in np.array_split(np.arange(len(parts)), len(parts) // 65_536 + 1)
        ]
    )
    return {
        "n_cells": sizes,
        "shift": np.linalg.norm(group_sums(anchors.shifts[landmark] * weights[:, None], part), axis=1),
        "noise": np.sqrt(offsets.mean() / sizes),
        "partner_cells": np.bincount(part, weights * partners[landmark]).round().astype(np.int64),
        "left_apart": np.bincount(part, weights * shared[landmark]) < 0.5,
    }
