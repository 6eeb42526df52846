"""The classifier and the detector, tiny and from local weights. Their real runs are in the model card."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from rich.progress import Progress
from safetensors.torch import save_file
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from rop_clinical import Basis, Severity
from rop_worker.datasets.manifest import write_manifest
from rop_worker.datasets.rows import Labels, Row
from rop_worker.errors import UserError
from rop_worker.grading.grader import Grader
from rop_worker.grading.networks.detector import Detector
from rop_worker.photographs import read_photograph
from rop_worker.training import run
from rop_worker.training.detector import DetectorLearner
from rop_worker.training.photos import Photo
from rop_worker.training.pretrained import start_from
from rop_worker.training.recipe import read_recipe

SPOT = (30, 50, 70, 80)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Mottled red circles. Every other one has a white patch, which is its disease."""
    folder, made = tmp_path_factory.mktemp("circles"), []
    for at in range(18):
        mottle = cv2.resize(np.random.default_rng(at).integers(0, 40, (24, 24, 3), np.uint8), (128, 128))
        rgb = cv2.circle(np.zeros((128, 128, 3), np.uint8), (64, 64), 62, (1, 1, 1), -1) * (
            mottle + np.uint8([150, 70, 30])
        )
        if ill := at % 2 == 1:
            rgb[SPOT[1] : SPOT[3], SPOT[0] : SPOT[2]] = 235
        Image.fromarray(rgb).save(folder / f"{at}.png")
        boxes = {"ridge": (SPOT,) * ill}
        made.append(Row(folder / f"{at}.png", str(at), fold=at % 3, labels=Labels(rop=ill), boxes=boxes))
    return made


def recipe(name, folder, **settings):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), folder / "start.safetensors")
    tiny = {"architecture": "test_resnet", "weights": str(folder / "start.safetensors"), "size": 64, "batch_size": 3}
    few = {"min_labels": 2, "min_patients": 2, "test_folds": 1, "epochs": 1}
    return read_recipe(name).model_copy(update=tiny | few | settings)


def train(folder, rows, chosen, out="bundle", base=None):
    write_manifest(folder / "manifest.csv", rows)
    return run.train(run.Job([folder], folder / out, folder / "work", base=base), chosen, Progress(disable=True))


def test_both_are_added_to_one_bundle_that_grades(tmp_path, rows, data_dir):
    first = train(tmp_path, rows, recipe("classifier-short", tmp_path, epochs=15, learning_rate=3e-3), "first")
    card = train(tmp_path, rows, recipe("detector-mobilenet", tmp_path), base=tmp_path / "first")

    assert first.figures["classifier"]["levels"]["image"]["rop"]["auc"]["value"] == 1
    assert card.classifier == first.classifier
    assert card.classifier.named == []  # "ROP" alone names no severity.
    assert list(card.detector.cuts) == ["ridge"]
    assert card.assesses["stage"] is Basis.EXPERT_LABELLED
    assert len(card.data["sha256"]) == 427 + len(rows)
    ridge = read_photograph(data_dir / "hvdropdb/images/retcam_021.jpg")
    findings = Grader.load(tmp_path / "bundle", device="cpu").grade(ridge, "", None).findings
    assert findings.predicted_severity.estimate in (None, Severity.NORMAL)
    assert findings.predicted_severity.assessed
    assert findings.shows_rop  # Whatever these two say, the grading network's finding stands.


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: [replace(row, fold=None) for row in rows], "line 2, column fold"),
        (lambda rows: [replace(row, fold=row.fold % 2) for row in rows], "at least 3 folds"),
        (lambda rows: [replace(row, patient="twin") for row in rows], "leaks"),
        (lambda rows: [replace(row, labels=Labels(rop=True)) for row in rows], "normal and diseased"),
        (lambda rows: [*rows[:-1], replace(rows[-1], boxes={"disc": ((200, 0, 300, 9),)})], "line 19, column box_disc"),
    ],
)
def test_a_bad_manifest_is_refused_before_training(tmp_path, rows, spoil, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, spoil(rows), recipe("classifier-short", tmp_path))
    assert not (tmp_path / "work/classifier").exists()


@pytest.mark.parametrize("turn", [lambda picture: picture, ImageOps.mirror, lambda picture: picture.rotate(90)])
def test_a_damaged_file_or_a_copy_in_another_fold_is_refused(tmp_path, rows, turn):
    chosen, extra = recipe("classifier-short", tmp_path), Row(tmp_path / "extra.jpg", "extra", fold=1)
    extra.image.write_bytes(b"not a picture")
    with pytest.raises(UserError, match="line 20, column image"):
        train(tmp_path, [*rows, extra], chosen)
    turn(Image.open(rows[0].image)).resize((200, 200)).save(extra.image)
    with pytest.raises(UserError, match="lines 2 and 20 show one photograph"):
        train(tmp_path, [*rows, extra], chosen)


def test_boxes_follow_their_picture_through_every_alteration(tmp_path, rows):
    learner = DetectorLearner(recipe("detector-mobilenet", tmp_path, size=128), tmp_path, torch.device("cpu"))
    (example,) = learner.examples([Photo(rows[1], "digest", 0)])
    corners = set()
    for seed in range(40):
        item = learner.load(example, np.random.default_rng(seed))
        left, top, right, bottom = item.edges[0].round().astype(int)
        blue = item.picture[..., 2]
        assert blue[top:bottom, left:right].mean() > blue.mean() + 15
        corners.add((left, top))
    assert len(corners) >= 6


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_torchvisions_coco_weights_fit_the_detector():
    with torch.device("meta"):
        theirs = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
        ours = Detector("resnet50", 512, light=False)
    start_from(ours, theirs.state_dict(), fresh="roi_heads.box_predictor")
    with pytest.raises(UserError, match="do not fit"):
        start_from(ours, theirs.state_dict())
