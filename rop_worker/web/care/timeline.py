"""An infant's record and the grades of its exams, as far as one caller may see them."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import wording
from rop_clinical import Priority, Visit, read_visit
from rop_clinical.record import (
    Duty,
    ExamEntry,
    Fact,
    Owed,
    Record,
    Transferred,
    earliest_of_each,
)
from rop_worker.ledger import Exam, Infant, Revision
from rop_worker.records.infants import exams_of, members
from rop_worker.records.reading.bedside_exams import bedside_visit
from rop_worker.records.reading.blinding import visible_duties
from rop_worker.records.reading.readings import reading_of, standing_reading
from rop_worker.web.access import Caller
from rop_worker.web.reading.blind import is_hidden

_MOST_VISITS = 40  # A camera that sends one ID for everyone would pass it.


@dataclass(frozen=True)
class TimelineExam:
    """An exam that is in the record, or was withdrawn from it."""

    exam: Exam
    entry: ExamEntry | None  # None if it is withdrawn, or was at the bedside.
    grades: Visit | None  # The reader's, or else the model's. None without a report, or while it is hidden.
    is_hidden: bool = False  # It awaits the caller's blind reading.

    @property
    def priority(self) -> Priority | None:
        """Its priority, unless that is hidden. A bedside examination has one before its report is issued."""
        if self.is_hidden:
            return None
        if self.exam.at_bedside and self.grades:
            return self.grades.priority
        return self.exam.priority

    @property
    def why_no_priority(self) -> str:
        """What its badge says in place of a priority."""
        if self.is_hidden:
            return "blind"
        return "no report" if self.exam.is_reportable else "withdrawn"

    @property
    def remarks(self) -> list[str]:
        """What the timeline says of it after its badge, such as "12 images" and "unsigned"."""
        remarks = []
        if not self.exam.at_bedside:
            remarks.append(wording.count(self.exam.image_count, "image"))
        if self.grades:
            signing = "signed" if self.grades.signed else "unsigned"
            remarks.append(signing)
        if self.priority == Priority.URGENT and self.exam.awaits_reading and self.exam.acknowledged_at:
            remarks.append("acknowledged")
        return remarks


@dataclass(frozen=True)
class Timeline:
    """A record, with the infants and exams in it that the caller may see."""

    record: Record
    infants: list[Infant]  # The surviving one first.
    visits: list[TimelineExam]  # Oldest first.
    duties: list[Duty]  # The most pressing first.
    followed_in: str  # The unit of the surviving row, which the caller may not see.
    exams_left_out: int  # The oldest, if there are too many to show.

    @property
    def is_passed_on(self) -> bool:
        """Whether the infant was transferred to a unit that the caller does not see."""
        return self.followed_in != self.infants[0].unit and bool(self.record.facts.of(Transferred))

    @property
    def hides_an_exam(self) -> bool:
        """Whether one of its exams awaits the caller's blind reading."""
        return any(visit.is_hidden for visit in self.visits)

    @property
    def owed(self) -> list[Owed]:
        """The earliest duty of each kind for each eye."""
        return earliest_of_each(self.duties)

    def unit_of(self, fact: Fact[Any]) -> str:
        """Return the unit of the infant that a visible fact was entered under."""
        return next(infant.unit for infant in self.infants if infant.id == fact.infant_id)


def timeline_of(session: Session, caller: Caller, record: Record) -> Timeline:
    """Read the exams of a record, and leave out what the caller may not see."""
    rows = members(session, record.id)
    survivor = rows[0]
    sees_all = caller.has_received(survivor)
    infants = [infant for infant in rows if sees_all or caller.sees(infant.unit)]
    visible_exams = [exam for exam in exams_of(session, record.id) if sees_all or caller.sees(exam.unit)]
    exams = visible_exams[-_MOST_VISITS:]

    results = _latest_results(session, exams)
    entries = {entry.id: entry for entry in record.exams}
    places = {exam_id: place for place, exam_id in enumerate(entries)}
    exams.sort(key=lambda exam: (exam.day, places.get(exam.id, len(places))))
    visits = [_with_grades(session, caller, exam, entries.get(exam.id), results) for exam in exams]

    hidden_ids = {visit.exam.id for visit in visits if visit.is_hidden}
    return Timeline(
        record=record,
        infants=infants,
        visits=visits,
        duties=visible_duties(record, hidden_ids),
        followed_in=survivor.unit,
        exams_left_out=len(visible_exams) - len(exams),
    )


def _latest_results(session: Session, exams: list[Exam]) -> dict[str, Any]:
    latest = select(Revision.exam_id, Revision.result).join(Exam).where(Revision.number == Exam.revision)
    exam_ids = [exam.id for exam in exams]
    return {row.exam_id: row.result for row in session.execute(latest.where(Exam.id.in_(exam_ids)))}


def _with_grades(
    session: Session, caller: Caller, exam: Exam, entry: ExamEntry | None, results: dict[str, Any]
) -> TimelineExam:
    if is_hidden(caller, exam):
        return TimelineExam(exam, entry, grades=None, is_hidden=True)
    if exam.at_bedside:
        grades = bedside_visit(exam) if exam.is_reportable else None
        return TimelineExam(exam, None, grades)
    if not exam.priority:
        return TimelineExam(exam, entry, grades=None)
    grades = read_visit(results[exam.id], exam.taken_at, "")
    signed = standing_reading(session, entry)
    if grades and signed and entry and entry.is_signed:
        grades = grades.as_read(reading_of(signed))
    return TimelineExam(exam, entry, grades)
