"""Steps after a fit see the values that it saw, or say why they cannot."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scintegrate as si

GENES = ["gene0", "gene4", "gene8"]
pytestmark = pytest.mark.filterwarnings("ignore:zero-centering a sparse", "ignore:.*looks log-transformed")


def moved_to_layer(adata):
    adata.layers["spliced"], adata.layers["original"] = (adata.X / 2).floor(), adata.X.copy()


def moved_to_raw(adata):
    adata.raw = adata.copy()


def by_hand(function):
    def step(adata):
        adata.X = sparse.csr_matrix(function(adata.X.toarray()).astype("f4"))

    return step


STEPS = {
    "genes": lambda a: a[:, ::4].copy(),
    "three": lambda a: a[:, GENES].copy(),
    "others": lambda a: a[:, 20:].copy(),
    "reverse": lambda a: a[:, ::-1].copy(),
    "median": sc.pp.normalize_total,
    "one": lambda a: sc.pp.normalize_total(a, target_sum=1),
    "10k": lambda a: sc.pp.normalize_total(a, target_sum=1e4),
    "million": lambda a: sc.pp.normalize_total(a, target_sum=1e6),
    "robust": lambda a: sc.pp.normalize_total(a, exclude_highly_expressed=True, max_fraction=0.03),
    "log": sc.pp.log1p,
    "log2": lambda a: sc.pp.log1p(a, base=2),
    "log1.5": lambda a: sc.pp.log1p(a, base=1.5),
    "unstated": by_hand(lambda x: np.log1p(x) / np.log(7)),
    "sqrt": by_hand(np.sqrt),
    "halve": by_hand(lambda x: x // 2),
    "scale": sc.pp.scale,
    "uncentred": lambda a: sc.pp.scale(a, zero_center=False),
    "clip": lambda a: sc.pp.scale(a, max_value=3),
    "layer": moved_to_layer,
    "raw": moved_to_raw,
}


def after(adata, steps):
    adata = adata.copy()
    for step in steps.split():
        changed = STEPS[step](adata)
        adata = adata if changed is None else changed
    return adata


@pytest.fixture(scope="module")
def fits():
    counts = si.datasets.simulate_batches(450, n_genes=400, n_types=3, depth=800)
    fractional = counts.copy()
    fractional.X.data *= np.random.default_rng(0).uniform(0.6, 1, counts.X.nnz).astype("f4")
    declared = after(fractional, "10k log")
    for adata in (counts, fractional, declared):
        si.tl.inmf(adata, "batch", n_comps=5, n_top_genes=80, values="normalized" if adata is declared else None)
    old = counts.copy()  # as release 0.1.0 stored it
    del old.obs["inmf_total"], old.uns["inmf"]["input"]
    return {"counts": counts, "fractional": fractional, "declared": declared, "old": old}


RECOVERABLE = {
    "counts": "genes, three, reverse, median, one log, log, 10k log2, million unstated, robust log, genes log, "
    "10k log genes, median log1.5 three, million genes, one log genes, genes 10k, genes median log2, "
    "genes 10k unstated, "
    "robust log genes, scale, 10k log scale, 10k log genes scale, genes 10k log2 uncentred, layer 10k log genes clip, "
    "10k log raw genes clip, raw sqrt, layer halve, raw others",
    "fractional": "genes, median log2, 10k log scale, 10k log raw genes clip, layer sqrt",
    "declared": "genes, scale, genes scale, log, raw genes clip",
    "old": "reverse, 10k log2, median log1.5, 10k log uncentred, 10k log raw genes, layer 10k log clip",
}
LOST = [
    ("counts", "10k log clip", "max_value=3"),
    ("counts", "sqrt", "totals of the fit"),
    ("counts", "halve", "totals of the fit"),
    ("counts", "three 10k", "genes were dropped"),
    ("fractional", "10k genes", "genes were dropped"),
    ("fractional", "genes 10k", "genes were dropped"),
    ("fractional", "10k log genes", "log1p"),
    ("fractional", "10k unstated genes", "genes were dropped"),
    ("declared", "genes median", "genes were dropped"),
    ("old", "genes", "inmf_total"),
    ("old", "10k log genes", "inmf_total"),
]


@pytest.mark.parametrize(
    ("kind", "steps"), [(kind, steps) for kind, all_steps in RECOVERABLE.items() for steps in all_steps.split(", ")]
)
def test_corrected_is_unchanged(fits, kind, steps):
    for cells in (slice(None), slice(100, None, 3)):
        if kind != "old" or cells == slice(None):
            expected = si.get.corrected(fits[kind][cells].copy(), GENES)
            changed = after(fits[kind], steps)[cells].copy()
            np.testing.assert_allclose(si.get.corrected(changed, GENES), expected, atol=2e-3)


@pytest.mark.parametrize(("kind", "steps", "cause"), LOST)
def test_lost_values_are_refused_with_the_cause(fits, kind, steps, cause):
    with pytest.raises(ValueError, match=f"cannot be recovered.*{cause}"):
        si.get.corrected(after(fits[kind], steps), GENES)


@pytest.mark.parametrize("kind", ["counts", "fractional", "declared"])
def test_corrected_has_the_level_of_the_fitted_values(fits, kind):
    logged = fits[kind] if kind == "declared" else after(fits[kind], "10k log")
    np.testing.assert_allclose(si.get.corrected(fits[kind], GENES).mean(), logged.to_df()[GENES].mean(), rtol=0.01)


def test_a_change_beyond_the_first_cells_is_noticed(fits):
    adata = after(fits["counts"], "genes")
    adata.X.data[adata.X.indptr[400] :] *= 0.7
    with pytest.raises(ValueError, match="Row 400"):
        si.get.corrected(adata, GENES)


@pytest.mark.parametrize(("kind", "steps"), [("counts", "median log2 genes scale"), ("declared", "genes")])
def test_markers_are_unchanged(fits, kind, steps):
    before, later = (
        si.get.factor_markers(si.tl.factor_markers(adata, n_genes=400, copy=True), kind="specific")
        for adata in (fits[kind], after(fits[kind], steps))
    )
    both = later.merge(before, on=["factor", "group", "gene"])
    assert len(both) > 0.9 * len(later) > 10
    np.testing.assert_allclose(both["mean_x"], both["mean_y"], rtol=1e-3)
    np.testing.assert_allclose(both["log2_fold_change_x"], both["log2_fold_change_y"], atol=1e-3)


def test_metrics_and_plots_are_unchanged(fits):
    kept, changed = after(fits["counts"], "genes"), after(fits["counts"], "10k log2 genes scale")
    assert si.metrics.agreement(changed) == pytest.approx(si.metrics.agreement(kept), abs=0.002)
    first, second = (si.pl.integration(a, layout="pca", show=False)[0].collections[0] for a in (kept, changed))
    plt.close("all")
    np.testing.assert_allclose(np.abs(first.get_offsets()), np.abs(second.get_offsets()), atol=0.02)


def test_several_objects_and_a_file(fits, tmp_path):
    whole = ad.AnnData(fits["counts"].X, var=fits["counts"].var[[]])
    parts = {"a": whole[:150].copy(), "b": whole[150:300].copy()}
    si.tl.inmf(parts, n_comps=5)
    changed = {"a": after(parts["a"], "10k log genes scale"), "b": after(parts["b"], "genes median log2")}
    np.testing.assert_allclose(si.get.corrected(changed, GENES), si.get.corrected(parts, GENES), atol=2e-3)
    after(fits["counts"], "10k log genes scale").write_h5ad(tmp_path / "scaled.h5ad")
    backed = si.get.corrected(si.io.open(tmp_path / "scaled.h5ad"), GENES)
    np.testing.assert_allclose(backed, si.get.corrected(fits["counts"], GENES), atol=2e-3)


def test_a_named_layer_may_hold_other_counts(fits):
    adata = after(fits["counts"], "layer")
    expected = after(ad.AnnData(adata.layers["spliced"], var=adata.var), "10k log").to_df()[GENES].mean()
    np.testing.assert_allclose(si.get.corrected(adata, GENES, layer="spliced").mean(), expected, rtol=0.02)


def test_a_projected_query_and_a_mask_of_genes(fits):
    query = ad.AnnData(fits["counts"].X[:150], var=fits["counts"].var[[]])
    si.tl.project(query, fits["counts"])
    mask = pd.Series(query.var_names.isin(GENES), query.var_names)
    changed = after(query, "median log genes")
    np.testing.assert_allclose(si.get.corrected(changed, mask), si.get.corrected(query, GENES), atol=2e-3)
