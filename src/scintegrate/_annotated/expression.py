"""Normalised expression from any storage, for the steps that look at genes after a fit."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._blocks.access import open_reader
from .._blocks.chunks import Chunk
from .._blocks.logged import logged_batches
from .._blocks.memory import light_resources
from .._blocks.rows import Rows, read_only
from .._blocks.transform import Transform, column_map
from .._inmf.preprocess.genes import GeneRule, Moments
from .batches import Batches
from .cells import embedding_of, fit_params, has_embedding
from .counts import Counts, Data, datasets_of, read_counts
from .inmf import DEFAULT_KEY, load_model

logger = logging.getLogger("scintegrate")
TARGET_SUM = 1e4
PCA_KEY = "X_pca"
_N_GENES, _N_COMPONENTS = 2000, 50


@dataclass(frozen=True)
class Expression:
    """A matrix of counts or of their logarithms, and which genes each batch measured."""

    counts: Counts
    batches: Batches
    measured: NDArray[np.bool_]
    n_jobs: int | None

    def chunks(
        self, *, log: bool, columns: NDArray[np.intp] | None = None, rows: NDArray[np.intp] | None = None
    ) -> Iterator[tuple[NDArray[np.intp], Rows]]:
        """Yield cells and their counts per 10,000, in the matrix's order, for all genes or for some distinct ones."""
        codes, n_genes = self.batches.codes, len(self.counts.genes)
        wanted = np.zeros(len(codes), bool)
        wanted[slice(None) if rows is None else rows] = True
        transform = Transform(np.full(len(self.batches), TARGET_SUM), np.full(len(self.batches), log))
        places = None if columns is None else column_map(columns, n_genes)
        resources = light_resources(self.n_jobs, lazy=self.counts.lazy)
        # Opened as one batch, because that gives the shortest spans.
        with open_reader(self.counts.matrix, np.zeros_like(codes), resources) as reader:
            logged = np.isin(codes, logged_batches(reader.source, codes))

            def read(span: Chunk) -> list[tuple[NDArray[np.intp], Rows]]:
                parts: list[tuple[NDArray[np.intp], Rows]] = []
                done = span.start
                for chunk in reader.source.read(span.start, span.start + len(span.batches)):
                    cells = np.arange(done, done := done + chunk.n_cells)
                    if not (kept := wanted[cells]).all():
                        chunk, cells = _take(chunk, np.flatnonzero(kept), n_genes), cells[kept]
                    if logged[cells].any():
                        undo = np.repeat(logged[cells], np.diff(chunk.indptr))
                        chunk = chunk._replace(
                            values=read_only(np.expm1(chunk.values, chunk.values.copy(), where=undo))
                        )
                    parts.append((cells, transform.apply(chunk, codes[cells], places)[0]))
                return parts

            for parts in reader.map_chunks(read, "Reading cells"):
                yield from parts

    def variable_genes(self, rows: NDArray[np.intp]) -> sparse.csr_matrix:
        """Return these ascending rows in counts per 10,000, on their most variable genes, without regard to batch."""
        n_genes = len(self.counts.genes)
        parts = [chunk.to_scipy(n_genes) for _, chunk in self.chunks(log=False, rows=rows)]
        sums, squares = (
            sum(np.bincount(part.indices, part.data**power, n_genes) for part in parts) for power in (1, 2)
        )
        moments = Moments(np.array([len(rows)]), np.atleast_2d(sums), np.atleast_2d(squares), np.ones(1))
        coverage = self.measured.sum(axis=0)
        chosen = GeneRule(moments, np.zeros(1, np.intp), "seurat").select(_N_GENES, coverage == coverage.max()).chosen
        if not chosen.any():
            raise ValueError("The matrix holds no counts. Check layer=.")
        return sparse.vstack([part[:, chosen] for part in parts], format="csr")


def _take(chunk: Rows, rows: NDArray[np.intp], n_genes: int) -> Rows:
    kept = sparse.csr_matrix((chunk.values, chunk.genes, chunk.indptr), shape=(chunk.n_cells, n_genes))[rows]
    return Rows(read_only(kept.indptr, np.int64), read_only(kept.indices, np.int32), read_only(kept.data))


def open_expression(
    data: Data, batches: Batches, layer: str | None, n_jobs: int | None, key: str = DEFAULT_KEY
) -> Expression:
    """Find the matrix: `layer`, or else the one that was fitted, or else X."""
    params = fit_params(data, key)
    layer = params.get("layer") if layer is None else layer
    own = params.get("batch_key") if datasets_of(data) is None else None
    counts = read_counts(data, own if own in getattr(getattr(data, "obs", None), "columns", ()) else None, layer)
    table = counts.measured.copy()
    if params and own is not None:  # what the caller told the fit with measured=
        model = load_model(data, key)
        for batch in np.flatnonzero(~model.measured.all(axis=1)):
            lacking = counts.genes.isin(model.genes[~model.measured[batch]])
            table[np.ix_(counts.batches.names == model.batches[batch], lacking)] = False
    measured = np.ones((len(batches), len(counts.genes)), bool)
    if not table.all():
        for pair in np.unique(batches.codes.astype(np.int64) * len(table) + counts.batches.codes):
            measured[pair // len(table)] &= table[pair % len(table)]
    return Expression(counts, batches, measured, n_jobs)


def unintegrated(
    data: Data, batches: Batches, rows: NDArray[np.intp], key: str | None, layer: str | None, n_jobs: int | None
) -> NDArray[np.float32]:
    """Return these ascending rows before integration: `obsm[key]`, or else `X_pca`, or else a PCA of their counts."""
    # Each of several objects would have a PCA of its own, with axes that cannot be compared.
    if key is None and layer is None and datasets_of(data) is None and has_embedding(data, PCA_KEY):
        logger.info("Using obsm[%r] as the data before integration.", PCA_KEY)
        key = PCA_KEY
    if key is not None:
        return embedding_of(data, key, rows)
    from sklearn.utils.extmath import randomized_svd

    values = open_expression(data, batches, layer, n_jobs).variable_genes(rows).log1p().toarray()
    values -= values.mean(axis=0)
    vectors, lengths, _ = randomized_svd(values, min(_N_COMPONENTS, *values.shape), n_iter=4, random_state=0)
    return np.ascontiguousarray(vectors * lengths, np.float32)
