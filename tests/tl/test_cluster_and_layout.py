import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from inmf_helpers import fitted, own_share
from sklearn.metrics import adjusted_rand_score

import scintegrate as si


def blobs(sizes):
    rng, types = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    points = 8 * np.eye(20)[types] + rng.normal(size=(len(types), 20))
    obs = pd.DataFrame({"type": types}, index=np.arange(len(types)).astype(str))
    return ad.AnnData(obs=obs, obsm={"X_inmf": points.astype(np.float32)})


def test_clusters_are_numbered_by_size_and_scanpy_reads_them(counts, tmp_path):
    counts.uns["leiden_colors"] = ["red"]
    si.tl.cluster(fitted(counts, n_comps=8), 0.2)
    assert adjusted_rand_score(counts.obs["cell_type"], counts.obs["leiden"]) > 0.97
    assert counts.obs["leiden"].value_counts(sort=False).is_monotonic_decreasing
    assert "leiden_colors" not in counts.uns
    si.tl.layout(counts)
    assert own_share(counts.obsm["X_umap"], counts.obs["cell_type"]) > 0.97
    si.io.write(counts, tmp_path / "a.h5ad")
    ax = sc.pl.umap(ad.read_h5ad(tmp_path / "a.h5ad"), color="leiden", show=False)
    assert [text.get_text() for text in ax.get_legend().texts] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_keeps_one_cell_in_a_thousand_apart(seed):
    cells = blobs([25_000, 14_960, 40])
    si.tl.cluster(cells, 0.1, max_cells=3000, rng=seed)
    assert adjusted_rand_score(cells.obs["type"], cells.obs["leiden"]) > 0.99
    assert (cells.obs["leiden"] == "2").to_numpy()[-41:].tolist() == [False] + [True] * 40


def test_cells_outside_the_sample_are_laid_out_with_their_type():
    cells = blobs([2000, 1500, 30])
    si.tl.layout(cells, max_cells=600)
    assert len(np.unique(cells.obsm["X_umap"], axis=0)) > 3400
    assert own_share(cells.obsm["X_umap"][-500:], cells.obs["type"][-500:]) > 0.99
    assert own_share(cells.obsm["X_umap"], cells.obs["type"]) > 0.99


def test_resolutions_threads_and_mappings_change_nothing():
    cells = blobs([700, 500])
    parts = {"a": cells[:300].copy(), "b": cells[300:].copy()}
    si.tl.cluster(parts, [0.1, 2], max_cells=600, n_jobs=1)
    for resolution in (0.1, 2):
        si.tl.cluster(cells, resolution, max_cells=600, n_jobs=3)
        joined = pd.concat([part.obs[f"leiden_{resolution}"] for part in parts.values()])
        assert joined.tolist() == cells.obs["leiden"].tolist()
    assert cells.obs["leiden"].nunique() > parts["b"].obs["leiden_0.1"].nunique() == 2


@pytest.mark.parametrize("n_cells", [1, 3, 12])
def test_a_handful_of_cells(n_cells):
    cells = blobs([n_cells])
    si.tl.cluster(cells, 0.1)
    si.tl.layout(cells)
    assert set(cells.obs["leiden"]) == {"0"}
    assert np.isfinite(cells.obsm["X_umap"]).all()


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (si.tl.cluster, {"resolution": [1, -1]}, ValueError, "resolution"),
        (si.tl.cluster, {"resolution": []}, ValueError, "resolution"),
        (si.tl.cluster, {"use_rep": "X_pca"}, KeyError, "X_inmf"),
        (si.tl.layout, {"min_dist": 2}, ValueError, "min_dist"),
        (si.tl.layout, {"key_added": "inmf"}, ValueError, "would replace the embedding"),
        (si.tl.layout, {"n_neighbors": 1}, ValueError, "n_neighbors"),
    ],
)
def test_bad_arguments(function, options, error, message):
    with pytest.raises(error, match=message):
        function(cells := blobs([20]), **options)
    assert not cells.uns


@pytest.mark.parametrize("function", [si.tl.cluster, si.tl.layout])
def test_a_stored_fit_is_not_replaced(counts, function):
    with pytest.raises(ValueError, match=r"uns\['first'\] holds another result"):
        function(fitted(fitted(counts, key_added="first")), key_added="first")


@pytest.mark.parametrize(("scale", "min_dist"), [(1e-4, 0.5), (1e4, 0), (1, 1)])
def test_a_layout_of_repeated_cells_on_any_scale(scale, min_dist):
    cells = blobs([150, 100])
    cells.obsm["X_inmf"][:40] = cells.obsm["X_inmf"][0]
    cells.obsm["X_inmf"] *= scale
    si.tl.layout(cells, min_dist=min_dist)
    first = cells.obsm["X_umap"]
    assert own_share(first, cells.obs["type"]) > 0.99
    si.tl.layout(cells, min_dist=min_dist, n_jobs=1)
    np.testing.assert_array_equal(cells.obsm["X_umap"], first)
