"""The shared and the specific genes of each factor."""

from dataclasses import asdict

from .._annotated.batches import BatchKey
from .._annotated.checks import check_count, check_non_negative
from .._annotated.counts import Data, copy_of
from .._annotated.factors import LOADINGS, MARKERS, store_tables
from .._annotated.inmf import DEFAULT_KEY
from .._pipeline.markers import MarkerOptions, find_markers


def factor_markers(
    data: Data,
    *,
    condition_key: str | None = None,
    sample_key: BatchKey = None,
    label_key: str | None = None,
    n_genes: int = MarkerOptions.n_genes,
    min_log2_fold_change: float = MarkerOptions.min_log2_fold_change,
    layer: str | None = None,
    n_jobs: int | None = None,
    key: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Find each factor's shared genes, and the genes that are specific to a batch or a condition in its cells.

    Both come from one pass over the counts, which also says of what kind each factor is. So they may be any gene of
    the matrix, and mean the same for both flavors. Only cells of the same population are compared, so a population that
    one group alone has gives none. Read the results with :func:`~scintegrate.get.factor_markers` and
    :func:`~scintegrate.get.factor_summary`.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`, in memory or backed.
    condition_key
        An `obs` column that groups the batches or samples. Its groups are compared, in place of the batches. Cells
        without a condition are left out.
    sample_key
        The `obs` column, or columns, of biological replicates, by default the batches. A group is tested only if it
        and the rest each have two.
    label_key
        An `obs` column of the populations within which groups are compared. By default they are fine clusters of the
        embedding. Cells without a label are left out.
    n_genes
        The most genes to keep for a factor, and for each group in it.
    min_log2_fold_change
        How much higher than in the rest a specific gene must be.
    layer
        By default the values that were fitted are found, also after subsetting, normalising, logging or scaling.
    n_jobs
        Threads, by default all cores.
    key
        The `key_added` of the fit.
    copy
        Whether to return a copy, and leave `data` alone.

    Returns
    -------
    `None`, or a copy. Sets these fields:

    `uns["inmf_markers"]["shared"]`
        `factor`, `gene` and `score`, best first.
    `uns["inmf_markers"]["specific"]`
        `factor`, `group`, `gene`, `log2_fold_change`, `mean` and `mean_rest` in counts per 10,000, `pvalue`, `qvalue`.
    `uns["inmf_markers"]["summary"]`
        `kind`, `n_cells`, `specificity`, `top_group`, `top_share`, `variance_shared` and `variance_specific`.
    `uns["inmf_loadings"]`
        As :func:`factor_loadings` does.

    Notes
    -----
    A factor's cells rise above its background by half of what is typical of its users. Its populations are those where
    these cells are at least half as common as usual. Without labels, populations are up to 100 k-means clusters of the
    cells, aligned in the default flavor's way, also across conditions.

    Specific genes come from expression and not from V, which the penalty shrinks and which knows only the fitted genes.

    - Both sides weigh the populations alike (Mantel and Haenszel). A population is left out if one side has it 50 times
      more rarely, or 5 times with under 5 cells.
    - Each side needs 20 cells, and `1 + 50 / n` is added to both means, for the smaller side's `n`. A gene must pass a
      quasi-Poisson test at a false discovery rate of 5% over the number of factors, among batches that measured it.
    - `pvalue` is a t-test on each sample's expression, less what its mixture of populations predicts, and `qvalue` its
      false discovery rate within the factor.

    Shared genes rank by their score, lowered for a gene that some groups barely express. A factor is private, and has
    none, if one group holds 80% of its cells and they are 50 times rarer in the others (5 times, if those have under
    20).

    The pass holds 4 bytes for each population, sample and gene. Over 20 samples get fewer populations, down to 30.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(600)
    >>> si.tl.inmf(adata, "batch", n_comps=6)
    >>> si.tl.factor_markers(adata)
    >>> list(si.get.factor_markers(adata, 0).columns)
    ['factor', 'gene', 'score', 'top_genes']
    """
    check_count("n_genes", n_genes)
    check_non_negative("min_log2_fold_change", min_log2_fold_change)
    data = copy_of(data) if copy else data
    options = MarkerOptions(condition_key, sample_key, label_key, n_genes, min_log2_fold_change, layer)
    markers, loadings = find_markers(data, key, options, n_jobs)
    store_tables(data, key, MARKERS, markers, asdict(options))
    store_tables(data, key, LOADINGS, loadings, {"layer": layer})
    return data if copy else None
