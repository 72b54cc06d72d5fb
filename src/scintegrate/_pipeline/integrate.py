"""An integration, from counts to a model and an aligned embedding."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._annotated.batches import key_list
from .._annotated.counts import Counts, Data
from .._annotated.inmf import Result
from .._inmf.anchored.embedding import AnchoredAlignment
from .._inmf.model import Alignment, Model
from .._inmf.solve.solution import converted_in_place, standard_rescaling
from .._inmf.solve.solver import Fit
from .._inmf.stages import Factorised, Scaled
from .assays import find_assays
from .design import read_design, splits_batches, warn_if_apart
from .factorise import consensus, converge, sample_size, sample_start, warm_start
from .genes import choose_genes, marked_genes, most_genes
from .options import Options
from .read import Input, open_input, read_batches


def integrate(data: Data, options: Options, n_starts: int = 1) -> Result:
    """Read, choose genes, scale, factorise, embed and align."""
    counts = read_batches(data, options)
    given = counts.batches
    if splits_batches(counts, options.keep):  # then each condition's part of a batch is a sample
        keys = dict.fromkeys(key_list(options.batch_key) + key_list(options.keep))
        counts = read_batches(data, replace(options, batch_key=list(keys)))
    lam, design = options.penalties(counts.batches), read_design(counts, given, options)
    with prepare(counts, options) as (source, columns, scaled):
        problem = scaled.problem(options.n_comps or min(options.steps.n_comps, len(columns)), lam)
        if n_starts > 1:
            fit = consensus(scaled, problem, n_starts, options)
        elif options.init is None:
            fit = converge(scaled, problem, sample_start(scaled, problem, options), options)
        else:
            start = warm_start(options.init, scaled, counts.genes[columns], counts.batches.names)
            fit = converge(scaled, problem, start, options)
        factorised = Factorised(scaled, problem, fit.factors, standard_rescaling(problem, fit), fitted=True)
        H, embedding, alignment = options.steps.embed(factorised, design)
    if isinstance(alignment, AnchoredAlignment) and design.strength:
        warn_if_apart(alignment.groups, counts.batches)
    model = _model(source, columns, factorised, fit, alignment, options)
    return Result(source.counts, columns, model, H, embedding, scaled.moments.totals, source.kinds.names)


@contextmanager
def prepare(counts: Counts, options: Options) -> Iterator[tuple[Input, NDArray[np.intp], Scaled]]:
    """Choose genes, read them into blocks and scale them. Provides the input, the genes' columns and the blocks."""
    flavor, marked = options.steps, marked_genes(counts, options)
    options.check_n_comps(n_genes := most_genes(counts, marked, options))
    n_comps = options.n_comps or flavor.n_comps
    with open_input(counts, options, n_genes, n_comps, sample_size(options, n_comps)) as source:
        assays = find_assays(source, options)
        columns, modules = choose_genes(source, assays, marked, options)
        cells, moments = source.cells(columns, flavor.target_sum, log=flavor.log)
        measured = source.counts.measured[:, columns]
        scale = source.kinds.scales(flavor.scale(moments, measured, assays), flavor)
        reader, shared = source.reader, flavor.shared_genes(measured)
        scaled = Scaled(cells, reader.batches, assays, measured, shared, moments, scale, reader.pool, reader.release)
        yield source, columns, replace(scaled, relative_cap=flavor.relative_cap, modules=modules)


def _model(
    source: Input, columns: NDArray[np.intp], factorised: Factorised, fit: Fit, alignment: Alignment, options: Options
) -> Model:
    """Return the model of a fit, whose arrays it takes over."""
    data, problem, rescaling = factorised.data, factorised.problem, factorised.rescaling
    return Model(
        flavor=options.flavor,
        target_sum=options.steps.target_sum,
        log=options.steps.log,
        genes=source.counts.genes[columns],
        batches=source.counts.batches.names,
        W=rescaling.of_loadings(fit.factors.W),
        V=converted_in_place(fit.factors.V, rescaling.of_loadings),
        A=rescaling.of_gram(fit.sums.A),
        B=converted_in_place(fit.sums.B, rescaling.of_usage),
        scale=data.scale,
        measured=data.measured,
        shared=data.shared,
        lam=problem.lam,
        n_cells=problem.n_cells,
        energy=problem.energy,
        values=source.kinds.names,
        assays=data.assays,
        objective=problem.energy.sum() - fit.explained,
        converged=bool(fit.converged),
        alignment=alignment,
        detection=source.detection,
        stability=None if fit.stability is None else fit.stability[rescaling.order],
    )
