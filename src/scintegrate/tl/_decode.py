"""From an annotated input to blocks that can be fitted any number of times."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._annotated.batches import BatchKey
from .._annotated.checks import check_choice, check_count, check_non_negative, listed
from .._annotated.counts import Counts, Data, Measured, gene_mask, read_counts
from .._annotated.values import Kinds, Values, settle_values
from .._blocks.memory import estimate_demand, share_memory
from .._blocks.reader import Reader, Resources, open_reader
from .._inmf.assays import bridging_genes
from .._inmf.flavors import FLAVORS, LIGER2
from .._inmf.genes import GeneRule, Moments
from .._inmf.problem import Cells, Problem
from .._inmf.scaling import gain_of, pooled_deviation, root_mean_square
from .._inmf.start import default_sample_size
from ..pp._select_genes import N_TOP_GENES, gene_rule
from ._assays import find_assays

logger = logging.getLogger("scintegrate")
LAM = 5.0
MOST_FACTORS = 1000
_LEAST_OVERLAP = 10


class Default(Enum):
    """An argument that was not given, where None has a meaning of its own."""

    MARKED = "highly_variable"

    def __repr__(self) -> str:
        return f"<{self.value}>"


MaskVar = str | Sequence[str] | NDArray[np.bool_] | Literal[Default.MARKED] | None
Lam = float | Mapping[Any, float]


@dataclass(frozen=True)
class Machine:
    """The arguments that say where a call runs, and never change its result."""

    n_jobs: int | None = None
    memory_limit: int | str | None = None
    scratch_dir: str | os.PathLike[str] | None = None
    client: Any = None
    progress: bool | None = None

    @contextmanager
    def reader(self, counts: Counts, n_genes: int, n_comps: int, sample_size: int) -> Iterator[Reader]:
        """Open the matrix, if a fit of this size can be held."""
        if self.scratch_dir is not None and self.client is None and not Path(self.scratch_dir).is_dir():
            raise NotADirectoryError(f"scratch_dir={os.fspath(self.scratch_dir)!r} is not an existing folder.")
        codes = counts.batches.codes
        demand = estimate_demand(counts.matrix, codes, n_genes, n_comps, sample_size)
        threads, cache = share_memory(demand, self.memory_limit, self.n_jobs, lazy=counts.lazy)
        with open_reader(
            counts.matrix, codes, Resources(threads, cache, self.scratch_dir, self.progress, self.client)
        ) as reader:
            yield reader


@dataclass(frozen=True)
class Reading:
    """The arguments that say how an input becomes the scaled matrix E."""

    batch_key: BatchKey
    flavor: str
    layer: str | None = None
    values: Values = None
    mask_var: MaskVar = Default.MARKED
    n_top_genes: int | None = None
    measured: Measured | None = None
    assay_key: str | None = None
    gene_batches: Sequence[Any] | None = None
    unshared: bool = True


@dataclass(frozen=True)
class Decoded:
    """The selected genes of an input, in blocks, with their scales."""

    counts: Counts
    flavor: str
    columns: NDArray[np.intp]
    kinds: Kinds
    assays: NDArray[np.int64]
    measured: NDArray[np.bool_]
    shared: NDArray[np.bool_]
    cells: Cells
    moments: Moments
    scale: NDArray[np.float32]
    reader: Reader

    def problem(self, n_comps: int | None, lam: NDArray[np.float32]) -> Problem:
        """Return the objective for this many factors, or for the flavor's default."""
        n_comps = int(n_comps or min(FLAVORS[self.flavor].n_comps, len(self.columns)))
        gain = gain_of(self.scale) * self.measured
        energy = (self.moments.squares * gain.astype(float) ** 2).sum(axis=1)
        if not energy.any():
            raise ValueError("The selected genes have no counts in any cell. Check layer= and mask_var=.")
        return Problem(n_comps, self.moments.n_cells, energy, lam, gain, self.measured, self.shared)


def penalties(counts: Counts, lam: Lam | None, default: float = LAM) -> NDArray[np.float32]:
    """Return each batch's lam."""
    values = counts.batches.spread(lam, default, "lam")
    for value in values:
        check_non_negative("lam", value)
    return np.array(values, np.float32)


def read_input(data: Data, reading: Reading) -> Counts:
    """Check the arguments, and return the matrix and its batches."""
    check_choice("flavor", reading.flavor, FLAVORS)
    if reading.n_top_genes is not None:
        check_count("n_top_genes", reading.n_top_genes)
    counts = read_counts(data, reading.batch_key, reading.layer, reading.measured)
    if reading.batch_key is None and counts.members[0].adata is data:
        raise ValueError(f"Pass batch_key, the obs column of each cell's batch. There is {listed(data.obs.columns)}.")
    return counts


def check_n_comps(n_comps: int, n_genes: int) -> None:
    """Refuse more factors than the genes can carry."""
    check_count("n_comps", n_comps)
    if n_comps > n_genes:
        raise ValueError(f"n_comps={n_comps} is more factors than the {n_genes} genes. Lower it, or use more genes.")
    if n_comps > MOST_FACTORS:
        raise ValueError(f"n_comps={n_comps} is above the limit of {MOST_FACTORS} factors. Most data need 20 to 50.")


@contextmanager
def decode(
    counts: Counts, reading: Reading, machine: Machine, n_comps: int | None, sample_size: int | None = None
) -> Iterator[Decoded]:
    """Select genes, read them into blocks and scale them. `n_comps` is the most factors that will be fitted."""
    flavor, n_top = FLAVORS[reading.flavor], reading.n_top_genes or N_TOP_GENES
    # As published, one batch's gap makes a feature unshared. In our flavor, any two batches share what they measured.
    shared = counts.measured.sum(axis=0) >= (
        len(counts.batches) if reading.flavor == LIGER2 else min(2, len(counts.batches))
    )
    chosen = _marked_genes(counts, reading)
    most_genes = min(len(shared), n_top * (1 if counts.measured.all() else 2)) if chosen is None else int(chosen.sum())
    if n_comps is not None:
        check_n_comps(n_comps, most_genes)
    size = n_comps or flavor.n_comps
    with machine.reader(counts, most_genes, size, sample_size or default_sample_size(size)) as reader:
        kinds = settle_values(counts, reader, reading.values)
        assays = find_assays(counts, reader, kinds, reading.assay_key, reading.measured)
        bridging = shared & bridging_genes(counts.measured, assays)
        _check_overlap(counts, bridging if chosen is None else bridging & chosen)
        if chosen is None:
            chosen = _select_genes(counts, reader, kinds, reading, bridging)
        columns = np.flatnonzero(chosen & (shared | (reading.unshared & counts.measured.any(axis=0))))
        if not len(columns):
            raise ValueError("The matrix holds no counts. Check layer=.")
        if n_comps is not None:
            check_n_comps(n_comps, len(columns))
        cells, moments = reader.cells(kinds.transform(flavor.target_sum, log=flavor.log), columns)
        measured = counts.measured[:, columns]
        scale = own_scale(reading.flavor, moments, measured, assays)
        scale[ready_to_factorise(kinds, reading.flavor)] = 1
        yield Decoded(
            counts,
            reading.flavor,
            columns,
            kinds,
            assays,
            measured,
            shared[columns],
            cells,
            moments,
            scale.astype(np.float32),
            reader,
        )


def own_scale(flavor: str, moments: Moments, measured: NDArray, assays: NDArray) -> NDArray[np.float64]:
    """Return the scale that the flavor gives each gene in each batch of a fit."""
    return root_mean_square(moments) if flavor == LIGER2 else pooled_deviation(moments, measured, assays)


def ready_to_factorise(kinds: Kinds, flavor: str) -> NDArray[np.bool_]:
    """Return the batches that are not scaled. As published, reversed methylation is not."""
    return np.isin(kinds.names, ["scaled", "methylation"] if flavor == LIGER2 else ["scaled"])


def _marked_genes(counts: Counts, reading: Reading) -> NDArray[np.bool_] | None:
    """Return the genes that the caller chose, or None if they are still to be selected."""
    marks = reading.mask_var
    if marks is None:
        return None
    if marks is not Default.MARKED:
        mask = gene_mask(counts.members, counts.genes, marks, "mask_var")
        if not mask.any():
            raise ValueError("mask_var marks no gene. Leave it out, and genes are selected for you.")
        return mask
    marked = any(marks.value in member.adata.var for member in counts.members)
    if not marked or reading.n_top_genes is not None or reading.gene_batches is not None:
        return None
    mask = gene_mask(counts.members, counts.genes, marks.value, "mask_var")
    if not mask.any():
        return None
    logger.info("Using the %d genes marked in var[%r].", mask.sum(), marks.value)
    return mask


def _check_overlap(counts: Counts, shared: NDArray[np.bool_]) -> None:
    overlap = (counts.measured & shared).sum(axis=1)
    if not counts.measured.all() and overlap.min() < _LEAST_OVERLAP:
        raise ValueError(
            f"Batch {counts.batches.names[overlap.argmin()]!r} shares {overlap.min()} usable features with the rest, "
            f"and iNMF needs at least {_LEAST_OVERLAP}. If the names differ only in form (letter case, Ensembl ids "
            "against symbols), convert them. For modalities without common features, use si.tl.synmatch."
        )


def _select_genes(counts: Counts, reader: Reader, kinds: Kinds, reading: Reading, shared: NDArray) -> NDArray[np.bool_]:
    n_top, everything = reading.n_top_genes or N_TOP_GENES, np.ones(len(shared), bool)
    if len(shared) <= n_top or (reading.n_top_genes is None and (kinds.names == "scaled").all()):
        return everything
    flavor = FLAVORS[reading.flavor].gene_selection
    voters = reading.gene_batches
    if voters is None and (counted := kinds.names == "counts").any():
        voters = list(counts.batches.names[counted])
    rule = gene_rule(counts, reader, kinds, flavor, voters)
    chosen = rule.select(n_top, shared).chosen
    if not shared.all():
        # An unshared feature must be among the best of its own batch, or files' stray genes would fill the list.
        rule = GeneRule(rule.moments, np.arange(len(counts.batches)), rule.flavor)
        chosen |= rule.select(n_top, ~shared & (rule.select(n_top, everything).n_batches > 0)).chosen
    logger.info("Selected %d genes by %r.", chosen.sum(), rule.flavor)
    return chosen
