"""A twelve-image exam, from its end to its report in Orthanc. Run `python -m benchmarks.exam [--runs N]`.

An exam ends when its quiet period does. It is timed with a period long enough to grade it in, as the default 60 s is,
and with none, which is the worst case. storescu sends it in one burst. Each run takes other photographs, and begins
with the peer's forward passes on twelve images. The target is half the peer's time.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from sqlalchemy import func, select

from benchmarks.installation import Pacs, serve, started
from benchmarks.peers import PublishedNetworks
from benchmarks.receiving import spread
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, open_ledger
from tests.support.real_exam import twelve_photographs, write_exam
from tests.support.service import Service

PEER = "the peer's forward passes"
CAMERAS = ("retcam", "neo")
_FOLDS = 5


def seconds_after_the_end(service: Service, pacs: Pacs, files: list[Path], quiet_seconds: float) -> float:
    with open_ledger(Settings(data_dir=service.data_dir), upgrade=False) as ledger:
        service.send(*files)
        with ledger.read() as session:
            end = session.scalar(select(func.max(Exam.last_received_at))).timestamp() + quiet_seconds
        time.sleep(max(end - time.time(), 0))
        pacs.wait_for_reports(1, pause=0.02)
        return time.time() - end


def measure(runs: int = 5, quiet_seconds: float = 6) -> dict[str, list[float]]:
    """Seconds in each run, by case. The first exam after the start is among them."""
    seconds = defaultdict(list)
    peer = PublishedNetworks(twelve_photographs()[0][1])
    with tempfile.TemporaryDirectory() as scratch, Pacs(folder := Path(scratch)) as pacs:
        services = {quiet: serve(folder / f"quiet-{quiet}", pacs, quiet) for quiet in (quiet_seconds, 0)}
        with started(*services.values()):
            for run in range(runs):
                began = time.perf_counter()
                for _ in range(12):
                    peer()
                seconds[PEER].append(time.perf_counter() - began)
                for camera in CAMERAS:
                    photographs = twelve_photographs(camera, run % _FOLDS)
                    for quiet, service in services.items():
                        files = list(write_exam(photographs, folder).values())
                        case = f"{camera}, quiet for {quiet:g} s"
                        seconds[case].append(seconds_after_the_end(service, pacs, files, quiet))
    return dict(seconds)


def show(seconds: dict[str, list[float]]) -> None:
    print(f"{'Median (range)':28}{'Seconds':26}Share of the peer's time")
    for case, times in seconds.items():
        shares = [ours / theirs for ours, theirs in zip(times, seconds[PEER], strict=True)]
        verdict = "" if case == PEER else "met" if statistics.median(shares) <= 0.5 else "MISSED"
        print(f"{case:28}{spread(times, 2):26}{spread(shares, 2):24}{verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--quiet-seconds", type=float, default=6, help="lengthen it on a slow machine")
    show(measure(**vars(parser.parse_args())))
