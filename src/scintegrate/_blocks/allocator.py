"""Keeping freed buffers for reuse while a Dask worker runs a pass.

Dask starts workers with `MALLOC_TRIM_THRESHOLD_`, after which glibc maps every buffer over 128 KiB afresh. A pass would
then spend as long on page faults as on the cells. glibc cannot report its settings, so they are changed only where they
are known to be Dask's defaults, and can be put back exactly.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DASK_SETTINGS = {_M_MMAP_THRESHOLD: 1 << 17, _M_TRIM_THRESHOLD: 1 << 16}
_REUSING_SETTINGS = {_M_MMAP_THRESHOLD: 1 << 25, _M_TRIM_THRESHOLD: 1 << 26}  # where glibc's own adaptation ends

_lock = threading.Lock()
_passes: list[None] = []


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Keep freed buffers meanwhile. The last pass to end restores Dask's settings, and hands the buffers back."""
    if not _has_dask_settings():
        yield
        return
    with _lock:
        _passes.append(None)
        _apply(_REUSING_SETTINGS)
    try:
        yield
    finally:
        with _lock:
            _passes.pop()
            if not _passes:
                _apply(_DASK_SETTINGS)
                ctypes.CDLL(None).malloc_trim(0)


def _apply(settings: dict[int, int]) -> None:
    for option, value in settings.items():
        ctypes.CDLL(None).mallopt(option, value)


@cache
def _has_dask_settings() -> bool:
    # glibc reads the environment once, at the start. `os.environ` also has what Dask set later, for its children.
    try:
        variables = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return False
    chosen = [name for name in variables if name.startswith((b"MALLOC_", b"GLIBC_TUNABLES="))]
    dask = b"MALLOC_TRIM_THRESHOLD_=%d" % _DASK_SETTINGS[_M_TRIM_THRESHOLD]
    thresholds = [name for name in chosen if b"threshold" in name.lower()]
    return thresholds == [dask] and platform.libc_ver()[0] == "glibc"
