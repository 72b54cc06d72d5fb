"""Matrices in h5ad and zarr files, opened without being loaded."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import zarr
from anndata.io import sparse_dataset


def open_root(path: Path) -> Any:
    """Open an h5ad file or a zarr folder for reading. It closes when nothing refers to it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    try:
        return zarr.open_group(path, mode="r", use_consolidated=False) if path.is_dir() else h5py.File(path, "r")
    except (OSError, ValueError) as error:
        raise OSError(f"Cannot open {path} as an h5ad file or a zarr folder: {error}") from error


def lazy_matrix(element: Any) -> Any:
    """Return a stored matrix without reading it."""
    return sparse_dataset(element) if isinstance(element, h5py.Group | zarr.Group) else element


def stored_element(matrix: Any) -> Any:
    """Return the h5py or zarr object behind a matrix, or None if there is none."""
    element = getattr(matrix, "group", matrix)
    return element if isinstance(element, h5py.Group | h5py.Dataset | zarr.Group | zarr.Array) else None


def declared_bytes(element: Any) -> int:
    """Return what a stored array, or a group of them, says that it holds."""
    if isinstance(element, h5py.Group | zarr.Group):
        return sum(declared_bytes(element[name]) for name in element)
    return math.prod(element.shape or ()) * element.dtype.itemsize


def local_folder(element: zarr.Group | zarr.Array) -> Path | None:
    """Return the folder of a zarr object, if its store is a local one."""
    return Path(element.store.root, element.path) if isinstance(element.store, zarr.storage.LocalStore) else None


def _stamp(path: Path) -> tuple[int, ...]:
    """Return what changes when a file, or any file in a folder, is replaced, cut short or removed."""
    files = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return len(files), sum(file.st_size for file in files), sum(file.st_mtime_ns for file in files)


def _changed(path: object) -> OSError:
    return OSError(f"{path} was changed, cut short or replaced while it was in use. Open it again and rerun.")


@dataclass(frozen=True)
class FileMatrix:
    """The address of a stored matrix. It holds no file open, and can be sent to another process."""

    path: Path
    key: str
    stamp: tuple[int, ...]

    @classmethod
    def at(cls, path: Path, key: str) -> Self:
        """Note a matrix as it is now."""
        path = path.resolve()
        return cls(path, key, _stamp(path / key if path.is_dir() else path))

    def check(self) -> None:
        """Refuse a file that is no longer the one that was opened."""
        if self != self.at(self.path, self.key):
            raise _changed(self.path)

    def open(self) -> Any:
        """Return the matrix, unread."""
        self.check()
        return lazy_matrix(open_root(self.path)[self.key])


class Watch:
    """Notices damage to an open matrix. HDF5 and zarr both read what has gone missing as zeros."""

    def __init__(self, matrix: Any) -> None:
        self._element = stored_element(matrix)
        self._before = self._state()

    def _state(self) -> tuple[int, ...]:
        element = self._element
        if isinstance(element, zarr.Group | zarr.Array):
            return () if (folder := local_folder(element)) is None else _stamp(folder)
        if element is None or element.file.driver != "sec2" or element.file.mode != "r":
            return ()
        # The descriptor, not the path: a file that was renamed or replaced still reads correctly.
        status = os.fstat(element.file.id.get_vfd_handle())
        if status.st_size < element.file.id.get_filesize():
            raise _changed(element.file.filename)
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        """Raise if the storage has changed since this watch began."""
        if self._state() != self._before:
            element = self._element
            raise _changed(element.file.filename if hasattr(element, "file") else local_folder(element))
