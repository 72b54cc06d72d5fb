"""The default flavor's way from factorised cells to an aligned embedding."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..preprocess.assays import bridging_genes, widely_measured
from ..stages import Factorised
from .anchors import Anchors, apply_anchors, as_reference, find_anchors
from .bridge import bridge_assays
from .coordinates import Coordinates, apply_coordinates, fit_coordinates, within_batch_variance
from .gene_weights import weigh_genes
from .parameters import Parameters
from .projector import Projector, orthonormal_basis


@dataclass(frozen=True)
class AnchoredAlignment:
    """An embedding as data: unit rows of E go onto `bases`, into `coordinates`, and along the shifts of `anchors`."""

    bases: NDArray[np.float32]
    """Assays x genes x axes."""
    coordinates: Coordinates
    anchors: Anchors
    parameters: Parameters

    @property
    def frame(self) -> NDArray:
        """What two alignments share if their embeddings can be compared."""
        return self.bases

    def place(
        self, new: Factorised, counterparts: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], "AnchoredAlignment"]:
        """Return new cells' H and embedding, and this alignment with their batches appended.

        `counterparts` has a known batch of each new one's assay. Cells that were fitted also align with each other.
        """
        data, parameters = new.data, self.parameters
        projector = Projector(self.bases, data.assays, parameters.coverage_ridge)
        coordinates, reference = self.coordinates.for_batches(counterparts), as_reference(self.anchors, parameters, rng)
        if len(self.bases) == 1:
            projector = weigh_genes(new, projector, coordinates, reference, parameters)
        H, embedding = new.collect(projector.project)
        apply_coordinates(embedding, data.batches, coordinates, data.pool)
        anchors = find_anchors(embedding, data.batches, parameters, rng, data.pool, reference, together=new.fitted)
        apply_anchors(embedding, data.batches, anchors, parameters, data.pool)
        coordinates = self.coordinates.for_batches(np.append(np.arange(len(self.coordinates.radii)), counterparts))
        return H, embedding, replace(self, coordinates=coordinates, anchors=self.anchors.followed_by(anchors))


def embed(
    fit: Factorised, parameters: Parameters, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.float32], AnchoredAlignment]:
    """Return H, the aligned embedding, and what places new cells in it."""
    data, gene_variance = fit.data, None
    if data.assays.any():
        bases = bridge_assays(fit, bridging_genes(data.measured, data.assays), parameters)
    else:
        placing = widely_measured(data.measured, fit.problem.n_cells, parameters.placing_share)
        bases = orthonormal_basis(fit.rescaling.of_loadings(fit.factors.W) * placing[:, None])[None]
        gene_variance = within_batch_variance(data.moments, fit.problem, bases[0].any(axis=1))
    H, embedding = fit.collect(Projector(bases, data.assays, parameters.coverage_ridge).project)
    data.release()
    coordinates = fit_coordinates(embedding, data.batches, data.assays, bases[0], gene_variance, parameters, data.pool)
    apply_coordinates(embedding, data.batches, coordinates, data.pool)
    anchors = find_anchors(embedding, data.batches, parameters, rng, data.pool)
    apply_anchors(embedding, data.batches, anchors, parameters, data.pool)
    return H, embedding, AnchoredAlignment(bases, coordinates, anchors, parameters)
