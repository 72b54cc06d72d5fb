"""Expression without batch effects: fitted once, and then given for any cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.cells import cell_names, embedding_of, fitted_cells
from .._annotated.checks import check_key, listed
from .._annotated.inmf import StoredResult, embedding_key
from .._inmf.analysis.populations import find_populations
from .._inmf.analysis.readout import Readout, ReadoutSums
from .._inmf.anchored.embedding import AnchoredAlignment
from .._inmf.design import Design
from .._numerics.threads import thread_pool
from .fitted_values import open_expression

Genes: TypeAlias = str | Sequence[str] | pd.Series | None
_MOST_SUMS = 1 << 25  # beyond 128 MiB of sums, the matrix is read for some of the genes at a time
_CHUNK_VALUES = 1 << 23


@dataclass(frozen=True)
class Corrected:
    """The regression of these genes on the embedding of these cells."""

    cells: pd.Index
    genes: pd.Index
    readout: Readout

    def table(self, rows: slice) -> pd.DataFrame:
        """Return these cells x genes."""
        return pd.DataFrame(self.readout.predict(rows), self.cells[rows], self.genes, copy=False)

    def chunks(self, size: int | None = None) -> Iterator[slice]:
        """Return the rows of each chunk, by default of about 32 MiB."""
        size = size or max(_CHUNK_VALUES // len(self.genes), 1)
        return (slice(start, start + size) for start in range(0, len(self.cells), size))


def wanted_genes(genes: Genes) -> pd.Index | None:
    """Return the names that an argument gives, or None for all genes."""
    if genes is None:
        return None
    if isinstance(genes, pd.Series) and pd.api.types.is_bool_dtype(genes):
        genes = genes.index[genes]
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object).unique()
    if wanted.empty:
        raise ValueError("Name at least one gene.")
    return wanted


def fit_corrected(
    result: StoredResult, wanted: pd.Index | None, layer: str | None, n_jobs: int | None, key: str
) -> Corrected:
    """Read the matrix, and regress the wanted genes."""
    cells = fitted_cells(result)
    expression = open_expression(cells, result.batches, layer, n_jobs, key, wanted)
    known = expression.counts.genes
    columns = np.arange(len(known)) if wanted is None else _columns(known, wanted)
    present, batches = np.unique(result.batches.codes, return_inverse=True)
    embedding, (design, groups) = embedding_of(cells, embedding_key(key)), _design(result, present)
    populations = np.zeros(len(batches), np.intp)
    if design.conditions is not None:
        with thread_pool(n_jobs) as pool:
            populations = find_populations(embedding, design.conditions.of_batch[batches], len(present), pool)
    parts = []
    for part in np.array_split(columns, -(-len(present) * (populations.max() + 1) * len(columns) // _MOST_SUMS)):
        sums = ReadoutSums(embedding, batches, populations, expression.measured[present][:, part])
        for rows, chunk in expression.chunks(log=True, columns=part):
            sums.add(rows, chunk.to_scipy(len(part)))
        parts.append(sums.solve(design, groups))
    by_gene = {name: np.hstack([getattr(part, name) for part in parts]) for name in ("slopes", "levels", "effects")}
    return Corrected(cell_names(cells), known[columns], replace(parts[0], **by_gene))


def _columns(known: pd.Index, wanted: pd.Index) -> NDArray[np.intp]:
    for name in wanted[~wanted.isin(known)]:
        check_key(name, known, "the genes of the matrix")
    places = np.flatnonzero(known.isin(wanted))
    if len(repeated := known[places][known[places].duplicated()]):
        raise ValueError(f"Several genes are named {listed(repeated.unique())}. Call .var_names_make_unique() first.")
    return np.asarray(places[known[places].get_indexer(wanted)])


def _design(result: StoredResult, present: NDArray) -> tuple[Design, NDArray[np.intp]]:
    """Return the fit's design for the batches that are present, and the sets of them that it joined."""
    alignment, conditions = result.model.alignment, None
    if result.projected or not isinstance(alignment, AnchoredAlignment):
        return Design(), np.zeros_like(present)
    if "keep" in result.params and alignment.conditions is not None:
        conditions = alignment.conditions.of_batches(present)
        between, within = conditions.degrees_of_freedom
        if between and not within:
            raise ValueError(
                "The cells that are left have one batch for each condition, so the two cannot be told apart. Get the "
                "corrected values before subsetting."
            )
        conditions = conditions if between else None
    design = Design(conditions=conditions, strength=float(result.params.get("strength", 1)))
    return design, np.unique(alignment.groups[present], return_inverse=True)[1]
