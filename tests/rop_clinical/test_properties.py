from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_clinical import (
    Basis,
    Grade,
    Plus,
    Priority,
    Refusal,
    Severity,
    Stage,
    Visit,
    Zone,
    assess_exam,
    image_severity,
    not_assessed,
    rank,
    worsening,
    worst,
)
from tests.support.findings import L, R, healthy_eye, normal, refused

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
def test_a_bad_image_changes_no_grade_and_lowers_no_priority(found, side, refusal):
    before, after = assess_exam(found), assess_exam([*found, refused("extra", side, refusal)])
    assert rank(after.priority) >= rank(before.priority)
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
    ],
)
@given(found=exams(), side=SIDES)
def test_unknown_never_yields_routine(unknown, found, side):
    assert assess_exam([*found, normal("extra", side, **unknown)]).priority is not Priority.ROUTINE


@given(st.lists(grades(Stage), min_size=1, max_size=4), st.data())
def test_the_worst_grade_keeps_the_true_worst_possible(several, data):
    truth = max(data.draw(st.sampled_from(grade.ordered)) for grade in several)
    assert truth in worst(Stage, several).possible
