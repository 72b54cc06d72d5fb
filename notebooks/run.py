"""Execute the tutorials again, and save their outputs. Needs the tutorials extra.

    python notebooks/run.py [NOTEBOOK ...]
    python notebooks/run.py --small

With --small they run offline on a few simulated cells, only to show that they still work, and nothing is saved.
"""

import argparse
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

STAND_INS = """
import pandas as pd
import scintegrate as si


def kang_ifnb():
    adata = si.datasets.simulate_batches(640, n_genes=300, n_batches=2, n_types=4)
    obs, donors = adata.obs, pd.Series(range(640), adata.obs_names) % 4
    obs["batch"] = obs["batch"].cat.rename_categories(["ctrl", "stim"])
    obs["cell_type"] = obs["cell_type"].cat.rename_categories(["B", "CD14 Mono", "NK", "pDC"])
    obs["donor"] = donors.astype(str).astype("category")
    obs["sample"] = (obs["batch"].astype(str) + "_" + donors.astype(str)).astype("category")
    adata.var_names = ["CD3D", "CD79A", "GNLY", "CD14", "FCGR3A", "PPBP", "ISG15", *adata.var_names[7:]]
    return adata


def snare_celllines():
    mdata = si.datasets.simulate_modalities(300, n_types=4)
    for adata in mdata.mod.values():
        adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(["H1", "GM", "BJ", "K562"])
    return mdata


si.datasets.kang_ifnb, si.datasets.snare_celllines = kang_ifnb, snare_celllines
"""


def execute(notebook):
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": folder}}).execute()


def refresh(path):
    notebook = nbformat.read(path, 4)
    execute(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # progress bars and libraries' notices are no part of a tutorial
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)


def try_out(paths):
    """Run all in one kernel, which then compiles UMAP only once."""
    cells = []
    for path in paths:
        cells += [STAND_INS, *(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")]
    execute(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    if options.small:
        try_out(options.notebooks)
    else:
        for path in options.notebooks:
            refresh(path)
    print(f"Ran {len(options.notebooks)} notebooks.")
