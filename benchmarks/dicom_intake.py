"""What lossy JPEG does to a grade, and a large exam to memory. Run `python -m benchmarks.dicom_intake lossy|memory`."""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.model_checks import infants
from dicom_node import ophthalmic_photograph, read_frames
from rop_worker.grading.grader import Grader
from tests.support.service import Service
from tests.support.tools import run, wait_for


def lossy(folder: Path) -> None:
    grader, pairs, flips = Grader(device="cpu"), [], 0
    for rgb in infants(20, lambda row: True):
        ophthalmic_photograph(rgb, laterality=None).save_as(folder / "original.dcm")
        run("dcmcjpeg", "+eb", "+q", "95", folder / "original.dcm", folder / "copy.dcm")
        before, after = (grader.grade(x, "image", None).findings for x in (rgb, next(read_frames(folder / "copy.dcm"))))
        flips += (before.refusal, before.shows_rop, before.looks_normal) != (
            after.refusal,
            after.shows_rop,
            after.looks_normal,
        )
        if before.rop_probability is not None and after.rop_probability is not None:
            pairs.append((before.rop_probability, after.rop_probability))
    print(f"{len(pairs)} graded twice, {flips} with another verdict. Probabilities, the largest change first:")
    for first, second in sorted(pairs, key=lambda pair: -abs(pair[0] - pair[1])):
        print(f"{first:.3f} -> {second:.3f}")


def memory(folder: Path) -> None:
    """The peak of the service's main process. A stand-in takes the model's place in the grading process."""
    base = np.array(Image.fromarray(next(infants(1, lambda row: True))).resize((640, 480)))
    with Service(folder, fake_grader=True) as service:

        def peak() -> int:
            return (
                int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[0]) // 1024
            )

        for size in (12, 100, 500):
            files = [folder / f"{number}.dcm" for number in range(size)]
            for number, file in enumerate(files):
                rgb = np.roll(base, number, axis=1)
                rgb[0, 0], rgb[1] = 0, np.random.default_rng(number).integers(0, 256, rgb[1].shape)
                ophthalmic_photograph(rgb, laterality="R", patient_id=str(size), study_uid=f"2.25.{size}").save_as(file)
            earlier = set(service.data_dir.glob("reports/*/*.sr.dcm"))
            service.send(*files)
            received = peak()
            wait_for(lambda known=earlier: set(service.data_dir.glob("reports/*/*.sr.dcm")) - known, 600)
            print(f"{size} images: peak {received} MiB once received, {peak()} MiB once reported", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"lossy": lossy, "memory": memory}[sys.argv[1]](Path(scratch))
