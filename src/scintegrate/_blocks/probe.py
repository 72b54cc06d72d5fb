"""A first look at a few of a matrix's cells, before it is known what the matrix holds."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._inmf.preprocess.genes import Moments
from .._numerics.groups import add_moments, group_chunks
from .._numerics.threads import Pool
from .chosen import map_rows
from .rows import Rows, read_only
from .sources import Source
from .transform import Transform

_HEAD, _FIRST_CELLS = 16, 64
_WINDOWS, _WINDOW_CELLS = 32, 512


@dataclass(frozen=True)
class Probe:
    """What a sample of the cells shows. NaN is read as zero."""

    head: sp.csr_matrix
    """Each batch's first few cells."""
    head_batches: NDArray[np.int32]
    moments: Moments
    missing: NDArray[np.bool_]
    """Batches x genes: where every sampled cell holds NaN."""


def probe(source: Source, batches: NDArray[np.int32], transform: Transform, pool: Pool) -> Probe:
    """Read the first cells of every batch, and windows that are spread over the matrix."""
    sampled, in_head = np.zeros((2, len(batches)), bool)
    for _, rows in group_chunks(batches, len(batches)):
        sampled[rows[:_FIRST_CELLS]] = in_head[rows[:_HEAD]] = True
    for start in np.arange(_WINDOWS) * len(batches) // _WINDOWS:
        sampled[start : start + _WINDOW_CELLS] = True
    wanted, n_genes = np.flatnonzero(sampled), source.shape[1]
    n_cells = np.bincount(batches[wanted])
    sums, n_missing, head = np.zeros((len(n_cells), n_genes, 2)), np.zeros((len(n_cells), n_genes), np.int32), []

    def prepare(cells: NDArray, part: Rows) -> tuple[NDArray, Rows, sp.csr_matrix, tuple[NDArray, NDArray] | None]:
        places = None
        if (missing := np.isnan(part.values)).any():
            places = part.of_values(batches[cells])[missing], part.genes[missing]
            part = part._replace(values=read_only(np.where(missing, 0, part.values)))
        first = part.take(np.flatnonzero(in_head[cells])).to_scipy(n_genes)
        return cells, transform.apply(part, batches[cells])[0], first, places

    for cells, transformed, first, places in map_rows(prepare, source, wanted, pool, keep_nan=True):
        add_moments(*transformed, batches[cells].astype(np.intp), sums)
        head.append(first)
        if places is not None:
            np.add.at(n_missing, places, 1)
    moments = Moments(n_cells, sums[..., 0], sums[..., 1], np.zeros(len(n_cells)))
    return Probe(sp.vstack(head, format="csr"), batches[in_head], moments, n_missing == n_cells[:, None])
