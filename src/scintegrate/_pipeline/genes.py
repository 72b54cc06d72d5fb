"""Choosing the genes of a fit."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._annotated.counts import Counts, gene_mask
from .._annotated.inmf import find_genes
from .._inmf.preprocess.assays import bridging_genes
from .._inmf.preprocess.genes import GeneRule
from .options import N_TOP_GENES, Default, Options
from .read import Input

logger = logging.getLogger("scintegrate")
TARGET_SUMS = {"dispersion": 1e6, "seurat": 1e4, "liger": 1}
_LEAST_OVERLAP = 10


def marked_genes(counts: Counts, options: Options) -> NDArray[np.bool_] | None:
    """Return the genes that the caller chose, or None if they are still to be selected."""
    marks = options.mask_var
    if marks is Default.MARKED and options.n_top_genes is None and options.init is not None:
        marks = np.isin(np.arange(len(counts.genes)), find_genes(options.init, counts.genes))
    if marks is None:
        return None
    if marks is not Default.MARKED:
        mask = gene_mask(counts.members, counts.genes, marks, "mask_var")
        if not mask.any():
            raise ValueError("mask_var marks no gene. Leave it out, and genes are selected for you.")
        return mask
    marked = any(marks.value in member.adata.var for member in counts.members)
    if not marked or options.n_top_genes is not None or options.gene_batches is not None:
        return None
    mask = gene_mask(counts.members, counts.genes, marks.value, "mask_var")
    if not mask.any():
        return None
    logger.info("Using the %d genes marked in var[%r].", mask.sum(), marks.value)
    return mask


def most_genes(counts: Counts, marked: NDArray[np.bool_] | None, options: Options) -> int:
    """Return how many genes `choose_genes` may choose, before the matrix is read."""
    selected = (options.n_top_genes or N_TOP_GENES) * (1 if counts.measured.all() else 2)
    return min(len(counts.genes), selected) if marked is None else int(marked.sum())


def choose_genes(
    source: Input, assays: NDArray, marked: NDArray[np.bool_] | None, options: Options
) -> NDArray[np.intp]:
    """Return the columns to fit: the marked ones, or else the most variable."""
    measured = source.counts.measured
    shared = options.steps.shared_genes(measured)
    bridging = shared & bridging_genes(measured, assays)
    _check_overlap(source.counts, bridging if marked is None else bridging & marked)
    chosen = _variable_genes(source, bridging, options) if marked is None else marked
    columns = np.flatnonzero(chosen & (shared | (options.unshared & measured.any(axis=0))))
    if not len(columns):
        raise ValueError("The matrix holds no counts. Check layer=.")
    options.check_n_comps(len(columns))
    return columns


def _check_overlap(counts: Counts, shared: NDArray[np.bool_]) -> None:
    overlap = (counts.measured & shared).sum(axis=1)
    if not counts.measured.all() and overlap.min() < _LEAST_OVERLAP:
        raise ValueError(
            f"Batch {counts.batches.names[overlap.argmin()]!r} shares {overlap.min()} usable features with the rest, "
            f"and iNMF needs at least {_LEAST_OVERLAP}. If the names differ only in form (letter case, Ensembl ids "
            "against symbols), convert them. For modalities without common features, use si.tl.synmatch."
        )


def _variable_genes(source: Input, shared: NDArray[np.bool_], options: Options) -> NDArray[np.bool_]:
    n_top, everything, kinds = options.n_top_genes or N_TOP_GENES, np.ones(len(shared), bool), source.kinds.names
    if len(shared) <= n_top or (options.n_top_genes is None and (kinds == "scaled").all()):
        return everything
    voters = options.gene_batches
    if voters is None and (kinds == "counts").any():
        voters = list(source.counts.batches.names[kinds == "counts"])
    rule = gene_rule(source, options.steps.gene_selection, voters)
    chosen = rule.select(n_top, shared).chosen
    if not shared.all():
        # An unshared feature must be among the best of its own batch, or files' stray genes would fill the list.
        rule = replace(rule, batches=np.arange(len(kinds)))
        chosen |= rule.select(n_top, ~shared & (rule.select(n_top, everything).n_batches > 0)).chosen
    logger.info("Selected %d genes by %r.", chosen.sum(), rule.flavor)
    return chosen


def gene_rule(source: Input, flavor: str, batches: Sequence[Any] | None, combine: str = "union") -> GeneRule:
    """Read the matrix once, and return what selects genes from its moments."""
    voters: NDArray[np.intp] = np.arange(len(source.counts.batches))
    if batches is not None:
        voters = source.counts.batches.find(batches, "the choice of batches that select genes")
    if (source.kinds.names[voters] != "counts").any():
        if flavor == "liger":
            raise ValueError("flavor='liger' compares genes with Poisson sampling, so it needs counts.")
        flavor = "dispersion"  # the one ranking that assumes no particular scale
    moments = source.reader.moments(source.kinds.transform(TARGET_SUMS[flavor], log=flavor == "dispersion"))
    return GeneRule(moments, voters, flavor, combine)
