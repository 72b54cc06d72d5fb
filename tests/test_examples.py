"""The examples in docstrings, the README and the manual must run as written."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from sklearn.metrics import adjusted_rand_score, silhouette_score

import scintegrate as si

ROOT = Path(__file__).parents[1]
OTHER_TOOLS = re.compile("pydeseq2|decoupler|dask_jobqueue")
NAMESPACES = [name for name in si.__all__ if name.islower()]
FUNCTIONS = [f"{space}.{name}" for space in NAMESPACES for name in getattr(si, space).__all__ if name.islower()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space, function = name.split(".")
    text = getattr(getattr(si, space), function).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"si": si, "sc": sc, "np": np}, name, None, None)
    failed = doctest.DocTestRunner().run(example).failed
    plt.close("all")
    assert example.examples
    assert not failed


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    def run(page):
        names = {}
        for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            if not OTHER_TOOLS.search(block):
                exec(block, names)
        return names

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda *_, **__: None)
    yield run
    plt.close("all")


def same_clusters(adata):
    return adjusted_rand_score(adata.obs["leiden"], adata.obs["cell_type"]) > 0.95


def labelled_rightly(adata):
    return (adata.obs["cell_type_transferred"].astype(str) == adata.obs["cell_type"].astype(str)).mean()


@pytest.mark.parametrize("page", ["README.md", "docs/large-data.md"])
def test_from_counts_to_clusters(page, run_page):
    assert same_clusters(run_page(page)["adata"])


def test_integrating(run_page):
    names = run_page("docs/integrating.md")
    assert same_clusters(si.io.open("integrated.h5ad"))
    assert labelled_rightly(names["data"]["panel"]) > 0.9


def test_conditions(run_page):
    names = run_page("docs/conditions.md")
    assert names["found"]["label"].iloc[0] == "type0"
    obs, points = names["adata"].obs, names["adata"].obsm["X_inmf"]
    for name, rows in obs.groupby("cell_type", observed=True).indices.items():
        assert (silhouette_score(points[rows], obs["condition"].iloc[rows]) > 0.1) == (name == "type0")


def test_references(run_page):
    query = run_page("docs/references.md")["query"]
    new = query.obs["cell_type"] == "type3"
    assert (query.obs.loc[new, "cell_type_transferred"] == "unknown").mean() > 0.9
    assert labelled_rightly(query[~new]) > 0.95


def test_matching(run_page):
    names = run_page("docs/matching.md")
    assert names["both"].obsm["X_umap"].shape == (2000, 2)
    assert "CD4" in Path("links.bedpe").read_text().split()


def test_factors(run_page):
    names = run_page("docs/factors.md")
    assert si.tl.compare_programs(names["adata"], names["other"])["recurs"].all()


def test_evaluating(run_page):
    assert run_page("docs/evaluating.md")["report"].query("unmixed or merged").empty
