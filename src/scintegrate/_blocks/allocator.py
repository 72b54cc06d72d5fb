"""Keeping freed buffers for reuse in a Dask worker.

Dask starts workers with `MALLOC_TRIM_THRESHOLD_`, after which glibc maps every buffer over 128 KiB afresh. A pass would
then spend more time on page faults than on the cells.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_MMAP, _LARGEST_MMAP = 1 << 17, 1 << 25


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Allocate as a process without that variable comes to, and return to Dask's settings afterwards."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    set_option = ctypes.CDLL(None).mallopt
    set_option(_M_MMAP_THRESHOLD, _LARGEST_MMAP)
    set_option(_M_TRIM_THRESHOLD, 2 * _LARGEST_MMAP)
    try:
        yield
    finally:
        set_option(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP)))
        set_option(_M_TRIM_THRESHOLD, int(trim))
