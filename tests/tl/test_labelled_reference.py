from dataclasses import replace

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from inmf_helpers import FLAVORS, dense, fitted, with_matrix

import scintegrate as si

LABELS, CONFIDENCE = "cell_type_transferred", "cell_type_transferred_confidence"


@pytest.fixture(scope="module")
def atlas():
    return si.datasets.simulate_batches(2000, n_genes=500, n_batches=4, n_types=5, batch_effect=0.3)


@pytest.fixture(scope="module")
def reference(atlas):
    """Two batches that lack type2, with each type as an island of the layout."""
    reference = atlas[:1000][atlas.obs["cell_type"][:1000] != "type2"].copy()
    codes = atlas.obs["cell_type"].cat.codes[reference.obs_names].to_numpy()
    reference.obsm["X_umap"] = np.c_[10 * codes, codes * 0] + np.random.default_rng(0).uniform(-1, 1, (len(codes), 2))
    reference.obs["even"] = codes % 2 == 0
    return fitted(reference, n_comps=10)


@pytest.fixture(scope="module")
def model(reference):
    return si.get.model(reference, labels=["cell_type", "even"], basis="umap")


@pytest.fixture
def query(atlas):
    return atlas[1000:].copy()


def expected(query):
    return query.obs["cell_type"].astype(str).replace("type2", "unknown")


def share_right(query, name=LABELS):
    return (query.obs[name].astype(str) == expected(query)).mean()


def test_one_file_labels_and_lays_out(model, query, tmp_path):
    si.io.save_model(model, path := tmp_path / "reference.inmf.h5")
    query.obsm["X_umap"] = own = np.ones((query.n_obs, 2))
    si.tl.project(query, path)
    known, codes = (query.obs["cell_type"] != "type2").to_numpy(), query.obs["cell_type"].cat.codes.to_numpy()
    assert share_right(query) > 0.98
    assert (query.obs["even_transferred"][known] == (codes % 2 == 0)[known]).mean() > 0.98
    assert query.obs[CONFIDENCE][~known].max() < 0.8 < query.obs[CONFIDENCE][known].median()
    assert (np.abs(query.obsm["X_umap"][:, 0] - 10 * codes)[known] <= 1).mean() > 0.98
    query.obsm["X_umap"] = 2 * own
    si.tl.project(query, path)
    np.testing.assert_array_equal(query.obsm["X_umap_before"], own)
    np.testing.assert_array_equal(query.obsm["X_umap_before_2"], 2 * own)


@pytest.mark.parametrize("flavor", FLAVORS)
def test_every_route_gives_the_same_labels(reference, query, flavor, tmp_path):
    reference = fitted(reference.copy(), n_comps=10, flavor=flavor)
    si.io.save_model(model := si.get.model(reference, labels="cell_type"), path := tmp_path / "reference.inmf.h5")
    si.tl.project(query, model)
    for source in (model, str(path), reference):
        si.tl.transfer(query, "cell_type", source=source, key_added="again")
        assert list(query.obs["again"]) == list(query.obs[LABELS])
        np.testing.assert_allclose(query.obs["again_confidence"], query.obs[CONFIDENCE], atol=1e-3)
    assert share_right(query) > 0.98


def test_the_file_holds_no_cell(reference, tmp_path):
    """A label of two cells only votes. Its mean would be nearly their expression."""
    reference = reference.copy()
    reference.obs["rare"] = np.where(np.arange(reference.n_obs) < 2, "pair", reference.obs["cell_type"].astype(str))
    si.io.save_model(model := si.get.model(reference, labels="rare"), path := tmp_path / "reference.inmf.h5")
    (labels,), texts = model.reference.labels, set()
    assert list(labels.names[labels.evidence.learned]) == ["type0", "type1", "type3", "type4"]

    def visit(_, item):
        if isinstance(item, h5py.Dataset):
            assert not {reference.n_obs, reference.n_vars} <= set(item.shape)
            texts.update(np.ravel(item.asstr()[()]) if h5py.check_string_dtype(item.dtype) else [])

    with h5py.File(path) as file:
        file.visititems(visit)
    assert "pair" in texts
    assert not texts & set(reference.obs_names)
    reference.obs["name"] = reference.obs_names
    with pytest.raises(ValueError, match="looks like a cell id"):
        si.get.model(reference, labels="name")


@pytest.mark.parametrize("kept", [["type2"], ["type3"], ["type2", "type3"]])
def test_a_verdict_does_not_depend_on_company(model, query, kept):
    assert share_right(si.tl.project(query[query.obs["cell_type"].isin(kept)], model, copy=True)) > 0.97


@pytest.mark.parametrize("n_cells", [1, 12])
def test_a_few_cells_are_labelled(model, query, n_cells):
    assert share_right(si.tl.project(query[query.obs["cell_type"] != "type2"][:n_cells], model, copy=True)) == 1


def test_the_table_names_the_genes_of_the_missing_type(atlas, model, query, tmp_path):
    si.tl.project(query, model)
    si.io.write(query, tmp_path / "query.h5ad")
    table = si.get.unknown(si.io.open(tmp_path / "query.h5ad"), "cell_type")
    assert table["n_cells"].sum() == (query.obs[LABELS] == "unknown").sum()
    first = table.loc["unknown 1"]
    assert first["n_cells"] > 0.9 * (query.obs["cell_type"] == "type2").sum()
    means = atlas.to_df().groupby(atlas.obs["cell_type"], observed=True).mean()
    folds = means.loc["type2"] / means.loc[first["nearest"]]
    assert folds[first["higher"].split(", ")].min() > 2
    assert folds[first["lower"].split(", ")].max() < 0.5
    assert si.get.unknown(query[query.obs[LABELS] != "unknown"]).empty
    crosses = si.pl.mapping(query, show=False)[1].collections[-1]
    assert len(crosses.get_offsets()) == table["n_cells"].sum()


@pytest.mark.filterwarnings("ignore:The data have")
def test_batches_may_lack_different_genes(model, query):
    parts = {"even": query[:500, ::2].copy(), "odd": query[500:, 1::2].copy()}
    si.tl.project(parts, model)
    for part in parts.values():
        assert share_right(part[part.obs["cell_type"] != "type2"]) > 0.97


def test_a_large_query_is_judged_on_a_sample(model, query, tmp_path):
    large = ad.concat([query] * 17, index_unique="-")
    large.write_h5ad(tmp_path / "large.h5ad")
    si.tl.project(backed := si.io.open(tmp_path / "large.h5ad"), model, n_jobs=2)
    si.tl.project(large, model, n_jobs=1)
    assert share_right(backed) > 0.98
    np.testing.assert_array_equal(backed.obs[CONFIDENCE], large.obs[CONFIDENCE])


def test_extending_carries_labels_and_layout(model, query):
    first, second = query[:500].copy(), query[500:].copy()
    si.tl.extend(first, model, batch_key="batch")
    si.tl.project(second, si.get.model(first))
    assert min(share_right(first), share_right(second)) > 0.97
    assert "X_umap" in first.obsm
    assert "X_umap" in second.obsm


def test_logged_counts_are_recovered_and_lost_ones_are_named(reference, query):
    reference = reference.copy()
    si.tl.project(query, reference)
    si.tl.transfer(query, "cell_type", source=reference, key_added="from_counts")
    for adata in (reference, query):
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    si.tl.transfer(query, "cell_type", source=reference)
    np.testing.assert_allclose(query.obs[CONFIDENCE], query.obs["from_counts_confidence"], atol=0.01)
    reference.X = None
    with pytest.warns(UserWarning, match="embedding alone.*source's counts are gone"):
        si.tl.transfer(query, "cell_type", source=reference)
    new = query.obs["cell_type"] == "type2"
    assert share_right(query[~new]) > 0.97
    assert query.obs[CONFIDENCE][new].median() < 0.8 < query.obs[CONFIDENCE][~new].median()


def test_confidence_is_a_probability():
    """Shallow cells, in which many labels are wrong, after a joint fit."""
    adata = si.datasets.simulate_batches(4500, n_genes=300, n_types=6, depth=25)
    si.tl.transfer(fitted(adata, n_comps=8), "cell_type", source=["batch0", "batch1"])
    obs = adata.obs[adata.obs[LABELS].notna() & (adata.obs[LABELS] != "unknown")]
    right = obs[LABELS].astype(str) == obs["cell_type"].astype(str)
    assert len(obs) > 1400
    assert 0.5 < right.mean() < 0.95
    halves = (
        pd.DataFrame({"right": right, "said": obs[CONFIDENCE]})
        .groupby(pd.qcut(obs[CONFIDENCE], 2), observed=True)
        .mean()
    )
    np.testing.assert_allclose(halves["right"], halves["said"], atol=0.1)


def test_an_obvious_batch_column_is_used(model, query):
    query.obs = query.obs.rename(columns={"batch": "Sample"})
    found, stated, one = (si.tl.project(query, model, batch_key=key, copy=True) for key in (None, "Sample", []))
    np.testing.assert_array_equal(found.obsm["X_inmf"], stated.obsm["X_inmf"])
    assert one.obs["inmf_batch"].nunique() == 1


def test_empty_cells_and_a_single_label(reference, query):
    reference = reference.copy()
    reference.obs["only"] = pd.Categorical(np.where(reference.obs["cell_type"] == "type0", "type0", None))
    query = with_matrix(query, dense(query.X) * (np.arange(query.n_obs) > 0)[:, None])
    with pytest.warns(UserWarning, match="single label"):
        si.tl.project(query, si.get.model(reference, labels="only"))
    assert query.obs["only_transferred_confidence"].max() <= 0.5
    called, same = query.obs["only_transferred"].iloc[1:], query.obs["cell_type"].iloc[1:] == "type0"
    assert query.obs["only_transferred"].iloc[0] == "unknown"
    assert (called[same] == "type0").mean() > 0.95


def test_what_cannot_be_done_is_refused(reference, model, query):
    with pytest.raises(ValueError, match="no embedding from this model"):
        si.tl.transfer(query, "cell_type", source=model)
    with pytest.raises(KeyError, match="no labels from a reference"):
        si.get.unknown(query)
    with pytest.raises(ValueError, match="holds no labels"):
        si.tl.transfer(query, "cell_type", source=si.get.model(reference))
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        si.tl.transfer(query, "celltype", source=model)
    with pytest.raises(TypeError, match="holds floats"):
        si.get.model(reference, labels="inmf_total")


def test_real_types_that_the_reference_lacks(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "baron_pancreas.h5ad")
    adata = adata[adata.obs["species"] == "human"]
    own, alpha = adata.obs["batch"] == "human3", adata.obs["cell_type"] == "alpha"
    model = si.get.model(fitted(adata[~own & ~alpha].copy(), n_comps=None), labels="cell_type")
    whole, alone = (si.tl.project(adata[cells], model, copy=True) for cells in (own, own & alpha))
    assert (
        whole.obs[LABELS].astype(str) == whole.obs["cell_type"].astype(str).replace("alpha", "unknown")
    ).mean() > 0.9
    assert (alone.obs[LABELS] == "unknown").mean() > 0.9
    assert "GCG" in si.get.unknown(alone)["higher"].iloc[0].split(", ")


def test_another_species_is_a_batch_and_no_new_type(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "baron_pancreas.h5ad")[::2]
    adata = adata[:, adata.var.filter(regex="^in_").all(axis=1).to_numpy()]
    humans, mice = (adata[adata.obs["species"] == species].copy() for species in ("human", "mouse"))
    si.tl.project(mice, si.get.model(fitted(humans, n_comps=10), labels="cell_type"), batch_key=[])
    assert (mice.obs[LABELS].astype(str) == mice.obs["cell_type"].astype(str)).mean() > 0.85


def test_shallow_cells_do_not_fall_into_one_label(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "pbmc_protocols.h5ad")
    adata = adata[adata.obs["cell_type"] != "unknown", adata.var.filter(regex="^in_").all(axis=1).to_numpy()]
    reference, query = (adata[adata.obs["batch"] == name].copy() for name in ("10x_5prime", "10x_3prime_v1"))
    query.X.data = np.random.default_rng(0).binomial(query.X.data.astype(int), 0.05).astype(np.float32)
    si.tl.project(query, si.get.model(fitted(reference, n_comps=10), labels="cell_type"))
    assert (query.obs[LABELS].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.75


def test_the_picture_agrees_with_the_labels_where_the_embedding_does_not(model, query):
    reference = model.reference
    misleading = replace(reference, embedding=np.random.default_rng(0).permutation(reference.embedding))
    si.tl.project(query, replace(model, reference=misleading))
    known = query[query.obs["cell_type"] != "type2"]
    assert (np.round(known.obsm["X_umap"][:, 0] / 10) == known.obs["cell_type"].astype(str).str[-1].astype(int)).all()
