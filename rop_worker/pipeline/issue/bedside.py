"""The report document of a bedside examination, which takes its patient from the record and not from a header."""

from dataclasses import replace

from pydicom import Dataset
from sqlalchemy.orm import Session

from reports import Birth, EarlierReport, OtherExam, ReportDocument
from rop_clinical.record import ExaminedAtBedside, Fact, Record, earliest_of_each
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, Infant
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.outboxes import is_signed
from rop_worker.pipeline.issue.headers import name_patient
from rop_worker.pipeline.issue.history import as_reported
from rop_worker.pipeline.issue.withdrawal import standing_revisions, withdrawal_notice
from rop_worker.records.infants import current_row
from rop_worker.records.reading.readings import reading_of
from rop_worker.records.results.documents import NO_MODEL, ExamImages, FromRecord, NewRevision, build_document
from rop_worker.records.results.reporting import STILL_OWED, signed_bedside_exams
from rop_worker.records.writer import MOST_EXAMS


def compose_bedside(
    session: Session, spool: Spool, site: Site, exam: Exam, record: Record, fact: Fact[ExaminedAtBedside]
) -> ReportDocument:
    """Build the document of the examination's next revision."""
    duties = record.duties_from_bedside(fact)
    own = {duty.owed for duty in duties if duty.signed_at == fact.at}
    still_owed = [duty for duty in duties if duty.is_pressing and duty.owed not in own]
    birth = Birth(record.gestation, record.details.weight_grams, record.details.born)
    is_order_still_owed = any(duty.signed_at for duty in still_owed)
    reasons = [STILL_OWED] if is_order_still_owed else []
    from_record = FromRecord(
        when=exam.taken_at.replace(tzinfo=None),
        history=_history(session, spool, exam, record),
        reasons=reasons,
        treatments=[treatment for treatment in record.treatments if treatment.on <= exam.day],
        corrected_birth=birth,
        reading=reading_of(exam.readings[-1]),
        corrects_reading=any(map(is_signed, standing_revisions(exam))),
    )
    replaces = None
    if exam.priority:  # A report of it stands.
        latest = exam.revisions[-1]
        replaces = EarlierReport(latest.document_id, latest.number)
    revision = NewRevision(exam_id=exam.id, number=exam.revision + 1, model_version=NO_MODEL, replaces=replaces)
    header = _header(exam, current_row(session, exam.infant))
    document = build_document(site, revision, ExamImages(), header=header, record=from_record)
    owed = earliest_of_each(duties)
    return replace(
        document,
        at_bedside=True,
        next_exam=min((each.by for each in owed), default=None),
        owed=tuple(owed),
        still_owed=tuple(earliest_of_each(still_owed)),
    )


def compose_bedside_withdrawal(session: Session, site: Site, exam: Exam) -> ReportDocument:
    """Build the notice that withdraws the examination's reports. It is filed like the latest of them."""
    why = "It was filed under a patient ID that has proved to be another infant's."
    if exam.withdrawal:
        why = f"It was withdrawn: {exam.withdrawal.rstrip('.')}."
    chart = current_row(session, session.get_one(Infant, exam.revisions[-1].filed_under))
    return replace(withdrawal_notice(site, exam, _header(exam, chart), why), at_bedside=True)


def _header(exam: Exam, chart: Infant) -> Dataset:
    """Return a header that names the infant, and makes the examination a study of its own."""
    header = Dataset()
    header.SpecificCharacterSet = "ISO_IR 192"
    name_patient(header, chart)
    header.StudyInstanceUID = exam.study_uid
    header.StudyDate = f"{exam.day:%Y%m%d}"
    header.StudyDescription = "Bedside ROP examination"
    return header


def _history(session: Session, spool: Spool, exam: Exam, record: Record) -> list[OtherExam]:
    """Return the infant's other examinations, without those that may be another infant's or await a blind reading."""
    exam_ids = [entry.id for entry in record.exams if not entry.doubts][-MOST_EXAMS:]
    exam_ids += [exam_id for exam_id in signed_bedside_exams(record) if exam_id != exam.id]
    reported = [as_reported(session, spool, exam_id, hides_blind=True) for exam_id in exam_ids]
    return [other for other in reported if other]
