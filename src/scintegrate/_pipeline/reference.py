"""Building a reference from fitted cells and their labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._annotated.cells import embedding_of, fitted_cells
from .._annotated.checks import Seed
from .._annotated.counts import Data
from .._annotated.inmf import StoredResult, embedding_key, find_genes, load_result
from .._annotated.labels import label_set, layout_key, reference_labels
from .._numerics.layout import representative_sample
from .._numerics.threads import Pool, thread_pool
from .._reference.expression import Sample
from .._reference.reference import GeneSpace, LabelSet, Reference, learn_labels
from .._reference.settings import SETTINGS
from .._warnings import warn
from .expression import Expression
from .fitted_values import open_expression

logger = logging.getLogger("scintegrate")
_LEAST_GENES = 10


def build_reference(
    data: Data, key: str, labels: Sequence[str], basis: str | None, layer: str | None, n_jobs: int | None, rng: Seed
) -> Reference:
    """Return all that labels a query with these columns, and places it in this layout."""
    result, generator = load_result(data, key), np.random.default_rng(rng)
    cells = fitted_cells(result)
    columns = [label_set(name, reference_labels(cells, name)) for name in dict.fromkeys(labels)]
    basis = None if basis is None else layout_key(cells, basis)
    layout = None if basis is None else embedding_of(cells, basis)
    with thread_pool(n_jobs) as pool:
        embedding, batches = embedding_of(cells, embedding_key(key)), result.batches.codes
        reference, rows = sample_reference(embedding, columns, batches, generator, pool, unlabelled=basis is not None)
        if columns and (expression := fitted_counts(result, key, layer, n_jobs, "reference")):
            reference = with_genes(reference, rows, result, expression, generator)
    return reference if layout is None else replace(reference, basis=basis, layout=layout[rows])


def sample_reference(
    embedding: NDArray,
    labels: list[LabelSet],
    batches: NDArray | None,
    rng: np.random.Generator,
    pool: Pool,
    *,
    unlabelled: bool = False,
) -> tuple[Reference, NDArray[np.intp]]:
    """Return a reference that knows only the embedding, and its rows. Every label has cells in it.

    Cells without any label are left out, unless a layout needs these `unlabelled` ones too.
    """
    strata = None
    if labels:
        for column in labels:
            if not (column.codes >= 0).any():
                raise ValueError(f"obs[{column.key!r}] labels no cell of the reference.")
            if not np.ptp(column.codes[column.codes >= 0]):
                warn(
                    f"obs[{column.key!r}] has a single label, so nothing shows what sets it apart. Other types may get "
                    "it too, at a confidence of at most 0.5. Add cells of other types to the reference."
                )
        strata = np.zeros(len(embedding), np.int64)
        for column in labels:
            strata = np.unique(strata * (len(column.names) + 1) + column.codes + 1, return_inverse=True)[1]
        if not unlabelled:
            strata[np.all([column.codes < 0 for column in labels], axis=0)] = -1
    rows = representative_sample(embedding, SETTINGS.reference_cells, rng, strata=strata, batches=batches, pool=pool)
    return Reference(embedding[rows], [replace(column, codes=column.codes[rows]) for column in labels]), rows


def fitted_counts(
    result: StoredResult, key: str, layer: str | None, n_jobs: int | None, whose: str
) -> Expression | None:
    """Open the counts of a result, or return None if labels must do without them."""
    if "counts" not in result.values:
        logger.info("The %s's values are not counts, so labels rest on the embedding alone.", whose)
        return None
    try:
        return open_expression(fitted_cells(result), result.batches, layer, n_jobs, key, result.model.genes)
    except ValueError as error:
        if layer is not None:
            raise
        warn(f"Labels rest on the embedding alone, and are less exact, since the {whose}'s counts are gone. {error}")
        return None


def read_sample(expression: Expression, rows: NDArray[np.intp]) -> sparse.csr_array:
    """Return these ascending rows as counts per 10,000."""
    parts = [part.to_scipy(len(expression.counts.genes)) for _, part in expression.chunks(log=False, rows=rows)]
    values = sparse.csr_array(sparse.vstack(parts, format="csr"))
    values.eliminate_zeros()
    return values


def with_genes(
    reference: Reference, rows: NDArray, result: StoredResult, expression: Expression, rng: np.random.Generator
) -> Reference:
    """Return the reference with what the genes of its `rows` say of each column of labels.

    Genes are compared within one assay, the one of most cells. Batches of another, or with far fewer genes, only vote.
    """
    batches, n_genes = result.batches.codes[rows], expression.measured.sum(axis=1)
    sizes = np.bincount(batches, minlength=len(n_genes)) * (result.values == "counts") * (result.assays >= 0)
    assay = int(np.bincount(result.assays.clip(0), sizes).argmax())
    used = (sizes > 0) & (result.assays == assay)
    used &= n_genes >= n_genes[used].max(initial=0) / 2
    common = expression.measured[used].all(axis=0)
    columns = find_genes(result.model, names := expression.counts.genes[common])
    if not used.any() or (columns >= 0).sum() < _LEAST_GENES:
        return reference
    values = read_sample(expression, rows[own := used[batches]])
    sample = Sample(values if common.all() else values[:, common], batches[own], expression.measured[:, common])
    means = np.asarray(sample.values.sum(axis=0) / own.sum(), np.float32)
    genes = GeneSpace(pd.Index(names, dtype=object), means, columns.astype(np.int64), assay)
    labels = [replace(each, evidence=learn_labels(sample, each.codes[own], genes, rng)) for each in reference.labels]
    return replace(reference, labels=labels, genes=genes)
