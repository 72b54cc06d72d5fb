import anndata as ad
import numpy as np
import pytest

import scintegrate as si
from scintegrate.cli import main


def run(command):
    return main(command.split())


@pytest.fixture
def files(counts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts.obsm["X_umap"] = counts.obsm["true_usage"][:, :2]
    counts[:500].write_h5ad("atlas.h5ad")
    for name, rows in (("query", slice(500, None)), ("first", slice(500, 580)), ("second", slice(580, None))):
        ad.AnnData(counts.X[rows], counts.obs[rows][["cell_type"]], counts.var[[]]).write_h5ad(f"{name}.h5ad")


@pytest.mark.usefixtures("files")
def test_the_commands_give_what_python_gives(capsys):
    assert run("reference atlas.h5ad -l cell_type -b batch -o blood.h5") == 0
    assert run("annotate query.h5ad --reference blood.h5 -o out.h5ad") == 0
    assert "type3" in capsys.readouterr().out
    atlas, query, out = map(ad.read_h5ad, ("atlas.h5ad", "query.h5ad", "out.h5ad"))
    si.tl.inmf(atlas, "batch")
    si.tl.project(query, si.get.model(atlas, labels="cell_type", basis="X_umap"))
    assert list(out.obs["cell_type_transferred"]) == list(query.obs["cell_type_transferred"])
    np.testing.assert_allclose(out.obsm["X_umap"], query.obsm["X_umap"], atol=1e-5)

    atlas.write_h5ad("fitted.h5ad")
    assert run("reference fitted.h5ad -l cell_type -o blood.h5 --overwrite") == 0
    assert run("annotate first.h5ad second.h5ad -r blood.h5 -o both.h5ad") == 0
    obs = ad.read_h5ad("both.h5ad").obs
    assert (obs["cell_type_transferred"].astype(str) == obs["cell_type"].astype(str)).mean() > 0.95


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("reference atlas.h5ad -l cell_type -o new.h5", "holds no fit"),
        ("reference atlas.h5ad -l celltype -b batch -o new.h5", "Did you mean 'cell_type'"),
        ("reference atlas.h5ad -l cell_type -b batch -o query.h5ad --overwrite", "is no model file"),
        ("annotate query.h5ad -r atlas.h5ad -o new.h5ad", "is no model file"),
        ("annotate query.h5ad -r atlas.h5ad -o atlas.h5ad --overwrite", "would replace the reference"),
        ("annotate first.h5ad second.h5ad -r atlas.h5ad -o first.h5ad", "exists"),
    ],
)
def test_refusals_change_no_file(command, cause, capsys, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(command) == 1
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_reference_without_a_layout_gets_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    si.io.write(si.datasets.simulate_batches(300, n_genes=100), "bare.h5ad")
    assert run("reference bare.h5ad --labels cell_type -b batch -o bare.inmf.h5") == 0
    assert si.io.load_model("bare.inmf.h5").reference.layout.shape == (300, 2)
