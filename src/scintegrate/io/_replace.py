"""Writing beside a target, and taking its name only when complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ZARR_MARKERS = ("zarr.json", ".zgroup")


def check_target(path: str | os.PathLike[str]) -> Path:
    """Return the real path to write, or say why it cannot be written. Worth calling before long work."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")
    if target.is_dir() and any(target.iterdir()):
        is_zarr = Path(path).suffix == ".zarr" and any((target / name).exists() for name in _ZARR_MARKERS)
        if not is_zarr:
            raise IsADirectoryError(f"Will not replace {path}: it is a folder, and not a zarr store.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Provide a path to write. On success it replaces the target, and on failure the target is untouched."""
    target = check_target(path)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name[:100]}.", suffix=".partial", dir=target.parent))
    new, old = folder / "new", folder / "old"
    try:
        yield new
        if new.is_file():
            with new.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists() and target.is_dir() == new.is_dir():
            shutil.copymode(target, new)
        if target.is_dir() or (target.exists() and new.is_dir()):
            target.rename(old)  # no system call swaps folders
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(folder, ignore_errors=True)
