from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.findings import L, R, exactly, healthy_eye, lasered, normal, refused, ridge
from rop_clinical import (
    Basis,
    Cause,
    Grade,
    Outcome,
    Plus,
    Priority,
    Refusal,
    Severity,
    Sign,
    Stage,
    Visit,
    Zone,
    assess_exam,
    image_severity,
    is_clear,
    not_assessed,
    rank,
    read_visit,
    summarise,
    with_history,
    worsening,
    worst,
)

SIDES = st.sampled_from([R, L, None])
HEALTHY = healthy_eye(R) + healthy_eye(L)


@st.composite
def grades(draw, scale):
    basis = draw(st.sampled_from(Basis))
    if basis is Basis.NOT_ASSESSED:
        return not_assessed(scale)
    possible = draw(st.lists(st.sampled_from(scale), min_size=1, unique=True))
    unassessed = draw(st.frozensets(st.sampled_from(scale), max_size=2)) - set(possible)
    return Grade(draw(st.sampled_from([None, *possible])), frozenset(possible), basis, unassessed)


CHANGES = {
    "refusal": st.sampled_from(Refusal),
    "looks_normal": st.just(False),
    "rop_probability": st.none() | st.floats(0, 1),
    "stage": grades(Stage),
    "plus": grades(Plus),
    "zone": grades(Zone),
    "predicted_severity": grades(Severity),
    "aggressive": grades(Sign),
    "laser": grades(Sign),
    "possible_laser": st.just(True),
    "plus_score": st.floats(1, 9),
    "disc": st.none(),
    "shows_temporal": st.just(False),
    "implied_laterality": SIDES,
    "clock_hours": st.frozensets(st.integers(1, 12), max_size=3),
    "fingerprint": st.integers(0, 160).map(lambda bits: 2**bits - 1),
}


@st.composite
def images(draw, source="extra"):
    changed = draw(st.lists(st.sampled_from(list(CHANGES)), unique=True, max_size=5))
    return normal(source, draw(SIDES), **{name: draw(CHANGES[name]) for name in changed})


@st.composite
def exams(draw):
    return draw(st.sampled_from([[], HEALTHY])) + [draw(images(str(n))) for n in range(draw(st.integers(0, 5)))]


def level(grade):
    """The least that a grade claims."""
    return min(map(rank, grade.candidates))


@given(exams(), st.randoms(use_true_random=False))
def test_image_order_is_irrelevant(found, random):
    assert assess_exam(random.sample(found, len(found))) == assess_exam(found)


@given(exams(), exams())
def test_the_same_findings_again_are_never_worse_whatever_came_before(first, found):
    visits = [Visit.of(assess_exam(e), datetime(2026, 2, day), "1") for day, e in enumerate((first, found, found), 1)]
    assert worsening(visits, visits[2]) == []


@given(exams(), images())
def test_adding_an_image_never_removes_a_finding(found, extra):
    before = assess_exam(found)
    after = assess_exam([*found, extra])
    assert level(after.severity) >= level(before.severity)
    if before.priority is Priority.URGENT:
        assert after.priority is Priority.URGENT
    for eye in before.eyes:
        later = after.eye(eye.laterality)
        for name in ("stage", "plus", "zone", "severity"):
            assert level(getattr(later, name)) >= level(getattr(eye, name)), name
        assert later.clock_hours >= eye.clock_hours
        assert (later.rop_probability or 0) >= (eye.rop_probability or 0)
        if any(image_severity(image).estimate is not Severity.NORMAL for image in eye.gradable_images):
            assert rank(after.priority) >= rank(Priority.REVIEW)


@given(exams(), SIDES, st.sampled_from(Refusal))
def test_a_bad_image_hides_no_finding_and_lowers_no_priority(found, side, refusal):
    before = assess_exam(found)
    after = assess_exam([*found, refused("extra", side, refusal)])
    # Beside an image that was not read, an eye's only other one, without vessels, is taken for its iris view.
    if not any(image.refusal is Refusal.NO_VESSELS for image in found):
        assert rank(after.priority) >= rank(before.priority)
    assert level(after.severity) == level(before.severity)
    if refusal.blocks_routine:
        least = Priority.REVIEW if refusal.outcome is Outcome.NEEDS_READER else Priority.INCOMPLETE
        assert rank(after.priority) >= rank(least)
        assert after.severity.estimate is not Severity.NORMAL


@given(exams(), SIDES, st.sampled_from([Stage.ONE, Stage.TWO, Stage.THREE]), st.none() | st.sampled_from(Refusal))
def test_no_spoiling_or_relabelling_of_a_diseased_image_gives_routine(found, side, stage, refusal):
    image = refused("x", side, refusal) if refusal else ridge("x", side, stage)
    exam = assess_exam([*found, image])
    assert exam.priority is not Priority.ROUTINE or image.outcome in (Outcome.POOR_VIEW, Outcome.IRIS_VIEW)
    assert sorted(image.source for image in exam.images) == sorted(image.source for image in [*found, image])


@given(exams(), st.sampled_from([(None, None), (None, R), (R, L), (L, R)]), grades(Stage), grades(Plus))
def test_disease_of_unknown_or_disputed_side_stays_possible_in_both_eyes(found, sides, stage, plus):
    label, implied = sides
    image = normal("x", label, implied_laterality=implied, stage=stage, plus=plus)
    for eye in assess_exam([*found, image]).eyes:
        for name in ("stage", "plus"):
            seen = getattr(image, name)
            ours = getattr(eye, name)
            if level(seen) > 0 and eye.laterality:
                assert max(map(rank, ours.possible)) >= level(seen)
                assert ours.estimate is None or rank(ours.estimate) > 0
                assert eye.severity.estimate is not Severity.NORMAL


@given(exams())
def test_no_image_is_worse_than_its_patient(found):
    assert all(level(image_severity(image)) <= level(assess_exam(found).severity) for image in found)


@given(exams())
def test_routine_needs_positive_evidence_from_both_eyes(found):
    exam = assess_exam(found)
    assert (exam.priority is Priority.ROUTINE) == (exam.severity.estimate is Severity.NORMAL)
    if exam.priority is Priority.ROUTINE:
        gradable = [image for image in found if image.gradable]
        assert all(image.looks_normal and image.stage.estimate is Stage.NONE for image in gradable)
        assert all(image.laterality and not image.side_conflict for image in gradable)
        assert all(len({i.fingerprint for i in gradable if i.laterality is side}) >= 3 for side in (R, L))
        assert all(any(i.plus.estimate for i in gradable if i.laterality is side) for side in (R, L))


@pytest.mark.parametrize(
    "unknown",
    [
        {"laterality": None},
        {"looks_normal": False},
        {"stage": not_assessed(Stage)},
        {"stage": Grade(None, frozenset({Stage.NONE, Stage.ONE}), Basis.MODEL_LABELLED)},
        {"predicted_severity": Grade(None, frozenset(Severity), Basis.EXPERT_LABELLED)},
        {"laser": Grade(None, frozenset(Sign), Basis.EXPERT_LABELLED), "aggressive": exactly(Sign.ABSENT)},
    ],
)
@given(found=exams(), side=SIDES)
def test_unknown_never_yields_routine(unknown, found, side):
    assert assess_exam([*found, normal("extra", side, **unknown)]).priority is not Priority.ROUTINE


@settings(max_examples=40)
@given(exams(), images(), st.booleans())
def test_aggressive_rop_is_urgent_whatever_else_is_seen(found, image, treated):
    image = replace(image, refusal=None, aggressive=exactly(Sign.PRESENT))
    scars = [lasered("scars", image.laterality)] if treated else []
    exam = assess_exam([*found, image, *scars])
    eye = exam.eye(image.laterality)
    assert not is_clear(image)
    assert {exam.severity.estimate, eye.severity.estimate, image_severity(image).estimate} == {Severity.URGENT}
    assert (eye.laterality, Cause.AGGRESSIVE) in [(reason.laterality, reason.cause) for reason in exam.reasons]
    assert (exam.priority, eye.stage.estimate is Stage.NONE) == (Priority.URGENT, False)


@given(exams(), images(), st.sampled_from([{"laser": exactly(Sign.PRESENT)}, {"possible_laser": True}]))
def test_a_laser_call_never_lowers_a_priority_or_hides_a_grade(found, image, call):
    before = assess_exam([*found, image])
    after = assess_exam([*found, replace(image, **call)])
    assert rank(after.priority) >= rank(before.priority)
    assert rank(after.priority) >= rank(Priority.REVIEW) or not image.gradable
    for eye in before.eyes:
        for name in ("stage", "zone", "plus", "severity"):
            assert level(getattr(after.eye(eye.laterality), name)) == level(getattr(eye, name))


def visit_of(found, day):
    return Visit.of(assess_exam(found), datetime(2026, 2, day), "1")


@given(exams(), exams(), exams())
def test_history_only_raises_and_earlier_disease_or_worsening_is_never_routine(first, second, found):
    earlier = [visit_of(first, 1), visit_of(second, 8)]
    today = visit_of(found, 15)
    alone = assess_exam(found)
    exam = with_history(alone, today, earlier)
    assert rank(exam.priority) >= rank(alone.priority)
    if any(image.shows_rop or image.shows_laser for image in first + second) or worsening(earlier, today):
        assert rank(exam.priority) >= rank(Priority.REVIEW)


@given(exams(), exams())
def test_worse_names_only_an_eye_whose_label_is_not_disputed(first, found):
    disputed = {image.laterality for image in found if image.side_conflict}
    assert not {change.laterality for change in worsening([visit_of(first, 1)], visit_of(found, 8))} & disputed


@given(exams())
def test_a_visit_survives_its_json(found):
    assert read_visit(summarise(assess_exam(found)), datetime(2026, 2, 1), "1") == visit_of(found, 1)


@given(st.lists(grades(Stage), min_size=1, max_size=4), st.data())
def test_the_worst_grade_keeps_the_true_worst_possible(several, data):
    truth = max(data.draw(st.sampled_from(grade.ordered)) for grade in several)
    assert truth in worst(Stage, several).possible
