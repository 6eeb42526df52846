"""Time per photograph, ours against the published networks: `python -m benchmarks.grading [--rounds N]`.

Ours is everything from the DICOM file to the findings, the preview and the masks. The peer's is its two forward passes.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import PublishedNetworks
from benchmarks.table import spread
from dicom_node import ophthalmic_photograph, read_frames
from rop_worker.grading.frame_pool import usable_cores
from rop_worker.grading.grader import Grader, Request
from rop_worker.photographs import read_photograph
from tests.support.data import data_path

TARGET = 10.0
CAMERAS = {"retcam": "RetCam 640x480", "neo": "Neo 1020x1020"}
_EXAM, _ALONE, _PEER = 12, 4, 3  # Photographs in each round.


@dataclass(frozen=True)
class Row:
    work: str
    ours: list[float]  # Seconds per photograph in each round, as is the next.
    peer: list[float]

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    def __str__(self) -> str:
        ours, peer = (spread([1000 * value for value in values]) for values in (self.ours, self.peer))
        return f"| {self.work} | {ours} | {peer} | {spread(self.ratios, 2)} |"


def photographs(camera: str) -> list[Path]:
    """Normal ones and ones with a ridge, in turn."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["camera"] == camera]
    pairs = zip((row for row in rows if row["rop"] == "no"), (row for row in rows if row["ridge"]), strict=False)
    return [data_path("hvdropdb", row["image"]) for pair in pairs for row in pair]


def measure(rounds: int, threads: int | None = None, clock: Callable[[], float] = time.perf_counter) -> list[Row]:
    """For each camera, an exam as a stream and photographs one at a time. The peer runs between the two."""
    grader = Grader(device="cpu", threads=threads)
    peer = PublishedNetworks(read_photograph(photographs("retcam")[0]), threads)

    def stream(files: Sequence[Path]) -> float:
        start = clock()
        graded = sum(1 for _ in grader.grade_many(_decoded(files)))
        return (clock() - start) / graded

    def alone(files: Sequence[Path]) -> float:
        start = clock()
        for frame in _decoded(files):
            grader.grade(*frame)
        return (clock() - start) / len(files)

    def peers() -> float:
        start = clock()
        for _ in range(_PEER):
            peer()
        return (clock() - start) / _PEER

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for camera, name in CAMERAS.items():
            files = [_as_dicom(path, Path(scratch)) for path in photographs(camera)[:_EXAM]]
            stream(files[:_ALONE])  # To warm up.
            times = [(stream(files), peers(), alone(files[:_ALONE])) for _ in range(rounds)]
            streamed, peer_times, lone = map(list, zip(*times, strict=True))
            rows.append(Row(f"{name}, an exam of {_EXAM}", streamed, peer_times))
            rows.append(Row(f"{name}, one at a time", lone, peer_times))
    return rows


def _as_dicom(path: Path, folder: Path) -> Path:
    target = folder / f"{path.stem}.dcm"
    ophthalmic_photograph(read_photograph(path), laterality="L").save_as(target)
    return target


def _decoded(files: Sequence[Path]) -> Iterator[Request]:
    return ((rgb, file.name, None) for file in files for rgb in read_frames(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=usable_cores(), help="cores for each side; by default all")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, which a busy machine disturbs less")
    options = parser.parse_args()
    clock, kind = (time.process_time, "CPU") if options.cpu_time else (time.perf_counter, "Wall")
    print(f"{kind} time per photograph with {options.threads} threads: median (range) of {options.rounds} rounds\n")
    print(f"| Work | Ours, ms | Peer, ms | Times faster (target {TARGET:g}) |\n|---|---|---|---|")
    print(*measure(options.rounds, options.threads, clock), sep="\n")


if __name__ == "__main__":
    main()
