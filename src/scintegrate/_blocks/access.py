"""Opening a reader, on this machine or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._numerics.threads import thread_pool
from .reader import Reader, Resources
from .store import Store


@contextmanager
def open_reader(matrix: Any, batches: NDArray[np.int32], resources: Resources) -> Iterator[Reader]:
    """Provide a reader. Its threads stop, and then its scratch file goes, however the work ends."""
    kind: Any = Reader
    if resources.client is not None:
        if not hasattr(resources.client, "nthreads"):
            raise TypeError(f"client must be a distributed.Client, but is {type(resources.client).__name__}.")
        from .cluster import ClusterReader

        kind = ClusterReader
    reader = None
    try:
        with Store(resources.cache_bytes, resources.scratch_dir) as store, thread_pool(resources.n_jobs) as pool:
            yield (reader := kind(matrix, batches, store, pool, resources))
    finally:
        if reader is not None:
            reader.release()
