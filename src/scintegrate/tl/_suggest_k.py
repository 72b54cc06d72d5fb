"""Choosing the number of factors."""

import os
from collections.abc import Sequence
from typing import Any

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_count
from .._annotated.counts import Data, Measured, objects_of
from .._annotated.inmf import SUGGESTION_KEY
from .._pipeline.choose_k import choose_k
from .._pipeline.options import MOST_FACTORS, Default, MaskVar, Options
from .._pipeline.values import Values
from .._warnings import warn

_CANDIDATES = (*range(2, 9), *range(10, 23, 2), 25, 28, 32, 36, 40, 45, 50)
_SAMPLE_SIZE = 30_000


def suggest_k(
    data: Data,
    batch_key: BatchKey = None,
    *,
    candidates: Sequence[int] | None = None,
    layer: str | None = None,
    values: Values = None,
    mask_var: MaskVar = Default.MARKED,
    n_top_genes: int | None = None,
    measured: Measured | None = None,
    n_jobs: int | None = None,
    memory_limit: int | str | None = None,
    scratch_dir: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
    rng: Seed = 0,
    key_added: str = SUGGESTION_KEY,
) -> int:
    """Estimate how many gene programs the data support, by how well they predict held-out values.

    For each candidate, factors are fitted to three quarters of the cells. In the other cells, seven eighths of the
    genes must predict the rest. The suggestion is the fewest factors that make 98% of the best candidate's gain over
    one factor. The data are read once, and scaled as in `"liger2"`, so that batch effects do not count as programs.

    Take it as `n_comps` for `"liger2"`. The anchored flavor needs several more, for the baseline and the batches'
    differences, so treat it as a floor there.

    Parameters
    ----------
    candidates
        The numbers of factors to try, by default 21 of them from 2 to 50.
    data, batch_key, layer, values, mask_var, n_top_genes, measured
        As in :func:`inmf`.
    n_jobs, memory_limit, scratch_dir, client, progress, rng
        As in :func:`inmf`.
    key_added
        The `uns` key of the result.

    Returns
    -------
    The suggestion. Also sets `uns["suggest_k"]`, for :func:`~scintegrate.pl.suggest_k`, whose `"table"` has each
    candidate's `error` relative to the best, and the `standard_error` of that difference over the folds of genes.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(1500, n_types=5)
    >>> si.tl.suggest_k(adata, "batch", candidates=range(2, 9))
    5
    """
    for candidate in candidates if candidates is not None else ():
        check_count("each of candidates", candidate, most=MOST_FACTORS)
    if candidates is not None and len(set(candidates)) < 2:
        raise ValueError("candidates must hold at least two numbers of factors.")
    most = 2 if candidates is None else int(max(candidates))
    options = Options.of(locals(), flavor="liger2", unshared=False, n_comps=most, minibatch_size=_SAMPLE_SIZE)
    chosen, table = choose_k(data, options, _CANDIDATES if candidates is None else candidates)
    if chosen == table["n_comps"].max():
        warn(f"The error was still falling at {chosen} factors, the most that were tried. Pass larger candidates.")
    for adata in objects_of(data):
        adata.uns[key_added] = {"version": 1, "params": options.params(), "n_comps": chosen, "table": table}
    return chosen
