"""The examples in docstrings and in the README must run as written."""

import doctest
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc

import scintegrate as si

NAMESPACES = [name for name in si.__all__ if name.islower()]
FUNCTIONS = [f"{space}.{name}" for space in NAMESPACES for name in getattr(si, space).__all__ if name.islower()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space, function = name.split(".")
    text = getattr(getattr(si, space), function).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"si": si, "sc": sc, "np": np}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert attempted
    assert not failed


def test_readme_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["adata"].obsm["X_inmf"].shape == (3000, 30)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebook(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells), names)
    plt.close("all")
    assert "X_inmf" in names["adata"].obsm
