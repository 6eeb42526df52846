"""What the audit measures count, as a function of the facts alone. Days are numbered from the first exam's due date."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given

from rop_clinical import Decision, Guideline, Laterality, Priority, TreatmentKind, plan_without_grades
from rop_clinical.record import (
    Closed,
    Closure,
    Deferred,
    DeferredDuty,
    Details,
    DetailsGiven,
    Enrolled,
    Examined,
    ExaminedAtBedside,
    Interval,
    Owed,
    Read,
    Reported,
    Source,
    TakenBack,
    Transferred,
    Treated,
    What,
    cases_of,
    derive,
    duty_history,
    unstored_fact,
)
from tests.rop_clinical.record.test_record import days, entered, histories

DUE = date(2026, 11, 1)
BIRTH = Details(born=DUE - timedelta(28), gestation_days=29 * 7)
RIGHT, LEFT = Laterality
PHOTOGRAPHS = frozenset({"1:R"})
HANDED_OVER = Closed(Closure.HANDED_OVER, "a clinic")


def moment(day, hour=12):
    return datetime.combine(DUE + timedelta(day), time(hour), UTC)


def exam(day, priority=Priority.ROUTINE, hour=9):
    interval = {Priority.URGENT: 0, Priority.INCOMPLETE: 1}.get(priority, 7)
    report = Reported(priority, Interval(interval, priority is Priority.URGENT))
    taken = moment(day, hour)
    times = {"taken": taken.replace(tzinfo=None), "arrived": taken}
    return day, Examined(exam_id=f"{day} {hour}", photographs=PHOTOGRAPHS, report=report, **times)


def plan(decision, eyes=(RIGHT, LEFT), *, aggressive=False, gives_reason=False):
    return plan_without_grades(decision, None, eyes, aggressive=aggressive, gives_reason=gives_reason)


def signed(day, decision, **more):
    read = {"reading_id": day, "signed_for": "A", "photographs": PHOTOGRAPHS}
    return [exam(day), (day, Read(exam_id=f"{day} 9", plan=plan(decision, **more), **read))]


def treated(day, side):
    return day, Treated(TreatmentKind.LASER, side)


def deferred(day, until):
    return day, Deferred(DUE + timedelta(until), (DeferredDuty(Owed(What.FIRST_EXAM, None, DUE), None),))


def cases(*events, birth=BIRTH, enrolled=-20):
    events = [(enrolled, DetailsGiven(birth)), (enrolled, Enrolled(Guideline.AAP_2018)), *events]
    facts = [unstored_fact("A", event, moment(day), number) for number, (day, event) in enumerate(events, start=1)]
    return cases_of(derive("A", [replace(fact, source=Source.PERSON) for fact in facts]), "south")


def outcomes(*events, what=None, **more):
    return [((case.day - DUE).days, case.outcome) for case in cases(*events, **more) if what in (None, case.what)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], [(0, "open")]),
        ([exam(0), exam(8)], [(0, "on time"), (7, "late"), (15, "open")]),
        ([exam(0), exam(0, hour=10)], [(0, "on time"), (7, "open")]),
        ([exam(0, Priority.INCOMPLETE), exam(0, hour=10)], [(0, "on time"), (7, "open")]),
        ([exam(0), exam(0, hour=10), exam(7)], [(0, "on time"), (7, "on time"), (14, "open")]),
        ([exam(0), (0, ExaminedAtBedside(plan(Decision.STOP)))], [(0, "on time")]),
        ([(0, Closed(Closure.DIED))], [(0, "excused")]),
        ([(1, Closed(Closure.DIED))], [(0, "missed")]),
        ([(0, Closed(Closure.DIED)), (1, TakenBack(3))], [(0, "open")]),
        ([exam(0), (3, HANDED_OVER), exam(40)], [(0, "on time"), (7, "excused"), (47, "open")]),
        ([exam(0), (9, HANDED_OVER), exam(40)], [(0, "on time"), (7, "missed"), (47, "open")]),
        ([exam(0), (9, Closed(Closure.NOT_FOLLOWED))], [(0, "on time")]),
        ([deferred(0, 5), exam(5)], [(0, "deferred"), (12, "open")]),
        ([deferred(0, 5), exam(6)], [(0, "late"), (13, "open")]),
        ([deferred(1, 5), exam(5)], [(0, "late"), (12, "open")]),
        ([deferred(0, 5), deferred(5, 9), exam(9)], [(0, "deferred"), (16, "open")]),
        ([deferred(0, 5), deferred(6, 9), exam(9)], [(0, "late"), (16, "open")]),
        ([deferred(-3, 5), exam(0)], [(0, "on time"), (7, "open")]),
    ],
)
def test_each_visit_counts_once_on_the_day_that_it_was_due(events, expected):
    assert outcomes(*events) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([treated(3, RIGHT), treated(3, LEFT)], [(0, "on time")]),
        ([treated(3, RIGHT), treated(4, LEFT)], [(0, "late")]),
        ([treated(3, RIGHT)], [(0, "open")]),
        ([*signed(3, Decision.TREAT), treated(5, RIGHT), treated(5, LEFT)], [(0, "late")]),
        ([(2, ExaminedAtBedside(plan(Decision.RE_IMAGE, gives_reason=True)))], [(0, "excused")]),
        ([(4, ExaminedAtBedside(plan(Decision.RE_IMAGE, gives_reason=True)))], [(0, "missed")]),
        ([treated(1, RIGHT), treated(1, LEFT), *signed(8, Decision.TREAT)], [(0, "on time"), (8, "open")]),
    ],
)
def test_a_decision_to_treat_counts_once_by_its_worse_eye(events, expected):
    assert outcomes(*signed(0, Decision.TREAT), *events, what=What.TREATMENT) == expected


def test_an_eye_that_stays_untreated_is_not_hidden_by_the_other_one():
    spares_right = replace(plan(Decision.RE_IMAGE), not_to_treat=frozenset({RIGHT}))
    found = cases(*signed(0, Decision.TREAT), (5, ExaminedAtBedside(spares_right)))
    (case,) = (each for each in found if each.what is What.TREATMENT)
    assert (case.outcome, case.lost_on) == ("open", DUE + timedelta(17))


def test_a_bedside_examination_that_also_answers_the_next_exam_is_one_visit():
    events = [*signed(0, Decision.BEDSIDE), exam(3), (5, ExaminedAtBedside(plan(Decision.STOP)))]
    assert outcomes(*events) == [(0, "on time"), (1, "late")]


def test_aggressive_rop_has_two_days_and_both_eyes_have_one_check():
    events = [*signed(0, Decision.TREAT, aggressive=True), treated(3, RIGHT), treated(3, LEFT), exam(10)]
    assert outcomes(*events, what=What.TREATMENT) == [(0, "late")]
    assert outcomes(*events, what=What.CHECK) == [(10, "on time")]


def test_an_unsigned_urgent_exam_is_a_miss_only_until_the_infant_is_seen_again():
    events = [exam(0, Priority.URGENT), exam(7, Priority.URGENT)]
    assert outcomes(*events, what=What.BEDSIDE) == [(0, "unknown"), (7, "open")]
    outcome = 7, ExaminedAtBedside(plan(Decision.STOP))
    assert outcomes(*events, outcome, what=What.BEDSIDE) == [(0, "unknown")]


def test_a_first_exam_is_not_called_late_or_on_time_on_a_guess():
    assert outcomes(exam(0), birth=Details(), enrolled=0, what=What.FIRST_EXAM) == [(0, "unknown")]
    born = Details(born=BIRTH.born)
    assert outcomes(exam(0), birth=born, what=What.FIRST_EXAM) == [(0, "on time")]
    assert outcomes(exam(9), birth=born, what=What.FIRST_EXAM) == [(0, "unknown")]
    assert outcomes(exam(41), enrolled=40, what=What.FIRST_EXAM) == [(40, "late")]


def test_a_visit_counts_in_the_unit_that_had_the_infant_then():
    transfer = 7, Transferred("north", "south", "A")
    assert [case.unit for case in cases(exam(0), transfer, exam(9))] == ["north", "north", "south"]


def test_an_infant_is_lost_14_days_after_its_latest_date_unless_its_record_closes_before():
    def lost_on(*events):
        (case,) = cases(*events)
        return case.lost_on and (case.lost_on - DUE).days

    assert (lost_on(), lost_on(deferred(3, 10))) == (14, 24)
    assert (lost_on((13, HANDED_OVER)), lost_on((14, HANDED_OVER))) == (None, 14)


@given(histories(), days)
def test_the_duties_that_have_not_ended_are_those_that_are_owed(events, day):
    for closures in ([], [(HANDED_OVER, day)], [(Closed(Closure.DIED), day)]):
        record = derive("A", entered([*events, *closures]))
        still_open = [course.duty for course in duty_history(record) if course.ending is None]
        assert sorted(map(repr, still_open)) == sorted(map(repr, record.duties))
