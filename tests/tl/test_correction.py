"""The default flavor corrects what is a batch effect, and nothing else."""

from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from inmf_helpers import dense, embedding, fitted, neighbours, own_share, with_matrix

import scintegrate as si
from scintegrate._inmf.flavors import FLAVORS
from scintegrate._pipeline import genes
from scintegrate.cli import main

INDUCED = [f"gene{number}" for number in range(20)]


def overlap(first, second):
    return (neighbours(first)[:, :, None] == neighbours(second)[:, None, :]).any(axis=2).mean()


def shifts(adata):
    return si.get.model(adata).alignment.anchors.shifts


def thinned(adata, groups, spread, seed=0):
    """Give each group its own technical effect on every gene."""
    rng = np.random.default_rng(seed)
    chance = np.exp(-np.abs(rng.normal(0, spread, (groups.max() + 1, adata.n_vars))))
    return with_matrix(adata, rng.binomial(dense(adata.X).astype(int), chance[groups]).astype(np.float32))


@pytest.fixture(scope="module")
def clean():
    return si.datasets.simulate_batches([1600], n_genes=400, composition=[[1, 1, 1, 1]], batch_effect=0)


@pytest.fixture(scope="module")
def treated(clean):
    """Eight samples with technical effects. Four are treated, and only their type0 responds."""
    samples, values = np.arange(clean.n_obs) % 8, dense(clean.X).copy()
    responding = (samples >= 4) & (clean.obs["cell_type"] == "type0").to_numpy()
    values[responding, :20] += np.random.default_rng(0).poisson(8, (responding.sum(), 20))
    adata = thinned(with_matrix(clean, values), samples, 0.5)
    adata.obs = adata.obs.assign(
        batch=samples.astype(str), treated=samples >= 4, made_up=samples % 2, donor=samples % 4
    )
    return adata


@pytest.fixture(scope="module")
def kept(treated):
    return fitted(treated.copy(), n_comps=10, keep="treated")


def test_a_random_split_changes_nothing(clean):
    whole = embedding(clean.copy(), n_comps=20, n_top_genes=300)
    split = clean.copy()
    split.obs["batch"] = np.random.default_rng(0).integers(16, size=split.n_obs)
    assert overlap(embedding(split, n_comps=20, n_top_genes=300), whole) > 0.95
    assert np.abs(shifts(split)).max() < 0.02


def test_neither_the_seed_nor_the_order_of_genes_matters(counts):
    expected = embedding(counts.copy(), n_comps=20)
    assert overlap(embedding(counts[:, ::-1].copy(), n_comps=20, rng=1), expected) > 0.98


def test_sorted_types_are_left_apart_and_named(clean):
    adata = thinned(clean, clean.obs["cell_type"].cat.codes.to_numpy(), 0.2)
    adata.obs["batch"] = adata.obs["cell_type"]
    with pytest.warns(UserWarning, match="were left apart"):
        assert own_share(embedding(adata, n_comps=20), adata.obs["cell_type"]) > 0.99
    assert not shifts(adata).any()
    assert si.get.correction(adata)["left_apart"].all()
    logged = np.log1p(1e4 * dense(adata.X) / dense(adata.X).sum(axis=1, keepdims=True))
    means = [
        pd.DataFrame(np.asarray(each)).groupby(adata.obs["batch"].to_numpy()).mean()
        for each in (logged, si.get.corrected(adata))
    ]
    np.testing.assert_allclose(*means, atol=0.1)


def test_batches_without_a_common_type_are_left_apart():
    adata = si.datasets.simulate_batches(1500, n_genes=500, composition=[[1, 1, 0, 0], [0, 0, 1, 1]], batch_effect=0)
    with pytest.warns(UserWarning, match="were left apart"):
        assert own_share(embedding(adata, n_comps=None), adata.obs["cell_type"]) > 0.99


def test_one_type_from_several_batches_is_joined(clean):
    adata = clean[clean.obs["cell_type"] == "type0"].copy()
    adata.obs["batch"] = batches = np.arange(adata.n_obs) % 2
    adata = thinned(adata, batches, 0.6)
    assert own_share(embedding(adata.copy(), n_comps=10, strength=0), adata.obs["batch"]) > 0.9
    assert own_share(embedding(adata, n_comps=10), adata.obs["batch"]) < 0.62


def test_strength_scales_the_correction(counts):
    apart = [
        own_share(embedding(counts.copy(), n_comps=10, strength=each), counts.obs["batch"]) for each in (0, 0.5, 1)
    ]
    assert apart[0] > apart[1] > apart[2] + 0.02
    assert not shifts(fitted(counts, strength=0)).any()


def test_a_condition_is_kept_in_the_type_that_responds(treated, kept):
    responds, points = (treated.obs["cell_type"] == "type0").to_numpy(), kept.obsm["X_inmf"]
    assert own_share(points[responds], treated.obs["treated"][responds]) > 0.97
    assert own_share(points[~responds], treated.obs["treated"][~responds]) < 0.56
    assert own_share(points[responds], treated.obs["batch"][responds]) < 0.32  # a quarter, if well mixed
    assert kept.uns["inmf"]["params"]["keep"] == "treated"


def test_a_made_up_condition_is_not_kept(treated):
    adata = treated[~treated.obs["treated"]].copy()
    assert own_share(embedding(adata, n_comps=10, keep="made_up"), adata.obs["made_up"]) < 0.55


def test_corrected_expression_keeps_the_condition(treated, kept):
    def change(table):
        means = table.groupby(
            [(treated.obs["cell_type"] == "type0").to_numpy(), treated.obs["treated"].to_numpy()]
        ).mean()
        return means.xs(True, level=1) - means.xs(False, level=1)

    values = dense(treated.X)
    raw = change(pd.DataFrame(np.log1p(1e4 * values / values.sum(axis=1, keepdims=True)), columns=treated.var_names))
    found = change(si.get.corrected(kept))
    assert found.loc[True, INDUCED].mean() == pytest.approx(raw.loc[True, INDUCED].mean(), rel=0.1)
    assert np.linalg.norm(found.loc[False]) < 0.7 * np.linalg.norm(raw.loc[False])


def test_conditions_within_batches_are_compared_in_pairs(treated):
    adata = si.tl.inmf(treated, "donor", keep="treated", n_comps=10, copy=True)
    assert si.get.model(adata).alignment.conditions.degrees_of_freedom == (1, 3)
    responds = (adata.obs["cell_type"] == "type0").to_numpy()
    assert own_share(adata.obsm["X_inmf"][responds], adata.obs["treated"][responds]) > 0.97


def test_a_small_batch_borrows_from_its_study(clean):
    donors = np.where(np.arange(clean.n_obs) < 4, 2, np.arange(clean.n_obs) % 2)
    adata = thinned(clean, (donors > 0).astype(int), 0.7)
    adata.obs = adata.obs.assign(donor=donors, study=donors > 0)

    def gap(keys):
        table = si.get.correction(si.tl.inmf(adata, keys, n_comps=10, copy=True), "study").loc["True", "shift"]
        return abs(table.iloc[1] / table.iloc[0] - 1)

    assert gap(["study", "donor"]) < 0.6 * gap("donor")


def test_labels_join_what_the_genes_would_not_and_part_what_they_would(clean):
    adata = clean[clean.obs["cell_type"].isin(["type0", "type1"])].copy()
    adata.obs["batch"] = adata.obs["cell_type"].astype(str)
    some = np.arange(adata.n_obs) % 5 == 0
    adata.obs["label"] = np.where(some, "same", "unknown")
    assert not si.get.model(fitted(adata, n_comps=10, label_key="label")).alignment.groups.any()
    assert own_share(adata.obsm["X_inmf"], adata.obs["batch"]) < 0.8

    adata = clean[clean.obs["cell_type"] == "type0"].copy()
    adata.obs["batch"] = batches = np.arange(adata.n_obs) % 2
    adata = thinned(adata, batches, 0.6)
    adata.obs["label"] = adata.obs["batch"].where(np.arange(adata.n_obs) % 5 == 0)
    assert own_share(embedding(adata, n_comps=10, label_key="label"), adata.obs["batch"]) > 0.9


def test_wrong_labels_do_no_harm(counts):
    rng, labels = np.random.default_rng(0), counts.obs["cell_type"].copy()
    labels[::10] = rng.permutation(labels[::10].to_numpy())
    counts.obs["label"] = labels.where(rng.random(counts.n_obs) < 0.2)
    points = embedding(counts, n_comps=10, label_key="label")
    assert own_share(points, counts.obs["cell_type"]) > 0.98
    assert own_share(points, counts.obs["batch"]) < 0.5
    query = si.tl.project(counts, si.get.model(counts), batch_key="batch", copy=True)
    assert np.corrcoef(query.obsm["X_inmf"].ravel(), points.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ("treated", {"keep": "treated"}, "just one batch"),
        (["site", "batch"], {"keep": "treated"}, "just one level of 'site'"),
        ("batch", {"strength": 2}, "from 0 to 1"),
        ("batch", {"keep": "treated", "flavor": "liger2"}, "default flavor"),
        ("batch", {"label_key": "empty"}, "has 0 labels"),
    ],
)
def test_a_design_that_cannot_work_is_named(treated, keys, options, message):
    adata = treated.copy()
    adata.obs = adata.obs.assign(site=adata.obs["treated"], empty="unknown")
    with pytest.raises(ValueError, match=message):
        si.tl.inmf(adata, keys, **options)
    assert not adata.uns


def test_the_report_says_what_moved_and_what_was_left_apart(kept):
    adata = fitted(si.datasets.simulate_batches(1200, composition=[[1, 1, 1], [1, 1, 0]]), n_comps=10)
    table = si.get.correction(adata, "cell_type")
    assert table.query("left_apart").index.tolist() == [("type2", "batch0")]
    assert table["n_cells"].to_dict() == adata.obs.groupby(["cell_type", "batch"], observed=True).size().to_dict()
    assert (table.query("not left_apart")["partner_cells"] > 100).all()
    assert si.get.correction(kept, "cell_type").eval("shift > noise").mean() > 0.8
    assert si.get.correction(adata).query("left_apart")["n_cells"].sum() == pytest.approx(200, rel=0.05)


def test_corrected_values_come_in_chunks_and_in_a_file(kept, tmp_path, monkeypatch):
    whole = si.get.corrected(kept)
    monkeypatch.setattr("scintegrate._pipeline.corrected._MOST_SUMS", 50_000)
    pd.testing.assert_frame_equal(pd.concat(si.get.corrected_chunks(kept, chunk_size=700)), whole, atol=1e-4)
    si.io.write_corrected(kept, tmp_path / "a.h5ad", genes=INDUCED)
    np.testing.assert_allclose(ad.read_h5ad(tmp_path / "a.h5ad").to_df(), whole[INDUCED], atol=1e-4)
    with pytest.raises(FileExistsError):
        si.io.write_corrected(kept, tmp_path / "a.h5ad")


def test_the_command_passes_the_design_on(treated, tmp_path):
    si.io.write(treated, path := tmp_path / "a.h5ad")
    design = ["--keep", "treated", "--label-key", "cell_type", "--strength", "0.9"]
    assert not main(["integrate", str(path), "-o", str(path), "-b", "batch", "-k", "5", *design])
    saved = ad.read_h5ad(path)
    expected = fitted(treated.copy(), keep="treated", label_key="cell_type", strength=0.9)
    np.testing.assert_array_equal(saved.obsm["X_inmf"], expected.obsm["X_inmf"])
    np.testing.assert_allclose(si.get.corrected(saved, INDUCED), si.get.corrected(expected, INDUCED), atol=1e-5)


def test_by_label_sees_a_part_of_a_label_being_absorbed():
    rng, parts = np.random.default_rng(0), np.repeat([0, 1, 2], [700, 300, 2000])
    before, labels = rng.normal(size=(3000, 3)) + 20 * np.eye(3)[parts], np.where(parts == 2, "tumour", "healthy")
    obs = pd.DataFrame({"batch": (parts == 2).astype(str), "label": labels}, np.arange(3000).astype(str))
    adata = ad.AnnData(obs=obs, obsm={"X_pca": before, "X_after": before + np.outer(parts == 1, [0, -20, 20])})
    report = si.metrics.by_label(adata, "label", use_rep="X_after", batch_key="batch")
    assert report.loc["healthy", "absorbed"] == pytest.approx(0.3, abs=0.01)
    assert report.loc["healthy", ["merged", "other"]].tolist() == [True, "tumour"]


def test_tumours_with_few_genes_are_joined_and_keep_their_treatment(real_data):
    adata = fitted(ad.read_h5ad(real_data / "designs" / "glioblastoma_drug.h5ad"), n_comps=None)
    assert not si.get.model(adata).alignment.groups.any()
    erased = own_share(adata.obsm["X_inmf"], adata.obs["condition"])
    si.tl.inmf(adata, "donor", keep="condition")
    assert own_share(adata.obsm["X_inmf"], adata.obs["condition"]) > erased + 0.1


def test_a_random_split_of_real_cells_changes_neither_genes_nor_neighbours(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")
    adata = adata[adata.obs["batch"] == "ctrl"][:3000].copy()
    whole = si.tl.inmf(adata, "batch", copy=True)
    adata.obs["batch"] = np.random.default_rng(0).integers(8, size=adata.n_obs)
    si.tl.inmf(adata, "batch")
    assert si.get.model(adata).genes.equals(si.get.model(whole).genes)
    first, second = (neighbours(each.obsm["X_inmf"]) for each in (adata, whole))
    assert (first[:, :, None] == second[:, None]).any(axis=2).mean() > 0.9


@pytest.mark.parametrize(
    ("task", "first", "second"),
    [
        ("pbmc_protocols", ("10x_3prime_v1", "NK"), ("gemcode_sorted", "B")),
        ("baron_pancreas", ("human1", "acinar"), ("human2", "alpha")),
        ("baron_pancreas", ("human1", "gamma"), ("mouse1", "endothelial")),
    ],
)
def test_two_real_types_as_two_batches_are_left_apart(real_data, task, first, second):
    adata = ad.read_h5ad(real_data / "batches" / f"{task}.h5ad")
    groups = adata.obs.reset_index().groupby(["batch", "cell_type"], observed=True).indices
    adata = adata[np.r_[groups[first][:400], groups[second][:400]], adata.var.filter(regex="^in_").all(axis=1)].copy()
    with pytest.warns(UserWarning, match="were left apart"):
        si.tl.inmf(adata, "batch")
    assert own_share(adata.obsm["X_inmf"], adata.obs["cell_type"]) > 0.98


@pytest.mark.parametrize("others", [["cite_seq"], ["10x_3prime_v1"], ["10x_3prime_v1", "cite_seq", "gemcode_sorted"]])
def test_a_protocol_that_distorts_most_genes_is_joined(real_data, others):
    adata = ad.read_h5ad(real_data / "batches" / "pbmc_protocols.h5ad")
    adata = adata[adata.obs["batch"].isin(["tea_seq", *others]), adata.var.filter(regex="^in_").all(axis=1)].copy()
    near = neighbours(embedding(adata, n_comps=None))
    distorted, types = (adata.obs["batch"] == "tea_seq").to_numpy(), adata.obs["cell_type"].to_numpy()
    for name in ("B", "CD4 T", "CD14 Mono"):
        own, chance = near[distorted & (types == name)], np.mean(~distorted[types == name])
        assert np.mean(~distorted[own] & (types[own] == name)) > chance / 3, name


def test_batches_that_follow_others_or_cast_no_vote_are_joined_too(monkeypatch):
    monkeypatch.setattr(genes, "_MOST_VOTERS", 20)
    adata = si.datasets.simulate_batches([60] * 100, n_genes=300, n_types=3, batch_effect=0.6)
    points, types = embedding(adata, n_comps=8, n_top_genes=150), adata.obs["cell_type"]
    assert own_share(points, types) > 0.98
    batches = adata.obs["batch"].cat.codes.to_numpy()
    alone = pd.Series((batches[neighbours(points)] == batches[:, None]).mean(axis=1)).groupby(batches).mean()
    assert alone.mean() < 0.05
    assert alone.max() < 0.2


def test_cells_outside_the_aligned_sample_are_moved_alike(clean, monkeypatch):
    flavor, halves = FLAVORS["anchored"], np.arange(clean.n_obs) // 800
    few = replace(flavor.parameters, cells_for_landmarks=200, sample_size=400)
    monkeypatch.setitem(FLAVORS, "anchored", replace(flavor, parameters=few))
    adata = thinned(clean, halves, 0.8)
    adata.obs["batch"] = halves
    points = embedding(adata, n_comps=8)
    assert own_share(points, adata.obs["cell_type"]) > 0.98
    assert own_share(points, halves) < 0.65
