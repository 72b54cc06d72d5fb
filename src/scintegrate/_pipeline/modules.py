"""Choosing genes by co-expression, on a sample of the cells."""

import logging

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._blocks.chosen import map_rows
from .._blocks.rows import Rows, joined
from .._blocks.transform import Transform, column_map
from .._inmf.preprocess.genes import Selection
from .._inmf.preprocess.modules import TUNING, Module, find_modules
from .options import Options
from .read import Input

logger = logging.getLogger("scintegrate")
_WINDOWS = 64
_MOST_GENES = 30_000
_REPRESENTED = 0.4  # a module with this share of its genes chosen needs no more, which would only move the embedding
_EXCHANGED = 0.25  # the largest share of the chosen genes that modules may have


def add_modules(
    source: Input, selection: Selection | NDArray[np.bool_], eligible: NDArray[np.bool_], options: Options
) -> tuple[NDArray[np.bool_], list[Module]]:
    """Return the genes to fit, and the modules. Their genes replace the last of a ranking, but never marked ones."""
    chosen = selection.chosen if isinstance(selection, Selection) else selection
    if options.flavor == "liger2":  # it stays as published
        return chosen, []
    if not isinstance(selection, Selection):
        return chosen, _search(source, eligible & chosen, chosen, options)
    wanted, modules = np.zeros(len(chosen), bool), []
    for module in _search(source, eligible, chosen, options):
        if (own := chosen[module.genes]).mean() >= _REPRESENTED:
            module = module._replace(genes=module.genes[own], weights=module.weights[own])
        if wanted.sum() + len(module.genes) <= _EXCHANGED * chosen.sum():
            wanted[module.genes] = True
            modules.append(module)
    worst_first = np.lexsort((selection.score, selection.n_batches))
    spare = worst_first[(chosen & eligible & ~wanted)[worst_first]][: (wanted & ~chosen).sum()]
    chosen = chosen | wanted
    chosen[spare] = False
    return chosen, modules


def _search(source: Input, eligible: NDArray[np.bool_], selected: NDArray[np.bool_], options: Options) -> list[Module]:
    """Return the modules among the eligible genes, with their genes as columns of the matrix."""
    reader, known = source.reader, source.detection
    rates = np.append(known.rates, 0)[known.genes.get_indexer(source.counts.genes)]
    columns = np.flatnonzero(eligible & (rates >= TUNING.detected))
    columns = np.sort(columns[np.argsort(-rates[columns], kind="stable")[:_MOST_GENES]])
    voters = np.isin(source.kinds.names, ["counts", "normalized"])
    if options.gene_batches is not None:
        voters &= np.isin(np.arange(len(voters)), source.counts.batches.find(options.gene_batches, "gene_batches"))
    cells = np.flatnonzero(voters[reader.batches])
    size = min(len(cells), TUNING.cells[1], int(TUNING.values / max(rates[columns].sum(), 1)))
    if len(columns) < TUNING.genes or size < TUNING.cells[0] or selected[columns].sum() < 2 * TUNING.axes:
        return []
    if size < len(cells):  # in runs, since a file gives scattered cells slowly
        tops = np.arange(_WINDOWS) * len(cells) // _WINDOWS
        cells = cells[(tops[:, None] + np.arange(size // _WINDOWS)).ravel()]
    values = _logged(source, cells, columns)
    batches = np.zeros(len(cells), np.int32) if source.alike else reader.batches[cells]
    found = find_modules(values, batches, selected[columns], reader.pool)
    logger.info("Found %d modules of co-expressed genes.", len(found))
    return [module._replace(genes=columns[module.genes]) for module in found]


def _logged(source: Input, cells: NDArray[np.intp], columns: NDArray[np.intp]) -> sparse.csr_matrix:
    reader, n_batches = source.reader, len(source.counts.batches)
    logged = Transform(np.zeros(n_batches), np.ones(n_batches, bool))
    places = column_map(columns, reader.source.shape[1])

    def convert(own: NDArray, part: Rows) -> Rows:
        return logged.apply(part, reader.batches[own], places)[0]

    values = joined(list(map_rows(convert, reader.source, cells, reader.pool))).to_scipy(len(columns))
    values.eliminate_zeros()
    return values


def among(modules: list[Module], columns: NDArray[np.intp]) -> list[Module]:
    """Return the modules with their genes as places among these ascending columns, if those hold them."""
    whole = [module for module in modules if np.isin(module.genes, columns).all()]
    return [module._replace(genes=np.searchsorted(columns, module.genes)) for module in whole]
