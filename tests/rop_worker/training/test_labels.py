"""What each network takes from a label, and what it must not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rop_clinical import Laterality, Plus, Severity, Stage
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.datasets.similarity.identity import identify
from rop_worker.training.grading_network.targets import examples_of, targets_of
from rop_worker.training.photos import Photo
from rop_worker.training.published import detector_boxes
from rop_worker.training.published.classifier import allowed_severities


def boxes_of(row):
    return detector_boxes.boxes_of(Photo(row, "", None))


@pytest.mark.parametrize(
    ("labels", "left"),
    [
        (Labels(rop=False), ["normal"]),
        (Labels(rop=True), ["mild", "semi-urgent", "urgent"]),
        (Labels(rop=True, stage=Stage.TWO), ["mild", "semi-urgent"]),
        (Labels(plus=Plus.PLUS), ["semi-urgent", "urgent"]),
        (Labels(rop=False, plus=Plus.PLUS), ["semi-urgent"]),
        (Labels(rop=True, aggressive=True, severity=Severity.URGENT), ["urgent"]),
        (Labels(rop=True, laser=True), []),
        (Labels(), []),
    ],
)
def test_the_severities_that_a_label_leaves_open(labels, left):
    assert [s for s, allowed in zip(Severity, allowed_severities(labels) or (), strict=False) if allowed] == left


def test_an_output_gets_a_target_only_where_there_is_a_label():
    assert targets_of(Labels()) == {}
    assert targets_of(Labels(plus=Plus.PRE_PLUS, plus_score=6)) == {
        "pre-plus": 1,
        "plus": 0,
        "plus-score": 0.5,
        "poor": 0,
    }
    assert [targets_of(Labels(stage=Stage.TWO))[f"stage-{n}"] for n in range(2, 6)] == [1, 0, 0, 0]
    assert targets_of(Labels(stage=Stage.TWO, laser=True)) == {"laser": 1, "poor": 0}
    assert targets_of(Labels(rop=False, gradable=False)) == {"poor": 1}


def test_an_exams_label_belongs_to_its_photographs_together():
    row = ManifestRow(Path("a"), "infant", exam="1", eye=Laterality.RIGHT, exam_labels=Labels(rop=True))
    rows = [row, replace(row, eye=Laterality.LEFT), replace(row, exam="2", exam_labels=Labels(rop=False))]
    examples = examples_of([Photo(row, "", 0) for row in rows])
    assert [(len(example.photos), example.targets) for example in examples] == [(2, {"rop": 1}), (1, {"rop": 0})]


def test_masks_become_boxes_and_a_missing_mask_is_not_an_absence(tmp_path):
    mask = np.zeros((20, 30), np.uint8)
    mask[5:8, 10:22] = 255
    Image.fromarray(mask).save(tmp_path / "m.png")
    row = ManifestRow(Path("a"), "infant", labels=Labels(rop=True), masks={"ridge": tmp_path / "m.png"})

    assert boxes_of(row) == {"ridge": ((10, 5, 22, 8),)}
    assert boxes_of(replace(row, labels=Labels(stage=Stage.TWO))) == {
        "stage-2": ((10, 5, 22, 8),),
        "stage-3": (),
        "stage-4": (),
        "stage-5": (),
    }
    assert boxes_of(replace(row, masks={}, labels=Labels(rop=True, stage=Stage.TWO, laser=False))) == {}
    assert boxes_of(replace(row, labels=Labels(gradable=False)))["stage-5"] == ()
    healthy = boxes_of(replace(row, labels=Labels(rop=False), masks={}))
    assert healthy["ridge"] == healthy["stage-3"] == ()
    assert "disc" not in healthy


def test_the_projects_labels_follow_a_photograph_and_not_its_name(tmp_path, data_dir):
    images = data_dir / "hvdropdb" / "images"
    Image.open(images / "neo_002.jpg").resize((700, 700)).save(tmp_path / "renamed.png")
    Image.open(data_dir / "shenzhen/images/sz_001.jpg").save(tmp_path / "neo_002.jpg")
    renamed, namesake = (ManifestRow(tmp_path / name, "") for name in ("renamed.png", "neo_002.jpg"))
    assert Photo(renamed, *identify(renamed)).model_labels.stage == 3
    assert Photo(namesake, *identify(namesake)).model_labels.stage is None
