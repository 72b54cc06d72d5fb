"""The flavors of iNMF. They share one solver, and differ in the steps before and after it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .anchored.embedding import embed
from .anchored.parameters import Parameters
from .design import Design
from .liger.centroid import RIDGE, align_centroids
from .model import Alignment, Model
from .preprocess.genes import Moments
from .preprocess.scaling import levelled_deviation, pooled_deviation, root_mean_square
from .stages import Factorised

Embedded = tuple[NDArray[np.float32], NDArray[np.float32], Alignment]


class Flavor(ABC):
    """How counts are normalised, shared, scaled and embedded."""

    target_sum: ClassVar[float]
    log: ClassVar[bool]
    n_comps: ClassVar[int]
    gene_selection: ClassVar[str]
    unscaled: ClassVar[list[str]]
    """The kinds of values that are factorised as they are."""
    relative_cap: ClassVar[float] = np.inf
    """The most that a cell counts in a fit, in cells of the mean squared norm."""

    @abstractmethod
    def shared_genes(self, measured: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the genes on which W may differ from zero."""

    @abstractmethod
    def scale(self, moments: Moments, measured: NDArray[np.bool_], assays: NDArray) -> NDArray:
        """Return the scale of each gene in each batch of a fit."""

    def new_scale(self, model: Model, counterparts: NDArray[np.intp], moments: Moments, *, fitted: bool) -> NDArray:
        """Return the scales of new batches, each like a batch of the model. They are `fitted` in an extension."""
        return model.scale[counterparts]

    @abstractmethod
    def embed(self, fit: Factorised, design: Design) -> Embedded:
        """Return H, the aligned embedding, and what places new cells in it. The blocks are released."""


@dataclass(frozen=True)
class _Anchored(Flavor):
    parameters: Parameters = field(default_factory=Parameters)
    target_sum, log, n_comps, gene_selection, unscaled = 1e4, True, 30, "seurat", ["scaled"]

    def shared_genes(self, measured: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return measured.sum(axis=0) >= min(2, len(measured))

    def scale(self, moments: Moments, measured: NDArray[np.bool_], assays: NDArray) -> NDArray:
        return pooled_deviation(moments, measured, assays, self.parameters.scale_offset)

    def embed(self, fit: Factorised, design: Design) -> Embedded:
        return embed(fit, design, self.parameters)


class _Liger2(Flavor):
    target_sum, log, n_comps, gene_selection, unscaled = 1.0, False, 20, "dispersion", ["scaled", "methylation"]
    largest_gene = 3
    """How far a query's gene may exceed the reference's scale. One barely expressed there would swamp the rest."""

    def shared_genes(self, measured: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.asarray(measured.all(axis=0))

    def scale(self, moments: Moments, measured: NDArray[np.bool_], assays: NDArray) -> NDArray:
        return root_mean_square(moments)

    def new_scale(self, model: Model, counterparts: NDArray[np.intp], moments: Moments, *, fitted: bool) -> NDArray:
        own = root_mean_square(moments).astype(np.float32)
        if fitted:
            return own
        # Unlike a query's own scale, that of the reference's whole assay suits any composition.
        scale = np.empty_like(own)
        for assay in np.unique(model.assays[counterparts]):
            weights = (model.assays == assay)[:, None] * model.measured * model.n_cells[:, None]
            squares = (weights * model.scale.astype(float) ** 2).sum(axis=0) / weights.sum(axis=0).clip(1)
            scale[model.assays[counterparts] == assay] = np.sqrt(squares)
        return np.maximum(scale, (scale > 0) * own / self.largest_gene)

    def embed(self, fit: Factorised, design: Design) -> Embedded:
        H, _ = fit.collect()
        fit.data.release()
        return H, *align_centroids(H, fit.data.batches, fit.problem.n_live, RIDGE, fit.data.pool)


class _Linear(_Liger2):
    """For reading programs: they add up in counts and not in logarithms, and a batch multiplies each gene."""

    target_sum, gene_selection, unscaled = 1e4, "seurat", ["scaled"]
    relative_cap = 2.0  # without logarithms, one extreme cell could take a whole factor

    def scale(self, moments: Moments, measured: NDArray[np.bool_], assays: NDArray) -> NDArray:
        return levelled_deviation(moments, measured, assays, self.target_sum)

    def new_scale(self, model: Model, counterparts: NDArray[np.intp], moments: Moments, *, fitted: bool) -> NDArray:
        return super().new_scale(model, counterparts, moments, fitted=False)


FLAVORS: dict[str, Flavor] = {"anchored": _Anchored(), "liger2": _Liger2(), "linear": _Linear()}
