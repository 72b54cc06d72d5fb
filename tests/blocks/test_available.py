"""Memory budgets obey cgroup limits, in trees laid out as Slurm and containers lay them out."""

from types import SimpleNamespace

import psutil
import pytest

import scintegrate as si
from scintegrate._blocks import available, memory, worker

MIB, GIB = 2**20, 2**30
V1 = "40 36 0:36 {} /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n"
V2 = "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n"
OTHERS = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
NO_LIMIT = 2**63 - 4096

# The process's groups, the mounts and the files, then the total and the available GiB on a machine of 64, with 32 free.
LAYOUTS = {
    "no cgroups": ("", "", {}, 64, 32),
    "no limit": ("0::/a", V2, {"a/memory.max": "max", "a/memory.current": GIB}, 64, 32),
    "a limit above the machine": ("0::/", V2, {"memory.max": 100 * GIB}, 64, 32),
    "container, v2": ("0::/", V2, {"memory.max": 4 * GIB, "memory.current": GIB}, 4, 3),
    "throttled": ("0::/a", V2, {"a/memory.max": "max", "a/memory.high": 2 * GIB, "a/memory.current": 3 * GIB}, 2, 0),
    "Slurm, v2": (
        "0::/job_7/step_0/task_0",
        V2,
        {
            "job_7/memory.max": 8 * GIB,
            "job_7/memory.current": 7 * GIB,
            "job_7/memory.stat": f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {4 * GIB}",
            "job_7/step_0/task_0/memory.max": "max",
            "job_8/memory.max": GIB,
        },
        8,
        6,
    ),
    "Slurm, v1": (
        "4:memory:/slurm/job_7/step_0\n1:cpu:/other\n0::/",
        V1.format("/"),
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 8 * GIB,
            "memory/slurm/job_7/memory.usage_in_bytes": 5 * GIB,
            "memory/slurm/job_7/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GIB}",
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            "memory/other/memory.limit_in_bytes": GIB,
        },
        8,
        5,
    ),
    "container, v1": ("4:memory:/box/a/b", V1.format("/box/a"), {"memory/b/memory.limit_in_bytes": 2 * GIB}, 2, 2),
    "hidden parent, v1": (
        "4:memory:/",
        V1.format("/box/a"),
        {"memory/memory.limit_in_bytes": NO_LIMIT, "memory/memory.stat": f"hierarchical_memory_limit {3 * GIB}"},
        3,
        3,
    ),
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    monkeypatch.setattr(available, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=32 * GIB))

    def write(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": OTHERS + mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tightest_limit_holds(lay_out, name):
    *layout, total, free = LAYOUTS[name]
    lay_out(*layout)
    assert (available.total_memory(), available.available_memory()) == (total * GIB, free * GIB)


def test_what_exceeds_the_limit_is_refused(lay_out, counts):
    lay_out("0::/", V2, {"memory.max": 20 * MIB})
    for limit in (None, "10GB"):
        with pytest.raises(MemoryError, match=r"this machine has 0\.02 GiB"):
            si.tl.inmf(counts, "batch", memory_limit=limit)
    with pytest.raises(MemoryError, match="Lower n_cells"):
        si.datasets.simulate_batches(10**6)


def test_threads_and_caches_keep_within_what_the_job_has_left(lay_out, monkeypatch):
    lay_out("0::/job", V2, {"job/memory.max": 8 * GIB, "job/memory.current": 4 * GIB})
    estimate = memory.MemoryEstimate(fixed=GIB + GIB // 2, per_thread=GIB)
    for limit in (None, "100GB"):
        assert memory.share_memory(estimate, limit, 4, lazy=False) == (2, GIB // 2)
    assert memory.share_memory(memory.MemoryEstimate(5 * GIB, GIB), None, 4, lazy=False) == (1, 0)
    monkeypatch.setattr(worker, "thread_count", lambda _: 4)
    assert worker.cache_bytes(16 * GIB, threads=1) == int(0.4 * 2 * GIB)
    assert worker.cache_bytes(GIB, threads=1) == int(0.4 * GIB)
