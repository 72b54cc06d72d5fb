import logging
import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from inmf_helpers import (
    FLAVORS,
    dense,
    embedding,
    fitted,
    neighbours,
    objective,
    own_share,
    recovery,
    scaled_batches,
    with_matrix,
)
from scipy.stats import spearmanr

import scintegrate as si

both_flavors = pytest.mark.parametrize("flavor", FLAVORS)


@both_flavors
def test_mixes_batches_keeps_types_and_leaves_x(counts, flavor):
    before = counts.X.copy()
    points = embedding(counts, flavor=flavor)
    assert own_share(points, counts.obs["cell_type"]) > 0.97
    assert own_share(points, counts.obs["batch"]) < 0.6
    assert (before != counts.X).nnz == 0
    model = si.get.model(counts)
    assert model.converged
    assert min(model.W.min(), model.V.min(), counts.obsm["inmf_H"].min()) >= 0
    np.testing.assert_array_equal(counts.varm["inmf_W"], model.W)


@both_flavors
def test_the_model_reproduces_the_fit(counts, flavor):
    model = si.get.model(fitted(counts, flavor=flavor, n_top_genes=150, lam={"batch1": 2}))
    assert model.lam.tolist() == [5, 2, 5]
    assert objective(counts) == pytest.approx(model.objective[-1], rel=1e-5)
    for batch, cells, E in scaled_batches(counts, model):
        H = counts.obsm["inmf_H"][cells]
        design = np.vstack([model.W + model.V[batch], np.sqrt(model.lam[batch]) * model.V[batch]])
        best = [scipy.optimize.nnls(design, np.append(row, 0 * row))[0] for row in E[:20]]
        np.testing.assert_allclose(H[:20], best, atol=0.02 * H.max())
        np.testing.assert_allclose(model.A[batch], H.T @ H, rtol=1e-3, atol=1e-2)
        np.testing.assert_allclose(model.B[batch], E.T @ H, rtol=1e-3, atol=1e-2)
        if flavor == "liger2":
            np.testing.assert_allclose((E**2).sum(axis=0)[E.any(axis=0)], cells.sum() - 1, rtol=1e-4)


def test_a_converged_fit_solves_the_problems_in_w_and_v(counts):
    model = si.get.model(fitted(counts, flavor="liger2", lam=1, tol=0, max_iter=300))

    def solved(gram, right_sides):
        root = np.linalg.cholesky(gram.astype(float))
        return np.array([scipy.optimize.nnls(root.T, np.linalg.solve(root, row))[0] for row in right_sides])

    np.testing.assert_allclose(
        model.W, solved(model.A.sum(axis=0), (model.B - model.V @ model.A).sum(axis=0)), atol=2e-3
    )
    for A, B, V in zip(model.A, model.B, model.V, strict=True):
        np.testing.assert_allclose(V, solved(2 * A, B - model.W @ A), atol=2e-3)
    assert model.V.max() > 0.02


@both_flavors
def test_the_exact_objective_never_rises(counts, flavor):
    options = {"flavor": flavor, "n_comps": 12, "tol": 0, "minibatch_size": 100}
    exact = np.array([objective(fitted(counts, max_iter=passes, **options)) for passes in range(1, 25)])
    assert (np.diff(exact) <= 1e-6 * exact[0]).all()
    assert exact[-1] < 0.99 * exact[0]


def test_planted_factors_are_recovered():
    rng = np.random.default_rng(0)
    W, H = rng.random((200, 6)) ** 6, rng.random((900, 6)) ** 4
    obs = pd.DataFrame({"batch": np.arange(900) % 3}, index=np.arange(900).astype(str))
    adata = fitted(
        ad.AnnData(H @ W.T + rng.random((900, 200)) * 0.01, obs), n_comps=6, values="scaled", tol=1e-6, max_iter=500
    )
    assert np.corrcoef(W.T, si.get.model(adata).W.T)[:6, 6:].max(axis=1).min() > 0.99


def test_a_small_sample_keeps_rare_and_private_types():
    common = [1, 1, 1, 1, 0.008, 0]
    adata = si.datasets.simulate_batches(
        [8000, 8000, 200], n_genes=400, composition=[common, common, [1, 1, 1, 1, 0, 1]]
    )
    fitted(adata, flavor="liger2", n_comps=12, minibatch_size=3000)
    assert min(recovery(adata, "type4"), recovery(adata, "type5", "inmf_H")) > 0.9


def test_a_sample_suits_a_file_sorted_by_type():
    adata = si.datasets.simulate_batches([5000, 1000, 30], n_genes=300)
    adata = adata[np.argsort(adata.obs["cell_type"].to_numpy())].copy()
    whole = si.get.model(fitted(adata, flavor="liger2", n_comps=6)).explained
    online = si.get.model(fitted(adata, flavor="liger2", n_comps=6, minibatch_size=1000, max_iter=2, tol=0)).explained
    assert online > 0.998 * whole


def test_types_that_no_other_batch_has_stay_apart():
    adata = si.datasets.simulate_batches(1800, composition=[[1, 1, 1, 0], [1, 1, 0, 1], [3, 1, 0, 0]], batch_effect=0.3)
    points = embedding(adata, n_comps=None)
    assert own_share(points, adata.obs["cell_type"]) > 0.99
    shared = (adata.obs["cell_type"] == "type1").to_numpy()
    assert own_share(points[shared], adata.obs["batch"][shared]) < 0.5


def test_order_along_an_unevenly_sampled_trajectory_is_kept():
    adata = si.datasets.simulate_trajectory(1500, batch_effect=0.2)
    time = adata.obs["pseudotime"].to_numpy()
    assert spearmanr(time, time[neighbours(embedding(adata, n_comps=None))].mean(axis=1))[0] > 0.98


def test_stopping_and_warm_start(counts):
    with pytest.warns(si.ConvergenceWarning, match="max_iter=1"):
        rough = si.get.model(fitted(counts, max_iter=1, minibatch_size=100))
    assert not rough.converged
    shuffled = counts[:, ::-1].copy()
    resumed = si.get.model(fitted(shuffled, init=rough, n_comps=None))
    assert resumed.objective[0] == pytest.approx(rough.objective[-1], rel=5e-3)
    assert resumed.objective[-1] < rough.objective[-1]
    with pytest.raises(ValueError, match="n_comps=5"):
        fitted(counts, init=rough, n_comps=6)


def test_which_genes_are_used(counts, caplog):
    def genes(**options):
        return list(si.get.model(fitted(counts, **options)).genes)

    counts.var["highly_variable"] = np.arange(300) < 50
    with caplog.at_level(logging.INFO, "scintegrate"):
        assert genes() == list(counts.var_names[:50])
    assert "50 genes marked" in caplog.text
    assert not counts.varm["inmf_W"][50:].any()
    assert len(genes(mask_var=None)) == 300
    assert len(genes(n_top_genes=70)) == 70
    assert genes(mask_var=list(counts.var_names[100:110])) == list(counts.var_names[100:110])
    counts.var["highly_variable"] = False
    assert len(genes()) == 300


def test_copy_key_added_and_views(counts):
    result = si.tl.inmf(counts, "batch", n_comps=4, key_added="other", copy=True)
    assert {"X_other", "other_H"} <= set(result.obsm)
    assert si.get.model(result, "other").n_comps == 4
    assert "X_inmf" in fitted(counts[:400]).obsm
    assert not counts.uns
    assert list(counts.obsm) == ["true_usage"]


@both_flavors
def test_awkward_cells_and_batches_all_work(counts, flavor):
    values = dense(counts.X)
    values[0] = 0
    values[1, :200] = 0
    values[300:500, :20] = 0
    values[:, 30] = 0
    values[500:] *= 100
    adata = with_matrix(counts, values)
    adata.obs["batch"] = ["few", "few", "one cell", "few", "few", *counts.obs["batch"][5:]]
    points = embedding(adata, flavor=flavor, n_comps=8, mask_var=np.arange(300) < 200)
    assert points.shape == (650, 8)
    assert np.isfinite(points).all()
    assert own_share(points, counts.obs["cell_type"]) > 0.9


@both_flavors
@pytest.mark.parametrize("case", ["one batch", "identical cells", "20 genes", "two cells"])
def test_degenerate_inputs_give_finite_results(counts, flavor, case):
    adata = {
        "one batch": counts[:300],
        "identical cells": with_matrix(counts, counts.X[np.zeros(650, int)]),
        "20 genes": counts[:, :20],
        "two cells": counts[[0, 400]],
    }[case].copy()
    assert np.abs(embedding(adata, flavor=flavor, n_comps=None)).max() < 100


@pytest.mark.parametrize(
    "rename",
    [
        lambda codes: codes,
        lambda codes: pd.array(codes, "Int64"),
        lambda codes: np.array(["a/b", "c é", "d"])[codes],
        lambda codes: pd.array(np.array(["", "x", "y"])[codes], "string"),
        lambda codes: pd.Categorical.from_codes(codes + 1, ["unused", "p", "q", "r"]),
    ],
)
def test_batch_columns_of_any_type(counts, tmp_path, rename):
    expected = embedding(counts.copy())
    counts.obs["batch"] = rename(counts.obs["batch"].cat.codes.to_numpy())
    np.testing.assert_array_equal(embedding(counts), expected)
    si.io.write(counts, tmp_path / "a.h5ad")
    si.tl.align(ad.read_h5ad(tmp_path / "a.h5ad"))


def test_several_batch_columns(counts):
    counts.obs["half"] = np.arange(650) % 2 == 0
    si.tl.inmf(counts, ["batch", "half"], n_comps=4)
    assert len(si.get.model(counts).batches) == 6
    assert counts.obs["inmf_batch"].iloc[0] == "batch0 | True"


def test_progress_is_shown_on_request(counts, capsys):
    fitted(counts, progress=True)
    assert "Fitting all cells" in capsys.readouterr().err


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, scintegrate as si, scintegrate.cli\n"
        "assert 'numpy' not in sys.modules\n"
        "si.tl, si.pp, si.io, si.get, si.datasets\n"
        "assert not {'scanpy', 'matplotlib', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@both_flavors
def test_real_pbmcs_integrate(real_data, flavor):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")
    points = embedding(adata, flavor=flavor, n_comps=None)
    assert own_share(points, adata.obs["cell_type"]) > 0.8
    assert own_share(points, adata.obs["batch"]) < 0.65
