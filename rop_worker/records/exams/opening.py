"""The beginning of an exam: its row, its infant, and its first facts."""

import random
import uuid
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import Header
from rop_clinical.record import DetailsGiven, Enrolled, Examined, Source
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Infant, Precedence, now
from rop_worker.records.exams.exam_facts import SERVICE, enter_exam, latest_examined
from rop_worker.records.exams.grouping import ExamKey, join_exam, taken_at
from rop_worker.records.patients.linking import details_in, infant_of_images, link_to_citing
from rop_worker.records.writer import Actor, RecordWriter


@dataclass(frozen=True)
class FirstImage:
    """An object that may begin an exam, whether it arrived or was lost."""

    header: Header
    sender: str
    precedence: int
    arrived_at: datetime
    was_asked_for: bool = False  # It was pulled from a PACS, so it may really be old.


def open_exam(session: Session, settings: Settings, exams: list[Exam], key: ExamKey, first: FirstImage) -> Exam:
    """Return the exam that a key names, among the locked ones. A new exam joins them, and its infant's record."""
    # What comes under the ID that a reassigned exam was sent with may well be of the infant who has that ID.
    exam = join_exam((each for each in exams if each.infant_id == each.sent_infant_id), key)
    if exam:
        return exam
    infant = infant_of_images(session, key.unit, key.issuer, first.header)
    exam = Exam(id=uuid.uuid4().hex, last_received_at=now(), day=key.visit, precedence=first.precedence, **vars(key))
    exam.infant_id = infant.id
    exam.sent_infant_id = infant.id
    exam.is_blind = first.precedence != Precedence.HISTORICAL and _is_drawn_for_blind_reading(session, settings, infant)
    session.add(exam)
    session.flush()
    exams.append(exam)
    _enter_first_facts(session, settings, infant, exam, first)
    return exam


def _enter_first_facts(session: Session, settings: Settings, infant: Infant, exam: Exam, first: FirstImage) -> None:
    taken = taken_at(first.header)
    is_historical = first.precedence == Precedence.HISTORICAL
    examined = Examined(
        exam_id=exam.id,
        taken=taken and taken.replace(tzinfo=None),
        arrived=settings.local_time(first.arrived_at, exam.unit),
        details=details_in(first.header),
        is_historical=is_historical,
        is_recent=not is_historical and not first.was_asked_for,
    )
    camera = Actor(first.sender, source=Source.CAMERA)
    writer = RecordWriter(session, settings, infant.id)
    is_first_exam = not writer.record.facts.ever(Examined)
    if not writer.record.facts.all:  # Its name then outlasts an exam that proves to be another's.
        writer.enter(camera, infant.id, DetailsGiven(examined.details))
    _enter_and_enrol(writer, camera, exam, examined)
    if is_first_exam:
        link_to_citing(session, settings, infant)


def raise_precedence(session: Session, settings: Settings, exam: Exam, precedence: int) -> None:
    """Make an exam as pressing as its most pressing image. One that ceases to be historical enrols its infant."""
    was_historical = exam.precedence == Precedence.HISTORICAL
    exam.precedence = min(exam.precedence, precedence)
    if was_historical and precedence != Precedence.HISTORICAL:
        writer = RecordWriter(session, settings, exam.infant_id)
        if writer.record.exam(exam.id):
            _enter_and_enrol(writer, SERVICE, exam, latest_examined(session, exam))


def _is_drawn_for_blind_reading(session: Session, settings: Settings, infant: Infant) -> bool:
    """Whether a new exam is to be read blind.

    The draw comes before any grading. An exam that follows a blind one is blind too, since its report shows that one.
    """
    if not settings.blind_share:
        return False
    awaited = select(Exam.id).join(Exam.infant).where(Exam.is_blind, Exam.image_count > 0)
    if session.scalar(awaited.where(Infant.record_id == infant.record_id).limit(1)):
        return True
    return random.random() < settings.blind_share


def _enter_and_enrol(writer: RecordWriter, actor: Actor, exam: Exam, examined: Examined) -> None:
    is_enrolled = any(fact.infant_id == exam.infant_id for fact in writer.record.facts.of(Enrolled))
    if not (is_enrolled or examined.is_historical):
        writer.enrol(actor, exam.infant_id)
    enter_exam(writer, actor, exam, examined)
    writer.save()
