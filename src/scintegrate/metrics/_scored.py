"""Choosing the cells that are scored."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import Batches, BatchKey
from .._annotated.cells import batches_of, labels_of
from .._annotated.checks import check_count
from .._annotated.counts import Data
from .._numerics.mixing import cross_counts
from .._numerics.sampling import stratified_sample
from .._warnings import warn

Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class Scored:
    """All cells' batches and labels, and the rows of the sample."""

    batches: Batches
    labels: pd.Categorical
    rows: NDArray[np.intp]

    def composition(self) -> NDArray[np.int64]:
        """Return labels x batches: the number of cells, before sampling."""
        known = self.labels.codes >= 0
        shape = len(self.labels.categories), len(self.batches)
        return cross_counts(self.labels.codes[known], self.batches.codes[known], shape)

    def codes(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the batch and the label of each sampled cell."""
        return self.batches.codes[self.rows].astype(np.intp), self.labels.codes[self.rows].astype(np.intp)

    def describe(self, table: pd.DataFrame) -> pd.DataFrame:
        """Note in a table how many cells it rests on."""
        table.attrs |= {"n_cells": len(self.labels), "n_cells_scored": len(self.rows)}
        return table


def choose_cells(data: Data, batch_key: BatchKey, label_key: str | None, max_cells: int | None, rng: Seed) -> Scored:
    """Sample the labelled cells by label and batch. Without `label_key`, batches stand in for labels."""
    if max_cells is not None:
        check_count("max_cells", max_cells, 100)
    batches = batches_of(data, batch_key)
    by_batch = label_key is None
    labels = pd.Categorical.from_codes(batches.codes, batches.names) if by_batch else labels_of(data, str(label_key))
    if missing := int((labels.codes < 0).sum()):
        warn(f"{missing} cells have no label in obs[{label_key!r}], and are left out of the scores.")
    return Scored(
        batches, labels, stratified_sample(labels.codes, batches.codes, max_cells, np.random.default_rng(rng))
    )
