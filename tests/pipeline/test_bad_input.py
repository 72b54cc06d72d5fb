import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
from inmf_helpers import dense, embedding, fitted, with_matrix

import scintegrate as si


def refused(adata, error, message, batch_key="batch", **options):
    before = list(adata.obsm), list(adata.varm), list(adata.uns), list(adata.obs), list(adata.var)
    with pytest.raises(error, match=message):
        si.tl.inmf(adata, batch_key, **options)
    assert before == (list(adata.obsm), list(adata.varm), list(adata.uns), list(adata.obs), list(adata.var))


def shares(counts, total):
    values = dense(counts.X)
    return total * values / values.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize(("value", "name"), [(-1, "negative"), (np.nan, "NaN"), (np.inf, "infinite")])
def test_bad_values_are_located_even_in_unused_genes(counts, form, value, name):
    values = dense(counts.X)
    values[640, 299] = value
    refused(
        with_matrix(counts, form(values)),
        ValueError,
        f"{name} values, first in row 640, column 299",
        mask_var=np.arange(300) < 50,
    )


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize(("index", "dtype"), [(650, np.int32), (-1, np.int32), (2**32 + 1, np.int64)])
def test_indices_out_of_range(counts, form, index, dtype):
    counts.X = form(counts.X)
    counts.X.indices = counts.X.indices.astype(dtype)
    counts.X.indices[-1] = index
    refused(counts, ValueError, f"index {index} is out of range")


def test_corrupt_pointers(counts):
    counts.X.indptr[100] = 10**9
    refused(counts, ValueError, "indptr")


def test_batch_faults(counts):
    refused(counts, KeyError, "Did you mean 'batch'", "bacth")
    refused(counts, ValueError, "Pass batch_key", None)
    counts.obs["id"] = counts.obs_names
    refused(counts, ValueError, "cell id", "id")
    counts.obs.loc["cell7", "batch"] = np.nan
    refused(counts, ValueError, "missing batch labels.*cell7")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_comps": 301}, ValueError, "more factors than the 300 genes"),
        ({"n_comps": 0}, ValueError, "n_comps"),
        ({"lam": -1}, ValueError, "lam"),
        ({"lam": {"nope": 1}}, KeyError, "nope"),
        ({"flavor": "x"}, ValueError, "liger2"),
        ({"layer": "counts"}, KeyError, "layers"),
        ({"values": "log"}, ValueError, "normalized"),
        ({"mask_var": np.zeros(300, bool)}, ValueError, "marks no gene"),
        ({"mask_var": ["gene1", "nope"]}, KeyError, "nope"),
        ({"memory_limit": "1MB"}, MemoryError, "memory_limit allows"),
        ({"memory_limit": "lots"}, ValueError, "2GB"),
        ({"scratch_dir": "no/such/folder"}, NotADirectoryError, "scratch_dir"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"key_added": "a/b"}, ValueError, "key_added"),
        ({"assay_key": "cell_type"}, ValueError, "one assay for each batch"),
    ],
)
def test_bad_arguments(counts, options, error, message):
    refused(counts, error, message, **options)


def test_no_counts_at_all(counts):
    refused(with_matrix(counts, np.zeros(counts.shape)), ValueError, "no counts")
    refused(counts[:0].copy(), ValueError, "empty")


@pytest.mark.parametrize("opener", [lambda path: ad.read_h5ad(path, backed="r"), si.io.open])
def test_backed_views_and_copies(counts, tmp_path, opener):
    counts.write_h5ad(tmp_path / "a.h5ad")
    backed = opener(tmp_path / "a.h5ad")
    refused(backed[:100], ValueError, "view of a backed.*to_memory")
    refused(backed, ValueError, "cannot be copied", copy=True)


LOGGED = {
    "per 10,000": lambda counts: np.log1p(shares(counts, 1e4)),
    "base 2": lambda counts: np.log2(1 + shares(counts, 1e6)),
    "base 10, float16": lambda counts: np.log10(1 + shares(counts, 1e4)).astype(np.float16),
    "of the counts": lambda counts: np.log1p(dense(counts.X)),
    "TPM": lambda counts: np.log1p(shares(with_matrix(counts, dense(counts.X) / np.linspace(1, 9, 300)), 1e6)),
    "one batch of three": lambda counts: np.vstack([dense(counts.X)[:500], np.log1p(shares(counts, 1e4))[500:]]),
}


@pytest.mark.parametrize("case", LOGGED)
def test_logged_values_are_refused(counts, case):
    adata = with_matrix(counts, LOGGED[case](counts))
    adata.layers["umis"] = counts.X
    refused(adata, ValueError, "log-normalised.*layer=.*'umis'.*values='normalized'")


def test_logged_values_can_be_declared_or_bypassed(counts):
    expected = embedding(counts.copy())
    adata = with_matrix(counts, np.log1p(shares(counts, 1e4)))
    adata.layers["umis"] = counts.X
    np.testing.assert_array_equal(embedding(adata, layer="umis"), expected)
    np.testing.assert_allclose(embedding(adata, values="normalized"), expected, atol=0.02)
    adata.raw = counts
    subset = adata[:, 100:].copy()
    np.testing.assert_array_equal(embedding(subset, layer="raw"), expected)
    np.testing.assert_array_equal(subset.varm["inmf_W"], si.get.model(subset).W[100:])


@pytest.mark.parametrize("depth", [40, 2000])
@pytest.mark.parametrize("case", ["ambient removed", "shared reads", "rescaled"])
def test_fractional_counts_are_counts(case, depth):
    adata, rng = si.datasets.simulate_batches(200, n_genes=300, depth=depth), np.random.default_rng(0)
    values = dense(adata.X)
    adata.X = {
        "ambient removed": (values - rng.random(300) * 0.2).clip(0),
        "shared reads": values * rng.choice([1, 0.5, 1 / 3], values.shape),
        "rescaled": values * rng.uniform(0.5, 1, (200, 1)),
    }[case]
    assert np.isfinite(embedding(adata)).all()


def test_results_notice_when_they_are_stale(counts):
    first, second = fitted(counts.copy()), fitted(counts.copy(), rng=1, n_top_genes=100)
    si.tl.align(first[::-2].copy())
    with pytest.raises(ValueError, match="stale"):
        si.tl.align(ad.concat([first[:300], second[300:]], uns_merge="first"))
    with pytest.raises(KeyError, match="Concatenating"):
        si.get.model(ad.concat([first[:300], first[300:]]))
    first.obs["batch"] = first.obs["batch"].cat.rename_categories({"batch0": "new"})
    with pytest.raises(ValueError, match=r"stale.*'new'"):
        si.tl.align(first)
