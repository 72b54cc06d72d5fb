"""Which factors follow a cell type, a condition or a technical covariate."""

from collections.abc import Sequence
from dataclasses import asdict

from .._annotated.batches import BatchKey
from .._annotated.checks import check_count, check_non_negative
from .._annotated.counts import Data, copy_of
from .._annotated.factors import ASSOCIATION, store_tables
from .._annotated.inmf import DEFAULT_KEY
from .._pipeline.association import Comparison, associate


def factor_association(
    data: Data,
    keys: str | Sequence[str],
    *,
    sample_key: BatchKey = None,
    pair_key: str | None = None,
    label_key: str | None = None,
    adjust_for: str | Sequence[str] = (),
    fdr: float = 0.05,
    min_cells: int = 5,
    key: str = DEFAULT_KEY,
    copy: bool = False,
) -> Data | None:
    """Test which factors follow columns of `obs`, with samples as the replicates.

    A column with one value in each sample, such as a condition, is tested between the samples' mean usages. A column
    that varies within samples, such as cell type or depth, is measured within each, and the samples must agree. Each
    level is compared with the rest. Read the result with :func:`~scintegrate.get.factor_association`.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf`. The counts are not read.
    keys
        `obs` columns. Numbers are taken as quantities, so make numbered groups categorical.
    sample_key
        The `obs` column, or columns, of biological replicates, by default the batches.
    pair_key
        The `obs` column of the donors, if each was measured under several conditions. Each is then compared with
        itself, and is one replicate however many samples it gave.
    label_key
        An `obs` column of cell types, within each of which the tests are made. Cells without a label are left out.
    adjust_for
        Columns to hold fixed: of samples, such as age and sex, or of cells, such as depth.
    fdr
        The false discovery rate behind `significant`, over all the factors, levels and labels of one column.
    min_cells
        A sample needs this many cells, and as many on each side of a comparison within it.
    key, copy
        As for :func:`factor_markers`.

    Returns
    -------
    `None`, or a copy. Sets this field:

    `uns["inmf_association"]["table"]`
        `covariate`, `level`, `factor`, `effect`, `ci_low`, `ci_high`, `pvalue`, `qvalue`, `significant`, `n_samples`,
        `between_samples`, `confounded`, and with `label_key` also `label`. The effect is a difference in mean usage,
        with its 95% interval: a level minus the rest, or the change for one standard deviation of a quantity.

    Warns
    -----
    UserWarning
        If a column is confounded with batch, or has too few samples to be tested.

    Notes
    -----
    Between samples, the roots of their mean usages are regressed. The interval is on plain means, so the two can
    disagree near the threshold. Within samples, the effects go through a t-test. Columns of cells in `adjust_for` are
    regressed out first, with slopes from within samples. A donor's samples of one condition are pooled, and a donor
    with one condition has no say. The q-values are Benjamini and Hochberg's.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(1200, n_batches=6)
    >>> si.tl.inmf(adata, "batch")
    >>> si.tl.factor_association(adata, "cell_type")
    >>> si.get.factor_association(adata).query("significant and effect > 1")["level"].nunique()
    6
    """
    keys, fixed = ([names] if isinstance(names, str) else list(dict.fromkeys(names)) for names in (keys, adjust_for))
    if not keys:
        raise ValueError("Name at least one obs column in keys.")
    check_count("min_cells", min_cells, 2)
    check_non_negative("fdr", fdr)
    data = copy_of(data) if copy else data
    comparison = Comparison(sample_key, pair_key, label_key, fixed or None, fdr, min_cells)
    table = associate(data, key, keys, comparison)
    store_tables(data, key, ASSOCIATION, {"table": table}, {"keys": keys, **asdict(comparison)})
    return data if copy else None
