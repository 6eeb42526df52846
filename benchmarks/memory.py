"""Resident memory over 1,000 exams. Run `python -m benchmarks.memory [--exams N]`.

One listener and one worker, on Redis and PostgreSQL, report to Orthanc. To keep the run short, **each exam is one
photograph**, in an association of its own; `benchmarks.scaling` shows what larger exams add. Memory should be flat,
with the listener under 250 MB, and the worker and its children together under 1,500 MB.
"""

import argparse
import os
import statistics
import tempfile
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

from benchmarks.installation import Pacs, processes, resident_mb, scaled_out
from benchmarks.receiving import spread
from tests.support.real_exam import twelve_photographs, write_exam

LIMITS_MB = {"listener": 250, "worker": 1500}
_ROUNDS = 20


@dataclass
class Memory:
    exams: list[int] = field(default_factory=list)  # Reported by the end of each round.
    peak_mb: dict[str, list[float]] = field(default_factory=dict)  # By part, in each round.

    def growth_mb(self, part: str) -> float:
        """Over the second half of the run, when caches have filled, by the line that fits it best."""
        half = len(self.exams) // 2
        slope = statistics.linear_regression(self.exams[half:], self.peak_mb[part][half:]).slope
        return slope * self.exams[-1] / 2


def measure(exams: int = 1000) -> Memory:
    photographs = cycle(twelve_photographs("retcam", 0) + twelve_photographs("neo") + twelve_photographs("retcam", 1))
    memory, each_round = Memory(), max(exams // _ROUNDS, 1)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Pacs(folder := Path(scratch)) as pacs,
        scaled_out(folder, pacs, [os.sched_getaffinity(0)]) as (listener, (worker,)),
    ):
        families = {"listener": processes(listener), "worker": processes(worker)}

        def sample() -> None:
            for part, family in families.items():
                memory.peak_mb[part][-1] = max(memory.peak_mb[part][-1], resident_mb(family))

        for done in range(each_round, exams + 1, each_round):
            for part in families:
                memory.peak_mb.setdefault(part, []).append(0)
            for photograph in islice(photographs, each_round):
                listener.send(*write_exam([photograph], folder).values())
                sample()
            pacs.wait_for_reports(each_round, pause=0.1, meanwhile=sample)
            for service in (listener, worker):
                service.get("/metrics").raise_for_status()
            memory.exams.append(done)
    return memory


def show(memory: Memory) -> None:
    print(f"{memory.exams[-1]} exams of one photograph. Resident MB at the peak of each of {len(memory.exams)} rounds:")
    for part, peaks in memory.peak_mb.items():
        print(f"{part}: {' '.join(f'{peak:.0f}' for peak in peaks)}")
        print(f"  median (range) {spread(peaks)}; the limit is {LIMITS_MB[part]}")
        print(f"  growth over the second half: {memory.growth_mb(part):+.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exams", type=int, default=1000, help="at least 4")
    show(measure(**vars(parser.parse_args())))
