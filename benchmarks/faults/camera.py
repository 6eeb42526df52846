"""Seeded exams, and a sender that repeats an image only until it hears Success."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from io import BytesIO

from pydicom import Dataset
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from benchmarks.faults.pacs import NO_DELAY
from dicom_node import ophthalmic_photograph
from harness.fake_grader import Shows, picture

_PATIENCE_SECONDS = 180
_OUT_OF_RESOURCES = 0xA700
LONG_AGO = datetime(2019, 3, 5, 9, 30)


@dataclass(frozen=True)
class Exam:
    study: str
    images: list[Dataset]


def make_exams(count: int, rng: random.Random, *, old: bool = False) -> list[Exam]:
    """Exams of every priority. One in ten is an infant's second, whose priority may rest on the first."""
    series = 2 if old else 1
    day = LONG_AGO if old else datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    exams = []
    for number in range(count):
        study = f"2.25.{series}.{number + 1}"
        finding = rng.choices([Shows.NORMAL, Shows.RIDGE, Shows.STAGE_THREE], [3, 1, 1])[0]
        sides = rng.choices(["RL", "RLR", "RLRL", "RR"], [4, 3, 2, 1])[0]
        images = [
            ophthalmic_photograph(
                # The finding is on the last image, which is the one that comes late or meets a fault.
                picture(finding if index == len(sides) else Shows.NORMAL, rng.getrandbits(64)),
                laterality=side,
                patient_id=f"INFANT-{series}-{number - (number % 10 == 9)}",
                patient_birth_date=(day - timedelta(weeks=7)).date(),
                study_uid=study,
                sop_instance_uid=f"{study}.{index}",
                acquired_at=day - timedelta(weeks=number % 10 == 8),
            )
            for index, side in enumerate(sides, start=1)
        ]
        exams.append(Exam(study, images))
    return exams


class Camera:
    """Any number of threads may send with it."""

    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = list(ports)
        self.acknowledged: list[tuple[float, Dataset]] = []  # With the time of each answer.
        self.slowest_answer = 0.0

    def send(self, images: Sequence[Dataset]) -> None:
        """Send in one association, and in further ones whatever was not acknowledged."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        unacknowledged = self._try(images)
        while unacknowledged:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no listener has taken an image for {_PATIENCE_SECONDS} s")
            time.sleep(0.5)
            unacknowledged = self._try(unacknowledged)

    def cut_off(self, image: Dataset) -> None:
        """Send all but the end of an image, and abort."""
        request = C_STORE()
        message = C_STORE_RQ()
        request.MessageID = 1
        request.Priority = 0
        request.AffectedSOPClassUID = image.SOPClassUID
        request.AffectedSOPInstanceUID = image.SOPInstanceUID
        request.DataSet = BytesIO(encode(image, is_implicit_vr=False, is_little_endian=True))
        message.primitive_to_message(request)
        association = self._associate(image)
        while not association.is_established:
            time.sleep(0.5)
            association = self._associate(image)
        *fragments, _last = message.encode_msg(association.accepted_contexts[0].context_id, 4096)
        for fragment in fragments:
            association.dul.send_pdu(fragment)
        association.abort()

    def _associate(self, image: Dataset) -> Association:
        entity = AE("CAMERA")
        entity.acse_timeout = 15
        entity.dimse_timeout = 60
        entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
        port = random.choice(self._ports)  # So one exam's images often go to two listeners.
        return entity.associate("127.0.0.1", port, ae_title="ROP", evt_handlers=[NO_DELAY])

    def _try(self, images: Sequence[Dataset]) -> list[Dataset]:
        association = self._associate(images[0])
        left = list(images)
        with suppress(RuntimeError):  # pynetdicom's word for an association that has ended.
            while left:
                sent = time.monotonic()
                status = association.send_c_store(left[0]).get("Status")
                if status is not None:
                    self.slowest_answer = max(self.slowest_answer, time.monotonic() - sent)
                if status in (None, _OUT_OF_RESOURCES):
                    break
                if status != 0:
                    raise ValueError(f"a good image was refused for good, with status {status:#06x}")
                self.acknowledged.append((time.monotonic(), left.pop(0)))
        association.release()
        return left
