import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import scintegrate as si

NOT_MATH = r"$\oops$"


@pytest.fixture(autouse=True)
def close_figures():
    plt.close("all")  # tests in other files may have left some
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def adata():
    adata = si.datasets.simulate_batches(450, n_genes=200, n_types=3)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories([NOT_MATH, "_hidden", "long " * 30])
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories([NOT_MATH, "", "é/b"])
    adata.var_names = [f"{NOT_MATH}{i}" for i in range(200)]
    si.pp.select_genes(adata, "batch", n_top_genes=150)
    si.tl.inmf(adata, "batch", n_comps=4)
    si.tl.factor_association(adata, "cell_type")
    adata.obsm["X_umap"] = adata.obsm["X_inmf"][:, :2]
    table = pd.DataFrame({"n_comps": [5, 10, 20], "error": [1.1, 1, 1.02], "standard_error": 0.01})
    adata.uns["suggest_k"] = {"version": 1, "params": {}, "n_comps": 10, "table": table}
    return adata


@pytest.fixture(scope="module")
def mdata():
    mdata = si.datasets.simulate_modalities(300)
    si.tl.synmatch(mdata)
    si.tl.transfer(mdata, "cell_type", source="rna", target="atac")
    return mdata


def linked_peaks():
    mdata = si.datasets.simulate_counts(200, ("rna", "atac"))
    mdata["atac"].obs_names = mdata["rna"].obs_names
    mdata["rna"].var_names = [NOT_MATH, *mdata["rna"].var_names[1:]]
    si.tl.link_peaks(mdata, paired=True, group_size=10)
    return mdata, NOT_MATH


SCORES = pd.DataFrame({"nmi": [0.2, 0.9], "kbet": np.nan, "total": [0.3, 0.8], "fraction_scored": 0.5}, [NOT_MATH, "b"])
PLOTS = {
    "integration": lambda a, m: (a, "cell_type"),
    "composition": lambda a, m: (a, "cell_type"),
    "factor": lambda a, m: (a, 1),
    "factors_by_cluster": lambda a, m: (a, "cell_type"),
    "factor_specificity": lambda a, m: (a,),
    "factor_association": lambda a, m: (a,),
    "factor_usage": lambda a, m: (a, [0, 2], "batch"),
    "convergence": lambda a, m: (a,),
    "selected_genes": lambda a, m: (a,),
    "suggest_k": lambda a, m: (a,),
    "metrics": lambda a, m: (SCORES,),
    "by_label": lambda a, m: (si.metrics.by_label(a, "cell_type"),),
    "mapping": lambda a, m: (si.tl.project(a, si.get.model(a, labels="cell_type", basis="umap"), copy=True),),
    "matching": lambda a, m: (m, "cell_type"),
    "neighborhood_overlap": lambda a, m: ({NOT_MATH: si.metrics.neighborhood_overlap(m, pair_key="pair_id")},),
    "transfer_confusion": lambda a, m: (m["atac"], "cell_type"),
    "peak_links": lambda a, m: linked_peaks(),
    "confidence": lambda a, m: (m,),
}


@pytest.mark.parametrize("name", [name for name in si.pl.__all__ if name != "report"])
def test_plot_draws_any_names_in_the_callers_axes(name, adata, mdata):
    stored = set(adata.uns), set(adata.obs), set(adata.obsm)
    figure, (ax, other) = plt.subplots(1, 2)
    options = {"layout": "pca"} if name == "integration" else {}
    assert getattr(si.pl, name)(*PLOTS[name](adata, mdata), ax=ax, return_fig=True, **options) is figure
    figure.canvas.draw()
    assert any(each.has_data() for each in figure.axes)
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]
    assert (set(adata.uns), set(adata.obs), set(adata.obsm)) == stored


def test_endings(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    assert isinstance(si.pl.convergence(adata, return_fig=True), Figure)
    assert si.pl.convergence(adata, show=False).has_data()
    assert not shown
    assert si.pl.convergence(adata, show=True) is None
    assert shown


def test_factor_shows_its_usage_and_genes(adata):
    adata = si.tl.factor_markers(adata, copy=True)
    cells, shared, _ = si.pl.factor(adata, "factor_2", show=False)
    assert np.array_equal(cells.collections[0].get_array(), np.sort(adata.obsm["inmf_H"][:, 2]))
    assert [bar.get_width() for bar in shared.patches] == si.get.factor_markers(adata, 2)["score"].head(12).tolist()
    with pytest.raises(ValueError, match="from 0 to 3"):
        si.pl.factor(adata, 4)


def test_scanpy_colours_are_kept(adata):
    adata = adata.copy()
    adata.uns["batch_colors"] = ["red", "blue", "black"]
    legend = si.pl.integration(adata, layout="pca", show=False)[1].get_legend()
    assert [tuple(handle.get_color()[:3]) for handle in legend.legend_handles] == [(1, 0, 0), (0, 0, 1), (0, 0, 0)]


def test_confusion_is_shares_of_known_labels(mdata):
    atac = mdata["atac"][:4].copy()
    atac.obs["known"], atac.obs["given"] = list("aabb"), ["b", "a", "b", None]
    image = si.pl.transfer_confusion(atac, "known", "given", show=False).images[0].get_array()
    assert image.tolist() == [[0.5, 0.5, 0], [0, 0.5, 0.5]]


def test_lines_join_partners(mdata):
    points, lines = si.pl.matching(mdata, n_lines=20, show=False).collections
    ends = np.array(lines.get_segments())
    assert ends.shape == (20, 2, 2)
    assert np.isin(ends, points.get_offsets()).all()
    assert ends[:, 0, 0].max() < ends[:, 1, 0].min()
