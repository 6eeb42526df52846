"""Which protocol view a photograph counts as, and what its imager is told."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.findings import framed, normal, ridge
from rop_clinical import FieldPart, Framing, Gap, ImageFindings, Laterality, Refusal, assess_exam
from rop_clinical.assessment.protocol import ProtocolView, ViewState, check_views, place_images

R = Laterality.RIGHT
L = Laterality.LEFT


def advice(side, *images):
    checks = check_views(side, place_images(assess_exam(images).eye(side)))
    return {check.view: check.advice for check in checks}


@pytest.mark.parametrize(
    ("disc", "fovea", "in_right_eye", "in_left_eye"),
    [
        ((0, 0), None, "disc", "disc"),
        ((0.85, 0.1), None, "temporal", "nasal"),
        ((-0.85, 0.1), None, "nasal", "temporal"),
        ((0, 0.7), None, "superior", "superior"),
        ((0, -0.7), None, "inferior", "inferior"),
        (None, (0.6, 0), "temporal", None),
        ((0.8, 0.6), None, None, "nasal"),
        (None, None, None, None),
    ],
)
def test_the_landmarks_place_a_view_and_an_unsure_one_is_not_placed(disc, fovea, in_right_eye, in_left_eye):
    for side, expected in ((R, in_right_eye), (L, in_left_eye)):
        image = ImageFindings("a", side, Refusal.BLURRED, framing=Framing(disc, fovea))
        assert place_images(assess_exam([image]).eye(side))[0].view == expected


def test_a_poor_view_says_what_to_do_until_a_good_one_comes_in_either_order():
    blurred = framed(normal("a", R), "temporal", Refusal.BLURRED)
    good = framed(normal("b", R), "temporal")
    assert advice(R, blurred)["temporal"] == "blurred, take it again"
    assert advice(R, blurred)["nasal"] == "not yet imaged"
    assert advice(R, blurred, good)["temporal"] == advice(R, good, replace(blurred, source="c"))["temporal"] == "good"


@pytest.mark.parametrize(("side", "nasal", "temporal"), [(R, "right", "left"), (L, "left", "right")])
def test_shadow_counts_only_where_the_view_was_meant_to_look(side, nasal, temporal):
    for part, expected in ((nasal, "too dark, or in shadow, take it again"), (temporal, "good")):
        image = framed(normal("a", side), "nasal", hidden={FieldPart(part): Refusal.DARK})
        assert advice(side, image)["nasal"] == expected


def test_an_image_of_the_other_eye_fills_no_tile_and_a_second_without_vessels_is_no_iris():
    assert advice(R, framed(normal("a", R, implied_laterality=L), "disc"))["disc"] == "not yet imaged"
    placed = place_images(assess_exam([framed(normal(name, R), "iris") for name in "ab"]).eye(R))
    assert [(each.view, each.fault) for each in placed] == [("iris", ""), (None, "no retina is in view")]


@given(st.lists(st.tuples(st.sampled_from(ProtocolView), st.sampled_from([None, Refusal.GLARE])), max_size=9))
def test_the_tiles_tell_nothing_of_disease_and_good_ones_leave_the_report_no_such_gap(taken):
    healthy, diseased = (
        [framed(make(str(number), R), view, refusal) for number, (view, refusal) in enumerate(taken)]
        for make in (normal, ridge)
    )
    assert advice(R, *healthy) == advice(R, *diseased)
    eye = assess_exam(healthy).eye(R)
    for check in check_views(R, place_images(eye)):
        gap = {"disc": Gap.NO_DISC_VIEW, "temporal": Gap.NO_TEMPORAL_VIEW}.get(check.view)
        assert check.state is not ViewState.GOOD or gap not in eye.gaps
