"""Assays: the groups of batches whose values are on one scale."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from .._numerics.neighbors import unit_rows
from .genes import Moments

_SAME_FEATURES, _SAME_PROFILE = 0.9, 0.75


def bridging_genes(measured: NDArray[np.bool_], assays: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return the genes that two assays measured, or all if there is one. No other can relate cells across assays."""
    by_assay = [measured[assays == assay].any(axis=0) for assay in np.unique(assays)]
    return np.sum(by_assay, axis=0) >= min(2, len(by_assay))


def merge_alike(assays: NDArray[np.int64], moments: Moments, measured: NDArray, kinds: NDArray) -> NDArray[np.int64]:
    """Join the supposed assays that are only samples: their features and their mean profiles agree.

    Each assay is centred by itself, which would blur samples that differ in composition.
    """
    members = (assays == np.arange(assays.max() + 1)[:, None]).astype(np.float32)
    seen, kinds = (members @ measured > 0).astype(np.float32), kinds[members.argmax(axis=1)]
    profiles = (members @ moments.sums)[:, seen.all(axis=0)]
    if not profiles.size:
        return assays
    profiles = unit_rows(profiles - profiles.mean(axis=1, keepdims=True))
    same_features = seen @ seen.T >= _SAME_FEATURES * np.maximum.outer(seen.sum(axis=1), seen.sum(axis=1))
    linked = same_features & (profiles @ profiles.T > _SAME_PROFILE) & (kinds == kinds[:, None])
    return connected_components(linked, directed=False)[1][assays].astype(np.int64)
