import io
import random

import numpy as np
import pytest
from PIL import Image

from harness.findings import picture, refused
from rop_clinical import Laterality, Quadrant, Refusal, Zone
from rop_worker.demo.phantom import Aim
from rop_worker.demo.phantom.eye import FOVEA_DISTANCE
from rop_worker.grading.results import GradedImage
from rop_worker.mapping import MOST_OTHER_VIEWS, describe_view, join_views, joining, matching_exams
from tests.support.drawn_views import LEFT, RIGHT, STRANGER, protocol, view, views


def sources(eye_map):
    return {placed.source for placed in eye_map.placed}


def stored(images):
    return [views(image.source) for image in images]


def test_each_eye_of_the_protocol_becomes_one_map_whatever_the_order():
    images = protocol(RIGHT) + protocol(LEFT)
    joined = join_views(images, views)
    assert [sources(eye_map) for eye_map in joined.maps] == [{i.source for i in protocol(eye)} for eye in (RIGHT, LEFT)]
    assert joined.maps[0].placed[0].source == view(RIGHT).source
    assert not joined.repeats and not joined.in_both_eyes
    random.Random(0).shuffle(images)
    assert join_views(images, views) == joined


@pytest.mark.parametrize("eye", [RIGHT, STRANGER])
def test_a_ridge_is_measured_from_a_disc_that_its_view_lacks(eye):
    temporal = view(eye, Aim.TEMPORAL)
    assert temporal.disc is None
    (eye_map,) = join_views([view(eye), temporal], views).maps
    placed = eye_map.view(temporal.source)
    assert placed.ridge_distance == pytest.approx(eye.ridge_distance / FOVEA_DISTANCE, rel=0.06)
    assert placed.zone.estimate is eye.zone
    assert 9 in placed.clock_hours and 3 not in placed.clock_hours


def test_the_transforms_put_every_views_disc_at_the_origin_and_can_be_undone():
    images = protocol(LEFT)
    (eye_map,) = join_views(images, views).maps
    for image in images:
        placed = eye_map.view(image.source)
        if image.disc:
            assert abs(eye_map.to_map(placed, complex(*image.disc.centre))) < placed.error + 0.01
        assert eye_map.to_view(placed, eye_map.to_map(placed, 200 + 100j)) == pytest.approx(200 + 100j)


def test_a_view_joins_through_a_neighbour_with_a_larger_error():
    # Only the nasal view's disc is found, and it shares too little with the temporal view.
    nasal, between, temporal = view(RIGHT, Aim.NASAL), view(RIGHT, disc=None), view(RIGHT, Aim.TEMPORAL)
    assert not join_views([nasal, temporal], views).maps
    (eye_map,) = join_views([nasal, between, temporal], views).maps
    assert 0 < eye_map.view(between.source).error < eye_map.view(temporal.source).error
    assert eye_map.view(temporal.source).zone.estimate is Zone.TWO


def test_another_eyes_ridge_is_left_out():
    (eye_map,) = join_views([*protocol(RIGHT), view(STRANGER, Aim.TEMPORAL)], views).maps
    assert sources(eye_map) == {image.source for image in protocol(RIGHT)}


def test_a_stray_view_of_the_disc_does_not_cost_the_eye_its_map():
    ours = [view(RIGHT, Aim.SUPERIOR), view(RIGHT, Aim.TEMPORAL)]
    (eye_map,) = join_views([view(STRANGER), *ours], views).maps
    assert sources(eye_map) == {image.source for image in ours}


def test_there_is_no_map_without_a_disc():
    assert not join_views([view(RIGHT, disc=None), view(RIGHT, Aim.TEMPORAL)], views).maps


@pytest.mark.parametrize("eye", [RIGHT, LEFT])
def test_reach_tells_the_quadrant_that_was_not_imaged(eye):
    (whole,) = join_views(protocol(eye), views).maps
    (part,) = join_views([view(eye), view(eye, Aim.TEMPORAL)], views).maps
    assert part.reach[Quadrant.NASAL] < 2 < 2.53 < whole.reach[Quadrant.NASAL]
    assert part.reach[Quadrant.TEMPORAL] > 3


def test_takes_of_one_aim_are_repeats():
    joined = join_views([view(RIGHT, take=take) for take in range(3)] + [view(RIGHT, Aim.TEMPORAL)], views)
    assert len(joined.repeats) == 2
    assert view(RIGHT, Aim.TEMPORAL).source not in joined.repeats


def test_a_view_under_the_other_eyes_label_is_found():
    stray = view(RIGHT, Aim.TEMPORAL, take=1, laterality=Laterality.LEFT)
    found = join_views([*protocol(RIGHT), *protocol(LEFT), stray], views).in_both_eyes
    assert stray.source in found
    assert not found & {image.source for image in protocol(LEFT)}


def test_comparisons_grow_in_step_with_the_images(monkeypatch):
    compared = []
    monkeypatch.setattr(joining, "register", lambda *pair: compared.append(pair))
    monkeypatch.setattr(joining, "may_overlap", lambda *pair: compared.append(pair))
    images = [view(RIGHT, source=str(number), laterality=list(Laterality)[number % 2]) for number in range(240)]
    join_views(images, lambda source: views(view(RIGHT).source))
    assert 240 < len(compared) <= 240 * 24


def test_only_an_exam_with_the_same_vessels_matches():
    exam = stored([*protocol(LEFT), view(RIGHT, Aim.TEMPORAL, take=1)])
    others = {"stranger": stored(protocol(STRANGER)), "same": stored(protocol(RIGHT)), "removed": [b""]}
    assert matching_exams(exam, others) == ["same"]
    assert matching_exams([b""], others) == []


def test_the_search_among_other_exams_is_bounded():
    many = iter(stored([view(STRANGER)]) * (MOST_OTHER_VIEWS + 5))
    assert matching_exams(stored([view(RIGHT)]), {"many": many, "same": stored([view(RIGHT)])}) == []
    assert len(list(many)) == 5


def test_a_picture_without_a_grade_or_without_a_field_has_no_pattern():
    drawn = picture()
    assert describe_view(GradedImage(refused("a", None, Refusal.BLURRED), drawn.size, drawn.preview, None)) == b""
    black = io.BytesIO()
    Image.new("RGB", (640, 480)).save(black, "JPEG")
    assert describe_view(GradedImage(view(RIGHT), drawn.size, black.getvalue(), drawn.masks)) == b""


def test_a_pattern_that_is_missing_damaged_or_newer_leaves_its_view_out():
    images = [view(RIGHT), view(RIGHT, Aim.TEMPORAL)]
    whole, newer = views(images[1].source), io.BytesIO()
    np.savez(newer, **{**np.load(io.BytesIO(whole)), "format": 2})
    for spoilt in (b"", b"not a pattern", whole[:5000], whole[:900] + bytes(9000) + whole[9900:], newer.getvalue()):
        assert not join_views(images, {images[0].source: views(images[0].source), images[1].source: spoilt}.get).maps


def test_two_foveas_outvote_a_wrong_one_that_would_put_the_ridge_in_zone_one():
    centred = view(RIGHT)
    wrong = view(RIGHT, fovea=tuple(np.array(centred.fovea) * 1.7 - np.array(centred.disc.centre) * 0.7))
    temporal = view(RIGHT, Aim.TEMPORAL)
    (misled,) = join_views([wrong, temporal], views).maps
    (outvoted,) = join_views([wrong, temporal, view(RIGHT, Aim.SUPERIOR)], views).maps
    assert misled.view(temporal.source).zone.estimate is Zone.ONE
    assert outvoted.view(temporal.source).zone.estimate is Zone.TWO


def test_without_a_fovea_the_disc_gives_the_scale_and_a_wider_range():
    temporal = view(RIGHT, Aim.TEMPORAL, fovea=None)
    (eye_map,) = join_views([view(RIGHT, fovea=None), temporal], views).maps
    placed = eye_map.view(temporal.source)
    assert placed.ridge_distance == pytest.approx(RIGHT.ridge_distance / FOVEA_DISTANCE, rel=0.15)
    assert Zone.ONE in placed.zone.possible
