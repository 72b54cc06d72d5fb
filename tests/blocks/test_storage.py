import errno
import hashlib
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import h5py
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from inmf_helpers import FLAVORS, embedding, fitted, with_matrix

import scintegrate as si
from scintegrate._blocks import columns, hdf5, reader, sources, store
from scintegrate._inmf.solve import solver

pytestmark = pytest.mark.usefixtures("small_chunks")
OPTIONS = {"n_top_genes": 120, "minibatch_size": 400}


def scrambled(matrix):
    """Each value split in two, with explicit zeros, in no order, and with pointers wider than the indices."""
    entries, rng = matrix.tocoo(), np.random.default_rng(0)
    rows, columns = np.tile(entries.row, 3), np.concatenate([entries.col, entries.col, rng.permutation(entries.col)])
    values = np.concatenate([entries.data - 1, entries.data * 0 + 1, entries.data * 0])
    order = np.lexsort((rng.random(len(rows)), rows))
    result = sp.csr_matrix((values[order], columns[order], 3 * matrix.indptr), matrix.shape)
    result.indptr = result.indptr.astype(np.int64)
    return result


def stored_zeros(matrix):
    full = sp.csr_matrix(matrix.toarray() + 1)
    full.data -= 1
    return full


def frozen(array):
    array.flags.writeable = False
    return array


IN_MEMORY = {
    "dense": lambda x: x.toarray(),
    "fortran float64": lambda x: np.asfortranarray(x.toarray(), float),
    "strided read-only": lambda x: frozen(np.repeat(x.toarray(), 2, axis=1))[:, ::2],
    "float16": lambda x: x.toarray().astype(np.float16),
    "uint16 array": lambda x: sp.csr_array(x, dtype=np.uint16),
    "int64 csc": lambda x: sp.csc_matrix(x, dtype=np.int64),
    "scrambled": scrambled,
    "stored zeros": stored_zeros,
}
FORMS = {"csr": lambda x: x, "csc": sp.csc_matrix, "dense": lambda x: x.toarray()}


@pytest.mark.parametrize("form", IN_MEMORY)
def test_every_array_type_gives_the_same_answer(counts, form):
    other = embedding(with_matrix(counts, IN_MEMORY[form](counts.X)), **OPTIONS)
    np.testing.assert_array_equal(other, embedding(counts, **OPTIONS))


@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("storage", ["backed", "gzip", "lzf", "zarr", "dask"])
def test_every_file_gives_the_same_answer_and_is_unchanged(counts, tmp_path, form, storage):
    path, stored = tmp_path / ("a.zarr" if storage == "zarr" else "a.h5ad"), with_matrix(counts, FORMS[form](counts.X))
    si.io.write(stored, path, compression=storage if storage in ("gzip", "lzf") else None)

    def checksum():
        return [hashlib.sha256(file.read_bytes()).digest() for file in sorted(tmp_path.rglob("*")) if file.is_file()]

    before = checksum()
    if storage == "dask":
        stored.X = ad.experimental.read_elem_lazy(
            h5py.File(path)["X"], chunks=(650, 70) if form == "csc" else (90, 300)
        )
    else:
        stored = ad.read_h5ad(path, backed="r") if storage == "backed" else si.io.open(path)
    np.testing.assert_array_equal(embedding(stored, **OPTIONS), embedding(counts, **OPTIONS))
    assert checksum() == before


def test_a_shuffled_file_in_scratch(counts, request):
    counts = counts[np.random.default_rng(0).permutation(650)].copy()
    expected = embedding(counts.copy(), **OPTIONS)
    request.getfixturevalue("no_cache")
    np.testing.assert_array_equal(embedding(counts, **OPTIONS), expected)


def test_shuffled_gzip_chunks(counts, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        matrix = file.create_dataset("X", data=counts.X.toarray(), chunks=(70, 90), compression="gzip", shuffle=True)
        np.testing.assert_array_equal(embedding(with_matrix(counts, matrix)), embedding(counts))


def test_threads_read_a_gzip_file_beside_h5py(tmp_path):
    values = np.random.default_rng(0).random((400, 60))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=values, chunks=(4, 6), compression="gzip")
    with h5py.File(tmp_path / "a.h5") as file, ThreadPoolExecutor(4) as executor:
        ours = hdf5.parallel_readable(file["X"])
        assert isinstance(ours, hdf5.DeflatedArray)
        for result in executor.map(lambda array: array[:], [ours, ours, ours, file["X"]] * 8):
            np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize("form", FORMS)
def test_chunks_and_threads_change_nothing(counts, monkeypatch, flavor, form):
    counts = counts[np.random.default_rng(0).permutation(650)].copy()
    expected = embedding(counts, flavor=flavor, n_jobs=1, **OPTIONS)
    monkeypatch.setattr(sources, "CHUNK_VALUES", 1500)
    for name, value in {"_BAND_BITS": 7, "_BAND_ROWS": 128, "_VALUES_OF_A_PART": 10}.items():
        monkeypatch.setattr(columns, name, value)
    np.testing.assert_array_equal(
        embedding(with_matrix(counts, FORMS[form](counts.X)), flavor=flavor, n_jobs=3, **OPTIONS), expected
    )


def test_a_file_is_never_read_whole(counts, tmp_path, monkeypatch):
    counts.write_h5ad(tmp_path / "a.h5ad")
    backed, sizes, read = ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(sources, "CHUNK_VALUES", 5000)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *args: (part := read(*args), sizes.append(part.size))[0])
    plain = hdf5.PlainArray.__getitem__
    monkeypatch.setattr(
        hdf5.PlainArray, "__getitem__", lambda *args: (part := plain(*args), sizes.append(part.size))[0]
    )
    fitted(backed)
    assert 0 < max(sizes) < counts.X.nnz / 5


def scratch_files(folder):
    descriptors = f"/proc/{os.getpid()}/fd"
    links = (os.path.realpath(entry.path) for entry in os.scandir(descriptors))
    return [link for link in links if link.startswith(str(folder))] + list(folder.iterdir())


@pytest.mark.skipif(not psutil.LINUX, reason="looks for the unnamed file in /proc")
@pytest.mark.usefixtures("no_cache")
@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
def test_the_scratch_file_goes_however_the_fit_ends(counts, tmp_path, monkeypatch, ending):
    seen, solve = [], solver.solve_shared

    def spy(*arguments):
        seen.extend(scratch_files(tmp_path))
        if ending is KeyboardInterrupt:
            # A process that was started in the background ignores the signal.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)
        elif ending:
            raise ending
        return solve(*arguments)

    monkeypatch.setattr(solver, "solve_shared", spy)
    if ending:
        with pytest.raises(ending):
            fitted(counts, scratch_dir=tmp_path)
        assert "inmf" not in counts.uns
    else:
        fitted(counts, scratch_dir=tmp_path)
    assert seen
    assert not scratch_files(tmp_path)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("scintegrate")]


@pytest.mark.skipif(not psutil.LINUX, reason="needs /dev/full")
@pytest.mark.usefixtures("no_cache")
def test_a_full_scratch_disk_is_named(counts, monkeypatch):
    monkeypatch.setattr(store.tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb"))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match="scratch_dir") as caught:
        fitted(counts)
    assert caught.value.errno == errno.ENOSPC
    assert "inmf" not in counts.uns


@pytest.mark.parametrize("case", ["h5ad", "zarr", "stack"])
def test_a_file_damaged_in_mid_run_is_noticed(counts, tmp_path, monkeypatch, case):
    path = tmp_path / ("a.zarr" if case == "zarr" else "a.h5ad")
    si.io.write(counts, path)
    adata, read, calls = si.io.open([path] if case == "stack" else path), sources._Compressed.arrays, []

    def damage(*arguments):
        calls.append(1)
        if len(calls) == 6 and case == "zarr":
            max((path / "X" / "data").rglob("0")).unlink()
        elif len(calls) == 6:
            os.truncate(path, path.stat().st_size // 4)
        return read(*arguments)

    monkeypatch.setattr(sources._Compressed, "arrays", damage)
    with pytest.raises(OSError, match="changed, cut short or replaced"):
        fitted(adata, n_jobs=1)


def test_a_memory_limit_reckons_with_how_dense_the_cells_are():
    names = {"batch": np.arange(4000) // 2000}
    sparse, full = (sp.random(4000, 2000, density, "csr", np.float32, rng=0).ceil() for density in (0.02, 0.5))
    assert embedding(ad.AnnData(sparse, names), memory_limit="80MiB").shape == (4000, 5)
    with pytest.raises(MemoryError, match="memory_limit allows"):
        fitted(ad.AnnData(full, names), memory_limit="80MiB")


def test_genes_of_a_large_input_are_chosen_on_a_sample_of_every_population(monkeypatch):
    monkeypatch.undo()
    adata = si.datasets.simulate_batches([9000, 3288, 100], n_genes=400, n_types=4, depth=400)
    adata = adata[np.lexsort((adata.obs["cell_type"], adata.obs["batch"]))].copy()
    best = si.pp.select_genes(adata, "batch", n_top_genes=40, copy=True).var["highly_variable"]
    monkeypatch.setattr(reader, "_SAMPLED_CELLS", 3000)
    monkeypatch.setattr(reader, "_SAMPLED_OF_A_BATCH", 500)
    seen, total = [], reader.total_moments
    monkeypatch.setattr(reader, "total_moments", lambda *arguments: seen.append(total(*arguments)) or seen[-1])
    si.pp.select_genes(adata, "batch", n_top_genes=100)
    assert seen[0].n_cells.tolist() == [2232, 744, 100]
    assert adata.var["highly_variable"][best].all()


def test_calls_from_threads(counts):
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(embedding, [counts.copy() for _ in range(3)]))
    np.testing.assert_array_equal(results, [embedding(counts)] * 3)


@pytest.mark.skipif(not psutil.LINUX, reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_calls_from_another_process(counts, monkeypatch, method):
    monkeypatch.undo()  # a spawned process would not have the small chunks
    expected = embedding(counts)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(embedding, [counts]).get(120), expected)
