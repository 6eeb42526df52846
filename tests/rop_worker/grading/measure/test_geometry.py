import numpy as np
import pytest

from rop_clinical import Circle, Laterality, Zone
from rop_worker.grading.measure.geometry import Landmarks

ROWS, COLUMNS = np.mgrid[:512, :512]
FIELD = np.hypot(ROWS - 256, COLUMNS - 256) < 252
LEFT_EYE = Landmarks.checked(FIELD, Circle((60, 256), 18), (180, 256))  # The fovea is 120 from the disc.


def arc(centre, radius, half_height=50):
    ring = np.abs(np.hypot(COLUMNS - centre[0], ROWS - centre[1]) - radius) < 4
    return ring & (np.abs(ROWS - centre[1]) < half_height) & (centre[0] < COLUMNS)


@pytest.mark.parametrize(
    ("radius", "estimate", "possible"),
    [
        (180, Zone.ONE, {Zone.ONE}),
        (230, Zone.ONE, {Zone.ONE, Zone.POSTERIOR_TWO}),
        (280, Zone.POSTERIOR_TWO, set(Zone)),
        (420, Zone.TWO, {Zone.TWO, Zone.THREE}),
    ],
)
def test_zone_follows_the_distance_from_the_disc(radius, estimate, possible):
    zone = LEFT_EYE.zone(arc((60, 256), radius))
    assert (zone.estimate, zone.possible) == (estimate, possible)


def test_a_notch_gives_the_more_posterior_zone():
    assert LEFT_EYE.zone(arc((60, 256), 400, 150) | arc((60, 256), 200, 15)).estimate is Zone.ONE


def test_without_the_disc_there_is_only_a_range():
    ridge = arc((-60, 256), 550)
    from_fovea = Landmarks.checked(FIELD, None, (60, 256)).zone(ridge)
    assert (from_fovea.estimate, from_fovea.possible) == (None, {Zone.TWO, Zone.THREE})
    blind = Landmarks.checked(FIELD, None, None).zone(ridge)
    assert (blind.estimate, blind.possible) == (None, set(Zone))


def test_clock_hours_run_clockwise_as_the_examiner_sees_them():
    ridge = arc((60, 256), 300, 200)
    assert LEFT_EYE.clock_hours(ridge) == {2, 3, 4}
    assert LEFT_EYE.clock_hours(ridge & (ROWS < 150)) == {2}


def test_the_disc_is_right_of_the_fovea_in_a_right_eye():
    assert LEFT_EYE.side is Laterality.LEFT
    assert Landmarks.checked(FIELD, Circle((300, 256), 18), (180, 256)).side is Laterality.RIGHT
    assert Landmarks.checked(FIELD, Circle((256, 130), 18), (260, 256)).side is None


def test_an_impossible_fovea_is_dropped():
    assert Landmarks.checked(FIELD, Circle((256, 256), 18), (280, 256)).fovea is None
    assert Landmarks.checked(FIELD, None, (256, 256)).fovea is None  # The disc would be in view.


def test_nasal_central_and_inferior_views_do_not_show_the_temporal_side():
    assert LEFT_EYE.temporal_point == (372, 256)
    assert not Landmarks.checked(FIELD, Circle((350, 256), 18), (470, 256)).temporal_point
    assert not Landmarks.checked(FIELD, Circle((236, 256), 18), (356, 256)).temporal_point
    assert not Landmarks.checked(FIELD, None, (256, 60)).temporal_point
