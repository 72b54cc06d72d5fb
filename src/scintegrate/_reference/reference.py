"""What a model keeps of an annotated atlas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._numerics.neighbors import unit_rows
from .calibration import fit_calibrated
from .classifier import Classifier
from .expression import Sample
from .profiles import LabelProfiles, fit_profiles
from .settings import SETTINGS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class GeneEvidence:
    """What the genes say of one column of labels."""

    learned: NDArray[np.int64]
    """The labels that had enough cells, in the order of the classifier's and the profiles' axes."""
    classifier: Classifier
    sharpness: float
    profiles: LabelProfiles


@dataclass(frozen=True)
class LabelSet:
    """One column of labels. `codes` has each sampled cell's place among `names`, or -1."""

    key: str
    names: NDArray
    ordered: bool
    codes: NDArray[np.int32]
    evidence: GeneEvidence | None = None


@dataclass(frozen=True)
class GeneSpace:
    """The genes that the labelled cells measured, in the assay that most of them have."""

    names: "pd.Index"
    means: NDArray[np.float32]
    """Counts per 10,000, which tell how much of a cell's total a query's missing genes would have held."""
    columns: NDArray[np.int64]
    """The place of each of the model's genes among `names`, or -1. The classifiers read those that have one."""
    assay: int

    @property
    def read(self) -> NDArray[np.int64]:
        """The classifiers' genes, among `names`."""
        return self.columns[self.columns >= 0]


@dataclass(frozen=True)
class Reference:
    """A sample of an atlas's cells, without names or counts, and summaries of their genes."""

    embedding: NDArray[np.float32]
    labels: list[LabelSet]
    genes: GeneSpace | None = None
    basis: str | None = None
    layout: NDArray[np.float32] | None = None


def learn_labels(sample: Sample, codes: NDArray, genes: GeneSpace, rng: np.random.Generator) -> GeneEvidence | None:
    """Learn from the cells with a code, or return None if there are too few or too many labels."""
    codes = np.where(np.diff(sample.values.indptr) > 0, codes, -1)
    learned = np.flatnonzero(np.bincount(codes[codes >= 0], minlength=1) >= SETTINGS.least_cells)
    if not 1 < len(learned) <= SETTINGS.most_labels:
        return None
    cells = np.flatnonzero(np.isin(codes, learned))
    sample, labels = sample.take(cells), np.searchsorted(learned, codes[cells])
    classifier, sharpness = fit_calibrated(logged := sample.logged(genes.read), labels, sample.batches, rng)
    profiles = fit_profiles(sample, labels, unit_rows(classifier.coordinates(logged)), rng)
    return GeneEvidence(learned, classifier, sharpness, profiles)
