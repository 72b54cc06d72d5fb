import os
from pathlib import Path

import matplotlib as mpl
import pytest

mpl.use("Agg")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, from the one setting SCINTEGRATE_TEST_DATA."""
    folder = Path(os.environ.get("SCINTEGRATE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("real data is absent: set SCINTEGRATE_TEST_DATA to its folder")
    return folder
