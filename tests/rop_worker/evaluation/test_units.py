from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.findings import L, R, exactly, healthy_eye, normal, one_of, refused, ridge
from rop_clinical import Cause, Plus, Refusal, Severity, Sign, Stage, assess_exam, assess_eye
from rop_worker.datasets.labels import settle
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.units import Level, answers_of, complete, truth_of, units_of

IMAGE = Path("a.jpg")
KINDS = [
    normal,
    refused,
    lambda *key: refused(*key, Refusal.UNDECODABLE),
    lambda *key: refused(*key, Refusal.GREYSCALE),
    lambda *key: refused(*key, Refusal.NO_VESSELS),
    lambda *key: normal(*key, looks_normal=False, stage=one_of(Stage.TWO, Stage.THREE)),
    lambda *key: normal(*key, plus=one_of(Plus.PRE_PLUS, Plus.PLUS)),
    lambda *key: ridge(*key, Stage.ONE),
    lambda *key: normal(*key, plus=exactly(Plus.PLUS)),
    lambda *key: normal(*key, plus=exactly(Plus.PRE_PLUS)),
    lambda *key: normal(*key, looks_normal=False, stage=one_of(*Stage), rop_probability=0.6),
    lambda *key: normal(*key, looks_normal=False, stage=one_of(*Stage), laser=exactly(Sign.PRESENT)),
    lambda *key: normal(*key, looks_normal=False, stage=one_of(*Stage), aggressive=exactly(Sign.PRESENT)),
    ridge,
    lambda *key: ridge(*key, Stage.THREE),
]


def row(eye=R, **labels):
    return ManifestRow(IMAGE, "p", eye=eye, labels=settle(Labels(**labels)))


def answer(images, level=Level.PATIENT):
    rows = [row(image.laterality) for image in images]
    return answers_of(rows, [complete(Prediction.of(*pair), 0.5) for pair in zip(rows, images, strict=True)], level)[0]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(*(st.lists(st.sampled_from(KINDS), max_size=size) for size in (4, 2, 1)))
def test_eyes_and_exams_add_up_as_the_report_does(right_kinds, left_kinds, unknown_kinds):
    right = healthy_eye(R) + [kind(f"r{at}", R) for at, kind in enumerate(right_kinds)]
    left = healthy_eye(L) + [kind(f"l{at}", L) for at, kind in enumerate(left_kinds)]
    images = right + left + [kind("u", None) for kind in unknown_kinds]
    ours = answer(images, Level.EYE)
    theirs = assess_eye(R, images)
    assert (ours.stage, ours.plus, ours.severity) == tuple(
        g.estimate for g in (theirs.stage, theirs.plus, theirs.severity)
    )
    assert ours.rop_probability == theirs.rop_probability
    exam = answer(images)
    report = assess_exam(images)
    assert exam.severity == report.severity.estimate
    assert (exam.flagged is False) == ({reason.cause for reason in report.reasons} <= {Cause.SIDE_UNKNOWN})


def test_an_ungradable_eye_is_not_cleared_by_the_other_nor_hides_its_disease():
    assert not answer([normal("a", R), refused("b", L)]).gradable
    assert answer([ridge("a", R), refused("b", L)]).flagged


def test_photographs_of_unknown_side_count_for_the_patient_alone():
    rows = [row(R), row(None), row(L), replace(row(R), exam="later")]
    assert units_of(rows, Level.EYE) == [[0], [2], [3]]
    assert units_of(rows, Level.PATIENT) == [[0, 1, 2], [3]]


@pytest.mark.parametrize(
    ("images", "name", "expected"),
    [
        ([{"rop": True}, {}], "rop", True),
        ([{"rop": False}, {}], "rop", None),
        ([{"rop": False}, {"gradable": False}], "rop", False),
        ([{"stage": Stage.TWO}, {"rop": True}], "stage", None),
        ([{"stage": Stage.TWO}, {"rop": False}], "stage", Stage.TWO),
        ([{"stage": Stage.TWO}, {"stage": Stage.NONE, "plus": Plus.PLUS}], "severity", Severity.SEMI_URGENT),
        ([{"stage": Stage.THREE}, {}], "severity", Severity.URGENT),
    ],
)
def test_images_give_an_eye_only_the_labels_that_they_settle(images, name, expected):
    assert getattr(truth_of([row(**labels) for labels in images], Level.EYE), name) == expected


def test_an_eyes_own_label_stands_and_reaches_the_exam():
    rows = [replace(row(R, rop=False), eye_labels=settle(Labels(stage=Stage.TWO))), row(L, rop=False)]
    assert truth_of(rows[:1], Level.EYE).rop
    assert truth_of(rows, Level.PATIENT).stage is Stage.TWO
    assert truth_of([row(R, rop=False), row(L, gradable=False)], Level.PATIENT).rop is None


def test_a_photograph_of_unknown_side_does_not_unlabel_an_exam_whose_eyes_are_both_graded():
    right, left = (replace(row(side), eye_labels=settle(Labels(stage=Stage.NONE))) for side in (R, L))
    assert truth_of([right, left, row(None)], Level.PATIENT).rop is False
    assert truth_of([right, row(None)], Level.PATIENT).rop is None
