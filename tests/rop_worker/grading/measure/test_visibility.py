"""Where a ridge could have been seen, in a real left eye whose temporal periphery lies on the right."""

from functools import partial

import cv2
import numpy as np
import pytest

from harness import alterations as alter
from rop_clinical import Circle, Refusal
from rop_worker.grading.measure.geometry import Landmarks
from rop_worker.grading.measure.quality import assess_quality, shows_temporal_periphery
from rop_worker.grading.measure.visibility import map_visibility, without_holes
from rop_worker.grading.preprocess.view import SIZE, find_view

NOTHING = np.zeros((SIZE, SIZE), bool)


@pytest.fixture
def seen(infant):
    return lambda spoil: map_visibility(find_view(spoil(infant("retcam_003"))), NOTHING)


def left_eye(visibility):
    field = cv2.resize(visibility.field.astype(np.uint8), (SIZE, SIZE)) > 0
    return Landmarks(field, Circle((110, 256), 18), (230, 256))


def ridge_at(column):
    return cv2.line(NOTHING.astype(np.uint8), (column, 160), (column, 350), 1, 9) > 0


@pytest.mark.parametrize(
    "change", [np.copy, alter.noisy, partial(alter.jpeg, quality=30), alter.captioned, alter.bordered]
)
def test_a_good_view_is_seen_whole(seen, change):
    assert seen(change).share_seen() > 0.97


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (alter.shaded, Refusal.DARK),
        (partial(alter.shaded, light=0.02), Refusal.DARK),
        (alter.glaring, Refusal.GLARE),
        (alter.smeared, Refusal.HAZY),
        (alter.veiled, Refusal.HAZY),
    ],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_one_spoiled_side_is_unseen_and_matters_if_it_is_the_temporal_one(seen, spoil, fault, side):
    visibility = seen(partial(spoil, side=side))
    halves = dict(zip(("left", "right"), np.hsplit(visibility.unseen, 2), strict=True))
    assert halves.pop(side).mean() > 0.2
    assert halves.popitem()[1].mean() < 0.02

    quality = assess_quality(visibility, left_eye(visibility), NOTHING)
    assert (quality.fault, quality.is_poor, quality.hides_periphery) == (fault, False, side == "right")
    assert shows_temporal_periphery(visibility, left_eye(visibility)) == (side == "left")


def test_without_landmarks_any_hidden_part_may_be_the_periphery(seen):
    visibility = seen(partial(alter.shaded, light=0.08))
    assert assess_quality(visibility, Landmarks(left_eye(visibility).field, None, None), NOTHING).hides_periphery


@pytest.mark.parametrize(
    ("spoil", "fault"), [(alter.blurred, Refusal.BLURRED), (partial(alter.hazy, veil=0.85), Refusal.HAZY)]
)
def test_blur_and_heavy_haze_hide_the_whole_view(seen, spoil, fault):
    visibility = seen(spoil)
    assert (visibility.share_seen(), visibility.fault) == (0, fault)


def test_only_a_ridge_that_lies_all_in_the_glare_may_be_glare(seen):
    visibility = seen(partial(alter.glaring, side="right"))
    ridges = (ridge_at(440), ridge_at(150), ridge_at(440) | ridge_at(150))
    verdicts = [assess_quality(visibility, left_eye(visibility), ridge).ridge_may_be_glare for ridge in ridges]
    assert verdicts == [True, False, False]


def test_the_outline_of_a_dark_rim_leaves_out_the_middle():
    rim = cv2.circle(np.zeros((128, 128), np.uint8), (64, 64), 55, 1, 12) > 0
    outlines, _ = cv2.findContours(without_holes(rim).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.fillPoly(np.zeros((128, 128), np.uint8), outlines, 1) > 0
    assert not (filled & ~rim).any()
    assert filled.sum() > 0.98 * rim.sum()
