"""New cells in an existing model: projecting them, or extending the model with them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from .._annotated.batches import BatchKey, obvious_batch_column
from .._annotated.checks import check_key, listed
from .._annotated.counts import Counts, Data, read_counts
from .._annotated.gene_names import differing_form
from .._annotated.inmf import Result, find_genes
from .._annotated.labels import Annotation
from .._inmf.anchored.embedding import AnchoredAlignment
from .._inmf.anchored.novelty import find_novelty
from .._inmf.flavors import FLAVORS
from .._inmf.model import Alignment, Model
from .._inmf.preprocess.genes import Moments
from .._inmf.preprocess.scaling import gain_of
from .._inmf.solve.problem import Factors, Problem, Sums
from .._inmf.solve.solution import no_rescaling
from .._inmf.solve.solver import Fit
from .._inmf.stages import Factorised, Scaled
from .._numerics.neighbors import unit_rows
from .._numerics.products import padded
from .._reference.labelling import MOST_NOVEL
from .._warnings import warn
from .annotate import Query, QueryGenes, annotate, lay_out
from .factorise import converge
from .options import Options
from .read import Input, open_input

logger = logging.getLogger("scintegrate")
_GOOD_COVERAGE = 0.7
_OTHER_SCALE = 5  # batch effects and the base of a logarithm change the values by less


@dataclass(frozen=True)
class _ScaledQuery:
    """New cells on a model's genes. `counterparts` has, for each of their batches, one of the model's of its assay."""

    source: Input
    columns: NDArray[np.intp]
    scaled: Scaled
    counterparts: NDArray[np.intp]
    coverage: float

    def result(self, model: Model, H: NDArray, embedding: NDArray, **others: Any) -> Result:
        totals, values = self.scaled.moments.totals, self.source.kinds.names
        return Result(self.source.counts, self.columns, model, H, embedding, totals, values, self.coverage, **others)


def project(data: Data, model: Model, options: Options) -> tuple[Result, Annotation]:
    """Solve new cells against W alone, and align each of their batches with the model."""
    counts = read_counts(data, _query_batch_key(data, model, options.batch_key), options.layer, options.measured)
    with _read_query(counts, model, options, fitted=False) as query:
        scaled, rng = query.scaled, options.generator
        problem = scaled.problem(model.n_comps, options.penalties(counts.batches))
        factors = Factors.of_shared(model.W, problem.n_live)
        new = Factorised(scaled, problem, factors, no_rescaling(model.n_comps), fitted=False)
        placed = cache(lambda: model.alignment.place(new, query.counterparts, rng))

        @cache
        def by_factors() -> NDArray | None:
            if not isinstance(known := model.alignment, AnchoredAlignment) or len(known.bases) > 1:
                return None
            return find_novelty(scaled.cells, problem, placed()[1], *known.span, rng, scaled.pool)

        annotation = _annotation(model, query, placed, by_factors)
        H, embedding, _ = placed()
        novelty = annotation.columns[0].calls.novelty if annotation.columns else by_factors()
    return query.result(model, H, embedding, projected=True, novelty=novelty, assays=scaled.assays), annotation


def extend(data: Data, model: Model, options: Options) -> tuple[Result, Annotation]:
    """Refit W with new batches and the model's sums, and align the new batches with the model and each other."""
    counts = read_counts(data, options.batch_key, options.layer, options.measured)
    if len(known := counts.batches.names.intersection(model.batches)):
        raise ValueError(
            f"The model already has a batch {listed(known)}. Pass a batch_key whose names are new, or use "
            "si.tl.project to place cells without adding them."
        )
    lam = options.penalties(counts.batches, float(np.median(model.lam)))
    with _read_query(counts, model, options, fitted=True) as query:
        problem = _with_earlier(query.scaled.problem(model.n_comps, lam), model)
        start = Factors.of_shared(model.W, len(problem.lam))
        start.V[problem.n_live :] = padded(model.V)
        fit = converge(query.scaled, problem, start, options)
        new = Factorised(query.scaled, problem, fit.factors, no_rescaling(model.n_comps), fitted=True)
        H, embedding, alignment = model.alignment.place(new, query.counterparts, options.generator)
        annotation = _annotation(model, query, lambda: (H, embedding), lambda: None)
    return query.result(_extended(model, query, problem, fit, alignment), H, embedding), annotation


def _query_batch_key(data: Data, model: Model, batch_key: BatchKey) -> BatchKey:
    """Return the caller's key, or else a column whose name says that it holds the batches."""
    if batch_key is not None or not isinstance(data, AnnData):
        return batch_key
    if (found := obvious_batch_column(data)) is None:
        logger.info("The query is taken for one batch. If it joins several runs or studies, pass batch_key.")
        return None
    if model.detection is None:  # a model of release 0.1.0 places cells where it always did
        logger.info("The query is taken for one batch. If obs[%r] holds its batches, pass that as batch_key.", found)
        return None
    logger.info("Taking obs[%r] for the query's batches. Pass batch_key=[] if it is one batch.", found)
    return found


def _annotation(
    model: Model, query: _ScaledQuery, placed: Callable[[], tuple], by_factors: Callable[[], NDArray | None]
) -> Annotation:
    """Label the cells and lay them out, as far as the model can.

    `placed` returns H and the embedding. Labels seldom need them, and a sample of all genes is gone before they exist.
    """
    if (reference := model.reference) is None:
        return Annotation([])

    def novelty() -> NDArray:
        return np.where(placed()[0].any(axis=1), 0 if (scores := by_factors()) is None else scores, MOST_NOVEL)

    genes, pool = QueryGenes.of_blocks(query.source, query.scaled.cells, query.scaled.assays, model), query.scaled.pool
    n_cells = len(query.source.counts.batches.codes)
    columns = annotate(
        reference,
        Query(n_cells, lambda: placed()[1], np.arange(n_cells), genes, bool(model.assays.any()), novelty),
        pool,
    )
    if reference.layout is None:
        return Annotation(columns)
    return Annotation(columns, reference.basis, lay_out(reference, placed()[1], columns, pool))


@contextmanager
def _read_query(counts: Counts, model: Model, options: Options, *, fitted: bool) -> Iterator[_ScaledQuery]:
    """Read new cells on the model's genes, and scale them as the model's cells of their assay were."""
    if options.like is not None:
        check_key(str(options.like), model.batches, "the model's batches")
    flavor, columns = FLAVORS[model.flavor], find_genes(model, counts.genes)
    with open_input(counts, options, len(columns), model.n_comps, 0, model) as source:
        measured, kinds, reader = source.counts.measured[:, columns] & (columns >= 0), source.kinds, source.reader
        coverage = _coverage(model, source.counts, measured, options.min_coverage)
        cells, moments = source.cells(columns, model.target_sum, log=model.log)
        counterparts = _counterparts(model, measured, kinds.names, moments, options.like)
        _check_values(model, counterparts, kinds.names, moments, measured, stated=options.values is not None)
        scale = kinds.scales(flavor.new_scale(model, counterparts, moments, fitted=fitted), flavor)
        assays = model.assays[counterparts]
        scaled = Scaled(
            cells, reader.batches, assays, measured, model.shared, moments, scale, reader.pool, reader.release
        )
        yield _ScaledQuery(source, columns, scaled, counterparts, coverage)


def _coverage(model: Model, counts: Counts, measured: NDArray[np.bool_], least: float) -> float:
    """Return the least share of the model's genes that a batch measured."""
    found, wanted = int(measured[:, model.shared].sum(axis=1).min()), int(model.shared.sum())
    report = f"The data have {found} of the model's {wanted} genes ({found / wanted:.0%})."
    if found < max(least * wanted, 1):
        example = "" if found else f": the model has names such as {model.genes[0]!r}, and the data {counts.genes[0]!r}"
        too_few = (
            f"That is too few to place cells{example}. Lower min_coverage for a targeted panel, or use si.tl.synmatch "
            "where features differ in kind."
        )
        names = counts.genes[counts.measured[measured.sum(axis=1).argmin()]]
        cause = differing_form(model.genes[model.shared], names, ("the model", "the data"))
        raise ValueError(f"{report} {cause or too_few}")
    logger.info(report)
    if found < _GOOD_COVERAGE * wanted:
        warn(f"{report} Cells are placed by those alone, and less exactly. Keep all genes, and not only variable ones.")
    return found / wanted


def _check_values(
    model: Model, counterparts: NDArray, kinds: NDArray, moments: Moments, measured: NDArray, *, stated: bool
) -> None:
    """Refuse values that are not on the scale of the model's. Only counts are put there by the same steps."""
    for batch, (kind, known) in enumerate(zip(kinds, counterparts, strict=True)):
        if kind == model.values[known] == "counts":
            continue
        fitted = f"The model was fitted to values={model.values[known]!r}"
        if not stated:
            raise ValueError(f"{fitted}, and these are counts. Prepare them in the same way, and pass that as values=.")
        gain = gain_of(model.scale[known])[measured[batch]].astype(float)
        own = np.mean(moments.squares[batch, measured[batch]] * gain**2) / moments.n_cells[batch]
        usual = model.energy[known] / model.n_cells[known] / model.measured[known].sum()
        if kind != "scaled" and not 1 / _OTHER_SCALE < (ratio := np.sqrt(own / max(usual, 1e-300))) < _OTHER_SCALE:
            raise ValueError(
                f"{fitted}, and these are {ratio:.2g} times as large as its own were after normalising. Prepare both "
                "in the same way: the same total, and logarithms for both or for neither."
            )


def _counterparts(model: Model, measured: NDArray, values: NDArray, moments: Moments, like: Any) -> NDArray[np.intp]:
    """Return, for each new batch, a batch of the model whose assay it is taken to be.

    The kind of values decides, then the features, and then how alike the genes' scales are.
    """
    if like is not None:
        return np.full(len(measured), model.batches.get_loc(str(like)))
    known = np.unique(model.assays, return_index=True)[1]
    chosen = np.zeros(len(measured), np.intp)
    if len(known) == 1:
        return chosen
    for batch, own in enumerate(FLAVORS[model.flavor].scale(moments, measured, np.arange(len(measured)))):
        scales = np.vstack([own, model.scale[known]])[:, measured[batch]]
        scales = unit_rows(scales - scales.mean(axis=1, keepdims=True))
        features, kinds = (model.measured[known] != measured[batch]).sum(axis=1), model.values[known] != values[batch]
        chosen[batch] = known[np.lexsort((-scales[1:] @ scales[0], features, kinds, model.energy[known] == 0))[0]]
    return chosen


def _with_earlier(problem: Problem, model: Model) -> Problem:
    """Append the model's batches, as sums alone."""
    return replace(
        problem,
        n_cells=np.append(problem.n_cells, model.n_cells),
        energy=np.append(problem.energy, model.energy),
        lam=np.append(problem.lam, model.lam),
        gain=np.concatenate([problem.gain, gain_of(model.scale)]),
        measured=np.concatenate([problem.measured, model.measured]),
        earlier=Sums(padded(padded(model.A).swapaxes(1, 2)), padded(model.B)),
    )


def _extended(model: Model, query: _ScaledQuery, problem: Problem, fit: Fit, alignment: Alignment) -> Model:
    k, n = model.n_comps, problem.n_live
    new = {
        "V": fit.factors.V[:n, :, :k],
        "A": fit.sums.A[:n, :k, :k],
        "B": fit.sums.B[:n, :, :k],
        "scale": query.scaled.scale,
        "measured": query.scaled.measured,
        "lam": problem.lam[:n],
        "n_cells": problem.n_cells[:n],
        "energy": problem.energy[:n],
        "values": query.source.kinds.names,
        "assays": query.scaled.assays,
    }
    by_batch: dict[str, Any] = {name: np.concatenate([getattr(model, name), rows]) for name, rows in new.items()}
    return replace(
        model,
        batches=model.batches.append(query.source.counts.batches.names),
        W=fit.factors.W[:, :k].copy(),
        objective=problem.energy.sum() - fit.explained,
        converged=bool(fit.converged),
        alignment=alignment,
        stability=None,
        **by_batch,
    )
