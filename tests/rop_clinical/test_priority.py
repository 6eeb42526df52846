import json
from dataclasses import replace

import pytest

from rop_clinical import (
    Basis,
    Cause,
    Circle,
    Etrop,
    Gap,
    Plus,
    Priority,
    Refusal,
    Severity,
    Sign,
    Stage,
    Vascular,
    Zone,
    assess_exam,
    image_severity,
    not_assessed,
    summarise,
)
from tests.support.findings import L, R, exactly, healthy_eye, lasered, normal, one_of, refused, ridge

RIGHT, LEFT = healthy_eye(R), healthy_eye(L)
BOTH = RIGHT + LEFT
PLUS, PRE_PLUS = exactly(Plus.PLUS), exactly(Plus.PRE_PLUS)
TREATED = [*BOTH, lasered("scars", R)]
AGGRESSIVE = normal("x", R, aggressive=exactly(Sign.PRESENT))
NOT_NORMAL = one_of(*list(Severity)[1:])


def right_eye(**changes):
    return [replace(image, **changes) for image in RIGHT] + LEFT


URGENT = {
    "aggressive ROP": ([*BOTH, AGGRESSIVE], Cause.AGGRESSIVE),
    "treated, with aggressive ROP": ([*TREATED, AGGRESSIVE], Cause.TREATED_AGGRESSIVE),
    "treated, with plus": ([*TREATED, normal("x", R, plus=PLUS)], Cause.TREATED_PLUS),
    "treated, with stage 4": ([*TREATED, ridge("x", R, Stage.FOUR)], Cause.TREATED_DETACHMENT),
    "stage 3 beside a treated eye": ([*TREATED, ridge("x", L, Stage.THREE)], Cause.SEVERE),
    "scars and stage 3, sides unknown": ([lasered("s", None), ridge("x", None, Stage.THREE)], Cause.MAYBE_UNTREATED),
    "scars that may be the other eye's": (
        [*BOTH, lasered("s", R, implied_laterality=L), ridge("x", R, zone=Zone.ONE)],
        Cause.MAYBE_UNTREATED,
    ),
    "stage 3": ([*BOTH, ridge("x", R, Stage.THREE)], Cause.SEVERE),
    "stage 5": ([*BOTH, ridge("x", L, Stage.FIVE)], Cause.SEVERE),
    "plus with no stage seen": ([*BOTH, normal("x", R, plus=PLUS)], Cause.SEVERE),
    "stage 1 in zone I": ([*BOTH, ridge("x", R, Stage.ONE, Zone.ONE)], Cause.ZONE_ONE),
    "type 1": ([*BOTH, ridge("x", R, plus=PLUS)], Cause.TYPE_1),
    "predicted directly": ([*BOTH, normal("x", R, predicted_severity=exactly(Severity.URGENT))], Cause.SEVERE),
    "of unknown side, both eyes missing": ([ridge("x", None, Stage.THREE)], Cause.SEVERE),
}
REVIEW = {
    "treated": (TREATED, Cause.TREATED),
    "treated, with a ridge": ([*TREATED, ridge("x", R, Stage.THREE, Zone.ONE)], Cause.TREATED),
    "predicted not to be normal": ([*BOTH, normal("x", R, predicted_severity=NOT_NORMAL)], Cause.ROP),
    "stage 2": ([*BOTH, ridge("x", R)], Cause.ROP),
    "a ridge with no stage": ([*BOTH, replace(ridge("x", R), stage=one_of(*list(Stage)[1:]))], Cause.ROP),
    "ROP with an eye missing": ([ridge("x", R)], Cause.ROP),
    "pre-plus": ([*BOTH, normal("x", R, plus=PRE_PLUS)], Cause.PRE_PLUS),
    "unlike normal": ([*BOTH, normal("x", L, looks_normal=False)], Cause.UNLIKE_NORMAL),
    "stage not assessed": (right_eye(stage=not_assessed(Stage)), Cause.UNLIKE_NORMAL),
    "no gradable view": ([*RIGHT, refused("x", L)], Cause.NOTHING_GRADABLE),
    "nothing gradable and no side": ([refused("x", None)], Cause.NOTHING_GRADABLE),
    "maybe an eye's only view": ([*RIGHT, normal("x", None), refused("y", None)], Cause.UNGRADABLE_OF_UNKNOWN_SIDE),
}
INCOMPLETE = {
    **{
        f"{refusal}, side {side}": ([*BOTH, refused("x", side, refusal)], Cause.IMAGE_UNSEEN)
        for refusal in (Refusal.UNDECODABLE, Refusal.FAILED, Refusal.OVER_LIMIT)
        for side in (R, None)
    },
    "no images": ([], Cause.EYE_MISSING),
    "an eye missing": (RIGHT, Cause.EYE_MISSING),
    "two views and a bad one": ([*RIGHT[:2], refused("x", R), *LEFT], Cause.TOO_FEW_VIEWS),
    "one photograph three times": (right_eye(fingerprint=7), Cause.TOO_FEW_VIEWS),
    "no disc": (right_eye(disc=None), Cause.NO_DISC_VIEW),
    "no temporal view": (right_eye(shows_temporal=False), Cause.NO_TEMPORAL_VIEW),
    "side unknown": ([*BOTH, normal("x", None)], Cause.SIDE_UNKNOWN),
    "side in conflict": ([*BOTH, normal("x", R, implied_laterality=L)], Cause.SIDE_CONFLICT),
}
ROWS = {Priority.URGENT: URGENT, Priority.REVIEW: REVIEW, Priority.INCOMPLETE: INCOMPLETE}


@pytest.mark.parametrize(
    ("priority", "images", "cause"),
    [pytest.param(priority, *case, id=name) for priority, cases in ROWS.items() for name, case in cases.items()],
)
def test_the_first_row_that_fits_applies(priority, images, cause):
    exam = assess_exam(images)
    assert (exam.priority, exam.reasons[0].cause) == (priority, cause)
    assert exam.severity.estimate is not Severity.NORMAL


@pytest.mark.parametrize("iris", [[], *([refused("iris", side, Refusal.NOT_INFANT_FUNDUS)] for side in (R, None))])
def test_two_healthy_eyes_are_routine_with_or_without_an_iris_view(iris):
    exam = assess_exam(BOTH + iris)
    assert (exam.priority, exam.severity.estimate, exam.reasons) == (Priority.ROUTINE, Severity.NORMAL, ())


def test_a_site_sets_the_number_of_views():
    assert assess_exam(BOTH, min_views=4).eye(R).gaps == (Gap.TOO_FEW_VIEWS,)
    assert assess_exam([RIGHT[0], LEFT[0]], min_views=1).priority is Priority.ROUTINE


def test_a_ridge_in_one_view_and_plus_in_another_are_type_1_together():
    images = [ridge("temporal", R, plus=not_assessed(Plus)), normal("posterior", R, plus=PLUS)]
    eye = assess_exam(images).eye(R)
    assert image_severity(images[0]).estimate is Severity.MILD
    assert (eye.severity.estimate, eye.etrop.estimate) == (Severity.SEMI_URGENT, Etrop.TYPE_1)


def test_an_image_of_unknown_side_counts_for_the_patient_and_for_neither_eye():
    exam = assess_exam([*BOTH, ridge("x", None)])
    assert exam.severity.estimate is Severity.MILD
    assert [exam.eye(side).severity.estimate for side in (R, L)] == [Severity.NORMAL, Severity.NORMAL]


def test_an_eye_unlike_normal_is_not_stage_0_and_excludes_no_detachment():
    eye = assess_exam([*BOTH, normal("x", R, looks_normal=False)]).eye(R)
    assert (eye.stage.estimate, eye.severity.estimate, eye.etrop.estimate) == (None, None, None)
    assert Stage.FIVE in eye.stage.possible


@pytest.mark.parametrize("found", [{"stage": one_of(*list(Stage)[1:])}, {"predicted_severity": NOT_NORMAL}])
def test_rop_that_is_not_staged_is_neither_mild_nor_stage_0_and_comes_first(found):
    eye = assess_exam([*BOTH, normal("x", R, **found)]).eye(R)
    assert (eye.severity.estimate, eye.severity.possible, eye.stage.estimate) == (None, NOT_NORMAL.possible, None)
    assert eye.images[0].source == "x"


def test_aggressive_rop_is_referred_and_an_eye_unlike_normal_does_not_exclude_it():
    assert assess_exam([*BOTH, AGGRESSIVE]).eye(R).etrop.estimate is Etrop.REFER
    absent = right_eye(aggressive=exactly(Sign.ABSENT))
    assert assess_exam(absent).eye(R).aggressive.possible == {Sign.ABSENT}
    assert assess_exam([*absent, normal("x", R, looks_normal=False)]).eye(R).aggressive.possible == set(Sign)


def test_the_image_that_explains_the_grade_comes_first():
    images = [
        refused("a", R),
        normal("b", R),
        ridge("c", R, Stage.ONE, rop_probability=0.99),
        ridge("d", R, Stage.TWO, rop_probability=0.8),
        ridge("e", R, Stage.ONE, Zone.ONE, rop_probability=0.7),
    ]
    assert [image.source for image in assess_exam(images).eye(R).images] == list("edcba")


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_number_that_is_not_finite_is_refused(bad):
    for change in ({"rop_probability": bad}, {"vascular": Vascular(bad, 50)}, {"disc": Circle((1, 1), bad)}):
        with pytest.raises(ValueError, match="not finite"):
            normal("x", R, **change)


def test_the_summary_has_the_documented_shape():
    line = json.loads(json.dumps(summarise(assess_exam([ridge("x", R), normal("y", None), refused("z", L)]))))
    right, left, unknown = line["eyes"]
    assert line["priority"] == "review"
    assert [eye["laterality"] for eye in line["eyes"]] == ["R", "L", None]
    assert right["stage"] == {"estimate": 2, "possible": [1, 2, 3, 4, 5], "basis": Basis.MODEL_LABELLED.value}
    assert left["plus"] == {"estimate": None, "possible": ["normal", "pre-plus", "plus"], "basis": "not-assessed"}
    assert (left["images"][0]["gradable"], left["images"][0]["severity"]["estimate"]) == (False, None)
    assert unknown["images"][0]["stage"]["estimate"] == 0
