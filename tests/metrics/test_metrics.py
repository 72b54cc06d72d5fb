import logging
import sys

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors

import scintegrate as si
from scintegrate._numerics.sampling import levelled_sample, stratified_sample
from scintegrate._numerics.scores import best_f1, cycle_conservation, jaccard

KEYS = {"batch_key": "batch", "label_key": "label"}


def blobs(n=240, n_labels=3, n_batches=2, gap=4.0):
    """Labels that lie apart, with the batches mixed in X_good and shifted in X_pca."""
    rng = np.random.default_rng(0)
    labels, batches = np.arange(n) % n_labels, np.arange(n) * n_batches // n
    good = (rng.normal(size=(n, 6)) + gap * np.eye(6)[labels]).astype("f4")
    obs = pd.DataFrame({"batch": batches, "label": np.array(list("abcde"), object)[labels]}, np.arange(n).astype(str))
    return ad.AnnData(obs=obs, obsm={"X_good": good, "X_pca": good + np.outer(batches, 20 * np.eye(6)[5]).astype("f4")})


@pytest.fixture
def scib():
    return pytest.importorskip("scib_metrics")


def test_wrapped_metrics_equal_direct_calls(scib):
    adata = blobs()
    adata.obs.loc[(adata.obs["label"] == "c"), "batch"] = 0  # a label of one batch, and so the isolated one
    untouched = adata.copy()
    row = si.metrics.integration(adata, ["X_good"], **KEYS).loc["X_good"]

    X, batches, labels = adata.obsm["X_good"], adata.obs["batch"].to_numpy(), np.asarray(adata.obs["label"], str)
    distances, indices = NearestNeighbors(n_neighbors=90, algorithm="kd_tree").fit(X).kneighbors(X)
    graph = scib.nearest_neighbors.NeighborsResults(indices, distances.astype("f4"))
    direct = scib.nmi_ari_cluster_labels_leiden(graph.subset_neighbors(15), labels) | {
        "silhouette_label": scib.silhouette_label(X, labels),
        "clisi": scib.clisi_knn(graph, labels),
        "isolated_label_silhouette": scib.isolated_labels(X, labels, batches),
        "graph_connectivity": scib.graph_connectivity(graph.subset_neighbors(15), labels),
        "ilisi": scib.ilisi_knn(graph, batches),
        "pcr": scib.pcr_comparison(adata.obsm["X_pca"], X, batches, categorical=True),
        "silhouette_batch": scib.silhouette_batch(X, labels, batches),
    }
    assert row[list(direct)].to_dict() == pytest.approx(direct, abs=1e-4)
    # Its eigenvectors start from unseeded numbers.
    assert row["kbet"] == pytest.approx(scib.kbet_per_label(graph.subset_neighbors(50), batches, labels), abs=0.02)
    assert row["total"] == pytest.approx(0.6 * row.iloc[:6].mean() + 0.4 * row.iloc[6:11].mean())
    assert row["fraction_scored"] == 1
    pd.testing.assert_frame_equal(adata.obs, untouched.obs)
    assert (adata.obsm["X_pca"] == untouched.obsm["X_pca"]).all()
    assert not adata.uns


@pytest.mark.usefixtures("scib")
def test_shuffling_lowers_scores():
    adata = blobs()
    adata.obs["phase"] = adata.obsm["X_good"][:, 0]
    adata.obsm["X_shuffled"] = np.random.default_rng(0).permutation(adata.obsm["X_good"])
    names = ["nmi", "isolated_label_f1", "cell_cycle"]
    table = si.metrics.integration(adata, ["X_good", "X_shuffled"], cell_cycle_keys=["phase"], metrics=names, **KEYS)
    assert (table.loc["X_good", names] > table.loc["X_shuffled", names] + 0.4).all()


def test_own_metrics_on_small_cases():
    clusterings = [np.array([0, 0, 1, 1, 1]), np.zeros(5, int)]
    assert best_f1(np.array([0, 0, 0, 1, 1]), clusterings) == pytest.approx([4 / 5, 4 / 5])
    assert jaccard(np.array([[1, 2, 3], [1, 2, 3]]), np.array([[3, 2, 9], [4, 5, 6]])) == pytest.approx([0.5, 0])
    score, other = np.array([1.0, 1, -1, -1]), np.array([1.0, -1, 1, -1])
    before, after = np.column_stack([score, other]), np.column_stack([score, 2 * other])
    # The score explains 1/2 before and 1/5 after.
    assert cycle_conservation(before, after, score[:, None], np.zeros(4, int)) == pytest.approx(0.4)

    line = ad.AnnData(obs=pd.DataFrame({"batch": list("aabbabab")}, list("12345678")))
    line.obsm["X"] = np.array([0, 1, 10, 11, 20, 21, 30, 31.0])[:, None]
    # Half of the cells have a neighbour of their own batch, as chance would have it.
    assert si.metrics.alignment(line, "X", batch_key="batch", n_neighbors=1) == pytest.approx(1)


@pytest.mark.usefixtures("scib")
def test_one_batch_gives_nan_and_says_so():
    with pytest.warns(UserWarning, match="only one batch"):
        row = si.metrics.integration(blobs(n_batches=1), "X_good", **KEYS).iloc[0]
    assert row[["ilisi", "kbet", "pcr", "silhouette_batch", "batch", "total"]].isna().all()
    assert row["bio"] > 0.7


@pytest.mark.usefixtures("scib")
def test_identical_rows():
    adata = blobs()
    adata.obsm["X_point"], adata.obsm["X_three"] = np.ones((240, 6)), np.eye(6)[np.arange(240) % 3]
    names = ["nmi", "silhouette_label", "graph_connectivity", "ilisi"]
    with pytest.warns(UserWarning, match="one point"):
        table = si.metrics.integration(adata, ["X_point", "X_three"], metrics=names, **KEYS)
    assert table.loc["X_point", [*names, "total"]].isna().all()
    assert table.loc["X_three", ["nmi", "silhouette_label"]].tolist() == pytest.approx([1, 1])
    assert table.loc["X_three", "ilisi"] > 0.9


def test_a_failure_inside_kbet_is_not_a_zero(scib, monkeypatch):
    def fail(*_, **__):
        raise ValueError

    monkeypatch.setattr(scib.metrics._kbet, "diffusion_nn", fail)
    with pytest.warns(UserWarning, match="diffusion map"):
        assert np.isnan(si.metrics.integration(blobs(), "X_good", metrics="kbet", **KEYS)["kbet"]).all()
    assert not logging.getLogger(scib.kbet_per_label.__module__).filters


@pytest.mark.usefixtures("scib")
def test_missing_labels_are_left_out_and_a_sample_is_declared():
    adata, options = blobs(gap=2), {"metrics": ["graph_connectivity", "nmi"], **KEYS}
    expected = si.metrics.integration(adata[30:], "X_good", **options)
    adata.obs.iloc[:30, 1] = None
    with pytest.warns(UserWarning, match="30 cells have no label"):
        table = si.metrics.integration(adata, "X_good", **options)
    assert table["total"].equals(expected["total"])
    sampled = si.metrics.integration(blobs(), "X_good", max_cells=120, **options)
    assert (sampled["fraction_scored"].item(), sampled.attrs["n_cells_scored"]) == (0.5, 120)


def test_unknown_is_no_cell_type_but_may_be_a_cluster():
    adata = si.datasets.simulate_batches(600, n_types=3)
    si.tl.inmf(adata, "batch", n_comps=5)
    adata.obs["called"] = np.where(np.arange(600) % 10, adata.obs["cell_type"], "Unknown")
    with pytest.warns(UserWarning, match="60 cells have no label"):
        table = si.metrics.by_label(adata, "called")
    assert list(table.index) == ["type0", "type1", "type2"]
    assert si.metrics.mixing_by_cluster(adata, "called").loc["Unknown", "n_cells"] == 60
    adata.obs["called"] = "unknown"
    with pytest.raises(ValueError, match="has no labels"):
        si.metrics.by_label(adata, "called")


def test_the_sample_keeps_rare_labels_and_batch_shares():
    labels, batches = np.repeat([0, 1, 2], [50_000, 7, 300]), np.arange(50_307) % 4
    rows = stratified_sample(labels, batches, 1000, np.random.default_rng(0))
    assert 990 < len(np.unique(rows)) == len(rows) <= 1000
    assert np.bincount(labels[rows])[1] == 7
    assert np.bincount(labels[rows])[2] >= 100
    assert np.ptp(np.bincount(batches[rows])) <= 3
    assert np.bincount(labels[levelled_sample(labels, batches, 1000, np.random.default_rng(0))]).tolist() == [
        693,
        7,
        300,
    ]


@pytest.mark.usefixtures("scib")
def test_sampling_does_not_widen_the_neighbourhoods_of_lisi():
    adata, options = blobs(), {"metrics": ["ilisi", "clisi"], **KEYS}
    whole, sampled = (si.metrics.integration(adata, "X_good", max_cells=size, **options) for size in (None, 100))
    assert sampled["total"].item() == pytest.approx(whole["total"].item(), abs=1e-4)


def test_bad_requests(monkeypatch):
    adata = blobs()
    with pytest.raises(KeyError, match="X_good"):
        si.metrics.integration(adata, "X_god", **KEYS)
    with pytest.raises(ValueError, match="needs label_key"):
        si.metrics.integration(adata, "X_good", batch_key="batch", metrics=["nmi"])
    adata.obsm["X_pca"][3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        si.metrics.integration(adata, "X_pca", **KEYS)
    monkeypatch.setitem(sys.modules, "scib_metrics", None)
    with pytest.raises(ImportError, match="pip install scib-metrics"):
        si.metrics.integration(adata, "X_good", **KEYS)


def test_by_label_names_what_went_wrong():
    adata = blobs(1500, n_labels=5, n_batches=3, gap=10)
    assert si.metrics.by_label(adata, "label", use_rep="X_good", batch_key="batch").query("merged | unmixed").empty
    label, X = adata.obs["label"].to_numpy(), adata.obsm["X_good"]
    X[label == "a"] = adata.obsm["X_pca"][label == "a"]
    X[label == "b"] += 10 * (np.eye(6)[2] - np.eye(6)[1])
    report = si.metrics.by_label(adata, "label", use_rep="X_good", batch_key="batch")
    assert list(report.index[report["unmixed"]]) == ["a"]
    assert report.loc[report["merged"], "other"].to_dict() == {"b": "c", "c": "b"}
    # Types that were never apart have not been merged.
    assert not si.metrics.by_label(adata, "label", use_rep="X_good", unintegrated_key="X_good", batch_key="batch")[
        "merged"
    ].any()


def test_mixing_sees_two_camps_of_batches():
    adata = blobs(3000, n_labels=1, n_batches=20)
    adata.obsm["X_good"][1500:, 5] += 20
    adata.obs["camp"] = np.arange(3000) // 1500
    options = {"use_rep": "X_good", "batch_key": "batch"}
    assert si.metrics.mixing_by_cluster(adata, "label", **options)["mixing"].item() == pytest.approx(9 / 19, abs=0.01)
    camps = si.metrics.mixing_by_cluster(adata, "camp", **options)
    assert camps["evenness"].tolist() == pytest.approx([np.log(10) / np.log(20)] * 2)
    assert camps["mixing"].min() > 0.9


def test_label_free_scores_backed_and_in_memory(tmp_path):
    adata = si.datasets.simulate_batches(450, n_genes=300)
    adata.obsm["X_true"] = adata.obsm["true_usage"]
    adata.obsm["X_apart"] = adata.obsm["X_true"] + 9 * adata.obs["batch"].cat.codes.to_numpy()[:, None]
    adata.obsm["X_shuffled"] = np.random.default_rng(0).permutation(adata.obsm["X_true"])
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert si.metrics.alignment(backed, "X_true", batch_key="batch") > 0.9
    assert si.metrics.alignment(backed, "X_apart", batch_key="batch") == 0
    score = si.metrics.agreement(backed, "X_true", batch_key="batch")
    assert score == pytest.approx(si.metrics.agreement(adata, "X_true", batch_key="batch"))
    assert score > 3 * si.metrics.agreement(adata, "X_shuffled", batch_key="batch")


def test_a_fit_under_any_key_gives_the_defaults(counts):
    counts.obs["half"], counts.layers["counts"] = np.arange(counts.n_obs) % 2 == 0, counts.X
    counts.X = None
    plain = counts.copy()
    si.tl.inmf(plain, "batch", layer="counts", n_comps=5)
    si.tl.inmf(counts, "batch", layer="counts", n_comps=5, key_added="mine")
    assert si.metrics.alignment(counts) == si.metrics.alignment(plain)
    si.tl.inmf(counts, "half", layer="counts", n_comps=5)
    for score in (si.metrics.alignment, si.metrics.agreement):
        assert score(counts, key="mine") == score(counts, "X_mine") == score(plain) != score(counts)
    for report in (si.metrics.by_label, si.metrics.mixing_by_cluster):
        pd.testing.assert_frame_equal(report(counts, "cell_type", key="mine"), report(plain, "cell_type"))
    assert si.pl.composition(counts, "cell_type", key="mine", show=False).get_ylabel() == "batch (cells)"
    legend = si.pl.integration(counts, key="mine", layout="pca", show=False)[1].get_legend()
    assert len(legend.legend_handles) == 3
    plt.close("all")
    with pytest.raises(KeyError, match="'mine'"):
        si.metrics.alignment(counts, key="other")


def test_columns_of_tables_match_by_name():
    adata = blobs()
    adata.obsm["table"] = pd.DataFrame(adata.obsm["X_good"], adata.obs_names, list("uvwxyz"))
    parts = {"first": adata[:120].copy(), "second": adata[120:].copy()}
    parts["second"].obsm["table"] = parts["second"].obsm["table"].iloc[:, ::-1]
    assert si.metrics.alignment(parts, "table", batch_key="batch") == si.metrics.alignment(
        adata, "X_good", batch_key="batch"
    )
    parts["second"].obsm["table"].columns = list("abcdef")
    with pytest.raises(ValueError, match="matched by name"):
        si.metrics.alignment(parts, "table", batch_key="batch")
