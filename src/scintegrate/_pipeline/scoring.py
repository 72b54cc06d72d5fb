"""Choosing the cells that are scored, and gathering their scores in tables."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.batches import Batches, BatchKey
from .._annotated.cells import are_placeholders, batches_of, fit_params, labels_of
from .._annotated.checks import Seed, check_count, listed
from .._annotated.counts import Data, objects_of
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_model
from .._numerics.mixing import absorbed_shares, cross_counts, label_overlap
from .._numerics.progress import progress_bar
from .._numerics.sampling import levelled_sample, stratified_sample
from .._numerics.scores import UndefinedError, label_mixing
from .._numerics.threads import Pool, thread_pool
from .._warnings import warn
from .panel import BATCH, BIO, Panel, Samples, Truth

_BIO_WEIGHT = 0.6
_SILHOUETTE_CELLS = 5000
_UNMIXED, _UNMIXED_BATCH, _MERGED, _ABSORBED = 0.5, 0.2, 0.3, 0.25


def find_fit(
    data: Data, key: str | None, batch_key: BatchKey, embeddings: Iterable[str | None]
) -> tuple[str, BatchKey]:
    """Return the fit that gives the defaults, and `batch_key` or else its batches.

    It is `key`, or else the first that made one of the embeddings, or else the default or the only one.
    """
    if key is None:
        fits = {embedding_key(name): name for name in objects_of(data)[0].uns if fit_params(data, name)}
        only = list(fits.values()) if len(fits) == 1 else []
        key = [*(fits[name] for name in embeddings if name in fits), *only, DEFAULT_KEY][0]
    else:
        load_model(data, key)
    return key, fit_params(data, key).get("batch_key") if batch_key is None else batch_key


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


def choose_cells(
    data: Data, batch_key: BatchKey, label_key: str | None, max_cells: int | None, rng: Seed, *, clusters: bool = False
) -> Scored:
    """Sample the labelled cells by label and batch. Without `label_key`, batches stand in for labels.

    "unknown" and the like are no cell type, but may be one of the `clusters`.
    """
    if max_cells is not None:
        check_count("max_cells", max_cells, 100)
    batches = batches_of(data, batch_key)
    by_batch = label_key is None
    labels = pd.Categorical.from_codes(batches.codes, batches.names) if by_batch else labels_of(data, str(label_key))
    if not (by_batch or clusters):
        labels = labels.remove_categories(labels.categories[are_placeholders(labels.categories)])
        if labels.categories.empty:
            raise ValueError(f"obs[{label_key!r}] has no labels, other than 'unknown' and the like.")
    if missing := int((labels.codes < 0).sum()):
        warn(f"{missing} cells have no label in obs[{label_key!r}], and are left out of the scores.")
    return Scored(
        batches, labels, stratified_sample(labels.codes, batches.codes, max_cells, np.random.default_rng(rng))
    )


def score_table(
    spaces: dict[str, NDArray[np.float32]],
    names: list[str],
    scored: Scored,
    before: NDArray | None,
    cycle: NDArray | None,
    max_cells: int | None,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    """Return the table of `metrics.integration`, for these embeddings and metrics."""
    samples = None if max_cells is None else _samples(scored, max_cells, rng)
    truth = Truth(scored.batches.codes, scored.labels.codes, scored.composition(), scored.rows, samples, before, cycle)

    table = pd.DataFrame(np.nan, pd.Index(list(spaces), name="embedding"), names)
    with thread_pool(n_jobs) as pool, progress_bar(None, "Scoring", progress, table.size) as bar:
        for key, points in spaces.items():
            panel, failures = Panel(points, truth, pool), defaultdict(list)
            for name in names:
                try:
                    table.loc[key, name] = panel.score(name)
                except UndefinedError as error:
                    failures[str(error)].append(name)
                bar.update()
            for reason, failed in failures.items():
                warn(f"For {key!r}, {listed(failed, len(failed))} cannot be computed and will be NaN: {reason}.")
    _add_means(table, several_batches=bool(np.ptp(truth.batches[truth.rows])))
    table["fraction_scored"] = len(scored.rows) / len(scored.labels)
    return scored.describe(table)


def _samples(scored: Scored, max_cells: int, rng: np.random.Generator) -> Samples | None:
    labels, batches = scored.labels.codes, scored.batches.codes
    labelled = np.flatnonzero(labels >= 0)
    if len(scored.rows) == len(labelled):
        return None
    silhouette = stratified_sample(labels, batches, min(max_cells, _SILHOUETTE_CELLS), rng)
    return Samples(silhouette, levelled_sample(labels, batches, max_cells, rng), rng.permutation(labelled))


def _add_means(table: pd.DataFrame, *, several_batches: bool) -> None:
    # Means over different metrics could not be compared, so one that a row lacks is left out for all.
    common = table.dropna(how="all").dropna(axis=1).columns
    table["bio"] = table[common.intersection(BIO)].mean(axis=1)
    table["batch"] = table[common.intersection(BATCH)].mean(axis=1) if several_batches else np.nan
    table["total"] = _BIO_WEIGHT * table["bio"] + (1 - _BIO_WEIGHT) * table["batch"]


def mixing_table(points: NDArray, scored: Scored, pool: Pool) -> pd.DataFrame:
    """Return each label's size, and how its batches mix."""
    (batches, labels), counts = scored.codes(), scored.composition()
    scores = np.ma.masked_invalid(label_mixing(points, labels, batches, counts.shape, pool))
    worst = np.where(scores.count(axis=1), scores.argmin(axis=1), -1)
    columns = {
        "n_cells": counts.sum(axis=1),
        "n_batches": np.count_nonzero(counts, axis=1),
        "mixing": scores.mean(axis=1).filled(np.nan),
        "least_mixed_batch": pd.Categorical.from_codes(worst, scored.batches.names),
        "least_mixing": scores.min(axis=1).filled(np.nan),
    }
    return pd.DataFrame(columns, scored.labels.categories)


def is_unmixed(table: pd.DataFrame) -> pd.Series:
    """Mark the rows of a mixing table whose batches lie apart."""
    return (table["mixing"] < _UNMIXED) | (table["least_mixing"] < _UNMIXED_BATCH)


def label_report(points: NDArray, earlier: NDArray, scored: Scored, pool: Pool) -> pd.DataFrame:
    """Return the table of `metrics.by_label`, from the scored cells after integration and before it."""
    names, (batches, labels) = scored.labels.categories, scored.codes()
    table = mixing_table(points, scored, pool)
    before, _ = label_overlap(earlier, labels, len(names), batches, pool)
    after, neighbors = label_overlap(points, labels, len(names), np.zeros_like(batches), pool)
    rise = np.nan_to_num(after - np.nan_to_num(before), nan=-np.inf)
    absorbed = absorbed_shares(earlier, points, labels, len(names), batches, pool)
    merged = (rise > _MERGED) | (absorbed > _ABSORBED)
    # Of several labels that it merged with, name the one that it has most neighbours from.
    own, other = np.arange(len(names)), np.where(merged, 1 + neighbors, rise).argmax(axis=1)
    rose = (merged | (rise > 0))[own, other]
    table["unmixed"] = is_unmixed(table)
    table["other"] = pd.Categorical.from_codes(np.where(rose, other, -1), names)
    table["overlap_before"] = np.where(rose, before[own, other], np.nan)
    table["overlap_after"] = np.where(rose, after[own, other], np.nan)
    table["absorbed"] = absorbed[own, other]
    table["merged"] = merged[own, other]
    return table
