import anndata as ad
import numpy as np
import pytest
from inmf_helpers import FLAVORS, accuracy, dense, fitted, objective, own_share, with_matrix

import scintegrate as si

both_flavors = pytest.mark.parametrize("flavor", FLAVORS)


@pytest.fixture(scope="module")
def atlas():
    return si.datasets.simulate_batches(2400, n_genes=500, n_batches=4, n_types=5, batch_effect=0.3)


@pytest.fixture
def pair(atlas):
    return atlas[:1200].copy(), atlas[1200:].copy()


def stacked(*parts):
    return np.concatenate([part.obsm["X_inmf"] for part in parts])


@both_flavors
def test_a_query_lands_among_its_kind_and_the_reference_stays(atlas, pair, flavor):
    reference, query = pair
    before = fitted(reference, flavor=flavor, n_comps=10).obsm["X_inmf"].copy(), si.get.model(reference).W.copy()
    si.tl.project(query, reference, batch_key="batch")
    assert accuracy(reference, query) > 0.98
    assert own_share(stacked(reference, query), np.arange(atlas.n_obs) < 1200) < 0.85
    np.testing.assert_array_equal(reference.obsm["X_inmf"], before[0])
    np.testing.assert_array_equal(si.get.model(query).W, before[1])


@both_flavors
def test_a_query_of_one_type_is_not_distorted(pair, flavor):
    reference, query = pair
    query = query[query.obs["cell_type"] == "type3"].copy()
    si.tl.project(query, fitted(reference, flavor=flavor, n_comps=10))
    assert accuracy(reference, query) > 0.98


@pytest.mark.parametrize("types", [["type3"], ["type0", "type1", "type2", "type3", "type4"]])
def test_a_response_that_the_reference_lacks_does_not_drown_the_type(pair, types):
    reference, query = pair
    query = query[query.obs["cell_type"].isin(types)]
    counts = dense(query.X)
    silent = np.argsort(dense(reference.X).mean(axis=0))[:60]
    counts[:, silent] += np.random.default_rng(0).poisson(30, (len(counts), 60))
    si.tl.project(query := with_matrix(query, counts), fitted(reference, n_comps=10))
    assert accuracy(reference, query) > 0.95
    assert np.median(np.linalg.norm(query.obsm["X_inmf"], axis=1)) > 0.85


@both_flavors
def test_the_references_own_cells_return_to_their_places(counts, flavor):
    again = si.tl.project(counts, fitted(counts, flavor=flavor), batch_key="batch", copy=True)
    assert np.corrcoef(again.obsm["X_inmf"].ravel(), counts.obsm["X_inmf"].ravel())[0, 1] > 0.95


@both_flavors
def test_genes_match_by_name_and_may_be_missing(pair, flavor):
    reference, query = pair
    fitted(reference, flavor=flavor, n_comps=10)
    straight, backwards = (si.tl.project(each, reference, copy=True) for each in (query, query[:, ::-1]))
    np.testing.assert_allclose(straight.obsm["inmf_H"], backwards.obsm["inmf_H"], atol=0.02)
    with pytest.warns(UserWarning, match="250 of the model's 500 genes"):
        half = si.tl.project(query[:, ::2], reference, copy=True)
    assert half.uns["inmf"]["params"]["coverage"] == 0.5
    assert accuracy(reference, half) > 0.95


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        (str.upper, "letter case"),
        (lambda name: f"ENSG{int(name[4:]):011}", "Ensembl ids in the data"),
        ("x{}".format, "too few"),
    ],
)
def test_too_few_genes_names_the_cause(counts, rename, cause):
    query = counts.copy()
    query.var_names = query.var_names.map(rename)
    with pytest.raises(ValueError, match=f"0 of the model's 300 genes.*{cause}"):
        si.tl.project(query, fitted(counts))


@both_flavors
def test_extending_needs_no_old_counts(atlas, pair, flavor):
    old, new = pair
    model = si.get.model(fitted(old, flavor=flavor, n_comps=10))
    si.tl.extend(new, model, batch_key="batch")
    grown = si.get.model(new)
    assert list(grown.batches) == ["batch0", "batch1", "batch2", "batch3"]
    np.testing.assert_array_equal(grown.V[:2], model.V)
    assert not np.allclose(grown.W, model.W, atol=1e-3)
    assert objective(old, grown) + objective(new) == pytest.approx(grown.objective[-1], rel=1e-4)
    assert accuracy(old, new) > 0.98
    assert own_share(stacked(old, new), atlas.obs["batch"]) < 0.55
    si.tl.transfer(new, "cell_type", source=old)
    with pytest.raises(ValueError, match="already has a batch 'batch2'"):
        si.tl.extend(new, grown, batch_key="batch")


def test_transfer_calls_a_missing_type_unknown(pair):
    reference, query = pair
    reference = fitted(reference[reference.obs["cell_type"] != "type2"].copy(), n_comps=None)
    si.tl.project(query, reference, batch_key="batch")
    si.tl.transfer(query, "cell_type", source=reference)
    labels, new = query.obs["cell_type_transferred"].astype(str), query.obs["cell_type"] == "type2"
    assert (labels[new] == "unknown").mean() > 0.9
    assert (labels[~new] == query.obs["cell_type"][~new].astype(str)).mean() > 0.97
    confidence = query.obs["cell_type_transferred_confidence"]
    assert confidence[new].median() < 0.5 < 0.9 < confidence[~new].median()
    si.tl.transfer(query, "cell_type", source=reference, unknown=False)
    assert "unknown" not in set(query.obs["cell_type_transferred"])


def test_an_empty_cell_is_unknown(pair):
    reference, query = pair
    query = with_matrix(query, dense(query.X) * (np.arange(query.n_obs) > 0)[:, None])
    si.tl.project(query, fitted(reference, n_comps=10))
    si.tl.transfer(query, "cell_type", source=reference)
    assert query.obs["cell_type_transferred"].iloc[0] == "unknown"
    assert query.obs["cell_type_transferred_confidence"].iloc[0] < 0.01


def test_a_reference_stacked_with_its_query_is_stale(pair):
    si.tl.project(pair[1], fitted(pair[0]))
    with pytest.raises(ValueError, match="stale"):
        si.get.usage(ad.concat(pair, uns_merge="same"))


def test_transfer_between_batches_imputes_at_any_scale(counts):
    si.tl.transfer(fitted(counts), "true_usage", source="batch0", target=["batch1"])
    imputed = counts.obsm["true_usage_transferred"]
    assert np.isnan(imputed[:300]).all()
    assert np.isnan(imputed[500:]).all()
    assert np.abs(imputed[300:500] - counts.obsm["true_usage"][300:500]).mean() < 0.05
    counts.obsm["large"] = 1024 * counts.obsm["X_inmf"]
    si.tl.transfer(counts, "true_usage", source=np.arange(650) < 300, use_rep="large", key_added="again")
    np.testing.assert_allclose(counts.obsm["again"][300:500], imputed[300:500], atol=1e-3)


def test_transfer_refuses_separate_fits(pair):
    with pytest.raises(ValueError, match="different fits"):
        si.tl.transfer(fitted(pair[1]), "cell_type", source=fitted(pair[0]))


def test_quantile_alignment(pair):
    adata, query = pair
    H = fitted(adata, flavor="liger2").obsm["inmf_H"]
    si.tl.align(adata, "quantile", reference="batch1")
    aligned, own = adata.obsm["X_inmf"], (adata.obs["cell_type"] == "type0").to_numpy()
    np.testing.assert_array_equal(aligned[600:], H[600:])
    first, second = (
        np.quantile(aligned[part][own[part]], [0.1, 0.5, 0.9], axis=0) for part in (slice(600), slice(600, None))
    )
    np.testing.assert_allclose(first, second, atol=0.005 * H.max())
    assert not np.allclose(aligned[:600], H[:600], atol=0.005 * H.max())
    backwards = si.tl.align(adata[::-1], "quantile", reference="batch1", copy=True)
    np.testing.assert_allclose(backwards.obsm["X_inmf"][::-1], aligned, atol=1e-5)
    si.tl.project(query, adata)
    assert accuracy(adata, query) > 0.98
    with pytest.warns(UserWarning, match="uncorrected"):
        si.tl.align(adata[:615].copy(), "quantile", reference="batch0")


def test_centroid_alignment_again_gives_the_fits_own(counts):
    expected = fitted(counts, flavor="liger2").obsm.pop("X_inmf")
    si.tl.align(counts)
    np.testing.assert_array_equal(counts.obsm["X_inmf"], expected)


def test_a_real_donor_maps_onto_the_others(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "baron_pancreas.h5ad")
    adata = adata[adata.obs["species"] == "human"]
    reference, query = (adata[(adata.obs["batch"] == "human2") == wanted].copy() for wanted in (False, True))
    before = dense(query.X)
    si.tl.project(query, fitted(reference, n_comps=None))
    assert accuracy(reference, query) > 0.93
    np.testing.assert_array_equal(dense(query.X), before)
