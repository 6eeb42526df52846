from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from harness.findings import CLEAR, L, R, healthy_eye, normal, one_of, reading_of, ridge
from rop_clinical import (
    DEFAULT_ADVICE,
    Age,
    Decision,
    Etrop,
    EyeReading,
    FollowUp,
    Guideline,
    Plus,
    Priority,
    Reading,
    Stage,
    Treatment,
    TreatmentKind,
    Zone,
    assess_exam,
    days_to_next_exam,
    first_exam_due,
    follow_up_until,
    plan_of,
    postmenstrual_age,
    reading_warnings,
    suggested_reading,
)

DAY = date(2026, 2, 19)
BORN = date(2026, 1, 5)
HEALTHY = healthy_eye(R) + healthy_eye(L)
MILD = EyeReading(stage=Stage.TWO, zone=Zone.TWO, plus=Plus.NORMAL)
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
grades = st.tuples(st.sampled_from(Stage), st.sampled_from(Zone), st.sampled_from(Plus))
eyes = st.just(EyeReading(assessable=False)) | st.builds(
    lambda found, aggressive, regression: EyeReading(
        stage=found[0], zone=found[1], plus=found[2], aggressive=aggressive, regression=regression
    ),
    grades,
    st.booleans(),
    st.booleans(),
)
gestations = st.none() | st.integers(22 * 7, 42 * 7).map(Age)


def after(days):
    return DAY + timedelta(days=days)


@pytest.mark.parametrize(
    ("eye", "fault"),
    [
        ({}, "Give the stage"),
        ({"stage": 2, "plus": "normal"}, "Give the zone"),
        ({"stage": 0}, "normal, pre-plus or plus"),
        ({"assessable": False, "stage": 0}, "cannot have a stage"),
        ({"stage": 1, "zone": "II", "plus": "normal", "incomplete_vascularisation": True}, "without ROP"),
        ({"stage": 0, "plus": "normal", "clock_hours": [3]}, "this eye has none"),
        ({"stage": 1, "zone": "II", "plus": "normal", "clock_hours": [13]}, "1 to 12"),
        ({"stage": 1, "zone": "II", "plus": "normal", "regression": True, "reactivation": True}, "not both"),
    ],
)
def test_a_faulty_eye_is_refused_in_a_readers_words(eye, fault):
    with pytest.raises(ValueError, match=fault):
        TypeAdapter(EyeReading).validate_python(eye)


def test_a_reading_needs_both_eyes():
    with pytest.raises(ValueError, match="Grade the left eye"):
        Reading(eyes={R: CLEAR}, decision=Decision.STOP, reader="A", signed_at=datetime.now(UTC))


@seeded
@given(eyes, eyes, st.sampled_from(Decision))
def test_a_reading_is_stored_whole_and_always_makes_a_plan(right, left, decision):
    reading = reading_of(right, left, decision=decision)
    adapter = TypeAdapter(Reading)
    assert adapter.validate_json(adapter.dump_json(reading)) == reading
    plan = plan_of(reading, DEFAULT_ADVICE)
    assert 0 <= plan.days <= (7 if right.assessable and left.assessable else 1)
    assert bool(plan.treat_within) == (decision is Decision.TREAT)
    assert (reading.priority is Priority.ROUTINE) <= all(e.assessable and not e.shows_rop for e in (right, left))
    untreated = Etrop.TYPE_1 in (right.etrop, left.etrop) and decision is not Decision.TREAT
    assert any("type 1" in line for line in reading_warnings(reading, DAY, DAY, DEFAULT_ADVICE)) == untreated


@seeded
@given(grades)
def test_an_accepted_suggestion_keeps_the_models_priority(found):
    stage, zone, plus = found
    vessels = {"plus": one_of(plus, estimate=plus)}
    exam = assess_exam([*HEALTHY, ridge("x", R, stage, zone, **vessels) if stage else normal("x", R, **vessels)])
    suggested = suggested_reading(exam)
    assert (suggested[R].stage, suggested[R].plus, suggested[L]) == (stage, plus, CLEAR)
    assert reading_of(suggested[R], suggested[L]).priority is exam.priority


def test_an_eye_that_the_model_does_not_settle_is_not_suggested():
    any_zone = replace(ridge("x", R), zone=one_of(*Zone))
    assert suggested_reading(assess_exam([*healthy_eye(R), any_zone, *healthy_eye(L, views=1)])) == {}
    assert suggested_reading(assess_exam(healthy_eye(R))) == {R: CLEAR, L: EyeReading(assessable=False)}


@pytest.mark.parametrize(
    ("images", "days", "by_table"),
    [
        ([*HEALTHY, ridge("x", R, Stage.THREE)], 0, 0),
        (healthy_eye(R), 1, 1),
        ([*HEALTHY, ridge("x", R)], 7, 4),
        (HEALTHY, 7, 7),
    ],
)
def test_the_next_date_goes_by_priority_and_a_table_only_brings_it_forward(images, days, by_table):
    rows = FollowUp("Soon", stage=frozenset({Stage.TWO}), days=4), FollowUp("Later", days=14), FollowUp("Text")
    exam = assess_exam(images)
    assert days_to_next_exam(exam, exam.priority, DEFAULT_ADVICE) == days
    assert days_to_next_exam(exam, exam.priority, replace(DEFAULT_ADVICE, follow_up=rows)) == by_table


TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS)
AGGRESSIVE = EyeReading(aggressive=True, zone=Zone.ONE, plus=Plus.PLUS)


@pytest.mark.parametrize(
    ("right", "left", "named", "deadlines"),
    [
        (TYPE_1, MILD, (), {R: 3}),
        (MILD, MILD, (), {R: 3, L: 3}),
        (TYPE_1, AGGRESSIVE, (), {R: 3, L: 2}),
        (TYPE_1, MILD, (R, L), {R: 3, L: 3}),
        (TYPE_1, MILD, (L,), {L: 3}),
    ],
)
def test_the_eyes_to_treat_are_those_named_or_else_those_with_type_1_or_else_both(right, left, named, deadlines):
    reading = reading_of(right, left, decision=Decision.TREAT, treat=frozenset(named))
    assert plan_of(reading, DEFAULT_ADVICE).treat_within == deadlines
    assert any("left out" in line for line in reading_warnings(reading, DAY, DAY, DEFAULT_ADVICE)) == (
        R not in deadlines
    )


def is_late(eye, days, preset):
    reading = reading_of(eye, eye, next_exam=after(days))
    return any(
        "later than" in line for line in reading_warnings(reading, DAY, DAY, replace(DEFAULT_ADVICE, preset=preset))
    )


@pytest.mark.parametrize(
    ("eye", "preset", "days"),
    [
        (MILD, Guideline.AAP_2018, 14),
        (MILD, Guideline.CHINA_2014, 7),
        (MILD, None, 7),
        (replace(MILD, plus=Plus.PRE_PLUS), Guideline.UK_2022, 7),
        (replace(MILD, zone=Zone.ONE), Guideline.AAP_2018, 7),
        (CLEAR, Guideline.INDIA_RBSK, 14),
        (MILD, Guideline.INDIA_RBSK, 14),
        (replace(MILD, zone=Zone.THREE), Guideline.INDIA_RBSK, 21),
        (replace(MILD, zone=Zone.POSTERIOR_TWO), Guideline.AAP_2018, 7),
        (replace(CLEAR, zone=Zone.POSTERIOR_TWO), Guideline.AAP_2018, 7),
    ],
)
def test_a_reader_is_warned_from_the_day_after_the_guidelines(eye, preset, days):
    assert (is_late(eye, days, preset), is_late(eye, days + 1, preset)) == (False, True)


@seeded
@given(eyes, st.integers(0, 30), gestations, st.none() | st.integers(400, 2500))
def test_without_a_guideline_the_earliest_applies(eye, days, gestation, weight):
    assert is_late(eye, days, None) == any(is_late(eye, days, preset) for preset in Guideline)
    first = first_exam_due(None, BORN, gestation, weight)
    presets = set(Guideline) - {Guideline.CHINA_2014}
    assert BORN < first == min(first_exam_due(preset, BORN, gestation, weight) for preset in presets)


@pytest.mark.parametrize(
    ("preset", "gestation", "weight", "days"),
    [
        (Guideline.AAP_2018, Age.of(24), 600, 49),
        (Guideline.AAP_2018, Age.of(29), 1300, 28),
        (Guideline.AAP_2018, None, None, 28),
        (Guideline.UK_2022, Age.of(33), 1400, 21),
        (Guideline.INDIA_RBSK, Age.of(27), 1300, 21),
        (Guideline.INDIA_RBSK, Age.of(32), 1800, 28),
        (Guideline.CHINA_2014, Age.of(24), 600, 28),
        (Guideline.CHINA_2014, Age.of(30), 1400, 20),
        (Guideline.CHINA_2014, Age.of(33), 1900, 28),
        (Guideline.CHINA_2014, None, None, 28),
    ],
)
def test_the_first_examination(preset, gestation, weight, days):
    assert first_exam_due(preset, BORN, gestation, weight) == BORN + timedelta(days=days)


@seeded
@given(st.integers(22 * 7, 34 * 7).map(Age), st.integers(31 * 7, 50 * 7))
def test_follow_up_after_an_injection_reaches_65_weeks_whatever_is_unknown(gestation, age_then):
    injection = Treatment(TreatmentKind.INJECTION, R, BORN + timedelta(days=age_then - gestation.days))
    until = follow_up_until([injection], BORN, gestation)
    assert postmenstrual_age(gestation, BORN, until) == Age.of(65)
    assert min(follow_up_until([injection], BORN, None), follow_up_until([injection], None, gestation)) >= until
    assert follow_up_until([replace(injection, kind=TreatmentKind.LASER)], BORN, gestation) is None
