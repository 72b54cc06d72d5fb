"""Matrices in h5ad and zarr files, opened without being loaded."""

import math
import os
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import h5py
import zarr
from anndata.io import sparse_dataset

ZARR_MARKERS = ("zarr.json", ".zgroup")


def is_zarr(path: Path) -> bool:
    """Tell whether a folder is a zarr group."""
    return any((path / name).is_file() for name in ZARR_MARKERS)


def open_root(path: Path) -> Any:
    """Open an HDF5 file, or a zarr folder or zip, for reading. It closes when nothing refers to it."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    open_group = partial(zarr.open_group, mode="r", use_consolidated=False)
    try:
        if path.is_dir():
            return open_group(_CheckedStore(path.resolve(), read_only=True))
        if path.suffix != ".zip":
            return h5py.File(path.resolve(), "r")
        with zipfile.ZipFile(path) as archive:  # zipping a folder puts the store one level down
            groups = [name.rpartition("/")[0] for name in archive.namelist() if name.endswith(ZARR_MARKERS)]
        return open_group(zarr.storage.ZipStore(path.resolve(), mode="r"), path=min(groups, key=len, default=""))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise OSError(f"Cannot open {path} as an HDF5 file or a zarr store: {error}") from error


class _CheckedStore(zarr.storage.LocalStore):
    """Refuses every read once the `pinned` folder is replaced. zarr holds no file open, and would read the new one."""

    pinned: tuple[Path, int] | None = None

    @property
    def root(self) -> Path:
        if self.pinned and not (self.pinned[0].exists() and self.pinned[0].stat().st_mtime_ns == self.pinned[1]):
            raise changed(self._folder)
        return self._folder

    @root.setter
    def root(self, folder: Path) -> None:
        self._folder = folder


def stored_element(matrix: Any) -> Any:
    """Return the h5py or zarr object behind a matrix, or None if there is none."""
    element = getattr(matrix, "group", matrix)
    return element if isinstance(element, h5py.Group | h5py.Dataset | zarr.Group | zarr.Array) else None


def declared_bytes(element: Any) -> int:
    """Return what a stored array, or a group of them, says that it holds."""
    if isinstance(element, h5py.Group | zarr.Group):
        return sum(declared_bytes(element[name]) for name in element)
    return math.prod(element.shape or ()) * element.dtype.itemsize


def local_folder(element: Any) -> Path | None:
    """Return the folder of a zarr object, if its store is a local one."""
    store = getattr(element, "store", None)
    return Path(store.root, element.path) if isinstance(store, zarr.storage.LocalStore) else None


def _stamp(*files: os.stat_result) -> tuple[int, ...]:
    """Return what changes when any of these files is replaced, cut short or removed."""
    return len(files), sum(file.st_size for file in files), sum(file.st_mtime_ns for file in files)


def changed(path: object) -> OSError:
    """Return the refusal to read on."""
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
        files = (path / key).rglob("*") if path.is_dir() else [path]
        return cls(path.resolve(), key, _stamp(*(file.stat() for file in files if file.is_file())))

    def check(self) -> None:
        """Refuse a file that is no longer the one that was opened."""
        if self != self.at(self.path, self.key):
            raise changed(self.path)

    def open(self) -> Any:
        """Return the matrix, unread, with this as its `address`."""
        self.check()
        element = open_root(self.path)[self.key]
        if (folder := local_folder(element)) is not None:
            element.store.pinned = folder, folder.stat().st_mtime_ns
        matrix = sparse_dataset(element) if isinstance(element, h5py.Group | zarr.Group) else element
        matrix.address = self
        return matrix


def _present_address(element: Any) -> FileMatrix | None:
    if isinstance(element, FileMatrix):
        return FileMatrix.at(element.path, element.key)
    if local_folder(element) is not None:
        return FileMatrix.at(Path(element.store.root), element.path)
    if not isinstance(element, h5py.HLObject) or (file := element.file).driver != "sec2":
        return None
    # The descriptor, not the path: a file that was renamed or replaced still reads correctly.
    status = os.fstat(file.id.get_vfd_handle())
    if file.mode == "r" and status.st_size < file.id.get_filesize():
        raise changed(file.filename)
    return FileMatrix(Path(file.filename).resolve(), element.name.lstrip("/"), _stamp(status))


def address_of(matrix: Any) -> FileMatrix | None:
    """Return where the values that this matrix reads were stored, if in a local file. Its `check` says if they are."""
    if isinstance(matrix, FileMatrix):
        return matrix
    return getattr(matrix, "address", None) or _present_address(stored_element(matrix))


class Watch:
    """Notices damage to a matrix, open or at an address. HDF5 and zarr both read what has gone missing as zeros."""

    def __init__(self, matrix: Any) -> None:
        self._element = matrix if isinstance(matrix, FileMatrix) else stored_element(matrix)
        writable = isinstance(self._element, h5py.HLObject) and self._element.file.mode != "r"
        self._opened = None if writable else address_of(matrix)
        self.check()

    def check(self) -> None:
        """Raise if the storage has changed since it was opened, or if that is not known, since this watch began."""
        if self._opened and (now := _present_address(self._element)) and now.stamp != self._opened.stamp:
            raise changed(self._opened.path)
