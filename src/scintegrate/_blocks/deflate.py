"""Reading gzip-compressed HDF5 on all cores. h5py would decode it on one, under its global lock."""

from itertools import product
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_PIPELINES = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])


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
    """Wrap a plain gzip dataset whose chunks all exist, and return any other array as it is."""
    if not isinstance(array, h5py.Dataset) or array.compression != "gzip":
        return array
    properties = array.id.get_create_plist()
    pipeline = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    complete = array.id.get_num_chunks() == np.prod(-(-np.array(array.shape) // array.chunks))
    return DeflatedArray(array) if pipeline in _PIPELINES and complete else array
