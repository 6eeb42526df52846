"""Plus on an eye's map, and the retina that its views did not see."""

import io
from dataclasses import replace

import numpy as np
import pytest

from harness import alterations as alter
from rop_clinical import Circle, Plus, Quadrant
from rop_worker.demo.phantom import Aim, photograph
from rop_worker.grading.measure.vessels import measure_vessels
from rop_worker.grading.preprocess.view import find_view
from rop_worker.mapping import join_views
from tests.support.drawn_views import RIGHT, SCALE, traced, view, views

TORTUOUS = replace(RIGHT, tortuosity=4, calibre=1.6)
LEFT_HALF = (((0, 0), (320, 0), (320, 480), (0, 480)),)
EVERYTHING = (((0, 0), (640, 0), (640, 480), (0, 480)),)


def map_of(*images, views=views):
    (eye_map,) = join_views(images, views).maps
    return eye_map


@pytest.fixture(scope="module")
def measure():
    """Measures the healthy eye's view of the disc by itself, with a change to its pixels or to its disc."""
    phantom, disc = photograph(RIGHT), view(RIGHT).disc
    field = find_view(phantom.rgb)
    mask = field.crop(phantom.vessel_mask.astype(np.uint8)) > 0

    def measure(change=lambda rgb: rgb, unseen=(), radius=disc.radius / field.scale):
        changed = replace(field, rgb=change(field.rgb))
        vessels = measure_vessels(changed, mask, Circle(field.from_source(disc.centre), radius), unseen)
        return vessels and SCALE.score(vessels.log_tortuosity, vessels.log_calibre).score

    return measure


def test_the_map_agrees_with_a_whole_view_and_finds_plus(measure):
    healthy, tortuous = (map_of(traced(eye), traced(eye, Aim.TEMPORAL)) for eye in (RIGHT, TORTUOUS))
    assert healthy.vascular.score == pytest.approx(measure(), abs=0.3)
    assert (healthy.plus.estimate, tortuous.plus.estimate) == (Plus.NORMAL, Plus.PLUS)


def test_a_view_without_the_disc_gives_the_map_its_vessels():
    poor = traced(TORTUOUS, vessel_scale=None)
    assert map_of(poor, traced(TORTUOUS, Aim.SUPERIOR, disc=None)).plus.estimate is Plus.PLUS
    assert map_of(poor, traced(TORTUOUS, Aim.SUPERIOR, vessel_scale=None)).vascular is None


def test_a_model_that_has_learnt_plus_gets_only_a_score_from_the_map():
    scale = replace(SCALE, cut_offs=None)
    eye_map = map_of(*(traced(TORTUOUS, aim, vessel_scale=scale) for aim in (Aim.DISC, Aim.TEMPORAL)))
    assert eye_map.vascular.score > 3.7 and not eye_map.plus.assessed


def test_views_that_an_earlier_release_stored_still_join():
    def without_trace(source):
        parts, stored = dict(np.load(io.BytesIO(views(source)))), io.BytesIO()
        del parts["trace"]
        np.savez(stored, **parts)
        return stored.getvalue()

    eye_map = map_of(view(RIGHT), view(RIGHT, Aim.TEMPORAL), views=without_trace)
    assert eye_map.vascular is None and not eye_map.plus.assessed


def test_vessels_that_were_not_seen_are_not_measured(measure):
    assert measure(unseen=EVERYTHING) is None
    assert map_of(*(traced(RIGHT, aim, unseen=EVERYTHING) for aim in (Aim.DISC, Aim.TEMPORAL))).vascular is None


def test_retina_that_no_view_saw_is_not_imaged():
    whole = map_of(view(RIGHT), view(RIGHT, Aim.TEMPORAL)).reach
    shaded = map_of(view(RIGHT), view(RIGHT, Aim.TEMPORAL, unseen=LEFT_HALF)).reach
    seen_by_other = map_of(
        view(RIGHT, unseen=(((0, 200), (200, 200), (200, 280), (0, 280)),)), view(RIGHT, Aim.TEMPORAL)
    )
    assert shaded[Quadrant.TEMPORAL] < 2.53 < whole[Quadrant.TEMPORAL] == seen_by_other.reach[Quadrant.TEMPORAL]
    assert shaded[Quadrant.NASAL] == whole[Quadrant.NASAL]


def test_more_unseen_retina_never_adds_to_the_reach():
    chance, unseen = np.random.default_rng(0), ()
    before = map_of(view(RIGHT), view(RIGHT, Aim.TEMPORAL)).reach
    for _ in range(6):
        unseen += (tuple(map(tuple, chance.uniform(-50, 690, (3, 2)).tolist())),)
        after = map_of(view(RIGHT, unseen=unseen), view(RIGHT, Aim.TEMPORAL, unseen=unseen)).reach
        assert all(after[quadrant] <= before[quadrant] for quadrant in Quadrant)
        before = after


def test_noise_does_not_pass_for_tortuosity(measure):
    assert measure(lambda rgb: alter.noisy(rgb, 14)) == pytest.approx(measure(), abs=0.7)
    assert measure(lambda rgb: alter.noisy(rgb, 50)) is None


def test_a_disc_that_looks_too_small_does_not_widen_the_vessels(measure):
    assert measure(radius=8) == measure(radius=15)
