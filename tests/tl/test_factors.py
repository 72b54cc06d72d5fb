import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import scintegrate as si
from scintegrate._numerics.statistics import regress

FLAVORS = ["anchored", "liger2"]
INDUCED = [f"gene{i}" for i in range(5)]
pytestmark = pytest.mark.filterwarnings("ignore:.*confounded with batch")


def treated_cells():
    """Six batches, of which three are treated: five genes go up in all their cells."""
    adata = si.datasets.simulate_batches(1800, n_genes=300, n_batches=6, n_types=4, batch_effect=0.1)
    treated = adata.obs["batch"].cat.codes.to_numpy() >= 3
    counts = adata.X.toarray()
    counts[treated, :5] += np.random.default_rng(0).poisson(30, (treated.sum(), 5))
    adata.X = sparse.csr_matrix(counts)
    adata.obs["condition"] = np.where(treated, "treated/$1$", "control")
    return adata


@pytest.fixture(scope="module", params=FLAVORS)
def fit(request):
    adata = treated_cells()
    si.tl.inmf(adata, "batch", n_comps=8, flavor=request.param)
    return adata


@pytest.fixture
def adata(fit):
    return fit.copy()


def specific(adata):
    return si.get.factor_markers(adata, kind="specific")


def factor_of(adata, cell_type):
    return si.get.usage(adata).corrwith(adata.obs["cell_type"] == cell_type).idxmax()


def test_markers_find_what_was_planted(adata):
    si.tl.factor_markers(adata, condition_key="condition")
    programs = adata.varm["true_programs"]
    for kind in range(4):
        factor = factor_of(adata, f"type{kind}")
        found = si.get.factor_markers(adata, factor, kind="specific").query("group != 'control'").head(5)
        assert set(found["gene"]) == set(INDUCED)
        assert found["pvalue"].max() < 0.01
        shared = adata.var_names.get_indexer(si.get.factor_markers(adata, factor)["gene"].head(5))
        assert (programs[shared] / np.median(programs[shared], axis=1, keepdims=True))[:, kind].min() > 2
    by_condition = si.get.factor_summary(adata)["specificity"]
    adata.obs["half"] = np.arange(adata.n_obs) % 2
    si.tl.factor_markers(adata, condition_key="half")
    assert (si.get.factor_summary(adata)["specificity"] < by_condition).all()


def test_variance_shares_add_up_to_the_fit(adata):
    si.tl.factor_markers(adata)
    model, H, codes = si.get.model(adata), adata.obsm["inmf_H"], adata.obs["batch"].cat.codes
    fits = [H[codes == batch] @ (model.W + V).T for batch, V in enumerate(model.V)]
    through_w = sum((fitted * (H[codes == batch] @ model.W.T)).sum() for batch, fitted in enumerate(fits))
    shares = si.get.factor_summary(adata)[["variance_shared", "variance_specific"]].sum() * model.energy.sum()
    assert [shares.iloc[0], shares.sum()] == pytest.approx([through_w, sum((f**2).sum() for f in fits)], rel=0.01)


def test_storage_logs_and_saving_change_nothing(adata, tmp_path):
    si.tl.factor_markers(adata, condition_key="condition")
    si.tl.factor_association(adata, ["cell_type", "condition"])
    expected, corrected = specific(adata), si.get.corrected(adata, INDUCED)
    adata.write_h5ad(tmp_path / "fit.h5ad")
    adata.write_zarr(tmp_path / "fit.zarr")
    backed = ad.read_h5ad(tmp_path / "fit.h5ad", backed="r")
    for saved in (backed, ad.read_zarr(tmp_path / "fit.zarr")):
        for getter in (specific, si.get.factor_summary, si.get.factor_association):
            assert getter(saved).to_csv() == getter(adata).to_csv()
    adata.X = sparse.csc_matrix(np.log1p(adata.X.toarray() / np.asarray(adata.X.sum(axis=1)) * 1e3))
    for other in (backed, adata):
        si.tl.factor_markers(other, condition_key="condition", n_jobs=1)
        assert specific(other)["log2_fold_change"].tolist() == pytest.approx(expected["log2_fold_change"], abs=1e-3)
        assert np.allclose(si.get.corrected(other, INDUCED), corrected, atol=1e-3)


def test_tables_of_an_earlier_fit_are_stale(adata):
    with pytest.raises(KeyError, match="factor_markers first"):
        specific(adata)
    si.tl.factor_markers(adata)
    si.tl.inmf(adata, "batch", n_comps=8, rng=1)
    with pytest.raises(ValueError, match="stale"):
        specific(adata)


def test_one_batch_has_shared_genes_only(adata, tmp_path):
    alone = adata[adata.obs["batch"] == "batch4"].copy()
    si.tl.factor_markers(alone)
    alone.write_h5ad(tmp_path / "alone.h5ad")
    assert specific(alone).empty
    assert si.get.factor_summary(alone)["specificity"].isna().all()
    assert si.get.factor_markers(alone)["factor"].nunique() == 8


@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize("joined", [False, True])
def test_an_unmeasured_gene_is_not_a_silent_one(flavor, joined):
    adata = si.datasets.simulate_batches(900, n_genes=300, n_types=3, batch_effect=0)
    kept, last = list(adata.var_names[60:]), (adata.obs["batch"] == "batch2").to_numpy()
    if joined:
        counts = adata.X.toarray()
        counts[last, :60] = 0
        data = ad.AnnData(counts, adata.obs, adata.var)
        si.tl.inmf(data, "batch", n_comps=8, flavor=flavor, measured={"batch2": kept})
    else:
        data = {"whole": adata[~last].copy(), "panel": adata[last, kept].copy()}
        si.tl.inmf(data, n_comps=8, flavor=flavor)
    si.tl.factor_markers(data, min_log2_fold_change=1)
    assert specific(data).empty
    assert si.get.factor_summary(data)["specificity"].max() < 0.1
    values = si.get.corrected(data, list(adata.var_names[:60]))
    assert values[last].to_numpy().mean() == pytest.approx(values[~last].to_numpy().mean(), rel=0.1)


def test_a_type_of_one_batch_is_private():
    adata = si.datasets.simulate_batches(900, n_genes=300, composition=[[1, 1, 0], [1, 1, 1]], batch_effect=0.1)
    si.tl.inmf(adata, "batch", n_comps=8)
    si.tl.factor_markers(adata)
    own = factor_of(adata, "type2")
    summary = si.get.factor_summary(adata)
    assert summary.loc[own, ["specificity", "top_group"]].tolist() == [1, "batch1"]
    assert summary.loc[[factor_of(adata, "type0"), factor_of(adata, "type1")], "specificity"].max() < 0.2
    assert si.get.factor_markers(adata, own).empty


def test_a_small_batch_does_not_make_factors_private(adata):
    rows = np.r_[:300, 300:325]
    pair = si.tl.factor_markers(adata[rows], copy=True)
    assert not (si.get.factor_summary(pair)["specificity"] == 1).any()


def test_regression_is_the_t_test():
    values, term = np.random.default_rng(0).normal(size=(8, 5)), np.repeat([1.0, 0], 4)
    assert regress(values, term, np.ones((8, 1))).pvalue == pytest.approx(
        stats.ttest_ind(values[:4], values[4:]).pvalue
    )
    assert regress(values, np.ones(8), np.zeros((8, 1))).pvalue == pytest.approx(stats.ttest_1samp(values, 0).pvalue)


def test_association_with_types_and_quantities(adata):
    adata.obs["share"] = adata.obsm["true_usage"][:, 0]
    adata.obs["noise"] = np.random.default_rng(0).normal(size=adata.n_obs)
    si.tl.factor_association(adata, ["cell_type", "share", "noise"])
    table = si.get.factor_association(adata)
    found = table.query("significant and effect > 0.5")
    assert found.query("covariate == 'cell_type'")["level"].nunique() == 4
    assert found.query("covariate == 'share'").set_index("factor")["effect"].idxmax() == factor_of(adata, "type0")
    assert not table.query("covariate == 'noise'")["significant"].any()


@pytest.mark.filterwarnings("error:.*confounded")
def test_a_kept_condition_is_not_called_confounded():
    adata = si.datasets.simulate_conditions(800, n_genes=200)
    si.tl.inmf(adata, ["donor", "sample"], keep="condition", n_comps=8)
    si.tl.factor_association(adata, "condition", sample_key="sample")
    assert not si.get.factor_association(adata)["confounded"].any()


@pytest.fixture
def few_odd_cells():
    adata = si.datasets.simulate_batches(1500, n_genes=200, n_types=3, batch_effect=0.1)
    counts = adata.X.toarray()
    counts[::400, :40] += 150
    adata.X = counts
    return adata


def test_a_factor_of_a_few_odd_cells_is_no_type(few_odd_cells):
    si.tl.inmf(few_odd_cells, "batch", flavor="liger2", n_comps=4, mask_var=np.ones(200, bool))
    si.tl.factor_markers(few_odd_cells)
    assert sorted(si.get.factor_summary(few_odd_cells)["kind"]) == ["outliers", "type", "type", "type"]


def test_a_few_odd_cells_take_no_linear_factor(few_odd_cells):
    si.tl.inmf(few_odd_cells, "batch", flavor="linear", n_comps=4)
    squares = few_odd_cells.obsm["inmf_H"] ** 2
    assert (squares[::400].sum(axis=0) / squares.sum(axis=0)).max() < 0.5


def test_cells_are_not_replicates(adata):
    with pytest.warns(UserWarning, match="confounded"):
        si.tl.factor_association(adata, "condition")
    assert si.get.factor_association(adata)[["confounded", "between_samples"]].all(axis=None)
    two = adata[adata.obs["batch"].isin(["batch0", "batch5"])].copy()
    with pytest.warns(UserWarning, match="too few samples"):
        si.tl.factor_association(two, "condition")
    assert si.get.factor_association(two)["pvalue"].isna().all()

    adata.obs["lane"] = np.arange(adata.n_obs) % 2 == 0
    si.tl.factor_association(adata, "lane", sample_key=["batch", "lane"], adjust_for="batch")
    assert not si.get.factor_association(adata)["confounded"].any()


def test_corrected_keeps_types_and_drops_batches():
    adata = si.datasets.simulate_batches(900, n_genes=300, batch_effect=0.7)
    si.tl.inmf(adata, "batch")
    genes = list(adata.var_names[np.argsort(-adata.varm["true_programs"].std(axis=1))[:20]])
    values = si.get.corrected(adata, genes)
    observed = np.log1p(adata.to_df().div(adata.to_df().sum(axis=1), axis=0)[genes] * 1e4)

    def means(table, column):
        return table.groupby(adata.obs[column], observed=True).mean()

    assert means(values, "batch").std().mean() < means(observed, "batch").std().mean() / 5
    assert np.abs(means(values, "cell_type") - means(observed, "cell_type")).max(axis=None) < 0.3
    with pytest.raises(KeyError, match="Did you mean"):
        si.get.corrected(adata, "gene1x")


def test_named_tables(adata):
    model = si.get.model(adata)
    assert (si.get.factors(adata, "batch1").loc["factor_2"] == (model.W + model.V[1])[:, 2]).all()
    assert si.get.usage(adata).index.equals(adata.obs_names)
    network = si.get.factor_network(adata, 7)
    assert si.get.factor_gene_sets(adata, 7)["factor_1"] == network.query("source == 'factor_1'")["target"].tolist()
    assert len(network) == 56


@pytest.fixture(scope="module", params=FLAVORS)
def kang(request, real_data):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")
    si.tl.inmf(adata, "batch", flavor=request.param)
    return adata


def test_interferon_is_specific_and_lineages_are_shared(kang):
    si.tl.factor_markers(kang)
    shared = si.get.factor_markers(kang).groupby("factor", observed=True).head(20)
    for markers in ({"MS4A1", "CD79A"}, {"GNLY", "NKG7"}):
        counts = shared[shared["gene"].isin(markers)]["factor"].value_counts()
        assert counts.max() == 2
        found = si.get.factor_markers(kang, counts.idxmax(), kind="specific")
        assert {"ISG15", "IFIT1", "IFI6"} <= set(found.query("group == 'stim'")["gene"].head(20))
        assert not markers & set(found.query("log2_fold_change > 1.5")["gene"])
    assert not specific(kang).query("group == 'ctrl'")["gene"].isin(["ISG15", "IFIT1", "IFI6"]).any()


def test_false_discoveries_with_permuted_conditions(kang):
    rng, samples = np.random.default_rng(0), pd.Categorical(kang.obs["sample"]).codes
    fakes = {f"fake{i}": rng.permutation(np.arange(16) < 8)[samples] for i in range(200)}
    kang.obs = pd.concat([kang.obs, pd.DataFrame(fakes, kang.obs_names)], axis=1)
    si.tl.factor_association(kang, [*fakes, "batch"], sample_key="sample")
    discovered = si.get.factor_association(kang).groupby("covariate", observed=True)["significant"].any()
    # A scale for each batch evens out the usages, so only the anchored flavor is sure to follow the real condition.
    assert discovered.pop("batch") or si.get.model(kang).flavor == "liger2"
    assert discovered.mean() <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 200)
