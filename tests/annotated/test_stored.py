"""What any release stored must open, and be usable."""

from pathlib import Path

import mudata as md
import numpy as np
import pytest
from anndata import AnnData
from inmf_helpers import objective

import scintegrate as si
from scintegrate._annotated.model import GROUPS, MODEL

STORED = Path(__file__).parents[1] / "stored"
RELEASES = sorted(path.name for path in STORED.glob("[0-9]*"))
every_release = pytest.mark.parametrize("release", RELEASES)
since_references = pytest.mark.parametrize("release", RELEASES[1:])


def result(release):
    return si.io.open(STORED / release / "result.h5ad").to_memory()


def assert_placed(query, release, name):
    """The cells are where the release itself placed them."""
    np.testing.assert_allclose(query.obsm["X_inmf"], np.load(STORED / release / "placed.npz")[name], atol=1e-4)


def test_the_first_release_and_this_one_are_among_them():
    assert {"0.1.0", si.__version__} <= set(RELEASES)


@every_release
def test_a_result_still_reproduces_its_fit(release):
    adata = result(release)
    assert objective(adata) == pytest.approx(si.get.model(adata).objective[-1], rel=1e-4)
    np.testing.assert_array_equal(si.get.usage(adata, key="projected"), adata.obsm["projected_H"])
    assert si.get.factor_markers(adata)["gene"].isin(adata.var_names).all()
    assert len(si.get.factor_summary(adata)) == 5
    assert len(si.get.factor_association(adata)) == 15


@every_release
@pytest.mark.filterwarnings("ignore:.*uncorrected")
@pytest.mark.parametrize("key", ["inmf", "centroid", "quantile"])
def test_each_alignment_still_takes_a_query(release, key):
    adata = result(release)
    query = si.tl.project(adata, si.get.model(adata, key), batch_key="batch", copy=True)
    assert_placed(query, release, f"project_{key}")


@every_release
def test_a_model_file_still_projects_and_extends(release):
    adata, model = result(release), si.io.load_model(STORED / release / "model.inmf.h5")
    query = si.tl.project(adata, model, copy=True)
    np.testing.assert_allclose(query.obsm["inmf_H"], adata.obsm["projected_H"], atol=1e-4)
    np.testing.assert_allclose(query.obsm["X_inmf"], adata.obsm["X_projected"], atol=1e-4)
    query.obs["new"] = query.obs["batch"].cat.codes
    si.tl.extend(query, model, batch_key="new")
    assert list(si.get.model(query).batches) == ["batch0", "batch1", "0", "1"]
    assert_placed(query, release, "extend")


@every_release
def test_a_model_is_saved_again_in_the_present_format(release, tmp_path):
    si.io.save_model(si.io.load_model(STORED / release / "model.inmf.h5"), tmp_path / "again.h5")
    query = si.tl.project(result(release), si.io.load_model(tmp_path / "again.h5"), batch_key="batch", copy=True)
    assert_placed(query, release, "project_inmf")


def test_a_stored_array_of_the_wrong_shape_is_named():
    adata = result("0.1.0")
    adata.uns["inmf"]["scale"] = adata.uns["inmf"]["scale"][:, :-1]
    with pytest.raises(ValueError, match="'scale' is missing or has the wrong shape"):
        si.get.model(adata)


def test_the_manual_lists_every_stored_key():
    manual = (STORED.parents[1] / "docs" / "formats.md").read_text()
    groups = [fields for tag, (_, fields) in GROUPS.items() if tag != "parameters"]
    assert [key for fields in (MODEL, *groups) for key in fields if f"`{key}`" not in manual] == []


@every_release
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_matching_still_transfers(release):
    mdata = md.read_h5mu(STORED / release / "matched.h5mu")
    si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    assert (mdata["atac"].obs["cell_type_transferred"] == mdata["atac"].obs["cell_type"]).mean() > 0.9
    assert len(si.get.pairs(mdata)) == mdata["rna"].obs["synmatch_partner"].notna().sum()


@since_references
def test_a_reference_still_gives_its_labels_and_layout(release):
    stored = si.io.open(STORED / release / "study.h5ad").to_memory()
    query = AnnData(stored.X, stored.obs[["sample"]], stored.var)
    si.tl.project(query, STORED / release / "reference.inmf.h5")
    np.testing.assert_allclose(query.obsm["X_inmf"], stored.obsm["X_annotated"], atol=1e-3)
    assert np.median(np.abs(query.obsm["X_umap"] - stored.obsm["X_umap"])) < 1e-2
    assert (query.obs["cell_type_transferred"] == stored.obs["cell_type_transferred"]).all()
    confidence = "cell_type_transferred_confidence"
    np.testing.assert_allclose(query.obs[confidence], stored.obs[confidence], atol=0.01)


@since_references
def test_a_kept_condition_and_loadings_are_still_read(release):
    stored = si.io.open(STORED / release / "study.h5ad")
    np.testing.assert_allclose(si.get.corrected(stored, ["gene0", "gene1"]), stored.obsm["corrected"], atol=1e-3)
    assert si.get.factors(stored, kind="scores").shape == (6, 60)


@since_references
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_matching_by_links_still_transfers(release):
    mdata = md.read_h5mu(STORED / release / "linked.h5mu")
    si.tl.transfer(mdata, "cell_type", source="rna", key_added="again")
    obs = mdata["atac"].obs
    assert (obs["again"].astype(str) == obs["cell_type_transferred"].astype(str)).all()
    np.testing.assert_allclose(obs["again_confidence"], obs["cell_type_transferred_confidence"], atol=1e-5)
    assert len(si.get.peak_links(mdata, fdr=None)) == len(mdata.uns["peak_links"]["table"]) > 0
