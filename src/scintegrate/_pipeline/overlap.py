"""Refusing batches whose features cannot relate them."""

import numpy as np
from numpy.typing import NDArray

from .._annotated.gene_names import differing_form
from .read import Input

_LEAST_OVERLAP = 10


def check_overlap(source: Input, usable: NDArray[np.bool_]) -> None:
    """Require names of one form, and that every two batches share some of the `usable` features."""
    names, genes = source.counts.batches.names, source.counts.genes
    # The padding of a rare gene cannot be recognised, and must not pass for a feature in common.
    measured = source.counts.measured if source.detected is None else source.detected
    if measured.all():
        return
    sizes, common = measured.sum(axis=1), (measured & measured[0]).sum(axis=1)
    for batch in np.flatnonzero(common <= np.minimum(sizes, sizes[0]) / 2):
        if cause := differing_form(genes[measured[0]], genes[measured[batch]], (repr(names[0]), repr(names[batch]))):
            raise ValueError(f"Only {common[batch]} genes of batches {names[0]!r} and {names[batch]!r} agree. {cause}")
    measured = measured[:, usable]
    if (overlap := measured.sum(axis=1)).min() < _LEAST_OVERLAP:
        raise ValueError(
            f"Batch {names[overlap.argmin()]!r} shares {overlap.min()} usable features with the rest, and iNMF needs "
            f"at least {_LEAST_OVERLAP}. For modalities without common features, use si.tl.synmatch."
        )
    if measured.all(axis=0).sum() < _LEAST_OVERLAP:
        pairs = measured.astype(np.float32) @ measured.T
        first, second = np.unravel_index(pairs.argmin(), pairs.shape)
        if pairs[first, second] < _LEAST_OVERLAP:
            raise ValueError(
                f"Batches {names[first]!r} and {names[second]!r} share {pairs[first, second]:.0f} usable features, "
                f"and iNMF needs at least {_LEAST_OVERLAP} between every two. Where a third batch measured both kinds "
                "in the same cells, use si.tl.synmatch with its cells as known_pairs=."
            )
