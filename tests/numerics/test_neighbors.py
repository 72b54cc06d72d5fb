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


@pytest.mark.parametrize("n_references", [63, 64, 65, 200, 2049, 2200])
@pytest.mark.parametrize("k", [1, 2, 15, 63, 64, 65])
def test_ties_go_to_the_first_row_at_any_width(n_references, k):
    rng = np.random.default_rng(0)
    half = rng.integers(-2, 3, (n_references // 2, 3))
    references = np.vstack([half, -half, np.zeros((n_references % 2, 3))])  # a mean of zero keeps the arithmetic exact
    queries = rng.integers(-2, 3, (40, 3)).astype(float)
    expected = np.argsort(cdist(queries, references, "sqeuclidean"), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(nearest(references, queries, k=k).indices, expected)


def test_each_row_is_its_own_first_neighbour_among_duplicates():
    found = nearest(np.ones((9, 3)), k=4)
    assert (found.indices[:, 0] == np.arange(9)).all()
    assert all(len(set(row)) == 4 for row in found.indices)
    assert nearest(np.ones((2, 3)), k=4).indices.shape == (2, 2)


@pytest.fixture
def by_regions(monkeypatch):
    for name, value in {"_EXACT_REFERENCES": 0, "_EXACT_PAIRS": 0, "_CELLS_OF_A_REGION": 20}.items():
        monkeypatch.setattr(neighbors, name, value)


@pytest.mark.usefixtures("by_regions")
def test_the_search_by_regions_finds_nearly_all_on_any_threads():
    references, queries = np.split(np.random.default_rng(0).normal(size=(6000, 8)), [5000])
    found = nearest(references, queries, k=10)
    distances = cdist(queries, references)
    np.testing.assert_allclose(found.distances, np.take_along_axis(distances, found.indices, 1), atol=1e-4)
    assert 0.97 < np.mean(found.distances <= np.sort(distances)[:, [9]] + 1e-4) < 1
    with thread_pool(3) as pool:
        np.testing.assert_array_equal(nearest(references, queries, k=10, pool=pool).indices, found.indices)


@pytest.mark.usefixtures("by_regions")
@pytest.mark.parametrize("spread", [0, 1])
def test_more_neighbours_than_the_regions_hold(spread):
    found = nearest(np.random.default_rng(0).normal(0, spread, (2000, 3)), k=1500)
    assert (np.diff(np.sort(found.indices)) > 0).all()


def test_weights_ignore_scale():
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(*(distance_weights(nearest(x * scale, k=5)) for scale in (1, 1e3)), atol=1e-4)


def test_vote():
    weights = sparse.csr_array([[1.0, 1, 3, 0], [1, 0, 0, 3], [0, 0, 0, 1], [0, 0, 0, 0], [2, 0, 2, 0]])
    winners, shares = vote(weights, np.array([1, 1, 0, -1]))
    assert winners.tolist() == [0, 1, -1, -1, 0]
    np.testing.assert_allclose(shares, [0.6, 0.25, 0, 0, 0.5])
