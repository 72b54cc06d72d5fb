"""Assays: the groups of batches whose values are on one scale."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from ..._numerics.neighbors import unit_rows
from .genes import Moments

_SAME_FEATURES, _SAME_PROFILE = 0.5, 0.75


def bridging_genes(measured: NDArray[np.bool_], assays: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return the genes that two assays measured, or all if there is one. No other can relate cells across assays."""
    by_assay = [measured[assays == assay].any(axis=0) for assay in np.unique(assays)]
    return np.sum(by_assay, axis=0) >= min(2, len(by_assay))


def widely_measured(measured: NDArray[np.bool_], n_cells: NDArray[np.int64], least_share: float) -> NDArray[np.bool_]:
    """Return the genes that this share of the cells measured, or else the best-measured quarter.

    Within an assay only these place the cells. Others give the batches that measured them factors of their own.
    """
    shares = n_cells @ measured / n_cells.sum()
    return shares >= min(least_share, float(np.quantile(shares, 0.75)))


def merge_alike(
    groups: NDArray[np.int64], sources: NDArray, kinds: NDArray, moments: Moments, measured: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Return each batch's assay, from the groups of batches that might be assays and the moments of all genes.

    An assay is centred by itself, which would blur samples that differ in composition. So groups of one kind of values
    are joined if each has most of its expression in genes that the other measured. Where they come from different
    `sources`, their mean profiles must correlate too: over all genes, cell types differ less than assays do.
    """
    members = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float32)
    seen, first = (members @ measured > 0).astype(np.float32), members.argmax(axis=1)
    sums = (members @ moments.sums).astype(np.float32)
    covered = sums @ seen.T >= _SAME_FEATURES * sums.sum(axis=1, keepdims=True)
    profiles = np.sqrt(sums[:, seen.all(axis=0)])
    profiles = unit_rows(profiles - profiles.sum(axis=1, keepdims=True) / max(profiles.shape[1], 1))
    alike = (profiles @ profiles.T > _SAME_PROFILE) | (sources[first] == sources[first, None])
    linked = covered & covered.T & alike & (kinds[first] == kinds[first, None])
    return connected_components(linked, directed=False)[1][groups].astype(np.int64)
