"""Arrays kept in memory up to a budget, and in a scratch file beyond it."""

import mmap
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

Loader = Callable[[], tuple[NDArray, ...]]
_ALIGNMENT = 8


class Store:
    """Holds arrays until it is closed.

    The scratch file has no name, so the system reclaims it however the process ends. Each read maps only its own part,
    which keeps the file out of the resident memory.
    """

    def __init__(self, budget: int, folder: str | os.PathLike[str] | None = None) -> None:
        self.budget = budget
        self.folder = folder
        self.scratch_bytes = 0
        self._held = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the scratch file."""
        if self._file is not None:
            with suppress(OSError):  # bytes that a full disk refused are no longer wanted
                self._file.close()

    def put(self, *arrays: NDArray) -> Loader:
        """Keep contiguous 1-d arrays, and return what loads them."""
        size = sum(array.nbytes for array in arrays)
        with self._lock:
            if size == 0 or self._held + size <= self.budget:
                self._held += size
                return _held(arrays)
            try:
                return self._spill(arrays)
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"Cannot write scratch data in {self.folder or tempfile.gettempdir()} after "
                    f"{self.scratch_bytes / 2**30:.2f} GiB: {error.strerror}. "
                    "Pass scratch_dir= a writable folder with more room, or raise memory_limit=.",
                ) from error

    def _spill(self, arrays: tuple[NDArray, ...]) -> Loader:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="scintegrate-", dir=self.folder)  # noqa: SIM115
        file = self._file
        start = self.scratch_bytes - self.scratch_bytes % mmap.ALLOCATIONGRANULARITY
        layout = []
        for array in arrays:
            layout.append((array.dtype, array.size, self.scratch_bytes - start))
            self.scratch_bytes += file.write(array.data) + file.write(bytes(-array.nbytes % _ALIGNMENT))
        file.flush()
        length = self.scratch_bytes - start

        def load() -> tuple[NDArray, ...]:
            window = mmap.mmap(file.fileno(), length, offset=start, access=mmap.ACCESS_READ)
            return tuple(np.frombuffer(window, *place) for place in layout)

        return load


def _held(arrays: tuple[NDArray, ...]) -> Loader:
    # A view would keep its whole base alive. Read-only, like the mapped arrays, they share one compiled kernel.
    owned = tuple(array if array.base is None or array.base.size == array.size else array.copy() for array in arrays)
    for array in owned:
        array.flags.writeable = False
    return lambda: owned
