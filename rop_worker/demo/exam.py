"""The exam that the demo sends, as DICOM files: drawn, or made of a user's photographs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from pydicom.uid import generate_uid

from dicom_node import DicomError, Side, ophthalmic_photograph, read_header
from rop_clinical import Laterality, Stage, eye_name
from rop_worker.demo.phantom import Aim, Colouring, Eye, photograph
from rop_worker.photographs import PICTURE_SUFFIXES, is_photograph, read_photograph, side_from_name

SYNTHETIC_EYES = (
    Eye(Laterality.RIGHT, seed=1, stage=Stage.TWO, colouring=Colouring.ORANGE),
    Eye(Laterality.LEFT, seed=2, colouring=Colouring.ORANGE),
)
SYNTHETIC_TRUTH = "a stage 2 ridge in zone II of the right eye, and a healthy left eye"

_SIDES: dict[Laterality | None, Side | None] = {Laterality.RIGHT: "R", Laterality.LEFT: "L", None: None}


@dataclass(frozen=True)
class Outgoing:
    path: Path
    label: str


def draw_exam(scratch: Path) -> Iterator[Outgoing]:
    """The protocol's five fundus views of each eye."""
    now, study = datetime.now(), generate_uid(None)
    for series, eye in enumerate(SYNTHETIC_EYES, 1):
        for number, aim in enumerate(Aim, 1):
            path = scratch / f"{series}-{number}.dcm"
            dataset = ophthalmic_photograph(
                photograph(eye, aim).rgb,
                laterality=_SIDES[eye.side],
                patient_id="SYNTHETIC",
                patient_name="SYNTHETIC^Phantom",
                patient_birth_date=now.date() - timedelta(weeks=8),
                study_uid=study,
                study_description="Synthetic ROP screening exam",
                series_number=series,
                instance_number=number,
                acquired_at=now,
                image_comments="Synthetic: drawn, not photographed",
            )
            dataset.PatientComments = "GA 26+3, BW 840 g"
            dataset.save_as(path)
            yield Outgoing(path, f"{eye_name(eye.side)}, {aim} view")


def wrap_files(files: Sequence[Path], scratch: Path) -> Iterator[Outgoing]:
    """DICOM files go as they are. JPEG and PNG files become one exam, each of the eye that its name states."""
    wrap = partial(
        ophthalmic_photograph,
        patient_id="DEMO",
        patient_name="DEMO^Photographs",
        study_uid=generate_uid(None),
        acquired_at=datetime.now(),
    )
    number = 0
    for file in files:
        if not (is_photograph(file) or _was_a_photograph(file)):
            yield Outgoing(file, file.name)
            continue
        number += 1
        side = side_from_name(file)
        try:
            dataset = wrap(read_photograph(file), laterality=_SIDES[side], instance_number=number)
        except (OSError, DicomError):  # Sent without pixels, so that the report lists it as not graded.
            dataset = wrap(np.zeros((1, 1, 3), np.uint8), laterality=_SIDES[side], instance_number=number)
            del dataset.PixelData
        path = scratch / f"{number}.dcm"
        dataset.save_as(path)
        yield Outgoing(path, f"{file.name}, as image {number} ({eye_name(side).lower()})")


def _was_a_photograph(file: Path) -> bool:
    """Whether only its name still says so."""
    try:
        read_header(file)
    except DicomError:
        return file.suffix.lower() in PICTURE_SUFFIXES
    return False
