import anndata as ad
import mudata as md
import numpy as np
import pytest
from inmf_helpers import FLAVORS, accuracy, dense, fitted, objective, with_matrix

import scintegrate as si

both_flavors = pytest.mark.parametrize("flavor", FLAVORS)
MEASURED = {"batch0": slice(0, 300), "batch1": slice(0, 200), "batch2": slice(100, 250)}


@pytest.fixture
def parts(counts):
    return {name: counts[counts.obs["batch"] == name, genes].copy() for name, genes in MEASURED.items()}


@pytest.fixture
def joined(parts):
    return ad.concat(parts.values(), join="outer")[:, parts["batch0"].var_names].copy()


@both_flavors
def test_unmeasured_is_not_zero(joined, parts, flavor):
    model = si.get.model(fitted(joined, flavor=flavor, measured={name: part.var_names for name, part in parts.items()}))
    assert objective(joined) == pytest.approx(model.objective[-1], rel=1e-5)
    assert np.flatnonzero(model.shared).tolist() == list(range(100, 200) if flavor == "liger2" else range(250))
    assert not model.W[~model.shared].any()
    assert not model.V[~model.measured].any()
    assert model.V[0, 250:].any()
    assert accuracy(joined[:300], joined[300:]) > 0.95


@both_flavors
def test_a_mapping_a_mudata_and_one_object_agree(joined, parts, flavor):
    fitted(joined, flavor=flavor, measured={name: part.var_names for name, part in parts.items()})
    mdata = md.MuData({name: part.copy() for name, part in parts.items()})
    for data in (parts, mdata):
        si.tl.inmf(data, n_comps=5, flavor=flavor)
        np.testing.assert_allclose(
            np.concatenate([data[name].obsm["X_inmf"] for name in MEASURED]), joined.obsm["X_inmf"], atol=1e-3
        )
        si.tl.transfer(data, "cell_type", source="batch0", target="batch2")
        assert (
            data["batch2"].obs["cell_type_transferred"].astype(str) == data["batch2"].obs["cell_type"].astype(str)
        ).mean() > 0.9
    np.testing.assert_array_equal(parts["batch2"].varm["inmf_W"], si.get.model(parts).W[100:250])


def test_a_mapping_of_samples_is_fitted_as_their_concatenation(counts):
    samples = {name: counts[counts.obs["batch"] == name].copy() for name in MEASURED}
    si.tl.inmf(samples, n_comps=5)
    stacked = np.concatenate([sample.obsm["X_inmf"] for sample in samples.values()])
    np.testing.assert_allclose(stacked, fitted(counts).obsm["X_inmf"], atol=1e-4)


def test_samples_with_filtered_genes_or_one_type_are_one_assay():
    counts = si.datasets.simulate_batches(900, n_genes=1000, n_types=4, batch_effect=0.2)
    samples = {name: counts[counts.obs["batch"] == name] for name in MEASURED}
    samples["batch1"] = samples["batch1"][samples["batch1"].obs["cell_type"] == "type1"]
    samples["batch2"] = samples["batch2"][:, np.sort(np.argsort(dense(samples["batch2"].X).sum(axis=0))[120:])]
    si.tl.inmf(samples, n_comps=8)
    assert not si.get.model(samples).assays.any()
    assert accuracy(samples["batch0"], samples["batch1"]) > 0.95


def test_species_with_genes_of_their_own_are_joined(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "baron_pancreas.h5ad")[::2].copy()
    measured = {batch: f"in_{species}" for batch, species in adata.obs[["batch", "species"]].to_numpy()}
    fitted(adata, n_comps=None, measured=measured)
    assert accuracy(adata[adata.obs["species"] == "human"], adata[adata.obs["species"] == "mouse"]) > 0.8


def test_a_panel_is_an_assay_in_a_file_too(counts, tmp_path):
    counts[:300].write_h5ad(tmp_path / "rna.h5ad")
    counts[300:, :40].write_h5ad(tmp_path / "panel.h5ad")
    adata = fitted(si.io.open([tmp_path / "rna.h5ad", tmp_path / "panel.h5ad"]))
    assert si.get.model(adata).assays.tolist() == [0, 1, 1]


def test_objects_with_unlike_profiles_are_assays():
    cells = si.datasets.simulate_batches(600, n_genes=300, n_batches=2, batch_effect=1.5)
    si.tl.inmf(data := {"rna": cells[:300], "activity": cells[300:]}, n_comps=8)
    assert si.get.model(data).assays.tolist() == [0, 1]


def test_a_query_is_taken_for_the_assay_that_it_resembles():
    cells = si.datasets.simulate_batches([900, 400], n_genes=400, n_types=4, batch_effect=1.5)
    reference, query = fitted(cells[:1100].copy(), assay_key="batch", n_comps=10), cells[1100:]
    found, stated, other = (
        si.tl.project(query, reference, like=like, copy=True) for like in (None, "batch1", "batch0")
    )
    np.testing.assert_array_equal(found.obsm["X_inmf"], stated.obsm["X_inmf"])
    assert not np.allclose(found.obsm["X_inmf"], other.obsm["X_inmf"], atol=0.05)


def test_unshared_features_place_the_cells_that_a_panel_cannot():
    shallow, deep = (
        si.datasets.simulate_batches(1600, n_genes=1000, n_batches=2, n_types=6, depth=depth) for depth in (300, 6000)
    )
    data = {"rna": shallow[:800].copy(), "panel": deep[800:, :60].copy()}
    scores = []
    for unshared in (False, True):
        si.tl.inmf(data, n_comps=12, unshared=unshared)
        scores.append(accuracy(data["panel"], data["rna"]))
    assert scores[1] > max(0.9, scores[0] + 0.1)
    again = si.tl.project(data["rna"], data, copy=True)
    assert accuracy(data["panel"], again) > 0.9


def test_unshared_features_can_be_left_out_and_some_batches_select(parts):
    si.tl.inmf(parts, n_comps=5, flavor="liger2", unshared=False, n_top_genes=40, gene_batches=["batch0"])
    model = si.get.model(parts)
    assert len(model.genes) == 40
    assert model.measured.all()


def test_too_small_an_overlap_points_to_synmatch(counts):
    with pytest.raises(ValueError, match=r"shares 3 usable features.*si\.tl\.synmatch"):
        si.tl.inmf({"a": counts[:300, :150].copy(), "b": counts[300:, 147:].copy()})


@both_flavors
def test_methylation_is_joined_with_rna(flavor):
    cells = si.datasets.simulate_batches(1200, n_genes=400, n_batches=2, n_types=4, batch_effect=0.2)
    rna, rng = cells[:600].copy(), np.random.default_rng(0)
    expression = cells.obsm["true_usage"][600:] @ cells.varm["true_programs"].T
    level = 0.9 - 0.7 * expression / expression.max(axis=0) + rng.normal(0, 0.05, expression.shape)
    methylation = with_matrix(cells[600:], level.clip(0, 1))
    si.tl.inmf(
        {"rna": rna, "methylation": methylation}, values={"methylation": "methylation"}, flavor=flavor, n_comps=8
    )
    assert accuracy(rna, methylation) > 0.95
    np.testing.assert_array_equal(dense(methylation.X), level.clip(0, 1))
