"""Choosing the number of factors."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._annotated.batches import BatchKey
from .._annotated.checks import Seed, check_count, stored_seed
from .._annotated.counts import Data, Measured, objects_of
from .._annotated.values import Values
from .._inmf.flavors import LIGER2
from .._inmf.held_out import fewest_that_suffice, held_out_errors
from .._numerics.progress import progress_bar
from .._warnings import warn
from ._decode import LAM, MOST_FACTORS, Default, Machine, MaskVar, Reading, decode, penalties, read_input

_CANDIDATES = (*range(2, 9), *range(10, 23, 2), 25, 28, 32, 36, 40, 45, 50)
_SAMPLE_SIZE = 30_000
_LEAST_CELLS = 40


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
) -> int:
    """Estimate how many gene programs the data support, by how well they predict held-out values.

    For each candidate, factors are fitted to three quarters of the cells. In the other cells, seven eighths of the
    genes must predict the rest. The suggestion is the fewest factors that make 98% of the best candidate's gain over
    one factor. The data are decoded once, and scaled as in `"liger2"`, so that batch effects do not count as programs.

    Take it as `n_comps` for `"liger2"`. The anchored flavor needs several more, for the baseline and the batches'
    differences, and damps spare ones, so treat it as a floor there.

    Parameters
    ----------
    candidates
        The numbers of factors to try, by default 21 of them from 2 to 50.
    data, batch_key, layer, values, mask_var, n_top_genes, measured
        As in :func:`inmf`.
    n_jobs, memory_limit, scratch_dir, client, progress, rng
        As in :func:`inmf`.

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
    generator = np.random.default_rng(rng)
    reading = Reading(batch_key, LIGER2, layer, values, mask_var, n_top_genes, measured, unshared=False)
    counts = read_input(data, reading)
    if len(counts.batches.codes) < _LEAST_CELLS:
        raise ValueError(f"Holding cells out needs at least {_LEAST_CELLS}, but there are {len(counts.batches.codes)}.")
    machine, most = (
        Machine(n_jobs, memory_limit, scratch_dir, client, progress),
        2 if candidates is None else int(max(candidates)),
    )
    with decode(counts, reading, machine, most, _SAMPLE_SIZE) as decoded:
        tried = sorted(
            {int(k) for k in (_CANDIDATES if candidates is None else candidates) if k <= len(decoded.columns)}
        )
        problem = decoded.problem(1, penalties(counts, LAM))
        with progress_bar(None, "Trying numbers of factors", progress, len(tried) + 1) as bar:
            errors = held_out_errors(
                decoded.cells, problem, [1, *tried], _SAMPLE_SIZE, generator, decoded.reader.pool, bar.update
            )

    errors = errors.clip(1e-6 * problem.energy.sum())  # a perfect fit leaves only rounding, of either sign
    baseline, errors = errors[0].mean(), errors[1:]
    chosen, best = tried[fewest_that_suffice(errors.mean(axis=1), baseline)], errors[errors.mean(axis=1).argmin()]
    if chosen == tried[-1]:
        warn(f"The error was still falling at {chosen} factors, the most that were tried. Pass larger candidates.")
    table = pd.DataFrame(
        {
            "n_comps": tried,
            "error": errors.mean(axis=1) / best.mean(),
            "standard_error": (errors - best).std(axis=1, ddof=1) / np.sqrt(len(best)) / best.mean(),
        }
    )
    params = {name: value for name, value in {"layer": layer, "rng": stored_seed(rng)}.items() if value is not None}
    for adata in objects_of(data):
        adata.uns["suggest_k"] = {"version": 1, "params": params, "n_comps": chosen, "table": table}
    return chosen
