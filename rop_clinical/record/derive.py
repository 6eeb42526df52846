"""From an infant's facts to its record. The form, the report, the board and the notifications all show this."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from rop_clinical.ages import Age
from rop_clinical.follow_up.guidelines import Guideline
from rop_clinical.follow_up.treatments import Treatment, follow_up_until
from rop_clinical.record.appointments import Arrangement, is_booked_too_late, next_appointment, unanswered_miss
from rop_clinical.record.closures import death_in, standing_closure, why_closed
from rop_clinical.record.courses import all_courses, courses_of, distinct_treatments, guidelines_in
from rop_clinical.record.deferrals import after_deferrals
from rop_clinical.record.details import Disagreement, choose_details, gestation_of
from rop_clinical.record.duties import Duty, DutyCourse, earliest_of_each, most_pressing_first, still_open
from rop_clinical.record.examinations import examinations_of, first_entered_at
from rop_clinical.record.exams import ExamEntry, exams_in
from rop_clinical.record.facts import (
    Booked,
    Closed,
    Closure,
    Contacted,
    Details,
    ExaminedAtBedside,
    Fact,
    Facts,
    Guardian,
    KeptApart,
    Owed,
    Source,
    Treated,
    VisitMissed,
)
from rop_clinical.record.whereabouts import Whereabouts, guardian_in, whereabouts_in


@dataclass(frozen=True, kw_only=True, repr=False)
class Record:
    """All that follows from the facts of one infant, under any of its patient IDs."""

    id: str  # The id of the infant into whom any others are merged.
    facts: Facts
    details: Details
    sources: Mapping[str, Source]  # Where each known detail comes from.
    disagreements: tuple[Disagreement, ...]
    entries: tuple[ExamEntry, ...]  # The exams, oldest first, including those that the PACS has rejected.
    treatments: tuple[Treatment, ...]  # Oldest first.
    follow_up_until: date | None  # After an injection, screening cannot end before this day.
    unmet: tuple[Duty, ...]  # What the infant would be owed if the record were open, the most pressing first.
    courses: tuple[DutyCourse, ...]  # Every duty that it has had, before any deferral or closure.
    closure: Closure | None
    closed_by: Fact[Closed] | None  # None if it is open, never followed, or ended by a reader.
    whereabouts: Whereabouts
    guardian: Guardian
    appointment: Fact[Booked] | None  # Its day may have passed, if nothing has been recorded of it.
    missed_visit: Fact[VisitMissed] | None  # The latest, while a coordinator must still act on it.

    @property
    def exams(self) -> list[ExamEntry]:
        """The exams by photographs, oldest first."""
        return [entry for entry in self.entries if not entry.is_rejected]

    @property
    def duties(self) -> tuple[Duty, ...]:
        """What is owed, the most pressing first. No closure hides a pressing duty that may be a twin's."""
        if self.closure:
            return tuple(duty for duty in self.unmet if duty.is_pressing and duty.may_be_twins)
        return self.unmet

    @property
    def owed(self) -> list[Owed]:
        """The earliest duty of each kind for each eye, the most pressing first."""
        return earliest_of_each(self.duties)

    @property
    def due(self) -> date | None:
        """The earliest duty's date. An open record always has one."""
        return min((duty.by for duty in self.duties), default=None)

    @property
    def booking(self) -> Booked | None:
        """The appointment, unless the infant is owed nothing here."""
        if self.appointment is None or not self.duties:
            return None
        return self.appointment.event

    @property
    def to_arrange(self) -> Arrangement | None:
        """Why a coordinator must arrange the next visit, if one must."""
        if self.due is None:
            return None
        if self.missed_visit:
            return Arrangement.MISSED_VISIT
        if self.appointment is None:
            return Arrangement.NO_APPOINTMENT if self.whereabouts.has_left else None
        if is_booked_too_late(self.appointment, self.due, self.facts, self.entries):
            return Arrangement.BOOKED_TOO_LATE
        return None

    @property
    def last_call(self) -> Fact[Contacted] | None:
        """The latest call to the family."""
        return max(self.facts.of(Contacted), key=lambda fact: (fact.day, fact.number), default=None)

    @property
    def gestation(self) -> Age | None:
        """The gestational age at birth."""
        return gestation_of(self.details)

    @property
    def guidelines(self) -> dict[str, Guideline | None]:
        """For each of its infants that is enrolled, the guideline that dates the first exam."""
        return guidelines_in(self.facts)

    @property
    def infant_ids(self) -> set[str]:
        """The infants whose facts are read together."""
        return {self.id, *(fact.infant_id for fact in self.facts.all)}

    @property
    def apart(self) -> set[str]:
        """The ids of the infants that a person has said are not this one."""
        others: set[str] = set()
        for fact in self.facts.of(KeptApart):
            others |= fact.event.others
        return others - self.infant_ids

    def exam(self, exam_id: str) -> ExamEntry | None:
        """Return one of its exams, unless that has been withdrawn or moved."""
        return next((entry for entry in self.exams if entry.id == exam_id), None)

    def bedside_exam(self, exam_id: str) -> Fact[ExaminedAtBedside] | None:
        """Return one of its signed bedside examinations, unless that has been withdrawn."""
        return next((fact for fact in self.facts.of(ExaminedAtBedside) if fact.event.exam_id == exam_id), None)

    def duties_from_bedside(self, bedside: Fact[ExaminedAtBedside]) -> tuple[Duty, ...]:
        """Return what is owed between a bedside examination and the next of either kind, for its form and report."""
        if self.closure is Closure.DIED:
            return ()
        exams = [entry for entry in self.entries if not entry.names_another]
        at_bedside = self.facts.of(ExaminedAtBedside)
        days_examined = [entry.day for entry in exams] + [fact.day for fact in at_bedside]
        next_day = min((day for day in days_examined if day > bedside.day), default=date.max)

        moment = bedside.day, first_entered_at(bedside)
        exams = [entry for entry in exams if (entry.day, entry.taken_by) <= moment]
        at_bedside = [fact for fact in at_bedside if (fact.day, first_entered_at(fact)) <= moment]
        treatments = [fact for fact in self.facts.of(Treated) if fact.day < next_day]
        return self._duties_after(exams, at_bedside, treatments)

    def duties_from(self, exam: ExamEntry) -> tuple[Duty, ...]:
        """Return what is owed between this exam and the next, which its form and its report show."""
        next_day = next((entry.day for entry in self.exams if entry.day > exam.day), date.max)
        return self._duties_before(next_day, exam)

    def still_owed_at(self, exam: ExamEntry) -> tuple[Duty, ...]:
        """Return the treatments and bedside examinations that were owed before this exam, and not done by its day."""
        duties = self._duties_before(exam.day + timedelta(days=1), exam)
        own = {duty.owed for duty in duties if duty.exam_id == exam.id}
        return tuple(duty for duty in duties if duty.is_pressing and duty.owed not in own)

    def _duties_before(self, day: date, exam: ExamEntry) -> tuple[Duty, ...]:
        """Return the duties of the exams up to this one, given what else was done before this day.

        A report goes with the infant to whoever takes over the care, so no closure but a death takes them away.
        """
        if self.closure is Closure.DIED and not exam.doubts:
            return ()
        treatments = [fact for fact in self.facts.of(Treated) if fact.day < day]
        if exam.may_be_twins:  # Nothing else in the record is known to be about the infant in these photographs.
            return self._duties_after([exam], [], [])
        if exam.names_another:  # Only the birth date conflicts, so treatments since the exam still count.
            treatments_since = [fact for fact in treatments if fact.day >= exam.day]
            return self._duties_after([exam], [], treatments_since)
        up_to_this_one = self.entries[: self.entries.index(exam) + 1]
        exams = [entry for entry in up_to_this_one if not entry.names_another]
        at_bedside = [fact for fact in self.facts.of(ExaminedAtBedside) if fact.day < day]
        return self._duties_after(exams, at_bedside, treatments)

    def _duties_after(
        self, exams: list[ExamEntry], at_bedside: list[Fact[ExaminedAtBedside]], treatments: list[Fact[Treated]]
    ) -> tuple[Duty, ...]:
        """Return what would be owed if only these had taken place, the most pressing first."""
        examinations = examinations_of(exams, at_bedside, self.follow_up_until)
        return most_pressing_first(still_open(courses_of(examinations, treatments)))


def derive(record_id: str, facts: Iterable[Fact[Any]]) -> Record:
    """Return the record that these facts make, in whatever order they are given."""
    known = Facts(facts)

    # Who the infant is, and what has been done for it.
    death = death_in(known)
    entries = exams_in(record_id, known, death)
    agreeing = [entry.fact for entry in entries if not entry.names_another and not entry.is_rejected]
    chosen = choose_details(record_id, known, agreeing)
    details = chosen.details
    treatments = distinct_treatments(known.of(Treated))
    followed_until = follow_up_until(treatments, details.born, gestation_of(details))

    # What it is owed, and whether its record is closed.
    examinations = examinations_of(entries, known.of(ExaminedAtBedside), followed_until)
    courses = all_courses(known, details, examinations)
    duties = still_open(courses)
    closed_by = death or standing_closure(known, entries, examinations, duties)

    appointment = next_appointment(known, entries)
    return Record(
        id=record_id,
        facts=known,
        details=details,
        sources=chosen.sources,
        disagreements=chosen.disagreements,
        entries=tuple(entries),
        treatments=tuple(treatments),
        follow_up_until=followed_until,
        unmet=most_pressing_first(after_deferrals(duty, known) for duty in duties),
        courses=tuple(courses),
        closure=why_closed(closed_by, examinations, duties),
        closed_by=closed_by,
        whereabouts=whereabouts_in(known),
        guardian=guardian_in(known),
        appointment=appointment,
        missed_visit=unanswered_miss(known, entries, appointment, duties),
    )
