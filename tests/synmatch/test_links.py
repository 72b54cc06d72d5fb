import logging

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
from matching_helpers import clusters, label_some, partner_rows, run
from scipy import sparse

import scintegrate as si
from scintegrate._numerics.neighbors import nearest
from scintegrate._synmatch.tuning import TUNING

simulate = si.datasets.simulate_counts


def transferred(mdata, target="protein", source="rna"):
    si.tl.transfer(mdata, "cell_type", source=source, target=target)
    obs = mdata[target].obs
    labels = obs["cell_type_transferred"].astype(str)
    confidence = obs["cell_type_transferred_confidence"]
    return pd.DataFrame({"label": labels, "right": labels == obs["cell_type"].astype(str), "confidence": confidence})


def outcome(mdata, name="links"):
    return mdata.uns["synmatch"]["evidence"][name]["outcome"]


@pytest.mark.parametrize("other", ["protein", "atac"])
def test_links_overrule_a_reversed_composition(other, caplog):
    mdata = simulate(500, ("rna", other), composition=[[12, 6, 4, 2, 1], [1, 2, 4, 6, 12]], rng=3)
    with caplog.at_level(logging.INFO, "scintegrate"):
        assert not run(mdata)
    assert {"protein": "centred logs", "atac": "LSI"}[other] in caplog.text
    assert outcome(mdata) == "passed"
    result = transferred(mdata, other)
    assert result["right"].mean() > 0.95
    assert result["confidence"].median() > 0.8
    assert si.metrics.matching(mdata, label_key="cell_type")["matched"] > 0.3


def test_a_type_that_the_source_lacks_is_unknown():
    mdata = simulate(500, composition=[[8, 0, 4, 3, 2], [8, 6, 4, 3, 2]])
    run(mdata)
    result, lacking = transferred(mdata), mdata["protein"].obs["cell_type"] == "type_1"
    assert (result.loc[lacking, "label"] == "unknown").mean() > 0.9
    assert result.loc[lacking, "confidence"].mean() < 0.1
    assert mdata["protein"].obs.loc[lacking, "synmatch_partner"].isna().mean() > 0.75
    assert result.loc[~lacking, "right"].mean() > 0.97
    si.tl.transfer(mdata, "cell_type", source="rna", unknown=False)
    assert "unknown" not in mdata["protein"].obs["cell_type_transferred"].cat.categories


def test_scrambled_links_are_reported_and_leave_no_trace():
    mdata = simulate(300)
    mdata["protein"].var_names = np.random.default_rng(0).permutation(mdata["protein"].var_names)
    run(mdata, links=None)
    by_shape = partner_rows(mdata, other="protein")
    with pytest.warns(UserWarning, match="evidence from links failed"):
        si.tl.synmatch(mdata)
    assert outcome(mdata) == "failed"
    np.testing.assert_array_equal(partner_rows(mdata, other="protein"), by_shape)


def test_types_that_the_links_cannot_tell_apart_are_not_guessed_with_confidence():
    centres = 6 * np.random.default_rng(0).normal(size=(4, 30))
    centres[1, :12] = centres[0, :12]
    wrong_and_sure = []
    for seed in range(4):
        mdata = clusters([[80, 80, 60, 60]] * 2, seed, centres / 3)
        run(mdata, links=pd.DataFrame({name: mdata[name].var_names[:12] for name in mdata.mod}))
        result, alike = transferred(mdata, "atac"), mdata["atac"].obs["cell_type"].isin(["0", "1"])
        assert result.loc[~alike, "confidence"].mean() > 0.85
        wrong_and_sure.append((~result["right"] & (result["confidence"] > 0.8)).mean())
    assert max(wrong_and_sure) < 0.05


def test_a_table_of_ones_own_with_signs_and_missing_values():
    mdata, rng = simulate(400), np.random.default_rng(0)
    links = si.pp.link_features(mdata).rename(columns={"protein": "methylation"})
    logs = np.log1p(mdata["protein"].X.toarray())
    levels = np.where(rng.random(logs.shape) < 0.05, np.nan, 1 / (1 + np.exp(logs - 3)))
    methylation = ad.AnnData(levels, mdata["protein"].obs, mdata["protein"].var, obsm={"X_pca": logs - logs.mean(0)})
    mdata = md.MuData({"rna": mdata["rna"], "methylation": methylation})
    run(mdata, links=links.assign(sign=-1))
    assert transferred(mdata, "methylation")["right"].mean() > 0.95
    assert mdata.uns["synmatch"]["links"]["correlation"].median() > 0.7


def test_each_sides_own_components_are_no_evidence():
    mdata = si.datasets.simulate_modalities(400)
    for adata in mdata.mod.values():
        adata.obsm["own"] = adata.X[:, :10]
    with pytest.warns(UserWarning, match="evidence from shared_rep failed"):
        si.tl.synmatch(mdata, shared_rep="own")


def test_too_few_columns_guide_but_do_not_vouch():
    mdata = clusters([[60, 60, 60]] * 2, 0)
    for adata in mdata.mod.values():
        adata.obsm["time"] = adata.obs[["cell_type"]].to_numpy(float)
    run(mdata, shared_rep="time")
    assert outcome(mdata, "shared_rep") == "untested"
    assert transferred(mdata, "atac")["right"].mean() > 0.95


@pytest.mark.parametrize("links", ["auto", None])
def test_labels_that_mean_different_things_are_dropped(links):
    shares = [8, 7, 6, 5, 4, 3, 3]
    mdata = simulate(600, composition=shares)
    label_some(mdata, 10)
    run(mdata, links=links, label_key="hint")
    assert outcome(mdata, "label_key") == "passed"
    hint = mdata["protein"].obs["hint"]
    mdata["protein"].obs["hint"] = hint.cat.rename_categories(np.roll(hint.cat.categories, 1))
    run(mdata, links=links, label_key="hint")
    assert outcome(mdata, "label_key") == "failed"
    assert transferred(mdata)["right"].mean() > 0.9


def test_batches_within_a_modality_are_corrected_first():
    mdata, rng = simulate(600), np.random.default_rng(0)
    protein = mdata["protein"]
    protein.obs["run"] = rng.choice(["a", "b"], 600)
    factors = np.where(protein.obs[["run"]] == "a", 1, np.exp(rng.normal(0, 0.8, protein.n_vars)))
    protein.X = np.round(protein.X.toarray() * factors)

    def batch_gap(**options):
        run(mdata, **options)
        means = pd.DataFrame(protein.obsm["X_synmatch"]).groupby([protein.obs[k].array for k in ("run", "cell_type")])
        return np.linalg.norm(means.mean().loc["a"] - means.mean().loc["b"], axis=1).mean()

    assert batch_gap(batch_key={"protein": "run"}) < 0.5 * batch_gap()


def test_three_modalities_share_one_embedding(tmp_path):
    mdata = simulate(300, ("rna", "protein", "atac"))
    run(mdata)
    si.io.write(mdata, tmp_path / "three.h5mu")
    mdata = md.read_h5mu(tmp_path / "three.h5mu")
    for source, target in (("rna", "protein"), ("rna", "atac"), ("protein", "atac")):
        assert transferred(mdata, target, source)["right"].mean() > 0.9
    joint = si.get.joint(mdata)
    centres = joint.to_df().groupby([joint.obs["modality"], joint.obs["cell_type"]], observed=True).mean()
    for name in ("protein", "atac"):
        assert np.linalg.norm(centres.loc[name] - centres.loc["rna"], axis=1).max() < 0.4
    with pytest.raises(ValueError, match="another key_added"):
        si.tl.synmatch(mdata, ("rna", "atac"))


def test_storage_threads_and_layers_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(TUNING), "sample", 200)
    monkeypatch.setitem(vars(TUNING), "profiled_cells", 300)
    mdata = simulate(500)
    si.io.write(mdata, tmp_path / "in.h5mu")
    layered = mdata.copy()
    for adata in layered.mod.values():
        adata.layers["counts"], adata.X = sparse.csc_matrix(adata.X, dtype=np.int32), None
    backed = md.read_h5mu(tmp_path / "in.h5mu", backed=True)
    for data, options in ((mdata, {"n_jobs": 1}), (backed, {"n_jobs": 3}), (layered, {"layer": "counts"})):
        run(data, **options)
        np.testing.assert_array_equal(data["protein"].obsm["X_synmatch"], mdata["protein"].obsm["X_synmatch"])
    assert transferred(mdata)["right"].mean() > 0.95


def test_features_come_back_normalised_and_named():
    mdata = simulate(200)
    run(mdata)
    counts, weights = mdata["rna"].X.toarray(), si.get.matching(mdata, ("protein", "rna"))
    si.tl.transfer(mdata, ["CD4", "CD3E"], source="rna")
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(mdata["protein"].obsm["features_transferred"]["CD3E"], weights @ logs[:, 0], atol=1e-4)
    si.tl.transfer(mdata, "CD3E", source="rna", normalize=False)
    np.testing.assert_allclose(mdata["protein"].obs["CD3E_transferred"], weights @ counts[:, 0], atol=1e-4)
    si.tl.transfer(mdata, "X", source="protein")
    panel = mdata["rna"].obsm["X_transferred"]
    assert list(panel.columns) == list(mdata["protein"].var_names)
    np.testing.assert_allclose(panel.sum(axis=1), 0, atol=1e-3)


def test_joint_after_inmf():
    adata = si.datasets.simulate_batches(300)
    parts = {name: adata[adata.obs["batch"] == name].copy() for name in adata.obs["batch"].cat.categories}
    with pytest.raises(KeyError, match=r"si\.tl\.inmf first"):
        si.get.joint(parts)
    si.tl.inmf(parts, n_comps=5)
    joint = si.get.joint(parts)
    np.testing.assert_array_equal(joint.obsm["X_inmf"], np.vstack([part.obsm["X_inmf"] for part in parts.values()]))
    assert (joint.obs["modality"].astype(str) == joint.obs["batch"].astype(str)).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"links": "genes.gtf"}, TypeError, "links must be"),
        ({"links": pd.DataFrame({"gene": ["CD4"], "protein": ["CD4"]})}, ValueError, "column of features named 'rna'"),
        ({"links": pd.DataFrame({"rna": ["CD4"], "protein": ["absent"]})}, ValueError, "features of both"),
        ({"links": pd.DataFrame({"rna": ["CD4"], "protein": ["CD4"], "sign": [0]})}, ValueError, "every sign"),
        ({"links": pd.DataFrame({"rna": [], "protein": []}), "flavor": "paper"}, ValueError, "does not apply"),
        ({"batch_key": "run"}, KeyError, "run"),
        ({"layer": "counts"}, KeyError, "counts"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(options, error, message):
    mdata = simulate(30)
    with pytest.raises(error, match=message):
        si.tl.synmatch(mdata, **options)
    assert not mdata.uns
    assert not mdata["rna"].obsm


@pytest.mark.parametrize("n_cells", [1, 2, 9])
@pytest.mark.parametrize("other", ["protein", "atac"])
def test_tiny_counts(n_cells, other):
    mdata = simulate(n_cells, ("rna", other))
    run(mdata)
    assert np.isfinite(si.get.joint(mdata).X).all()


def test_real_antibodies(real_data):
    mdata = md.read_h5mu(real_data / "coassays" / "tea_pbmc.h5mu")
    run(mdata)
    result = transferred(mdata)
    assert result["right"].mean() > 0.75
    assert result.loc[result["confidence"] > 0.8, "right"].mean() > 0.85


def test_places_that_meet_no_peak_leave_shape_to_match():
    mdata = simulate(30, ("rna", "atac"))
    mdata["rna"].var["chrom"] = "NC_000001.11"
    with pytest.warns(UserWarning, match="matched without links. No peak lies"):
        si.tl.synmatch(mdata)
    assert not mdata.uns["synmatch"]["evidence"]


def test_the_number_of_a_genes_peaks_is_no_evidence(real_data):
    mdata = md.read_h5mu(real_data / "coassays" / "snare_cortex.h5mu")
    mdata = md.MuData({name: adata[:1500].copy() for name, adata in mdata.mod.items()})
    mdata["atac"].var_names = np.random.default_rng(0).permutation(mdata["atac"].var_names)
    run(mdata, links=si.pp.link_features(mdata, genes=real_data / "genes" / "genes_mm10.tsv.gz"))
    assert outcome(mdata) == "failed"


def test_few_shallow_cells_are_not_labelled_with_confidence(real_data):
    mdata = md.read_h5mu(real_data / "coassays" / "snare_cortex.h5mu")
    rng = np.random.default_rng(0)
    mdata = md.MuData(
        {name: mdata[name][rng.permutation(10_000)[:n]].copy() for name, n in (("rna", 2500), ("atac", 500))}
    )
    run(mdata, links=si.pp.link_features(mdata, genes=real_data / "genes" / "genes_mm10.tsv.gz"))
    assert outcome(mdata) == "passed"
    result = transferred(mdata, "atac")
    assert result["confidence"].mean() < result["right"].mean() + 0.05
    assert (~result["right"] & (result["confidence"] >= 0.8)).mean() < 0.01


def test_a_sorted_modality_is_warned_of(real_data):
    mdata = md.read_h5mu(real_data / "coassays" / "tea_pbmc.h5mu")
    b_cells = mdata["protein"][mdata["protein"].obs["cell_type"].str.startswith("B.").to_numpy(bool)].copy()
    mdata = md.MuData({"rna": mdata["rna"], "protein": b_cells})
    assert run(mdata)
    assert transferred(mdata)["confidence"].max() < 0.8


@pytest.mark.parametrize("n_cells", [500, 3000])
def test_matched_populations_lie_on_each_other_and_one_without_a_match_stays_apart(n_cells, monkeypatch):
    def neighbours():
        run(mdata := simulate(n_cells, composition=[[8, 0, 4, 3, 2], [8, 6, 4, 3, 2]]))
        both = si.get.joint(mdata)
        near = nearest(both.obsm["X_synmatch"], k=16).indices[:, 1:]
        modality, types = (both.obs[name].to_numpy(str) for name in ("modality", "cell_type"))
        across, alone = (modality[near] != modality[:, None]).mean(axis=1), types == "type_1"
        return across[~alone].mean(), across[alone].mean(), (types[near] == types[:, None]).mean()

    matched, alone, purity = neighbours()
    assert matched > 0.3
    assert alone < 0.03
    monkeypatch.setattr("scintegrate._synmatch.matching.overlay", lambda coordinates, *_: coordinates)
    assert purity > neighbours()[2] - 0.02  # neighbours of the other modality share the matching's errors


def test_real_modalities_mix_in_the_shared_coordinates(real_data):
    run(mdata := md.read_h5mu(real_data / "coassays" / "cite_malt.h5mu"))
    assert si.metrics.alignment(si.get.joint(mdata), "X_synmatch", batch_key="modality") > 0.6
