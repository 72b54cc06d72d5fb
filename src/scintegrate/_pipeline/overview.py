"""What a report says of an integration: its clusters and layout, and each cluster's markers and programs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._annotated.cells import embedding_of, labels_of
from .._annotated.counts import Data
from .._annotated.inmf import StoredResult, embedding_key
from .._annotated.overview import as_clusters, find_stored, fingerprint
from .._numerics.clusters import CLUSTERED_CELLS, cluster_cells
from .._numerics.sampling import take_quotas
from .._numerics.threads import Pool
from .._numerics.umap_layout import LAID_OUT_CELLS, umap_layout
from .._numerics.voting import indicator
from .fitted_values import open_expression

_CELLS_OF_A_CLUSTER = 500
_LEAST_DETECTED = 0.2


def clusters_and_layout(
    data: Data, points: NDArray[np.float32], groupby: str | None, basis: str | None, pool: Pool
) -> tuple[pd.Categorical, NDArray[np.float32]]:
    """Return those that are named, or else stored ones of this very embedding, or else new ones."""
    source = fingerprint(points)
    groupby, stored = groupby or find_stored(data, source, layout=False), find_stored(data, source, layout=True)
    basis = basis or (stored and embedding_key(stored))
    if groupby is None:
        clusters = as_clusters(cluster_cells(points, [1.0], CLUSTERED_CELLS, np.random.default_rng(0), pool)[0])
    else:
        clusters = labels_of(data, groupby)
    if basis:
        return clusters, embedding_of(data, basis)[:, :2]
    return clusters, umap_layout(points, LAID_OUT_CELLS, np.random.default_rng(0), pool)


def cluster_markers(
    data: Data,
    result: StoredResult,
    clusters: pd.Categorical,
    count: int,
    layer: str | None,
    n_jobs: int | None,
    key: str,
) -> list[list[str]]:
    """Return, for each cluster, the genes whose mean logarithm most exceeds that of the average other cluster."""
    codes, n_clusters, batches = clusters.codes.astype(np.intp), len(clusters.categories), result.batches.codes
    rows = take_quotas(codes, batches, np.full(n_clusters, _CELLS_OF_A_CLUSTER), np.random.default_rng(0))
    expression = open_expression(data, result.batches, layer, n_jobs, key)
    genes = expression.counts.genes
    sums, detected = np.zeros((2, n_clusters, len(genes)))
    for cells, chunk in expression.chunks(log=True, rows=rows):
        members, values = indicator(codes[cells], n_clusters).T, chunk.to_scipy(len(genes))
        sums += (members @ values).toarray()
        detected += (members @ values.sign()).toarray()
    by_batch = indicator(codes[rows], n_clusters).T @ indicator(batches[rows], len(result.batches))
    n_measuring = by_batch @ expression.measured.astype(np.float32)
    means, seen = sums / n_measuring.clip(1), n_measuring > 0
    n_others = seen.sum(axis=0) - seen
    excess = (means - (means.sum(axis=0) - means) / n_others.clip(1)) * (n_others > 0)
    excess *= detected >= _LEAST_DETECTED * n_measuring
    return [[str(genes[gene]) for gene in np.argsort(-own)[:count] if own[gene] > 0] for own in excess]


def cluster_programs(H: NDArray[np.float32], clusters: pd.Categorical, count: int) -> list[list[int]]:
    """Return, for each cluster, the factors whose mean usage most exceeds that of the average cluster."""
    members = indicator(clusters.codes.astype(np.intp), len(clusters.categories)).T
    means = members @ H / members.sum(axis=1)[:, None]
    excess = means - means.mean(axis=0)
    return [[int(factor) for factor in np.argsort(-own)[:count] if own[factor] > own.max() / 3] for own in excess]
