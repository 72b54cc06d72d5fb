import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scintegrate as si

N_TYPES, N_GENES = 4, 400


def mixtures(seed=0, n_cells=1500, programs_seed=0):
    """Four types and an activity in a fifth of all cells, each with 20 genes of its own."""
    profiles = np.random.default_rng(programs_seed).gamma(2, size=N_GENES) * np.ones((N_TYPES + 1, 1))
    own = np.random.default_rng(programs_seed).permutation(N_GENES)[:100].reshape(5, 20)
    np.put_along_axis(profiles, own, np.full(own.shape, 30), axis=1)
    profiles /= profiles.sum(axis=1, keepdims=True)
    rng = np.random.default_rng(seed)
    types, active = rng.integers(N_TYPES, size=n_cells), (rng.random(n_cells) < 0.2) * rng.uniform(0.3, 0.6, n_cells)
    usage = np.column_stack([np.eye(N_TYPES)[types] * (1 - active[:, None]), active])
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(600 * usage @ profiles).astype(np.float32)))
    adata.var_names = [f"g{i}" for i in range(N_GENES)]
    adata.obs["batch"], adata.obs["type"] = pd.Categorical(rng.integers(2, size=n_cells)), pd.Categorical(types)
    adata.obsm["truth"], adata.uns["own"] = usage, own
    return adata, pd.DataFrame(1e4 * profiles, list("abcdx"), adata.var_names)


@pytest.fixture(scope="module")
def fit():
    adata, truth = mixtures()
    hidden = np.isin(np.arange(N_GENES), adata.uns["own"][:, :5])
    si.tl.inmf(adata, "batch", n_comps=5, flavor="linear", mask_var=~hidden)
    si.tl.factor_markers(adata)
    order = np.corrcoef(adata.obsm["truth"].T, adata.obsm["inmf_H"].T)[:5, 5:].argmax(axis=1)
    return adata, truth, [f"factor_{place}" for place in order]


def test_genes_outside_the_fit_get_loadings(fit):
    adata, truth, names = fit
    sets, expression = si.get.factor_gene_sets(adata, 20), si.get.factors(adata, kind="expression")
    for name, own, profile in zip(names, adata.uns["own"], truth.to_numpy(), strict=True):
        assert set(sets[name]) == set(adata.var_names[own]) == set(si.get.factor_markers(adata, name)["gene"][:20])
        assert np.corrcoef(expression.loc[name], profile)[0, 1] > 0.97
    assert expression.sum(axis=1).tolist() == pytest.approx([1e4] * 5, rel=0.01)
    alone = si.tl.factor_loadings(adata, n_jobs=1, copy=True)
    assert si.get.factors(alone, kind="scores").equals(si.get.factors(adata, kind="scores"))
    si.tl.inmf(alone, "batch", n_comps=4)
    assert len(si.get.factor_gene_sets(alone)) == 4
    with pytest.raises(ValueError, match="stale"):
        si.get.factors(alone, kind="scores")


def test_a_batch_effect_is_no_loading(fit):
    adata = fit[0][np.flatnonzero((fit[0].obs["batch"] == 0) | (fit[0].obs["type"] != 0) | (np.arange(1500) < 150))]
    adata, gene = adata.copy(), np.setdiff1d(np.arange(N_GENES), adata.uns["own"])[0]
    counts = adata.X.toarray()
    counts[adata.obs["batch"] == 0, gene] += 10
    adata.layers["shifted"] = counts
    si.tl.factor_loadings(adata, layer="shifted")
    assert si.get.factors(adata, kind="scores").iloc[:, gene].abs().max() < 0.15


@pytest.mark.parametrize("label_key", [None, "type"])
def test_types_and_activities_are_told_apart(fit, label_key):
    adata = si.tl.factor_markers(fit[0], label_key=label_key, copy=True)
    assert si.get.factor_summary(adata).loc[fit[2], "kind"].tolist() == ["type"] * N_TYPES + ["activity"]


@pytest.mark.parametrize("kind", ["mitochondrial", "batch", "depth"])
def test_technical_factors_are_named_so(kind):
    adata, _ = mixtures()
    active = adata.obsm["truth"][:, -1]
    if kind == "mitochondrial":
        adata.var_names = np.where(np.isin(np.arange(N_GENES), adata.uns["own"][-1]), "mt-", "") + adata.var_names
    elif kind == "batch":
        adata = adata[(active == 0) | (adata.obs["batch"] == 1)].copy()
    else:
        adata.X = adata.X.multiply(1 + np.round(10 * active)[:, None]).tocsr()
    si.tl.inmf(adata, "batch", n_comps=5, flavor="linear")
    si.tl.factor_markers(adata, label_key="type")
    assert sorted(si.get.factor_summary(adata)["kind"]) == [kind] + ["type"] * N_TYPES


def test_names_show_top_genes_and_work_as_keys(fit):
    adata, _, names = fit
    name = si.get.factor_names(adata)[names[-1]]
    assert set(name.split(": ")[1].split(", ")) <= set(adata.var_names[adata.uns["own"][-1]])
    assert si.get.factor_markers(adata, name).equals(si.get.factor_markers(adata, names[-1]))
    assert si.get.usage(adata, named=True)[name].equals(si.get.usage(adata)[names[-1]])
    assert np.allclose(si.get.usage(adata, normalize=True).sum(axis=1), 1)


@pytest.mark.parametrize("form", ["expression", "scaled", "scores", "transposed file"])
def test_a_catalogue_is_scored_in_other_cells(fit, form, tmp_path):
    (adata, truth, names), query = fit, mixtures(seed=1, n_cells=500)[0]
    catalog = truth / adata.to_df().std() if form == "scaled" else truth
    if form == "scores":
        catalog = si.get.factors(adata, kind="scores").loc[names]
    if form == "transposed file":
        truth.T.to_csv(catalog := tmp_path / "spectra.txt", sep="\t")
    query = query[:, ::-1][:, 20:].copy()
    si.tl.score_programs(query, catalog)
    assert query.uns["programs"]["params"]["units"] == ("scaled" if form.startswith("s") else "expression")
    assert np.corrcoef(query.obsm["programs"].T, query.obsm["truth"].T)[:5, 5:].diagonal().min() > 0.9
    query.write_h5ad(tmp_path / "query.h5ad")
    backed = si.io.open(tmp_path / "query.h5ad")
    si.tl.score_programs(backed, catalog, key_added="again")
    assert np.array_equal(backed.obsm["again"], query.obsm["programs"])


def test_bad_catalogues_are_refused(fit):
    adata, truth = fit[0].copy(), fit[1]
    for catalog, message in [
        (truth.rename(columns=str.upper), "letter case"),
        (truth.mask(truth == truth.iloc[1, 3]), "'nan' in row 'b'"),
        (truth.rename(columns={"g3": ""}), "without a name"),
        (truth.rename(index={"a": "b"}), "repeats 'b'"),
        (truth.mul([0, 1, 1, 1, 1], axis=0), "'a' have no positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            si.tl.score_programs(adata, catalog)
    with pytest.raises(ValueError, match="holds a fit"):
        si.tl.score_programs(adata, truth, key_added="inmf")
    assert set(adata.obsm) == set(fit[0].obsm)
    with pytest.warns(UserWarning, match="lack the genes.*'x'"):
        si.tl.score_programs(adata[:, np.delete(np.arange(N_GENES), adata.uns["own"][-1])].copy(), truth)


def test_only_real_repeats_recur(fit):
    adata, truth, names = fit
    for own in (adata, si.get.model(adata)):
        table = si.tl.compare_programs(own, truth.drop("b")).loc[names]
        assert table["match"][table["recurs"]].tolist() == list("acdx")
    assert not si.tl.compare_programs(adata, mixtures(programs_seed=1)[1].T)["recurs"].any()


def test_pseudobulk_sums_counts_from_disk(fit, tmp_path):
    adata = fit[0].copy()
    adata.obs["label"] = adata.obs["type"].astype(object).mask(np.arange(1500) < 3, "rare").astype(str)
    adata.obs["label"] = adata.obs["label"].mask(adata.obs["type"] == 2).astype("category")
    adata.write_h5ad(tmp_path / "cells.h5ad")
    bulk = si.get.pseudobulk(si.io.open(tmp_path / "cells.h5ad"), ["batch", "label"])
    expected = adata.to_df().groupby([adata.obs["batch"], adata.obs["label"]], observed=True).sum()
    assert np.array_equal(bulk.X, expected.drop("rare", level=1))
    assert list(bulk.obs) == ["batch", "type", "label", "n_cells"]
    panel = {"whole": adata[:700].copy(), "panel": adata[700:, 50:].copy()}
    assert list(si.get.pseudobulk(panel, "type").var_names) == list(adata.var_names[50:])
    adata.X = adata.X.log1p()
    with pytest.raises(ValueError, match="whole counts"):
        si.get.pseudobulk(adata, "batch")
