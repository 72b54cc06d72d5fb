"""Writing beside a target, and taking its name only when complete."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import h5py
import zarr
from zarr.storage import LocalStore

from .._blocks.files import is_zarr


def check_target(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Path:
    """Return the real path to write, or say why it cannot be written. Worth calling before long work."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")
    if target.is_dir() and any(target.iterdir()) and not (Path(path).suffix == ".zarr" and is_zarr(target)):
        raise IsADirectoryError(f"Will not replace {path}: it is a folder, and not a zarr store.")
    for source in inputs:
        if target.exists() and any(folder.exists() and folder.samefile(target) for folder in source.resolve().parents):
            raise ValueError(f"The input {source} lies inside {path}, and would be lost. Write to another place.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Provide a path to write. On success it replaces the target, and on failure the target is untouched."""
    target = check_target(path)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name[:100]}.", suffix=".partial", dir=target.parent))
    new, old = folder / "new", folder / "old"
    try:
        yield new
        _sync(new)
        if target.exists() and target.is_dir() == new.is_dir():
            shutil.copymode(target, new)
        if target.is_dir() or (target.exists() and new.is_dir()):
            target.rename(old)  # no system call swaps folders
        new.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"{os.strerror(error.errno)}. {path} is as it was", error.filename) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(folder, ignore_errors=True)


def _sync(path: Path) -> None:
    """Wait for the disk. Network and thinly provisioned file systems report a failed write no sooner."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and not file.is_symlink():
            with file.open("rb" if os.name == "posix" else "rb+") as opened:
                os.fsync(opened.fileno())


@contextmanager
def new_hdf5(path: Path, header: bytes = b"") -> Iterator[h5py.File]:
    """Create an HDF5 file in which every failed write raises.

    HDF5 empties a dataset's two buffers as the dataset is freed, where Python can only print an error. So it gets none.
    """
    access, creation = h5py.h5p.create(h5py.h5p.FILE_ACCESS), h5py.h5p.create(h5py.h5p.FILE_CREATE)
    access.set_cache(0, 0, 0, 0.75)
    access.set_sieve_buf_size(0)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    creation.set_obj_track_times(False)
    creation.set_userblock(512 if header else 0)
    file = h5py.File(h5py.h5f.create(os.fsencode(path), fcpl=creation, fapl=access))
    try:
        yield file
        file.flush()
        file.close()
    except BaseException as error:
        with suppress(OSError, RuntimeError):
            file.close()
        if code := re.search(r"errno = (\d+)", str(error)):  # h5py's type depends on the step that failed
            raise OSError(int(code[1]), str(error)) from error
        raise
    with path.open("rb+") as opened:
        opened.write(header)


@contextmanager
def new_zarr(path: Path, zarr_format: Literal[2, 3]) -> Iterator[zarr.Group]:
    """Create a zarr store that nothing writes to afterwards.

    zarr raises an error or an interrupt while its other writes go on, and those would make a removed folder again.
    """
    store = _CountingStore(path)
    try:
        yield zarr.open_group(store, mode="w", zarr_format=zarr_format)
        zarr.consolidate_metadata(store)
    finally:
        store.finish()


class _CountingStore(LocalStore):
    """A folder that knows how many writes are under way."""

    def __init__(self, root: Path, *, read_only: bool = False) -> None:
        super().__init__(root, read_only=read_only)
        self._changed, self._writes, self._finished = threading.Condition(), 0, False

    async def set(self, key: str, value: Any) -> None:
        with self._writing():
            await super().set(key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        with self._writing():
            await super().set_if_not_exists(key, value)

    def set_sync(self, key: str, value: Any) -> None:
        with self._writing():
            super().set_sync(key, value)

    def finish(self) -> None:
        """Refuse further writes, and wait for those that have begun."""
        with self._changed:
            self._finished = True
            self._changed.wait_for(lambda: not self._writes)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._changed:
            if self._finished:
                raise ValueError(f"{self.root} is no longer being written.")
            self._writes += 1
        try:
            yield
        finally:
            with self._changed:
                self._writes -= 1
                self._changed.notify_all()
