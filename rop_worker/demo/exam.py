"""The synthetic exam that the demo sends, as DICOM files."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from pydicom.uid import generate_uid

from dicom_node import ophthalmic_photograph
from rop_clinical import Laterality, Stage, eye_name
from rop_worker.demo.phantom import Aim, Colouring, Eye, photograph
from rop_worker.intake.importing import SIDES

SYNTHETIC_EYES = (
    Eye(Laterality.RIGHT, seed=1, stage=Stage.TWO, colouring=Colouring.ORANGE),
    Eye(Laterality.LEFT, seed=2, colouring=Colouring.ORANGE),
)
SYNTHETIC_TRUTH = "a stage 2 ridge in zone II of the right eye, and a healthy left eye"


@dataclass(frozen=True)
class Outgoing:
    """A file to send, and the words in which the demo announces it."""

    path: Path
    label: str


def draw_exam(scratch: Path) -> Iterator[Outgoing]:
    """The protocol's five fundus views of each eye."""
    now = datetime.now()
    study = generate_uid(None)
    for series, eye in enumerate(SYNTHETIC_EYES, 1):
        for number, aim in enumerate(Aim, 1):
            path = scratch / f"{series}-{number}.dcm"
            dataset = ophthalmic_photograph(
                photograph(eye, aim).rgb,
                laterality=SIDES[eye.side],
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
