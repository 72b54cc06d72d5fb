import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
from inmf_helpers import dense, embedding, with_matrix
from scipy.stats import norm

import scintegrate as si


@pytest.fixture(scope="module")
def wide():
    return si.datasets.simulate_batches(900, n_genes=1500, depth=3000)


def chosen(adata, **options):
    return si.pp.select_genes(adata, "batch", copy=True, **options).var["highly_variable"].to_numpy()


@pytest.mark.parametrize(("flavor", "peer", "total"), [("dispersion", "cell_ranger", 1e6), ("seurat", "seurat", 1e4)])
def test_dispersion_rankings_equal_scanpy(wide, flavor, peer, total):
    logged = with_matrix(wide, wide.X.astype(float))
    sc.pp.normalize_total(logged, target_sum=total)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, flavor=peer, n_top_genes=200, batch_key="batch")
    ours = chosen(wide, flavor=flavor, n_top_genes=200)
    assert ours.sum() == 200
    np.testing.assert_array_equal(ours, logged.var["highly_variable"])


def test_liger_selection_equals_its_formula(wide):
    passed = []
    for _, rows in wide.obs.groupby("batch", observed=True).indices.items():
        counts = dense(wide.X[rows])
        p, c = counts / counts.sum(axis=1, keepdims=True), np.mean(1 / counts.sum(axis=1))
        mu, s2 = p.mean(axis=0), p.var(axis=0, ddof=1)
        z = norm.ppf(1 - 0.99 / (2 * (mu > 0).sum()))
        passed.append((s2 / c > mu + z * np.sqrt(mu * c / len(rows))) & (s2 > 10**0.1 * mu * c))
    assert 0 < np.all(passed, axis=0).sum() < np.any(passed, axis=0).sum() < wide.n_vars
    np.testing.assert_array_equal(chosen(wide, flavor="liger"), np.any(passed, axis=0))
    np.testing.assert_array_equal(chosen(wide, flavor="liger", combine="intersection"), np.all(passed, axis=0))
    np.testing.assert_array_equal(chosen(wide, flavor="liger", batches=["batch1"]), passed[1])


@pytest.mark.parametrize("options", [{"n_top_genes": 200}, {"flavor": "liger", "combine": "intersection"}])
def test_a_batch_that_lacks_a_marker_does_not_remove_it(wide, options):
    marker = si.pp.select_genes(wide, "batch", copy=True, **options).var["highly_variable_score"].argmax()
    counts = dense(wide.X)
    counts[:300, marker] = 0
    assert chosen(with_matrix(wide, counts), **options)[marker]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_scale_not_center(counts, form):
    values = dense(counts.X)
    values[:300, 0] = 0
    adata = with_matrix(counts, form(values))
    si.pp.scale_not_center(adata, "batch")
    assert type(adata.X) is type(form(values))
    for rows in counts.obs.groupby("batch", observed=True).indices.values():
        scale = np.sqrt((values[rows] ** 2).sum(axis=0) / (len(rows) - 1))
        np.testing.assert_allclose(dense(adata.X)[rows], values[rows] / scale.clip(1e-30), rtol=1e-5)


def test_scaling_a_view_leaves_its_parent(counts):
    before = counts.X.copy()
    si.pp.scale_not_center(counts[:100], "batch")
    assert (before != counts.X).nnz == 0


def test_the_steps_by_hand_equal_the_one_call(counts):
    expected = embedding(counts.copy(), flavor="liger2")
    sc.pp.normalize_total(counts, target_sum=1)
    si.pp.scale_not_center(counts, "batch")
    np.testing.assert_allclose(embedding(counts, flavor="liger2", values="scaled"), expected, atol=0.01)
