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
from threadpoolctl import ThreadpoolController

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
        executor = ThreadPoolExecutor(size, thread_name_prefix="scintegrate")
        try:
            yield Pool(executor, size)
        finally:
            executor.shutdown(cancel_futures=True)


class _BlasLimit:
    """BLAS's thread count is global, so the first pool to open lowers it and the last to close restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pools = 0
        self.restore: Callable[[], None] = lambda: None


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.__init__)  # type: ignore[misc]


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # loads scipy's own BLAS, which the controller must see

    return ThreadpoolController()


@contextmanager
def _serial_blas() -> Iterator[None]:
    with _limit.lock:
        if _limit.pools == 0:
            _limit.restore = _libraries().limit(limits=1, user_api="blas").restore_original_limits
        _limit.pools += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.pools -= 1
            if _limit.pools == 0:
                _limit.restore()
