"""What a report takes from its infant's record, and what it gives back: for the service and `rop grade` alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Self

from reports import Birth, Flag, FlagKind, OtherExam, ReportDocument, wording
from rop_clinical import AdviceTable, Cause, Priority, Reason, days_to_next_exam
from rop_clinical.record import (
    Doubt,
    ExamEntry,
    Examined,
    ExaminedAtBedside,
    Fact,
    Interval,
    Merged,
    Record,
    Reported,
    Source,
    conflicts_between,
    derive,
    earliest_of_each,
    is_same_name,
)
from rop_worker.records.results.documents import FromRecord
from rop_worker.records.writer import MOST_EXAMS

# Until a report is composed, its exam must already count as reported, so that it can end the duties before it.
_BEING_REPORTED = Reported(Priority.REVIEW, Interval(0, is_urgent=False))
_FLAGS = {
    Doubt.AFTER_DEATH: Flag(
        FlagKind.AFTER_DEATH,
        "This exam is dated after the death that is recorded for this patient ID. Check whose images these are.",
    ),
    Doubt.SAME_VESSELS: Flag(
        FlagKind.SAME_VESSELS,
        "The retinal vessels here match those in another infant's exam of the same day. "
        "Confirm whose images these are before acting on this report.",
    ),
}
_WRONG_CLOCK = Flag(
    FlagKind.CLOCK, "The camera's date cannot be right, so this exam counts from the day it arrived. Set its clock."
)
_OF_ANOTHER = Flag(
    FlagKind.NOT_COMPARED,
    "Another exam under this patient ID has another name, sex or birth date, and is not compared with this one.",
)
_IN_DOUBT = Flag(
    FlagKind.NOT_COMPARED,
    "Another exam of this infant holds photographs that may be another infant's, and is not compared.",
)
_UNDER_MERGED_ID = Flag(
    FlagKind.MERGED_ID,
    "These images came under a patient ID after it was merged into this one, and do not give this infant's name. "
    "Check that they are not a twin's.",
)
_LONGEST_SCREENING = timedelta(weeks=26)
_WITH_FINDINGS = Priority.REVIEW, Priority.URGENT
_OF_DOUBTFUL_IDENTITY = Reason(None, Cause.IDENTITY_IN_DOUBT, "these images may be of another infant")
STILL_OWED = Reason(None, Cause.STILL_OWED, "a treatment or bedside examination that was ordered is still owed")
_BY_ID_ALONE = "Matched by the patient ID alone: check that it is this infant's."
_UNCONFIRMED = Reason(None, Cause.UNCONFIRMED_HISTORY, "an earlier exam that may be this infant's had findings")


@dataclass
class _History:
    """What a report takes from its infant's other exams."""

    compared: list[OtherExam] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)  # Why the rest are not compared.
    has_unconfirmed_findings: bool = False  # An exam that may be an earlier one of this infant had findings.


@dataclass(frozen=True)
class ExamInRecord:
    """An exam that is being reported, with its infant's record as that stands once the exam is in it."""

    record: Record
    entry: ExamEntry
    advice: AdviceTable

    @classmethod
    def of(cls, record_id: str, facts: Iterable[Fact[Any]], exam: Fact[Examined], advice: AdviceTable) -> Self:
        """Derive the record with the exam as this fact gives it, whatever the other facts have said of that exam."""
        facts = list(facts)
        number = max((fact.number for fact in facts), default=0) + 1
        event = replace(exam.event, report=exam.event.report or _BEING_REPORTED)
        record = derive(record_id, [*facts, replace(exam, number=number, event=event)])
        entry = record.exam(event.exam_id)
        assert entry is not None
        return cls(record, entry, advice)

    @property
    def earlier(self) -> list[ExamEntry]:
        """The record's exams before this one."""
        exams = self.record.exams
        return exams[: exams.index(self.entry)]

    def for_report(
        self, report_of: Callable[[str], OtherExam | None], *, shares_study: bool, has_unconfirmed: bool = False
    ) -> FromRecord:
        """Return all that the report takes from the record, except for a reading.

        `report_of` gives another exam as it is reported, if it is. `shares_study` says that the exam's study also holds
        another patient's images. `has_unconfirmed` says that an earlier exam in another record, which may be this
        infant's, had findings.
        """
        entry = self.entry
        history = _History()
        self._add_photographed_exams(history, report_of)
        self._add_bedside_exams(history, report_of)
        reasons = list(self._reasons(shares_study=shares_study))
        if has_unconfirmed or history.has_unconfirmed_findings or self._had_findings_signed_elsewhere():
            reasons.insert(0, _UNCONFIRMED)
        taken = FromRecord(
            when=entry.when,
            history=history.compared,
            flags=list(dict.fromkeys([*self._flags(), *history.flags])),
            reasons=reasons,
            is_in_doubt=entry.names_another,
        )
        if entry.names_another:  # The record's birth data and treatments may be a twin's.
            return taken
        treatments = [treatment for treatment in self.record.treatments if treatment.on <= entry.day]
        corrected = self._birth_from(Source.PERSON, Source.FEED, Source.ENROLMENT)
        return replace(taken, treatments=treatments, birth=self._birth_from(*Source), corrected_birth=corrected)

    def _add_photographed_exams(self, history: _History, report_of: Callable[[str], OtherExam | None]) -> None:
        entry = self.entry
        earlier_ids = {other.id for other in self.earlier}
        others = [other for other in self.record.exams if other is not entry]
        for other in others[-MOST_EXAMS:]:
            reported = report_of(other.id)
            if reported is None:
                continue
            why_not = _why_not_compared(entry, other)
            if why_not:
                history.flags.append(why_not)
            else:
                visit = replace(reported.visit, when=other.when)
                history.compared.append(replace(reported, visit=visit, doubt=reported.doubt or _caveat(entry, other)))
            is_earlier_and_left_out = why_not is not None and other.id in earlier_ids
            if reported.has_findings and (is_earlier_and_left_out or _may_follow(entry, other)):
                history.has_unconfirmed_findings = True

    def _add_bedside_exams(self, history: _History, report_of: Callable[[str], OtherExam | None]) -> None:
        entry = self.entry
        for exam_id in signed_bedside_exams(self.record):
            examination = report_of(exam_id)
            if examination is None:
                continue
            if not entry.names_another:
                history.compared.append(_no_later_than(examination, entry))
            elif examination.has_findings and examination.visit.when <= entry.when:
                history.has_unconfirmed_findings = True

    def _had_findings_signed_elsewhere(self) -> bool:
        """Whether a reader saw findings in an earlier exam under another ID, and nobody has signed it since."""
        for other in self.earlier:
            if any(fact.event.plan.priority in _WITH_FINDINGS for fact in other.other_readings):
                return True
        return False

    def as_reported(self, document: ReportDocument) -> Examined:
        """Return the exam's event, with what its document says."""
        exam = document.exam
        by_unread = None
        if document.outranks_reading or document.unread_priority is Priority.URGENT:
            by_unread = self._interval(document, document.unread_priority)
        report = Reported(document.priority, self._interval(document, exam.priority_of_findings), by_unread)
        return replace(self.entry.fact.event, report=report)

    def with_duties(self, document: ReportDocument) -> ReportDocument:
        """Return the document, with what the infant is owed once it is issued."""
        if document.historical:
            return document
        fact = replace(self.entry.fact, event=self.as_reported(document))
        reported = self.of(self.record.id, self.record.facts.all, fact, self.advice)
        owed = earliest_of_each(reported.record.duties_from(reported.entry))
        return replace(
            document,
            next_exam=min((each.by for each in owed), default=None),
            owed=tuple(owed),
            still_owed=tuple(earliest_of_each(self.record.still_owed_at(self.entry))),
        )

    def _interval(self, document: ReportDocument, priority: Priority) -> Interval:
        return Interval(days_to_next_exam(document.exam, priority, self.advice), priority is Priority.URGENT)

    def _birth_from(self, *sources: Source) -> Birth:
        """Return those of the record's birth data that came from one of these sources."""
        record = self.record
        given = {detail for detail, source in record.sources.items() if source in sources}
        return Birth(
            gestational_age=record.gestation if "gestation_days" in given else None,
            weight_grams=record.details.weight_grams if "weight_grams" in given else None,
            born=record.details.born if "born" in given else None,
        )

    def _flags(self) -> Iterator[Flag]:
        entry = self.entry
        if entry.names_another:
            conflicting = [doubt for doubt in (Doubt.NAME, Doubt.SEX, Doubt.BORN) if doubt in entry.doubts]
            yield Flag(
                FlagKind.CONFLICT,
                f"These images give another {' and '.join(conflicting)} than the record of this patient ID. "
                "They may be of another infant, such as a twin. Check whose they are.",
            )
        yield from (flag for doubt, flag in _FLAGS.items() if doubt in entry.doubts)
        if not entry.names_another and self._came_unnamed_after_its_merge():
            yield _UNDER_MERGED_ID
        if entry.fact.event.taken and not entry.is_clock_believed:
            yield _WRONG_CLOCK

    def _came_unnamed_after_its_merge(self) -> bool:
        """Whether the exam came under a retired ID without the infant's name.

        A merged ID may be the mother's, under which a twin is still imaged.
        """
        exam = self.entry.fact
        name = self.record.details.name
        if exam.event.is_reassigned or not name or is_same_name(name, exam.event.details.name or ""):
            return False
        merges = [fact for fact in self.record.facts.of(Merged) if fact.infant_id == exam.infant_id]
        return any(fact.event.is_retired and fact.entered_at < exam.event.arrived for fact in merges)

    def _reasons(self, *, shares_study: bool) -> Iterator[Reason]:
        if self.entry.doubts or (shares_study and not self.entry.is_signed):
            yield _OF_DOUBTFUL_IDENTITY
        for fact in self.entry.other_readings:
            plan = fact.event.plan
            decision = wording.in_sentence(wording.name_of(plan.decision))
            finding = (
                f"signed as {plan.priority} ({decision}) under another patient ID or in another exam, "
                "and to be signed afresh"
            )
            if plan.priority is Priority.URGENT:
                yield Reason(None, Cause.SIGNED_AS_URGENT, finding)
            elif plan.priority is Priority.REVIEW:
                yield Reason(None, Cause.SIGNED_WITH_FINDINGS, finding)
        if any(duty.signed_at for duty in self.record.still_owed_at(self.entry)):
            yield STILL_OWED


def signed_bedside_exams(record: Record) -> list[str]:
    """Return the ids of a record's signed bedside examinations that stand."""
    exam_ids = [fact.event.exam_id for fact in record.facts.of(ExaminedAtBedside)]
    return [exam_id for exam_id in exam_ids if exam_id][-MOST_EXAMS:]


def _no_later_than(bedside: OtherExam, exam: ExamEntry) -> OtherExam:
    """Date a bedside examination no later than the photographs of its day, so that it counts in their report."""
    if bedside.visit.when.date() != exam.day:
        return bedside
    return replace(bedside, visit=replace(bedside.visit, when=min(bedside.visit.when, exam.when)))


def _may_follow(exam: ExamEntry, other: ExamEntry) -> bool:
    """Whether a live exam that is dated long before another came after it, as from a camera set to the wrong year."""
    came_later = exam.fact.event.arrived > other.fact.event.arrived
    return exam.fact.event.is_recent and came_later and other.day - exam.day > _LONGEST_SCREENING


def _why_not_compared(exam: ExamEntry, other: ExamEntry) -> Flag | None:
    """Return the flag that says why two exams of a record are not compared, or None if they are.

    Two exams that both name another infant than the record's are compared if they name the same one.
    """
    if other.doubts & {Doubt.SHARED_PHOTOGRAPHS, Doubt.SAME_VESSELS}:
        return _IN_DOUBT
    if exam.names_another != other.names_another:
        return _OF_ANOTHER
    if exam.names_another and conflicts_between(exam.fact.event.details, other.fact.event.details):
        return _OF_ANOTHER
    return None


def _caveat(exam: ExamEntry, other: ExamEntry) -> str:
    """Return a warning if only the patient ID shows two exams to be one infant's, and otherwise an empty string.

    Two exams that a person or another identifier has joined need no warning.
    """
    ours = exam.fact.event
    theirs = other.fact.event
    if exam.fact.infant_id != other.fact.infant_id or ours.is_reassigned or theirs.is_reassigned:
        return ""
    both_named = ours.details.name and theirs.details.name
    both_born = ours.details.born and theirs.details.born
    if both_named or both_born:
        return ""
    return _BY_ID_ALONE
