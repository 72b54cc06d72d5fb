import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scintegrate as si

N_DONORS = 8


@pytest.fixture(scope="module")
def fit():
    adata = si.datasets.simulate_batches(2400, n_genes=200, n_batches=N_DONORS, n_types=3, batch_effect=0.3)
    si.tl.inmf(adata, "batch", n_comps=4)
    adata.obs["treated"] = np.random.default_rng(0).random(adata.n_obs) < 0.5
    adata.obs["sample"] = adata.obs["batch"].astype(str) + adata.obs["treated"].astype(str)
    return adata


@pytest.fixture
def adata(fit):
    yield fit[fit.obs.groupby("batch", observed=True).cumcount() > 0].copy()
    plt.close("all")


def set_usage(adata, values):
    """A subset of the cells passes for the fit's with any usage that is small enough."""
    adata.obsm["inmf_H"][:, 0] = values / 100


def first_factor(adata, keys="treated", **options):
    si.tl.factor_association(adata, keys, **options)
    table = si.get.factor_association(adata).query("factor == 'factor_0' and level != 'False'").copy()
    table[["effect", "ci_low", "ci_high"]] *= 100
    return table


def noise(adata):
    return 5 + np.random.default_rng(1).normal(size=adata.n_obs)


@pytest.mark.parametrize("shift", [1, 4, 10])
@pytest.mark.parametrize("design", [{"sample_key": "sample"}, {"sample_key": "sample", "pair_key": "batch"}, {}])
def test_the_effect_is_the_shift(adata, shift, design):
    set_usage(adata, noise(adata) + shift * adata.obs["treated"])
    row = first_factor(adata, **design).iloc[0]
    assert row["ci_low"] < row["effect"] < row["ci_high"] < row["ci_low"] + 0.5
    assert row["effect"] == pytest.approx(shift, abs=0.15)


def test_pairs_give_the_paired_t_test_and_more_power(adata):
    set_usage(adata, noise(adata) + 2 * adata.obs["batch"].cat.codes + 0.5 * adata.obs["treated"])
    means = (100 * si.get.usage(adata)["factor_0"]).groupby([adata.obs["treated"], adata.obs["batch"]], observed=True)
    after, before = means.mean()[True], means.mean()[False]
    row = first_factor(adata, sample_key="sample", pair_key="batch").iloc[0]
    assert row["pvalue"] == pytest.approx(stats.ttest_rel(after**0.5, before**0.5).pvalue, rel=0.01)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(stats.ttest_rel(after, before).confidence_interval(), 1e-3)
    assert row["significant"]
    assert first_factor(adata, sample_key="sample")["pvalue"].iloc[0] > 0.5

    adata.obs["lane"] = np.arange(adata.n_obs) % 3
    lanes = first_factor(adata, sample_key=["sample", "lane"], pair_key="batch").iloc[0]
    assert (lanes["n_samples"], lanes["pvalue"]) == (2 * N_DONORS, pytest.approx(row["pvalue"]))


def test_each_type_is_tested_alone(adata, tmp_path):
    types = adata.obs["cell_type"]
    set_usage(adata, noise(adata) + 3 * (adata.obs["treated"] & (types == "type1")))
    adata.obs["label"] = types.astype(object).mask(np.arange(adata.n_obs) < 3, "rare").mask(types == "type2")
    table = first_factor(adata, sample_key="sample", pair_key="batch", label_key="label").set_index("label")
    assert table["significant"].to_dict() == {"rare": False, "type0": False, "type1": True}
    assert table["effect"].tolist() == pytest.approx([np.nan, 0, 3], abs=0.3, nan_ok=True)
    assert si.pl.factor_association(adata, show=False).get_yticklabels()[2].get_text() == "treated: True in type1"
    adata.write_h5ad(tmp_path / "fit.h5ad")
    assert (
        si.get.factor_association(si.io.open(tmp_path / "fit.h5ad")).to_csv()
        == si.get.factor_association(adata).to_csv()
    )


@pytest.mark.parametrize("sample_key", ["sample", None])
def test_a_covariate_of_cells_is_held_fixed(adata, sample_key):
    adata.obs["depth"] = np.random.default_rng(2).random(adata.n_obs) * 3 + 2 * adata.obs["treated"]
    set_usage(adata, noise(adata) + adata.obs["depth"] + adata.obs["treated"])
    assert first_factor(adata, sample_key=sample_key)["effect"].item() == pytest.approx(3, abs=0.2)
    assert first_factor(adata, sample_key=sample_key, adjust_for="depth")["effect"].item() == pytest.approx(1, abs=0.2)


def test_impossible_designs_are_refused(adata):
    adata.obs["sex"] = adata.obs["batch"].cat.codes % 2 == 0
    adata.obs["age"] = pd.Series(np.arange(adata.n_obs), adata.obs_names).mask(adata.obs["treated"])
    for options, message in [
        ({"keys": "sex", "pair_key": "batch"}, "not paired"),
        ({"keys": "cell_type", "label_key": "cell_type"}, "own labels"),
        ({"keys": "treated", "adjust_for": "age"}, "missing values"),
    ]:
        with pytest.raises(ValueError, match=message):
            si.tl.factor_association(adata, **options)
    assert "inmf_association" not in adata.uns


def test_usage_plot_shows_the_samples_means(adata):
    ax = si.pl.factor_usage(adata, 1, "treated", pair_key="batch", label_key="cell_type", min_cells=1, show=False)
    groups = [adata.obs[name] for name in ("cell_type", "batch", "treated")]
    means = si.get.usage(adata)["factor_1"].groupby(groups, observed=True).mean()
    assert ax.collections[0].get_offsets()[:, 1].tolist() == pytest.approx(means.tolist(), rel=1e-4)
    assert len(ax.lines) == 3 * N_DONORS
    assert ax.get_title() == si.get.factor_names(adata)["factor_1"]
