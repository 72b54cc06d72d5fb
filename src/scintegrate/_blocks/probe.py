"""A first look at a few of a matrix's cells, before it is known what the matrix holds."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._inmf.preprocess.genes import Moments
from .._numerics.groups import group_chunks
from .rows import read_only
from .sources import Source
from .transform import Transform, add_moments

_HEAD, _FIRST_CELLS = 16, 64
_WINDOWS, _WINDOW_CELLS = 32, 512
_SKIPPED_ROWS = 64


@dataclass(frozen=True)
class Probe:
    """What a sample of the cells shows. NaN is read as zero."""

    head: sp.csr_matrix
    """Each batch's first few cells."""
    head_batches: NDArray[np.int32]
    moments: Moments
    missing: NDArray[np.bool_]
    """Batches x genes: where every sampled cell holds NaN."""


def probe(source: Source, batches: NDArray[np.int32], transform: Transform) -> Probe:
    """Read the first cells of every batch, and windows that are spread over the matrix."""
    sampled, in_head = np.zeros((2, len(batches)), bool)
    for _, rows in group_chunks(batches, len(batches)):
        sampled[rows[:_FIRST_CELLS]] = in_head[rows[:_HEAD]] = True
    for start in np.arange(_WINDOWS) * len(batches) // _WINDOWS:
        sampled[start : start + _WINDOW_CELLS] = True
    wanted, n_genes = np.flatnonzero(sampled), source.shape[1]
    n_cells = np.bincount(batches[wanted])
    sums, n_missing, head = np.zeros((len(n_cells), n_genes, 2)), np.zeros((len(n_cells), n_genes), np.int32), []
    for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > _SKIPPED_ROWS) + 1):
        done = int(run[0])
        for part in source.read(done, int(run[-1]) + 1, keep_nan=True):
            cells = np.arange(done, done := done + part.n_cells)
            part, cells = part.take(np.flatnonzero(sampled[cells])), cells[sampled[cells]]
            if (missing := np.isnan(part.values)).any():
                np.add.at(n_missing, (part.of_values(batches[cells])[missing], part.genes[missing]), 1)
                part = part._replace(values=read_only(np.where(missing, 0, part.values)))
            add_moments(*transform.apply(part, batches[cells])[0], batches[cells].astype(np.intp), sums)
            head.append(part.take(np.flatnonzero(in_head[cells])).to_scipy(n_genes))
    moments = Moments(n_cells, sums[..., 0], sums[..., 1], np.zeros(len(n_cells)))
    return Probe(sp.vstack(head, format="csr"), batches[in_head], moments, n_missing == n_cells[:, None])
