from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rop_clinical import (
    Basis,
    Cause,
    Grade,
    Plus,
    Priority,
    Reason,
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
    worsening,
    worst,
)
from tests.support.findings import L, R, exactly, healthy_eye, lasered, normal, refused

SIDES = st.sampled_from([R, L, None])
HEALTHY = healthy_eye(R) + healthy_eye(L)


@st.composite
def grades(draw, scale):
    basis = draw(st.sampled_from(Basis))
    if basis is Basis.NOT_ASSESSED:
        return not_assessed(scale)
    possible = draw(st.lists(st.sampled_from(scale), min_size=1, unique=True))
    return Grade(draw(st.sampled_from([None, *possible])), frozenset(possible), basis)


CHANGES = {
    "refusal": st.sampled_from(Refusal),
    "looks_normal": st.just(False),
    "rop_probability": st.none() | st.floats(0, 1),
    "stage": grades(Stage),
    "plus": grades(Plus),
    "zone": grades(Zone),
    "predicted_severity": grades(Severity),
    "aggressive": grades(Sign),
    "laser": grades(Sign).filter(lambda grade: grade.candidates != {Sign.PRESENT}),  # Scars have tests of their own.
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
    before, after = assess_exam(found), assess_exam([*found, extra])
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
    before, after = assess_exam(found), assess_exam([*found, refused("extra", side, refusal)])
    assert rank(after.priority) >= rank(before.priority)
    if refusal in (Refusal.UNDECODABLE, Refusal.FAILED, Refusal.OVER_LIMIT):  # It withholds an all-clear, no more.
        assert after.priority is not Priority.ROUTINE
        assert after.severity.estimate is not Severity.NORMAL
        assert level(after.severity) == level(before.severity)
        assert set(after.reasons) >= set(before.reasons) - {Reason(side, Cause.EYE_MISSING)}
        return
    for eye in before.eyes:
        assert replace(after.eye(eye.laterality), images=eye.images) == eye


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
    exam = assess_exam([*found, image, *[lasered("scars", image.laterality)] * treated])
    eye = exam.eye(image.laterality)
    assert not is_clear(image)
    assert {exam.severity.estimate, eye.severity.estimate, image_severity(image).estimate} == {Severity.URGENT}
    assert Reason(eye.laterality, Cause.TREATED_AGGRESSIVE if treated else Cause.AGGRESSIVE) in exam.reasons
    assert (exam.priority, eye.stage.estimate is Stage.NONE) == (Priority.URGENT, False)


@given(exams(), SIDES)
def test_a_treated_eye_is_never_staged_or_normal_and_hides_no_danger(found, side):
    before, exam = assess_exam(found), assess_exam([*found, lasered("scars", side)])
    eye = exam.eye(side)
    assert eye.treated
    assert rank(exam.priority) >= rank(Priority.REVIEW)
    assert not any(part.stage.assessed or part.zone.assessed for part in (eye, *eye.gradable_images))
    assert not eye.etrop.assessed
    for severity in (eye.severity, *map(image_severity, eye.images)):
        assert severity.estimate not in (Severity.NORMAL, Severity.MILD)
    assert [e for e in exam.eyes if e is not eye] == [e for e in before.eyes if e.laterality is not side]
    causes = {reason.cause for reason in exam.reasons if reason.laterality is side}
    for image in (image for image in found if image.gradable and image.laterality is side):
        assert Cause.TREATED_RIDGE in causes or not image.shows_rop
        assert Cause.TREATED_DETACHMENT in causes or level(image.stage) < 4
        assert Cause.TREATED_PLUS in causes or image.plus.estimate is not Plus.PLUS
        assert exam.priority is Priority.URGENT or level(image.predicted_severity) < 2


@settings(max_examples=30)
@given(exams(), exams())
def test_nothing_is_worse_across_a_treatment_and_a_visit_survives_its_json(first, second):
    days = [datetime(2026, 2, day) for day in (1, 8, 15)]
    results = [assess_exam(found) for found in (first, [*second, lasered("scars", R)], second)]
    visits = [Visit.of(result, day, "1") for result, day in zip(results, days, strict=True)]
    assert [change for visit in visits for change in worsening(visits, visit) if change.laterality is R] == []
    assert read_visit(summarise(results[1]), days[1], "1") == visits[1]


@given(st.lists(grades(Stage), min_size=1, max_size=4), st.data())
def test_the_worst_grade_keeps_the_true_worst_possible(several, data):
    truth = max(data.draw(st.sampled_from(grade.ordered)) for grade in several)
    assert truth in worst(Stage, several).possible
