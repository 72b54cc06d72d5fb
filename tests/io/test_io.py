import os
import subprocess
import sys

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.io
import scipy.sparse as sp
from inmf_helpers import FLAVORS, dense, embedding, fitted, own_share, with_matrix

import scintegrate as si
from scintegrate.cli import main

formats = pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])


def read(path):
    return ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)


@pytest.fixture
def processed(counts):
    """As users keep it: X logged and dense, counts in a layer, and more genes in raw."""
    adata = counts[:, :250].copy()
    adata.layers["counts"] = adata.X.tocsc()
    adata.X = np.log1p(dense(adata.X))
    adata.raw = counts
    adata.obsp["graph"] = sp.identity(650, format="csr")
    adata.uns["note"] = "kept"
    return adata


def assert_nothing_lost(saved, original):
    for matrix in (lambda a: a.X, lambda a: a.layers["counts"], lambda a: a.raw.X, lambda a: a.obsp["graph"]):
        np.testing.assert_array_equal(dense(matrix(saved)), dense(matrix(original)))
    assert list(saved.var_names) == list(original.var_names)
    assert list(saved.raw.var_names) == list(original.raw.var_names)
    assert list(saved.obs["cell_type"]) == list(original.obs["cell_type"])
    assert saved.uns["note"] == "kept"


@formats
@pytest.mark.parametrize("layer", ["counts", "raw"])
@pytest.mark.parametrize("target", ["a.h5ad", "a.zarr"])
def test_open_fit_and_write_loses_nothing_even_in_place(processed, tmp_path, suffix, layer, target):
    si.io.write(processed, tmp_path / f"a{suffix}")
    adata = si.io.open(tmp_path / f"a{suffix}", layer=layer)
    assert not sp.issparse(adata.X)
    expected = embedding(processed, layer=layer)
    for _ in range(2):
        np.testing.assert_array_equal(embedding(adata), expected)
        si.io.write(adata, tmp_path / target)
    saved = read(tmp_path / target)
    assert_nothing_lost(saved, processed)
    np.testing.assert_array_equal(saved.obsm["X_inmf"], expected)
    np.testing.assert_array_equal(saved.varm["inmf_W"], processed.varm["inmf_W"])
    assert {path.name for path in tmp_path.iterdir()} == {f"a{suffix}", target}


def test_a_backed_object_is_written_onto_its_own_file(processed, tmp_path):
    processed.write_h5ad(path := tmp_path / "a.h5ad")
    backed = fitted(ad.read_h5ad(path, backed="r"), layer="raw")
    si.io.write(backed, path)
    assert_nothing_lost(read(path), processed)
    with pytest.raises(ValueError, match="view"):
        si.io.write(backed[:10], path)


@formats
def test_a_lazy_object_is_written_onto_its_own_file(counts, tmp_path, suffix):
    si.io.write(counts, path := tmp_path / f"a{suffix}")
    lazy = fitted(ad.experimental.read_lazy(path))
    si.io.write(lazy, path)
    np.testing.assert_array_equal(dense(read(path).X), dense(counts.X))
    np.testing.assert_array_equal(embedding(lazy), embedding(counts))


def test_a_backed_mudata_keeps_raw(processed, tmp_path):
    md.MuData({"rna": processed}).write(path := tmp_path / "a.h5mu")
    si.io.write(md.read_h5mu(path, backed=True), path)
    assert_nothing_lost(md.read_h5mu(path)["rna"], processed)


@formats
def test_a_failed_write_leaves_the_old_file(processed, tmp_path, suffix):
    si.io.write(processed, path := tmp_path / f"a{suffix}")
    adata = si.io.open(path)
    adata.uns["unwritable"] = object()
    with pytest.raises(Exception, match="object"):
        si.io.write(adata, path)
    assert_nothing_lost(read(path), processed)
    assert list(tmp_path.iterdir()) == [path]


STOPPED_WRITE = """
import os, resource, signal, sys, h5py, scintegrate as si
adata = si.io.open(sys.argv[1])
if sys.argv[2] == "killed":
    h5py.Group.create_dataset = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
si.io.write(adata, sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
@pytest.mark.parametrize("fault", ["killed", "disk full"])
def test_a_write_that_is_stopped_leaves_the_input_whole(counts, tmp_path, fault):
    counts.write_h5ad(path := tmp_path / "a.h5ad")
    before = path.read_bytes()
    done = subprocess.run([sys.executable, "-c", STOPPED_WRITE, path, fault], capture_output=True, text=True)
    assert done.returncode == -9 if fault == "killed" else "File too large" in done.stderr
    assert path.read_bytes() == before
    assert [each.name for each in tmp_path.glob("[!.]*")] == ["a.h5ad"]


def test_a_folder_that_is_no_store_is_not_replaced(counts, tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr" / "thesis.txt").touch()
    with pytest.raises(IsADirectoryError):
        si.io.write(counts, tmp_path / "a.zarr")


@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr", "a.inmf.h5"])
def test_models_survive_saving(counts, tmp_path, flavor, name):
    model, path = si.get.model(fitted(counts, flavor=flavor)), tmp_path / name
    if name.endswith(".h5"):
        si.io.save_model(model, path)
        loaded = si.io.load_model(path)
    else:
        (counts.write_zarr if name.endswith("zarr") else counts.write_h5ad)(path)
        loaded = si.get.model(read(path))
    assert (list(loaded.genes), list(loaded.batches), loaded.converged) == (
        list(model.genes),
        list(model.batches),
        True,
    )
    results = [si.tl.extend({"new": counts[:200].copy()}, each, copy=True)["new"] for each in (model, loaded)]
    np.testing.assert_array_equal(*(result.obsm["X_inmf"] for result in results))
    np.testing.assert_array_equal(*(si.get.model(result).V for result in results))


def test_the_model_to_save_is_found_by_its_key(counts, tmp_path):
    si.io.save_model(fitted(counts, key_added="five"), path := tmp_path / "a.h5")
    assert si.io.load_model(path).n_comps == 5
    si.io.save_model(fitted(counts, key_added="four", n_comps=4), path, key="four")
    assert si.io.load_model(path).n_comps == 4


def test_model_files_refuse_what_they_should(counts, tmp_path):
    fitted(counts).write_h5ad(path := tmp_path / "a.h5ad")
    with pytest.raises(FileExistsError):
        si.io.save_model(counts, path)
    with pytest.raises(ValueError, match="no model file"):
        si.io.load_model(path)
    counts.uns["inmf"]["version"] = 99
    with pytest.raises(ValueError, match="newer"):
        si.get.model(counts)


@pytest.fixture
def files(counts, tmp_path):
    """One file for each batch, with the same barcodes, and genes in different orders and storages."""
    paths = []
    for (name, rows), form in zip(
        counts.obs.groupby("batch", observed=True).indices.items(), ("csr", "csc", "dense"), strict=True
    ):
        part = counts[rows].copy()[:, :: 1 if form == "csr" else -1].copy()
        part = with_matrix(part, part.X.toarray() if form == "dense" else part.X.asformat(form).copy())
        part.obs_names = [f"barcode{i}" for i in range(part.n_obs)]
        si.io.write(part, path := tmp_path / f"{name}{'.zarr' if form == 'csc' else '.h5ad'}")
        paths.append(path)
    return paths


def test_many_files_equal_their_concatenation(counts, files, tmp_path):
    adata = si.io.open(files)
    assert adata.obs_names.is_unique
    assert list(adata.obs["dataset"]) == list(counts.obs["batch"])
    np.testing.assert_allclose(embedding(adata), embedding(counts), atol=0.02)
    np.testing.assert_array_equal(dense(adata[[640, 3], 5:9].copy().X), dense(counts.X[[640, 3], 5:9]))
    si.io.write(adata, tmp_path / "all.h5ad")
    np.testing.assert_array_equal(dense(read(tmp_path / "all.h5ad").X), dense(counts.X))
    with pytest.raises(ValueError, match="one of several inputs"):
        si.io.write(adata, files[0])


def test_genes_that_a_file_lacks_are_unmeasured_even_after_saving(counts, files, tmp_path):
    read(files[2])[:, 40:].copy().write_h5ad(files[2])
    si.io.write(si.io.open(files), tmp_path / "all.zarr")
    for adata in (si.io.open(files), si.io.open(tmp_path / "all.zarr")):
        model = si.get.model(fitted(adata))
        assert model.measured.sum(axis=1).tolist() == [300, 300, 260]
        assert model.W[260:].any()
        assert own_share(adata.obsm["X_inmf"], adata.obs["batch"]) < 0.6


@pytest.mark.skipif(not psutil.POSIX, reason="counts file descriptors")
def test_many_files_are_not_held_open(counts, tmp_path):
    for start in range(0, 650, 10):
        with_matrix(counts[start : start + 10], counts.X[start : start + 10]).write_h5ad(tmp_path / f"{start:03}.h5ad")
    before = psutil.Process().num_fds()
    adata = si.io.open(sorted(tmp_path.iterdir()))
    assert psutil.Process().num_fds() < before + 5
    np.testing.assert_array_equal(embedding(adata), embedding(counts))


def test_command_with_a_batch_column(processed, tmp_path, capsys):
    processed.write_h5ad(path := tmp_path / "a.h5ad")
    arguments = ["integrate", str(path), "-b", "batch", "-k", "5", "-o", str(path)]
    assert main(arguments) == 1
    assert "log-normalised" in capsys.readouterr().err
    assert main([*arguments, "--layer", "counts"]) == 0
    assert_nothing_lost(read(path), processed)
    np.testing.assert_array_equal(read(path).obsm["X_inmf"], embedding(processed, layer="counts"))


def test_command_with_10x_folders_of_one_name(counts, tmp_path, capsys):
    folders = []
    for name, rows in counts.obs.groupby("batch", observed=True).indices.items():
        (folder := tmp_path / name / "filtered_feature_bc_matrix").mkdir(parents=True)
        scipy.io.mmwrite(folder / "matrix.mtx", counts.X[rows].T)
        pd.DataFrame({"id": counts.var_names, "name": counts.var_names}).to_csv(
            folder / "genes.tsv", sep="\t", header=False, index=False
        )
        (folder / "barcodes.tsv").write_text("".join(f"AC{i}-1\n" for i in range(len(rows))))
        folders.append(str(folder))
    arguments = ["integrate", *folders, "-k", "5", "-o", str(tmp_path / "out.zarr")]
    assert main(arguments) == 0
    saved = read(tmp_path / "out.zarr")
    assert list(saved.obs["dataset"]) == list(counts.obs["batch"])
    np.testing.assert_array_equal(saved.obsm["X_inmf"], embedding(counts))
    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("anndataR_example", "counts"),
        ("anndataR_example", "csc_counts"),
        ("zellkonverter_example", "counts"),
        ("scvi_pbmc_5k_protein", None),
    ],
)
def test_files_that_other_software_wrote(real_data, name, layer):
    path, results = real_data / "files" / f"{name}.h5ad", []
    for adata, own in ((si.io.open(path, layer=layer), None), (ad.read_h5ad(path), layer)):
        adata.obs["batch"] = np.arange(adata.n_obs) % 2
        results.append(embedding(adata, layer=own))
    np.testing.assert_array_equal(*results)
    if layer:
        with pytest.raises(ValueError, match="log-normalised"):
            fitted(adata)


def test_real_files_with_different_genes(real_data, tmp_path):
    inputs = [
        str(real_data / "files" / name)
        for name in ("scvi_pbmc_5k_protein.h5ad", "scvi_pbmc_10k_protein.h5ad", "cellranger3.h5")
    ]
    assert main(["integrate", *inputs, "-o", str(tmp_path / "out.h5ad")]) == 0
    saved = read(tmp_path / "out.h5ad")
    assert saved.n_obs == 1507
    assert np.isfinite(saved.obsm["X_inmf"]).all()
