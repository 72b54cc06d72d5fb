"""Requests that cannot fit are refused at once, and the package runs where it cannot write."""

import subprocess
import sys

import anndata as ad
import h5py
import pytest
from inmf_helpers import fitted

import scintegrate as si
from scintegrate._numerics.jit import kernel

REQUESTS = {
    "neighbours": lambda adata: si.tl.transfer(adata, "cell_type", source="batch0", n_neighbors=10**9),
    "neighbours of a score": lambda adata: si.metrics.alignment(adata, n_neighbors=10**9),
    "candidates": lambda adata: si.tl.suggest_k(adata, "batch", candidates=range(2, 10**12)),
    "starts": lambda adata: si.tl.consensus_inmf(adata, "batch", n_starts=10**6),
    "components": lambda adata: si.pp.lsi(adata, 10**6),
}


@pytest.mark.parametrize("case", REQUESTS)
def test_an_absurd_number_is_refused_with_the_limit(counts, case):
    with pytest.raises(ValueError, match=r"above the limit of (1,000|200)\."):
        REQUESTS[case](fitted(counts))


@pytest.mark.parametrize("simulate", [si.datasets.simulate_batches, si.datasets.simulate_modalities])
def test_an_absurd_simulation_is_refused(simulate):
    with pytest.raises(MemoryError, match=r"this machine has.*Lower n_cells"):
        simulate(10**12)


@pytest.mark.parametrize("shape", [(10**12, 300), (650, 10**12)])
def test_a_header_with_an_impossible_shape(counts, tmp_path, shape):
    counts.write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X"].attrs["shape"] = shape
    with pytest.raises(ValueError, match="1000000000000"):
        si.io.open(path)
    with pytest.raises(ValueError, match=r"claims the shape.*650 cells and 300 genes"):
        fitted(ad.read_h5ad(path, backed="r"))


@pytest.mark.parametrize(
    ("key", "error", "message"), [("X/indptr", ValueError, "corrupt"), ("obs/batch/codes", MemoryError, "machine has")]
)
def test_an_array_that_claims_an_impossible_length(counts, tmp_path, key, error, message):
    counts.write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        del file[key]
        file.create_dataset(key, (10**14,), "i4", chunks=(1000,))
    with pytest.raises(error, match=message):
        fitted(si.io.open(path))


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda adata: si.tl.inmf("cells.h5ad", "batch"), "si.io.open"),
        (lambda adata: si.tl.inmf([adata, adata.copy()]), "mapping"),
        (lambda adata: si.tl.inmf({"a": adata, "b": adata}), "twice"),
        (lambda adata: si.get.model("model.h5"), "si.io.load_model"),
    ],
)
def test_the_wrong_kind_of_input_names_the_right_one(counts, call, hint):
    with pytest.raises((TypeError, ValueError), match=hint):
        call(counts)


def test_a_kernel_compiles_where_no_cache_can_be_written():
    names = {}
    exec("def double(x): return 2 * x", names)  # without a file, numba finds no place for a cache
    assert kernel(names["double"])(21) == 42


def test_help_imports_no_numerical_library():
    code = "import sys; from scintegrate.cli import build_parser; build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "scintegrate.cli" in loaded
    assert not {"numpy", "pandas", "anndata", "numba"} & set(loaded)
