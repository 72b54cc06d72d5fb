"""Reading and holding the cells on a Dask cluster. Each worker owns sections, and a lost one's go to the others."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
from distributed import KilledWorker, futures_of

from .._inmf.solve.problem import Cells, Job
from .chunks import ChunkMoments
from .files import address_of
from .reader import Reader
from .sources import is_dask
from .stack import StackedMatrix
from .worker import NotSetUpError, Session, Setup, forget, serve

logger = logging.getLogger("scintegrate")
_POLL_SECONDS, _PATIENCE_SECONDS, _MOST_LOSSES = 0.5, 600, 10
_SECTIONS_AT_ONCE = 32  # about two million cells


def _portable(matrix: Any) -> Any:
    """Replace open files by their addresses."""
    if isinstance(matrix, StackedMatrix):
        return StackedMatrix([replace(part, matrix=_portable(part.matrix)) for part in matrix.parts], matrix.shape[1])
    if is_dask(matrix) and futures_of(matrix):
        # A worker that waited for a lost chunk would hold the slot that is needed to compute it again.
        raise ValueError(
            "The matrix was persisted, but with client= the workers read and keep the cells themselves. Pass it "
            "without .persist(), or leave client= out."
        )
    if (address := address_of(matrix)) is None:
        return matrix
    address.check()  # a worker opens the path, which may by now lead to another file
    return address


class ClusterReader(Reader):
    """A reader whose passes run on the workers of `resources.client`."""

    def __init__(self, matrix: Any, *arguments: Any) -> None:
        super().__init__(matrix, *arguments)
        self._client = self._resources.client
        self._matrix = _portable(matrix)
        self._sections = [list(chunks) for _, chunks in groupby(self._chunks, lambda chunk: chunk.section)]
        self._token = uuid.uuid4().hex
        self._owners: dict[int, str] = {}
        self._set_up: set[str] = set()

    def interpret(self, *arguments: Any) -> None:
        """Have the workers read the matrix anew."""
        super().interpret(*arguments)
        self._forget()

    def _measure(self, measure: Callable) -> Iterator[ChunkMoments]:
        return reversed(list(self.run(Session.measure, lambda _: measure)))  # as one machine adds them up

    def _cache(self, cache: Callable) -> tuple[Cells, Iterator[ChunkMoments]]:
        return _ClusterCells(self, cache), self.run(Session.cache, lambda _: cache)

    def release(self) -> None:
        """Free the workers' blocks."""
        super().release()
        self._forget()

    def _forget(self) -> None:
        if self._set_up:
            self._set_up.clear()
            with suppress(OSError, RuntimeError):  # the cluster is gone, and the blocks with it
                self._client.run(forget, self._token, on_error="ignore")

    def run(self, action: Callable, argument_for: Callable[[np.ndarray], Any], *, at_once: bool = False) -> Iterator:
        """Yield the items that an action gives for each section, in order. A worker's argument suits its batches.

        Unless the results are small enough to take `at_once`, the caller holds those of only a few sections at a time.
        """
        sections = range(len(self._sections))
        step = len(sections) if at_once else max(_SECTIONS_AT_ONCE, 2 * len(self._client.nthreads()))
        for start in sections[::step]:
            yield from self._run_on(sections[start : start + step], action, argument_for)

    def _run_on(self, sections: range, action: Callable, argument_for: Callable) -> Iterator:
        results: dict[int, list] = {}
        for _ in range(_MOST_LOSSES):
            shares = self._share([section for section in sections if section not in results])
            futures = {worker: self._submit(worker, action, argument_for, own) for worker, own in shares.items()}
            try:
                for worker, future in futures.items():
                    if (parts := self._await(worker, future)) is not None:
                        results.update(zip(shares[worker], parts, strict=True))
                    else:
                        logger.warning("Lost the worker %s. Its cells are being read again.", worker)
                        self._set_up.discard(worker)
            finally:
                self._client.cancel([future for future in futures.values() if future is not None and not future.done()])
            if len(results) == len(sections):
                return chain.from_iterable(results.pop(section) for section in sections)
        raise RuntimeError(f"Workers were lost {_MOST_LOSSES} times in one pass. They may be running out of memory.")

    def _share(self, sections: list[int]) -> dict[str, list[int]]:
        """Return each worker's sections, giving those without a living owner to the workers by their threads."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (threads := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise RuntimeError(f"The cluster has had no worker for {_PATIENCE_SECONDS} seconds.")
            time.sleep(_POLL_SECONDS)
        slots = [worker for worker, count in threads.items() for _ in range(count)]
        orphans = [section for section in sections if self._owners.get(section) not in threads]
        self._owners |= {section: slots[place * len(slots) // len(orphans)] for place, section in enumerate(orphans)}
        shares: dict[str, list[int]] = {}
        for section in sections:
            shares.setdefault(self._owners[section], []).append(section)
        return shares

    def _submit(self, worker: str, action: Callable, argument_for: Callable, sections: list[int]) -> Any:
        setup = None
        if worker not in self._set_up:
            setup = Setup(self._matrix, self.wrap, self._sections, self._resources.scratch_dir)
            self._set_up.add(worker)
        batches = np.unique(
            np.concatenate([chunk.batches for section in sections for chunk in self._sections[section]])
        )
        try:
            (order,) = self._client.scatter(
                [(setup, action, argument_for(batches), sections)], [worker], hash=False, timeout=5
            )
        except (OSError, KeyError, TimeoutError):
            return None
        return self._client.submit(serve, self._token, order, workers=[worker], pure=False)

    def _await(self, worker: str, future: Any) -> list | None:
        """Return the task's result, or None if its worker was lost."""
        while future is not None:
            try:
                if future.exception(_POLL_SECONDS) is None and worker not in self._client.nthreads():
                    return None
                return future.result(_PATIENCE_SECONDS)
            except TimeoutError:
                if worker not in self._client.nthreads():
                    return None
            except (CancelledError, KilledWorker, NotSetUpError):
                return None
        return None


class _ClusterCells:
    def __init__(self, reader: ClusterReader, cache: Callable) -> None:
        self._reader, self._cache = reader, cache

    def map(self, job: Job) -> Iterator:
        return self._reader.run(Session.visit, lambda batches: (self._cache, "map", job.for_batches(batches)))

    def sum(self, job: Job) -> Iterator:
        return self._reader.run(Session.visit, lambda own: (self._cache, "sum", job.for_batches(own)), at_once=True)
