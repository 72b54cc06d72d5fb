"""Summing counts by sample, in one pass over any storage."""

import logging

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from .._annotated.batches import combine
from .._annotated.cells import column_of, labels_of
from .._annotated.checks import check_fits
from .._annotated.counts import Counts, Data, objects_of
from .._blocks.chunks import Chunk
from .._blocks.rows import COUNTS_HINT, Rows
from .._numerics.groups import add_moments
from .design import constant_within
from .expression import reader_of

logger = logging.getLogger("scintegrate")


def sum_counts(data: Data, counts: Counts, keys: list[str], min_cells: int, n_jobs: int | None) -> AnnData:
    """Return the object of `get.pseudobulk`."""
    columns = [labels_of(data, name) for name in keys]
    rows = np.flatnonzero(np.all([labels.codes >= 0 for labels in columns], axis=0))
    groups = combine([labels[rows] for labels in columns])
    sizes = np.bincount(groups.codes, minlength=len(groups.categories))
    if not (kept := sizes >= min_cells).any():
        raise ValueError(f"No group has min_cells={min_cells} cells. Lower it, or group by fewer columns.")
    n_groups, n_genes = int(kept.sum()), len(counts.genes)
    check_fits(24.0 * n_groups * n_genes, f"Summing {n_groups} groups", "Group by fewer columns.")
    slots = np.full(len(counts.batches.codes), n_groups)  # the last takes the cells that are left out
    slots[rows] = np.where(kept, np.cumsum(kept) - 1, n_groups)[groups.codes]

    sums = np.zeros((n_groups + 1, n_genes, 2))
    with reader_of(counts, n_jobs) as reader:

        def read(chunk: Chunk) -> list[Rows]:
            return [_whole(part) for part in reader.source.read(chunk.start, chunk.start + len(chunk.batches))]

        done = 0
        for parts in reader.map_chunks(read, "Summing cells"):
            for part in parts:
                own = slots[done : (done := done + part.n_cells)]
                add_moments(part.indptr, part.genes, part.values, own, sums)

    rows = np.flatnonzero(slots < n_groups)
    genes = counts.measured[np.unique(counts.batches.codes[rows])].all(axis=0)
    if not genes.all():
        logger.info("Leaving out %d genes that some samples did not measure.", (~genes).sum())
    obs = _annotation(data, rows, slots[rows]).assign(n_cells=sizes[kept])
    obs.index = pd.Index(groups.categories[kept], dtype=object)
    return AnnData(sums[:-1, genes, 0].astype(np.int64), obs, pd.DataFrame(index=counts.genes[genes]))


def _whole(part: Rows) -> Rows:
    if (fractional := part.values != np.rint(part.values)).any():
        raise ValueError(
            f"A pseudobulk needs whole counts, but the matrix holds {part.values[fractional][0]:.4g}. {COUNTS_HINT} "
            "Round estimated counts first."
        )
    return part


def _annotation(data: Data, rows: NDArray[np.intp], groups: NDArray) -> pd.DataFrame:
    """Return the columns of `obs` that have one value in each group."""
    objects, first, columns = objects_of(data), np.unique(groups, return_index=True)[1], {}
    for name in objects[0].obs.columns:
        if all(name in adata.obs.columns for adata in objects):
            values = column_of(data, name).iloc[rows]
            if constant_within(pd.factorize(values)[0], groups):
                own = values.iloc[first].reset_index(drop=True)
                columns[name] = own.cat.remove_unused_categories() if own.dtype == "category" else own
    return pd.DataFrame(columns)
