import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import scintegrate as si


def peaks(n_cells, n_peaks=300):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.3, size=(5, n_peaks))[rng.integers(5, size=n_cells)] * rng.lognormal(-1, 0.5, (n_cells, 1))
    counts = rng.poisson(rates)
    counts[3], counts[:, 5] = 0, 0
    return counts


def dense_lsi(counts):
    tf = counts / counts.sum(axis=1, keepdims=True).clip(1)
    u, s, _ = np.linalg.svd(np.log1p(1e4 * tf * len(counts) / counts.sum(axis=0).clip(1)), full_matrices=False)
    return u * s


def assert_same_components(actual, expected):
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, atol=5e-3)


@pytest.mark.parametrize("n_cells", [80, 700])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_equals_dense_tfidf_and_svd(n_cells, storage):
    counts = peaks(n_cells)
    adata = ad.AnnData(storage(counts.astype(np.float32)))
    si.pp.lsi(adata, 6, drop_first=False)
    assert_same_components(adata.obsm["X_lsi"], dense_lsi(counts)[:, :6])
    assert (sparse.csr_array(adata.X).toarray() == counts).all()


@pytest.mark.parametrize("shape", [(2500, 500), (500, 2500)])
def test_the_iteration_finds_the_components_that_are_signal(shape):
    counts = peaks(*shape)
    si.pp.lsi(adata := ad.AnnData(sparse.csr_matrix(counts)), 10, drop_first=False)
    expected = dense_lsi(counts)
    assert_same_components(adata.obsm["X_lsi"][:, :5], expected[:, :5])
    np.testing.assert_allclose(adata.uns["lsi"]["singular_values"], np.linalg.norm(expected[:, :10], axis=0), rtol=5e-3)


def test_backed_masked_and_without_the_depth_component(tmp_path):
    counts, mask = peaks(600), np.arange(300) % 3 > 0
    ad.AnnData(sparse.csr_matrix(counts), var={"highly_variable": mask}).write_h5ad(tmp_path / "atac.h5ad")
    adata = ad.read_h5ad(tmp_path / "atac.h5ad", backed="r")
    si.pp.lsi(adata, 4)
    assert adata.uns["lsi"]["dropped_first"]
    assert_same_components(adata.obsm["X_lsi"], dense_lsi(counts[:, mask])[:, 1:5])
    assert not adata.varm["LSI"][~mask].any()


@pytest.mark.parametrize(("matrix", "message"), [(-np.eye(4), "negative"), (np.zeros((4, 4)), "no counts")])
def test_bad_counts(matrix, message):
    with pytest.raises(ValueError, match=message):
        si.pp.lsi(ad.AnnData(matrix))
