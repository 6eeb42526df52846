"""Which exam a photograph belongs to when it has no header to say, and the header that puts it there.

Its UIDs follow from the infant, the day and the pixels. So a repeat is known as one, and the same photograph under a
twin is another object, which the two exams then dispute.
"""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from typing import Any

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import DicomError, Side, ophthalmic_photograph, read_header
from dicom_node.objects.photograph import EncodedPicture
from reports.identity import derive_uid
from rop_clinical.record import Details, ExaminedAtBedside, Fact, Record, Treated
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Infant, now
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.exams.corrections import most_credible_first
from rop_worker.records.exams.grouping import ONE_SITTING
from rop_worker.records.patients.linking import details_in
from rop_worker.records.units import is_imported
from rop_worker.records.writer import read_record

_MOST_A_DAY = 20  # An infant never has so many exams.
_NOON = time(12)  # For an earlier day, whose hour nobody has given.


@dataclass(frozen=True, repr=False)
class SharedHeader:
    """What the headers of one exam's photographs share."""

    patient_id: str
    issuer: str
    details: Details
    study_uid: str
    began: datetime  # In the unit's time, without a zone.
    taken: datetime  # Of the photographs that are being imported.
    numbers: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def wrap(self, picture: EncodedPicture, side: Side | None, digest: str) -> Dataset:
        """Return the picture as an Ophthalmic Photography object of this visit."""
        dataset = ophthalmic_photograph(
            picture,
            laterality=side,
            patient_id=self.patient_id,
            issuer=self.issuer,
            patient_name=self.details.name or "",
            patient_birth_date=self.details.born,
            patient_sex=self.details.sex or "",
            study_uid=self.study_uid,
            study_description="ROP screening",
            sop_instance_uid=_instance_uid(self.study_uid, digest),
            instance_number=next(self.numbers),
            acquired_at=self.taken,
        )
        dataset.StudyDate = f"{self.began:%Y%m%d}"
        dataset.StudyTime = f"{self.began:%H%M%S}"
        return dataset


def study_of_copy(exam: Exam, copy: Image, digest: str) -> str:
    """Return the UID of the study that a picture was imported with, which may be the second study of its exam."""
    if exam.other_study_uid and _instance_uid(exam.other_study_uid, digest) == copy.sop_instance_uid:
        return exam.other_study_uid
    return exam.study_uid


def digest_of_picture(picture: EncodedPicture) -> str:
    """Return a digest that is the same for a picture whenever it is imported, whatever its file is called."""
    digest = hashlib.sha256(f"{picture.rows} {picture.columns} {picture.bits}".encode())
    digest.update(picture.data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Visits:
    """One infant's exams, as places for its photographs."""

    session: Session
    settings: Settings
    spool: Spool
    infant: Infant

    def exams(self) -> Sequence[Exam]:
        """Return the record's exams, and those that were reassigned away from it, the latest first."""
        rows = select(Infant.id).where(Infant.record_id == self.infant.record_id)
        own = select(Exam).where(Exam.infant_id.in_(rows))
        # Its patient ID has an index, which the infant that an exam was sent for has not.
        patient_ids = select(Infant.patient_id).where(Infant.record_id == self.infant.record_id)
        sent = select(Exam).where(Exam.patient_id.in_(patient_ids), Exam.sent_infant_id.in_(rows))
        exams = {*self.session.scalars(own), *self.session.scalars(sent)}
        return sorted(exams, key=lambda exam: exam.last_received_at, reverse=True)

    def copies_of(self, digest: str) -> Sequence[Image]:
        """Return every copy of a picture that was imported for this infant before, the latest first."""
        uids = [_instance_uid(study_uid, digest) for study_uid in _studies_of(self.exams())]
        copies = select(Image).where(Image.sop_instance_uid.in_(uids))
        return self.session.scalars(copies.order_by(Image.id.desc())).all()

    def for_new_photographs(self, on: date | None, awaiting: Exam | None) -> SharedHeader:
        """Return the header of the visit that new photographs join or begin.

        `on` is their day, or None for the present visit. `awaiting` is an exam that lacks one of them.
        """
        moment = self._local_now()
        day = on or moment.date()
        record = read_record(self.session, self.infant.id)
        exams = self.exams()
        if awaiting and self._takes_more(awaiting, record):
            return self.of_exam(awaiting)
        for exam in exams:
            goes_on = on is None and abs(moment - exam.last_taken_at.replace(tzinfo=None)) < ONE_SITTING
            entry = record.exam(exam.id)
            may_be_a_twins = entry is not None and entry.may_be_twins
            if (exam.day == day or goes_on) and not may_be_a_twins and self._takes_more(exam, record):
                return self.of_exam(exam)
        used = _studies_of(exams)
        uids = (_study_uid(self.infant.id, day, number) for number in itertools.count())
        study_uid = next(uid for uid in uids if uid not in used)
        taken = moment if day == moment.date() else datetime.combine(day, _NOON)
        return SharedHeader(self.infant.patient_id, self.infant.issuer, record.details, study_uid, taken, taken)

    def of_exam(self, exam: Exam) -> SharedHeader:
        """Return the header that puts a photograph in this exam.

        It has the name that the exam began with, since two names never share an exam.
        """
        moment = self._local_now()
        began = exam.taken_at.replace(tzinfo=None)
        taken = exam.last_taken_at.replace(tzinfo=None)
        if taken.date() == moment.date():
            taken = moment
        visit = SharedHeader(exam.patient_id, exam.issuer, self._details_of(exam), exam.study_uid, began, taken)
        return replace(visit, numbers=itertools.count(len(exam.images) + 1))

    def just_imported(self) -> Exam | None:
        """Return the exam that has just had imported files, if any."""
        since = now() - timedelta(seconds=self.settings.hold_seconds)
        for exam in self.exams():
            if exam.last_received_at > since and exam.image_count and self._is_own_import(exam):
                return exam
        return None

    def _takes_more(self, exam: Exam, record: Record) -> bool:
        """Whether further imported photographs may join an exam.

        Those that follow a treatment or a bedside examination are a new exam, whose findings nobody has yet acted on.
        """
        entry = record.exam(exam.id)
        is_withdrawn = bool(exam.withdrawal) and not exam.image_count
        if entry is None or is_withdrawn or not exam.study_uid or not self._is_own_import(exam):
            return False
        at_the_cot: list[Fact[Any]] = [*record.facts.of(Treated), *record.facts.of(ExaminedAtBedside)]
        for fact in at_the_cot:
            is_later = fact.day == exam.day and fact.entered_at > entry.fact.event.arrived
            if is_later and exam.day == self._local_now().date():
                return False
        return True

    def _is_own_import(self, exam: Exam) -> bool:
        if {exam.infant_id, exam.sent_infant_id} != {self.infant.id} or exam.unit != self.infant.unit:
            return False
        if any(is_imported(image.sender) for image in exam.images):
            return True
        return any(is_imported(loss.sender) for loss in exam.losses)

    def _details_of(self, exam: Exam) -> Details:
        for image in most_credible_first(exam.images):
            with suppress(OSError, DicomError):
                return details_in(read_header(self.spool.image_or_header(exam.id, image.digest)))
        record = read_record(self.session, exam.sent_infant_id)
        entry = record.exam(exam.id)
        if entry:
            return entry.fact.event.details
        return record.details

    def _local_now(self) -> datetime:
        """Return the unit's time now.

        It is rounded up, since a header drops fractions of a second, and a photograph's time must follow all that has
        been entered.
        """
        moment = self.settings.local_time(now(), self.infant.unit).replace(tzinfo=None)
        return min(moment + timedelta(seconds=1), datetime.combine(moment.date(), time.max))


def began_with_photographs(exam: Exam) -> bool:
    """Whether an exam's study is one that an import made for files with no header."""
    return any(exam.study_uid == _study_uid(exam.sent_infant_id, exam.visit, number) for number in range(_MOST_A_DAY))


def _studies_of(exams: Iterable[Exam]) -> set[str]:
    studies: set[str] = set()
    for exam in exams:
        studies.update(filter(None, (exam.study_uid, exam.other_study_uid)))
    return studies


def _study_uid(infant_id: str, day: date, number: int) -> str:
    return derive_uid("imported study", infant_id, day, number)


def _instance_uid(study_uid: str, digest: str) -> str:
    return derive_uid("imported photograph", study_uid, digest)
