"""Counts summed by sample, for a test of differential expression."""

from collections.abc import Sequence

from anndata import AnnData

from .._annotated.cells import fit_params
from .._annotated.checks import check_count
from .._annotated.counts import Data, datasets_of, read_counts
from .._annotated.inmf import DEFAULT_KEY, with_unmeasured
from .._pipeline.pseudobulk import sum_counts


def pseudobulk(
    data: Data,
    by: str | Sequence[str],
    *,
    layer: str | None = None,
    min_cells: int = 10,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
) -> AnnData:
    """Return the summed counts of groups of cells, as pydeseq2 takes them. No fit is needed.

    Parameters
    ----------
    data
        Raw counts, in memory or backed.
    by
        The `obs` columns whose combinations are the groups, such as sample and cell type. Cells with a missing value
        are left out.
    layer
        Where the counts are. By default where the fit found them, or else X.
    min_cells
        Smaller groups are left out.
    n_jobs
        Threads, by default all cores.
    key
        The `key_added` of a fit, which knows the genes that a batch did not measure.

    Returns
    -------
    Groups x genes, as whole numbers. `obs` has `n_cells` and every column with one value in each group. Genes that some
    batch did not measure are left out, since their zeros would look like a difference.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.get.pseudobulk(adata, "batch").shape
    (3, 1000)
    """
    check_count("min_cells", min_cells)
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    if not keys:
        raise ValueError("Name at least one obs column in by.")
    params = fit_params(data, key)
    batch_key = params.get("batch_key") if datasets_of(data) is None else None
    counts = read_counts(data, batch_key, params.get("layer") if layer is None else layer)
    return sum_counts(data, with_unmeasured(counts, key), keys, min_cells, n_jobs)
