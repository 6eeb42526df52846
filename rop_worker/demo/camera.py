"""A stand-in camera for the demo's round. When someone opens an infant's tiles, it takes that infant's views."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.uid import OphthalmicPhotography8BitImageStorage, generate_uid
from pynetdicom import AE
from sqlalchemy import select

from dicom_node import ophthalmic_photograph
from rop_clinical import Laterality
from rop_worker.demo.phantom import Aim, Eye, external_view, photograph
from rop_worker.demo.service import Service
from rop_worker.intake.importing import SIDES
from rop_worker.ledger import AuditEntry, Exam, Infant, Ledger
from rop_worker.records.care.round import AUDITED_VIEWS

_BETWEEN_VIEWS_SECONDS = 1.5
_POLL_SECONDS = 0.3
_LONGEST_EXAM_SECONDS = 120


class StandInCamera:
    """A camera that runs for the length of a `with` block, and photographs each infant in `eyes` once."""

    def __init__(self, service: Service, ledger: Ledger, eyes: Mapping[str, Sequence[Eye]]) -> None:
        self._service = service
        self._ledger = ledger
        self._waiting = dict(eyes)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stand-in camera", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        opened = select(Infant).join(AuditEntry, AuditEntry.infant_id == Infant.id)
        opened = opened.where(AuditEntry.what == AUDITED_VIEWS)
        while not self._stop.wait(_POLL_SECONDS):
            with self._ledger.read() as session:
                infant = session.scalar(opened.where(Infant.patient_id.in_(self._waiting)).limit(1))
            if infant:
                self._examine(infant, self._waiting.pop(infant.patient_id))

    def _examine(self, infant: Infant, eyes: Sequence[Eye]) -> None:
        """The association stays open until the imager finishes, which keeps the exam from being reported."""
        address = self._service.address
        study = generate_uid(None)
        camera = AE("DEMO-CAMERA")
        camera.add_requested_context(OphthalmicPhotography8BitImageStorage)
        camera.network_timeout = None
        association = camera.associate(address.host, address.port, ae_title=address.ae_title)
        for series, eye in enumerate(eyes, 1):
            for number, rgb in enumerate(_views_of(eye), 1):
                if self._stop.wait(_BETWEEN_VIEWS_SECONDS) or not association.is_established:
                    association.abort()
                    return
                dataset = ophthalmic_photograph(
                    rgb,
                    laterality=SIDES[eye.side],
                    patient_id=infant.patient_id,
                    patient_name=infant.name,
                    patient_birth_date=infant.born,
                    study_uid=study,
                    series_number=series,
                    instance_number=number,
                    acquired_at=datetime.now(),
                    image_comments="Iris" if number == 1 else "Synthetic: drawn, not photographed",
                )
                association.send_c_store(dataset)
        self._wait_until_finished(study)
        association.release()

    def _wait_until_finished(self, study_uid: str) -> None:
        for _ in range(round(_LONGEST_EXAM_SECONDS / _POLL_SECONDS)):
            with self._ledger.read() as session:
                finished_at = session.scalar(select(Exam.finished_at).where(Exam.study_uid == study_uid))
            if finished_at or self._stop.wait(_POLL_SECONDS):
                return


def _views_of(eye: Eye) -> Iterator[NDArray[np.uint8]]:
    """The protocol's six views. The right temporal one is blurred at first, and is taken again at the end."""
    is_retaken = eye.side is Laterality.RIGHT
    yield external_view(seed=eye.seed)
    for aim in Aim:
        rgb = photograph(eye, aim).rgb
        if is_retaken and aim is Aim.TEMPORAL:
            rgb = np.asarray(cv2.GaussianBlur(rgb, (0, 0), 5), np.uint8)
        yield rgb
    if is_retaken:
        yield photograph(eye, Aim.TEMPORAL, take=1).rgb
