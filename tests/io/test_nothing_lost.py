"""Writing keeps all that a file held, and an open object never reads another file's values."""

import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import anndata as ad
import h5py
import mudata as md
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from inmf_helpers import dense, embedding, fitted

import scintegrate as si
from scintegrate._blocks import stack
from scintegrate.cli import main

formats = pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
layers = pytest.mark.parametrize("layer", ["counts", "raw"])


def read(path):
    return ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)


def matrices(adata):
    return [dense(each) for each in (adata.X, adata.layers["counts"], adata.raw.X)]


@pytest.fixture
def scaled(counts):
    adata = counts[:, :250].copy()
    adata.layers["counts"] = adata.X.copy()
    adata.X = np.log1p(dense(adata.X)) - 0.1
    adata.raw = counts
    return adata


@pytest.mark.parametrize(("suffix", "layer"), [(".h5ad", "counts"), (".h5ad", "raw"), (".zarr", "counts")])
def test_a_layer_that_was_loaded_goes_back_to_its_place(scaled, tmp_path, suffix, layer):
    si.io.write(scaled, path := tmp_path / f"a{suffix}")
    loaded = fitted(si.io.open(path, layer=layer).to_memory())
    si.io.write(loaded, path)
    np.testing.assert_equal(matrices(saved := read(path)), matrices(scaled))
    assert set(saved.uns) == {*scaled.uns, "inmf"}
    assert saved.uns["inmf"]["params"]["layer"] == layer
    doubled = loaded.copy()
    doubled.X = doubled.X * 2
    for changed in (doubled, loaded[:100].copy(), loaded[:, ::-1].copy()):
        with pytest.raises(ValueError, match="own X would be lost"):
            si.io.write(changed, path)
    si.io.write(doubled, other := tmp_path / "b.h5ad")
    np.testing.assert_array_equal(dense(read(other).X), dense(doubled.X))


@layers
@pytest.mark.parametrize("n_inputs", [1, 2])
def test_the_command_stores_the_layer_that_it_fitted(scaled, tmp_path, layer, n_inputs):
    paths = [tmp_path / f"{i}.h5ad" for i in range(n_inputs)]
    for rows, path in zip(np.array_split(np.arange(650), n_inputs), paths, strict=True):
        si.io.write(scaled[rows].copy(), path)
    out = tmp_path / "out.h5ad"
    assert main(["integrate", *map(str, paths), "-b", "batch", "-k", "5", "--layer", layer, "-o", str(out)]) == 0
    np.testing.assert_equal(matrices(read(out)), matrices(scaled))
    genes = list(scaled.var_names[:5])
    expected = si.get.corrected(fitted(scaled, layer=layer), genes)
    for saved in (read(out), si.io.open(out), si.io.open(out, layer=layer)):
        np.testing.assert_allclose(si.get.corrected(saved, genes), expected, atol=1e-3)


def test_an_earlier_result_keeps_its_own_layer(counts, tmp_path):
    counts.layers["other"] = counts.X * 2
    si.io.write(fitted(counts), path := tmp_path / "a.h5ad")
    si.io.write(fitted(si.io.open(path, layer="other"), key_added="second"), path)
    saved = read(path).uns
    assert saved["inmf"]["params"] == counts.uns["inmf"]["params"]
    assert saved["second"]["params"]["layer"] == "other"


@pytest.mark.parametrize(
    ("name", "loaded"), [("a.h5ad", False), ("a.h5ad", True), ("a.zarr", False), ("a.h5mu", True), ("m.zarr", True)]
)
@pytest.mark.filterwarnings("ignore:Object at")
def test_members_that_anndata_does_not_know_are_kept(scaled, tmp_path, name, loaded):
    path, is_mudata = tmp_path / name, name in ("a.h5mu", "m.zarr")
    si.io.write(data := md.MuData({"rna": scaled}) if is_mudata else scaled, path)
    places = ["extra", "mod/rna/extra", "mod/rna/raw/extra"] if is_mudata else ["extra", "raw/extra"]
    root = zarr.open_group(path, use_consolidated=False) if path.is_dir() else h5py.File(path, "r+")
    root.attrs["origin"] = "lab"
    for place in places:
        root[place] = np.arange(5)
    if path.is_dir():
        (path / "README").write_text("notes")
    else:
        root["link"] = h5py.SoftLink("/nowhere")
        root.close()
    si.io.write(data if loaded else si.io.open(path), path)
    root = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    assert [root[place][:].tolist() for place in places] == [[0, 1, 2, 3, 4]] * len(places)
    assert root.attrs["origin"] == "lab"
    assert (path / "README").read_text() == "notes" if path.is_dir() else "link" in list(root)


def test_a_backed_file_that_is_open_for_writing_keeps_unknown_members(counts, tmp_path):
    si.io.write(counts, path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["extra"] = np.arange(5)
    si.io.write(ad.read_h5ad(path, backed="r+"), path)
    assert "extra" in h5py.File(path)


@pytest.mark.parametrize("most_loaded", [0, 1 << 20])
def test_joined_files_stored_by_column(counts, tmp_path, monkeypatch, most_loaded):
    monkeypatch.setattr(stack, "_MOST_LOADED_VALUES", most_loaded)
    counts.X = counts.X.tocsc()
    si.io.write(counts, path := tmp_path / "a.h5ad")
    np.testing.assert_array_equal(dense(si.io.open([path]).X[100:300]), dense(counts.X[100:300]))


def test_other_cells_do_not_inherit_unknown_members(counts, tmp_path):
    si.io.write(counts[:10].copy(), path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["extra"] = np.arange(10)
    si.io.write(counts[10:].copy(), path)
    assert "extra" not in h5py.File(path)


@pytest.mark.parametrize("suffix", [".h5mu", ".zarr"])
def test_mudata_is_saved_as_mudata_saves_it(scaled, counts, tmp_path, suffix):
    mdata = md.MuData({"z": scaled, "a": counts[:50, 260:].copy()})
    mdata.obsm["joint"], mdata.uns["note"] = np.ones((650, 2)), "kept"
    ours, theirs = tmp_path / f"ours{suffix}", tmp_path / f"theirs{suffix}"
    si.io.write(mdata, tmp_path / "first.h5mu")
    si.io.write(md.read_h5mu(tmp_path / "first.h5mu", backed=True), ours)
    with ad.settings.override(allow_write_nullable_strings=True):
        (md.write_zarr if suffix == ".zarr" else md.write_h5mu)(theirs, mdata)
    first, second = map(md.read_zarr if suffix == ".zarr" else md.read_h5mu, (ours, theirs))
    assert list(first.mod) == ["z", "a"]
    assert sorted(repr(first).replace(",", "").split()) == sorted(repr(second).replace(",", "").split())
    pd.testing.assert_frame_equal(first.obs, second.obs)
    np.testing.assert_equal(*((dict(each.obsmap), dict(each.varmap)) for each in (first, second)))
    # mudata 0.3 does not read a zarr store's raw, even its own.
    modalities = (
        [ad.read_zarr(path / "mod/z") for path in (ours, theirs)] if suffix == ".zarr" else (first["z"], second["z"])
    )
    np.testing.assert_equal(*map(matrices, modalities))
    assert suffix == ".zarr" or ours.read_bytes().startswith(b"MuData")


def test_a_modality_that_was_opened_from_raw(scaled, tmp_path):
    si.io.write(scaled, path := tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match="to_memory"):
        si.io.write(md.MuData({"rna": si.io.open(path, layer="raw")}), tmp_path / "a.h5mu")


def test_inputs_inside_the_output_are_not_deleted(counts, tmp_path, capsys):
    si.io.write(counts, out := tmp_path / "out.zarr")
    si.io.write(counts, inner := out / "uns" / "in.h5ad")
    (link := tmp_path / "link.h5ad").symlink_to(inner)
    for path in (inner, link):
        assert main(["integrate", str(path), "-b", "batch", "-o", str(out), "--overwrite"]) == 1
        assert "lies inside" in capsys.readouterr().err
        with pytest.raises(ValueError, match="lies inside"):
            si.io.write(si.io.open(path), out)
    assert read(inner).shape == counts.shape


def test_links(counts, tmp_path):
    si.io.write(counts, path := tmp_path / "a.h5ad")
    si.io.write(counts, other := tmp_path / "b.h5ad")
    (soft := tmp_path / "soft.h5ad").symlink_to(path)
    os.link(path, hard := tmp_path / "hard.h5ad")
    for link in (soft, hard):
        with pytest.raises(ValueError, match="more than once"):
            si.io.open([path, link])
        with pytest.raises(ValueError, match="one of several inputs"):
            si.io.write(si.io.open([path, other]), link)
    si.io.write(counts[:10].copy(), soft)
    assert (soft.is_symlink(), read(path).n_obs, read(hard).n_obs) == (True, 10, 650)


@pytest.mark.parametrize("form", [sp.csr_matrix, dense])
@pytest.mark.parametrize("writer", [si.io.write, ad.AnnData.write_zarr])
def test_a_replaced_store_is_not_read(counts, tmp_path, form, writer):
    counts.X = form(counts.X)
    writer(counts, path := tmp_path / "a.zarr")
    adata = si.io.open(path)
    writer(counts[::-1].copy(), path)
    for use in (fitted, ad.AnnData.to_memory, lambda a: a.X[:5], lambda a: si.io.write(a, tmp_path / "b.zarr")):
        with pytest.raises(OSError, match="replaced"):
            use(adata)


def test_a_file_that_is_overwritten_after_opening_is_not_fitted(counts, tmp_path):
    si.io.write(counts, path := tmp_path / "a.h5ad")
    si.io.write(counts[::-1].copy(), other := tmp_path / "b.h5ad")
    adata = si.io.open(path)
    shutil.copyfile(other, path)
    with pytest.raises(OSError, match="replaced"):
        fitted(adata)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as running:
        yield running


@formats
def test_a_change_of_folder_and_workers(counts, tmp_path, monkeypatch, client, suffix):
    for name, adata in (("first", counts), ("second", counts[::-1].copy())):
        (tmp_path / name).mkdir()
        si.io.write(adata, tmp_path / name / f"a{suffix}")
    monkeypatch.chdir(tmp_path / "first")
    adata, expected = si.io.open(f"a{suffix}"), embedding(counts)
    backed = ad.read_h5ad("a.h5ad", backed="r") if suffix == ".h5ad" else None
    monkeypatch.chdir(tmp_path / "second")
    np.testing.assert_array_equal(embedding(adata), expected)
    si.io.write(adata, path := tmp_path / "first" / f"a{suffix}")
    np.testing.assert_array_equal(embedding(adata, client=client), expected)
    si.io.write(counts[::-1].copy(), path)
    for stale in filter(None, (adata, backed)):
        with pytest.raises(OSError, match="replaced"):
            fitted(stale, client=client)


@pytest.mark.parametrize(
    ("source", "layer"), [("a.h5ad", None), ("a.h5ad", "raw"), ("a.zarr", "counts"), ("stack", None), ("stack", "raw")]
)
def test_what_is_opened_can_be_loaded_copied_and_written(scaled, tmp_path, source, layer):
    if source == "stack":
        si.io.write(scaled[:300].copy(), first := tmp_path / "a.h5ad")
        si.io.write(scaled[300:].copy(), second := tmp_path / "b.zarr")
    else:
        si.io.write(scaled, tmp_path / source)
    adata = si.io.open([first, second] if source == "stack" else tmp_path / source, layer=layer)
    expected = matrices(scaled)[[None, "counts", "raw"].index(layer)]
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(tmp_path / "plain.h5ad")
    for loaded in (adata.to_memory(), adata.copy(), read(tmp_path / "plain.h5ad")):
        np.testing.assert_array_equal(dense(loaded.X), expected)
    for loaded in (adata[5:400].to_memory(), adata[5:400].copy()):
        np.testing.assert_array_equal(dense(loaded.X), expected[5:400])
    si.io.write(adata, tmp_path / "out.zarr")
    np.testing.assert_equal(matrices(read(tmp_path / "out.zarr")), matrices(scaled))


@formats
@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("rows", [slice(None), slice(600, 100, -1)], ids=["whole", "view"])
def test_a_lazy_object_survives_being_written_onto_its_file(scaled, tmp_path, suffix, rows):
    scaled.obsm["table"] = pd.DataFrame({"size": np.arange(650)}, scaled.obs_names)
    scaled.uns["nested"] = {"array": np.arange(3), "table": pd.DataFrame({"a": ["x", "y"]}, ["p", "q"])}
    scaled.uns["nested"] |= {"gaps": pd.array([1, None]), "labels": pd.Categorical(["x", "y"])}
    si.io.write(scaled, path := tmp_path / f"a{suffix}")
    lazy = ad.experimental.read_lazy(path)
    lazy = lazy if rows == slice(None) else lazy[np.arange(650)[rows]]
    for _ in range(2):
        si.io.write(lazy, path)
        np.testing.assert_equal(matrices(saved := read(path)), matrices(scaled[rows]))
        assert list(saved.obsm["table"]["size"]) == list(np.arange(650)[rows])
        assert list(saved.uns["nested"]["table"]["a"]) == list(saved.uns["nested"]["labels"]) == ["x", "y"]


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, dense])
def test_dask_arrays_in_tiles(counts, tmp_path, form):
    expected = dense(counts.X)
    counts.X = pytest.importorskip("dask.array").from_array(expected, chunks=(400, 200)).map_blocks(form)
    si.io.write(counts, path := tmp_path / "a.h5ad")
    np.testing.assert_array_equal(dense(read(path).X), expected)


def test_a_file_closes_with_its_last_use(counts, tmp_path):
    counts.layers["counts"] = counts.X
    counts.write_h5ad(path := tmp_path / "a.h5ad")
    gc.disable()
    try:
        assert si.io.open(path, layer="counts").n_obs == 650
        counts[:5].copy().write_h5ad(path)
    finally:
        gc.enable()


def test_threads_leave_the_settings_as_they_were(counts, tmp_path):
    counts.obs["text"] = pd.array(counts.obs_names, "string")
    with ad.settings.override(allow_write_nullable_strings=False), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: si.io.write(counts, tmp_path / f"{i}.h5ad"), range(8)))
        assert ad.settings.allow_write_nullable_strings is False
