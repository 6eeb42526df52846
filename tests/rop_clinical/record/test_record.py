"""The record as a function of its facts alone. The rules of each duty are tested through the commands."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_clinical import Decision, Laterality, Priority, TreatmentKind, plan_without_grades
from rop_clinical.record import (
    Closed,
    Closure,
    Details,
    Enrolled,
    Examined,
    ExaminedAtBedside,
    Interval,
    Merged,
    Read,
    Reported,
    TakenBack,
    Treated,
    What,
    believed_time,
    derive,
    is_same_name,
    unstored_fact,
)

BORN = date(2026, 10, 1)
ENTERED = datetime(2027, 1, 2, 12, tzinfo=UTC)  # After everything here has happened.

days = st.dates(date(2026, 12, 20), date(2026, 12, 31))
plans = st.builds(
    plan_without_grades,
    st.sampled_from(Decision),
    st.none(),
    st.sets(st.sampled_from(Laterality), min_size=1),
    aggressive=st.booleans(),
    gives_reason=st.booleans(),
)


def exam_on(day, is_urgent=False):
    report = Reported(Priority.URGENT if is_urgent else Priority.ROUTINE, Interval(0 if is_urgent else 7, is_urgent))
    taken = datetime.combine(day, time(9))
    return Examined(exam_id=str(day), taken=taken, arrived=ENTERED, photographs=frozenset({"1:R"}), report=report)


@st.composite
def histories(draw):
    """Events with their days. No two exams of one kind share a day, for then the order of entry would decide."""
    events = []
    for number, day in enumerate(draw(st.lists(days, unique=True, max_size=4))):
        exam = exam_on(day, draw(st.booleans()))
        events.append((exam, day))
        if draw(st.booleans()):
            signed = {"reading_id": number, "signed_for": "A", "photographs": exam.photographs}
            events.append((Read(exam_id=exam.exam_id, plan=draw(plans), **signed), day))
    for day in draw(st.lists(days, unique=True, max_size=2)):
        events.append((ExaminedAtBedside(draw(plans)), day))
    treatments = st.builds(Treated, st.sampled_from(TreatmentKind), st.sampled_from(Laterality))
    events += draw(st.lists(st.tuples(treatments, days), max_size=3))
    return [(Enrolled(), BORN), *events]


def entered(events, infant_id="A", first=1):
    return [
        replace(
            unstored_fact(infant_id, event, ENTERED + timedelta(seconds=number), number), day=day, at=at_end_of(day)
        )
        for number, (event, day) in enumerate(events, start=first)
    ]


def at_end_of(day):
    return datetime.combine(day, time(18), UTC)


def status(facts):
    record = derive("A", facts)
    return record.closure, record.owed, record.treatments


@given(histories(), st.randoms(use_true_random=False))
def test_the_order_of_entry_does_not_matter(events, shuffler):
    expected = status(entered(events))
    shuffler.shuffle(events)
    assert status(entered(events)) == expected


@given(histories(), st.data())
def test_a_fact_that_is_taken_back_might_never_have_been_entered(events, data):
    facts = entered(events)
    mistake = data.draw(st.sampled_from(facts))
    undo = entered([(TakenBack(mistake.number), ENTERED.date())], first=100)
    assert status([*facts, *undo]) == status([fact for fact in facts if fact is not mistake])


@given(histories(), st.data())
def test_it_does_not_matter_under_which_of_two_merged_ids_a_fact_stands(events, data):
    facts = entered(events)
    divided = [replace(fact, infant_id=data.draw(st.sampled_from("AB"))) for fact in facts]
    merge = entered([(Merged("A", is_retired=True), ENTERED.date())], "B", first=100)
    assert status([*divided, *merge]) == status(facts)


@given(histories())
def test_an_enrolled_infant_is_owed_something_until_a_reader_stops(events):
    record = derive("A", entered(events))
    decisions = [event.plan.decision for event, _ in events if isinstance(event, Read | ExaminedAtBedside)]
    assert record.due or (record.closure is Closure.COMPLETE and Decision.STOP in decisions)


@given(histories(), st.booleans())
def test_photographs_that_nobody_has_read_end_nothing_pressing(events, is_urgent):
    later = ENTERED.date()
    before, after = (derive("A", entered(each)) for each in (events, [*events, (exam_on(later, is_urgent), later)]))
    assert {owed for owed in before.owed if owed.what in (What.TREATMENT, What.BEDSIDE)} <= set(after.owed)


@given(histories(), days)
def test_a_death_ends_every_duty_whatever_is_entered_after_it(events, day):
    record = derive("A", entered([(Closed(Closure.DIED), day), *events]))
    assert (record.closure, record.owed, record.due) == (Closure.DIED, [], None)


@pytest.mark.parametrize(
    ("taken", "born", "is_recent", "is_believed"),
    [
        (datetime(2026, 12, 26, 9), BORN, True, True),
        (datetime(2027, 1, 2, 23), BORN, True, True),
        (datetime(2027, 1, 3, 0, 1), BORN, True, False),
        (datetime(2026, 9, 30, 9), BORN, True, False),
        (datetime(2026, 12, 26, 9), date(2062, 10, 1), True, True),
        (datetime(2000, 1, 1), None, True, False),
        (datetime(2000, 1, 1), None, False, True),
        (None, BORN, True, False),
    ],
)
def test_a_cameras_time_is_believed_only_if_it_is_possible(taken, born, is_recent, is_believed):
    exam = Examined(exam_id="", taken=taken, arrived=ENTERED, details=Details(), is_recent=is_recent)
    assert believed_time(exam, born) == (taken if is_believed else ENTERED.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Muñoz^Zoë", "MUNOZ^ZOE", True),
        ("O'Brien-Lee^Ada", "OBrien Lee^Ada", True),
        ("Ada Smith", "Smith^Ada", True),
        ("Yamada^Hanako=山田^花子", "=山田^花子", True),
        ("Smith^Twin 1", "Smith^Twin 2", False),
        ("देवी^रीना", "देवी^रानी", False),
        ("", "", False),
    ],
)
def test_names_are_compared_as_people_write_them(one, other, is_same):
    assert is_same_name(one, other) == is_same
