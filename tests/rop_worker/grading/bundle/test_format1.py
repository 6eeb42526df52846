"""Bundles of format 1 grade as the release that wrote them did. The expected values are that release's."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rop_clinical import Basis, Plus, Sign, Stage
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.bundle.folder import CARD, WEIGHTS, read_card, sha256
from rop_worker.grading.format1.conversion import convert
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.loading import load_networks

RELEASED = Path(__file__).parent / "format1"
POINTS = {"sensitive": 0.1, "balanced": 0.3, "specific": 0.5}
LAYERS = {
    "patch.0": (384,),
    "patch.1": (128, 384),
    "whole.0": (384,),
    "whole.2": (32, 384),
    "measure.0": (16, 4),
    "decide.1": (12, 304),
}


def with_heads(folder):
    """A copy of the released bundle with label heads, whose weights are random."""
    rng, weights = np.random.default_rng(0), load_file(RELEASED / WEIGHTS)
    for name, shape in LAYERS.items():
        weights[f"experts.{name}.weight"] = rng.normal(len(shape) == 1, 0.05, shape).astype(np.float32)
        weights[f"experts.{name}.bias"] = rng.normal(0, 0.05, shape[0]).astype(np.float32)
    save_file(weights, folder / WEIGHTS)
    heads = {
        "heads": dict.fromkeys(("rop", "plus", "laser-scars", "plus-score"), "expert-labelled"),
        "outputs": {name: {"scale": 1.5, "bias": 0.2, "cut": 0.5} for name in ("rop", "pre-plus", "plus", "laser")},
        "normal_below": POINTS,
    }
    card = json.loads((RELEASED / CARD).read_text()) | {"experts": heads, "weights_sha256": sha256(folder / WEIGHTS)}
    (folder / CARD).write_text(json.dumps(card))
    return folder


HEAD_OUTPUTS = ("rop", *(f"stage-{stage}" for stage in range(1, 6)), "pre-plus", "plus")


class WithCertainHeads:
    """The released bundle's networks, with label heads that answer yes to the `positive` outputs and no to the rest."""

    def __init__(self, networks, basis, positive, **vascular):
        heads = {
            "heads": dict.fromkeys(("stage", "plus", "plus-score"), basis) | {"rop": "model-labelled"},
            "outputs": {name: {"scale": 1, "bias": 6 if name in positive else -6, "cut": 0.5} for name in HEAD_OUTPUTS},
            "normal_below": POINTS,
        }
        card = json.loads((RELEASED / CARD).read_text()) | {"experts": heads}
        card["thresholds"]["vascular"] |= vascular
        self.card = Card.model_validate(convert(card))
        self.heads = dict(networks.heads)
        for name, shape in LAYERS.items():
            self.heads[f"experts.{name}.weight"] = np.zeros(shape, np.float32)
            self.heads[f"experts.{name}.bias"] = np.zeros(shape[0], np.float32)
        self.run = networks.run


class Remembering:
    """The released bundle's networks, which compute each view once."""

    def __init__(self):
        self._networks = load_networks(RELEASED, "cpu")
        self._known = {}
        self.card = self._networks.card
        self.heads = self._networks.heads

    def run(self, name, pixels):
        key = pixels.tobytes()
        if key not in self._known:
            self._known[key] = self._networks.run(name, pixels)
        return self._known[key]


@pytest.fixture(scope="module")
def released():
    return Remembering()


@pytest.fixture
def graded_with(released, infant):
    def grade(photograph, *positive, basis="model-labelled", **vascular):
        networks = WithCertainHeads(released, basis, positive, **vascular)
        return Grader(networks).grade(infant(photograph), "", None).findings

    return grade


def test_a_head_for_rop_that_learnt_from_model_labels_flags_a_view(graded_with):
    found = graded_with("retcam_003", "rop")
    assert (found.looks_normal, found.stage.estimate) == (False, None)
    assert found.rop_probability > 0.99


@pytest.mark.parametrize(
    ("basis", "stage"),
    [("model-labelled", Stage.FOUR), ("expert-labelled", Stage.ONE), ("expert-labelled", Stage.THREE)],
)
def test_a_head_for_stage_names_one_where_the_screen_sees_none(graded_with, basis, stage):
    found = graded_with("retcam_003", *HEAD_OUTPUTS[1 : stage + 1], basis=basis)
    assert (found.looks_normal, found.stage.estimate) == (False, stage)


def test_a_head_for_plus_that_learnt_from_model_labels_raises_plus(graded_with):
    found = graded_with("retcam_003", "pre-plus", "plus")
    assert (found.plus.estimate, found.plus.basis, found.plus_score) == (Plus.PLUS, Basis.MODEL_LABELLED, 5)


@pytest.mark.parametrize(("plus_percentile", "plus"), [(0.002, Plus.PRE_PLUS), (99.99, Plus.NORMAL)])
def test_an_experts_head_for_plus_overrules_the_measure_unless_that_is_plus(graded_with, plus_percentile, plus):
    cut_offs = {"pre_plus_percentile": 0.001, "plus_percentile": plus_percentile}
    assert graded_with("retcam_003", basis="expert-labelled", **cut_offs).plus.estimate is plus


def test_heads_that_learnt_from_model_labels_lower_nothing(graded_with, released, infant):
    for photograph in ("retcam_003", "retcam_025"):
        alone = Grader(released).grade(infant(photograph), "", None).findings
        assert replace(graded_with(photograph), plus_probability=None, plus_score=None) == alone


def test_the_released_bundle_keeps_its_version_and_its_grades(released, infant):
    grader = Grader(released)
    normal, ridge = (grader.grade(infant(name), "", None).findings for name in ("retcam_003", "retcam_025"))
    assert grader.version == "hvdropdb-9184a184"
    assert (normal.looks_normal, normal.implied_laterality) == (True, "L")
    assert (ridge.stage.estimate, ridge.stage.basis) == (Stage.THREE, Basis.MODEL_LABELLED)
    assert (normal.rop_probability, ridge.rop_probability) == pytest.approx((0.0319, 0.9977), abs=0.01)


def test_its_label_heads_still_give_their_findings(tmp_path, infant):
    found = Grader.load(with_heads(tmp_path), device="cpu").grade(infant("retcam_003"), "", None).findings
    probabilities = found.rop_probability, found.laser_probability, found.plus_score
    assert probabilities == pytest.approx((0.981, 0.374, 8.7), abs=0.01, rel=0.02)
    assert (found.laser.estimate, found.plus.basis) == (Sign.ABSENT, Basis.EXPERT_LABELLED)


def test_a_sites_point_still_decides_and_a_converted_card_reads_back(tmp_path, infant):
    bundle = shutil.copytree(RELEASED, tmp_path / "bundle")
    point = {"normal_below": 0.001, "wanted_sensitivity": 0.99, "level": "image", "positives": 99, "negatives": 9}
    (bundle / CARD).write_text(json.dumps(json.loads((bundle / CARD).read_text()) | {"site_point": point}))
    card = read_card(bundle)
    (bundle / CARD).write_text(card.model_dump_json())
    assert read_card(bundle) == card
    assert not Grader.load(bundle, device="cpu").grade(infant("retcam_003"), "", None).findings.looks_normal
