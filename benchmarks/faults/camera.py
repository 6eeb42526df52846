"""Seeded exams, and a sender that repeats an image only until it hears Success."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from io import BytesIO

from pydicom import Dataset

from dicom_node import Destination, Result, Timeouts, ophthalmic_photograph, store
from tests.support.fake_grader import Shows, picture

_TIMEOUTS = Timeouts(connect=5, association=15, response=40)
_PATIENCE_SECONDS = 180


@dataclass
class Exam:
    patient: str
    images: list[Dataset]
    urgent: bool = False
    acknowledged: set[str] = field(default_factory=set)


def make_exam(number: int, rng: random.Random) -> Exam:
    exam = Exam(f"INFANT-{number}", [], urgent=rng.random() < 0.2)
    count = rng.randint(2, 4)
    for index in range(count):
        # The finding is on the last image, which is the one that may come late.
        shows = Shows.STAGE_THREE if exam.urgent and index == count - 1 else Shows.NORMAL
        image = ophthalmic_photograph(
            picture(shows, rng.getrandbits(64)),
            laterality="RL"[index % 2],
            patient_id=exam.patient,
            study_uid=f"2.25.{number + 1}",
            sop_instance_uid=f"2.25.{number + 1}.{index + 1}",
            acquired_at=datetime(2026, 2, 19, 9, 30),
        )
        exam.images.append(image)
    return exam


def send(exam: Exam, images: Sequence[Dataset], ports: Sequence[int]) -> None:
    """Send to the first listener, and to the next in turn whatever it did not acknowledge."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while images:
        outcomes = store(Destination("ROP", "127.0.0.1", ports[0]), [*map(_encoded, images)], timeouts=_TIMEOUTS)
        answered = list(zip(images, outcomes, strict=True))
        exam.acknowledged |= {i.SOPInstanceUID for i, outcome in answered if outcome.result is Result.DELIVERED}
        if refusals := [outcome.detail for outcome in outcomes if outcome.result is Result.REFUSED]:
            raise RuntimeError(f"a good image was refused for good: {refusals[0]}")
        if images := [image for image, outcome in answered if outcome.result is Result.RETRY]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no listener has taken an image for {_PATIENCE_SECONDS} s")
            ports = [*ports[1:], ports[0]]
            time.sleep(0.5)


def _encoded(image: Dataset) -> bytes:
    file = BytesIO()
    image.save_as(file)
    return file.getvalue()
