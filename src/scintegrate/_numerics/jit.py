"""How the package compiles its kernels, and keeps the machine code on disk.

This is the only file that uses numba's private names.
"""

import hashlib
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import ismodule
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])
logger = logging.getLogger("scintegrate")


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, and keep the machine code on disk if any folder allows.

    Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
    """
    fastmath = {"reassoc", "contract", "nsz"}
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", fastmath=fastmath)(function)
    try:
        compiled._cache = _KernelCache(function)
    except Exception as error:  # noqa: BLE001  # no writable folder, no source file, or another layout of numba
        logger.debug("%s will be compiled in every process: %r", function.__name__, error)
    return compiled


class _KernelCache(FunctionCache):
    """numba's cache, which here notices changes in other files, and whose failures only cost a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _LabelledFiles(self.cache_path, self._impl.filename_base, _source_digest(function))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # noqa: BLE001  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # noqa: BLE001  # a full disk, a quota, or a damaged index
            logger.debug("Could not save a kernel in %s: %r", self.cache_path, error)


class _LabelledFiles(IndexDataCacheFile):
    """Machine code that says what it is for.

    numba writes its index first and reuses file names. After a failed write, or when two processes write at once, the
    index can therefore point to the code of an older release or of other argument types.
    """

    def save(self, key: Any, code: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), code))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[1] if found and found[0] == (self._version, self._source_stamp, key) else None


def _source_digest(function: Callable[..., Any]) -> str:
    """Hash the function's module, all of its package that this draws on, and the constants that they import."""
    package = function.__module__.partition(".")[0]
    digest, names = hashlib.sha256(), [function.__module__]
    for name in names:
        module = vars(sys.modules[name])
        digest.update(Path(module["__file__"]).read_bytes())
        for value in [value for key, value in module.items() if not key.startswith("__")]:
            digest.update(_constant_bytes(value))
            home = value.__name__ if ismodule(value) else str(getattr(value, "__module__", ""))
            if home.partition(".")[0] == package and home not in names:
                names.append(home)
    return digest.hexdigest()


def _constant_bytes(value: Any) -> bytes:
    """Return the bytes of a global that numba would freeze into the code, and none for any other."""
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_constant_bytes, value))
    if isinstance(value, int | float | str):
        return repr(value).encode()
    if isinstance(value, np.generic | np.ndarray) and value.dtype != object:
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    return b""
