"""New cells in an existing model: reading them on its genes and scales, and embedding them in its coordinates."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.checks import check_key, check_non_negative
from .._annotated.counts import Counts
from .._annotated.inmf import find_genes
from .._annotated.model import Alignment, AnchoredAlignment, Model
from .._annotated.values import Values, settle_values
from .._inmf.anchors import apply_anchors, as_reference, find_anchors
from .._inmf.centroid import CentroidAlignment, align_centroids
from .._inmf.coordinates import apply_coordinates
from .._inmf.flavors import FLAVORS, LIGER2
from .._inmf.genes import Moments
from .._inmf.problem import Factors, Problem
from .._inmf.projector import Projector
from .._inmf.quantile import align_quantiles
from .._inmf.scaling import root_mean_square
from .._inmf.solution import collect_cells, unchanged_gauge
from .._inmf.tempering import temper
from .._numerics.neighbors import unit_rows
from .._warnings import warn
from ._align import warn_of_uncorrected
from ._decode import Decoded, Machine, own_scale, ready_to_factorise

logger = logging.getLogger("scintegrate")
MIN_COVERAGE = 0.2
_GOOD_COVERAGE = 0.7
_LARGEST_GENE = 3


def match_genes(model: Model, counts: Counts, min_coverage: float) -> tuple[NDArray[np.intp], NDArray[np.bool_], float]:
    """Return the model's genes' columns, which of them each batch measured, and the least share of them in a batch."""
    check_non_negative("min_coverage", min_coverage)
    columns = find_genes(model, counts.genes)
    measured = counts.measured[:, columns] & (columns >= 0)
    found, wanted = int(measured[:, model.shared].sum(axis=1).min()), int(model.shared.sum())
    report = f"The data have {found} of the model's {wanted} genes ({found / wanted:.0%})."
    if found < max(min_coverage * wanted, 1):
        raise ValueError(f"{report} {_why_unmatched(model.genes[model.shared], counts.genes, found)}")
    logger.info(report)
    if found < _GOOD_COVERAGE * wanted:
        warn(f"{report} Cells are placed by those alone, and less exactly. Keep all genes, and not only variable ones.")
    return columns, measured, found / wanted


def _why_unmatched(wanted: pd.Index, genes: pd.Index, found: int) -> str:
    wanted, genes = wanted.astype(str), genes.astype(str)
    if wanted.str.upper().isin(genes.str.upper()).sum() > 2 * found:
        example = wanted[wanted.str.upper().isin(genes.str.upper()) & ~wanted.isin(genes)][0]
        return (
            f"The names differ in letter case: the model has {example!r}. "
            "Rename them, or map orthologues if the species differ."
        )
    model_ids, data_ids = (
        np.mean([bool(re.match(r"ENS[A-Z]*G\d", name)) for name in names]) > 0.5 for names in (wanted, genes)
    )
    if model_ids != data_ids:
        ids, symbols = ("model", "data") if model_ids else ("data", "model")
        return f"Genes are Ensembl ids in the {ids} and symbols in the {symbols}. Set var_names to the model's kind."
    if model_ids and wanted.str.split(".").str[0].isin(genes.str.split(".").str[0]).sum() > 2 * found:
        return "The Ensembl ids differ in their version suffixes. Give them the model's."
    examples = "" if found else f": the model has names such as {wanted[0]!r}, and the data {genes[0]!r}"
    return (
        f"That is too few to place cells{examples}. Lower min_coverage for a targeted panel, or use si.tl.synmatch "
        "where features differ in kind."
    )


def likest_batches(model: Model, measured: NDArray, values: NDArray, moments: Moments, like: Any) -> NDArray[np.intp]:
    """Return, for each new batch, a batch of the model whose assay it is taken to be.

    The kind of values decides, then the features, and then how alike the genes' scales are.
    """
    if like is not None:
        return np.full(len(measured), model.batches.get_loc(str(like)))
    known = np.unique(model.assays, return_index=True)[1]
    chosen = np.zeros(len(measured), np.intp)
    if len(known) == 1:
        return chosen
    for batch, own in enumerate(own_scale(model.flavor, moments, measured, np.arange(len(measured)))):
        scales = np.vstack([own, model.scale[known]])[:, measured[batch]]
        scales = unit_rows(scales - scales.mean(axis=1, keepdims=True))
        features, kinds = (model.measured[known] != measured[batch]).sum(axis=1), model.values[known] != values[batch]
        chosen[batch] = known[np.lexsort((-scales[1:] @ scales[0], features, kinds, model.energy[known] == 0))[0]]
    return chosen


def _assay_scale(model: Model, batch: int) -> NDArray:
    """Return the root mean square of the scales in a batch's assay. Unlike a query's own, it suits any composition."""
    weights = (model.assays == model.assays[batch])[:, None] * model.measured * model.n_cells[:, None]
    return np.sqrt((weights * model.scale.astype(float) ** 2).sum(axis=0) / weights.sum(axis=0).clip(1))


@contextmanager
def decode_for(
    model: Model, counts: Counts, columns: NDArray, measured: NDArray, values: Values, like: Any, machine: Machine
) -> Iterator[Decoded]:
    """Read new cells on the model's genes, and scale them as the model's cells of their assay were."""
    if like is not None:
        check_key(str(like), model.batches, "the model's batches")
    flavor = FLAVORS[model.flavor]
    with machine.reader(counts, len(columns), model.n_comps, 0) as reader:
        kinds = settle_values(counts, reader, values)
        cells, moments = reader.cells(kinds.transform(flavor.target_sum, log=flavor.log), columns)
        likest = likest_batches(model, measured, kinds.names, moments, like)
        if (unlike := kinds.names != model.values[likest]).any() and values is None:
            raise ValueError(
                f"The model was fitted to values={model.values[likest][unlike][0]!r}, and these are counts. Prepare "
                "them in the same way, and pass that as values=."
            )
        scale = model.scale[likest]
        if model.flavor == LIGER2:  # a gene that the reference barely expressed would otherwise swamp the rest
            scales = {batch: _assay_scale(model, batch) for batch in np.unique(likest)}
            scale = np.array([scales[batch] for batch in likest], np.float32)
            scale = np.maximum(scale, (scale > 0) * root_mean_square(moments).astype(np.float32) / _LARGEST_GENE)
        scale[ready_to_factorise(kinds, model.flavor)] = 1
        yield Decoded(
            counts,
            model.flavor,
            columns,
            kinds,
            model.assays[likest],
            measured,
            model.shared,
            cells,
            moments,
            scale,
            reader,
        )


def place(
    model: Model, decoded: Decoded, problem: Problem, factors: Factors, rng: np.random.Generator, *, fitted: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32], Alignment]:
    """Return the new cells' H and embedding, and the model's alignment with their batches appended.

    Cells that were `fitted` to the model also align with each other. Projected ones each align with the model alone.
    """
    codes, pool, known = decoded.counts.batches.codes, decoded.reader.pool, model.alignment
    collect = partial(collect_cells, decoded.cells, problem, factors, unchanged_gauge(model.n_comps), solved=fitted)
    if isinstance(known, CentroidAlignment):
        H, _ = collect(None)
        embedding, new = align_centroids(H, codes, problem.n_live, known.ridge, pool, known)
        return H, embedding, replace(known, shifts=np.concatenate([known.shifts, new.shifts]))
    if not isinstance(known, AnchoredAlignment):
        H, _ = collect(None)
        embedding, uncorrected = align_quantiles(H, codes, known, pool, reference=None)
        warn_of_uncorrected(uncorrected, len(H))
        return H, embedding, known

    likest = [np.argmax(model.assays == assay) for assay in decoded.assays]
    projector, coordinates = Projector(known.bases, decoded.assays), known.coordinates.for_batches(likest)
    reference = as_reference(known.anchors, rng)
    if len(known.bases) == 1:
        projector = temper(decoded.cells, problem, projector, coordinates, reference, fully=fitted)
    H, embedding = collect(projector)
    apply_coordinates(embedding, codes, coordinates, pool)
    anchors = find_anchors(embedding, codes, rng, pool, reference, together=fitted)
    apply_anchors(embedding, codes, anchors, pool)
    coordinates = known.coordinates.for_batches([*range(len(model.batches)), *likest])
    return H, embedding, AnchoredAlignment(known.bases, coordinates, known.anchors.followed_by(anchors))
