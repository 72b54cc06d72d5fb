import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score

import scintegrate as si
from scintegrate._inmf.preprocess.modules import find_modules
from scintegrate._numerics.threads import SERIAL


@pytest.fixture(scope="module")
def planted():
    """Forty ordinary genes are thinned in all but 2% of the cells."""
    adata, rng = si.datasets.simulate_batches(1500, n_genes=1500, n_types=12), np.random.default_rng(0)
    counts, cells = adata.X.toarray(), np.arange(adata.n_obs) % 50 == 0
    variable = si.pp.select_genes(adata, "batch", n_top_genes=600, copy=True).var["highly_variable"]
    genes = np.flatnonzero((abs(counts.mean(axis=0) - 1) < 0.5) & ~variable)[:40]
    counts[np.ix_(~cells, genes)] = rng.binomial(counts[np.ix_(~cells, genes)].astype(int), 1 / 7)
    adata.X = sparse.csr_matrix(counts)
    return adata, cells, adata.var_names[genes]


def precision(adata, cells):
    return max(average_precision_score(cells, usage) for usage in adata.obsm["inmf_H"].T)


@pytest.mark.parametrize(
    "fit", [si.tl.inmf, lambda *args, **options: si.tl.consensus_inmf(*args, n_starts=2, **options)]
)
def test_a_rare_program_gets_its_genes_and_a_factor(planted, fit):
    adata, cells, genes = planted
    adata = fit(adata, "batch", n_comps=18, n_top_genes=300, copy=True)
    assert len(fitted := si.get.model(adata).genes) == 300
    assert genes.isin(fitted).sum() > len(genes) / 2  # dispersion selected none
    assert precision(adata, cells) > 0.9


def test_the_genes_depend_on_neither_seed_nor_threads(planted):
    adata = si.pp.select_genes(planted[0], "batch", n_top_genes=300, n_jobs=1, copy=True)
    si.tl.inmf(adata, "batch", n_comps=4, n_top_genes=300, n_jobs=3, rng=5)
    assert list(si.get.model(adata).genes) == list(adata.var_names[adata.var["highly_variable"]])


def test_marked_genes_are_kept(planted):
    adata, cells, genes = planted
    marks = adata.var_names.isin(genes) | (np.arange(adata.n_vars) < 500)
    adata = si.tl.inmf(adata, "batch", n_comps=15, mask_var=marks, copy=True)
    assert list(si.get.model(adata).genes) == list(adata.var_names[marks])
    assert precision(adata, cells) > 0.9


def test_noise_has_no_modules():
    rng = np.random.default_rng(0)
    rates = np.outer(rng.lognormal(0, 0.4, 1300), rng.lognormal(-1.5, 0.8, 1000)) * rng.gamma(2, 0.5, (1300, 1000))
    values = sparse.csr_matrix(np.log1p(rng.poisson(rates), dtype=np.float32))
    assert not find_modules(values, np.zeros(1300, int), np.arange(1000) < 300, SERIAL)


def test_the_linear_flavor_spends_no_factor_on_batches():
    adata = si.datasets.simulate_batches(1200, n_genes=400, n_batches=4, n_types=6, batch_effect=0.8)
    si.tl.inmf(adata, "batch", n_comps=6, flavor="linear")
    query = si.tl.project(adata, si.get.model(adata), batch_key="batch", copy=True)
    for each in (adata, query):
        usage = si.get.usage(each, normalize=True)
        assert np.corrcoef(adata.obsm["true_usage"].T, usage.T)[:6, 6:].max(axis=1).min() > 0.9
