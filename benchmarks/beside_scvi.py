"""Accuracy and CPU time beside scVI, which runs in an environment of its own and takes an hour.

    python benchmarks/beside_scvi.py SHARED FOLDER --scvi PYTHON

scVI's results are kept in FOLDER, and are not computed again.
"""

import argparse
import subprocess
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import embed, scorer
from quality import TASKS, path

MOST_CELLS = 6000


def ours(adata):
    embed(adata)  # whatever compiles or loads on first use
    start = time.process_time()
    return embed(adata), time.process_time() - start


def scvi(python, counts):
    if not (result := counts.with_suffix(".scvi.npz")).exists():
        subprocess.run([python, "-W", "ignore", Path(__file__).with_name("run_scvi.py"), counts], check=True)
    with np.load(result) as saved:
        return saved["embedding"], float(saved["seconds"])


def compare(options):
    tool, rows = scorer(options.shared), {}
    for task in TASKS:
        adata, labels = tool.load(path(options, task))
        cells = np.sort(np.random.default_rng(0).permutation(len(labels))[:MOST_CELLS])
        adata, counts = adata[cells].copy(), options.folder / f"{task}.h5ad"
        adata.write_h5ad(counts)
        truth = tool.pca(adata, 0), adata.obs["batch"].to_numpy(dtype=str), labels[cells]
        results = {"scvi": scvi(options.scvi, counts), "default": ours(adata)}
        for method, (points, seconds) in results.items():
            rows[task, method] = tool.score(points, *truth) | {"cpu_seconds": seconds}
    table = pd.DataFrame(rows).T[["bio", "batch", "total", "cpu_seconds"]]
    print(table.round(3).to_string(), table.groupby(level=1).mean().round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ad.settings.allow_write_nullable_strings = True
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="folder with data/ and tools/")
    parser.add_argument("folder", type=Path, help="an existing folder for scVI's inputs and results")
    parser.add_argument("--scvi", required=True, help="a Python that has scvi-tools")
    compare(parser.parse_args())
