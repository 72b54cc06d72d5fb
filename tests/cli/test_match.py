import mudata as md
import pandas as pd
import pytest

import scintegrate as si
from scintegrate.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdata = si.datasets.simulate_modalities(200)
    mdata["rna"].obs_names = ["=1+1", "007", "NA", *mdata["rna"].obs_names[3:]]
    si.io.write(mdata, "in.h5mu")
    for name, adata in mdata.mod.items():
        si.io.write(adata, f"{name}.h5ad")
    return tmp_path


@pytest.mark.parametrize(("inputs", "output"), [(["in.h5mu"], "in.h5mu"), (["rna.h5ad", "atac.h5ad"], "out.h5mu")])
def test_command_equals_the_function(folder, inputs, output):
    expected = si.tl.synmatch(md.read_h5mu("in.h5mu"), rng=3, copy=True)
    assert main(["match", *inputs, "-o", output, "--seed", "3", "--transfer", "cell_type", "--table", "t.csv"]) == 0
    result = md.read_h5mu(output)
    pd.testing.assert_frame_equal(si.get.pairs(result), si.get.pairs(expected))
    assert (result["rna"].X == expected["rna"].X).all()
    assert (result["atac"].obs["cell_type_transferred"] == result["atac"].obs["cell_type"]).mean() > 0.8
    assert (folder / "t.csv").read_text().splitlines()[1].startswith("'=1+1,atac_cell_")


@pytest.mark.parametrize(
    "text",
    [
        "rna,atac\n007,atac_cell_5\nNA,atac_cell_6\n",
        '\ufeffATAC;note;RNA\r\natac_cell_5;"a; b";007 \r\n;;\r\natac_cell_6;;NA\r\n',
        "rna\tatac\n007\tatac_cell_5\n\nNA\tatac_cell_6",
    ],
)
def test_known_pairs_as_people_save_them(folder, text):
    (folder / "pairs.txt").write_bytes(text.encode())
    assert main(["match", "in.h5mu", "-o", "out.h5mu", "--known-pairs", "pairs.txt"]) == 0
    assert md.read_h5mu("out.h5mu")["rna"].obs["synmatch_partner"][1:3].tolist() == ["atac_cell_5", "atac_cell_6"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.h5mu -o out.h5mu --known-pairs headless.csv", "first line must name the modalities"),
        ("in.h5mu -o out.h5mu --transfer absent", "'absent' is not in"),
        ("in.h5mu -o out.h5mu --table in.h5mu", "file of its own"),
        ("in.h5mu -o out.h5mu --table headless.csv", "--overwrite"),
        ("rna.h5ad -o out.h5mu", "two .h5ad files"),
        ("absent.h5mu -o out.h5mu", "absent.h5mu"),
    ],
)
def test_errors_write_nothing(folder, capsys, arguments, message):
    (folder / "headless.csv").write_text("007,atac_cell_5\n")
    before = set(folder.iterdir())
    assert main(["match", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert set(folder.iterdir()) == before


def test_raw_counts_of_three_files_with_genes_and_with_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mdata = si.datasets.simulate_counts(150, ("rna", "atac", "protein"))
    links = si.pp.link_features(mdata, ("rna", "atac"))
    links.to_csv("links.csv", index=False)
    mdata["rna"].var.rename_axis("gene").to_csv("genes.tsv", sep="\t")
    mdata["rna"].var = mdata["rna"].var[[]]
    for name, adata in mdata.mod.items():
        si.io.write(adata, f"{name}.h5ad")
    si.tl.synmatch(mdata, links=links)
    for option in ("--genes genes.tsv", "--links links.csv"):
        assert (
            main(f"match rna.h5ad atac.h5ad protein.h5ad -o out.h5mu --overwrite --table t.csv {option}".split()) == 0
        )
        result = md.read_h5mu("out.h5mu")
        assert result.uns["synmatch_0_1"]["evidence"]["links"]["outcome"] == "passed"
        assert (result["atac"].obsm["X_synmatch"] == mdata["atac"].obsm["X_synmatch"]).all()
    assert list(pd.read_csv("t.csv").columns) == ["rna", "atac", "protein", "confidence"]
