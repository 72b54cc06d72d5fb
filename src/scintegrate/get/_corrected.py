"""Expression without batch effects, for chosen genes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._annotated.cells import cell_names, embedding_of, fitted_cells
from .._annotated.checks import check_key, listed
from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_result
from .._annotated.transfer import MAX_DENSE_BYTES
from .._inmf.analysis.readout import Readout
from .._pipeline.fitted_values import open_expression


def corrected(
    data: Data,
    genes: str | Sequence[str] | pd.Series,
    *,
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
) -> pd.DataFrame:
    """Return the expression that each cell's place in the aligned embedding predicts, whatever its batch.

    Each gene is regressed on the embedding within batches, over the cells that are present, and every cell then gets
    the average batch's level. The values are smooth, so they suit pictures and not tests of differential expression.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, in memory or backed. The matrix is read once, in chunks.
    genes
        Any genes of the matrix, fitted or not, as names or a boolean column of `var`. A batch that did not measure one
        gets it imputed.
    layer
        By default the values that were fitted are found, also after subsetting, normalising, logging or scaling.
    n_jobs, key
        As for :func:`~scintegrate.tl.factor_markers`.

    Returns
    -------
    Cells x genes, in `log1p` of counts per 10,000, or as they are for values that the fit did not normalise.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch")
    >>> si.get.corrected(adata, ["gene1", "gene2"]).shape
    (600, 2)
    """
    if isinstance(genes, pd.Series) and pd.api.types.is_bool_dtype(genes):
        genes = genes.index[genes]
    wanted = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object).unique()
    if wanted.empty:
        raise ValueError("Name at least one gene.")
    result = load_result(data, key)
    if 4 * len(result.H) * len(wanted) > MAX_DENSE_BYTES:
        raise MemoryError(f"The result would take over {MAX_DENSE_BYTES >> 30} GiB. Ask for fewer genes at a time.")
    cells = fitted_cells(result)
    expression = open_expression(cells, result.batches, layer, n_jobs, key, wanted)
    known = expression.counts.genes
    for name in wanted[~wanted.isin(known)]:
        check_key(name, known, "the genes of the matrix")
    places = np.flatnonzero(known.isin(wanted))
    if len(repeated := known[places][known[places].duplicated()]):
        raise ValueError(f"Several genes are named {listed(repeated.unique())}. Call .var_names_make_unique() first.")
    columns = places[known[places].get_indexer(wanted)]
    readout = Readout(embedding_of(cells, embedding_key(key)), result.batches.codes, expression.measured[:, columns])
    for rows, chunk in expression.chunks(log=True, columns=columns):
        readout.add(rows, chunk.to_scipy(len(columns)))
    return pd.DataFrame(readout.predict(), cell_names(cells), wanted, copy=False)
