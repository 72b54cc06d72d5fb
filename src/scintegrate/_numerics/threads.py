"""Serial `nogil` kernels on a pool of threads, which unlike numba's `parallel=True` survives forks and threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Return the threads to use. None or -1 is every core that CPU affinity and cgroup limits allow, -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of threads, or None for all cores, but is {n_jobs!r}.")
    cores, wanted = int(cpu_count()), int(n_jobs or -1)
    # Far more threads than cores would only hold buffers.
    return min(wanted, 4 * cores) if wanted > 0 else max(cores + 1 + wanted, 1)


class Pool:
    """Maps functions over items, in order and with few results in flight."""

    def __init__(self, executor: ThreadPoolExecutor | None, size: int) -> None:
        self._executor = executor
        self.size = size

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` for each item, in the items' order."""
        if self._executor is None or self.size == 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            if len(pending) > 2 * self.size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def each(self, function: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Call `function` on each item for its effect."""
        deque(self.map(function, items), maxlen=0)


SERIAL = Pool(None, 1)


@contextmanager
def thread_pool(n_jobs: int | None) -> Iterator[Pool]:
    """Provide a pool. BLAS runs on one thread meanwhile, so results do not depend on the number of cores."""
    size = thread_count(n_jobs)
    with _serial_blas():
        executor = ThreadPoolExecutor(size, thread_name_prefix="scintegrate", initializer=_limit_this_thread)
        try:
            yield Pool(executor, size)
        finally:
            executor.shutdown(cancel_futures=True)


class _SharedLimits:
    """The libraries with one thread count for the process. The first pool lowers it, and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pools = 0
        self.original: dict[LibController, int] = {}


_shared = _SharedLimits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # loads scipy's own BLAS, which the controller must see

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Limit BLAS for the calling thread. MKL and OpenMP builds count by thread, and the others by process."""
    with _shared.lock:
        own = _limit_this_thread()
        for library in [library for library in own if _count_in_new_thread(library) == 1]:
            _shared.original.setdefault(library, own.pop(library))
        _shared.pools += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.pools -= 1
            if _shared.pools == 0:
                own, _shared.original = own | _shared.original, {}
            _set_counts(own)


def _limit_this_thread() -> dict[LibController, int]:
    """Lower each library to one thread, and return the counts that were higher."""
    higher = {library: count for library in _libraries().lib_controllers if (count := library.num_threads or 1) > 1}
    _set_counts(dict.fromkeys(higher, 1))
    return higher


def _set_counts(counts: dict[LibController, int]) -> None:
    # Once a thread has set a count of the process, threadpoolctl ignores all others until it leaves such a block.
    with _libraries().select(user_api=[]).limit():
        for library, count in counts.items():
            library.set_num_threads(count)


def _count_in_new_thread(library: LibController) -> int:
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(library.get_num_threads).result()
