"""Data as users have it, through every function that reads it."""

from dataclasses import replace

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from inmf_helpers import accuracy, dense, fitted, own_share, with_matrix

import scintegrate as si
from scintegrate.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")
CLEAN = si.datasets.simulate_batches([120, 90, 70], n_genes=100, n_types=3, depth=150)
COUNTS, CODES = dense(CLEAN.X), CLEAN.obs["batch"].cat.codes.to_numpy()


@pytest.fixture(scope="module")
def model():
    return replace(si.get.model(fitted(CLEAN.copy())), batches=pd.Index(["x", "y", "z"]))


def results(adata, model, batch_key="batch", layer=None):
    """Return what each function makes of the cells, in a form that does not depend on the batches' names."""
    genes, options = ["gene3", "gene7"], {"batch_key": batch_key, "layer": layer}
    si.tl.project(adata, model, key_added="projected", min_coverage=0.1, **options)
    si.tl.extend(adata, model, key_added="extended", min_coverage=0.1, **options)
    si.tl.inmf(adata, n_comps=3, flavor="liger2", key_added="liger2", **options)
    si.tl.align(adata, "quantile", key="liger2")
    si.tl.inmf(adata, n_comps=5, **options)
    si.tl.transfer(adata, genes, source=np.arange(adata.n_obs) % 2 == 0, layer=layer)
    si.tl.factor_markers(adata)
    si.tl.factor_association(adata, "cell_type")
    found = {key: adata.obsm[f"X_{key}"] for key in ("inmf", "liger2", "projected", "extended")}
    return found | {
        "imputed": adata.obsm["features_transferred"].iloc[1::2],
        "specificity": si.get.factor_summary(adata)["specificity"].fillna(0),
        "effects": si.get.factor_association(adata)["effect"].fillna(0),
        "corrected": si.get.corrected(adata, genes),
    }


@pytest.fixture(scope="module")
def expected(model):
    return results(CLEAN.copy(), model)


def assert_same(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=5e-3 * np.abs(np.asarray(values)).max(), err_msg=name)


def with_batches(values):
    adata = CLEAN.copy()
    adata.obs["batch"] = values
    return adata


def renamed(*, cells=None, genes=None):
    adata = CLEAN.copy()
    adata.obs_names, adata.var_names = cells or adata.obs_names, genes or adata.var_names
    return adata


def marking(genes):
    return ad.AnnData(CLEAN.X, CLEAN.obs.copy(), CLEAN.var.assign(highly_variable=genes))


SAME = {
    "int8, whose totals overflow": lambda: with_matrix(CLEAN, CLEAN.X.astype(np.int8)),
    "dense float16": lambda: with_matrix(CLEAN, COUNTS.astype(np.float16)),
    "dense uint64": lambda: with_matrix(CLEAN, COUNTS.astype(np.uint64)),
    "csc array": lambda: with_matrix(CLEAN, sp.csc_array(COUNTS)),
    "view": lambda: ad.concat([CLEAN, CLEAN[:20]])[: CLEAN.n_obs],
    "integer batches in another order": lambda: with_batches(np.array([10, 2, 1])[CODES]),
    "nullable batches": lambda: with_batches(pd.array(CODES, "Int64")),
    "string batches": lambda: with_batches(pd.array(CODES.astype(str), "string")),
    "unused categories": lambda: with_batches(pd.Categorical.from_codes(2 * CODES, list("abcdef"))),
    "odd batch names": lambda: with_batches(np.array(["é/ <b>", "", "=$x_{$"])[CODES]),
    "duplicate cells": lambda: renamed(cells=[f"cell{i % 50}" for i in range(CLEAN.n_obs)]),
    "no gene marked": lambda: marking(False),
    "every gene marked": lambda: marking(True),
}


@pytest.mark.parametrize("case", SAME)
def test_the_result_is_that_of_clean_data(case, model, expected, tmp_path):
    assert COUNTS.max() < 128 < COUNTS.sum(axis=1).max()
    assert_same(results(adata := SAME[case](), model), expected)
    si.io.write(adata, tmp_path / "a.h5ad")
    np.testing.assert_array_equal(si.get.usage(si.io.open(tmp_path / "a.h5ad")), adata.obsm["inmf_H"])


def test_batches_from_boolean_columns(model, expected):
    adata = CLEAN.copy()
    adata.obs["later"], adata.obs["last"] = CODES > 0, CODES > 1
    found = results(adata, model, ["later", "last"])
    assert_same(found, {name: expected[name] for name in ("liger2", "projected", "extended")})
    # The default flavor pools the evidence of several keys, so its result is that of the same keys as text.
    adata = CLEAN.copy()
    adata.obs["later"], adata.obs["last"] = np.where(CODES > 0, "yes", "no"), np.where(CODES > 1, "yes", "no")
    assert_same(found, results(adata, model, ["later", "last"]))


@pytest.mark.parametrize("layer", ["counts", "raw"])
@pytest.mark.parametrize("backed", [False, True])
def test_counts_beside_a_scaled_matrix(model, expected, tmp_path, layer, backed):
    adata = CLEAN.copy()
    adata.layers["counts"], adata.raw = adata.X.copy(), adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    for function in (si.pp.lsi, si.pp.select_genes, lambda data: si.tl.project(data, model)):
        with pytest.raises(ValueError, match=r"log-normalised.*layer="):
            function(adata)
    sc.pp.scale(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert_same(results(si.io.open(tmp_path / "a.h5ad") if backed else adata, model, layer=layer), expected)


DEGENERATE = {
    "one batch": lambda: with_batches("only"),
    "fewer cells than factors": lambda: CLEAN[:213].copy(),
    "a batch of one cell": lambda: CLEAN[:211].copy(),
    "20 genes": lambda: CLEAN[:, :20].copy(),
    "identical cells": lambda: with_matrix(CLEAN, np.tile(COUNTS[:1], (CLEAN.n_obs, 1))),
    "a batch of mostly empty cells": lambda: with_matrix(CLEAN, COUNTS * (np.arange(280) < 211)[:, None]),
}


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_data_give_finite_results(case, model):
    adata = DEGENERATE[case]()
    assert all(np.isfinite(np.asarray(values)).all() for values in results(adata, model).values())
    si.tl.suggest_k(adata, "batch", candidates=[2, 3])
    assert (adata.uns["suggest_k"]["table"] >= 0).all(axis=None)


def test_a_batch_that_is_100_times_deeper():
    shallow, deep = (
        si.datasets.simulate_batches(800, n_genes=500, n_batches=2, n_types=4, depth=depth) for depth in (500, 50_000)
    )
    adata = fitted(ad.concat([shallow[:400], deep[400:]]), n_comps=10)
    assert accuracy(adata[:400], adata[400:]) > 0.98
    assert own_share(adata.obsm["X_inmf"], adata.obs["cell_type"]) > 0.98


def test_duplicate_genes_are_fitted_but_not_matched_by_name(model, expected):
    adata = fitted(renamed(genes=[f"gene{min(i, 90)}" for i in range(100)]))
    np.testing.assert_array_equal(adata.obsm["X_inmf"], expected["inmf"])
    for function in (lambda: si.tl.project(adata, model), lambda: si.get.corrected(adata, "gene90")):
        with pytest.raises(ValueError, match=r"'gene90'.*var_names_make_unique"):
            function()


def test_projections_on_different_models_are_stale_once_concatenated(model):
    other = si.get.model(fitted(CLEAN.copy(), flavor="liger2"))
    first, second = (si.tl.project(CLEAN, each, batch_key="batch", copy=True) for each in (model, other))
    assert len(si.get.usage(first[::-2])) == 140
    with pytest.raises(ValueError, match="stale"):
        si.get.usage(ad.concat([first[:120], second[120:]], uns_merge="first"))


def test_renamed_genes_make_markers_stale():
    adata = fitted(CLEAN.copy())
    adata.var_names = adata.var_names.str.upper()
    with pytest.raises(ValueError, match="stale: none of its genes"):
        si.tl.factor_markers(adata)


def test_10x_files_that_mix_genes_with_peaks_and_antibodies(tmp_path, expected):
    extra = np.random.default_rng(0).poisson(50, (CLEAN.n_obs, 20))
    names = [*CLEAN.var_names, *(f"other{i}" for i in range(20))]
    kinds = ["Gene Expression"] * 100 + ["Peaks"] * 10 + ["Antibody Capture"] * 10
    for batch in range(3):
        matrix = sp.csr_matrix(np.hstack([COUNTS, extra])[batch == CODES].astype(np.int32))
        arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")} | {"shape": matrix.shape[::-1]}
        text = {"name": names, "id": names, "feature_type": kinds, "genome": ["a"] * 120}
        with h5py.File(tmp_path / f"{batch}.h5", "w") as file:
            file["matrix/barcodes"] = np.array([f"cell{i}" for i in range(matrix.shape[0])], "S")
            file["matrix"].update(arrays | {f"features/{name}": np.array(own, "S") for name, own in text.items()})
    assert main(["integrate", *map(str, sorted(tmp_path.iterdir())), "-k", "5", "-o", f"{tmp_path}/all.h5ad"]) == 0
    np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "all.h5ad").obsm["X_inmf"], expected["inmf"])
