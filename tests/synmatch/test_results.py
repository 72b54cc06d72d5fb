import mudata as md
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from matching_helpers import from_arrays, run
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

import scintegrate as si


@pytest.fixture(scope="module")
def original():
    mdata = si.datasets.simulate_modalities(300)
    run(mdata)
    return mdata


@pytest.fixture
def matched(original):
    return original.copy()


def transfer(mdata, key, **options):
    si.tl.transfer(mdata, key, source="rna", target="atac", **options)
    return mdata["atac"]


def test_soft_matching_in_both_directions(matched):
    for own, other in (("rna", "atac"), ("atac", "rna")):
        weights = si.get.matching(matched, (own, other))
        np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
        assert weights.getnnz(axis=1).max() <= 12
        same = matched[own].obs["cell_type"].to_numpy()[:, None] == matched[other].obs["cell_type"].to_numpy()
        assert weights.multiply(same).sum() > 0.9 * 300


def test_results_survive_subsetting_and_reordering(matched):
    before = si.get.matching(matched).toarray()
    rows, columns = np.arange(300)[::-2], np.random.default_rng(0).permutation(300)[:250]
    matched.mod["rna"], matched.mod["atac"] = matched["rna"][rows].copy(), matched["atac"][columns].copy()
    expected = before[rows][:, columns]
    np.testing.assert_allclose(si.get.matching(matched).toarray(), expected / expected.sum(1)[:, None], atol=1e-6)
    matched.update()
    pairs = si.get.pairs(matched[::-1].copy())
    assert (matched["rna"].obs.loc[pairs["rna"], "synmatch_partner"].to_numpy() == pairs["atac"]).all()
    assert len(pairs) == matched["rna"].obs["synmatch_partner"].isin(matched["atac"].obs_names).sum()


@pytest.mark.parametrize("rename", [lambda names: names[::-1], lambda names: names + "-1"])
def test_renamed_cells_make_the_result_stale(matched, rename):
    matched["rna"].obs_names = rename(matched["rna"].obs_names)
    with pytest.raises(ValueError, match="stale"):
        transfer(matched, "cell_type")


def test_cells_that_lost_their_matches_get_nothing(matched):
    matched.mod["rna"] = matched["rna"][matched["rna"].obs["cell_type"] != "type_0"].copy()
    with pytest.warns(UserWarning, match="got nothing"):
        obs = transfer(matched, "cell_type").obs
    assert obs.loc[obs["cell_type"] == "type_0", "cell_type_transferred"].isna().mean() > 0.8
    assert obs.loc[obs["cell_type"] == "type_0", "cell_type_transferred_confidence"].mean() < 0.05


def test_backed_input_and_saving(matched, tmp_path):
    si.io.write(si.datasets.simulate_modalities(300), tmp_path / "in.h5mu")
    backed = md.read_h5mu(tmp_path / "in.h5mu", backed=True)
    run(backed)
    features = ["rna_7", "rna_2"]
    pd.testing.assert_frame_equal(*(transfer(m, features).obsm["features_transferred"] for m in (backed, matched)))
    si.io.write(backed, tmp_path / "out.h5mu")
    loaded = md.read_h5mu(tmp_path / "out.h5mu")
    pd.testing.assert_frame_equal(si.get.pairs(loaded), si.get.pairs(matched), check_dtype=False)
    assert (si.get.matching(loaded) != si.get.matching(matched)).nnz == 0


def test_copy_leaves_the_input_and_views_are_refused():
    mdata = si.datasets.simulate_modalities(100)
    with pytest.raises(ValueError, match="view"):
        si.tl.synmatch(mdata[:150])
    assert "synmatch" in si.tl.synmatch(mdata, copy=True).uns
    assert not mdata.uns
    assert "synmatch_partner" not in mdata["rna"].obs


def test_several_pairs_side_by_side(matched):
    matched.mod["protein"] = si.datasets.simulate_modalities(300, n_features=(30, 10))["atac"]
    with pytest.raises(ValueError, match="another key_added"):
        si.tl.synmatch(matched, ("rna", "protein"))
    run(matched, ("rna", "protein"), key_added="cite")
    si.tl.transfer(matched, "cell_type", source="rna", target="protein")
    for obs in (matched["protein"].obs, transfer(matched, "cell_type").obs):
        assert np.mean(obs["cell_type_transferred"] == obs["cell_type"]) > 0.85
    with pytest.raises(KeyError, match="no matching of 'atac', 'protein'"):
        si.get.matching(matched, ("atac", "protein"))


def test_joint_mixes_the_modalities_and_can_be_saved(matched, tmp_path):
    matched["rna"].obs["flag"] = True
    matched["atac"].obs["count"] = 3
    both = si.get.joint(matched)
    sc.pp.neighbors(both, use_rep="X_synmatch", transformer="sklearn")
    rows, columns = both.obsp["distances"].nonzero()
    types, modality = both.obs["cell_type"].to_numpy(), both.obs["modality"].to_numpy()
    assert np.mean(types[rows] == types[columns]) > 0.9
    assert np.mean(modality[rows] != modality[columns]) > 0.35
    si.io.write(both, tmp_path / "joint.h5ad")


def test_joint_tells_equal_barcodes_apart():
    mdata = from_arrays(np.eye(5), np.eye(5))
    mdata["atac"].obs_names = mdata["rna"].obs_names
    run(mdata)
    assert si.get.joint(mdata).obs_names[[0, 5]].tolist() == ["rna:r0", "atac:r0"]


def test_transfer_of_numbers_is_the_weighted_mean(matched):
    rna, weights = matched["rna"], si.get.matching(matched, ("atac", "rna"))
    rna.obs["time"] = np.where(np.arange(300) % 7 == 0, np.nan, 2.0)
    rna.layers["counts"] = sparse.csc_matrix(rna.X.clip(0))
    counts = weights @ rna.X.clip(0)
    close = lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=1e-5)  # noqa: E731
    close(transfer(matched, "time").obs["time_transferred"], 2)
    close(transfer(matched, "rna_3").obs["rna_3_transferred"], weights @ rna.X[:, 3])
    close(transfer(matched, ["rna_9", "rna_1", "rna_4"], layer="counts", key_added="m").obsm["m"], counts[:, [9, 1, 4]])
    close(transfer(matched, "counts").obsm["counts_transferred"].toarray(), counts)
    close(transfer(matched, "true_state").obsm["true_state_transferred"], weights @ rna.obsm["true_state"])
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        transfer(matched, "celltype")


def test_transfer_of_labels_is_the_weighted_vote(matched):
    labels = np.random.default_rng(0).integers(3, size=300)
    matched["rna"].obs["cluster"] = labels
    tally = si.get.matching(matched, ("atac", "rna")) @ np.eye(3)[labels]
    obs = transfer(matched, "cluster").obs
    assert (obs["cluster_transferred"] == tally.argmax(axis=1)).all()
    assert obs["cluster_transferred_confidence"].between(0, tally.max(axis=1) + 1e-6).all()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_scores_equal_their_definitions(matched, metric):
    matched["atac"].X[:40] = matched["atac"].X[0]
    matched["rna"].obs.loc[matched["rna"].obs_names[:10], "synmatch_partner"] = np.nan
    ranks = []
    for own, other in ((matched["rna"], matched["atac"]), (matched["atac"], matched["rna"])):
        table = rankdata(cdist(other.X, other.X, metric).round(12), axis=1) - 1
        predicted = other.obs_names.get_indexer(own.obs["synmatch_partner"].astype(object))
        true = pd.Index(other.obs["pair_id"]).get_indexer(own.obs["pair_id"])
        ranks.extend(np.where(predicted >= 0, table[predicted, true], np.nan))
    scores = si.metrics.matching(matched, pair_key="pair_id", metric=metric, n_neighbors=20)
    curve = si.metrics.neighborhood_overlap(matched, pair_key="pair_id", metric=metric)
    assert scores["foscttm"] == pytest.approx(np.nan_to_num(np.array(ranks) / 299, nan=0.5).mean())
    assert scores["neighborhood_overlap"] == curve[20] == np.mean(np.array(ranks) <= 20)
    assert scores["matched"] == curve[299]


def test_scores_fall_to_chance_when_shuffled_or_collapsed(matched):
    def scores():
        return si.metrics.matching(matched, pair_key="pair_id", label_key="cell_type")

    assert scores()["label_transfer_accuracy"] > 0.9
    for adata in matched.mod.values():
        adata.obs["synmatch_partner"] = adata.obs["synmatch_partner"].to_numpy()[::-1]
    assert scores()["label_transfer_accuracy"] < 0.35
    assert scores()["foscttm"] == pytest.approx(0.5, abs=0.05)
    for adata in matched.mod.values():
        adata.X[:] = 1
    assert scores()["foscttm"] == pytest.approx(0.5)


def test_scores_without_truth_say_so(matched):
    with pytest.warns(UserWarning, match="pair_key"):
        assert np.isnan(si.metrics.matching(matched)["foscttm"])
