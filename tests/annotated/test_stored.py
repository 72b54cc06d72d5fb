"""What any release stored must open, and be usable."""

from pathlib import Path

import mudata as md
import numpy as np
import pytest
from inmf_helpers import objective

import scintegrate as si
from scintegrate._annotated.model import GROUPS, MODEL

STORED = Path(__file__).parents[1] / "stored"
RELEASES = sorted(path.name for path in STORED.glob("[0-9]*"))
every_release = pytest.mark.parametrize("release", RELEASES)


def result(release):
    return si.io.open(STORED / release / "result.h5ad").to_memory()


def assert_placed(query, release, name):
    """The cells are where the release itself placed them."""
    np.testing.assert_allclose(query.obsm["X_inmf"], np.load(STORED / release / "placed.npz")[name], atol=1e-4)


def test_the_first_release_is_among_them():
    assert "0.1.0" in RELEASES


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
