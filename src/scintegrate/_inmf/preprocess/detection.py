"""Telling genes that a batch cannot have measured from genes that are off in it.

An outer join fills in zeros whatever a gene's role, and leaves none with just a few counts. Biology switches off the
genes that vary between cells, and by degrees: for each that it silences, it leaves several with a few counts.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .genes import Moments

if TYPE_CHECKING:
    import pandas as pd

_LEAST_EXPECTED = 10  # cells with a count, at which none is too improbable for chance
_FEW = 0.2  # of the expected cells
_LEAST_ZEROS, _LEAST_SHARE = 5, 0.01  # a donor's sex and genotype silence fewer
_ZEROS_PER_FEW = 1.5  # sorted cell types and conditions stay under 1
_STEADY_PER_VARIABLE = 1 / 3  # a join gives about 1
_BINS_PER_FOLD = 4


@dataclass(frozen=True)
class Detection:
    """For each gene of an input: the share of cells that detect it, and its value there over that of like genes."""

    genes: "pd.Index"
    rates: NDArray[np.float32]
    variability: NDArray[np.float32]


def _terms(moments: Moments, batch: int) -> NDArray:
    """Return, for each gene: the cells that detect it, those that could, and the first times its variability."""
    n_cells, genes = moments.n_cells[batch], np.flatnonzero(moments.squares[batch] > 0)
    sums, levels = moments.sums[batch, genes], moments.squares[batch, genes] / moments.sums[batch, genes]
    detecting = sums / levels  # exact if a gene's values are equal, as logarithms nearly are
    # Among genes of one rate, those with high values are confined to a part of the cells. Depth raises all alike.
    bins = (_BINS_PER_FOLD * np.log2(detecting.clip(1))).astype(np.intp)
    variability = levels / (np.bincount(bins, levels)[bins] / np.bincount(bins)[bins])
    terms = np.zeros((3, moments.sums.shape[1]))
    terms[0, genes], terms[1, genes], terms[2, genes] = detecting, n_cells, detecting * variability
    return terms


def _total(moments: Moments) -> NDArray:
    return sum((_terms(moments, batch) for batch in range(len(moments.n_cells))), np.zeros((3, 1)))


def _rates_and_variability(terms: NDArray) -> tuple[NDArray, NDArray]:
    detecting, n_cells, variability = terms.clip(0)
    # A rate from a few cells is taken at the low end of what they allow.
    return (detecting - 2 * np.sqrt(detecting)).clip(0) / n_cells.clip(1), variability / detecting.clip(1e-9)


def detection_of(moments: Moments, genes: "pd.Index") -> Detection:
    """Return the means over the batches that detect each gene. Of genes with one name, the first counts."""
    rates, variability = _rates_and_variability(_total(moments))
    kept = (rates > 0) & ~genes.duplicated()
    return Detection(genes[kept], rates[kept].astype(np.float32), variability[kept].astype(np.float32))


def find_unmeasured(
    moments: Moments, measured: NDArray[np.bool_], genes: "pd.Index", known: Detection | None = None
) -> NDArray[np.bool_]:
    """Return the zeros that stand for no measurement, batches x genes, given `known` or else the other batches."""
    if known is None:
        total = _total(moments)
    else:
        places = known.genes.get_indexer(genes)
        rates, variability = np.append(known.rates, 0)[places], np.append(known.variability, 0)[places]
    unmeasured = np.zeros_like(measured)
    for batch, n_cells in enumerate(moments.n_cells):
        own = _terms(moments, batch)
        if known is None:
            rates, variability = _rates_and_variability(total - own)
        unmeasured[batch] = _padding(own[0], n_cells, rates * measured[batch], variability) & measured[batch]
    return unmeasured


def _padding(detecting: NDArray, n_cells: int, rates: NDArray, variability: NDArray) -> NDArray[np.bool_] | bool:
    """Return one batch's padded genes, from how many of its cells detect each."""
    expected, zero = rates * n_cells, detecting == 0
    if zero.all() or (zero & (expected >= _LEAST_EXPECTED)).sum() < _LEAST_ZEROS:
        return False
    if (seen := ~zero & (expected >= _LEAST_EXPECTED / 2)).any():
        expected = expected * min(np.median(detecting[seen] / expected[seen]), 1)  # a shallow batch detects less of all
    tested = np.flatnonzero(expected >= _LEAST_EXPECTED)
    steady, variable = np.array_split(tested[np.argsort(variability[tested], kind="stable")], 2)
    n_zeros, n_few = zero[steady].sum(), (~zero & (detecting < _FEW * expected))[steady].sum()
    chance = _LEAST_SHARE * len(steady), _ZEROS_PER_FEW * n_few, _STEADY_PER_VARIABLE * zero[variable].sum()
    if n_zeros < max(_LEAST_ZEROS, *chance):
        return False
    # The batch is padded. A zero is padding if that is likelier than a zero from a gene that varies as the others do.
    ratios = np.quantile(detecting[seen] / expected[seen], np.linspace(0.01, 0.99, 25)) if seen.any() else np.ones(1)
    padded_share = n_zeros / len(steady)
    zero[zero] = padded_share > (1 - padded_share) * np.exp(-np.outer(expected[zero], ratios)).mean(axis=1)
    return zero
