"""Gathering an infant's whole course, for the team that takes over its care."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from reports import Paper
from reports.transfer import GradedExam, TransferSummary
from rop_clinical import read_visit
from rop_clinical.record import ExamEntry, ExaminedAtBedside, Record
from rop_worker import __version__
from rop_worker.config.settings import Settings
from rop_worker.config.site import read_logo
from rop_worker.ledger import Exam, now
from rop_worker.records.infants import current_row, members
from rop_worker.records.reading.readings import reading_of, row_of

AUDITED_AS = "transfer summary"


def transfer_summary(session: Session, settings: Settings, record: Record, unit: str) -> TransferSummary:
    """Gather the summary, under the name and patient ID of one of the record's units.

    Raises UserError if the unit's logo is faulty.
    """
    rows = members(session, record.id)
    infant = current_row(session, next(row for row in rows if row.unit == unit))
    own = settings.of_unit(infant.unit)
    exams = [exam for _, exam in graded_exams(session, record)]
    return TransferSummary(
        record=record,
        exams=tuple(sorted(exams, key=lambda exam: exam.day)),
        patient_id=infant.patient_id,
        issuer=infant.issuer,
        other_ids=tuple(sorted({row.patient_id for row in rows} - {infant.patient_id, ""})),
        site_name=own.site_name,
        logo=read_logo(own.logo) if own.logo else None,
        paper=Paper(own.paper),
        phone=own.letter_phone or "",
        created=settings.local_time(now(), infant.unit),
        software_version=__version__,
    )


def graded_exams(session: Session, record: Record) -> Iterator[tuple[str, GradedExam]]:
    """Yield every examination that stands, with its id.

    Exams by photograph come first. An outcome that was entered without grades has an empty id.
    """
    for entry in record.exams:
        yield entry.id, _by_photographs(session, entry)
    for fact in record.facts.of(ExaminedAtBedside):
        exam_id = fact.event.exam_id
        if exam_id:
            reading = reading_of(session.get_one(Exam, exam_id).readings[-1])
            yield exam_id, GradedExam(day=fact.day, readings=(reading,))
        else:
            yield "", GradedExam(day=fact.day, outcome=fact.event.plan)


def _by_photographs(session: Session, entry: ExamEntry) -> GradedExam:
    """The record learns of a late image only with the next report, so the exam's own images are asked too."""
    exam = session.get_one(Exam, entry.id)
    is_read_whole = entry.is_signed and any(exam.photographs <= each.event.photographs for each in entry.readings)
    by_model = None
    if exam.priority and (not is_read_whole or entry.needs_second_look):
        revision = exam.revisions[-1]
        # A result's own priority is the reader's once there is one. Those from before signing have no "by_model".
        result = revision.result | revision.result.get("by_model", {})
        by_model = read_visit(result, entry.when, revision.model_version)
    return GradedExam(
        day=entry.day,
        entry=entry,
        readings=tuple(reading_of(row_of(session, signature)) for signature in entry.readings),
        by_model=by_model,
        has_unread_images=not is_read_whole,
    )
