"""One modality as a sample that is matched in full, and the weights that tie every other cell to that sample."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._numerics.groups import group_chunks
from .._numerics.neighbors import Neighbors, nearest
from .._numerics.threads import Pool
from .._numerics.voting import distance_weights
from .geometry import Frame, Geometry
from .tuning import TUNING

_CHUNK = 8_192


@dataclass(frozen=True)
class ModalitySample:
    """All cells' points, the sampled rows with their geometry and features, and the cells x sample ties.

    A `blank` cell is a row of zeros. It has no direction, and so no say in the shape.
    """

    points: np.ndarray
    rows: np.ndarray
    geometry: Geometry
    features: np.ndarray
    ties: sparse.csr_array
    blank: np.ndarray
    batches: np.ndarray | None

    @classmethod
    def fit(
        cls, x: np.ndarray, rng: np.random.Generator, pool: Pool, batches: np.ndarray | None = None
    ) -> "ModalitySample":
        """Sample the cells, in random order so that row order cannot break a tie."""
        blank = ~x.any(axis=1) & (x.shape[1] > TUNING.few_features)
        rows = rng.permutation(np.flatnonzero(~blank | blank.all()))[: TUNING.sample]
        frame = Frame.fit(x[rows])
        geometry = Geometry.fit(frame(x[rows]))
        points = np.empty((len(x), geometry.points.shape[1]), np.float32)
        k = min(TUNING.ties, len(rows)) if len(x) > len(rows) else 1
        indices, weights = np.zeros((len(x), k), np.int32), np.zeros((len(x), k), np.float32)

        def tie(chunk: slice) -> None:
            points[chunk] = frame(x[chunk])
            if len(x) > len(rows):
                found = nearest(geometry.points, points[chunk], k=k)
                indices[chunk], weights[chunk] = found.indices, distance_weights(found)

        pool.each(tie, chunks(len(x)))
        weights[rows] = 0
        indices[rows, 0], weights[rows, 0] = np.arange(len(rows)), 1
        ties = Neighbors(indices, weights).graph(len(rows), weights)
        return cls(points, rows, geometry, geometry.features(rng), ties, blank, batches)

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Average the values of all cells onto the sampled cells that they are tied to."""
        return (self.ties.T @ values) / self.ties.sum(axis=0)[:, None]

    def closest(self) -> np.ndarray:
        """Return each cell's nearest sampled cell."""
        k = self.ties.nnz // len(self.points)
        return self.ties.indices.reshape(-1, k)[
            np.arange(len(self.points)), self.ties.data.reshape(-1, k).argmax(axis=1)
        ]

    def remove_batch_offsets(self, values: np.ndarray) -> None:
        """Shift each batch's values, in place, by their mean difference from those of like cells in all batches."""
        if self.batches is not None:
            around = self.geometry.smoother @ self.gather(values)
            for _, rows in group_chunks(self.batches, len(values)):
                values[rows] -= values[rows].mean(axis=0, dtype=np.float64) - self.ties[rows].mean(axis=0) @ around

    def extend(self, values: np.ndarray) -> np.ndarray:
        """Carry the sample's values to all cells: a linear trend in their points, plus their ties' mean residual."""
        sample = self.points[self.rows].astype(np.float64)
        gram = sample.T @ sample
        ridge = (TUNING.trend_ridge * np.trace(gram) / len(gram) + 1e-6) * np.eye(len(gram))
        slopes = np.linalg.solve(gram + ridge, sample.T @ values).astype(np.float32)
        extended = self.ties @ (values - sample @ slopes).astype(np.float32)
        extended += self.points @ slopes
        return extended


def chunks(n: int) -> list[slice]:
    """Return slices of the cells that are worked on at once."""
    return [slice(start, start + _CHUNK) for start in range(0, n, _CHUNK)]
