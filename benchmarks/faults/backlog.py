"""python -m benchmarks.faults.backlog: how much later a live exam is reported behind a queue of old studies.

It runs the real model on the demo's drawn images. A live exam has all ten, and an old study four.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageDraw
from pydicom import Dataset, dcmread
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit

from benchmarks.faults.camera import LONG_AGO, Camera
from benchmarks.faults.pacs import Pacs
from benchmarks.faults.site import MODES, running
from dicom_node import ophthalmic_photograph
from harness.tools import wait_for
from rop_worker.demo.exam import draw_exam

_TARGET_SECONDS = 5
_TRIES = 5
_numbers = itertools.count(1)


def studies(drawn: Sequence[Dataset], taken: datetime) -> Iterator[list[Dataset]]:
    """Each of another infant, as JPEG. A number in a corner keeps an image from being taken for a corrected copy."""
    for number in _numbers:
        study = []
        for source in drawn:
            image = ophthalmic_photograph(
                source.pixel_array,
                laterality=source.ImageLaterality,
                patient_id=f"INFANT-{number}",
                patient_birth_date=(taken - timedelta(weeks=7)).date(),
                study_uid=f"2.25.{number}",
                acquired_at=taken,
            )
            picture = Image.fromarray(source.pixel_array)
            jpeg = BytesIO()
            ImageDraw.Draw(picture).text((2, 2), str(number), fill=(24, 24, 24))
            picture.save(jpeg, "JPEG", quality=90, subsampling="4:2:2")
            image.PixelData = encapsulate([jpeg.getvalue()])
            image.PhotometricInterpretation = "YBR_FULL_422"
            image["PixelData"].is_undefined_length = True
            image.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
            study.append(image)
        yield study


def measure(mode: str, folder: Path, drawn: Sequence[Dataset], queued: int) -> tuple[list[float], list[float]]:
    """Seconds from a live exam's first image to its report in the PACS: on an idle service, and behind the queue."""
    live = studies(drawn, datetime.now())
    old = studies(drawn[:4], LONG_AGO)
    processes = {"roles": ["both"], "listeners": 1, "module": "rop_worker", "env": {}}
    with Pacs() as pacs, running(mode, folder, send_to=pacs.url, quiet_seconds=1, **processes) as site:
        camera = Camera([site.listeners[0].port])

        def seconds_to_report(backlog: int) -> float:
            images = next(live)
            while site.unreported() < backlog:
                lacking = max(backlog - site.unreported(), 0)
                more = itertools.islice(old, min(lacking + 3, 50))
                camera.send(list(itertools.chain.from_iterable(more)))
            began = time.monotonic()
            study = images[0].StudyInstanceUID
            camera.send(images)
            wait_for(lambda: sum(each.study == study for each in pacs.held) == 2, 3600, "the report")
            return time.monotonic() - began

        seconds_to_report(0)  # The first also warms the caches.
        return [seconds_to_report(0) for _ in range(_TRIES)], [seconds_to_report(queued) for _ in range(_TRIES)]


def main() -> int:
    parser = argparse.ArgumentParser(description="Exits with 1 if old studies delay a live exam by over 5 s.")
    parser.add_argument("--mode", choices=MODES, help="by default, one after the other")
    parser.add_argument("--studies", type=int, default=1000, help="the length of the queue")
    options = parser.parse_args()
    delays = []
    with tempfile.TemporaryDirectory() as scratch:
        drawn = [dcmread(image.path) for image in draw_exam(Path(scratch))]
        for mode in [options.mode] if options.mode else MODES:
            idle, behind = measure(mode, Path(tempfile.mkdtemp(dir=scratch)), drawn, options.studies)
            delays.append(max(behind) - statistics.median(idle))
            print(
                f"{mode}: {statistics.median(idle):.1f} s when idle and {statistics.median(behind):.1f} s behind "
                f"{options.studies} old studies (medians of {_TRIES}); the slowest was {delays[-1]:.1f} s later"
            )
    return 0 if max(delays) <= _TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
