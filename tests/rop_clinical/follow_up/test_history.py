from dataclasses import replace
from datetime import date, datetime

import pytest

from harness.findings import L, R, exactly, healthy_eye, lasered, normal, one_of, refused, ridge
from rop_clinical import (
    Plus,
    Priority,
    Sign,
    Stage,
    Treatment,
    TreatmentKind,
    Vascular,
    Visit,
    Zone,
    assess_exam,
    read_visit,
    summarise,
    with_history,
    worsening,
)


def visit(day, *images, model="1"):
    return Visit.of(assess_exam([*healthy_eye(R), *healthy_eye(L), *images]), datetime(2026, 2, day), model)


def found(earlier, today):
    return [(c.laterality, c.since.when.day, getattr(c.after, "estimate", "score")) for c in worsening(earlier, today)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (normal("a", R), ridge("a", R), [Stage.TWO]),
        (ridge("a", R), ridge("a", R), []),
        (ridge("a", R, Stage.THREE), ridge("a", R), []),
        (ridge("a", R), ridge("a", R, zone=Zone.ONE), [Zone.ONE]),
        (ridge("a", R), ridge("a", R, Stage.THREE, plus=exactly(Plus.PRE_PLUS)), [Stage.THREE, Plus.PRE_PLUS]),
        (normal("a", R, stage=one_of(Stage.ONE, Stage.TWO)), ridge("a", R), []),
        (normal("a", R, stage=one_of(Stage.ONE, Stage.TWO)), ridge("a", R, Stage.THREE), [Stage.THREE]),
        (normal("a", R, looks_normal=False), ridge("a", R), []),
        (normal("a", R), normal("a", R, vascular=Vascular(2.1, 98)), []),
        (normal("a", R), normal("a", R, vascular=Vascular(2.3, 99)), ["score"]),
        (
            normal("a", R, aggressive=exactly(Sign.ABSENT)),
            normal("a", R, aggressive=exactly(Sign.PRESENT)),
            [Sign.PRESENT],
        ),
        (ridge("a", R), ridge("a", R, Stage.THREE, laser=exactly(Sign.PRESENT)), [Stage.THREE]),
        (lasered("a", R), lasered("a", R, plus=exactly(Plus.PLUS)), [Plus.PLUS]),
    ],
)
def test_only_a_grade_beyond_the_earlier_range_is_worse(before, after, expected):
    assert found([visit(1, before)], visit(8, after)) == [(R, 1, value) for value in expected]


def test_a_poor_exam_between_neither_hides_nor_invents_worsening():
    poor = Visit.of(assess_exam([normal("a", R), refused("b", L)]), datetime(2026, 2, 8), "1")
    earlier = [poor, visit(1, ridge("a", R))]
    assert found(earlier, visit(15, ridge("a", R), ridge("b", L))) == [(L, 1, Stage.TWO)]


def test_later_exams_and_another_models_scores_are_not_compared():
    today = visit(8, ridge("a", R, vascular=Vascular(4, 99)))
    assert found([visit(15)], today) == []
    assert found([visit(1, model="0")], today) == [(R, 1, Stage.TWO)]


def judged(earlier, *images):
    exam = with_history(assess_exam([*healthy_eye(R), *healthy_eye(L), *images]), visit(15, *images), earlier)
    return exam.priority, [reason.text for reason in exam.reasons]


def test_earlier_rop_that_is_no_longer_seen_is_named_at_its_worst():
    assert judged([visit(1, ridge("a", R, Stage.THREE)), visit(8, ridge("a", R))]) == (
        Priority.REVIEW,
        ["Right eye: earlier ROP (stage 3, 14 days before) is not seen in these images"],
    )


def test_an_earlier_treatment_and_a_rising_score_are_review():
    assert "earlier treatment" in judged([visit(1, lasered("a", L))])[1][0]
    risen = normal("a", R, vascular=Vascular(2.3, 99))
    assert judged([visit(1)], risen) == (Priority.REVIEW, ["Right eye: worse than at an earlier exam"])


def test_healthy_earlier_exams_and_diseased_later_ones_leave_it_routine():
    assert judged([visit(1), visit(22, ridge("a", R))]) == (Priority.ROUTINE, [])


@pytest.mark.parametrize(("stage", "expected"), [(Stage.TWO, []), (Stage.THREE, [(None, 1, Stage.THREE)])])
def test_with_swapped_labels_only_the_infant_can_be_worse(stage, expected):
    images = [replace(i, implied_laterality=other) for side, other in ((R, L), (L, R)) for i in healthy_eye(side)]
    today = Visit.of(assess_exam([*images, ridge("a", L, stage)]), datetime(2026, 2, 8), "1")
    assert found([visit(1, ridge("a", R))], today) == expected


def test_a_result_stored_without_the_keys_for_treatment_still_reads():
    exam = assess_exam([ridge("a", R)])
    when = datetime(2026, 2, 1)
    kept = ("laterality", "stage", "zone", "plus", "severity", "vascular", "gaps")
    stored = {"priority": "review", "eyes": [{key: eye[key] for key in kept} for eye in summarise(exam)["eyes"]]}
    assert read_visit(stored, when, "1") == Visit.of(exam, when, "1")


def test_a_visit_comes_back_from_its_json():
    exam = assess_exam([ridge("a", R), refused("b", L), normal("c", None)])
    when = datetime(2026, 2, 1)
    assert read_visit(summarise(exam), when, "1") == Visit.of(exam, when, "1")


@pytest.mark.parametrize(
    ("side", "day", "since"),
    [(R, 1, [5]), (R, 5, []), (R, 11, []), (R, 12, [5]), (L, 8, [5])],
    ids=["before both", "on the earlier exam's day", "between", "on this exam's day", "the other eye"],
)
def test_an_eye_is_not_compared_with_an_exam_before_its_treatment(side, day, since):
    treatments = [Treatment(TreatmentKind.LASER, side, date(2026, 2, day))]
    changes = worsening([visit(5, ridge("a", R))], visit(12, ridge("a", R, Stage.THREE)), treatments)
    assert [change.since.when.day for change in changes] == since


def test_a_treated_eye_that_is_not_compared_is_still_for_review():
    exam = assess_exam([*healthy_eye(R), *healthy_eye(L), normal("a", R, vascular=Vascular(2.3, 99))])
    today = Visit.of(exam, datetime(2026, 2, 12), "1")
    result = with_history(exam, today, [visit(5)], [Treatment(TreatmentKind.LASER, R, date(2026, 2, 8))])
    assert (result.priority, [reason.cause.value for reason in result.reasons]) == (Priority.REVIEW, ["treated"])


def test_an_eye_of_unknown_side_is_compared_unless_both_were_treated():
    both = [Treatment(TreatmentKind.LASER, side, date(2026, 2, 8)) for side in (R, L)]
    today = visit(12, ridge("a", None))
    assert worsening([visit(5)], today, both[:1]) != []
    assert worsening([visit(5)], today, both) == []
