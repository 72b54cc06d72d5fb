import mudata as md
import numpy as np
import pandas as pd
import pytest
from matching_helpers import accuracy, clusters, from_arrays, label_some, partner_rows, run
from scipy import sparse

import scintegrate as si
from scintegrate._synmatch.tuning import TUNING

simulate = si.datasets.simulate_modalities


def foscttm(mdata):
    return si.metrics.matching(mdata, pair_key="pair_id")["foscttm"]


@pytest.mark.parametrize("seed", range(3))
def test_recovers_simulated_types_without_a_warning(seed):
    mdata = simulate(600, rng=seed)
    assert not run(mdata)
    assert accuracy(mdata) > 0.9
    assert foscttm(mdata) < 0.15
    forward, backward = partner_rows(mdata), partner_rows(mdata, "atac", "rna")
    matched = np.flatnonzero(forward >= 0)
    assert len(matched) > 590
    assert (backward[forward[matched]] == matched).all()


@pytest.mark.parametrize(("name", "worst"), [("scgem", 0.25), ("snare_celllines", 0.19), ("cite_bmmc600", 0.13)])
def test_real_co_assays(real_data, name, worst):
    mdata = md.read_h5mu(real_data / "matching" / f"{name}.h5mu")
    run(mdata, use_rep="X_rep")
    assert foscttm(mdata) < worst


def test_a_rotated_copy_is_matched_cell_for_cell():
    x, rng = simulate(500)["rna"].X, np.random.default_rng(0)
    order = rng.permutation(500)
    mdata = from_arrays(x, x[order] @ np.linalg.qr(rng.normal(size=(30, 30)))[0])
    run(mdata)
    assert np.mean(partner_rows(mdata, "atac", "rna") == order) > 0.95


def test_cells_beyond_the_sample_are_matched_as_well(monkeypatch):
    monkeypatch.setitem(vars(TUNING), "sample", 500)
    monkeypatch.setitem(vars(TUNING), "exact_pairs", 300**2)
    results = []
    for n_jobs in (1, 3):
        mdata = simulate(4000)
        run(mdata, n_jobs=n_jobs)
        results.append(mdata["rna"].obs)
    pd.testing.assert_frame_equal(*results)
    partners = results[0]["synmatch_partner"].dropna()
    assert partners.is_unique
    assert len(partners) > 3900
    assert accuracy(mdata) > 0.9
    assert foscttm(mdata) < 0.15


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_names_and_row_order_are_not_evidence(flavor):
    mdata = from_arrays(np.ones((60, 5)), np.ones((60, 4)))
    mdata["atac"].obs_names = mdata["rna"].obs_names
    assert run(mdata, flavor=flavor)
    assert np.mean(partner_rows(mdata) == np.arange(60)) < 0.15
    assert mdata["rna"].obs["synmatch_confidence"].max() < 0.05


@pytest.mark.parametrize(
    ("sizes", "capacity"), [((600, 200), 1), ((600, 200), 4), ((200, 600), 2), ((600, 200), 10**12)]
)
def test_capacity(sizes, capacity):
    mdata = simulate(sizes)
    run(mdata, capacity=capacity, allow_unmatched=False)
    large, small = ("rna", "atac") if sizes[0] > sizes[1] else ("atac", "rna")
    pairs = si.get.pairs(mdata)
    assert len(pairs) == min(600, 200 * capacity)
    assert pairs[large].is_unique
    assert pairs[small].value_counts().max() <= capacity
    types = [mdata[name].obs.loc[pairs[name], "cell_type"].to_numpy() for name in (large, small)]
    assert np.mean(types[0] == types[1]) > 0.85


@pytest.mark.parametrize("hinted", [False, True])
def test_a_type_that_the_other_side_lacks_stays_unmatched(hinted):
    mdata = simulate((600, 600), composition=[[8, 5, 3, 2, 2], [8, 5, 3, 2, 0]], rng=1)
    label_some(mdata, 5)
    run(mdata, label_key="hint" if hinted else None)
    obs = mdata["rna"].obs
    alone = obs["cell_type"] == "type_4"
    assert obs.loc[alone, "synmatch_partner"].isna().mean() > 0.8
    assert obs.loc[~alone, "synmatch_partner"].notna().mean() > 0.9
    assert (obs.loc[obs["synmatch_partner"].isna(), "synmatch_confidence"] == 0).all()


@pytest.mark.parametrize("n_types", [2, 3, 5])
def test_symmetric_clusters_are_warned_of(n_types):
    mdata = clusters([[80] * n_types] * 2, n_types)
    with pytest.warns(si.AmbiguousMatchWarning, match="known_pairs") as caught:
        si.tl.synmatch(mdata)
    assert caught.pop(si.AmbiguousMatchWarning).filename == __file__
    assert mdata["rna"].obs["synmatch_confidence"].mean() < 0.6
    assert mdata.uns["synmatch"]["diagnosis"]["ambiguous"]


def test_unrelated_modalities_are_warned_of():
    noise = np.random.default_rng(0).normal(size=(400, 20))
    for other in (simulate(400)["rna"].X, noise[::-1, :5]):
        mdata = from_arrays(noise, other)
        assert run(mdata)
        assert mdata["rna"].obs["synmatch_confidence"].mean() < 0.2


def test_confidence_singles_out_the_look_alikes():
    centres = 8 * np.eye(10)
    centres[0, 0] = 20
    centres[1:3, 5] = 6
    mdata = clusters([[240, 80, 80]] * 2, 0, centres)
    assert run(mdata)
    confidence = mdata["rna"].obs.groupby("cell_type", observed=True)["synmatch_confidence"].mean()
    assert confidence["0"] > 0.8
    assert confidence[["1", "2"]].max() < 0.7


@pytest.mark.parametrize("hint", ["known_pairs", "label_key", "shared_rep"])
def test_each_hint_overrules_misleading_sizes(hint):
    mdata = clusters([[200, 120, 60, 30], [30, 60, 120, 200]], 0)
    label_some(mdata, 5)
    rna, atac = (mdata[name].obs.dropna().sort_values("hint").index for name in ("rna", "atac"))
    rng = np.random.default_rng(1)
    for offset, adata in enumerate(mdata.mod.values()):
        adata.obsm["weak"] = np.eye(4)[adata.obs["cell_type"].cat.codes] + rng.normal(offset, 1, (410, 4))
    value = {"known_pairs": list(zip(rna, atac, strict=True)), "label_key": "hint", "shared_rep": "weak"}[hint]
    assert not run(mdata, **{hint: value})
    assert accuracy(mdata) > 0.95


def test_an_embedding_of_noise_neither_misleads_nor_reassures():
    rng = np.random.default_rng(0)
    clear, unrelated = simulate(500), from_arrays(*rng.normal(size=(2, 500, 20)))
    for adata in (*clear.mod.values(), *unrelated.mod.values()):
        adata.obsm["noise"] = rng.normal(size=(500, 10))
    assert not run(clear, shared_rep="noise")
    assert accuracy(clear) > 0.9
    assert run(unrelated, shared_rep="noise")


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_known_pairs_hold_even_against_the_data(flavor):
    mdata = clusters([[40, 20]] * 2, 0)
    rna, atac = (mdata[name].obs.query(f"cell_type == '{code}'").index[0] for code, name in enumerate(mdata.mod))
    run(mdata, flavor=flavor, known_pairs=pd.DataFrame({"atac": [atac] * 2, "rna": [rna] * 2}))
    assert mdata["rna"].obs.loc[rna, ["synmatch_partner", "synmatch_confidence"]].tolist() == [atac, 1]
    assert si.get.pairs(mdata)["atac"].is_unique
    assert si.get.matching(mdata)[int(rna[1:]), int(atac[1:])] == 1


def test_different_labels_are_never_partners():
    mdata = simulate(300)
    for adata, shares in zip(mdata.mod.values(), ([0.7, 0.3], [0.3, 0.7]), strict=True):
        adata.obs["sex"] = np.random.default_rng(len(adata.var)).choice([1, 2], 300, p=shares)
    mdata["atac"].obs["sex"] = mdata["atac"].obs["sex"].astype(float)
    run(mdata, label_key="sex", allow_unmatched=False)
    pairs = si.get.pairs(mdata)
    assert len(pairs) > 150
    assert (mdata["rna"].obs.loc[pairs["rna"], "sex"].to_numpy() == mdata["atac"].obs.loc[pairs["atac"], "sex"]).all()


@pytest.mark.parametrize("flavor", ["default", "paper"])
@pytest.mark.parametrize("shape", [(1, 1, 5), (2, 2, 5), (1, 40, 5), (40, 2, 1), (3, 5, 2)])
def test_tiny_inputs(shape, flavor):
    rng = np.random.default_rng(0)
    mdata = from_arrays(rng.normal(size=(shape[0], shape[2])), rng.normal(size=(shape[1], 7)))
    run(mdata, flavor=flavor)
    assert len(si.get.pairs(mdata)) == min(shape[:2])
    assert np.isfinite(si.get.joint(mdata).X).all()
    assert mdata["rna"].obs["synmatch_confidence"].between(0, 1).all()


def test_zero_and_duplicate_rows():
    mdata = simulate(400)
    mdata["rna"].X[:20] = 0
    mdata["atac"].X[:20] = mdata["atac"].X[20]
    run(mdata)
    assert accuracy(mdata) > 0.8
    assert (mdata["rna"].obs["synmatch_confidence"][:20] == 0).all()
    assert np.isfinite(si.get.joint(mdata).X).all()


def test_storage_of_the_representation_changes_nothing():
    x, y = (np.round(20 * adata.X) for adata in simulate(150).mod.values())
    frozen = np.asfortranarray(x)
    frozen.flags.writeable = False
    results = []
    for values in (x, x.astype(np.int8), x.astype(np.float16), sparse.csc_array(x), frozen, pd.DataFrame(x)):
        mdata = from_arrays(x, y)
        mdata["rna"].obsm["rep"] = values.set_axis(mdata["rna"].obs_names) if hasattr(values, "index") else values
        run(mdata, use_rep={"rna": "rep"})
        results.append(partner_rows(mdata))
    assert (np.array(results) == results[0]).all()


def test_default_representation():
    mdata = from_arrays(np.ones((20, 300)), np.ones((20, 5)))
    run(mdata)
    assert mdata.uns["synmatch"]["params"]["use_rep"] == ["synmatch_rep", "X"]
    mdata["rna"].obsm["X_pca"] = np.eye(20)
    run(mdata)
    assert mdata.uns["synmatch"]["params"]["use_rep"] == ["X_pca", "X"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"modalities": ("rna", "atak")}, KeyError, "Did you mean 'atac'"),
        ({"modalities": ("rna", "rna")}, ValueError, "two different modalities"),
        ({"use_rep": "X_pca"}, KeyError, "X_pca"),
        ({"use_rep": {"rna": "gaps"}}, ValueError, "NaN or infinite values in 1 cells \\('r3'\\)"),
        ({"flavor": "fast"}, ValueError, "flavor must be"),
        ({"capacity": 0}, ValueError, "capacity"),
        ({"n_metacells": 5}, ValueError, "does not apply"),
        ({"flavor": "paper", "capacity": 2}, ValueError, "does not apply"),
        ({"known_pairs": [("a0", "r0")]}, ValueError, "in the order"),
        ({"known_pairs": ("r0", "a0")}, ValueError, "pairs of cell names"),
        ({"known_pairs": [("r0", "a0"), ("r1", "a0")]}, ValueError, "more than 1 partner"),
        ({"label_key": "kind"}, ValueError, "occurs in both"),
        ({"shared_rep": "X"}, ValueError, "same columns"),
        ({"key_added": "a/b"}, ValueError, "key_added"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(options, error, message):
    mdata = from_arrays(np.eye(6), np.eye(5))
    mdata["rna"].obsm["gaps"] = np.where(np.arange(6)[:, None] == 3, np.nan, np.eye(6))
    mdata["rna"].obs["kind"], mdata["atac"].obs["kind"] = "T", "t"
    with pytest.raises(error, match=message):
        si.tl.synmatch(mdata, **options)
    assert not mdata.uns
    assert "X_synmatch" not in mdata["rna"].obsm


def test_duplicate_names_are_refused():
    mdata = from_arrays(np.eye(3), np.eye(3))
    mdata["atac"].obs_names = ["x", "x", "y"]
    with pytest.raises(ValueError, match="obs_names_make_unique"):
        si.tl.synmatch(mdata)


@pytest.mark.parametrize("seed", range(3))
def test_separated_clusters_are_matched_by_size_when_their_distances_mislead(seed):
    rng = np.random.default_rng(seed)
    types = np.repeat(np.arange(4), [160, 90, 45, 20])
    mdata = from_arrays(*(2 * rng.normal(size=(4, n))[types] + rng.normal(size=(315, n)) for n in (10, 19)))
    for adata in mdata.mod.values():
        adata.obs["cell_type"] = pd.Categorical(types.astype(str))
    run(mdata)
    assert accuracy(mdata) > 0.95
