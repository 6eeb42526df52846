"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_BYTES_PER_CORE = 2**30  # A core's processes take under half of this.
_FEWEST_CORES = 2
_MOST_CORES = 32  # The one process that receives and keeps the ledger cannot feed more.


def usable_cores(root: Path = Path("/")) -> int:
    """Return the number of cores that this process may be scheduled on.

    A container's CPU quota lowers it. So does OMP_NUM_THREADS, as it does for `nproc`.
    """
    limits = [_schedulable_cores()]
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    for quota, period in _cgroup_limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def cores_to_work_with(root: Path = Path("/")) -> int:
    """Return the usable cores, as far as there is memory for their processes. The setting `threads` defaults to it."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for (limit,) in _cgroup_limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"]):
        memory = min(memory, int(limit))
    affordable = max(_FEWEST_CORES, round(memory / _BYTES_PER_CORE))
    return min(usable_cores(root), affordable, _MOST_CORES)


def _schedulable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroup_limits(root: Path, controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[str]]:
    """Yield the words of a limit's files, for the process's control group and each above it that sets the limit.

    The files have different names in versions 1 and 2 of control groups.
    """
    groups = root / "proc/self/cgroup"
    if not groups.exists():
        return
    for line in groups.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            files = version_2
        elif controller in controllers.split(","):
            files = version_1
        else:
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group at the top, whatever its name.
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                words = " ".join((folder / file).read_text() for file in files).split()
                if words[0] not in ("max", "-1"):
                    yield words
