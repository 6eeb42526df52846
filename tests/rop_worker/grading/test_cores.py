"""The cores that the process really has."""

import os

import pytest

from rop_worker.grading.cores import cores_to_work_with, usable_cores


def lay_out(root, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("2:cpu,cpuacct:/pod", {"cpu,cpuacct/cpu.cfs_quota_us": "2000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 2),
        ("2:memory:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    lay_out(tmp_path, groups, files)
    assert usable_cores(tmp_path) == cores
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert usable_cores(tmp_path) == min(cores, 2)


@pytest.mark.parametrize(
    ("gigabytes", "groups", "files", "cores"),
    [
        (256, "0::/", {"memory.max": "max"}, 32),
        (7.7, "0::/", {}, 8),
        (256, "0::/pod", {"memory.max": str(2 * 10**9)}, 2),
        (256, "0::/", {"memory.max": str(2**30)}, 2),
        (256, "0::/", {"memory.max": str(6 * 2**30), "cpu.max": "100000 100000"}, 1),
        (256, "2:memory:/\n1:cpu:/", {"memory/memory.limit_in_bytes": str(6 * 2**30)}, 6),
    ],
)
def test_many_cores_with_little_memory_are_not_all_used(tmp_path, monkeypatch, gigabytes, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": gigabytes * 2**18, "SC_PAGE_SIZE": 2**12}.get)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    lay_out(tmp_path, groups, files)
    assert cores_to_work_with(tmp_path) == cores
