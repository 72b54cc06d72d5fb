"""The examples in docstrings and in the README must run as written."""

import doctest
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
    failed = doctest.DocTestRunner().run(example).failed
    plt.close("all")
    assert example.examples
    assert not failed


def test_readme_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["adata"].obsm["X_inmf"].shape == (3000, 30)
    assert "cell_type_transferred" in names["mdata"]["atac"].obs
