import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from scintegrate._numerics import neighbors
from scintegrate._numerics.neighbors import nearest
from scintegrate._numerics.threads import thread_pool
from scintegrate._numerics.voting import distance_weights, vote


@pytest.mark.parametrize(("metric", "offset"), [("euclidean", 0), ("euclidean", 1e6), ("cosine", 0)])
def test_exact_search_equals_sorting(metric, offset):
    references, queries = np.split(np.random.default_rng(0).normal(offset, size=(3000, 6)), [2500])
    with thread_pool(2) as pool:
        found = nearest(references, queries, k=7, metric=metric, pool=pool)
    distances = cdist(queries, references, metric)
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :7], atol=1e-4)
    np.testing.assert_allclose(found.distances, np.take_along_axis(distances, found.indices, 1), atol=1e-4)


def test_each_row_is_its_own_first_neighbour_among_duplicates():
    found = nearest(np.ones((9, 3)), k=4)
    assert (found.indices[:, 0] == np.arange(9)).all()
    assert all(len(set(row)) == 4 for row in found.indices)
    assert nearest(np.ones((2, 3)), k=4).indices.shape == (2, 2)


def test_neighbours_that_pynndescent_misses_are_searched_exactly(monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 6))
    exact = nearest(x, k=30)
    gappy = np.where(np.arange(200)[:, None] % 3 == 0, -1, exact.indices)
    # A stand-in, because pynndescent compiles for a minute. benchmarks/matching_speed.py checks the real one.
    index = SimpleNamespace(neighbor_graph=(gappy, exact.distances))
    monkeypatch.setitem(sys.modules, "pynndescent", SimpleNamespace(NNDescent=lambda *_, **__: index))
    monkeypatch.setattr(neighbors, "_EXACT_REFERENCES", 0)
    monkeypatch.setattr(neighbors, "_EXACT_PAIRS", 0)
    assert (nearest(x, k=10).indices == exact.indices[:, :10]).all()


def test_weights_ignore_scale():
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(*(distance_weights(nearest(x * scale, k=5)) for scale in (1, 1e3)), atol=1e-4)


def test_vote():
    weights = sparse.csr_array([[1.0, 1, 3, 0], [1, 0, 0, 3], [0, 0, 0, 1], [0, 0, 0, 0], [2, 0, 2, 0]])
    winners, shares = vote(weights, np.array([1, 1, 0, -1]))
    assert winners.tolist() == [0, 1, -1, -1, 0]
    np.testing.assert_allclose(shares, [0.6, 0.25, 0, 0, 0.5])
