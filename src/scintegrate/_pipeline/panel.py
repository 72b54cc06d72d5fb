"""The metrics of the LIGER2 paper for one embedding, as scib-metrics defines them, sharing intermediate results."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._numerics.graphs import leiden
from .._numerics.groups import group_chunks
from .._numerics.mixing import fair_neighbors
from .._numerics.neighbors import Neighbors, nearest
from .._numerics.scores import UndefinedError, best_f1, cycle_conservation, silhouette_widths
from .._numerics.threads import Pool
from .kbet import kbet_per_label

BIO = ("nmi", "ari", "silhouette_label", "clisi", "isolated_label_f1", "isolated_label_silhouette", "cell_cycle")
BATCH = ("graph_connectivity", "ilisi", "kbet", "pcr", "silhouette_batch")
# The neighbourhoods and resolutions are those of scib-metrics' Benchmarker.
_GRAPH_NEIGHBORS, _KBET_NEIGHBORS, _LISI_NEIGHBORS = 15, 50, 90
_RESOLUTIONS = np.arange(1, 11) / 5
_LEIDEN_SEED = 42
_LISI_CELLS = 5000


def load_scib() -> ModuleType:
    """Import the optional dependency."""
    try:
        import scib_metrics
    except ImportError as error:
        raise ImportError(
            "si.metrics.integration needs scib-metrics. Install it with: pip install scib-metrics"
        ) from error
    return scib_metrics


@dataclass(frozen=True)
class Samples:
    """Rows of a large input for the metrics that the main sample would bias, or make slow."""

    silhouette: NDArray[np.intp]
    """A smaller sample: the label silhouette is quadratic in the cells, and a mean that a few thousand settle."""
    kbet: NDArray[np.intp]
    """As many cells of each label as can be: kBET weighs labels equally, and loses power when one is thinned."""
    shuffled: NDArray[np.intp]
    """All labelled cells. LISI looks at the first few thousand, but finds their neighbours among all."""


@dataclass(frozen=True)
class Truth:
    """What is known of the cells, whatever the embedding. `before` and `cycle` are for the sample, `rows`."""

    batches: NDArray[np.integer]
    labels: NDArray[np.integer]
    composition: NDArray[np.integer]
    rows: NDArray[np.intp]
    samples: Samples | None
    before: NDArray[np.float32] | None
    cycle: NDArray[np.float64] | None


class Panel:
    """Each metric is a method of its name, which returns a score from 0 to 1, or raises `UndefinedError`."""

    def __init__(self, embedding: NDArray[np.float32], truth: Truth, pool: Pool) -> None:
        self._scib, self._embedding, self._truth, self._pool = load_scib(), embedding, truth, pool
        self.points = embedding[truth.rows]
        self._batch_codes, self._label_codes = truth.batches[truth.rows], truth.labels[truth.rows]
        spread = np.count_nonzero(truth.composition, axis=1)
        self._isolated, self._spans_batches = spread == spread.min(), spread.max() > 1

    @cached_property
    def _neighbors(self) -> Neighbors:
        return fair_neighbors(self.points, _GRAPH_NEIGHBORS if self._truth.samples else _LISI_NEIGHBORS, self._pool)

    def _graph(self, k: int, found: Neighbors | None = None) -> Any:
        found = found or self._neighbors
        return self._scib.nearest_neighbors.NeighborsResults(found.indices[:, :k].copy(), found.distances[:, :k].copy())

    @cached_property
    def _lisi_graph(self) -> tuple[Any, NDArray[np.intp]]:
        if self._truth.samples is None:
            return self._graph(_LISI_NEIGHBORS), self._truth.rows
        rows = self._truth.samples.shuffled
        points = self._embedding[rows]
        found = nearest(points, points[:_LISI_CELLS], k=_LISI_NEIGHBORS, pool=self._pool)
        return self._graph(_LISI_NEIGHBORS, found), rows

    @property
    def _batches(self) -> NDArray[np.integer]:
        return _several(self._batch_codes, "batch")

    @property
    def _labels(self) -> NDArray[np.integer]:
        return _several(self._label_codes, "label")

    @cached_property
    def _clusterings(self) -> list[NDArray[np.intp]]:
        # scib-metrics does not hand out its clusters, so NMI, ARI and F1 share this one sweep, made with its settings.
        return leiden(self._graph(_GRAPH_NEIGHBORS).knn_graph_connectivities, list(_RESOLUTIONS), _LEIDEN_SEED)

    @cached_property
    def _best_clustering(self) -> tuple[float, NDArray[np.intp]]:
        from sklearn.metrics import normalized_mutual_info_score

        labels = self._labels
        scored = [(normalized_mutual_info_score(labels, clusters), clusters) for clusters in self._clusterings]
        return max(scored, key=lambda pair: pair[0])

    @cached_property
    def _label_silhouettes(self) -> NDArray[np.float64]:
        rows = self._truth.samples.silhouette if self._truth.samples else self._truth.rows
        labels = _several(self._truth.labels[rows], "label")
        widths = (silhouette_widths(self._embedding[rows], labels, self._pool) + 1) / 2
        return np.bincount(labels, widths) / np.bincount(labels)

    def _labels_in_several_batches(self) -> None:
        _several(self._batch_codes, "batch")
        if not self._spans_batches:
            raise UndefinedError("no label occurs in more than one batch")

    def score(self, name: str) -> float:
        """Return the metric of this name."""
        if not np.ptp(self.points, axis=0).any():
            raise UndefinedError("all cells are at one point")
        if not np.isfinite(score := float(getattr(self, name)())):
            raise UndefinedError("too few cells, or too little variation")
        return score

    def nmi(self) -> float:
        return self._best_clustering[0]

    def ari(self) -> float:
        from sklearn.metrics import adjusted_rand_score

        return adjusted_rand_score(self._labels, self._best_clustering[1])

    def silhouette_label(self) -> float:
        return np.average(self._label_silhouettes, weights=self._truth.composition.sum(axis=1))

    def clisi(self) -> float:
        graph, rows = self._lisi_graph
        return self._scib.clisi_knn(graph, _several(self._truth.labels[rows], "label"))

    def isolated_label_f1(self) -> float:
        return best_f1(self._labels, self._clusterings)[self._isolated].mean()

    def isolated_label_silhouette(self) -> float:
        return self._label_silhouettes[self._isolated].mean()

    def cell_cycle(self) -> float:
        return cycle_conservation(self._before, self.points, np.asarray(self._truth.cycle), self._batch_codes)

    def graph_connectivity(self) -> float:
        return self._scib.graph_connectivity(self._graph(_GRAPH_NEIGHBORS), self._label_codes)

    def ilisi(self) -> float:
        graph, rows = self._lisi_graph
        return self._scib.ilisi_knn(graph, _several(self._truth.batches[rows], "batch"))

    def kbet(self) -> float:
        self._labels_in_several_batches()
        rows, found = self._truth.rows, None
        if self._truth.samples is not None:
            rows = self._truth.samples.kbet
            found = fair_neighbors(self._embedding[rows], _KBET_NEIGHBORS, self._pool)
        graph, truth = self._graph(_KBET_NEIGHBORS, found), self._truth
        return kbet_per_label(self._scib, graph, truth.batches[rows], truth.labels[rows], self._pool)

    @property
    def _before(self) -> NDArray[np.float32]:
        if self._truth.before is None:
            raise UndefinedError("the data before integration could not be read")
        return self._truth.before

    def pcr(self) -> float:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PCR comparison score is negative")  # then 0 is the defined score
            return self._scib.pcr_comparison(self._before, self.points, self._batches, categorical=True)

    def silhouette_batch(self) -> float:
        self._labels_in_several_batches()
        scores = [
            1 - np.abs(silhouette_widths(self.points[rows], self._batches[rows], self._pool)).mean()
            for _, rows in group_chunks(self._label_codes, len(self.points))
            if 1 < len(np.unique(self._batches[rows])) < len(rows)
        ]
        return float(np.mean(scores)) if scores else np.nan


def _several(codes: NDArray[np.integer], what: str) -> NDArray[np.integer]:
    if not np.ptp(codes):
        raise UndefinedError(f"there is only one {what}")
    return codes
