"""The design of an experiment: its samples, and whether a condition can be told from the batches."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from .._annotated.batches import Batches, BatchKey, batch_labels, key_list
from .._annotated.cells import are_placeholders, batches_of, labels_of
from .._annotated.checks import listed
from .._annotated.counts import Counts, Data
from .._annotated.inmf import StoredResult
from .._inmf.design import Conditions, Design
from .._warnings import warn
from .options import Options

_MOST_LABELS = 1000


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


def read_design(counts: Counts, given: Batches, options: Options) -> Design:
    """Return what the options say of the batches and cells. `given` are the batches before any split."""
    first = np.unique(counts.batches.codes, return_index=True)[1]
    kept = key_list(options.keep)
    keys = {key: _levels(counts, key)[first] for key in key_list(options.batch_key) if key not in kept}
    if len(counts.members) > 1:
        keys["the input's objects"] = np.searchsorted([member.rows.stop for member in counts.members], first, "right")
    conditions = None
    if kept and (levels := _levels(counts, kept)[first]).any():
        conditions = _conditions(levels, keys, options.keep)
    groupings = tuple(levels for levels in keys.values() if 0 < levels.max() < len(first) - 1)
    labels = None if options.label_key is None else _labels(counts, options.label_key)
    wholes = given.codes[first].astype(np.intp) if len(given) < len(first) else None
    return Design(groupings, conditions, labels, options.strength, wholes)


def splits_batches(counts: Counts, keep: BatchKey) -> bool:
    """Tell whether some batch holds cells of several conditions."""
    return keep is not None and not constant_within(_levels(counts, keep), counts.batches.codes)


def _levels(counts: Counts, key: BatchKey) -> NDArray[np.intp]:
    return union_categoricals([batch_labels(member.adata, key) for member in counts.members]).codes.astype(np.intp)


def _conditions(levels: NDArray[np.intp], keys: dict[str, NDArray[np.intp]], keep: BatchKey) -> Conditions:
    """Take the coarsest key that lies within the conditions for the replicates, and one across them for the blocks."""
    nested = {name: own for name, own in keys.items() if constant_within(levels, own)}
    name, replicates = min([*nested.items(), ("", np.arange(len(levels)))], key=lambda pair: pair[1].max())
    crossed = [own for key, own in keys.items() if key not in nested and constant_within(own, replicates)]
    for blocks in (*sorted(crossed, key=np.max, reverse=True), np.zeros_like(levels)):
        between, within = (conditions := Conditions(levels, replicates, blocks)).degrees_of_freedom
        if between == levels.max() and within > 0:
            return conditions
    unit = f"level of {name!r}" if replicates.max() < len(levels) - 1 else "batch"
    raise ValueError(
        f"keep={keep!r} cannot be told from the batch effects: each of its values has just one {unit}. Pass a "
        "batch_key with several samples for a condition. Or leave keep out to align the conditions, or pass "
        "strength=0 to correct nothing."
    )


def _labels(counts: Counts, key: str) -> NDArray[np.int32]:
    """Return each cell's label, or -1 if it has none. Some objects of several may lack the column."""
    having = [member for member in counts.members if key in member.adata.obs.columns] or counts.members
    labels = labels_of({place: member.adata for place, member in enumerate(having)}, key)
    known = np.append(~are_placeholders(labels.categories), False)
    if not 0 < known.sum() <= _MOST_LABELS:
        raise ValueError(f"obs[{key!r}] has {known.sum()} labels, and label_key needs from 1 to {_MOST_LABELS:,}.")
    codes = np.full(len(counts.batches.codes), -1, np.int32)
    rows = np.concatenate([np.arange(member.rows.start, member.rows.stop) for member in having])
    codes[rows] = np.where(known, np.cumsum(known) - 1, -1)[labels.codes]
    return codes


def warn_if_apart(groups: NDArray[np.intp], batches: Batches) -> None:
    """Name the batches that were not joined with the largest set of the others."""
    if groups.any():
        apart = batches.names[groups != np.bincount(groups[batches.codes]).argmax()]
        warn(
            f"The batches {listed(apart)} share no population with the rest, and were left apart: they differ in genes "
            "that are on or off, as cell types do, or in their labels. If they do hold the same types, say so with "
            "label_key."
        )
