from datetime import datetime

import pytest

from rop_clinical import Plus, Sign, Stage, Vascular, Visit, Zone, assess_exam, read_visit, summarise, worsening
from tests.support.findings import L, R, exactly, healthy_eye, lasered, normal, one_of, refused, ridge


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
        (normal("a", R, looks_normal=False), ridge("a", R), [Stage.TWO]),
        (normal("a", R), normal("a", R, vascular=Vascular(1.6, 94)), []),
        (normal("a", R), normal("a", R, vascular=Vascular(1.8, 96)), ["score"]),
        (
            normal("a", R, aggressive=exactly(Sign.ABSENT)),
            normal("a", R, aggressive=exactly(Sign.PRESENT)),
            [Sign.PRESENT],
        ),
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


def test_a_result_stored_without_the_keys_for_treatment_still_reads():
    exam, when = assess_exam([ridge("a", R)]), datetime(2026, 2, 1)
    kept = ("laterality", "stage", "zone", "plus", "vascular")
    stored = {"priority": "review", "eyes": [{key: eye[key] for key in kept} for eye in summarise(exam)["eyes"]]}
    assert read_visit(stored, when, "1") == Visit.of(exam, when, "1")


def test_a_visit_comes_back_from_its_json():
    exam, when = assess_exam([ridge("a", R), refused("b", L), normal("c", None)]), datetime(2026, 2, 1)
    assert read_visit(summarise(exam), when, "1") == Visit.of(exam, when, "1")
