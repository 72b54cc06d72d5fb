"""From a file to an embedding, and on to clusters and a picture, beside the peers. Linux only.

    python benchmarks/scaling.py FOLDER [--cells 10000 100000] [--source FILE] [--only scintegrate brisc]

Needs harmonypy, and brisc for that peer. Atlases are grown in FOLDER, where a million cells take 6 GB. It then has the
figures in times.csv, and their picture in time.png. Each figure is of a whole process, whose kernels are compiled.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import pandas as pd
from common import in_new_process, show, warm
from grow import grow, simulated

# Each has the steps to the embedding, and the rest.
METHODS = {
    "scintegrate": (
        "import scintegrate as si; adata = si.io.open(path); si.tl.inmf(adata, 'batch')",
        "si.tl.cluster(adata); si.tl.layout(adata)",
    ),
    "brisc": (
        """from brisc import SingleCell
cells = SingleCell(path).skip_qc()
by = "batch" if len(cells.obs) > 50_000 else None  # its selection of genes fails on small batches
cells = cells.hvg(batch_column=by).normalize().pca(num_PCs=30)
cells = cells.harmonize(batch_column="batch")""",
        "cells = cells.neighbors(PC_key='harmony').shared_neighbors().cluster(); cells.pacmap(PC_key='harmony')",
    ),
    "scanpy + Harmony": (
        """import harmonypy, numpy, scanpy as sc
adata = sc.read_h5ad(path)
sc.pp.normalize_total(adata, target_sum=1e4)
sc.pp.log1p(adata)
adata.X.indptr = adata.X.indptr.astype(adata.X.indices.dtype)
sc.pp.highly_variable_genes(adata, n_top_genes=2000, batch_key="batch", subset=True)
sc.pp.scale(adata, zero_center=False, max_value=10)
sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
result = harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False)
adata.obsm["X_harmony"] = numpy.asarray(result.Z_corr)""",
        """sc.pp.neighbors(adata, use_rep="X_harmony")
sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
sc.tl.umap(adata)""",
    ),
}
MIDWAY = """import time
print('midway', time.time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"""


def measure(method, path, python, limit):
    warm(path)
    first, rest = METHODS[method]
    start = time.time()
    try:
        seconds, peak, output = in_new_process(f"path = {str(path)!r}\n{first}\n{MIDWAY}\n{rest}", python, limit)
    except subprocess.TimeoutExpired as stopped:
        seconds, peak, output = limit, None, (stopped.output or b"midway nan nan").decode()
    clock, memory = map(float, output.rpartition("midway")[2].split()[:2])
    figures = {"embedding_s": clock - start, "embedding_GiB": memory / 2**20, "all_s": seconds, "all_GiB": peak}
    return {**figures, "stopped": peak is None}


def draw(table, path):
    figure, panels = plt.subplots(1, 2, figsize=(8.5, 3.4), sharey=True, layout="constrained")
    titles = {"embedding_s": "From a file to an embedding", "all_s": "and on to clusters and a picture"}
    for ax, (column, title) in zip(panels, titles.items(), strict=True):
        for method, color in zip(METHODS, ("#0072B2", "#009E73", "#D55E00"), strict=True):
            if len(own := table[table["method"] == method].sort_values("cells")):
                ax.loglog(own["cells"], own[column], "o-", color=color, label=method)
        ax.set(title=title, xlabel="cells")
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", alpha=0.3)
    for row in table[table["stopped"]].itertuples():
        panels[1].annotate("stopped here  ", (row.cells, row.all_s), ha="right", va="center", fontsize=8)
    panels[0].set_ylabel("seconds")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--source", type=Path, help="labelled counts to grow the atlases from (default: simulated)")
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--brisc-python", default=sys.executable, help="a Python that has brisc")
    parser.add_argument("--limit", type=float, help="seconds after which a method is stopped")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    rows, figures = [], options.folder / "times.csv"
    for n_cells in options.cells:
        if not (atlas := options.folder / f"{n_cells}.h5ad").exists():
            grow(ad.read_h5ad(options.source) if options.source else simulated(), atlas, n_cells)
        for name in options.only:
            python = options.brisc_python if name == "brisc" else sys.executable
            try:
                if n_cells <= 10_000:  # compiles what can be cached
                    measure(name, atlas, python, options.limit)
                rows.append({"method": name, "cells": n_cells, **measure(name, atlas, python, options.limit)})
            except subprocess.CalledProcessError as error:
                show(f"{name} failed", cells=n_cells, status=error.returncode)
                continue
            show("timed", **rows[-1])
            pd.DataFrame(rows).to_csv(figures, index=False)
    draw(pd.DataFrame(rows), options.folder / "time.png")
