"""Files as other software leaves them."""

import gzip
import io
import shutil

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from inmf_helpers import dense, embedding

import scintegrate as si
from scintegrate.cli import main

GENES, CELLS = ["ACTB", "NA", "7-Mar"], ["AAACCTGAGA-1", "AAACCTGAGC-1", "AAACCTGAGG-1", "AAACCTGAGT-1"]
X = np.arange(12).reshape(4, 3)


def assert_sample(adata, times=1):
    assert list(adata.var_names) == GENES
    assert times > 1 or list(adata.obs_names) == CELLS
    np.testing.assert_array_equal(dense(adata.to_memory().X), np.tile(X, (times, 1)))


def write_sample(folder, pattern="{}", table="features", columns=3, zipped=(), line="{}\n"):
    scipy.io.mmwrite(matrix := io.BytesIO(), sp.coo_matrix(X.T))
    genes = ["\t".join([f"id{gene}", gene, "Gene Expression"][:columns]) if columns > 1 else gene for gene in GENES]
    texts = {"matrix": matrix.getvalue().decode(), "barcodes": CELLS, table: genes}
    for word, text in texts.items():
        name = pattern.format(word) + (".mtx" if word == "matrix" else ".tsv")
        data = (text if word == "matrix" else "".join(map(line.format, text))).encode()
        (folder / (name + ".gz" * (word in zipped))).write_bytes(gzip.compress(data) if word in zipped else data)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"table": "genes", "columns": 2, "zipped": ["matrix", "genes", "barcodes"]},
        {"columns": 2, "zipped": ["features"]},
        {"columns": 1, "line": "{} \r\n"},
        {"pattern": "GSM1_a.{}", "zipped": ["matrix"]},
        {"pattern": "GSM1_{}_a"},
    ],
)
def test_matrix_folders(tmp_path, layout):
    write_sample(tmp_path, **layout)
    (tmp_path / "UniqueAndMult-EM.mtx").touch()
    (tmp_path / "._matrix.mtx").touch()
    assert_sample(si.io.open(tmp_path))
    assert_sample(si.io.open(max(tmp_path.glob("*matrix*"))))


def test_a_folder_of_samples(tmp_path):
    for prefix in ("GSM1_a_", "GSM1_a_2_", "GSM2_b_"):
        write_sample(tmp_path, prefix + "{}")
    assert_sample(adata := si.io.open(tmp_path), 3)
    assert sorted(adata.obs["dataset"].unique()) == ["GSM1_a", "GSM1_a_2", "GSM2_b"]
    assert adata.obs_names.is_unique
    for table in tmp_path.glob("*features.tsv"):
        table.replace(tmp_path / "GSE1_features.tsv")
    assert_sample(si.io.open(tmp_path), 3)
    si.io.write(si.io.open(tmp_path / "GSM2_b_matrix.mtx"), tmp_path / "GSM3_c.h5ad")
    si.io.write(si.io.open(tmp_path), tmp_path / "all.h5ad")
    assert_sample(si.io.open(tmp_path), 4)
    (tmp_path / "another.h5").touch()
    with pytest.raises(ValueError, match="another"):
        si.io.open(tmp_path)


def test_raw_and_filtered_matrices_are_no_two_samples(tmp_path):
    for prefix in ("GSM1_raw_", "GSM1_filtered_"):
        write_sample(tmp_path, prefix + "{}")
    with pytest.raises(ValueError, match="raw and filtered"):
        si.io.open(tmp_path)


def test_faults_in_a_matrix_folder_are_named(tmp_path):
    write_sample(tmp_path)
    (tmp_path / "features.tsv").write_text("id\tname\ttype\n" + (tmp_path / "features.tsv").read_text())
    with pytest.raises(ValueError, match=r"features.tsv has 4 lines, but matrix.mtx has 3"):
        si.io.open(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(FileNotFoundError, match="barcodes"):
        si.io.open(tmp_path)


def test_loom(tmp_path):
    with h5py.File(path := tmp_path / "a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = X.T * 2, X.T
        file["row_attrs/Gene"], file["col_attrs/CellID"] = np.array(GENES, "S"), CELLS
        file["col_attrs/donor"], file["col_attrs/umap"] = np.array(list("aabb"), "S"), np.ones((4, 2))
    assert_sample(adata := si.io.open(path, layer="spliced"))
    assert (list(adata.obs["donor"]), adata.obsm["umap"].shape) == (list("aabb"), (4, 2))


@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_zipped_zarr(counts, tmp_path, inside):
    si.io.write(counts, tmp_path / "a.zarr")
    path = shutil.make_archive(tmp_path / "b.zarr", "zip", tmp_path / ("a.zarr" if inside == "." else ""), inside)
    np.testing.assert_array_equal(embedding(adata := si.io.open(path)), embedding(counts))
    si.io.write(adata, tmp_path / "c.h5ad")
    np.testing.assert_array_equal(dense(ad.read_h5ad(tmp_path / "c.h5ad").X), dense(counts.X))


def test_raw_of_seuratdisk(tmp_path):
    ad.AnnData(np.ones((4, 2)), pd.DataFrame(index=CELLS)).write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file.pop("raw", None)
        ad.io.write_elem(file.create_group("raw"), "X", sp.csr_matrix(X))
        file["raw/var/_index"] = GENES
    si.io.write(si.io.open(path), path)
    assert_sample(si.io.open(path, layer="raw"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {}),
        ("a.tsv.gz", {"sep": "\t"}),
        ("a.csv", {"sep": ";"}),
        ("a.txt", {"sep": " ", "index_label": False}),
    ],
)
def test_tables_either_way_round(tmp_path, name, options):
    table = pd.DataFrame(X, CELLS, GENES)
    for saved in (table, table.T):
        saved.to_csv(tmp_path / name, **options)
        assert_sample(si.io.open(tmp_path / name))
    pd.DataFrame(X, list("abcd"), list("xyz")).to_csv(tmp_path / name, **options)
    with pytest.raises(ValueError, match="rows or columns"):
        si.io.open(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{},{}\n0,1\n0,2\n", "no names"),
        (";{};{}\nACTB;1.500;2\n", "thousands"),
        (",Length,{},{}\nACTB,900,1,2\n", "'Length'"),
        (",{},{}\nACTB,1,2\nTotal,1,2\n", "'Total'"),
        (",{},{}\nACTB,1,2\nCD14,1\n", "Cannot read"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text.format(*CELLS))
    with pytest.raises(ValueError, match=cause):
        si.io.open(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a.RDS", "write_h5ad"),
        ("a.rds.gz", "write_h5ad"),
        ("a.h5Seurat", "SeuratDisk::Convert"),
        ("GSE1_RAW.tar", "Unpack"),
        ("a.h5ad.gz", "Unpack"),
        ("a.mtx", "barcodes.tsv"),
    ],
)
def test_other_formats_are_named_with_a_remedy(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"other")
    if name.endswith("Seurat"):
        h5py.File(tmp_path / name, "w").close()
    with pytest.raises(ValueError, match=advice):
        si.io.open(tmp_path / name)


def test_files_give_what_a_mapping_gives(counts, tmp_path):
    """The second file is of another assay, and each marks its own variable genes."""
    parts = {"rna": counts[:300].copy(), "activity": counts[300:].copy()}
    parts["activity"].X = sp.csr_matrix(parts["activity"].X.multiply(np.random.default_rng(0).lognormal(0, 2, 300)))
    for step, (name, part) in enumerate(parts.items(), 2):
        part.var["highly_variable"] = np.arange(300) % step == 0
        si.io.write(part, tmp_path / f"{name}.h5ad")
    paths = [str(tmp_path / f"{name}.h5ad") for name in parts]
    si.tl.inmf(parts, n_comps=5)
    assert main(["integrate", *paths, "-k", "5", "-o", str(tmp_path / "out.h5ad")]) == 0
    si.tl.inmf(opened := si.io.open(paths), "dataset", n_comps=5)
    for adata in (opened, ad.read_h5ad(tmp_path / "out.h5ad")):
        np.testing.assert_array_equal(adata.obsm["X_inmf"], np.vstack([part.obsm["X_inmf"] for part in parts.values()]))


def test_a_layer_of_only_some_files_is_named(counts, tmp_path):
    si.io.write(counts, tmp_path / "a.h5ad")
    counts.layers["spliced"] = counts.X
    si.io.write(counts, tmp_path / "b.h5ad")
    with pytest.warns(UserWarning, match="'spliced'"):
        assert si.io.open(sorted(tmp_path.iterdir())).n_obs == 1300
