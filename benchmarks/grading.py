"""Time per photograph, ours against the published networks: `python -m benchmarks.grading [--rounds N]`.

Ours is everything from the DICOM file to the findings, the preview, the masks and the vessels' pattern for the map.
The peer's is its two forward passes.
"""

import argparse
import csv
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from benchmarks.peers import PublishedNetworks
from benchmarks.table import seconds, spread
from dicom_node import ophthalmic_photograph
from harness.data import data_path
from rop_clinical import ImageFindings
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.cores import usable_cores
from rop_worker.pipeline.grade.frames import ImageFile, grade_files
from rop_worker.pipeline.grade.messages import Model
from rop_worker.pipeline.grade.pool import GradingPool

TARGET = 10.0
CAMERAS = {"retcam": "RetCam 640x480", "neo": "Neo 1020x1020"}
# Photographs in each round.
_EXAM = 12
_ALONE = 4
_PEER = 3


@dataclass(frozen=True)
class Row:
    work: str
    ours: list[float]  # Seconds per photograph in each round, as is the next.
    peer: list[float]

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    def __str__(self) -> str:
        ours = spread([1000 * value for value in self.ours])
        peer = spread([1000 * value for value in self.peer])
        return f"| {self.work} | {ours} | {peer} | {spread(self.ratios, 2)} |"


def photographs(camera: str) -> list[Path]:
    """Normal ones and ones with a ridge, in turn."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["camera"] == camera]
    pairs = zip((row for row in rows if row["rop"] == "no"), (row for row in rows if row["ridge"]), strict=False)
    return [data_path("hvdropdb", row["image"]) for row in chain.from_iterable(pairs)]


def measure(rounds: int, threads: int | None = None) -> list[Row]:
    """For each camera, an exam as a stream and photographs one at a time. The peer runs between the two."""
    peer = PublishedNetworks(read_photograph(photographs("retcam")[0]))

    def stream(files: Sequence[Path]) -> float:
        return seconds(lambda: findings_of(pool, files)) / len(files)

    def alone(files: Sequence[Path]) -> float:
        return seconds(lambda: [findings_of(pool, [file]) for file in files]) / len(files)

    def peers() -> float:
        return seconds(lambda: [peer(threads=threads) for _ in range(_PEER)]) / _PEER

    rows = []
    with tempfile.TemporaryDirectory() as scratch, GradingPool(Model(device="cpu"), threads or usable_cores()) as pool:
        for camera, name in CAMERAS.items():
            files = [as_dicom(path, Path(scratch)) for path in photographs(camera)[:_EXAM]]
            stream(files[:_ALONE])  # To warm up.
            times = [(stream(files), peers(), alone(files[:_ALONE])) for _ in range(rounds)]
            streamed, peer_times, lone = map(list, zip(*times, strict=True))
            rows.append(Row(f"{name}, an exam of {_EXAM}", streamed, peer_times))
            rows.append(Row(f"{name}, one at a time", lone, peer_times))
    return rows


def as_dicom(path: Path, folder: Path) -> Path:
    target = folder / f"{path.stem}.dcm"
    ophthalmic_photograph(read_photograph(path), laterality="L").save_as(target)
    return target


def findings_of(pool: GradingPool, files: Sequence[Path]) -> list[ImageFindings]:
    graded = grade_files(pool, (ImageFile(file, file.stem) for file in files))
    return [frame.findings for frame in chain.from_iterable(graded)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=usable_cores(), help="cores for each side; by default all")
    options = parser.parse_args()
    print(f"Time per photograph on {options.threads} cores: median (range) of {options.rounds} rounds\n")
    print(f"| Work | Ours, ms | Peer, ms | Times faster (target {TARGET:g}) |\n|---|---|---|---|")
    print(*measure(options.rounds, options.threads), sep="\n")


if __name__ == "__main__":
    main()
