"""Sharing a memory limit between a fit's arrays, its threads' buffers and the block cache."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._numerics.products import padded_width
from .._numerics.threads import thread_count
from .available import available_memory, total_memory
from .chunks import plan_chunks
from .reader import Resources
from .sources import dask_rows, is_dask
from .stack import StackedMatrix

_MIB = 1 << 20
_BACKED_CACHE = 64 * _MIB
_PROBED_CELLS = 64
_SELECTED_EXCESS = 3  # how many times as often a selected gene may be detected as the average one
_UNITS = {
    f"{prefix}{tail}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for tail, base in [("B", 1000), ("IB", 1024)]
}


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes that a call needs whatever its threads, and for each thread."""

    fixed: int
    per_thread: int


def estimate_memory(
    matrix: Any, batches: NDArray[np.int32], n_genes: int, n_comps: int, sample_size: int
) -> MemoryEstimate:
    """Bound the memory of a fit from the shape and density of its input."""
    (n_cells, n_columns), n_batches, width = matrix.shape, int(batches.max()) + 1, padded_width(n_comps)
    chunks, density = plan_chunks(batches), _values_of_a_cell(matrix)
    cell_bytes = int(8 * min(n_genes, density, _SELECTED_EXCESS * density * n_genes / n_columns))
    per_cell = 3 * 4 * width + 32  # the blocks' H, the result's H and embedding, and row numbers
    per_batch = max(5 * 4 * n_genes * width, 16 * n_columns)  # two V, B and their stored copies; or the genes' moments
    sample = min(sample_size, n_cells) * (2 * cell_bytes + 8 * width)
    mixed = max(len(np.unique(chunk.batches)) for chunk in chunks)
    longest = max(len(chunk.batches) for chunk in chunks)
    chunk = max(2 * longest * cell_bytes, 2 * 16 * n_columns * mixed) + 32 * _MIB
    return MemoryEstimate(n_cells * per_cell + n_batches * per_batch + sample, chunk + 8 * 4 * n_genes * width)


def _values_of_a_cell(matrix: Any) -> float:
    """Return about how many non-zero values a cell has, without reading more than a few."""
    if isinstance(matrix, StackedMatrix):
        return max(_values_of_a_cell(part.open()) for part in matrix.parts[:: -(-len(matrix.parts) // 8)])
    if hasattr(matrix, "format"):
        return (matrix.data if sp.issparse(matrix) else matrix.group["data"]).shape[0] / max(matrix.shape[0], 1)
    head = dask_rows(matrix, 0) if is_dask(matrix) else matrix[:_PROBED_CELLS]
    return (head.nnz if sp.issparse(head) else np.count_nonzero(head)) / max(head.shape[0], 1)


def share_memory(
    estimate: MemoryEstimate, limit: int | str | None, n_jobs: int | None, *, lazy: bool
) -> tuple[int, int]:
    """Return the threads and the bytes of cache that fit. A call that cannot fit is refused before it starts."""
    total = total_memory()
    allowed = total if limit is None else min(_parse_bytes(limit), total)
    needed = estimate.fixed + estimate.per_thread
    if needed > allowed:
        size = f"{allowed / 2**30:.2f} GiB"
        what = f"this machine has {size} for this process" if allowed == total else f"memory_limit allows {size}"
        raise MemoryError(
            f"This needs about {needed / 2**30:.2f} GiB, but {what}. Memory grows with "
            "batches x genes x n_comps and with cells x n_comps: lower one of those, or allow more memory."
        )
    # Further threads and the cache only add speed, so they get no memory that is in use.
    room = max(min(allowed, available_memory()), needed) - estimate.fixed
    threads = min(thread_count(n_jobs), room // estimate.per_thread)
    spare = room - threads * estimate.per_thread
    return threads, spare if limit is not None else min(spare, _default_cache(lazy=lazy))


def light_resources(n_jobs: int | None, *, lazy: bool) -> Resources:
    """Return what a call may use that reads a matrix but fits nothing."""
    return Resources(n_jobs, _default_cache(lazy=lazy))


def _default_cache(*, lazy: bool) -> int:
    half = available_memory() // 2
    return min(_BACKED_CACHE, half) if lazy else half


def _parse_bytes(limit: int | str) -> int:
    if isinstance(limit, Real):
        return int(limit)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]I?B)", str(limit).strip().upper())
    if match is None:
        raise ValueError(
            f"memory_limit must be a number of bytes, or text such as '2GB' or '512MiB', but is {limit!r}."
        )
    return int(float(match[1]) * _UNITS[match[2]])
