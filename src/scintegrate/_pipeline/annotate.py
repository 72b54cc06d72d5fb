"""Labelling a query from a reference, by its genes where they can be compared and else by the embedding."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.inmf import StoredResult, find_genes
from .._annotated.labels import Labelled, UnknownGroup
from .._blocks.chosen import map_rows
from .._blocks.rows import Rows, read_only
from .._inmf.model import Model
from .._inmf.solve.problem import Block, Cells
from .._numerics.groups import group_chunks
from .._numerics.layout import SampleIndex, place_in_layout
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights
from .._reference.embedding import EmbeddingVote
from .._reference.expression import TARGET_SUM, Sample
from .._reference.labelling import Calls, Labeller, prepare_labeller
from .._reference.reference import GeneSpace, Reference
from .._reference.settings import SETTINGS
from .expression import Expression
from .read import Input
from .reference import read_sample

N_NEIGHBORS = 20
_RUN_CELLS = 32  # adjacent rows of a file cost a tenth of scattered ones
_LEAST_GENES = 10
_LEAST_AMONG, _LAID_OUT_AT_ONCE = 5, 250_000
_Found = list[tuple[NDArray, list[Calls]]]


@dataclass(frozen=True)
class _LabelJob:
    """Labels cells on the model's genes. It is sent to wherever the blocks are."""

    labellers: list[Labeller]
    labeller_of: NDArray[np.intp]
    factors: NDArray[np.float32]
    """For each batch: its labeller or -1, and what brings its normalised counts to the reference's total."""
    logged: bool = True

    def for_batches(self, _: NDArray) -> Self:
        return self

    def __call__(self, block: Block) -> _Found:
        cells, batches = block.cells, np.full(block.n_cells, block.batch)
        return [each for place, rows in block.load() for each in self.label(cells[place], rows, batches[place])]

    def label(self, cells: NDArray, rows: Rows, batches: NDArray) -> _Found:
        if not self.logged or (np.abs(self.factors[batches] - 1) > 0.01).any():
            linear = np.expm1(rows.values) if self.logged else rows.values
            rows = rows._replace(values=read_only(np.log1p(linear * rows.of_values(self.factors[batches]))))
        return [
            (cells[own], self.labellers[labeller](rows.take(own), batches[own]))
            for labeller, own in group_chunks(self.labeller_of[batches], len(cells))
            if labeller >= 0
        ]


@dataclass(frozen=True)
class QueryGenes:
    """A query's counts, however they are read."""

    names: pd.Index
    batches: NDArray[np.int32]
    measured: NDArray[np.bool_]
    assays: NDArray[np.int64]
    """For each batch, or -1 if it does not hold counts."""
    read: Callable[[NDArray[np.intp]], sparse.csr_array]
    """Returns ascending rows as counts per 10,000."""
    run: Callable[[_LabelJob], Iterable[_Found]]

    @classmethod
    def of_blocks(cls, source: Input, cells: Cells, assays: NDArray, model: Model) -> Self:
        """Use the blocks that a projection has read, so that the matrix is not read twice."""
        reader, genes = source.reader, source.counts.genes
        transform = source.kinds.transform(TARGET_SUM, log=False)

        def normalised(own: NDArray, part: Rows) -> sparse.csr_matrix:
            return transform.apply(part, reader.batches[own])[0].to_scipy(len(genes))

        def read(rows: NDArray) -> sparse.csr_array:
            return sparse.csr_array(sparse.vstack(list(map_rows(normalised, reader.source, rows, reader.pool)), "csr"))

        def run(job: _LabelJob) -> Iterator[_Found]:
            return cells.map(
                replace(job, factors=job.factors * np.float32(TARGET_SUM / model.target_sum), logged=model.log)
            )

        assays = np.where(source.kinds.names == "counts", assays, -1)
        return cls(genes, reader.batches, source.counts.measured, assays, read, run)

    @classmethod
    def of_result(cls, result: StoredResult, expression: Expression, rows: NDArray, pool: Pool) -> Self:
        """Read these cells of a stored result again."""
        genes, batches = expression.counts.genes, result.batches.codes

        def run(job: _LabelJob) -> Iterator[_Found]:
            chunks = expression.chunks(log=True, columns=find_genes(result.model, genes), rows=rows)
            return pool.map(
                lambda chunk: job.label(*chunk, batches[chunk[0]]), (each for each in chunks if len(each[0]))
            )

        assays = np.where(result.values == "counts", result.assays, -1)
        return cls(genes, batches, expression.measured, assays, lambda some: read_sample(expression, some), run)


@dataclass(frozen=True)
class Query:
    """The cells to label, among all those of an input."""

    n_cells: int
    embedding: Callable[[], NDArray[np.float32]]
    rows: NDArray[np.intp]
    genes: QueryGenes | None
    across_assays: bool
    novelty: Callable[[], NDArray]
    """Returns what the fit's factors say of each cell, which is asked for only where genes cannot be compared."""


def annotate(reference: Reference, query: Query, pool: Pool, n_neighbors: int = N_NEIGHBORS) -> list[Labelled]:
    """Return the calls for each of the reference's columns of labels. Other cells than the query's get none."""
    found = [Labelled(column, Calls.empty(query.n_cells), []) for column in reference.labels]
    learned = [each for each in found if each.labels.evidence is not None]
    if learned and reference.genes is not None and query.genes is not None:

        def neighbors(rows: NDArray) -> sparse.csr_array:
            near = SampleIndex(reference.embedding, n_neighbors).neighbors(query.embedding()[rows], pool)
            return near.graph(len(reference.embedding), distance_weights(near))

        _by_genes(reference.genes, learned, query.rows, query.genes, neighbors)
    for each in found:
        if len(rows := query.rows[each.calls.codes[query.rows] < 0]):
            ends = reference.embedding[voters := each.labels.codes >= 0], query.embedding()[rows]
            vote = EmbeddingVote(*ends, query.novelty()[rows], n_neighbors, pool, across_assays=query.across_assays)
            each.calls.put(rows, vote.calls(each.labels.codes[voters]))
    return found


def lay_out(
    reference: Reference, points: NDArray[np.float32], found: list[Labelled], pool: Pool
) -> NDArray[np.float32]:
    """Return the cells' places in the reference's picture: among the cells of their first label, if they have one.

    Labels rest on all genes, and across species or protocols are right more often than the nearest cells are.
    """
    assert reference.layout is not None
    if not found:
        return place_in_layout(reference.embedding, reference.layout, points, pool)
    calls, labels = found[0].calls, found[0].labels
    placed = np.empty((len(points), reference.layout.shape[1]), np.float32)
    for label, rows in group_chunks(np.where(calls.novelty > 1, -1, calls.codes), _LAID_OUT_AT_ONCE):
        among = labels.codes == label
        among |= label < 0 or among.sum() < _LEAST_AMONG
        placed[rows] = place_in_layout(reference.embedding[among], reference.layout[among], points[rows], pool)
    return placed


def _by_genes(
    space: GeneSpace,
    found: list[Labelled],
    cells: NDArray[np.intp],
    genes: QueryGenes,
    neighbors: Callable[[NDArray], sparse.csr_array],
) -> None:
    """Fill in the calls of the batches whose genes can be compared with the reference's."""
    columns, rng = _match_genes(space.names, genes.names), np.random.default_rng(0)  # one answer by any route
    measured = genes.measured[:, columns] & (columns >= 0)
    usable = (genes.assays == space.assay) & (
        measured[:, space.read].sum(axis=1) >= max(_LEAST_GENES, SETTINGS.least_coverage * len(space.read))
    )
    if not len(rows := _sample_rows(cells[usable[genes.batches[cells]]], genes.batches, rng)):
        return
    sample, factors = _on_reference_scale(genes.read(rows), columns, genes.batches[rows], measured, space)

    labellers: list[Labeller] = []
    labeller_of = np.full(len(measured), -1)
    patterns = pd.factorize(np.array([each.tobytes() for each in measured], object))[0]
    for _, own in group_chunks(patterns[sample.batches], len(rows)):
        labeller_of[sample.batches[own]] = len(labellers)
        part, counts = sample.take(own), [len(each.groups) for each in found]
        labeller, populations = prepare_labeller(
            space, [each.labels for each in found], part, cache(partial(neighbors, rows[own])), counts, rng
        )
        labellers.append(labeller)
        for each, described in zip(found, populations, strict=True):
            for label, *ends in described:
                higher, lower = (list(map(str, space.names[end])) for end in ends)
                each.groups.append(UnknownGroup(str(each.labels.names[label]), higher, lower))
    for parts in genes.run(_LabelJob(labellers, labeller_of, factors)):
        for done, calls in parts:
            for each, column in zip(found, calls, strict=True):
                each.calls.put(done, column)


def _match_genes(wanted: pd.Index, genes: pd.Index) -> NDArray[np.intp]:
    """Return where each wanted gene is, or -1. A name that repeats is used only if both lists are the same."""
    if wanted.equals(genes):
        return np.arange(len(genes))
    single = np.flatnonzero(~genes.duplicated(keep=False))
    return np.where(wanted.duplicated(keep=False), -1, np.append(single, -1)[genes[single].get_indexer(wanted)])


def _sample_rows(rows: NDArray[np.intp], batches: NDArray, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return runs of adjacent rows, and the first cells of every batch."""
    if len(rows) <= SETTINGS.query_cells:
        return rows
    runs = rng.choice(-(-len(rows) // _RUN_CELLS), SETTINGS.query_cells // _RUN_CELLS, replace=False)
    chosen = np.isin(np.arange(len(rows)) // _RUN_CELLS, runs)
    for _, own in group_chunks(batches[rows], len(rows)):
        chosen[own[:_RUN_CELLS]] |= chosen[own].sum() < _RUN_CELLS
    return rows[chosen]


def _on_reference_scale(
    values: Any, columns: NDArray, batches: NDArray, measured: NDArray, space: GeneSpace
) -> tuple[Sample, NDArray[np.float32]]:
    """Return the sample on the reference's genes, and the factor by which each batch's values were multiplied.

    A cell's total depends on which genes were measured, so the genes that both sides have are given the same sum.
    """
    values = sparse.csr_array(
        values[:, columns.clip(0)] if not np.array_equal(columns, np.arange(values.shape[1])) else values
    )
    lengths = np.diff(values.indptr)
    if not measured.all():
        values.data *= measured[np.repeat(batches, lengths), values.indices]
    sums = np.bincount(batches, totals := values.sum(axis=1), len(measured))
    wanted = measured @ space.means * np.bincount(batches, totals > 0, len(measured))
    factors = np.divide(wanted, sums, out=np.ones(len(sums)), where=sums > 0).astype(np.float32)
    values.data *= np.repeat(factors[batches], lengths)
    values.eliminate_zeros()
    return Sample(values, batches, measured), factors
