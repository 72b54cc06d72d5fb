"""Opening an input, and settling once what its matrix holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._annotated.checks import listed
from .._annotated.counts import Counts, Data, datasets_of, read_counts
from .._blocks.access import open_reader
from .._blocks.memory import estimate_memory, share_memory
from .._blocks.reader import Reader, Resources
from .._inmf.preprocess.genes import Moments
from .._inmf.solve.problem import Cells
from .options import Options
from .values import Kinds, settle_values


@dataclass(frozen=True)
class Input:
    """An open matrix, with each batch's kind of values."""

    counts: Counts
    reader: Reader
    kinds: Kinds

    def cells(self, columns: NDArray[np.intp], target_sum: float, *, log: bool) -> tuple[Cells, Moments]:
        """Read these columns into blocks, with counts normalised."""
        return self.reader.cells(self.kinds.transform(target_sum, log=log), columns)


def read_batches(data: Data, options: Options) -> Counts:
    """Return the matrix of an input that must have batches."""
    counts = read_counts(data, options.batch_key, options.layer, options.measured)
    if options.batch_key is None and datasets_of(data) is None:
        raise ValueError(f"Pass batch_key, the obs column of each cell's batch. There is {listed(data.obs.columns)}.")
    return counts


@contextmanager
def open_input(counts: Counts, options: Options, n_genes: int, n_comps: int, sample_size: int) -> Iterator[Input]:
    """Open the matrix, if a fit of this size can be held."""
    codes = counts.batches.codes
    estimate = estimate_memory(counts.matrix, codes, n_genes, n_comps, sample_size)
    threads, cache = share_memory(estimate, options.memory_limit, options.n_jobs, lazy=counts.lazy)
    resources = Resources(threads, cache, options.scratch_dir, options.progress, options.client)
    with open_reader(counts.matrix, codes, resources) as reader:
        yield Input(counts, reader, settle_values(counts, reader, options.values))
