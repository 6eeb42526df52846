"""How the added networks' opinions and the screen's evidence become findings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_clinical import (
    Basis,
    Box,
    Circle,
    Grade,
    Laterality,
    Plus,
    Refusal,
    Severity,
    Sign,
    Stage,
    Zone,
    assess_exam,
    image_severity,
    is_clear,
)
from rop_worker.grading.bundle.card import ClassifierCard, DetectorCard, ExpertsCard, Output
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.classifier import Classifier, classifier_opinion
from rop_worker.grading.detector import detector_opinion
from rop_worker.grading.evidence import Evidence, Ridge
from rop_worker.grading.experts import HEADS, OUTPUTS, Experts, Features, experts_opinion
from rop_worker.grading.judgement import judge
from rop_worker.grading.opinion import merge
from rop_worker.grading.preprocess.view import View
from rop_worker.grading.quality import Quality
from rop_worker.grading.results import OperatingPoint

EXPERT = Basis.EXPERT_LABELLED
THRESHOLDS = read_card(None).thresholds
POINTS = dict.fromkeys(OperatingPoint, 0.3)
VIEW = View(np.zeros((1, 1, 3)), np.ones((1, 1), bool), (0, 0), 1)
HEALTHY = Evidence(-5, -5, 0, -5, 0.1, Quality(1, None), None, None, Circle((9, 9), 5), None, None, None, True, 0)
RIDGE = Ridge([-4, -3, -3, -4, -4], Grade(Zone.TWO, frozenset(Zone), Basis.MEASURED), frozenset({3}), ())
RIDGED = replace(HEALTHY, whole_score=5, patch_score=5, ridge_strength=5, ridge=RIDGE)
BLURRED = replace(HEALTHY, quality=Quality(0.2, Refusal.BLURRED))


def experts(*yes, heads=HEADS, without=(), values=None):
    outputs = {name: Output(scale=1, bias=0, cut=0.5) for head in heads for name in HEADS[head] if name not in without}
    card = ExpertsCard(heads=dict.fromkeys(heads, EXPERT), outputs=outputs, normal_below=POINTS)
    return experts_opinion(card, np.array(values or [8.0 if name in yes else -8.0 for name in OUTPUTS]), 0.3)


def classifier(logits, named=("mild", "semi-urgent", "urgent")):
    card = ClassifierCard(
        architecture="a", size=64, basis=EXPERT, scale=1, bias=[0] * 4, named=named, normal_below=POINTS
    )
    places = np.zeros((2, 2, 4))
    places[0, 1, 3] = 9
    return classifier_opinion(card, np.array(logits, float), places, 0.3)


def detector(*found):
    cuts = dict.fromkeys(("stage-1", "stage-2", "stage-3", "ridge", "plus", "laser", "fovea"), 0.5)
    card = DetectorCard(architecture="a", size=64, light=True, basis=EXPERT, cuts=cuts)
    return detector_opinion(card, [Box(name, p, (x, 0), (x + 50, 50)) for name, p, x in found], VIEW)


def judged(evidence, *opinions):
    return judge(evidence, THRESHOLDS, OperatingPoint.BALANCED, "", None, merge(opinions))


def test_an_experts_head_replaces_the_screens_grade_and_says_so():
    assert judged(RIDGED).stage.basis is Basis.MODEL_LABELLED
    found = judged(RIDGED, experts("rop", "stage-1", "stage-2", "pre-plus"))
    assert found.stage == Grade(Stage.TWO, frozenset({Stage.TWO}), EXPERT)
    assert found.plus == Grade(Plus.PRE_PLUS, frozenset({Plus.PRE_PLUS}), EXPERT)
    assert found.zone == RIDGE.zone


def test_a_head_that_is_off_leaves_the_screens_grade():
    found = judged(RIDGED, experts("rop", heads=["rop"]))
    assert found.stage == judged(RIDGED).stage
    assert not found.laser.assessed


def test_stages_that_had_no_labels_stay_possible():
    stage = experts("stage-1", "stage-2", "stage-3", without=("stage-4", "stage-5")).stage
    assert (stage.estimate, stage.ordered) == (3, [3, 4, 5])


def test_a_clear_ridge_is_never_called_normal():
    assert is_clear(judged(HEALTHY, experts()))
    assert not is_clear(judged(replace(HEALTHY, ridge_strength=9), experts()))


def test_only_plus_itself_is_reported_without_the_disc():
    no_disc = replace(HEALTHY, disc=None)
    assert not judged(no_disc, experts()).plus.assessed
    assert judged(no_disc, experts("pre-plus", "plus")).plus.estimate is Plus.PLUS


def test_a_poor_image_is_refused_unless_it_shows_disease():
    assert judged(HEALTHY, experts("poor")).refusal is Refusal.POOR
    assert judged(BLURRED, experts()).refusal is Refusal.BLURRED
    assert judged(replace(HEALTHY, quality=Quality(0, Refusal.DARK)), experts()).refusal is Refusal.DARK
    assert judged(BLURRED, experts("poor", "rop", *HEADS["stage"])).stage.estimate is Stage.FIVE


def test_a_likely_finding_survives_a_poor_image():
    likely = experts(values=[2.0 if name in ("rop", *HEADS["stage"][:4]) else -8.0 for name in OUTPUTS])
    assert judged(BLURRED, replace(likely, poor=None)).stage.estimate is Stage.FOUR
    assert judged(BLURRED, detector(("stage-3", 0.6, 0))).stage.estimate is Stage.THREE


def test_heads_cannot_silence_strong_evidence_of_the_screen():
    assert not is_clear(judged(replace(RIDGED, whole_score=3.5, patch_score=4, ridge_strength=3.9), experts()))
    disputed = judged(RIDGED, experts("rop"))
    assert (disputed.stage.ordered, disputed.zone) == ([1, 2, 3, 4, 5], RIDGE.zone)


def test_only_an_experts_head_can_lower_the_screens_stage():
    thick = replace(RIDGED, ridge=replace(RIDGE, look=[0] * 5))
    assert judged(thick).stage.estimate is Stage.THREE
    assert judged(thick, detector(("stage-1", 0.6, 0))).stage.estimate is Stage.THREE
    assert judged(thick, replace(experts("rop", "stage-1"), replaces=frozenset())).stage.estimate is Stage.THREE
    assert judged(thick, experts("rop", "stage-1")).stage.estimate is Stage.ONE


def test_an_added_network_that_overflows_fails_and_clears_nothing():
    with pytest.raises(FloatingPointError):
        Classifier("test_resnet", 64).eval().read(np.full((64, 64, 3), np.nan, np.float32))
    with pytest.raises(FloatingPointError):
        Experts().eval().read(Features(np.full(384, np.nan), np.zeros((9, 384)), np.zeros(4)))


def test_a_stray_high_rung_flags_but_does_not_stage():
    found = judged(HEALTHY, experts("stage-5"))
    assert (found.stage.estimate, found.looks_normal) == (None, False)


def test_doubtful_scars_do_not_cancel_an_urgent_stage():
    def priority(scars):
        images = judged(HEALTHY, detector(("stage-3", 0.99, 0))), judged(HEALTHY, detector(("laser", scars, 0)))
        return assess_exam(
            [replace(image, source=str(at), laterality=Laterality.RIGHT) for at, image in enumerate(images)]
        ).priority

    assert (priority(0.55), priority(0.99)) == ("urgent", "review")


def test_the_classifier_decides_on_its_ordered_scale():
    assert classifier(np.log([0.02, 0.36, 0.31, 0.31])).severity.estimate is Severity.SEMI_URGENT


def test_the_worse_of_the_classifier_and_the_screen_stands():
    assert image_severity(judged(HEALTHY, classifier([0, 0, 0, 9]))).estimate is Severity.URGENT
    assert image_severity(judged(RIDGED, classifier([9, 0, 0, 0]))) != image_severity(judged(HEALTHY))
    assert is_clear(judged(HEALTHY, classifier([9, 0, 0, 0])))


def test_a_classifier_names_only_what_its_labels_told_apart():
    opinion = classifier([0, 0, 0, 9], named=[])
    assert (opinion.severity.estimate, opinion.severity.ordered) == (None, list(Severity)[1:])
    assert opinion.heat[100, 400] > 0.9 > opinion.heat[400, 100]


def test_boxes_feed_stage_plus_laser_and_landmarks():
    opinion = detector(
        ("stage-2", 0.9, 0), ("stage-3", 0.6, 5), ("plus", 0.7, 0), ("fovea", 0.8, 100), ("laser", 0.2, 0)
    )
    found = judged(HEALTHY, opinion)
    assert [box.label for box in found.boxes] == ["stage-2", "plus", "fovea"]
    assert (found.stage.estimate, found.plus.estimate, found.laser.estimate) == (2, Plus.PLUS, Sign.ABSENT)
    assert opinion.fovea == pytest.approx((125, 25))
    assert judged(HEALTHY, detector(("stage-2", 0.9, 0), ("stage-3", 0.6, 200))).stage.estimate == 3
    assert judged(HEALTHY, detector(("ridge", 0.9, 0))).stage.ordered == [1, 2, 3, 4, 5]


def test_a_detector_that_finds_nothing_clears_nothing():
    assert judged(RIDGED, detector()).stage == judged(RIDGED).stage


@given(
    st.lists(st.floats(-9, 9), min_size=len(OUTPUTS), max_size=len(OUTPUTS)),
    st.lists(st.floats(-9, 9), min_size=4, max_size=4),
    st.lists(
        st.tuples(st.sampled_from(["stage-1", "ridge", "plus", "laser"]), st.floats(0, 1), st.just(0)), max_size=2
    ),
    st.sampled_from([HEALTHY, RIDGED, BLURRED, replace(HEALTHY, disc=None)]),
)
def test_no_networks_finding_is_lost_in_a_normal(values, logits, boxes, evidence):
    opinions = experts(values=values), classifier(logits), detector(*boxes)
    if is_clear(judged(evidence, *opinions)):
        for opinion in opinions:
            assert not opinion.suspicious
            assert not opinion.poor
            assert opinion.plus.estimate is not Plus.PLUS
            assert Sign.PRESENT not in (opinion.laser.estimate, opinion.aggressive.estimate)
