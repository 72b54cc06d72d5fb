from html.parser import HTMLParser

import anndata as ad
import numpy as np
import pytest

import scintegrate as si
from scintegrate.cli import main

NAME = "<img src=//x> & $y_{$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.texts, self.rows = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        self.texts.append(data)
        if self.lasttag == "td" and data.strip():
            self.rows[-1].append(data)


@pytest.fixture
def cells():
    adata = si.datasets.simulate_batches(450, n_genes=200, composition=[[1, 1, 1], [1, 1, 0]], depth=600)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories({"batch0": NAME})
    return adata


def test_the_page_is_whole_and_says_what_happened(cells, tmp_path):
    si.tl.inmf(cells, "batch", n_comps=6)
    cells.obs["leiden"], before = "from another analysis", set(cells.uns)
    si.pl.report(cells, tmp_path / "a.html", groupby="cell_type", title=NAME)
    page = Page(tmp_path / "a.html")
    assert [source[:15] for source in page.sources] == ["data:image/png;"] * 2
    assert f"Cluster type2 is 100% from {NAME!r}" in page.text
    assert "Cluster type0 is" not in page.text
    assert f"scintegrate {si.__version__}" in page.text
    assert "n_comps = 6" in page.text
    means = cells.to_df().groupby(cells.obs["cell_type"], observed=True).mean()
    assert len(page.rows) == 4
    for cluster, *_, markers, _ in page.rows[1:]:
        assert set(means[markers.split(", ")[:4]].idxmax()) == {cluster}
    assert set(cells.uns) == before


def test_the_command_keeps_earlier_clusters_and_reports_warnings(cells, tmp_path):
    cells.obs["leiden"], cells.obsm["X_umap"] = "mine", np.zeros((cells.n_obs, 2))
    cells.write_h5ad(path := tmp_path / "a.h5ad")
    command = ["integrate", str(path), "-b", "batch", "-k", "6", "-o", str(path), "--max-iter", "1", "--report"]
    assert main([*command, str(tmp_path / "a.html")]) == 0
    saved, page = ad.read_h5ad(path), Page(tmp_path / "a.html")
    assert set(saved.obs["leiden"]) == {"mine"}
    assert not saved.obsm["X_umap"].any()
    assert saved.obsm["X_inmf_umap"].any()
    assert [int(row[1]) for row in page.rows[1:]] == saved.obs["inmf_leiden"].value_counts(sort=False).tolist()
    assert "still improving after max_iter=1" in page.text
    written = path.stat().st_mtime_ns
    for name in ("a.html", "a.txt"):
        assert main([*command, str(tmp_path / name)]) == 1
    assert path.stat().st_mtime_ns == written


@pytest.mark.parametrize("keys", [["sample"], ["donor", "sample"]])
def test_the_methods_name_the_columns_that_were_given(keys, tmp_path):
    adata = si.datasets.simulate_conditions(300, n_genes=100, n_donors=2)
    si.tl.inmf(adata, keys, n_comps=5)
    si.pl.report(adata, tmp_path / "report.html")
    assert f"batch_key = {' and '.join(keys)}," in (tmp_path / "report.html").read_text("utf-8")
