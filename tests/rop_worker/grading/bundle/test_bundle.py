import json
import shutil

import pytest

from rop_worker.grading.bundle.fetch import backbone_path, fetch_backbone
from rop_worker.grading.bundle.folder import CARD, SHIPPED, WEIGHTS, read_card
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.device import choose_device
from rop_worker.text.errors import UserError


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "bundle")


def edit_card(bundle, **fields):
    (bundle / CARD).write_text(json.dumps(json.loads((bundle / CARD).read_text()) | fields))


def test_the_shipped_bundle_is_small_and_says_what_it_is():
    card = read_card(None)
    assert (SHIPPED / WEIGHTS).stat().st_size < 20e6
    assert card.assesses["stage"] == "expert-labelled"
    assert len(card.data["fingerprints"]) == len(card.data["sha256"]) == 427
    points = card.thresholds.normal_below
    assert points["sensitive"] < points["balanced"] < points["specific"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / WEIGHTS).write_bytes(b"x"), "does not match the checksum"),
        (lambda folder: (folder / WEIGHTS).unlink(), "No such file"),
        (lambda folder: (folder / CARD).write_text("{"), "not JSON"),
        (lambda folder: (folder / CARD).write_text("[]"), "damaged"),
        (lambda folder: edit_card(folder, thresholds={}), "thresholds.outputs"),
        (lambda folder: edit_card(folder, format_version=1), "not a card of format 1"),
        (lambda folder: edit_card(folder, network={"depth": 2, "frozen": 1}), "does not fit the network"),
        (lambda folder: edit_card(folder, format_version=99), "needs a newer rop-worker"),
    ],
)
def test_a_damaged_bundle_is_refused_with_its_cause(bundle, damage, cause):
    damage(bundle)
    with pytest.raises(UserError, match=cause):
        Grader.load(bundle)


def test_without_the_backbone_nothing_is_graded_until_it_is_fetched_from_a_folder(tmp_path, monkeypatch):
    pin = read_card(None).backbone
    cached = backbone_path(pin, None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(UserError, match="rop model fetch"):
        Grader.load()

    (tmp_path / "model.safetensors").write_bytes(b"another model")
    with pytest.raises(UserError, match="checksum"):
        fetch_backbone(source=tmp_path)

    fetched = fetch_backbone(source=cached.parent)
    assert backbone_path(pin, None) == fetched != cached
    fetched.write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        Grader.load()


def test_an_absent_gpu_is_an_error():
    with pytest.raises(UserError, match="no such CUDA device"):
        choose_device("cuda:99")
