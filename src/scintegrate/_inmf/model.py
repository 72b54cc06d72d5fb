"""A fitted iNMF."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .anchored.embedding import AnchoredAlignment
from .liger.centroid import CentroidAlignment
from .liger.quantile import QuantileAlignment
from .preprocess.detection import Detection

if TYPE_CHECKING:
    import pandas as pd

    from .._reference.reference import Reference

Alignment = AnchoredAlignment | CentroidAlignment | QuantileAlignment


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted iNMF. It holds no counts, and nothing that grows with the number of cells.

    For the cells of batch `i`, `E` is their normalised values of `genes` divided by `scale[i]`, and is approximated by
    `H @ (W + V[i]).T` on the genes in `measured[i]`.

    Attributes
    ----------
    flavor, target_sum, log
        The flavor, the total that it normalises a cell's counts to, and whether `log1p` follows.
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
    detection
        How often every gene of the input was detected, by which a query's padding is recognised.
    reference
        From `get.model(labels=, basis=)`: sampled coordinates, labels and layout, and each label's genes.
    """

    flavor: str
    target_sum: float
    log: bool
    genes: "pd.Index"
    batches: "pd.Index"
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
    stability: NDArray[np.float64] | None = None
    detection: Detection | None = None
    reference: "Reference | None" = None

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
        if self.reference is not None:
            held = [*(labels.key for labels in self.reference.labels), self.reference.basis]
            sizes += f", with {' and '.join(repr(name) for name in held if name)}"
        return f"Model({self.flavor}: {sizes}, {'converged' if self.converged else 'not converged'})"
