import json
from dataclasses import replace

import pytest

from harness.findings import L, R, exactly, healthy_eye, lasered, normal, one_of, refused, ridge
from rop_clinical import (
    DEFAULT_ADVICE,
    AdviceTable,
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
    advise,
    assess_exam,
    image_severity,
    not_assessed,
    side_flags,
    summarise,
)

RIGHT = healthy_eye(R)
LEFT = healthy_eye(L)
BOTH = RIGHT + LEFT
PLUS = exactly(Plus.PLUS)
PRE_PLUS = exactly(Plus.PRE_PLUS)
TREATED = [*BOTH, lasered("scars", R)]
AGGRESSIVE = normal("x", R, aggressive=exactly(Sign.PRESENT))
NOT_NORMAL = one_of(*list(Severity)[1:])


def right_eye(**changes):
    return [replace(image, **changes) for image in RIGHT] + LEFT


def iris(source, side):
    return refused(source, side, Refusal.NO_VESSELS)


def blurred(count, side):
    return [refused(f"blurred-{side}-{number}", side) for number in range(count)]


FOR_A_PERSON = ["video", "greyscale", "wrong-colour", "too-small", "not-infant-fundus", "several-fields"]
FOR_A_PERSON += ["in-document", "unsupported"]
UNREAD = ["undecodable", "failed", "over-limit", "damaged", "not-received"]
URGENT = {
    "aggressive ROP": ([*BOTH, AGGRESSIVE], Cause.AGGRESSIVE),
    "treated, with aggressive ROP": ([*TREATED, AGGRESSIVE], Cause.AGGRESSIVE),
    "treated, with plus": ([*TREATED, normal("x", R, plus=PLUS)], Cause.PLUS),
    "treated, with stage 4": ([*TREATED, ridge("x", R, Stage.FOUR)], Cause.HIGH_STAGE),
    "treated, with stage 3": ([*TREATED, ridge("x", R, Stage.THREE)], Cause.HIGH_STAGE),
    "treated, with zone I": ([*TREATED, ridge("x", R, zone=Zone.ONE)], Cause.ZONE_ONE),
    "stage 3": ([*BOTH, ridge("x", R, Stage.THREE)], Cause.HIGH_STAGE),
    "stage 5": ([*BOTH, ridge("x", L, Stage.FIVE)], Cause.HIGH_STAGE),
    "plus with no stage seen": ([*BOTH, normal("x", R, plus=PLUS)], Cause.PLUS),
    "stage 1 in zone I": ([*BOTH, ridge("x", R, Stage.ONE, Zone.ONE)], Cause.ZONE_ONE),
    "predicted directly": ([*BOTH, normal("x", R, predicted_severity=exactly(Severity.URGENT))], Cause.SEVERE),
    "of unknown side, both eyes missing": ([ridge("x", None, Stage.THREE)], Cause.HIGH_STAGE),
}
REVIEW = {
    "treated": (TREATED, Cause.UNLIKE_NORMAL),
    "possible laser": ([*BOTH, normal("x", R, possible_laser=True)], Cause.LASER),
    "two images without vessels": ([*BOTH, iris("x", R), iris("y", R)], Cause.NO_RETINA_SEEN),
    "a third iris view, of unknown side": ([*BOTH, iris("x", R), iris("y", L), iris("z", None)], Cause.NO_RETINA_SEEN),
    "three of unknown side": ([*BOTH, *(iris(name, None) for name in "xyz")], Cause.NO_RETINA_SEEN),
    "an eye's only image has no vessels": ([*RIGHT, iris("x", L)], Cause.NO_RETINA_SEEN),
    **{
        f"{refusal}, side {side}": ([*BOTH, refused("x", side, Refusal(refusal))], Cause.NEEDS_READER)
        for refusal in FOR_A_PERSON
        for side in (R, None)
    },
    "predicted not to be normal": ([*BOTH, normal("x", R, predicted_severity=NOT_NORMAL)], Cause.ROP),
    "stage 2": ([*BOTH, ridge("x", R)], Cause.ROP),
    "a ridge with no stage": ([*BOTH, replace(ridge("x", R), stage=one_of(*list(Stage)[1:]))], Cause.ROP),
    "ROP with an eye missing": ([ridge("x", R)], Cause.ROP),
    "pre-plus": ([*BOTH, normal("x", R, plus=PRE_PLUS)], Cause.PRE_PLUS),
    "unlike normal": ([*BOTH, normal("x", L, looks_normal=False)], Cause.UNLIKE_NORMAL),
    "stage not assessed": (right_eye(stage=not_assessed(Stage)), Cause.UNLIKE_NORMAL),
    "no gradable view": ([*RIGHT, refused("x", L)], Cause.NO_RETINA_SEEN),
    "nothing gradable and no side": ([refused("x", None)], Cause.NO_RETINA_SEEN),
    "maybe an eye's only view": ([*RIGHT, normal("x", None), refused("y", None)], Cause.NO_RETINA_SEEN),
}
INCOMPLETE = {
    **{
        f"{refusal}, side {side}": ([*BOTH, refused("x", side, Refusal(refusal))], Cause.UNREAD)
        for refusal in UNREAD
        for side in (R, None)
    },
    "no images": ([], Cause.VIEWS_MISSING),
    "an eye missing": (RIGHT, Cause.VIEWS_MISSING),
    "two views and a bad one": ([*RIGHT[:2], refused("x", R), *LEFT], Cause.VIEWS_MISSING),
    "one photograph three times": (right_eye(fingerprint=7), Cause.VIEWS_MISSING),
    "no disc": (right_eye(disc=None), Cause.VIEWS_MISSING),
    "no temporal view": (right_eye(shows_temporal=False), Cause.VIEWS_MISSING),
    "plus never assessed": (right_eye(plus=not_assessed(Plus)), Cause.VIEWS_MISSING),
    "as many poor as good": ([*BOTH, *blurred(3, R)], Cause.VIEWS_MISSING),
    "as many, some of unknown side": ([*BOTH, *blurred(2, R), *blurred(1, None)], Cause.VIEWS_MISSING),
    "an eye whose images all failed": ([*RIGHT, refused("x", L, Refusal.FAILED)], Cause.UNREAD),
    "only the iris view arrived": ([*RIGHT, iris("x", L), refused("y", L, Refusal.NOT_RECEIVED)], Cause.UNREAD),
    "nothing arrived": ([refused("x", None, Refusal.NOT_RECEIVED)], Cause.UNREAD),
    "an eye with only an external view": ([*RIGHT, refused("x", L, Refusal.EXTERNAL_VIEW)], Cause.VIEWS_MISSING),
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


@pytest.mark.parametrize(
    "extra",
    [
        [],
        [iris("x", R), iris("y", L)],
        [iris("x", R), iris("y", None)],
        [iris("x", None), iris("y", None)],
        [refused(name, R, Refusal.EXTERNAL_VIEW) for name in "xyz"],
        [*blurred(2, R), *blurred(2, L)],
    ],
)
def test_two_healthy_eyes_are_routine_beside_iris_views_and_a_few_poor_ones(extra):
    exam = assess_exam(BOTH + extra)
    assert (exam.priority, exam.severity.estimate, exam.reasons) == (Priority.ROUTINE, Severity.NORMAL, ())


def test_only_poor_views_and_iris_views_are_exempt_and_every_kind_has_words():
    exempt = {kind for kind in Refusal if assess_exam([*BOTH, refused("x", R, kind)]).priority is Priority.ROUTINE}
    assert exempt == {"blurred", "dark", "glare", "hazy", "poor-quality", "no-vessels", "external-view"}
    assert all(kind.label and kind.text for kind in Refusal)


SITE = AdviceTable("Ours", {priority: f"{priority}: image again" for priority in Priority})


@pytest.mark.parametrize("kind", list(map(Refusal, UNREAD)))
@pytest.mark.parametrize(("seen", "side"), [(BOTH, L), (RIGHT, L), ([*RIGHT, LEFT[0]], None), ([], None)])
def test_a_fault_of_export_or_transfer_never_calls_for_more_photographs(kind, side, seen):
    exam = advise(assess_exam([*seen, refused("x", side, kind)]), SITE)
    words = " ".join([exam.advice, *(reason.text for reason in exam.reasons)]).lower()
    assert exam.priority is Priority.INCOMPLETE
    assert not any(phrase in words for phrase in ("image again", "retake", "detach"))
    assert ("send it again" in words) == (kind is Refusal.NOT_RECEIVED)
    assert ("export or transfer" in words) == (kind is not Refusal.FAILED)


def test_an_eye_that_was_never_photographed_still_needs_it_and_an_unlabelled_one_does_not():
    assert advise(assess_exam([*RIGHT, refused("x", R, Refusal.DAMAGED)]), SITE).advice == "incomplete: image again"
    assert "export" in advise(assess_exam(healthy_eye(None, 6)), SITE).advice


def test_an_old_study_keeps_its_priority_and_calls_nobody():
    exam = advise(assess_exam([ridge("x", R, Stage.THREE)]), DEFAULT_ADVICE, historical=True)
    assert (exam.priority, "old study" in exam.advice, "now" in exam.advice) == (Priority.URGENT, True, False)


def reasons(images):
    return [reason.text for reason in assess_exam(images).reasons]


def test_the_reasons_name_the_findings():
    assert reasons([*BOTH, ridge("x", R), normal("y", R, plus=PLUS)]) == [
        "Right eye: plus disease",
        "Right eye: ETROP type 1",
        "Right eye: stage 2 ROP",
    ]
    unsure = replace(ridge("x", L), stage=one_of(Stage.TWO, Stage.THREE, estimate=Stage.TWO))
    assert reasons([*BOTH, unsure]) == ["Left eye: stage 2 ROP", "Left eye: stage 3 not excluded"]


def test_swapped_labels_are_flagged_and_name_no_eye():
    swapped = [replace(image, implied_laterality=L if image.laterality is R else R) for image in BOTH]
    exam = assess_exam([*swapped, ridge("x", R, Stage.THREE)])
    assert exam.reasons[0].text == "Labelled right, side in doubt: stage 3 ROP"
    assert "swapped" in side_flags(exam)[0]
    assert side_flags(assess_exam(BOTH)) == []


def test_what_the_model_cannot_assess_is_no_range_but_stays_in_the_json():
    exam = assess_exam(BOTH)
    right = summarise(exam)["eyes"][0]
    assert (exam.eye(R).stage.possible, exam.severity.possible) == ({Stage.NONE}, {Severity.NORMAL})
    assert (right["stage"]["possible"], right["stage"]["unassessed"]) == ([0, 4, 5], [4, 5])
    assert right["severity"]["unassessed"] == ["semi-urgent", "urgent"]
    assert "no check for retinal detachment" in summarise(exam)["not_assessed"]


def test_a_site_sets_the_number_of_views():
    assert assess_exam(BOTH, min_views=4).eye(R).gaps == (Gap.TOO_FEW_VIEWS,)
    assert assess_exam([RIGHT[0], LEFT[0]], min_views=1).priority is Priority.ROUTINE


def test_a_ridge_in_one_view_and_plus_in_another_are_type_1_together():
    images = [ridge("temporal", R, plus=not_assessed(Plus)), normal("posterior", R, plus=PLUS)]
    eye = assess_exam(images).eye(R)
    assert image_severity(images[0]).estimate is Severity.MILD
    assert (eye.severity.estimate, eye.etrop.estimate) == (Severity.SEMI_URGENT, Etrop.TYPE_1)


def test_an_image_of_unknown_side_counts_for_the_patient_and_stays_possible_in_both_eyes():
    exam = assess_exam([*BOTH, ridge("x", None)])
    assert exam.severity.estimate is Severity.MILD
    for eye in map(exam.eye, (R, L)):
        assert (eye.severity.estimate, eye.stage.estimate, eye.stage.possible) == (None, None, {Stage.NONE, Stage.TWO})


def test_an_eye_unlike_normal_is_not_stage_0_and_excludes_no_detachment():
    eye = assess_exam([*BOTH, normal("x", R, looks_normal=False)]).eye(R)
    assert (eye.stage.estimate, eye.severity.estimate, eye.etrop.estimate) == (None, None, None)
    assert Stage.FIVE in eye.stage.not_ruled_out


@pytest.mark.parametrize("found", [{"stage": one_of(*list(Stage)[1:])}, {"predicted_severity": NOT_NORMAL}])
def test_rop_that_is_not_staged_is_neither_mild_nor_stage_0_and_comes_first(found):
    eye = assess_exam([*BOTH, normal("x", R, **found)]).eye(R)
    assert (eye.severity.estimate, eye.stage.estimate) == (None, None)
    assert eye.severity.not_ruled_out == NOT_NORMAL.possible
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
    assert right["stage"] == {"estimate": 2, "possible": [2, 3, 4, 5], "unassessed": [4, 5], "basis": "expert-labelled"}
    assert (left["plus"]["possible"], left["plus"]["basis"]) == (["normal", "pre-plus", "plus"], "not-assessed")
    assert (left["images"][0]["gradable"], left["images"][0]["severity"]["estimate"]) == (False, None)
    assert unknown["images"][0]["stage"]["estimate"] == 0
