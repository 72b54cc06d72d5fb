"""A fitted iNMF, and the one form in which `uns` and model files hold it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._inmf.anchors import Anchors
from .._inmf.centroid import CentroidAlignment
from .._inmf.coordinates import Coordinates
from .._inmf.quantile import QuantileAlignment

FORMAT_VERSION = 1


@dataclass(frozen=True)
class AnchoredAlignment:
    """The anchored flavor's way from scaled expression to the embedding."""

    bases: NDArray[np.float32]
    """Assays x genes x axes."""
    coordinates: Coordinates
    anchors: Anchors


Alignment = AnchoredAlignment | CentroidAlignment | QuantileAlignment


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted iNMF. It holds no counts, and nothing that grows with the number of cells.

    For the cells of batch `i`, `E` is their normalised values of `genes` divided by `scale[i]`, and is approximated by
    `H @ (W + V[i]).T` on the genes in `measured[i]`.

    Attributes
    ----------
    flavor
        `"anchored"` normalises to `log1p` of counts per 10,000, and `"liger2"` to shares of a cell's total.
    genes, batches
        Names, in the order of the arrays' axes.
    W
        Shared gene programs, genes x factors. `W + V[i]` has unit length on average, and the most used comes first.
    V
        Batch-specific additions, batches x genes x factors.
    A, B
        `H' H` and `E' H` of each batch, which stand in for its cells when the model is extended.
    scale, measured
        Batches x genes.
    shared
        The genes on which W may differ from zero.
    lam, n_cells, energy, values, assays
        For each batch: its penalty, its cells, the sum of squares of its `E`, what its matrix held, and the number of
        its assay.
    objective
        Its value after each pass over all cells.
    converged
        Whether the stopping rule ended the fit, and not `max_iter`.
    alignment
        The statistics that turn a cell into its embedding.
    stability
        For a consensus, how well the starts agreed on each factor.
    """

    flavor: str
    genes: pd.Index
    batches: pd.Index
    W: NDArray[np.float32]
    V: NDArray[np.float32]
    A: NDArray[np.float32]
    B: NDArray[np.float32]
    scale: NDArray[np.float32]
    measured: NDArray[np.bool_]
    shared: NDArray[np.bool_]
    lam: NDArray[np.float32]
    n_cells: NDArray[np.int64]
    energy: NDArray[np.float64]
    values: NDArray
    assays: NDArray[np.int64]
    objective: NDArray[np.float64]
    converged: bool
    alignment: Alignment
    stability: NDArray[np.float64] | None = field(default=None)

    @property
    def n_comps(self) -> int:
        """The number of factors."""
        return self.W.shape[1]

    @property
    def explained(self) -> float:
        """The sum of squares of E, less the objective."""
        return float(self.energy.sum() - self.objective[-1])

    def __repr__(self) -> str:
        sizes = (
            f"{self.n_comps} factors, {len(self.genes)} genes, {len(self.batches)} batches, {self.n_cells.sum()} cells"
        )
        return f"Model({self.flavor}: {sizes}, {'converged' if self.converged else 'not converged'})"


_PARTS = {
    "anchored": AnchoredAlignment,
    "coordinates": Coordinates,
    "anchors": Anchors,
    "centroid": CentroidAlignment,
    "quantile": QuantileAlignment,
}
_TAGS = {kind: tag for tag, kind in _PARTS.items()}
_NAMES = ("genes", "batches")


def _encode(part: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for name, value in ((each.name, getattr(part, each.name)) for each in fields(part)):
        if type(value) in _TAGS:
            entry[name] = {"type": _TAGS[type(value)], **_encode(value)}
        elif value is not None:
            entry[name] = np.asarray(value, object) if name in _NAMES else value
    return entry


def _decode(kind: type, entry: Mapping[str, Any]) -> Any:
    values = {each.name: entry[each.name] for each in fields(kind) if each.name in entry}
    for name, value in values.items():
        if isinstance(value, Mapping):
            values[name] = _decode(_PARTS[value["type"]], value)
        elif name in _NAMES:
            values[name] = pd.Index(np.asarray(value, object), dtype=object)
        elif np.ndim(value):
            values[name] = np.asarray(value, object if name == "values" else None)
        else:
            values[name] = np.asarray(value).item()
    return kind(**values)


def model_entry(model: Model) -> dict[str, Any]:
    """Return the model as arrays and scalars that h5ad and zarr can hold. No key is a user's name."""
    return {"version": FORMAT_VERSION, **_encode(model)}


def is_model_entry(entry: Any) -> bool:
    """Tell a stored model from anything else in `uns`."""
    return isinstance(entry, Mapping) and "version" in entry and "flavor" in entry and "W" in entry


def read_model_entry(entry: Mapping[str, Any], where: str) -> Model:
    """Return the stored model."""
    if entry["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{where} has format {entry['version']}, from a newer scintegrate. This one reads up to {FORMAT_VERSION}: "
            "upgrade it."
        )
    try:
        return _decode(Model, entry)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{where} is incomplete, as happens when objects from different fits are concatenated. Fit again."
        ) from error
