"""Arrays kept in memory up to a budget, and in a scratch file beyond it."""

import mmap
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

Loader = Callable[[], tuple[NDArray, ...]]
_ALIGNMENT = 8


class Store:
    """Holds arrays until it is closed.

    Scratch files have no names, so the system reclaims them however the process ends. Each thread writes its own, since
    a file takes one write at a time.
    """

    def __init__(self, budget: int, folder: str | os.PathLike[str] | None = None) -> None:
        self.budget = budget
        self.folder = folder
        self._held = 0
        self._idle: list[_ScratchFile] = []
        self._files: list[_ScratchFile] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def scratch_bytes(self) -> int:
        """The size of the scratch files."""
        return sum(file.size for file in self._files)

    def close(self) -> None:
        """Remove the scratch files."""
        for file in self._files:
            file.close()

    def put(self, *arrays: NDArray) -> Loader:
        """Keep contiguous 1-d arrays, and return what loads them."""
        size = sum(array.nbytes for array in arrays)
        with self._lock:
            if size == 0 or self._held + size <= self.budget:
                self._held += size
                return _held(arrays)
            file = self._idle.pop() if self._idle else None
        try:
            if file is None:
                self._files.append(file := _ScratchFile(self.folder))
            load = file.append(arrays)
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write scratch data in {self.folder or tempfile.gettempdir()} after "
                f"{self.scratch_bytes / 2**30:.2f} GiB: {error.strerror}. "
                "Pass scratch_dir= a writable folder with more room, or raise memory_limit=.",
            ) from error
        self._idle.append(file)
        return load


class _ScratchFile:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._file = tempfile.TemporaryFile(prefix="scintegrate-", dir=folder)  # noqa: SIM115
        self.size = 0

    def close(self) -> None:
        with suppress(OSError):  # bytes that a full disk refused are no longer wanted
            self._file.close()

    def append(self, arrays: tuple[NDArray, ...]) -> Loader:
        start, layout = self.size - self.size % mmap.ALLOCATIONGRANULARITY, []
        for array in arrays:
            layout.append((array.dtype, array.size, self.size - start))
            self.size += self._file.write(array.data) + self._file.write(bytes(-array.nbytes % _ALIGNMENT))
        self._file.flush()
        return partial(self._load, start, self.size - start, layout)

    def _load(self, start: int, length: int, layout: list[tuple]) -> tuple[NDArray, ...]:
        # Mapping only this part keeps the file out of the resident memory.
        window = mmap.mmap(self._file.fileno(), length, offset=start, access=mmap.ACCESS_READ)
        return tuple(np.frombuffer(window, *place) for place in layout)


def _held(arrays: tuple[NDArray, ...]) -> Loader:
    # A view would keep its whole base alive. Read-only, like the mapped arrays, they share one compiled kernel.
    owned = tuple(array if array.base is None or array.base.size == array.size else array.copy() for array in arrays)
    for array in owned:
        array.flags.writeable = False
    return lambda: owned
