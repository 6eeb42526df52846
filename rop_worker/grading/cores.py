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
    """Those it may be scheduled on, or fewer under a container's CPU quota or, as with `nproc`, OMP_NUM_THREADS."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(
        [
            allowed,
            int(asked) if asked.isdecimal() and int(asked) else allowed,
            *(math.ceil(quota) for quota in _quotas(root)),
        ]
    )


def cores_to_work_with(root: Path = Path("/")) -> int:
    """The usable cores, as far as there is memory for their processes. It is the default of the setting `threads`."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [int(limit) for (limit,) in _limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])]
    affordable = max(_FEWEST_CORES, round(min([installed, *limits]) / _BYTES_PER_CORE))
    return min(usable_cores(root), affordable, _MOST_CORES)


def _quotas(root: Path) -> Iterator[float]:
    """In cores."""
    for quota, period in _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        yield int(quota) / int(period)


def _limits(root: Path, controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[str]]:
    """The words of these files, for the process's control group and each above it that sets a limit."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        files = version_1 if controllers else version_2
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group at the top, whatever its name.
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                words = " ".join((folder / file).read_text() for file in files).split()
                if words[0] not in ("max", "-1"):
                    yield words
