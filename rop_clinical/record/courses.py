"""Each duty from its opening to its end. The table in `duties` sums these rules up."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from itertools import islice

from rop_clinical.follow_up.guidelines import Guideline, first_exam_due
from rop_clinical.follow_up.treatments import Treatment, TreatmentDetails, TreatmentKind, after_treatment_due
from rop_clinical.grades import Laterality
from rop_clinical.record.details import gestation_of
from rop_clinical.record.duties import Duty, DutyCourse, Ending, still_open
from rop_clinical.record.examinations import Examination
from rop_clinical.record.facts import (
    Details,
    DetailsGiven,
    Enrolled,
    Fact,
    Facts,
    GuidelineChanged,
    Reopened,
    Source,
    Treated,
    What,
)


def all_courses(facts: Facts, details: Details, examinations: Sequence[Examination]) -> list[DutyCourse]:
    """Return every duty that the infant has had, before any deferral or closure."""
    courses = courses_of(examinations, facts.of(Treated))
    courses += [_course_of_reopening(fact, examinations) for fact in facts.of(Reopened)]
    first_exam = _course_of_first_exam(facts, details, examinations)
    if first_exam is None:
        return courses
    # An infant whom only a camera knows has been photographed already. It is owed a first exam only once it is owed
    # nothing else, as when those photographs prove to be another infant's.
    if first_exam.ending is None and still_open(courses) and _is_known_only_to_a_camera(facts):
        return courses
    return [*courses, first_exam]


def courses_of(examinations: Sequence[Examination], treatments: Sequence[Fact[Treated]]) -> list[DutyCourse]:
    """Return every duty that these examinations and treatments have opened, each with its end if it has one."""
    return [*_courses_from_examinations(examinations, treatments), *_courses_of_checks(examinations, treatments)]


def distinct_treatments(facts: Iterable[Fact[Treated]]) -> list[Treatment]:
    """Return the treatments, oldest first. One that was entered twice counts once, and the later entry amends it."""
    details: dict[tuple[TreatmentKind, Laterality, date], TreatmentDetails] = {}
    for fact in facts:
        key = fact.event.kind, fact.event.side, fact.day
        details[key] = details.get(key, TreatmentDetails()).amended_by(fact.event.details)
    treatments = [Treatment(kind, side, day, known) for (kind, side, day), known in details.items()]
    return sorted(treatments, key=lambda given: (given.on, given.kind, given.side is Laterality.LEFT))


def guidelines_in(facts: Facts) -> dict[str, Guideline | None]:
    """Return the latest guideline under which each of the record's infants is enrolled, by the infant's id."""
    stated: list[Fact[Enrolled | GuidelineChanged]] = [*facts.of(Enrolled), *facts.of(GuidelineChanged)]
    stated.sort(key=lambda fact: fact.number)
    return {fact.infant_id: fact.event.guideline for fact in stated}


# The duties that an examination opens: `exam`, `bedside` and `treatment`.


def _courses_from_examinations(
    examinations: Sequence[Examination], treatments: Sequence[Fact[Treated]]
) -> list[DutyCourse]:
    last_examined_on = max(_days_examined(examinations), default=date.min)
    courses = []
    for position, examination in enumerate(examinations):
        for duty in examination.opens:
            if duty.is_unsigned_alarm and last_examined_on > examination.day:
                duty = replace(duty, awaits_reader=True)
            later = islice(examinations, position + 1, None)
            courses.append(_course_of(duty, examination, later, treatments))
    return courses


def _course_of(
    duty: Duty, opened_by: Examination, later: Iterable[Examination], treatments: Iterable[Fact[Treated]]
) -> DutyCourse:
    """End a duty at the first treatment or later examination that ends it, if there is one."""
    course = DutyCourse(duty, opened_by.day, opened_by.entered_at)
    treated_on = min((fact.day for fact in treatments if _treatment_ends(fact, duty, opened_by)), default=None)
    ended_by = next((each for each in later if _examination_ends(each, duty, opened_by)), None)
    if treated_on and (ended_by is None or treated_on <= ended_by.day):
        return course.ended(Ending.DONE, treated_on)
    if ended_by is None:
        return course
    if duty.what is What.TREATMENT or (duty.what is What.BEDSIDE and not ended_by.is_at_bedside):
        return course.ended(Ending.NOT_NEEDED, ended_by.day)
    return course.ended(Ending.DONE, ended_by.day)


def _treatment_ends(treatment: Fact[Treated], duty: Duty, opened_by: Examination) -> bool:
    """Whether a treatment ends a duty. It ends the duty to treat that eye, and any duty to examine at the bedside."""
    if not duty.is_pressing or duty.may_be_twins:
        return False
    if treatment.event.is_amendment or treatment.day < opened_by.day:
        return False
    # A treatment that was on record before the photographs were taken does not answer what they show.
    is_on_day_of_photographs = treatment.day == opened_by.day and not opened_by.is_at_bedside
    if is_on_day_of_photographs and treatment.entered_at < opened_by.done_by:
        return False
    return duty.eye is None or duty.eye == treatment.event.side


def _examination_ends(later: Examination, duty: Duty, opened_by: Examination) -> bool:
    """Whether a later examination ends a duty."""
    if not later.ends_duties:
        return False
    if opened_by.is_doubted:  # What is done for this infant says nothing of an exam that may be another's.
        return False
    if duty.what is What.TREATMENT:
        return _says_why_not_to_treat(later, duty)
    if duty.what is What.BEDSIDE:
        return later.is_at_bedside or (duty.is_unsigned_alarm and later.plan is not None)
    if later.day > opened_by.day or later.is_at_bedside or later.stops_screening:
        return True
    # More photographs on the same day are a repeat of the same visit, unless they make up for an incomplete exam.
    return opened_by.is_incomplete and not later.is_incomplete


def _says_why_not_to_treat(later: Examination, duty: Duty) -> bool:
    """Whether a later examination's reader has said why this eye needs no treatment after all.

    A reading of photographs cannot answer an order to treat that was given after it was signed.
    """
    if duty.eye is None or duty.eye not in later.not_to_treat_since:
        return False
    assert duty.signed_at is not None
    return later.is_at_bedside or later.not_to_treat_since[duty.eye] > duty.signed_at


# The `check` after a treatment.


def _courses_of_checks(examinations: Sequence[Examination], treatments: Sequence[Fact[Treated]]) -> list[DutyCourse]:
    """Return the check after each treatment, which the first examination on a later day ends."""
    days_examined = _days_examined(examinations)
    courses = []
    for treatment in distinct_treatments(treatments):
        check = Duty(What.CHECK, after_treatment_due(treatment), treatment.side)
        entered_at = min(fact.entered_at for fact in treatments if fact.day == treatment.on)
        course = DutyCourse(check, treatment.on, entered_at)
        checked_on = next((day for day in days_examined if day > treatment.on), None)
        if checked_on:
            course = course.ended(Ending.DONE, checked_on)
        courses.append(course)
    return courses


# The `exam` that a reopened record is owed.


def _course_of_reopening(reopening: Fact[Reopened], examinations: Sequence[Examination]) -> DutyCourse:
    """Return the exam that is owed after a reopening, until it is done or a reader signs the latest exam anew."""
    course = DutyCourse(Duty(What.EXAM, reopening.event.due), reopening.day, reopening.entered_at)
    counting = [examination for examination in examinations if examination.ends_duties]
    if not counting:
        return course
    for examination in counting:
        if examination.day >= reopening.day and examination.entered_at > reopening.entered_at:
            return course.ended(Ending.DONE, examination.day)
    latest = counting[-1]
    if not latest.is_at_bedside and latest.signed_at and latest.signed_at > reopening.entered_at:
        return course.ended(Ending.NOT_NEEDED, latest.signed_at.date())
    return course


# The `first-exam`.


def _course_of_first_exam(facts: Facts, details: Details, examinations: Sequence[Examination]) -> DutyCourse | None:
    """Return the first exam of an enrolled infant, which any examination ends. Without a birth date, it is due now."""
    enrolments = facts.of(Enrolled)
    if not enrolments:
        return None
    enrolled_on = min(fact.day for fact in enrolments)
    examined_on = min(_days_examined(examinations), default=None)
    due = enrolled_on
    if details.born:
        guidelines = _guidelines_for_first_exam(facts, examined_on)
        gestation = gestation_of(details)
        due = min(first_exam_due(guideline, details.born, gestation, details.weight_grams) for guideline in guidelines)
    course = DutyCourse(Duty(What.FIRST_EXAM, due), enrolled_on, enrolments[0].entered_at)
    if examined_on:
        return course.ended(Ending.DONE, examined_on)
    return course


def _guidelines_for_first_exam(facts: Facts, examined_on: date | None) -> list[Guideline | None]:
    """Return the guidelines that date the first exam. An enrolment in another unit after that exam does not count."""
    guidelines = guidelines_in(facts)
    if examined_on is None:
        return list(guidelines.values())
    first, *others = facts.of(Enrolled)
    before_the_exam = [fact for fact in others if fact.day < examined_on]
    return [guidelines[fact.infant_id] for fact in (first, *before_the_exam)]


def _is_known_only_to_a_camera(facts: Facts) -> bool:
    sources = {fact.source for fact in facts.of(Enrolled)}
    sources |= {fact.source for fact in facts.of(DetailsGiven)}
    return sources == {Source.CAMERA}


def _days_examined(examinations: Sequence[Examination]) -> list[date]:
    """Return the day of each examination that can end a duty, oldest first."""
    return [examination.day for examination in examinations if examination.ends_duties]
