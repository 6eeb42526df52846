import tracemalloc

import cv2
import numpy as np
import pytest

from rop_worker.grading.preprocess.view import SIZE, View, disk, inset


@pytest.mark.parametrize("seed", range(12))
def test_an_inset_is_the_erosion_of_any_convex_field(seed):
    rng = np.random.default_rng(seed)
    field = np.zeros((SIZE, SIZE), np.uint8)
    cv2.fillConvexPoly(field, cv2.convexHull(rng.integers(-100, SIZE + 100, (3 + seed, 2), np.int32)), 1)
    radius = int(rng.integers(0, 30))
    assert np.array_equal(inset(field > 0, radius), cv2.erode(field, disk(radius), borderValue=0))


def test_a_huge_field_is_cut_as_any_other_without_holding_its_square():
    frame = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 150, 3), np.uint8), (3000, 600))
    square = np.pad(frame, ((1200, 1200), (0, 0), (0, 0)))
    tracemalloc.start()
    cut = View(None, None, (0, -1200), 3000 / SIZE).crop(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cv2.absdiff(cut, cv2.resize(square, (SIZE, SIZE), interpolation=cv2.INTER_AREA)).max() <= 1
    assert peak < square.nbytes / 2
