from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from harness.phantom_set import PUBLISHED_CLASSES, labelled_phantom, phantom_rows
from rop_clinical import Laterality, Plus, Severity, Stage, Zone
from rop_worker.demo.phantom import Aim, Eye, photograph
from rop_worker.demo.phantom.vessels import grow_vessels
from rop_worker.grading.preprocess.view import disk, find_view

shot = cache(photograph)


def green_contrast(phantom, mask):
    """The green channel inside the mask, over that just around it."""
    around = (cv2.dilate(mask.astype(np.uint8), disk(7)) > 0) & ~mask & phantom.field_mask
    return phantom.rgb[mask, 1].mean() / phantom.rgb[around, 1].mean()


def test_the_same_values_give_the_same_pixels_and_other_values_do_not():
    first = photograph(Eye(seed=3))
    grow_vessels.cache_clear()
    assert first.rgb.shape == (480, 640, 3)
    assert first.rgb.dtype == np.uint8
    assert np.array_equal(first.rgb, photograph(Eye(seed=3)).rgb)
    assert not np.array_equal(first.vessel_mask, photograph(Eye(seed=4)).vessel_mask)
    assert first.disc != photograph(Eye(seed=3), take=1).disc


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", Laterality)
def test_the_disc_and_fovea_have_an_infants_proportions_and_show_the_side(side, seed):
    phantom = shot(Eye(side, seed))
    rows, columns = np.nonzero(phantom.disc_mask)
    millimetres = np.array([np.ptp(columns), np.ptp(rows), np.hypot(*np.subtract(phantom.disc, phantom.fovea))])
    assert millimetres / phantom.pixels_per_mm == pytest.approx([1.05, 1.41, 4.4], abs=0.06)
    assert (columns.mean(), rows.mean()) == pytest.approx(phantom.disc, abs=0.5)
    assert (phantom.disc[0] > phantom.fovea[0]) == (side is Laterality.RIGHT)


@pytest.mark.parametrize("seed", range(3))
def test_the_masks_lie_on_what_is_drawn(seed):
    phantom = shot(Eye(Laterality.LEFT, seed))
    assert green_contrast(phantom, phantom.disc_mask) > 1.15
    assert green_contrast(phantom, phantom.vessel_mask) < 0.96
    assert 0.01 < phantom.vessel_mask[phantom.field_mask].mean() < 0.08
    column, row = map(round, phantom.fovea)
    assert not phantom.vessel_mask[row - 10 : row + 10, column - 10 : column + 10].any()


def test_each_view_looks_where_it_is_aimed():
    views = {aim: shot(Eye(Laterality.RIGHT), aim) for aim in Aim}
    assert views[Aim.TEMPORAL].disc is None
    assert views[Aim.TEMPORAL].fovea[0] > 450
    assert views[Aim.NASAL].disc[0] < 220
    assert views[Aim.SUPERIOR].disc[1] > 360
    assert views[Aim.INFERIOR].disc[1] < 120
    for phantom in views.values():
        assert not phantom.ridge_mask.any()
        assert not phantom.scar_mask.any()
        view = find_view(phantom.rgb)
        assert view.field.sum() * view.scale**2 == pytest.approx(phantom.field_mask.sum(), rel=0.06)


@pytest.mark.parametrize("seed", range(2))
def test_the_ridge_is_pale_and_widens_with_its_stage(seed):
    phantoms = [shot(Eye(seed=seed, stage=stage), Aim.TEMPORAL) for stage in (Stage.ONE, Stage.TWO, Stage.THREE)]
    one, two, three = (phantom.ridge_mask.sum() for phantom in phantoms)
    assert 0 < 1.5 * one < two < three / 1.5
    for phantom in phantoms:
        assert green_contrast(phantom, phantom.ridge_mask) > 1.01


@pytest.mark.parametrize("distance", [6.5, 9])
def test_the_ridge_lies_at_the_distance_asked_and_the_vessels_stop_there(distance):
    phantom = shot(Eye(Laterality.LEFT, stage=Stage.ONE, ridge_distance=distance))
    rows, columns = np.nonzero(phantom.ridge_mask)
    nearest = np.hypot(columns - phantom.disc[0], rows - phantom.disc[1]).min() / phantom.pixels_per_mm
    assert nearest == pytest.approx(distance, abs=0.3)
    assert not any(phantom.vessel_mask[row, column + 6 :].any() for row, column in zip(rows, columns, strict=True))


@pytest.mark.parametrize(("distance", "zone"), [(8.7, Zone.ONE), (8.9, Zone.POSTERIOR_TWO), (11.2, Zone.TWO)])
def test_the_zone_follows_from_the_distance(distance, zone):
    assert Eye(stage=Stage.TWO, ridge_distance=distance).zone is zone
    assert Eye(ridge_distance=distance).zone is None


def test_tortuosity_lengthens_the_vessels_and_calibre_widens_them():
    eye = Eye(seed=5)
    lengths = [np.abs(np.diff(grow_vessels(replace(eye, tortuosity=t))[0].segments)).sum() for t in (1, 2, 4)]
    assert lengths == sorted(lengths)
    assert lengths[2] > 1.05 * lengths[0]
    assert grow_vessels(replace(eye, calibre=1.5))[1].widths == pytest.approx(1.5 * grow_vessels(eye)[1].widths)
    assert shot(replace(eye, calibre=1.5)).vessel_mask.sum() > 1.4 * shot(eye).vessel_mask.sum()


def test_laser_scars_cover_only_avascular_retina():
    phantom = shot(Eye(laser_scars=True, ridge_distance=10), Aim.TEMPORAL)
    assert phantom.scar_mask[phantom.field_mask].mean() > 0.1
    assert green_contrast(phantom, phantom.scar_mask) > 1.03
    assert not (phantom.scar_mask & phantom.vessel_mask).any()


def saturation(phantom, mask):
    return cv2.cvtColor(phantom.rgb, cv2.COLOR_RGB2HSV)[mask, 1].mean()


def test_a_partial_detachment_is_grey_and_spares_the_fovea_and_a_total_one_fills_the_field():
    partial, total = (shot(Eye(stage=stage, ridge_distance=9)) for stage in (Stage.FOUR, Stage.FIVE))
    attached = partial.field_mask & ~partial.detachment_mask
    assert 0.1 < partial.detachment_mask[partial.field_mask].mean() < 0.5
    assert attached[round(partial.fovea[1]), round(partial.fovea[0])]
    assert saturation(partial, partial.detachment_mask) < 0.7 * saturation(partial, attached)
    assert np.array_equal(total.detachment_mask, total.field_mask)
    assert saturation(total, total.field_mask) < 0.7 * saturation(partial, attached)
    assert total.fovea is None
    assert (total.disc is None) == (not total.disc_mask.any())


def test_aggressive_rop_is_red_and_flat_with_severe_plus():
    phantom = shot(Eye(aggressive=True, ridge_distance=7))
    assert green_contrast(phantom, phantom.aggressive_mask) < 0.97
    assert not phantom.ridge_mask.any()
    assert phantom.vessel_mask.sum() > 1.5 * shot(Eye(stage=Stage.ONE, ridge_distance=7)).vessel_mask.sum()


def test_the_labelled_set_holds_every_kind_with_boxes_to_match(tmp_path):
    rows = phantom_rows(tmp_path, range(8))
    assert [row.labels.stage for row in rows[:6]] == list(Stage)
    assert {row.labels.plus for row in rows} >= set(Plus)
    for row in rows[:7]:
        assert tuple(row.boxes) == PUBLISHED_CLASSES
        assert [name for name in row.boxes if "stage" in name and row.boxes[name]] == (
            [f"stage-{row.labels.stage.value}"] if row.labels.stage else []
        )
        assert bool(row.boxes["plus"]) == (row.labels.plus is Plus.PLUS)
        assert row.boxes["disc"] or row.labels.plus is None
    assert (rows[6].labels.aggressive, rows[6].labels.severity) == (True, Severity.URGENT)
    assert (rows[7].labels.gradable, rows[7].labels.laser, rows[7].boxes) == (False, None, {})
    written = rows[0].image.stat().st_mtime_ns
    assert phantom_rows(tmp_path, range(8)) == rows
    assert rows[0].image.stat().st_mtime_ns == written


def test_a_lasered_phantom_has_no_stage():
    _, labels, boxes = labelled_phantom(7, laser=True, plus=Plus.PLUS)
    assert (labels.laser, labels.plus, labels.stage, labels.rop, labels.severity) == (True, Plus.PLUS, None, None, None)
    assert {name for name in boxes if boxes[name]} == {"laser", "plus", "disc", "fovea"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"stage": Stage.TWO, "aggressive": True}, "stage"),
        ({"ridge_distance": 2}, "ridge_distance"),
        ({"calibre": 0}, "calibre"),
    ],
)
def test_what_cannot_be_drawn_is_refused(values, named):
    with pytest.raises(ValueError, match=named):
        Eye(**values)
