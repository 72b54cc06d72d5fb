"""The tutorials must run as written. A few simulated cells stand in for their downloads.

They run in this process, which has already imported and compiled most of what they need.
"""

import ast
import json
import os
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import scintegrate as si

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_tutorial(path, tmp_path, monkeypatch):
    pytest.importorskip("harmonypy", reason="needs the tutorials extra")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(si.datasets, "kang_ifnb", kang_ifnb)
    monkeypatch.setattr(si.datasets, "snare_celllines", snare_celllines)
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    assert cells
    names = {}
    with plt.rc_context(), patch.dict(os.environ):
        for number, cell in enumerate(cells, 1):
            # As in a notebook, values are shown and figures are drawn.
            code = ast.Interactive(ast.parse("".join(cell["source"])).body)
            exec(compile(code, f"cell {number}", "single"), names)
            for figure in map(plt.figure, plt.get_fignums()):
                figure.canvas.draw()
            plt.close("all")
