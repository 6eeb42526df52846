"""Each kind of picture that is not graded gets the reason that the rules rely on."""

import cv2
import numpy as np
import pytest
import torch
from skimage.data import colorwheel

from harness import alterations as alter
from rop_clinical import Refusal
from rop_worker.demo.phantom import external_view
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.inference.with_torch import TorchNetworks
from rop_worker.text.errors import UserError

EXEMPT = (Refusal.BLURRED, Refusal.DARK, Refusal.GLARE, Refusal.HAZY, Refusal.POOR, Refusal.NO_VESSELS)


@pytest.fixture
def refusal(grader):
    return lambda rgb: grader.grade(np.ascontiguousarray(rgb), "image", None).findings.refusal


def frame(rgb, size=(640, 480)):
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def square(rgb):
    return frame(rgb, (480, 480))


def with_inset(one, other):
    one = frame(one)
    one[:150, :200] = frame(other, (200, 150))
    return one


LAYOUTS = {
    "side by side": lambda a, b: np.hstack([frame(a), frame(b)]),
    "stacked": lambda a, b: np.vstack([frame(a), frame(b)]),
    "a grid": lambda a, b: np.tile(np.hstack([frame(a), frame(b)]), (2, 1, 1)),
    "touching": lambda a, b: np.hstack([square(a)[:, :-40], square(b)[:, 40:]]),
    "cropped, with no black": lambda a, b: np.hstack([frame(a)[90:390, 220:420], frame(b)[90:390, 220:420]]),
    "unequal": lambda a, b: np.hstack([frame(a), np.pad(frame(b, (200, 150)), ((100, 230), (0, 0), (0, 0)))]),
    "an inset": with_inset,
    "on white": lambda a, b: np.hstack([alter.bordered(frame(a), 255), alter.bordered(frame(b), 255)]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [("retcam_039", "retcam_061"), ("neo_001", "neo_002")])
def test_several_fields_are_never_graded_by_one(refusal, infant, layout, names):
    assert refusal(LAYOUTS[layout](*map(infant, names))) is Refusal.SEVERAL_FIELDS


@pytest.mark.parametrize("name", ["sz_166", "sz_168"])
def test_a_blue_or_purple_retina_is_graded(refusal, data_dir, name):
    assert refusal(read_photograph(data_dir / "shenzhen" / "images" / f"{name}.jpg")) is None


@pytest.mark.parametrize(
    "eye", [{}, {"pupil": (12, 10, 10)}, {"iris": (80, 110, 150), "pupil": (15, 12, 12), "radius": 70}]
)
def test_an_iris_view_is_known_by_its_pupil(refusal, eye):
    assert refusal(external_view(**eye)) is Refusal.NO_VESSELS


def test_a_white_pupil_or_a_detachment_is_no_iris_view(refusal, data_dir):
    assert refusal(external_view(pupil=(230, 225, 210))) not in EXEMPT
    for name in ("stage4", "stage5"):
        assert refusal(read_photograph(data_dir / "atlas" / f"{name}.png")) not in EXEMPT


DISGUISES = {
    "inverted": lambda rgb: 255 - rgb,
    "tiny": lambda rgb: frame(rgb, (160, 120)),
    "small in a large frame": lambda rgb: np.pad(frame(rgb, (200, 150)), ((400, 400), (500, 500), (0, 0))),
    "a speck in a large frame": lambda rgb: np.pad(frame(rgb, (8, 6)), ((900, 900), (900, 900), (0, 0))),
    "grey and blurred": lambda rgb: alter.blurred(alter.WRONG_COLOURS["greyscale"](rgb)),
    "read with the wrong width": lambda rgb: rgb.reshape(-1, 3)[: 470 * 633].reshape(470, 633, 3),
    "blank": np.zeros_like,
    "a colour wheel in its place": lambda _: colorwheel(),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_only_a_poor_view_of_a_retina_is_called_one(refusal, infant, disguise):
    assert refusal(DISGUISES[disguise](infant("retcam_025"))) not in (None, *EXEMPT)


def test_a_device_that_cannot_compute_stops_the_load(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more")

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", no_kernel)
    with pytest.raises(UserError, match=r"^the model cannot compute on cpu: CUDA error: no kernel image is available$"):
        TorchNetworks(read_card(None), None, torch.device("cpu"))


@pytest.mark.parametrize("misread", alter.WRONG_COLOURS)
def test_a_misread_retina_is_never_taken_for_the_iris_view(refusal, data_dir, misread):
    for path in sorted((data_dir / "hvdropdb" / "images").glob("retcam_0[0-5]*"))[1::3]:
        assert refusal(alter.WRONG_COLOURS[misread](read_photograph(path))) not in (None, *EXEMPT)
