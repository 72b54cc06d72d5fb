"""Small groups of like cells in a query, found in its own genes. Their means are free of most of a cell's noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._numerics.kmeans import averager, kmeans
from .._numerics.neighbors import nearest, squared_distances, unit_rows
from .._numerics.voting import distance_weights
from .expression import csr_rows, gene_scales, residual_axes, times
from .settings import SETTINGS

_LEAST_GROUPS, _GROUPS_OF_A_CELL = 32, 3


@dataclass(frozen=True)
class Groups:
    """Centres in the space of `unit_rows(logged @ axes - origin)`, and their squared radii."""

    axes: NDArray[np.float32]
    origin: NDArray[np.float32]
    centres: NDArray[np.float32]
    radii: NDArray[np.float32]
    sizes: NDArray[np.int64]

    def memberships(self, products: NDArray) -> sparse.csr_array:
        """Return cells x groups, with rows that sum to 1 and list the nearest group first, from `logged @ axes`."""
        found = nearest(self.centres, unit_rows(products - self.origin), k=_GROUPS_OF_A_CELL)
        return found.graph(len(self.centres), distance_weights(found))

    def pooling(self, chances: NDArray) -> NDArray[np.float32]:
        """Return the weights by which each group is averaged with those that are near and have like labels."""
        near = np.exp(-squared_distances(self.centres, self.centres) / (SETTINGS.pooling_width * self.radii[:, None]))
        np.fill_diagonal(near, 1)
        weights = self.sizes * near * (unit_rows(chances) @ unit_rows(chances).T) ** 2
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def find_groups(logged: sparse.csr_array, origin: NDArray, rng: np.random.Generator) -> tuple[Groups, sparse.csr_array]:
    """Group sampled cells by their direction from the reference's mean, and return the matrix that averages them."""
    (mean, gain, _), rows, n_cells = gene_scales(logged), csr_rows(logged), logged.shape[0]
    axes = residual_axes(logged, gain, (mean * gain)[None], np.ones(1), SETTINGS.query_axes, rng)
    axes = (unit_rows(axes.T).T * gain[:, None]).astype(np.float32)
    points = unit_rows(times(rows, axes) - (origin := (origin @ axes).astype(np.float32)))
    members = kmeans(points, int(np.clip(n_cells // SETTINGS.group_cells, _LEAST_GROUPS, SETTINGS.most_groups)), rng)
    centres = (average := averager(members)) @ points
    radii = (nearest(points, centres, k=SETTINGS.group_cells).distances ** 2).mean(axis=1) + 1e-9
    return Groups(axes, origin, centres, radii, np.bincount(members)), average
