"""How the network's outputs, the measures and the published networks become findings."""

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
    ImageFindings,
    Plus,
    Priority,
    Refusal,
    Severity,
    Sign,
    Stage,
    Zone,
    assess_exam,
    is_clear,
)
from rop_worker.grading.bundle.card import Calibration, ClassifierCard, DetectorCard, Output, Spread, VascularNorms
from rop_worker.grading.decide.findings import decide
from rop_worker.grading.decide.published import reported_boxes, with_boxes, with_severity
from rop_worker.grading.measure.measurements import Measurements
from rop_worker.grading.measure.quality import Quality
from rop_worker.grading.measure.vessels import QuadrantVessels, Vessels
from rop_worker.grading.results import GUARD_OUTPUTS, LABELLED_OUTPUTS, OUTPUTS, OperatingPoint

EXPERT = Basis.EXPERT_LABELLED
POINTS = dict.fromkeys(OperatingPoint, 0.3) | {OperatingPoint.SENSITIVE: 0.1}
UNIT = Spread(mean=0, deviation=1)
NORMS = VascularNorms(tortuosity=UNIT, calibre=UNIT, combined=UNIT, pre_plus_percentile=97.5, plus_percentile=99.9)
SHIPPED, EVERY = ("rop", "stage-2", "stage-3", *GUARD_OUTPUTS), (*LABELLED_OUTPUTS, *GUARD_OUTPUTS)
BLANK = ImageFindings("", None)
DISC = replace(BLANK, disc=Circle((9, 9), 5))
RIDGE = replace(DISC, ridge=(((0, 0), (1, 0), (1, 1)),), zone=Grade(Zone.ONE, frozenset(Zone), Basis.MEASURED))
GOOD, BLURRED = Quality(1), Quality(0.2, Refusal.BLURRED, is_poor=True)
SHADED = Quality(0.75, Refusal.DARK)
DAZZLED = Quality(0.75, Refusal.GLARE, ridge_may_be_glare=True)
DETECTOR = DetectorCard(
    architecture="a",
    size=64,
    light=True,
    basis=EXPERT,
    cuts=dict.fromkeys(("stage-1", "stage-2", "stage-3", "ridge", "plus", "laser", "fovea"), 0.5),
)


def decided(*yes, logits=None, outputs=SHIPPED, located=DISC, quality=GOOD, score=None, depth=0.1, quadrants=4):
    values = {name: 8.0 if name in yes else -8.0 for name in OUTPUTS} | (logits or {})
    calibration = Calibration(outputs=dict.fromkeys(outputs, Output(basis=EXPERT)), normal_below=POINTS, vascular=NORMS)
    vessels = None if score is None else Vessels((QuadrantVessels(1, 1, np.exp(score), 1, depth),) * quadrants)
    return decide(Measurements(values, quality, vessels, located), calibration, OperatingPoint.BALANCED)


def classified(findings, logits, named=("mild", "semi-urgent", "urgent")):
    card = ClassifierCard(
        architecture="a", size=64, basis=EXPERT, scale=1, bias=[0] * 4, named=named, normal_below=POINTS
    )
    return with_severity(findings, card, np.array(logits, float), 0.3)


def boxed(findings, *found):
    candidates = [Box(name, probability, (x, 0), (x + 50, 50)) for name, probability, x in found]
    return with_boxes(findings, DETECTOR, reported_boxes(DETECTOR, candidates))


def test_a_healthy_view_leaves_nothing_possible_but_what_the_model_cannot_assess():
    found = decided(score=0)
    assert found.stage == Grade(Stage.NONE, frozenset({0}), EXPERT, frozenset({4, 5}))
    assert (found.plus.ordered, found.plus.unassessed) == ([Plus.NORMAL], {Plus.PRE_PLUS, Plus.PLUS})
    assert is_clear(found) and not found.laser.assessed
    assert not decided(outputs=EVERY).stage.unassessed


@pytest.mark.parametrize(
    ("second", "third", "estimate", "possible"),
    [
        (-8, -8, 1, [1]),
        (-1, -8, 1, [1, 2]),
        (8, -8, 2, [2]),
        (8, -1, 2, [2, 3]),
        (8, 1, 3, [2, 3]),
        (8, 8, 3, [3]),
        (-1, 8, 3, [3]),
    ],
)
def test_a_stage_stays_possible_while_it_is_likely_enough(second, third, estimate, possible):
    stage = decided("rop", logits={"stage-2": second, "stage-3": third}, located=RIDGE).stage
    assert (stage.estimate, stage.ordered) == (estimate, possible)


def test_a_reflex_in_a_doubtful_image_is_flagged_but_gets_no_stage_or_zone():
    found = decided("stage-2", logits={"rop": -0.5}, located=RIDGE)
    assert (found.looks_normal, found.shows_rop, found.ridge, found.zone.assessed) == (False, False, (), False)
    assert decided("rop", "stage-2", located=RIDGE).zone == RIDGE.zone


def test_without_a_ridge_only_a_severe_stage_is_named():
    assert decided("rop", "stage-2").stage.estimate is None
    assert decided("rop", "lesion", located=RIDGE).stage.estimate is None
    assert decided("rop", "stage-2", "stage-3").stage.estimate is Stage.THREE


@pytest.mark.parametrize(("score", "plus"), [(1.9, Plus.NORMAL), (2, Plus.PRE_PLUS), (3.1, Plus.PLUS)])
def test_without_labels_plus_is_measured(score, plus):
    found = decided(score=score)
    assert (found.plus.estimate, found.plus.basis) == (plus, Basis.MEASURED)
    assert not decided(score=score, quality=BLURRED).plus.assessed


def test_half_a_ring_of_vessels_clears_only_a_score_well_under_pre_plus():
    estimates = [decided(score=score, quadrants=2).plus.estimate for score in (0.5, 1.5, 2.5)]
    assert estimates == [Plus.NORMAL, None, Plus.PRE_PLUS]


def test_only_normal_vessels_need_the_disc():
    assert decided(outputs=EVERY).plus.estimate is Plus.NORMAL
    assert not decided(outputs=EVERY, located=BLANK).plus.assessed
    assert decided("pre-plus", outputs=EVERY, located=BLANK).plus.estimate is Plus.PRE_PLUS


def test_a_poor_view_is_refused_unless_it_shows_disease_and_no_output_excuses_blur():
    assert decided("poor", outputs=EVERY).refusal is Refusal.POOR
    assert decided(outputs=EVERY, quality=BLURRED).refusal is Refusal.BLURRED
    for sign in ("rop", "lesion", "pre-plus", "aggressive", "scars", "stage-5"):
        assert decided(sign, outputs=EVERY, quality=BLURRED).gradable
    assert boxed(decided(quality=BLURRED), ("stage-3", 0.6, 0)).gradable


def test_a_partly_hidden_view_is_normal_only_with_its_periphery_seen_and_without_doubt():
    assert is_clear(decided(quality=SHADED))
    assert decided(quality=replace(SHADED, hides_periphery=True)).refusal is Refusal.DARK
    assert is_clear(decided(logits={"rop": -1.5}))
    assert decided(logits={"rop": -1.5}, quality=SHADED).refusal is Refusal.DARK


@pytest.mark.parametrize("located", [BLANK, RIDGE])
def test_a_partly_hidden_view_that_is_unlike_normal_still_reaches_a_reader(located):
    found = decided(logits={"rop": -0.5}, located=located, quality=replace(SHADED, hides_periphery=True))
    assert assess_exam([found]).priority is Priority.REVIEW
    assert found.gradable


def test_the_classifiers_doubt_about_a_partly_hidden_view_reaches_a_reader():
    doubt = np.log([0.6, 0.2, 0.1, 0.1])
    partly = decided(located=replace(DISC, quality=0.75), quality=replace(SHADED, hides_periphery=True))
    assert not partly.gradable
    assert classified(partly, doubt).gradable
    assert not classified(decided(located=replace(DISC, quality=0.2), quality=BLURRED), doubt).gradable


def test_stage_3_stays_possible_in_a_partly_hidden_view():
    assert decided("rop", located=RIDGE).stage.ordered == [1]
    assert decided("rop", located=RIDGE, quality=SHADED).stage.ordered == [1, 2, 3]


@pytest.mark.parametrize("located", [DISC, RIDGE])
def test_a_finding_only_in_glare_is_for_review_and_a_view_to_retake(located):
    assert assess_exam([decided("rop", "stage-2", "stage-3", located=located)]).priority is Priority.URGENT
    found = decided("stage-2", "stage-3", logits={"rop": 3}, located=located, quality=DAZZLED)
    exam = assess_exam([found])
    assert (exam.priority, found.retake) == (Priority.REVIEW, Refusal.GLARE)
    assert Stage.THREE in found.stage.possible
    assert found.ridge == located.ridge
    assert assess_exam([boxed(found, ("stage-3", 0.6, 0))]).priority is Priority.REVIEW
    assert "a finding lies only in a patch with glare; retake that view" in [reason.finding for reason in exam.reasons]


def test_glare_excuses_neither_a_detachment_nor_a_ridge_that_is_beyond_doubt():
    detached = decided("stage-2", "stage-3", "stage-4", logits={"rop": 3}, outputs=EVERY, quality=DAZZLED)
    certain = decided("rop", "stage-2", "stage-3", located=RIDGE, quality=DAZZLED)
    for found in (detached, certain):
        assert (assess_exam([found]).priority, found.retake) == (Priority.URGENT, None)


@given(
    st.fixed_dictionaries(dict.fromkeys(SHIPPED, st.floats(-9, 3))),
    st.sampled_from([BLANK, DISC, RIDGE]),
    st.sampled_from([BLURRED, SHADED, DAZZLED, replace(SHADED, hides_periphery=True)]),
)
def test_hiding_part_of_a_view_never_clears_it_or_drops_its_disease(logits, located, quality):
    whole, hidden = (decided(logits=logits, located=located, quality=each) for each in (GOOD, quality))
    assert is_clear(whole) or not is_clear(hidden)
    assert whole.stage.possible <= hidden.stage.possible
    if whole.shows_rop:
        assert hidden.gradable and not is_clear(hidden)


def test_what_is_no_retina_is_never_a_poor_view_of_one():
    assert decided("foreign", quality=BLURRED).refusal is Refusal.NOT_INFANT_FUNDUS
    assert decided("misread", quality=BLURRED).refusal is Refusal.WRONG_COLOUR


def test_a_strange_picture_with_a_ridge_is_graded_while_rop_is_the_likelier():
    assert decided("rop", logits={"foreign": 2}, located=RIDGE).shows_rop
    assert not decided("foreign", logits={"rop": 2}, located=RIDGE).gradable
    assert not decided("rop", logits={"foreign": 2}).gradable


@pytest.mark.parametrize("sign", ["scars", "laser"])
def test_scars_are_a_notice_that_hides_no_stage(sign):
    plain, scarred = (
        decided("rop", "stage-2", "stage-3", *also, outputs=EVERY, located=RIDGE) for also in ((), [sign])
    )
    assert (plain.possible_laser, scarred.possible_laser) == (False, True)
    assert (scarred.stage, scarred.zone) == (plain.stage, plain.zone)


def test_the_classifier_decides_on_its_ordered_scale_and_names_only_what_its_labels_told_apart():
    assert classified(decided(), np.log([0.02, 0.36, 0.31, 0.31])).predicted_severity.estimate is Severity.SEMI_URGENT
    unnamed = classified(decided(), [0, 0, 0, 9], named=[]).predicted_severity
    assert (unnamed.estimate, unnamed.ordered) == (None, list(Severity)[1:])


def test_boxes_feed_stage_plus_and_laser():
    found = boxed(decided(), ("stage-2", 0.9, 0), ("stage-3", 0.6, 5), ("plus", 0.7, 0), ("laser", 0.2, 0))
    assert [box.label for box in found.boxes] == ["stage-2", "plus"]
    assert (found.stage.estimate, found.plus.estimate, found.laser.estimate) == (2, Plus.PLUS, Sign.ABSENT)
    assert boxed(decided(), ("stage-2", 0.9, 0), ("stage-3", 0.6, 200)).stage.estimate == 3
    assert boxed(decided(), ("ridge", 0.9, 0)).stage.ordered == [1, 2, 3, 4, 5]


@given(
    st.fixed_dictionaries(dict.fromkeys(LABELLED_OUTPUTS, st.floats(-9, 3))),
    st.lists(st.floats(-9, 9), min_size=4, max_size=4),
    st.lists(st.tuples(st.sampled_from(list(DETECTOR.cuts)), st.floats(0, 1), st.just(0)), max_size=2),
    st.sampled_from([BLANK, DISC, RIDGE]),
)
def test_the_published_networks_never_clear_an_image_or_lower_its_stage(logits, severities, boxes, located):
    own = decided(logits=logits, outputs=EVERY, located=located)
    both = classified(boxed(own, *boxes), severities)
    assert is_clear(own) or not is_clear(both)
    assert both.stage.floor >= own.stage.floor


def test_a_view_tells_the_map_how_to_score_vessels_unless_it_is_poor():
    assert decided(located=BLANK).vessel_scale.cut_offs == NORMS.cut_offs
    assert decided(located=BLANK, outputs=EVERY).vessel_scale.cut_offs is None
    assert decided("rop", quality=BLURRED).vessel_scale is None


def test_vessels_that_glare_has_made_faint_can_show_plus_but_not_its_absence():
    assert decided(score=4, depth=0.01).plus.estimate is Plus.PLUS
    faint = decided(score=0, depth=0.01)
    assert faint.vascular is None and not faint.plus.assessed
