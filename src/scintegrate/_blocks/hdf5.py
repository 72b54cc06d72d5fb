"""Reading HDF5 datasets on all cores. h5py would copy and decode them on one, under its global lock."""

import os
from itertools import product
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil
from isal import isal_zlib
from numpy.typing import NDArray

from .files import changed
from .rows import overlaps

_PIPELINES = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])


class PlainArray:
    """An uncompressed vector that takes slices. `offsets` are where its chunks lie in the file."""

    def __init__(self, dataset: h5py.Dataset, offsets: NDArray[np.int64]) -> None:
        self._dataset, self._file = dataset, dataset.file.id
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks
        size = (self.chunks or self.shape)[0] * self.dtype.itemsize
        firsts = np.flatnonzero(np.diff(offsets, prepend=-size - 1) != size)  # adjacent chunks take one read
        self._tops, self._offsets = np.append(firsts, len(offsets)) * size, offsets[firsts]

    def __getitem__(self, lines: slice) -> NDArray:
        start, stop, _ = lines.indices(self.shape[0])
        out, descriptor = np.empty(stop - start, self.dtype), self._file.get_vfd_handle()
        left = out.view(np.uint8)
        for run, first, end in overlaps(self._tops, start * out.itemsize, stop * out.itemsize):
            while first < end:
                if not (count := os.preadv(descriptor, [left[: end - first]], self._offsets[run] + first)):
                    raise changed(self._dataset.file.filename)
                left, first = left[count:], first + count
        return out


class DeflatedArray:
    """A gzip-compressed dataset that takes slices of its first axis."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._shuffled = dataset.shuffle
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __getitem__(self, lines: slice) -> NDArray:
        start, stop, _ = lines.indices(self.shape[0])
        out = np.empty((stop - start, *self.shape[1:]), self.dtype)
        height = self.chunks[0]
        across = (range(0, size, step) for size, step in zip(self.shape[1:], self.chunks[1:], strict=True))
        for top, *corner in product(range(start - start % height, stop, height), *across):
            with phil:  # h5py omits its lock from this one call, and HDF5 is not thread-safe
                skipped_filters, packed = self._dataset.id.read_direct_chunk((top, *corner))
            if skipped_filters:
                return self._dataset[lines]
            first = max(top, start)
            columns = (slice(left, left + step) for left, step in zip(corner, self.chunks[1:], strict=True))
            target = out[first - start : top + height - start, *columns]
            target[...] = self._decode(packed)[first - top :][tuple(map(slice, target.shape))]
        return out

    def _decode(self, packed: bytes) -> NDArray:
        size = self.dtype.itemsize * int(np.prod(self.chunks))
        try:
            plain = np.frombuffer(isal_zlib.decompress(packed, bufsize=size), np.uint8)
        except isal_zlib.error as error:
            raise OSError(f"{self._dataset.file.filename} is damaged: {error}") from error
        if self._shuffled:
            plain = np.stack(list(plain.reshape(self.dtype.itemsize, -1)), axis=1)
        return plain.view(self.dtype).reshape(self.chunks)


def parallel_readable(array: Any) -> Any:
    """Wrap a plain or gzip dataset whose chunks all exist, and return any other array as it is."""
    if not isinstance(array, h5py.Dataset) or not array.size:
        return array
    properties = array.id.get_create_plist()
    pipeline = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    if pipeline in _PIPELINES and array.id.get_num_chunks() == np.prod(-(-np.array(array.shape) // array.chunks)):
        return DeflatedArray(array)
    if not pipeline and _lies_as_in_memory(array) and (offsets := _chunk_offsets(array)).min() >= 0:
        return PlainArray(array, offsets)
    return array


def _lies_as_in_memory(array: h5py.Dataset) -> bool:
    # A writable file may hold newer values in HDF5's buffers. Its releases count offsets behind a user block unalike.
    file = array.file
    return (
        array.ndim == 1
        and (file.driver, file.mode, file.userblock_size) == ("sec2", "r", 0)
        and array.id.get_type() == h5py.h5t.py_create(array.dtype)
        and hasattr(os, "preadv")
        and hasattr(array.id, "chunk_iter")
    )


def _chunk_offsets(array: h5py.Dataset) -> NDArray[np.int64]:
    """Return -1 for a chunk that the file does not hold. A contiguous dataset is one chunk."""
    if array.chunks is None:
        return np.array([array.id.get_offset() or -1])
    (size,), count = array.chunks, array.id.get_num_chunks()
    if count != -(-array.shape[0] // size):
        return np.array([-1])
    offsets = np.full(count, -1)
    array.id.chunk_iter(lambda chunk: offsets.__setitem__(chunk.chunk_offset[0] // size, chunk.byte_offset))
    return offsets
