"""The memory that this process may use: the machine's, or less where Slurm or a container sets a cgroup limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def total_memory() -> int:
    """Return the most bytes that the process could hold."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroup_limits())])


def available_memory() -> int:
    """Return the bytes that the process could still take."""
    return min([psutil.virtual_memory().available, *(max(limit - used, 0) for limit, used in _cgroup_limits())])


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """Yield each limit on this process, with what its group uses apart from cached files, which can be dropped."""
    for folder in _cgroup_folders():
        stat = {key: int(value) for key, value in map(str.split, _lines(folder / "memory.stat"))}
        cached = sum(stat.get(f"total_{key}", stat.get(key, 0)) for key in ("active_file", "inactive_file"))
        used = max(sum(_numbers(folder, "memory.current", "memory.usage_in_bytes")) - cached, 0)
        for limit in _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes"):
            yield limit, used
        if "hierarchical_memory_limit" in stat:  # version 1 also tells of parents that a container hides
            yield stat["hierarchical_memory_limit"], used


def _cgroup_folders() -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its parents. Slurm limits the job, and runs tasks below it."""
    groups = {}
    for line in _lines(_ROOT / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(_ROOT / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind in groups and (kind == "cgroup2" or "memory" in options.split(",")):
            top, point = mount.split()[3:5]
            # A container mounts only its own part of the tree, and may call it by another name than the host does.
            inside = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else PurePosixPath()
            yield from (_ROOT / point.lstrip("/") / level for level in (inside, *inside.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    return [int(line) for name in names for line in _lines(folder / name) if line.isdigit()]


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []
