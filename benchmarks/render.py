"""Time and size of one report: `python -m benchmarks.render [--images N] [--runs N] [--out FILE]`."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

from PIL import Image
from pydicom import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from reports import ImageReference, Picture, Report, SourceImage, render, render_key_image, render_pdf
from rop_clinical import assess_exam
from rop_worker import __version__
from rop_worker.demo.exam import SYNTHETIC_EYES
from rop_worker.demo.phantom import Aim, photograph
from rop_worker.grading.grader import Grader
from rop_worker.grading.results import GradedImage


def build_report(count: int) -> Report:
    """The demo's ten views as the shipped model grades them, repeated up to `count`."""
    grader = Grader()
    views = [grader.grade(photograph(eye, aim).rgb, "", eye.side) for eye in SYNTHETIC_EYES for aim in Aim]
    findings, images = [], {}
    for number, graded in enumerate(islice(cycle(views), count), 1):
        findings.append(replace(graded.findings, source=str(number)))
        reference = ImageReference("2.25.2", OphthalmicPhotography8BitImageStorage, f"2.25.{100 + number}")
        images[str(number)] = SourceImage(reference, _distinct(graded, number), f"Image {number}")
    header = Dataset()
    header.PatientName, header.PatientID, header.StudyInstanceUID = "SYNTHETIC^Phantom", "SYNTHETIC", "2.25.1"
    return Report("benchmark", 1, datetime.now(UTC), __version__, grader.version, assess_exam(findings), header, images)


def _distinct(graded: GradedImage, number: int) -> Callable[[], Picture]:
    """A PDF stores equal pictures once, which no real exam has."""

    def marked(content: bytes, kind: str, **options: int) -> bytes:
        image, file = Image.open(BytesIO(content)), BytesIO()
        image.paste((0, 255, 0), (number % 500, number // 500, number % 500 + 4, number // 500 + 4))
        image.save(file, kind, **options)
        return file.getvalue()

    picture = Picture(
        graded.size, marked(graded.preview, "JPEG", quality=88), graded.masks and marked(graded.masks, "PNG")
    )
    return lambda: picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--out", type=Path, help="keep the PDF")
    options = parser.parse_args()
    report = build_report(options.images)
    rendered = render(report)  # Loads the fonts and libraries, as a worker does once.
    pdf, sr = len(rendered.pdf) / 1e6, len(rendered.objects[1].content) / 1e6
    print(f"{options.images} images: PDF {pdf:.2f} MB, SR {sr:.2f} MB")
    for name, step in (("PDF", render_pdf), ("PDF and SR as DICOM", render), ("key image", render_key_image)):
        seconds = []
        for _ in range(options.runs):
            start = time.perf_counter()
            step(report)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s of {options.runs}")
    if options.out:
        options.out.write_bytes(rendered.pdf)


if __name__ == "__main__":
    main()
