"""Specific genes compare cells of the same population."""

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import scintegrate as si
from scintegrate._inmf.analysis.markers import compare_groups, pseudobulk

FEW, MANY = [8, 4, 1, 1, 0], [2, 1, 4, 8, 3]
both_flavors = pytest.mark.parametrize("flavor", ["anchored", "liger2"])


def specific(adata, **options):
    si.tl.factor_markers(adata, **options)
    return si.get.factor_markers(adata, kind="specific")


@both_flavors
@pytest.mark.parametrize("composition", [[FEW, MANY], [[1, 1, 1, 0], [1, 1, 0, 1]], [[1, 0, 0], [1, 1, 1]]])
def test_composition_alone_gives_none(flavor, composition):
    adata = si.datasets.simulate_batches(1500, n_genes=300, composition=composition, batch_effect=0)
    si.tl.inmf(adata, "batch", n_comps=10, flavor=flavor)
    assert specific(adata).empty
    assert specific(adata, label_key="cell_type").empty


@both_flavors
@pytest.mark.parametrize("batch_key", ["batch", "donor"])
def test_a_response_of_one_type_is_found_beside_a_change_of_composition(flavor, batch_key):
    adata = si.datasets.simulate_batches(2400, n_genes=300, composition=[FEW] * 4 + [MANY] * 4, batch_effect=0.05)
    codes, counts = adata.obs["batch"].cat.codes.to_numpy(), adata.X.toarray()
    adata.obs["treated"], adata.obs["donor"] = codes >= 4, (codes % 4).astype(str)
    responding = (codes >= 4) & (adata.obs["cell_type"] == "type0").to_numpy()
    levels = counts[responding].mean(axis=0)
    genes = np.flatnonzero((levels > 2) & (levels < 6))[:8]
    counts[np.ix_(responding, genes)] += np.random.default_rng(0).poisson(2 * levels[genes], (responding.sum(), 8))
    adata.X = sparse.csr_matrix(counts)
    si.tl.inmf(adata, batch_key, n_comps=10, flavor=flavor)
    found = specific(adata, condition_key="treated", sample_key="batch").query("qvalue < 0.05")
    assert set(found["gene"]) == set(adata.var_names[genes])
    assert set(found["group"]) == {"True"}
    own = found[found["factor"] == si.get.usage(adata).corrwith(adata.obs["cell_type"] == "type0").idxmax()]
    assert len(own) == 8
    assert own["log2_fold_change"].mean() == pytest.approx(np.log2(3), abs=0.25)


def test_pvalues_hold_their_rate_where_mixtures_and_sample_sizes_differ():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 6)
    n_cells = rng.poisson(np.where(groups, [[10], [15], [5]], [[200], [30], [80]]))
    levels = rng.lognormal(0, 1.5, (3, 1, 5000)) * rng.lognormal(0, 0.2, (12, 5000))
    sums = rng.poisson(levels * n_cells[..., None]).astype("f4")
    bulk = pseudobulk(n_cells, sums, sums.sum(axis=1), np.ones((12, 5000), bool), groups)
    pvalues = compare_groups(bulk, n_cells).pvalue[0]
    assert 0.03 < (pvalues < 0.05).mean() < 0.06
    assert (pvalues < 0.001).mean() < 0.0025


def test_labels_say_which_cells_are_alike(counts):
    si.tl.inmf(counts, "batch", n_comps=5)
    assert len(specific(counts, label_key="cell_type"))
    assert specific(counts, label_key="batch").empty


def test_interferon_raises_no_control_gene(real_data):
    adata = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")
    si.tl.inmf(adata, "sample")
    found = specific(adata, condition_key="batch", sample_key="sample")
    found = found[found["factor"] == si.get.factors(adata)["MX1"].idxmax()]
    assert {"ISG15", "MX1", "IFIT1"} <= set(found.query("group == 'stim' and qvalue < 0.05")["gene"])
    assert not {"CD14", "S100A8", "SOD2"} & set(found.query("group == 'ctrl'")["gene"])
