"""What a matrix holds, and so what must be done to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from .._annotated.checks import check_choice, listed
from .._annotated.counts import Counts, layer_names
from .._blocks.logged import logged_batches
from .._blocks.reader import Reader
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


def settle_values(counts: Counts, reader: Reader, values: Values) -> Kinds:
    """Check the batches whose kind is not stated, and have the reader reverse methylation."""
    stated = counts.batches.spread(values, None, "values")
    for kind in stated:
        check_choice("values", kind, [*get_args(Kind), None])
    if None in stated:
        logged = [batch for batch in logged_batches(reader.source, reader.batches) if stated[batch] is None]
        if logged:
            where = "" if len(logged) == len(stated) else f" in batch {listed(counts.batches.names[logged])}"
            layers = layer_names(counts.members[0].adata)
            raise ValueError(
                f"The values{where} look log-normalised, but counts are needed. Pass layer= with the name of the raw "
                f"counts{f' (there is {listed(layers)})' if layers else ''}, "
                "or values='normalized' to use these as they are."
            )
    kinds = np.array([kind or "counts" for kind in stated], object)
    if (reverse := kinds == "methylation").any():
        reader.reverse(reverse, counts.measured)
    return Kinds(kinds)
