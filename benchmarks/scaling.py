"""Two workers against one, and ten times the images in an exam. Run `python -m benchmarks.scaling [--runs N]`.

Workers: each is pinned to a core of its own, and paused while a backlog of twelve-image exams is received. The time
runs from resuming one or both to the last report in Orthanc. The listener, Redis, PostgreSQL and Orthanc are not
pinned, so on a machine of two cores they take from two workers what one leaves free. The target is 1.8 times.

Images: the time runs from the start of sending to the report in Orthanc, with no quiet period. Each size has its own
`rop serve`, so that neither inherits the other's memory. The targets are 11 times the time and 1.2 times the memory.
"""

import argparse
import os
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.installation import Pacs, processes, resident_mb, scaled_out, serve, started
from benchmarks.receiving import spread
from tests.support.real_exam import twelve_photographs, write_exam
from tests.support.service import Service

_SETTLE_SECONDS = 1.5  # For a worker to finish its bookkeeping, or for Redis to stop waiting on a paused one's behalf.


@dataclass
class Scaling:
    """Each list has a value for each run."""

    exams_an_hour: dict[int, list[float]] = field(default_factory=dict)  # By the number of workers.
    seconds: dict[int, list[float]] = field(default_factory=dict)  # By the number of images.
    peak_mb: dict[int, list[float]] = field(default_factory=dict)  # Likewise. Of the service and its children.


def measure_workers(folder: Path, pacs: Pacs, runs: int, exams: int, into: Scaling) -> None:
    photographs = twelve_photographs()
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with scaled_out(folder, pacs, [{first}, {second}]) as (listener, workers):
        parents = [processes(worker)[0] for worker in workers]

        def clear_backlog(working: int, backlog: int, images: int = 12) -> float:
            time.sleep(_SETTLE_SECONDS)
            for parent in parents:
                parent.suspend()
            time.sleep(_SETTLE_SECONDS)
            for _ in range(backlog):
                listener.send(*write_exam(photographs[-images:], folder).values())
            began = time.perf_counter()
            for parent in parents[:working]:
                parent.resume()
            pacs.wait_for_reports(backlog)
            return time.perf_counter() - began

        clear_backlog(2, 2, images=2)  # To warm up.
        for _ in range(runs):
            for working in (1, 2):
                into.exams_an_hour.setdefault(working, []).append(3600 * exams / clear_backlog(working, exams))


def measure_images(folder: Path, pacs: Pacs, runs: int, images: int, into: Scaling) -> None:
    small = twelve_photographs()[:: 12 // images]
    # Each copy is moved by some pixels, since a PDF stores equal pictures once.
    large = [(side, np.roll(rgb, shift, axis=1)) for shift in range(10) for side, rgb in small]
    exams = {serve(folder / f"{len(exam)}-images", pacs, 0): exam for exam in (small, large)}

    def report(service: Service, files: list[Path]) -> tuple[float, float]:
        family, memory, began = processes(service), [], time.perf_counter()
        service.send(*files)
        pacs.wait_for_reports(1, meanwhile=lambda: memory.append(resident_mb(family)))
        return time.perf_counter() - began, max(memory)

    with started(*exams):
        for service in exams:  # To warm up.
            report(service, list(write_exam(small[-3:], folder).values()))
        for _ in range(runs):
            for service, exam in exams.items():
                seconds, peak = report(service, list(write_exam(exam, folder).values()))
                into.seconds.setdefault(len(exam), []).append(seconds)
                into.peak_mb.setdefault(len(exam), []).append(peak)


def measure(runs: int = 3, exams: int = 6, images: int = 12) -> Scaling:
    scaling = Scaling()
    with tempfile.TemporaryDirectory() as scratch, Pacs(Path(scratch)) as pacs:
        measure_workers(Path(scratch), pacs, runs, exams, scaling)
        measure_images(Path(scratch), pacs, runs, images, scaling)
    return scaling


def show(scaling: Scaling) -> None:
    print("Median (range)")
    for what, of, by_size, digits, target in (
        ("Exams an hour", "workers", scaling.exams_an_hour, 0, "at least 1.8"),
        ("Seconds", "images", scaling.seconds, 2, "at most 11"),
        ("Peak resident MB", "images", scaling.peak_mb, 0, "at most 1.2"),
    ):
        for size, values in by_size.items():
            print(f"{f'{what}, {of}: {size}':32}{spread(values, digits)}")
        ratios = [large / small for small, large in zip(*by_size.values(), strict=True)]
        print(f"{'  Ratio':32}{spread(ratios, 2)}; the target is {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--exams", type=int, default=6, help="in each backlog; an even number")
    parser.add_argument("--images", type=int, default=12, choices=(1, 2, 3, 4, 6, 12), help="in the smaller exam")
    show(measure(**vars(parser.parse_args())))
