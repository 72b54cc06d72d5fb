"""The cache of kernels never gives old code, and never an error. This also tests the names that we take from numba."""

import errno
import re
import sys
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

import scintegrate
from scintegrate._numerics.jit import kernel
from scintegrate._numerics.simd import trailing_zeros

HEAD = "from scintegrate._numerics.jit import kernel\n"
SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 100",
    "inner": HEAD + "@kernel\ndef inner(x): return 2 * x",
    "middle": HEAD + "from .inner import inner\n@kernel\ndef middle(x): return inner(x)",
    "outer": HEAD + "from .constants import OFFSET\nfrom .middle import middle\n"
    "@kernel\ndef outer(x): return middle(x) + OFFSET",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Edit a small package and import it as a new process would. Returns outer(1), and whether the cache gave it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "sample").mkdir()

    def run(**edits):
        for name, source in (SOURCES | edits).items():
            (tmp_path / "sample" / f"{name}.py").write_text(source)
        try:
            outer = import_module("sample.outer").outer
            return outer(1), bool(outer.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                del sys.modules[name]

    assert run() == (102, False)
    return run


def test_a_change_in_another_file_compiles_again(run):
    assert run() == (102, True)
    assert run(constants="OFFSET = 200") == (202, False)
    assert run(constants="OFFSET = 200", inner=SOURCES["inner"].replace("2 * x", "3 * x")) == (203, False)


def test_a_full_disk_is_no_error_and_leaves_no_old_code(run, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    assert [run(constants="OFFSET = 200") for _ in range(2)] == [(202, False)] * 2


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_written_again(run, tmp_path, suffix):
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:40])
    assert [run(), run()] == [(102, False), (102, True)]


def test_trailing_zeros():
    count = kernel(lambda word: trailing_zeros(word))
    assert [count(np.uint64(word)) for word in (1, 40, 2**63)] == [0, 3, 63]


def test_one_file_holds_the_private_names_of_numba():
    files = Path(scintegrate.__file__).parent.rglob("*.py")
    private = re.compile(r"\bnumba\.(core|cpython|np|misc)\b")
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == ["jit.py"]
