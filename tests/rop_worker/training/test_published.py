"""The classifier and the detector, tiny and from local weights. Their real runs are in the model card."""

from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageOps
from rich.progress import Progress
from safetensors.torch import save_file
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from rop_clinical import Basis, Box, Severity
from rop_worker.datasets.manifest import write_manifest
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.bundle.card import DetectorCard
from rop_worker.grading.grader import Grader
from rop_worker.grading.networks.detector import OWN_LAYERS, RIDGE, detector_of
from rop_worker.grading.networks.loading import own_weights
from rop_worker.text.errors import UserError
from rop_worker.training import run
from rop_worker.training.photos import Photo, read_photos
from rop_worker.training.published.detector import DetectorLearner
from rop_worker.training.published.pretrained import start_from
from rop_worker.training.recipe import read_recipe

SPOT = (30, 50, 70, 80)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Mottled red circles. Every other one has a white patch, which is its disease."""
    folder = tmp_path_factory.mktemp("circles")
    made = []
    for at in range(18):
        mottle = cv2.resize(np.random.default_rng(at).integers(0, 40, (24, 24, 3), np.uint8), (128, 128))
        rgb = cv2.circle(np.zeros((128, 128, 3), np.uint8), (64, 64), 62, (1, 1, 1), -1) * (
            mottle + np.uint8([150, 70, 30])
        )
        ill = at % 2 == 1
        if ill:
            left, top, right, bottom = SPOT
            rgb[top:bottom, left:right] = 235
        Image.fromarray(rgb).save(folder / f"{at}.png")
        boxes = {"ridge": (SPOT,)} if ill else {"ridge": ()}
        made.append(ManifestRow(folder / f"{at}.png", str(at), fold=at % 3, labels=Labels(rop=ill), boxes=boxes))
    return made


def recipe(name, folder, **settings):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), folder / "start.safetensors")
    tiny = {"architecture": "test_resnet", "weights": str(folder / "start.safetensors"), "size": 64, "batch_size": 3}
    few = {"min_labels": 2, "min_patients": 2, "test_folds": 1, "epochs": 1}
    return read_recipe(name).model_copy(update=tiny | few | settings)


def train(folder, rows, chosen, out="bundle", base=None):
    write_manifest(folder / "manifest.csv", rows)
    with patch("rop_worker.training.photos.find_same_eye", return_value=[]):  # It is slow, and has its own test.
        return run.train(
            run.TrainingRequest([folder], folder / out, folder / "work", base=base), chosen, Progress(disable=True)
        )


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
    chosen = recipe("classifier-short", tmp_path)
    extra = ManifestRow(tmp_path / "extra.jpg", "extra", fold=1)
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


def test_training_moves_one_eye_into_one_fold_and_leaves_out_an_eye_that_is_held_out(rows, data_dir, capsys):
    images = data_dir / "hvdropdb/images"
    real = [
        ManifestRow(images / "retcam_035.jpg", "first", fold=0),
        ManifestRow(images / "retcam_036.jpg", "second", fold=1),
        ManifestRow(images / "neo_070.jpg", "third", fold=2),
        ManifestRow(images / "neo_099.jpg", "fourth", held_out=True),
    ]
    photos = read_photos([*real, *rows[:3]], Progress(disable=True))
    folds = {photo.row.patient: photo.row.fold for photo in photos}
    assert folds == {"first": 0, "second": 0, "0": 0, "1": 1, "2": 2}
    assert "moved to the fold of that eye: 1. Left out, because that eye is held out: 1." in capsys.readouterr().out
    with pytest.raises(UserError, match="under 3 folds"):
        read_photos([*real[:2], rows[2]], Progress(disable=True))


def detector_learner(folder, **settings):
    return DetectorLearner(recipe("detector-short", folder, **settings), folder, torch.device("cpu"))


def boxed(learner, rows, labels):
    """One example for each label, with a box of that class around the patch. None is a healthy eye."""
    photos = []
    for at, label in enumerate(labels):
        row = replace(rows[2 * at + 1], boxes={label: (SPOT,)}) if label else rows[2 * at]
        photos.append(Photo(row, row.patient, 0))
    return learner.examples(photos)


def test_a_ridge_keeps_its_whole_score_whatever_its_stage(tmp_path, rows):
    learner = detector_learner(tmp_path)
    training = boxed(learner, rows, ["stage-1", "stage-2", "stage-3", "stage-3", None])
    network = learner.build_network(training).eval()
    with torch.no_grad():
        network.roi_heads.box_predictor.cls_score.bias[RIDGE] = 20
        network.stage_head[-1].weight.zero_()
        network.stage_head[-1].bias.copy_(torch.tensor([0.4, 0.2, 0.4]).log())
    best = learner.observe(network, training[0].photos[0])[0]
    assert (best.label, best.probability) == ("stage-2", 1)


@pytest.mark.parametrize(
    ("labels", "named"),
    [
        (["stage-1", "stage-2", "stage-3", "stage-3"], ["stage-1", "stage-2", "stage-3"]),
        (["stage-2", "stage-2", "stage-3", "ridge"], ["ridge"]),
        (["stage-3", "stage-3", "ridge", "ridge"], ["ridge"]),
    ],
)
def test_the_stages_share_a_threshold_that_may_be_low_and_are_named_only_if_told_apart(tmp_path, rows, labels, named):
    learner = detector_learner(tmp_path)
    examples = boxed(learner, rows, [*labels, None])
    observed = {example.photos[0]: [Box(named[-1], 0.22, (0, 0), (9, 9))] for example in examples}
    observed[examples[-1].photos[0]] = [Box(named[0], 0.12, (0, 0), (9, 9))]
    assert learner.calibrate(examples, examples, observed).cuts == dict.fromkeys(named, 0.15)


@pytest.mark.parametrize(("label", "teaches_a_stage"), [("stage-3", True), ("ridge", False), (None, False)])
def test_only_a_staged_box_teaches_a_stage_and_the_early_layers_learn_nothing(tmp_path, rows, label, teaches_a_stage):
    learner = detector_learner(tmp_path)
    examples = boxed(learner, rows, [label])
    network = learner.build_network(examples).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = learner.loss(network, [learner.load(examples[0], None)])
    loss.backward()
    assert loss.isfinite()
    assert bool(network.stage_head[-1].bias.grad[2] < 0) is teaches_a_stage
    assert network.backbone.body.layer2[0].conv1.weight.grad is None
    assert network.backbone.body.layer3[0].conv1.weight.grad is not None
    assert own_weights(network).keys() == network.state_dict().keys()  # The bundle holds the early layers too.


@pytest.mark.parametrize("prefix", ["model.backbone.conv_encoder.model", "backbone.body"])
def test_the_backbone_is_taken_from_a_whole_detector_at_its_revision(tmp_path, monkeypatch, prefix):
    theirs = timm.create_model("test_resnet")
    save_file({f"{prefix}.{name}": weight for name, weight in theirs.state_dict().items()}, tmp_path / "whole")
    hub = {("some/detector", "1d5f"): tmp_path / "whole"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, _, revision: hub[name, revision])
    ours = detector_learner(tmp_path, weights="some/detector@1d5f").build_network([])
    assert ours.backbone.body.layer4[0].conv1.weight.equal(theirs.layer4[0].conv1.weight)


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_torchvisions_coco_weights_fit_the_detector_and_a_card_of_the_last_release_keeps_its_network():
    card = DetectorCard(architecture="resnet50", size=512, light=False, basis=Basis.EXPERT_LABELLED, cuts={})
    with torch.device("meta"):
        theirs = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=11)
        released = detector_of(card)
        ours = detector_of(card.model_copy(update={"layout": 2}))
    start_from(released, theirs.state_dict())
    start_from(ours, theirs.state_dict(), fresh=OWN_LAYERS)
    with pytest.raises(UserError, match="do not fit"):
        start_from(ours, theirs.state_dict())
