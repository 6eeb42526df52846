"""CPU time, memory and size of one report: `python -m benchmarks.render [--images N] [--runs N] [--out FILE]`."""

import argparse
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

from PIL import Image
from pydicom import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from reports import ImageReference, Picture, ReportDocument, SourceImage, render, render_pdf
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.grading.results import GradedImage
from rop_worker.records.documents import build_document


def build_report(count: int, folder: Path) -> ReportDocument:
    """The demo's ten views as the shipped model grades them, repeated up to `count`."""
    # Imported here, to keep them out of the process that is measured.
    from rop_worker.demo.exam import SYNTHETIC_EYES
    from rop_worker.demo.phantom import Aim, photograph
    from rop_worker.grading.grader import Grader

    grader = Grader()
    views = [grader.grade(photograph(eye, aim).rgb, "", eye.side) for eye in SYNTHETIC_EYES for aim in Aim]
    findings, images = [], {}
    for number, graded in enumerate(islice(cycle(views), count), 1):
        findings.append(replace(graded.findings, source=str(number)))
        reference = ImageReference("2.25.2", OphthalmicPhotography8BitImageStorage, f"2.25.{100 + number}")
        images[str(number)] = SourceImage(reference, f"Image {number}", _save_distinct(graded, number, folder))
    header = Dataset()
    header.PatientName, header.PatientID, header.StudyInstanceUID = "SYNTHETIC^Phantom", "SYNTHETIC", "2.25.1"
    site = Site.from_settings(Settings())
    return build_document(
        site,
        exam_id="benchmark",
        revision=1,
        model_version=grader.version,
        findings=findings,
        images=images,
        header=header,
    )


def _save_distinct(graded: GradedImage, number: int, folder: Path) -> str:
    """A PDF stores equal pictures once, which no real exam has. They wait on disk, as in the service."""

    def marked(content: bytes, kind: str, **options: int) -> bytes:
        image, file = Image.open(BytesIO(content)), BytesIO()
        image.paste((0, 255, 0), (number % 500, number // 500, number % 500 + 4, number // 500 + 4))
        image.save(file, kind, **options)
        return file.getvalue()

    picture = folder / "{}x{}x{}".format(number, *graded.size)
    picture.with_suffix(".jpg").write_bytes(marked(graded.preview, "JPEG", quality=88))
    picture.with_suffix(".png").write_bytes(marked(graded.masks, "PNG") if graded.masks else b"")
    return str(picture)


def load_picture(key: str) -> Picture:
    _, columns, rows = map(int, Path(key).name.split("x"))
    return Picture((columns, rows), Path(f"{key}.jpg").read_bytes(), Path(f"{key}.png").read_bytes() or None)


def measure(report: ReportDocument, runs: int, out: Path | None) -> None:
    start = time.process_time()
    rendered = render(report, load_picture)
    first = time.process_time() - start
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024
    pdf, sr = len(rendered.pdf) / 1e6, len(rendered.objects[1].content) / 1e6
    print(f"{len(report.images)} images: PDF {pdf:.2f} MB, SR {sr:.2f} MB")
    print(f"a process's first report: {first:.2f} s, peak {peak} MiB")
    steps = {"PDF": render_pdf, "PDF and SR as DICOM": render, "with the key image": partial(render, key_image=True)}
    for name, step in steps.items():
        seconds = []
        for _ in range(runs):
            start = time.process_time()
            step(report, load_picture)
            seconds.append(time.process_time() - start)
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s of {runs}")
    if out:
        out.write_bytes(rendered.pdf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--out", type=Path, help="keep the PDF")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        fresh.submit(measure, build_report(options.images, Path(folder)), options.runs, options.out).result()


if __name__ == "__main__":
    main()
