"""A pass leaves the allocator as it found it."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")

# Prints whether a large buffer gets a mapping of its own: before, in two overlapping passes, in one, and after.
PROBE = """
import ctypes, os
from scintegrate._blocks.allocator import reusing_buffers

os.environ["MALLOC_TRIM_THRESHOLD_"] = "65536"  # as Dask does in the process that starts workers
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)

def show():
    libc.free(libc.malloc(8 << 20))
    buffer = libc.malloc(8 << 20)
    print(buffer[-1] >> 1 & 1, end="")  # the IS_MMAPPED bit of the header
    libc.free(buffer)

show()
with reusing_buffers():
    with reusing_buffers():
        show()
    show()
show()
"""


@pytest.mark.parametrize(
    ("variables", "mapped"),
    [
        ({"MALLOC_TRIM_THRESHOLD_": "65536"}, "1001"),
        ({}, "0000"),
        ({"MALLOC_TRIM_THRESHOLD_": "0"}, "1111"),
        ({"MALLOC_TRIM_THRESHOLD_": "65536", "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=16777216"}, "0000"),
    ],
    ids=["Dask's default", "set after the start", "the user's value", "the user's tunable"],
)
def test_only_dasks_default_is_changed_and_only_meanwhile(variables, mapped):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    assert subprocess.check_output([sys.executable, "-c", PROBE], env=others | variables, text=True) == mapped
