import cv2
import numpy as np
import pytest

from rop_worker.grading.measure.second_look import predict
from rop_worker.grading.preprocess.view import SIZE, View
from rop_worker.grading.results import MAPS, OUTPUTS

PICTURE = cv2.circle(np.zeros((SIZE, SIZE, 3), np.uint8), (100, 150), 20, (255, 255, 255), cv2.FILLED)


def looked_at(rgb, **logits):
    """By a network that draws what is white as the disc, and adds 0.4 to each logit if that lies on the left."""
    looks = []

    def run(pixels):
        looks.append(pixels)
        maps = np.full((len(MAPS), SIZE // 2, SIZE // 2), -9, np.float32)
        maps[MAPS.index("disc")][pixels[::2, ::2, 0] > 0] = 9
        bias = 0.4 if pixels[:, : SIZE // 2, 0].any() else 0
        return maps, np.array([logits.get(name.replace("-", "_"), -8) + bias for name in OUTPUTS])

    return predict(View(rgb, np.ones((SIZE, SIZE), bool), (0, 0), 1), run), len(looks)


@pytest.mark.parametrize(
    ("logits", "looks"),
    [({}, 1), ({"rop": 4}, 1), ({"stage_2": 0}, 1), ({"rop": -1}, 4), ({"rop": 4, "stage_3": 0}, 4)],
)
def test_only_a_borderline_view_is_looked_at_again(logits, looks):
    assert looked_at(PICTURE, **logits)[1] == looks


def test_a_borderline_view_and_its_mirror_image_get_one_answer_and_keep_their_own_maps():
    (plain, _), (mirrored, _) = (looked_at(rgb, rop=-1) for rgb in (PICTURE, PICTURE[:, ::-1]))
    assert plain.logits["rop"] == pytest.approx(-0.8) == mirrored.logits["rop"]
    assert plain.structures.disc_circle.centre == pytest.approx((100, 150), abs=1)
    assert mirrored.structures.disc_circle.centre == pytest.approx((411, 150), abs=1)
