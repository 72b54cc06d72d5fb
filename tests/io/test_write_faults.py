"""A write that fails anywhere leaves the old file, and one that returns leaves the whole new one."""

import asyncio
import errno
import gc
import signal
import sys
import threading
from contextlib import contextmanager

import anndata as ad
import h5py
import mudata as md
import numpy as np
import pytest
import zarr
from inmf_helpers import fitted

import scintegrate as si

resource = pytest.importorskip("resource")


@contextmanager
def disk_full_at(offset, *, lasting):
    """No file can grow beyond the offset. Unless that lasts, the first write that fails makes room."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(
        signal.SIGXFSZ, signal.SIG_IGN if lasting else lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, before)
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (offset, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def files_of(path):
    return {each: each.read_bytes() for each in [path, *path.rglob("*")] if each.is_file()}


def arrays_of(group):
    if isinstance(group, h5py.Group | zarr.Group):
        return {name: arrays_of(group[name]) for name in group}
    return group[()] if group.shape is not None else None


def content_of(path):
    return arrays_of(zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path))


@pytest.mark.parametrize("lasting", [True, False], ids=["lasting", "passing"])
@pytest.mark.parametrize("name", ["a.h5ad", "copied.h5ad", "a.h5mu", "a.zarr", "a.inmf.h5"])
def test_a_write_error_at_30_offsets(counts, tmp_path, monkeypatch, name, lasting):
    adata, save = fitted(counts), si.io.save_model if name.endswith(".h5") else si.io.write
    if name == "a.zarr":  # each array is a file, and takes milliseconds
        adata = ad.AnnData(adata.X, obsm={"X_inmf": adata.obsm["X_inmf"]})
    if name == "copied.h5ad":
        si.io.write(adata, tmp_path / "source.h5ad")
        adata = si.io.open(tmp_path / "source.h5ad")
    data = md.MuData({"rna": adata}) if name == "a.h5mu" else adata
    (folder := tmp_path / "out").mkdir()
    save(data, path := folder / name)
    new, size = content_of(path), max(map(len, files_of(path).values()))
    save(fitted(counts[:100].copy()) if name != "a.h5mu" else md.MuData({"old": counts[:9].copy()}), path)
    old, unreported, failures = files_of(path), [], 0
    monkeypatch.setattr(sys, "unraisablehook", unreported.append)
    for offset in np.linspace(0, size - 1, 30, dtype=int):
        try:
            with disk_full_at(offset, lasting=lasting):
                save(data, path)
        except OSError as error:
            failures += error.errno == errno.EFBIG
            assert files_of(path) == old
        else:
            np.testing.assert_equal(content_of(path), new)
            old = files_of(path)
        assert list(folder.iterdir()) == [path]
    gc.collect()
    assert failures >= 28
    assert not unreported


def test_zarr_writes_that_outlive_a_failed_one_leave_no_folder(counts, tmp_path, monkeypatch):
    """zarr stores the chunks of an array side by side."""
    store, chunks, done = zarr.storage.LocalStore.set, [], threading.Event()

    async def first_is_slow_and_second_fails(self, key, value):
        if key.startswith("obsm/wide/") and key[-1].isdigit():
            chunks.append(key)
            if len(chunks) == 2:
                raise OSError(errno.ENOSPC, "")
            if len(chunks) == 1:
                await asyncio.sleep(0.3)
                await store(self, key, value)
                return done.set()
        return await store(self, key, value)

    monkeypatch.setattr(zarr.storage.LocalStore, "set", first_is_slow_and_second_fails)
    monkeypatch.setattr(ad.settings, "zarr_write_format", 2)  # whose chunks are never gathered in shards
    with pytest.raises(OSError, match="No space"):
        si.io.write(ad.AnnData(counts.X, obsm={"wide": np.ones((counts.n_obs, 1000))}), tmp_path / "a.zarr")
    assert done.wait(30)
    assert not list(tmp_path.iterdir())
