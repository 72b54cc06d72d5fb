"""Opening an input, and settling once what its matrix holds and which genes each batch measured."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._annotated.checks import listed
from .._annotated.counts import Counts, Data, datasets_of, read_counts
from .._blocks.access import open_reader
from .._blocks.memory import estimate_memory, share_memory
from .._blocks.probe import probe
from .._blocks.reader import Reader, Resources
from .._blocks.transform import Transform
from .._inmf.model import Model
from .._inmf.preprocess.detection import Detection, detection_of, find_unmeasured
from .._inmf.preprocess.genes import Moments, differ_by_noise_alone
from .._inmf.solve.problem import Cells
from .options import Options
from .values import Kinds, settle_values

logger = logging.getLogger("scintegrate")
_FEW_CELLS = 10


@dataclass(frozen=True)
class Input:
    """An open matrix, with each batch's kind of values. `counts.measured` includes what the values showed."""

    counts: Counts
    reader: Reader
    kinds: Kinds
    detection: Detection
    detected: NDArray[np.bool_] | None
    """Where zeros or NaN stood for unmeasured genes: those that each batch detects, and so surely measured."""
    alike: bool
    """Whether the batches differ by noise alone. Steps that treated them apart would then only add that noise."""

    def cells(self, columns: NDArray[np.intp], target_sum: float, *, log: bool) -> tuple[Cells, Moments]:
        """Read these columns into blocks, with counts normalised."""
        cells, moments = self.reader.cells(self.kinds.transform(target_sum, log=log), columns)
        # A few cells may lack the chosen genes by chance.
        empty = (moments.inverse_totals == 0) | (~moments.sums.any(axis=1) & (moments.n_cells >= _FEW_CELLS))
        if empty.any():
            where = " in the chosen genes" * bool(moments.inverse_totals[empty].all())
            raise ValueError(
                f"There are no counts{where} in batch {listed(self.counts.batches.names[empty])}. Remove those cells, "
                "or check that layer= and mask_var= suit them."
            )
        return cells, moments


def read_batches(data: Data, options: Options) -> Counts:
    """Return the matrix of an input that must have batches."""
    counts = read_counts(data, options.batch_key, options.layer, options.measured)
    if options.batch_key is None and datasets_of(data) is None:
        raise ValueError(f"Pass batch_key, the obs column of each cell's batch. There is {listed(data.obs.columns)}.")
    return counts


@contextmanager
def open_input(
    counts: Counts, options: Options, n_genes: int, n_comps: int, sample_size: int, model: Model | None = None
) -> Iterator[Input]:
    """Open the matrix, if a fit of this size can be held. A query's zeros are judged by its `model`."""
    codes = counts.batches.codes
    estimate = estimate_memory(counts.matrix, codes, n_genes, n_comps, sample_size)
    threads, cache = share_memory(estimate, options.memory_limit, options.n_jobs, lazy=counts.lazy)
    resources = Resources(threads, cache, options.scratch_dir, options.progress, options.client)
    with open_reader(counts.matrix, codes, resources) as reader:
        yield _settle(counts, reader, options, None if model is None else model.detection)


def _settle(counts: Counts, reader: Reader, options: Options, known: Detection | None) -> Input:
    logged = Transform(np.full(len(counts.batches), 1e4), np.ones(len(counts.batches), bool))
    sample = probe(reader.source, reader.batches, logged, reader.pool)
    kinds, moments = settle_values(counts, sample, options.values), sample.moments
    measured = counts.measured & ~sample.missing
    reader.interpret(reader.batches, measured)
    judged = measured.copy()
    judged[counts.batches.find(list(options.measured or {}), "measured")] = False  # the caller's word holds
    unmeasured = find_unmeasured(moments, judged, counts.genes, known)
    if unmeasured.any() and moments.n_cells.sum() < len(reader.batches):
        unmeasured = find_unmeasured(moments := reader.moments(logged), judged, counts.genes, known)
    measured &= ~unmeasured
    reader.interpret(reader.batches, measured, kinds.names == "methylation")
    found = (counts.measured & ~measured).sum(axis=1)
    for name, count in zip(counts.batches.names[found > 0], found[found > 0], strict=True):
        logger.info(
            "Taking %d genes for not measured in batch %r, whose cells all hold zero or NaN there.", count, name
        )
    detected = measured & (moments.sums > 0) if found.any() else None
    batches = list(range(len(measured)))
    alike = bool(moments.sums.any()) and differ_by_noise_alone(moments, batches)
    detection = detection_of(moments.pooled(batches) if alike else moments, counts.genes)
    return Input(replace(counts, measured=measured), reader, kinds, detection, detected, alike)
