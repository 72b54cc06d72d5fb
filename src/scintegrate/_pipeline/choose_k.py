"""Trying numbers of factors on held-out values."""

from collections.abc import Sequence

import pandas as pd

from .._annotated.counts import Data
from .._inmf.analysis.held_out import compare_candidates, held_out_errors
from .._numerics.progress import progress_bar
from .factorise import sample_size
from .integrate import prepare
from .options import Options
from .read import read_batches

_LEAST_CELLS = 40


def choose_k(data: Data, options: Options, candidates: Sequence[int]) -> tuple[int, pd.DataFrame]:
    """Return the fewest factors that suffice, and the errors of the candidates that the genes can carry."""
    counts = read_batches(data, options)
    if len(counts.batches.codes) < _LEAST_CELLS:
        raise ValueError(f"Holding cells out needs at least {_LEAST_CELLS}, but there are {len(counts.batches.codes)}.")
    with prepare(counts, options) as (_, columns, scaled):
        tried = sorted({int(k) for k in candidates if k <= len(columns)})
        problem, size = scaled.problem(1, options.penalties(counts.batches)), sample_size(options, 1)
        with progress_bar(None, "Trying numbers of factors", options.progress, len(tried) + 1) as bar:
            errors = held_out_errors(
                scaled.cells, problem, [1, *tried], size, options.generator, scaled.pool, bar.update
            )
    chosen, error, standard_error = compare_candidates(errors, problem.energy.sum())
    return tried[chosen], pd.DataFrame({"n_comps": tried, "error": error, "standard_error": standard_error})
