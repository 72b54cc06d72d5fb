"""Reading the expression that a fit saw, for the steps that look at genes after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.counts import Counts
from .._blocks.access import open_reader
from .._blocks.chosen import read_rows
from .._blocks.chunks import Chunk
from .._blocks.memory import light_resources
from .._blocks.reader import Reader
from .._blocks.recover import Recovery, row_sums
from .._blocks.rows import Rows
from .._blocks.transform import Transform, column_map
from .._inmf.preprocess.genes import GeneRule, Moments

TARGET_SUM = 1e4
_N_GENES = 2000


class Scale(NamedTuple):
    """What the values of a fit need, to be compared as ratios and to be shown. The defaults are those of counts."""

    normalise_ratios: bool = True
    normalise_shown: bool = True
    log: float = 0.0
    """As in `Recovery`, for values that were fitted as logarithms."""


@dataclass(frozen=True)
class Expression:
    """A matrix, which genes each batch measured, and how each part of the cells is read."""

    counts: Counts
    measured: NDArray[np.bool_]
    parts: NDArray[np.intp]
    recoveries: NDArray[np.float64]
    scales: NDArray[np.float64]
    """With `recoveries`, a row of fields for each part."""
    totals: NDArray[np.float32]
    """Infinite where they are not known."""
    n_jobs: int | None

    def chunks(
        self, *, log: bool, columns: NDArray[np.intp] | None = None, rows: NDArray[np.intp] | None = None
    ) -> Iterator[tuple[NDArray[np.intp], Rows]]:
        """Yield cells and their counts per 10,000, in the matrix's order, for all genes or for some distinct ones.

        Values that the fit took as they were are not normalised, and only their logarithm is undone if `log` is off.
        """
        n_genes, wanted = len(self.counts.genes), np.zeros(len(self.parts), bool)
        wanted[slice(None) if rows is None else rows] = True
        places = None if columns is None else column_map(columns, n_genes)
        with reader_of(self.counts, self.n_jobs) as reader:

            def read(chunk: Chunk) -> list[tuple[NDArray[np.intp], Rows]]:
                own = chunk.start + np.flatnonzero(wanted[chunk.start : chunk.start + len(chunk.batches)])
                parts = read_rows(reader.source, own)
                return [(cells, self._convert(part, cells, places, log)) for cells, part in parts]

            for found in reader.map_chunks(read, "Reading cells"):
                yield from found

    def _convert(self, values: Rows, cells: NDArray, places: NDArray | None, log: bool) -> Rows:
        parts, totals = self.parts[cells], self.totals[cells]
        way, scale = Recovery(*self.recoveries[parts].T), Scale(*self.scales[parts].T)
        normalise = scale.normalise_shown if log else scale.normalise_ratios
        values = way.apply(values, totals)
        if (failed := way.fails(values, totals)).any():
            raise unrecoverable(f"Row {cells[failed][0]} was changed in another way than the cells before it.")
        shares = np.where(np.isfinite(totals), row_sums(values) / totals.clip(1e-30), 1)
        transform = Transform(TARGET_SUM * shares * normalise, np.logical_and(log, normalise))
        values = transform.apply(values, np.arange(len(cells), dtype=np.int32), places)[0]
        return values if log else Recovery(scale.log).apply(values, totals)

    def variable_genes(self, rows: NDArray[np.intp], *, log: bool) -> sparse.csr_matrix:
        """Return these ascending rows on their most variable genes, without regard to batch."""
        n_genes = len(self.counts.genes)
        parts = [chunk.to_scipy(n_genes) for _, chunk in self.chunks(log=False, rows=rows)]
        sums, squares = (
            sum(np.bincount(part.indices, part.data**power, n_genes) for part in parts) for power in (1, 2)
        )
        moments = Moments(np.array([len(rows)]), np.atleast_2d(sums), np.atleast_2d(squares), np.ones(1))
        coverage = self.measured.sum(axis=0)
        chosen = GeneRule(moments, np.zeros(1, np.intp), "seurat").select(_N_GENES, coverage == coverage.max()).chosen
        if not chosen.any():
            raise ValueError("The matrix holds no counts. Check layer=.")
        values = sparse.vstack([part[:, chosen] for part in parts], format="csr")
        return values.log1p() if log else values


@contextmanager
def reader_of(counts: Counts, n_jobs: int | None) -> Iterator[Reader]:
    """Open the matrix as one batch, because that gives the shortest chunks."""
    codes = counts.batches.codes
    with open_reader(counts.matrix, np.zeros_like(codes), light_resources(n_jobs, lazy=counts.lazy)) as reader:
        reader.interpret(codes, counts.measured)
        yield reader


def unrecoverable(cause: str) -> ValueError:
    """Return the refusal to read a matrix."""
    return ValueError(
        f"The values that were fitted cannot be recovered. {cause} Keep them in a layer or in .raw before changing X, "
        "and name it with layer=."
    )
