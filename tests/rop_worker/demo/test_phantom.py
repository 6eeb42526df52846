from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from rop_clinical import Laterality, Stage, Zone
from rop_worker.demo.phantom import Aim, Eye, photograph
from rop_worker.demo.phantom.vessels import grow_vessels
from rop_worker.grading.view import disk, find_view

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


@pytest.mark.parametrize(
    ("values", "named"),
    [({"stage": Stage.FOUR}, "stage"), ({"ridge_distance": 2}, "ridge_distance"), ({"calibre": 0}, "calibre")],
)
def test_what_cannot_be_drawn_is_refused(values, named):
    with pytest.raises(ValueError, match=named):
        Eye(**values)
