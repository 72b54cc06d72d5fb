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
from .._inmf.preprocess.genes import GeneRule, Selection
from .._inmf.preprocess.modules import Module
from .assays import find_assays
from .modules import add_modules, among
from .options import N_TOP_GENES, Default, Options
from .overlap import check_overlap
from .read import Input, open_input

logger = logging.getLogger("scintegrate")
TARGET_SUMS = {"dispersion": 1e6, "seurat": 1e4, "liger": 1}
_MOST_VOTERS = 256  # more batches would hardly change the ranking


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
) -> tuple[NDArray[np.intp], list[Module]]:
    """Return the columns to fit, which are the marked ones or else the most variable, and the modules among them."""
    measured = source.counts.measured
    shared, bridging = options.steps.shared_genes(measured), _relating_genes(source, assays, options)
    check_overlap(source, bridging if marked is None else bridging & marked)
    selection = _variable_genes(source, bridging, options) if marked is None else marked
    chosen, modules = add_modules(source, selection, bridging, options)
    columns = np.flatnonzero(chosen & (shared | (options.unshared & measured.any(axis=0))))
    if not len(columns):
        raise ValueError("The matrix holds no counts. Check layer=.")
    options.check_n_comps(len(columns))
    return columns, among(modules, columns)


def _variable_genes(source: Input, shared: NDArray[np.bool_], options: Options) -> Selection | NDArray[np.bool_]:
    n_top = options.n_top_genes or N_TOP_GENES
    if len(shared) <= n_top or (options.n_top_genes is None and (source.kinds.names == "scaled").all()):
        return np.ones(len(shared), bool)
    rule = gene_rule(source, options.steps.gene_selection, options.gene_batches)
    selection = rule.select_with_unshared(n_top, shared)
    logger.info("Selected %d genes by %r.", selection.chosen.sum(), rule.flavor)
    return selection


def gene_rule(source: Input, flavor: str, batches: Sequence[Any] | None, combine: str = "union") -> GeneRule:
    """Read the matrix once, and return what selects genes from its moments. By default the batches of counts vote."""
    counted = source.kinds.names == "counts"
    voters = np.flatnonzero(counted | ~counted.any())
    if batches is not None:
        voters = source.counts.batches.find(batches, "the choice of batches that select genes")
    if not counted[voters].all():
        if flavor == "liger":
            raise ValueError("flavor='liger' compares genes with Poisson sampling, so it needs counts.")
        flavor = "dispersion"  # the one ranking that assumes no particular scale
    read = np.arange(len(counted))
    # LIGER's rule takes any batch's word for a gene, and an unshared gene needs that of its own batches.
    if len(voters) > _MOST_VOTERS and flavor != "liger" and source.counts.measured.all():
        firsts = np.unique(source.reader.batches, return_index=True)[1]  # so that the batches' names play no part
        drawn = np.random.default_rng(0).permutation(voters[np.argsort(firsts[voters])])[:_MOST_VOTERS]
        read = voters = np.sort(drawn)
    moments = source.reader.moments(source.kinds.transform(TARGET_SUMS[flavor], log=flavor == "dispersion"), read)
    return GeneRule(moments, voters, flavor, combine)


def rank_genes(counts: Counts, options: Options, flavor: str, combine: str) -> tuple[Selection, NDArray[np.float64]]:
    """Return what a fit with these options would select by this ranking, and the genes' means."""
    n_top = options.n_top_genes or (None if flavor == "liger" else N_TOP_GENES)
    with open_input(counts, options, 0, 0, 0) as source:
        shared = _relating_genes(source, find_assays(source, options), options)
        rule = gene_rule(source, flavor, options.gene_batches, combine)
        selection = rule.select_with_unshared(n_top, shared)
        if n_top is not None and len(shared) <= n_top:
            selection = replace(selection, chosen=np.ones(len(shared), bool))
        elif flavor == "seurat":
            selection = replace(selection, chosen=add_modules(source, selection, shared, options)[0])
    return selection, rule.moments.sums.sum(axis=0) / rule.moments.n_cells.sum()


def _relating_genes(source: Input, assays: NDArray, options: Options) -> NDArray[np.bool_]:
    return options.steps.shared_genes(source.counts.measured) & bridging_genes(source.counts.measured, assays)
