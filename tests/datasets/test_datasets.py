import hashlib
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest

import scintegrate as si
from scintegrate.datasets import _real


def pin(monkeypatch, path):
    """Take this file for the real one."""
    monkeypatch.setitem(_real._FILES, path.name, (".", hashlib.sha256(path.read_bytes()).hexdigest()))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Point the loaders at a port of ours that takes no connections."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(_real, "_HOST", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def served(offline, tmp_path, monkeypatch):
    """A folder on a loopback server, with a small SNARE-seq."""
    (folder := tmp_path / "served").mkdir()
    np.save(folder / "SNARE_rna.npy", np.arange(20.0).reshape(10, 2))
    np.save(folder / "SNARE_atac.npy", np.arange(30.0).reshape(10, 3))
    pd.DataFrame({"CellType": list("aaaaabbbbb")}).to_csv(folder / "SNAREseq_metadata.txt", sep="\t")
    for path in folder.iterdir():
        pin(monkeypatch, path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(_real, "_HOST", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


def test_files_are_downloaded_once_and_shuffled_with_their_truth(served, tmp_path, monkeypatch):
    monkeypatch.setenv("SCINTEGRATE_CACHE", str(tmp_path / "cache"))
    si.datasets.snare_celllines()
    shutil.rmtree(served)
    rna, atac = si.datasets.snare_celllines().mod.values()
    np.testing.assert_array_equal(rna.X[:, 0], 2 * rna.obs["pair_id"])
    np.testing.assert_array_equal(atac.X[:, 0], 3 * atac.obs["pair_id"])
    np.testing.assert_array_equal(atac.obs["cell_type"] == "b", atac.obs["pair_id"] >= 5)
    assert list(rna.obs["pair_id"]) != list(atac.obs["pair_id"])


def test_a_changed_file_is_refused_and_not_kept(served, tmp_path):
    np.save(served / "SNARE_rna.npy", np.zeros((10, 2)))
    with pytest.raises(ValueError, match="SHA256"):
        si.datasets.snare_celllines(cache_dir=tmp_path / "cache")
    assert not (tmp_path / "cache" / "SNARE_rna.npy").exists()


def test_offline_says_what_to_copy_where(tmp_path):
    with pytest.raises(OSError, match=r"Cannot download http.*pbmc_ctrl\.h5ad into .*offline"):
        si.datasets.kang_ifnb(cache_dir=tmp_path)


def test_snare_from_a_filled_cache(real_data):
    loaded = si.datasets.snare_celllines(cache_dir=real_data / "downloads")
    for name, expected in md.read_h5mu(real_data / "matching" / "snare_celllines.h5mu").mod.items():
        first, second = (each[np.argsort(each.obs["pair_id"].to_numpy())] for each in (loaded[name], expected))
        np.testing.assert_allclose(first.X, second.obsm["X_rep"], rtol=1e-6)
        assert list(first.obs["cell_type"]) == list(second.obs["cell_type"])


def test_kang_is_joined_with_its_cell_types_and_donors(real_data, tmp_path, monkeypatch):
    expected = ad.read_h5ad(real_data / "batches" / "kang_ifnb.h5ad")[:, :50]
    shutil.copytree(real_data / "downloads", cache := tmp_path / "cache", copy_function=shutil.copyfile)
    cache.chmod(0o700)
    for batch in ("ctrl", "stim"):  # the two files of counts are not among the test data
        own = expected[expected.obs["batch"] == batch]
        ad.AnnData(own.X.astype(np.float32), own.obs[[]], own.var).write_h5ad(cache / f"pbmc_{batch}.h5ad")
        pin(monkeypatch, cache / f"pbmc_{batch}.h5ad")
    adata = si.datasets.kang_ifnb(cache_dir=cache)
    assert (adata.X != expected.X).nnz == 0
    assert adata.obs.astype(str).to_dict("index") == expected.obs.astype(str).to_dict("index")
