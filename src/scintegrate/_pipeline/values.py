"""What a matrix holds, and so what must be done to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._annotated.checks import check_choice, listed
from .._annotated.counts import Counts, layer_names
from .._blocks.logged import logged_batches
from .._blocks.probe import Probe
from .._blocks.sources import row_source
from .._blocks.transform import Transform
from .._inmf.flavors import Flavor

Kind = Literal["counts", "normalized", "scaled", "methylation"]
Values = Kind | Mapping[Any, Kind] | None


@dataclass(frozen=True)
class Kinds:
    """Each batch's kind of values."""

    names: NDArray

    def transform(self, target_sum: float, *, log: bool) -> Transform:
        """Normalise the counts, and leave all else as it is."""
        counts = self.names == "counts"
        return Transform(counts * float(target_sum), counts & log)

    def scales(self, scale: NDArray, flavor: Flavor) -> NDArray[np.float32]:
        """Return the genes' scales, with ones in the batches that the flavor factorises as they are."""
        return np.where(np.isin(self.names, flavor.unscaled)[:, None], 1, scale).astype(np.float32)


def settle_values(counts: Counts, sample: Probe, values: Values) -> Kinds:
    """Return the stated kinds, or else counts. Values that are plainly something else are refused."""
    stated = counts.batches.spread(values, None, "values")
    for kind in stated:
        check_choice("values", kind, [*get_args(Kind), None])

    def where(batches: list[int]) -> str:
        return "" if len(batches) == len(stated) else f" in batch {listed(counts.batches.names[batches])}"

    logged = logged_batches(row_source(sample.head), sample.head_batches) if None in stated else []
    if logged := [batch for batch in logged if stated[batch] is None]:
        layers = layer_names(counts.members[0].adata)
        raise ValueError(
            f"The values{where(logged)} look log-normalised, but counts are needed. Pass layer= with the name of the "
            f"raw counts{f' (there is {listed(layers)})' if layers else ''}, "
            "or values='normalized' to use these as they are."
        )
    prepared = [batch for batch, kind in enumerate(stated) if kind in ("normalized", "scaled")]
    if raw := [batch for batch in prepared if _are_counts(sample.head[sample.head_batches == batch])]:
        raise ValueError(
            f"The values{where(raw)} are whole numbers whose totals differ between cells, so they are counts and not "
            f"{stated[raw[0]]}. Leave values= out, and they are normalised for you."
        )
    return Kinds(np.array([kind or "counts" for kind in stated], object))


def _are_counts(cells: sp.csr_matrix) -> bool:
    totals = np.asarray(cells.sum(axis=1)).ravel()
    whole = cells.data.max(initial=0) > 1 and (cells.data == np.round(cells.data)).all()  # and not just on or off
    return bool(whole and np.ptp(totals[totals > 0]) > 0.2 * totals.mean())  # rounding moves equal totals by less
