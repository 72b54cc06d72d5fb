"""Score integrations with `metrics.integration`, and draw biology against mixing. Needs harmonypy and scib-metrics.

    python benchmarks/accuracy.py FOLDER [FILE.h5ad ...]

The tasks are `datasets.kang_ifnb`, three simulations, and any files of counts with obs["batch"] and obs["cell_type"].
FOLDER gets scores.csv and accuracy.png.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import harmonypy
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc

import scintegrate as si

METHODS = {"X_pca": "no correction", "X_harmony": "Harmony", "X_liger2": "liger2", "X_inmf": "anchored (default)"}
COLORS = ("#999999", "#D55E00", "#CC79A7", "#0072B2")


def tasks(paths):
    """Yield each task's name, whether it is real, and its cells."""
    shares = np.random.default_rng(7).dirichlet(np.ones(10), 6)
    settings = {"n_genes": 3000, "depth": 800, "rng": 7}
    yield "simulated, alike", False, si.datasets.simulate_batches(4000, n_batches=6, n_types=10, **settings)
    yield (
        "simulated, unlike",
        False,
        si.datasets.simulate_batches(4000, composition=shares * (shares > 0.05), **settings),
    )
    yield "simulated, trajectory", False, si.datasets.simulate_trajectory(4000, **settings)
    yield "kang_ifnb", True, si.datasets.kang_ifnb()
    for path in paths:
        adata = ad.read_h5ad(path)
        yield path.stem, True, adata[:, adata.var.filter(regex="^in_").all(axis=1)].copy()  # genes of every batch


def score(adata):
    logged = ad.AnnData(adata.X.astype(np.float32), adata.obs[["batch"]].copy())
    sc.pp.normalize_total(logged, target_sum=1e4)
    sc.pp.log1p(logged)
    if logged.n_vars > 2000:
        sc.pp.highly_variable_genes(logged, n_top_genes=2000, batch_key="batch", subset=True)
    sc.pp.scale(logged, max_value=10)
    adata.obsm["X_pca"] = sc.pp.pca(logged.X, 30, svd_solver="covariance_eigh")
    harmony = harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False, random_state=0)
    adata.obsm["X_harmony"] = np.asarray(harmony.Z_corr)
    si.tl.inmf(adata, "batch", flavor="liger2", key_added="liger2")
    si.tl.inmf(adata, "batch")
    table = si.metrics.integration(adata, list(METHODS), batch_key="batch", label_key="cell_type", max_cells=6000)
    return table[["bio", "batch", "total"]].rename(METHODS).rename_axis("method").reset_index()


def draw(table, path):
    figure, panels = plt.subplots(1, 2, figsize=(8.5, 3.6), layout="constrained")
    for ax, real in zip(panels, (True, False), strict=True):
        part = table[table["real"] == real]
        for method, color in zip(METHODS.values(), COLORS, strict=True):
            own = part[part["method"] == method]
            ax.scatter(own["batch"], own["bio"], 14, color, alpha=0.45, linewidths=0)
            ax.scatter(own["batch"].mean(), own["bio"].mean(), 110, color, edgecolors="white", label=method, zorder=3)
        title = f"{part['task'].nunique()} {'real' if real else 'simulated'} tasks, and their mean"
        ax.set(title=title, xlabel="batches mixed", ylabel="biology kept")
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="*", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    scores = pd.concat([score(adata).assign(task=task, real=real) for task, real, adata in tasks(options.files)])
    scores.to_csv(options.folder / "scores.csv", index=False)
    for keys in (["task", "method"], ["real", "method"], ["method"]):
        print(scores.groupby(keys, sort=False)[["bio", "batch", "total"]].mean().round(3).to_string())
    draw(scores, options.folder / "accuracy.png")
