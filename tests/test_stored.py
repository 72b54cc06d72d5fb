"""What any release stored must open, and be usable."""

from pathlib import Path

import mudata as md
import numpy as np
import pytest
from inmf_helpers import objective

import scintegrate as si

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(path.name for path in STORED.glob("[0-9]*"))
every_release = pytest.mark.parametrize("release", RELEASES)


def result(release):
    return si.io.open(STORED / release / "result.h5ad").to_memory()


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
    assert np.corrcoef(query.obsm["X_inmf"].ravel(), adata.obsm[f"X_{key}"].ravel())[0, 1] > 0.9


@every_release
def test_a_model_file_still_projects_and_extends(release):
    adata, model = result(release), si.io.load_model(STORED / release / "model.inmf.h5")
    query = si.tl.project(adata, model, copy=True)
    np.testing.assert_allclose(query.obsm["inmf_H"], adata.obsm["projected_H"], atol=0.05)
    query.obs["new"] = query.obs["batch"].cat.codes
    si.tl.extend(query, model, batch_key="new")
    assert list(si.get.model(query).batches) == ["batch0", "batch1", "0", "1"]
    assert np.corrcoef(query.obsm["X_inmf"].ravel(), adata.obsm["X_inmf"].ravel())[0, 1] > 0.9


@every_release
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_matching_still_transfers(release):
    mdata = md.read_h5mu(STORED / release / "matched.h5mu")
    si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    assert (mdata["atac"].obs["cell_type_transferred"] == mdata["atac"].obs["cell_type"]).mean() > 0.9
    assert len(si.get.pairs(mdata)) == mdata["rna"].obs["synmatch_partner"].notna().sum()
