"""What must hold for any input."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from inmf_helpers import FLAVORS, embedding, fitted, own_share, with_matrix

import scintegrate as si
from scintegrate._annotated.model import model_entry
from scintegrate._blocks import sources

pytestmark = pytest.mark.filterwarnings("ignore")
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)
seeds, flavors = st.integers(0, 2**32), st.sampled_from(FLAVORS)
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


@st.composite
def experiments(draw):
    """Small counts of any density and size, with empty cells and genes, in interleaved batches of any name."""
    rng = np.random.default_rng(draw(seeds))
    shape = draw(st.integers(1, 120)), draw(st.integers(3, 40))
    counts = rng.geometric(draw(st.sampled_from([0.9, 0.1, 1e-4])), shape) * (rng.random(shape) < draw(st.floats(0, 1)))
    batches = rng.choice(np.array(draw(st.lists(names, min_size=1, max_size=5, unique=True)), object), shape[0])
    counts[np.unique(batches, return_index=True)[1], :3] += 1  # a batch without counts is refused
    return ad.AnnData(sp.csr_matrix(counts, dtype=np.float32), {"batch": pd.Categorical(batches)})


@quick
@given(experiments(), flavors, st.sampled_from(["csr", "csc", "dense"]), st.integers(1, 500), st.integers(2, 4))
def test_storage_chunks_and_threads_change_nothing(adata, flavor, form, chunk, threads):
    expected = embedding(adata, n_comps=3, flavor=flavor, n_jobs=1)
    other = with_matrix(adata, adata.X.toarray() if form == "dense" else adata.X.asformat(form))
    with tempfile.TemporaryDirectory() as folder, patch.object(sources, "CHUNK_VALUES", chunk):
        other.write_h5ad(path := Path(folder, "a.h5ad"), compression="gzip" if chunk % 2 else None)
        np.testing.assert_array_equal(embedding(si.io.open(path), n_comps=3, flavor=flavor, n_jobs=threads), expected)


@settings(quick, max_examples=60)
@given(experiments(), flavors, st.sampled_from([0, 5, 1e6]), st.sampled_from([None, "batch"]))
def test_results_are_finite(adata, flavor, lam, assay_key):
    model = si.get.model(fitted(adata, n_comps=None, flavor=flavor, lam=lam, assay_key=assay_key))
    query = si.tl.project(adata, model, batch_key="batch", copy=True)
    for factor in (model.W, model.V, adata.obsm["inmf_H"], query.obsm["inmf_H"]):
        assert np.isfinite(factor).all()
        assert (factor >= 0).all()
    assert np.isfinite([adata.obsm["X_inmf"], query.obsm["X_inmf"]]).all()


@settings(quick, max_examples=6)
@given(seeds, flavors)
def test_shuffling_cells_changes_no_more_than_a_new_seed(seed, flavor):
    adata = si.datasets.simulate_batches(600, n_genes=300, n_types=4, rng=seed)
    order = np.random.default_rng(seed).permutation(600)
    explained = [si.get.model(fitted(adata, n_comps=10, flavor=flavor, rng=rng)).explained for rng in range(3)]
    shuffled = fitted(adata[order].copy(), n_comps=10, flavor=flavor)
    assert si.get.model(shuffled).explained == pytest.approx(np.mean(explained), rel=2e-3, abs=3 * np.ptp(explained))
    for key in ("cell_type", "batch"):
        first, second = (own_share(each.obsm["X_inmf"], each.obs[key]) for each in (adata, shuffled))
        assert first == pytest.approx(second, abs=0.1)


@quick
@given(st.integers(1, 80), st.integers(1, 80), st.integers(1, 4), st.booleans(), seeds)
def test_a_matching_respects_its_capacities(n_first, n_second, capacity, allow_unmatched, seed):
    mdata = si.datasets.simulate_modalities((n_first, n_second), rng=seed)
    si.tl.synmatch(mdata, capacity=capacity, allow_unmatched=allow_unmatched)
    pairs, (larger, smaller) = si.get.pairs(mdata), ("rna", "atac")[:: 1 if n_first >= n_second else -1]
    assert pairs[larger].is_unique
    assert (pairs[smaller].value_counts() <= capacity).all()
    assert allow_unmatched or len(pairs) == min(max(n_first, n_second), capacity * min(n_first, n_second))
    assert pairs["confidence"].between(0, 1).all()


@settings(quick, max_examples=8)
@given(experiments(), flavors, st.sampled_from([".h5ad", ".zarr"]))
def test_saving_a_fit_is_lossless(adata, flavor, suffix):
    entry = model_entry(si.get.model(fitted(adata, n_comps=3, flavor=flavor)))
    with tempfile.TemporaryDirectory() as folder:
        si.io.write(adata, Path(folder, f"a{suffix}"))
        si.io.save_model(adata, Path(folder, "a.inmf.h5"))
        again = si.io.open(Path(folder, f"a{suffix}"))
        np.testing.assert_equal(model_entry(si.io.load_model(Path(folder, "a.inmf.h5"))), entry)
        np.testing.assert_equal(model_entry(si.get.model(again)), entry)
        np.testing.assert_array_equal(again.X.to_memory().toarray(), adata.X.toarray())
        np.testing.assert_array_equal(si.get.usage(again), adata.obsm["inmf_H"])


@settings(quick, max_examples=4)
@given(st.integers(2, 60), st.integers(2, 60), seeds)
def test_saving_a_matching_is_lossless(n_first, n_second, seed):
    si.tl.synmatch(mdata := si.datasets.simulate_modalities((n_first, n_second), rng=seed))
    with tempfile.TemporaryDirectory() as folder:
        si.io.write(mdata, Path(folder, "a.h5mu"))
        again = md.read_h5mu(Path(folder, "a.h5mu"))
    np.testing.assert_array_equal(si.get.pairs(again), si.get.pairs(mdata))
    np.testing.assert_array_equal(si.get.matching(again).toarray(), si.get.matching(mdata).toarray())
