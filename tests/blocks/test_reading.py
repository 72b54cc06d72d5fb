"""The quick ways to read give the values that the plain ones do."""

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from scintegrate._blocks import columns, sources
from scintegrate._blocks.chosen import map_rows, read_rows
from scintegrate._blocks.chunks import measure_chunk, plan_chunks
from scintegrate._blocks.hdf5 import PlainArray, parallel_readable
from scintegrate._blocks.rows import joined
from scintegrate._blocks.store import Store
from scintegrate._blocks.transform import Transform
from scintegrate._numerics.threads import SERIAL, thread_pool
from scintegrate._numerics.tiles import TiledMatrix

VALUES = np.arange(1000)
SLICES = [slice(None), slice(0, 0), slice(63, 65), slice(100, 777), slice(990, 2000)]


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<u2", "bool"])
@pytest.mark.parametrize("chunks", [None, (64,)])
def test_a_plain_vector_is_read_from_its_bytes(tmp_path, dtype, chunks):
    with h5py.File(tmp_path / "a.h5", "w", rdcc_nbytes=0) as file:
        arrays = [file.create_dataset(name, (1000,), dtype, chunks=chunks) for name in "ab"]
        for start in (600, 0, 300, 900):  # so that the two arrays' chunks interleave, and lie out of order
            for array, values in zip(arrays, (VALUES % 7, VALUES), strict=True):
                array[start : start + 300] = values[start : start + 300].astype(dtype)
    array = parallel_readable(h5py.File(tmp_path / "a.h5")["a"])
    assert isinstance(array, PlainArray)
    for part in SLICES:
        np.testing.assert_array_equal(array[part], (VALUES % 7).astype(dtype)[part])


@pytest.mark.parametrize("case", ["unwritten", "a missing chunk", "writable", "user block", "checksum", "external"])
def test_vectors_whose_bytes_are_not_their_values(tmp_path, case):
    options = {
        "a missing chunk": {"chunks": (64,)},
        "checksum": {"fletcher32": True},
        "external": {"external": [(str(tmp_path / "raw"), 0, 8000)]},
    }.get(case, {})
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512 * (case == "user block")) as file:
        array = file.create_dataset("a", (1000,), int, fillvalue=5, **options)
        if case != "unwritten":
            array[:500] = VALUES[:500]
    stored = h5py.File(tmp_path / "a.h5", "r+" if case == "writable" else "r")["a"]
    array = parallel_readable(stored)
    if case == "writable":
        stored[3] = 77
    np.testing.assert_array_equal(array[:1000], stored[:1000])


@pytest.mark.parametrize("rows", [[], [0], [3, 4, 60, 300, 301, 4095, 4096, 4999]])
def test_chosen_rows(monkeypatch, rows):
    monkeypatch.setattr(sources, "CHUNK_VALUES", 50)
    matrix, rows = sp.random(5000, 20, 0.2, "csr", np.float32, rng=0), np.array(rows, np.intp)
    source = sources.row_source(matrix)
    with thread_pool(2) as pool:
        for parts in (list(read_rows(source, rows)), list(map_rows(lambda *part: part, source, rows, pool))):
            assert [cell for cells, _ in parts for cell in cells] == rows.tolist()
            assert all((part.to_scipy(20) != matrix[cells]).nnz == 0 for cells, part in parts)


def test_each_batch_of_a_shuffled_file_gives_its_own_share():
    batches, shares = np.arange(4096, dtype=np.int32) % 3, np.array([1, 0.25, 0])
    matrix = sp.csr_matrix(np.eye(3, dtype=np.float32)[batches])
    plain = Transform(np.zeros(3), np.zeros(3, bool))
    moments = measure_chunk(plain, shares, sources.row_source(matrix), plan_chunks(batches)[0])
    assert moments.batches.tolist() == [0, 1]
    assert moments.n_cells.tolist() == [1366, 341]
    np.testing.assert_array_equal(moments.sums_and_squares[..., 0], [[1366, 0, 0], [0, 341, 0]])


@pytest.mark.parametrize("odd", [0.5, 70_000])
def test_columns_keep_what_16_bits_cannot_hold(odd):
    matrix = sp.csc_matrix(([1, odd, 3], ([0, 4500, 4500], [1, 2, 69_999])), (5000, 70_000), np.float32)
    with Store(0) as store:
        rows = joined(list(columns.ColumnSource(sources._Compressed(matrix), store, SERIAL).read(0, 5000)))
    assert (rows.to_scipy(70_000) != matrix).nnz == 0


def test_products_with_tiles():
    matrix, rng = sp.random(300, 9000, 0.01, "csr", np.float32, rng=0), np.random.default_rng(0)
    right, left = rng.random((9000, 50)), rng.random((300, 7))
    with thread_pool(2) as pool:
        tiled = TiledMatrix([matrix[:1], matrix[1:200], matrix[200:]], pool)
        np.testing.assert_allclose(tiled.times(right), matrix @ right, rtol=1e-5)
        np.testing.assert_allclose(tiled.transposed_times(left), matrix.T @ left, rtol=1e-5)
