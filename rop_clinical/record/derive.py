"""From an infant's facts to its record. The form, the report, the board and the notifications all show this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from rop_clinical.ages import Age
from rop_clinical.follow_up.guidelines import Guideline, first_exam_due
from rop_clinical.follow_up.plans import Treatment, follow_up_until
from rop_clinical.record.appointments import Arrangement, is_booked_too_late, next_appointment, unanswered_miss
from rop_clinical.record.deferrals import after_deferrals
from rop_clinical.record.details import Disagreement, choose_details
from rop_clinical.record.duties import (
    Duty,
    DutyCourse,
    Ending,
    Examination,
    course_of_reopening,
    courses_of,
    distinct_treatments,
    duties_after,
    examinations_of,
    first_entered_at,
    most_pressing_first,
)
from rop_clinical.record.exams import ExamEntry, exams_in, has_followed
from rop_clinical.record.facts import (
    Booked,
    Closed,
    Closure,
    Contacted,
    Details,
    DetailsGiven,
    Enrolled,
    ExaminedAtBedside,
    Fact,
    Facts,
    Guardian,
    GuidelineChanged,
    KeptApart,
    Merged,
    Owed,
    Reopened,
    ReportedAlive,
    Source,
    Treated,
    VisitMissed,
    What,
)
from rop_clinical.record.whereabouts import Whereabouts, guardian_in, whereabouts_in


@dataclass(frozen=True, kw_only=True, repr=False)
class Record:
    """All that follows from the facts of one infant, under any of its patient IDs."""

    id: str  # That of the infant into whom the others are merged.
    facts: Facts
    details: Details
    sources: Mapping[str, Source]  # Of each detail that is known.
    disagreements: tuple[Disagreement, ...]
    entries: tuple[ExamEntry, ...]  # Oldest first, with those that the PACS has rejected.
    treatments: tuple[Treatment, ...]  # Oldest first.
    follow_up_until: date | None  # After an injection.
    unmet: tuple[Duty, ...]  # What the infant would be owed if the record were open, the most pressing first.
    courses: tuple[DutyCourse, ...]  # Every duty that it has had, before any deferral or closure.
    closure: Closure | None
    closed_by: Fact[Closed] | None  # None if it is open, never followed, or ended by a reader.
    whereabouts: Whereabouts
    guardian: Guardian
    appointment: Fact[Booked] | None  # Its day may have passed, if nothing has been recorded of it.
    missed_visit: Fact[VisitMissed] | None  # The latest, until the infant is seen, booked again or deferred.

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
        """The same, with only the earliest of each kind for each eye."""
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
        return _gestation(self.details)

    @property
    def guidelines(self) -> dict[str, Guideline | None]:
        """For each of its infants that is enrolled, the guideline that dates the first exam."""
        return _guidelines(self.facts)

    @property
    def infant_ids(self) -> set[str]:
        """The infants whose facts are read together."""
        return {self.id, *(fact.infant_id for fact in self.facts.all)}

    @property
    def apart(self) -> set[str]:
        """The infants that a person has said are not this one."""
        return {other for fact in self.facts.of(KeptApart) for other in fact.event.others} - self.infant_ids

    def exam(self, exam_id: str) -> ExamEntry | None:
        """One of its exams, unless that has been withdrawn or moved."""
        return next((entry for entry in self.exams if entry.id == exam_id), None)

    def bedside_exam(self, exam_id: str) -> Fact[ExaminedAtBedside] | None:
        """One of its signed bedside examinations, unless that has been withdrawn."""
        return next((fact for fact in self.facts.of(ExaminedAtBedside) if fact.event.exam_id == exam_id), None)

    def duties_from_bedside(self, bedside: Fact[ExaminedAtBedside]) -> tuple[Duty, ...]:
        """What is owed between a bedside examination and the next of either kind, which its form and report show."""
        if self.closure is Closure.DIED:
            return ()
        moment = bedside.day, first_entered_at(bedside)
        exams = [entry for entry in self.entries if not entry.names_another]
        at_bedside = self.facts.of(ExaminedAtBedside)
        days = [*(entry.day for entry in exams), *(fact.day for fact in at_bedside)]
        next_day = min((day for day in days if day > bedside.day), default=date.max)
        examinations = examinations_of(
            [entry for entry in exams if (entry.day, entry.taken_by) <= moment],
            [fact for fact in at_bedside if (fact.day, first_entered_at(fact)) <= moment],
            self.follow_up_until,
        )
        treatments = [fact for fact in self.facts.of(Treated) if fact.day < next_day]
        return most_pressing_first(duties_after(examinations, treatments))

    def duties_from(self, exam: ExamEntry) -> tuple[Duty, ...]:
        """What is owed between this exam and the next, which its form and its report show."""
        next_day = next((entry.day for entry in self.exams if entry.day > exam.day), date.max)
        return self._duties_before(next_day, exam)

    def still_owed_at(self, exam: ExamEntry) -> tuple[Duty, ...]:
        """The treatments and bedside examinations from earlier days that were not done by the day of this exam."""
        duties = self._duties_before(exam.day + timedelta(days=1), exam)
        own = {duty.owed for duty in duties if duty.exam_id == exam.id}
        return tuple(duty for duty in duties if duty.is_pressing and duty.owed not in own)

    def _duties_before(self, day: date, exam: ExamEntry) -> tuple[Duty, ...]:
        """The duties of the exams up to this one, given what else was done before this day.

        A report goes with the infant to whoever takes over the care, so only a death takes them away.
        """
        if self.closure is Closure.DIED and not exam.doubts:
            return ()
        at_bedside = [fact for fact in self.facts.of(ExaminedAtBedside) if fact.day < day]
        treatments = [fact for fact in self.facts.of(Treated) if fact.day < day]
        exams = [entry for entry in self.entries[: self.entries.index(exam) + 1] if not entry.names_another]
        if exam.names_another:  # Nothing that came before is known to be this infant's.
            exams = [exam]
            at_bedside = []
            treatments = [fact for fact in treatments if fact.day >= exam.day and not exam.may_be_twins]
        examinations = examinations_of(exams, at_bedside, self.follow_up_until)
        return most_pressing_first(duties_after(examinations, treatments))


def derive(record_id: str, facts: Iterable[Fact[Any]]) -> Record:
    """The record that these facts make, in whatever order they are given."""
    known = Facts(facts)
    death = _death(known)
    entries = exams_in(record_id, known, death)
    agreeing = [entry.fact for entry in entries if not entry.names_another and not entry.is_rejected]
    details, sources, disagreements = choose_details(record_id, known, agreeing)
    treatments = distinct_treatments(known.of(Treated))
    until = follow_up_until(treatments, details.born, _gestation(details))

    examinations = examinations_of(entries, known.of(ExaminedAtBedside), until)
    courses = courses_of(examinations, known.of(Treated))
    courses += [course_of_reopening(fact, examinations) for fact in known.of(Reopened)]
    has_other_duty = any(course.ending is None for course in courses)
    courses += filter(None, [_first_exam(known, details, examinations, has_other_duty=has_other_duty)])
    duties = [course.duty for course in courses if course.ending is None]

    closed_by = death or _closure(known, entries, examinations, duties)
    if closed_by:
        closure = closed_by.event.closure
    elif duties:
        closure = None
    elif any(each.stops_screening for each in examinations):
        closure = Closure.COMPLETE
    else:
        closure = Closure.NOT_FOLLOWED
    appointment = next_appointment(known, entries)
    return Record(
        id=record_id,
        facts=known,
        details=details,
        sources=sources,
        disagreements=disagreements,
        entries=tuple(entries),
        treatments=tuple(treatments),
        follow_up_until=until,
        unmet=most_pressing_first(after_deferrals(duty, known) for duty in duties),
        courses=tuple(courses),
        closure=closure,
        closed_by=closed_by,
        whereabouts=whereabouts_in(known),
        guardian=guardian_in(known),
        appointment=appointment,
        missed_visit=unanswered_miss(known, entries, appointment),
    )


def surviving_ids(infant_ids: Iterable[str], facts: Facts) -> dict[str, str]:
    """For each of these infants, the one whose record it is part of: itself, unless it is merged."""
    merged_into = {fact.infant_id: fact.event.into for fact in facts.of(Merged)}
    survivors = {}
    for infant_id in infant_ids:
        survivor = infant_id
        while survivor in merged_into:
            survivor = merged_into[survivor]
        survivors[infant_id] = survivor
    return survivors


def earliest_of_each(duties: Iterable[Duty]) -> list[Owed]:
    """Of duties that are in order, the first of each kind for each eye."""
    earliest: dict[tuple[object, object], Owed] = {}
    for duty in duties:
        earliest.setdefault((duty.what, duty.eye), duty.owed)
    return list(earliest.values())


def _gestation(details: Details) -> Age | None:
    return Age(details.gestation_days) if details.gestation_days else None


def _first_exam(
    facts: Facts, details: Details, examinations: Sequence[Examination], *, has_other_duty: bool
) -> DutyCourse | None:
    """The duty of an enrolled infant until it has had an exam that counts.

    One whom only a camera knows is owed it once nothing else is, as when that exam proves to be another's.
    """
    enrolments = facts.of(Enrolled)
    if not enrolments:
        return None
    examined_on = next((each.day for each in examinations if each.ends_duties), None)
    guidelines = _guidelines(facts)
    if examined_on:  # Another unit may enrol the infant again, which must not move the date of what is past.
        counting = [enrolments[0], *(fact for fact in enrolments if fact.day < examined_on)]
        guidelines = {fact.infant_id: guidelines[fact.infant_id] for fact in counting}
    enrolled_on = min(fact.day for fact in enrolments)
    due = enrolled_on
    if details.born:
        birth = details.born, _gestation(details), details.weight_grams
        due = min(first_exam_due(guideline, *birth) for guideline in guidelines.values())
    course = DutyCourse(Duty(What.FIRST_EXAM, due), enrolled_on, enrolments[0].entered_at)
    if examined_on:
        return course.ended(Ending.DONE, examined_on)
    sources = {fact.source for fact in enrolments} | {fact.source for fact in facts.of(DetailsGiven)}
    return None if has_other_duty and sources == {Source.CAMERA} else course


def _guidelines(facts: Facts) -> dict[str, Guideline | None]:
    stated: list[Fact[Enrolled | GuidelineChanged]] = [*facts.of(Enrolled), *facts.of(GuidelineChanged)]
    return {fact.infant_id: fact.event.guideline for fact in sorted(stated, key=lambda fact: fact.number)}


def _death(facts: Facts) -> Fact[Closed] | None:
    """The earliest death that stands. The feed can take back only its own, and cannot repeat one that a person has."""
    deaths = [fact for fact in facts.ever(Closed) if fact.event.closure is Closure.DIED]
    standing = [fact for fact in deaths if fact.source is not Source.FEED and facts.stands(fact)]
    for infant_id in {fact.infant_id for fact in deaths}:
        reported = [fact for fact in deaths if fact.source is Source.FEED and fact.infant_id == infant_id]
        for alive in facts.of(ReportedAlive):
            reported = [fact for fact in reported if (fact.at, fact.number) > (alive.at, alive.number)]
        if all(map(facts.stands, reported)):
            standing += reported
    return min(standing, key=lambda fact: (fact.day, fact.number), default=None)


def _closure(
    facts: Facts, exams: Sequence[ExamEntry], examinations: Sequence[Examination], duties: Sequence[Duty]
) -> Fact[Closed] | None:
    """The latest closure other than a death, unless it has yielded."""
    closures = [fact for fact in facts.of(Closed) if fact.event.closure is not Closure.DIED]
    if not closures:
        return None
    latest = max(closures, key=lambda fact: (fact.day, fact.number))
    happenings = [(each.day, each.entered_at) for each in examinations]
    happenings += [(fact.day, fact.entered_at) for fact in facts.of(Treated) if not fact.event.is_amendment]
    happenings += [(fact.day, fact.entered_at) for fact in facts.of(Reopened)]
    happenings += [(fact.day, fact.entered_at) for fact in facts.of(Enrolled) if fact.source is not Source.CAMERA]
    if any(has_followed(latest, day, entered_at) for day, entered_at in happenings):
        return None
    closed_ids = _ids_when_entered(latest, facts)
    merged_since = {exam.id for exam in exams if exam.fact.infant_id not in closed_ids}
    reassigned = {exam.id for exam in exams if exam.fact.event.is_reassigned}
    for duty in duties:
        if duty.may_be_twins:
            continue
        if duty.exam_id in merged_since or outlasts(duty, latest, is_reassigned=duty.exam_id in reassigned):
            return None
    return latest


def _ids_when_entered(closure: Fact[Closed], facts: Facts) -> set[str]:
    """The infants whose record was closed. Its author said nothing of one that has been merged with them since."""
    infant_ids = {fact.infant_id for fact in facts.all}
    then = Facts(fact for fact in facts.all if fact.number < closure.number)
    # A transfer's merge is entered anew if the sending unit changes the infant's ID afterwards.
    earlier_merges = Facts(fact for fact in then.of(Merged) if facts.stands(fact) or fact.event.is_for_transfer)
    survivors = surviving_ids(infant_ids, earlier_merges)
    return {infant_id for infant_id in infant_ids if survivors[infant_id] == survivors[closure.infant_id]}


def outlasts(duty: Duty, closure: Fact[Closed], *, is_reassigned: bool) -> bool:
    """Whether a duty keeps the record open, though its exam was before the closure.

    A signature is new when it is given. A bedside examination's outcome is as old as the examination, until
    it is corrected.
    """
    is_complete = closure.event.closure is Closure.COMPLETE
    is_from_reading = duty.exam_id is not None or duty.is_from_correction
    if is_from_reading and duty.signed_at is not None and duty.signed_at > closure.entered_at:
        return is_complete or duty.is_pressing
    if not duty.is_pressing:
        return False
    named = closure.event.owed
    if named is None:  # It dates from when treatments could be recorded, and bedside examinations could not.
        return is_complete and duty.what is What.TREATMENT
    if (duty.what, duty.eye) in {(owed.what, owed.eye) for owed in named}:
        return False
    return duty.signed_at is not None or is_reassigned or (is_complete and not duty.awaits_reader)
