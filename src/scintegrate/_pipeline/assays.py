"""Which batches of an input are of one assay."""

import logging

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import as_names, column
from .._annotated.checks import listed
from .._annotated.counts import Counts, files_key
from .._inmf.preprocess.assays import merge_alike
from .options import Options
from .read import Input

logger = logging.getLogger("scintegrate")


def find_assays(source: Input, options: Options) -> NDArray[np.int64]:
    """Return a number for each batch's assay. Only where the input hints at several is the matrix read for that."""
    counts, kinds, measured = source.counts, source.kinds, options.measured
    if options.assay_key is not None:
        return _numbered(_stated(counts, options.assay_key), kinds.names)
    objects = _objects(counts)
    marks = [own if isinstance(own, str) else None for own in counts.batches.spread(measured, None, "measured")]
    features = [own.tobytes() for own in counts.measured]
    groups = _numbered(objects, marks, features, kinds.names)
    if not groups.any():
        return groups
    sources = objects if measured is None and source.detected is None else groups
    moments = source.reader.moments(kinds.transform(1e4, log=True), np.arange(len(kinds.names)))
    assays = merge_alike(groups, sources, kinds.names, moments, counts.measured)
    for assay in np.unique(assays) if assays.any() else ():
        logger.info("Taking %s for one assay.", listed(counts.batches.names[assays == assay]))
    return assays


def _objects(counts: Counts) -> NDArray[np.int64]:
    """Return each batch's object. Files that `io.open` joined count as objects, unless they split a batch."""
    by_batch = np.empty((2, len(counts.batches)), np.int64)
    for place, member in enumerate(counts.members):
        codes, key = counts.batches.codes[member.rows], files_key(member.adata)
        files = 0 if key is None else as_names(column(member.adata.obs, key)).codes
        by_batch[0, codes], by_batch[1, codes] = place, files
        if (by_batch[1, codes] != files).any():
            by_batch[1, codes] = 0
    return _numbered(*by_batch)


def _numbered(*traits: list | NDArray) -> NDArray[np.int64]:
    return pd.factorize(pd.Series(list(zip(*traits, strict=True))))[0]


def _stated(counts: Counts, key: str) -> NDArray[np.int64]:
    labels = [np.asarray(as_names(column(member.adata.obs, key)), object) for member in counts.members]
    codes, by_cell = counts.batches.codes, pd.factorize(np.concatenate(labels))[0]
    by_batch = np.empty(len(counts.batches), np.int64)
    by_batch[codes] = by_cell
    if (mixed := (by_batch[codes] != by_cell) | (by_cell < 0)).any():
        name = counts.batches.names[codes[mixed][0]]
        raise ValueError(f"obs[{key!r}] must name one assay for each batch, and does not for {name!r}.")
    return by_batch
