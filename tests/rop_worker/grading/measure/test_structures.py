import numpy as np
import pytest

from rop_worker.grading.measure.structures import find_structures
from rop_worker.grading.preprocess.view import View

VIEW = View(None, np.ones((512, 512), bool), (0, 0), 1)


@pytest.fixture
def maps():
    return np.full((4, 256, 256), -5, np.float32)


def test_a_speck_far_from_the_ridge_is_not_ridge_but_a_second_stretch_is(maps):
    maps[0, 25:125, 200:206] = maps[0, 150:200, 200:206] = maps[0, 125:132, 50:56] = 5
    ridge = find_structures(VIEW, maps).ridge
    assert (ridge[100, 405], ridge[350, 405], ridge[255, 105]) == (True, True, False)


def test_there_is_one_disc_and_one_fovea_at_most(maps):
    nothing = find_structures(VIEW, maps)
    assert (nothing.disc_circle, nothing.fovea) == (None, None)
    maps[2:, 50:70, 100:120], maps[2:, 150:160, 150:160] = 5, 4
    found = find_structures(VIEW, maps)
    assert found.disc_circle.centre == found.fovea == (219.5, 119.5)
