"""What a Dask worker keeps and does for a call: the same chunks, blocks and kernels as on one machine."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._numerics.threads import Pool, thread_count, thread_pool
from .allocator import reusing_buffers
from .available import total_memory
from .cells import LocalCells, StoredBlock, group_pieces
from .chunks import Chunk, ChunkMoments
from .files import FileMatrix
from .sources import Source, open_source
from .store import Store


class NotSetUpError(LookupError):
    """The worker has not been told of this call, or has restarted since."""


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to read any section."""

    matrix: Any
    wrap: Callable[[Source], Source] | None
    sections: list[list[Chunk]]
    scratch_dir: Any


class Session:
    """One call's source, scratch space and blocks on one worker."""

    def __init__(self, setup: Setup, store: Store, pool: Pool) -> None:
        self.setup, self.store = setup, store
        matrix = setup.matrix.open() if isinstance(setup.matrix, FileMatrix) else setup.matrix
        source = open_source(matrix, store, pool)
        self.source = source if setup.wrap is None else setup.wrap(source)
        self.blocks: dict[int, list[StoredBlock]] = {}

    def _read(self, job: Callable[[Chunk], Any], section: int, pool: Pool) -> list:
        results = list(pool.map(job, self.setup.sections[section]))
        if isinstance(self.setup.matrix, FileMatrix):
            self.setup.matrix.check()
        return results

    def measure(self, measure: Callable, section: int, pool: Pool) -> list[ChunkMoments]:
        """Return the moments of a section's chunks."""
        return self._read(partial(measure, self.source), section, pool)

    def cache(self, cache: Callable, section: int, pool: Pool) -> list[ChunkMoments]:
        """Read a section into blocks, and return the moments of its chunks."""
        results = self._read(partial(cache, self.source, self.store), section, pool)
        self.blocks[section] = group_pieces((piece for pieces, _ in results for piece in pieces), self.store, pool)
        return [moments for _, moments in results]

    def visit(self, how: tuple[Callable, str, Callable], section: int, pool: Pool) -> list:
        """Map or sum a job over a section's blocks, reading them first if they were another worker's."""
        cache, method, job = how
        if section not in self.blocks:
            self.cache(cache, section, pool)
        return list(getattr(LocalCells(self.blocks[section], pool), method)(job))


# Blocks live outside Dask's own store, which would try to move them between workers or pickle them to disk.
_sessions: dict[tuple[str, str], Session] = {}
_lock = threading.Lock()


def serve(token: str, order: tuple[Setup | None, Callable, Any, list[int]]) -> list:
    """Run one of `Session`'s methods on some sections, on all of this worker's threads."""
    from distributed import get_worker

    setup, action, argument, sections = order
    worker = get_worker()
    with reusing_buffers(), thread_pool(worker.state.nthreads) as pool:
        if (session := _sessions.get((token, worker.address))) is None:
            if setup is None:
                raise NotSetUpError(token)
            cache = cache_bytes(worker.memory_manager.memory_limit, worker.state.nthreads)
            store = Store(cache, setup.scratch_dir or worker.local_directory)
            session = Session(setup, store, pool)
            with _lock:
                _sessions[token, worker.address] = session
        return [action(session, argument, section, pool) for section in sections]


def cache_bytes(worker_limit: int | None, threads: int) -> int:
    """Return how much of its blocks a worker keeps in memory."""
    # Dask does not see the limit of a parent cgroup, which the workers of one job share as they share its cores.
    share = total_memory() * min(threads / thread_count(None), 1)
    # Dask pauses a worker at 80% of its limit, and the rest of the call needs room too.
    return int(0.4 * min(worker_limit or 1 << 32, share))


def forget(token: str) -> None:
    """Drop a call's blocks and scratch file."""
    with _lock:
        for key in [key for key in _sessions if key[0] == token]:
            _sessions.pop(key).store.close()
