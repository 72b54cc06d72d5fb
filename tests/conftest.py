import gc
import os
from pathlib import Path

import matplotlib as mpl
import pytest

mpl.use("Agg")
# On test data, JAX spends its time compiling and not computing.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Imports and numba leave millions of lasting objects, which the collector would otherwise scan again and again.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, from the one setting SCINTEGRATE_TEST_DATA."""
    folder = Path(os.environ.get("SCINTEGRATE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("real data is absent: set SCINTEGRATE_TEST_DATA to its folder")
    return folder


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut even a few hundred cells into many chunks and sections."""
    from scintegrate._blocks import chunks

    monkeypatch.setattr(chunks, "_SHORTEST_CHUNK", 64)
    monkeypatch.setattr(chunks, "_LONGEST_CHUNK", 128)
    monkeypatch.setattr(chunks, "_CHUNKS_OF_A_SECTION", 2)


@pytest.fixture
def no_cache(monkeypatch):
    """Send every block to the scratch file."""
    from scintegrate._blocks import memory

    monkeypatch.setattr(memory, "_default_cache", lambda lazy: 0)


@pytest.fixture(scope="session")
def _counts():
    import scintegrate as si

    return si.datasets.simulate_batches([300, 200, 150], n_genes=300, n_types=4, depth=600)


@pytest.fixture
def counts(_counts):
    """650 cells of four types, in three batches."""
    return _counts.copy()
