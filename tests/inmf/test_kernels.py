import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from scipy.special import softmax

from scintegrate._blocks.rows import checked_rows, sparse_from_dense
from scintegrate._blocks.transform import Transform, column_map
from scintegrate._inmf.anchored.anchor_weights import weigh_anchors
from scintegrate._inmf.liger.centroid import align_centroids
from scintegrate._inmf.solve.nnls import solve_rows
from scintegrate._inmf.solve.steps import squared_norms
from scintegrate._numerics.groups import add_moments
from scintegrate._numerics.products import gather, padded, scatter
from scintegrate._numerics.threads import thread_pool


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def matrix(rng):
    values = rng.poisson(0.4, (150, 200)) * rng.integers(1, 500, (150, 200))
    values[[0, 70, 149]] = 0
    return values.astype(np.float32)


def rows_of(matrix):
    return checked_rows(*sparse_from_dense(matrix), matrix.shape[1], 0)


@pytest.mark.parametrize("k", [1, 20, 30, 40, 41, 50, 64, 70, 80, 100])
def test_sparse_products_equal_dense_ones(matrix, rng, k):
    by_gene, by_cell = padded(rng.random((200, k))), padded(rng.random((150, k)))
    gathered, scattered = np.zeros_like(by_cell), np.ones_like(by_gene)
    gather(rows_of(matrix), by_gene, gathered)
    scatter(rows_of(matrix), by_cell, scattered)
    np.testing.assert_allclose(gathered, matrix @ by_gene, rtol=1e-5)
    np.testing.assert_allclose(scattered, 1 + matrix.T @ by_cell, rtol=1e-5)


@pytest.mark.parametrize("ordered", [True, False])
def test_products_over_many_tiles_of_genes(rng, ordered):
    genes = np.array([rng.permutation(30_000)[:200] for _ in range(20)], np.int32)
    values, genes = rng.random(genes.size, np.float32), (np.sort(genes) if ordered else genes).ravel()
    matrix = sp.csr_matrix((values, genes, np.arange(21) * 200), (20, 30_000))
    by_gene, gathered = padded(rng.random((30_000, 5))), padded(np.zeros((20, 5)))
    gather(checked_rows(matrix.indptr, genes, values, 30_000, 0), by_gene, gathered)
    np.testing.assert_allclose(gathered, matrix @ by_gene, rtol=1e-5)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (63, 7), (130, 30)])
def test_coordinate_descent_equals_scipy(rng, n, k):
    design, targets = rng.random((200, k)) ** 4, rng.normal(0.3, 1, (n, 200))
    x = padded(rng.random((n, k)))
    solve_rows((design.T @ design).astype(np.float32), padded(targets @ design), x, 1000, 1e-12)
    np.testing.assert_allclose(x[:, :k], [scipy.optimize.nnls(design, row)[0] for row in targets], atol=1e-4)
    assert not x[:, k:].any()


def test_a_factor_without_curvature_keeps_its_value():
    x = padded(np.array([[3.0, 5.0]]))
    solve_rows(np.array([[2, 0], [0, 0]], np.float32), padded(np.array([[4.0, 0.0]])), x, 10, 0.0)
    assert x[0, :2].tolist() == [2, 5]


def test_transform_normalises_by_all_genes_then_selects(matrix, rng):
    batches = rng.integers(3, size=150).astype(np.int32)
    genes = np.array([150, -1, 3, 199, *range(10, 100)])
    transform = Transform(np.array([1e4, 1, 0]), np.array([True, False, False]))
    rows, totals = transform.apply(rows_of(matrix), batches, column_map(genes, 200))
    shares = matrix / matrix.sum(axis=1, keepdims=True, dtype=float).clip(1)
    expected = np.choose(batches[:, None], [np.log1p(1e4 * shares), shares, matrix])[:, genes] * (genes >= 0)
    np.testing.assert_allclose(rows.to_scipy(len(genes)).toarray(), expected, rtol=2e-6)
    np.testing.assert_array_equal(totals, matrix.sum(axis=1))


def test_moments_and_norms(matrix, rng):
    slots, moments, gain = rng.integers(2, size=150), np.zeros((2, 200, 2)), rng.random(200).astype(np.float32)
    add_moments(*rows_of(matrix), slots, moments)
    expected = [[(matrix[slots == slot].astype(float) ** power).sum(axis=0) for power in (1, 2)] for slot in (0, 1)]
    np.testing.assert_allclose(moments, np.swapaxes(expected, 1, 2))
    np.testing.assert_allclose(squared_norms(*rows_of(matrix), gain), ((matrix * gain) ** 2).sum(axis=1), rtol=1e-5)


def test_repeated_entries_are_summed():
    rows = checked_rows(np.array([0, 3, 5]), np.array([2, 0, 2, 1, 1]), np.arange(1.0, 6), 3, 0)
    assert sp.csr_matrix((rows.values, rows.genes, rows.indptr)).data.tolist() == [2, 4, 9]


def test_centroid_alignment_equals_the_ridge_regressions(rng):
    H = (rng.random((200, 4)) ** 3).astype(np.float32)
    H[5] = 0
    batches = np.append(rng.integers(3, size=199), 3).astype(np.int32)
    Z = (H - H.mean(axis=0)) / H.std(axis=0, ddof=1)
    R = H / H.sum(axis=1, keepdims=True).clip(1e-30)
    design, expected = np.column_stack([np.ones(200), np.eye(4)[batches]]), Z.astype(float)
    for weights in R.T[..., None]:
        gram = design.T @ (weights * design) + np.diag([0, 1, 1, 1, 1])
        expected -= weights * np.linalg.solve(gram, design.T @ (weights * Z))[1:][batches]
    with thread_pool(2) as pool:
        np.testing.assert_allclose(align_centroids(H, batches, 4, 1.0, pool)[0], expected, atol=1e-4)


@pytest.mark.parametrize("rigid", [True, False])
def test_anchor_weights_equal_their_formula(rng, rigid):
    own, others = (rng.normal(0, 0.4, (n, 3)).astype(np.float32) for n in (30, 70))
    distances, cores = (((others[:, None] ** power - own**power) ** 2).sum(axis=2) for power in (1, 2))
    mutual, ratios = [], []
    for distance, core in zip(np.split(distances, [40]), np.split(cores, [40]), strict=True):
        mutual.append(softmax(-distance / 0.08, axis=0) * np.exp((distance.min(axis=1)[:, None] - distance) / 0.08))
        ratios.append(2 * core / (core.mean(axis=1, keepdims=True) + core.mean(axis=0)))
    ratio = np.vstack(ratios)
    expected = np.vstack(mutual) * (np.exp((ratio.min() - ratio) / 0.15) if rigid else ratio < 0.6)
    weigh_anchors(distances, cores, np.array([0, 40, 70]), 0.6, 0.08, 0.15, rigid)
    np.testing.assert_allclose(distances, expected, atol=5e-3)
