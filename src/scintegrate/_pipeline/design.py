"""The design of an experiment: its samples, and whether a condition can be told from the batches."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import Batches, BatchKey
from .._annotated.cells import batches_of
from .._annotated.counts import Data
from .._annotated.inmf import StoredResult
from .._warnings import warn


def present_batches(result: StoredResult) -> Batches:
    """Return the batches that still have cells."""
    places, codes = np.unique(result.batches.codes, return_inverse=True)
    return Batches(result.batches.names[places], codes.astype(np.int32))


def samples_of(data: Data, sample_key: BatchKey, batches: Batches) -> Batches:
    """Return the replicates, which are the batches unless a column names them."""
    return batches if sample_key is None else batches_of(data, sample_key)


def constant_within(values: NDArray, groups: NDArray[np.integer]) -> bool:
    """Tell whether each group has one value, where it has any. Missing values are NaN."""
    ranges = pd.Series(values).groupby(groups).agg(["min", "max"])
    return not (ranges["min"] < ranges["max"]).any()


def warn_if_confounded(name: str, values: NDArray, batches: Batches, consequence: str) -> bool:
    """Warn if no batch holds two values of a condition, which then cannot be told from batch effects."""
    confounded = constant_within(values, batches.codes) and np.nanmin(values) < np.nanmax(values)
    if confounded:
        warn(f"obs[{name!r}] is confounded with batch: no batch holds more than one of its values. {consequence}")
    return bool(confounded)
