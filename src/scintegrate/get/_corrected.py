"""Expression without batch effects."""

from collections.abc import Iterator

import pandas as pd

from .._annotated.checks import check_count
from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, load_result
from .._annotated.transfer import MAX_DENSE_BYTES
from .._pipeline.corrected import Genes, fit_corrected, wanted_genes


def corrected(
    data: Data, genes: Genes = None, *, layer: str | None = None, n_jobs: int | None = None, key: str = DEFAULT_KEY
) -> pd.DataFrame:
    """Return the expression that each cell's place in the aligned embedding predicts, whatever its batch.

    Each gene is regressed on the embedding within batches, over the cells that are present, and every cell then gets
    the average batch's level. What the fit kept stays: conditions named by `keep`, batches that were left apart, and
    the share that `strength` spared. The values are smooth, so they suit pictures and not tests of expression.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, in memory or backed. The matrix is read in chunks.
    genes
        Any genes of the matrix, fitted or not, as names or a boolean column of `var`, and by default all. A batch that
        did not measure one gets it imputed.
    layer
        By default the values that were fitted are found, also after subsetting, normalising, logging or scaling.
    n_jobs, key
        As for :func:`~scintegrate.tl.factor_markers`.

    Returns
    -------
    Cells x genes, in `log1p` of counts per 10,000, or as they are for values that the fit did not normalise.

    Notes
    -----
    The fitted values are recovered after cells or genes were dropped, and after scanpy's `normalize_total`, `log1p` in
    any base and `scale`. Each way back is tried on a few cells, and believed if it gives the stored totals or whole
    counts. After clipping, `regress_out` or any other change they are sought in the other layers and in `.raw`, as is a
    gene that was dropped. A result of 0.1.0 has no totals, so it needs all its genes.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.get.corrected(adata, ["gene1", "gene2"]).shape
    (600, 2)
    """
    wanted, result = wanted_genes(genes), load_result(data, key)
    n_genes = max(adata.n_vars for adata in result.objects) if wanted is None else len(wanted)
    if 4 * len(result.H) * n_genes > MAX_DENSE_BYTES:
        raise MemoryError(
            f"The result would take over {MAX_DENSE_BYTES >> 30} GiB. Ask for fewer genes, or use "
            "si.get.corrected_chunks or si.io.write_corrected."
        )
    return fit_corrected(result, wanted, layer, n_jobs, key).table(slice(None))


def corrected_chunks(
    data: Data,
    genes: Genes = None,
    *,
    chunk_size: int | None = None,
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
) -> Iterator[pd.DataFrame]:
    """Return the table of :func:`corrected` a few cells at a time, for data of any size.

    Parameters
    ----------
    data, genes, layer, n_jobs, key
        As for :func:`corrected`.
    chunk_size
        The cells of a chunk, by default as many as take 32 MiB.

    Returns
    -------
    The consecutive rows of that table. Each chunk is computed when it is asked for.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> [len(chunk) for chunk in si.get.corrected_chunks(adata, chunk_size=250)]
    [250, 250, 100]
    """
    if chunk_size is not None:
        check_count("chunk_size", chunk_size)
    found = fit_corrected(load_result(data, key), wanted_genes(genes), layer, n_jobs, key)
    return map(found.table, found.chunks(chunk_size))
