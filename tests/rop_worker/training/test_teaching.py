"""What altered and painted views teach the grading network, and what they must not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from rop_clinical import Stage
from rop_worker.datasets.manifest import read_manifest
from rop_worker.datasets.rows import Labels
from rop_worker.datasets.similarity.identity import identify
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.networks.loading import load_network
from rop_worker.grading.results import GUARD_OUTPUTS, MAPS, OUTPUTS
from rop_worker.text.errors import UserError
from rop_worker.training import files
from rop_worker.training.grading_network import targets
from rop_worker.training.grading_network.guards import check_guards
from rop_worker.training.grading_network.items import Painter
from rop_worker.training.grading_network.learner import GraderLearner
from rop_worker.training.grading_network.losses import augmented, batch_of, grading_loss, with_teacher_targets
from rop_worker.training.grading_network.targets import Target
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import Augmentation, Painting, read_recipe

CPU = torch.device("cpu")
NAMES = {"healthy": "retcam_003", "ridged": "retcam_025"}
ALWAYS_CROPPED = Augmentation(cut=1)


def shipped():
    return load_network(read_card(None), None, load_file(SHIPPED / WEIGHTS))


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    return GraderLearner(read_recipe("screen"), tmp_path_factory.mktemp("work"), CPU, None, [])


@pytest.fixture(scope="module")
def photos(data_dir):
    rows = {row.image.stem: row for row in read_manifest(data_dir / "hvdropdb")}
    return {kind: Photo(rows[name], *identify(rows[name])) for kind, name in NAMES.items()}


@pytest.fixture(scope="module")
def item(learner, photos):
    def item(kind, labels=None):
        photo = photos[kind]
        (loaded,) = learner.load(targets.example([photo], targets.targets_of(labels or photo.labels)), None)
        return loaded

    return item


@pytest.fixture(scope="module")
def painter(learner, photos):
    return Painter(Painting(), list(photos.values()), learner.prepare)


def test_cut_views_keep_a_yes_without_an_outline_as_often_as_a_no(item):
    outputs = ("rop", "plus", "aggressive", "laser")
    weights = []
    for answer in (0, 1):
        labelled = replace(item("healthy"), targets=dict.fromkeys(outputs, Target(answer)))
        torch.manual_seed(0)
        weights.append(augmented(batch_of([labelled] * 6, CPU), ALWAYS_CROPPED).weights)
    assert torch.equal(*weights)
    assert weights[1][:, OUTPUTS.index("plus")].sum() >= 4


def test_a_view_whose_ridge_was_cut_away_teaches_neither_rop_nor_any_stage(item):
    at_the_rim = cv2.circle(np.zeros((512, 512), np.uint8), (20, 256), 6, 255, cv2.FILLED)
    ridged = item("ridged", Labels(rop=True, stage=Stage.TWO))
    ridged = replace(ridged, maps={**ridged.maps, "ridge": at_the_rim})
    torch.manual_seed(0)
    batch = augmented(batch_of([ridged] * 6, CPU), ALWAYS_CROPPED)
    is_gone = batch.views.maps[:, MAPS.index("ridge")].sum((1, 2)) == 0
    assert is_gone.any()
    assert not batch.weights[is_gone][:, [OUTPUTS.index(name) for name in ("rop", "stage-2", "stage-3")]].any()


@pytest.mark.parametrize("stage", [Stage.ONE, Stage.TWO, Stage.THREE])
def test_red_paint_goes_on_every_stage_and_changes_none(item, painter, stage):
    plain = item("ridged", Labels(rop=True, stage=stage))
    painted = painter.paint("red_ridge", plain, np.random.default_rng(0))
    assert (painted.rgb != plain.rgb).any()
    assert painted.targets == plain.targets


@pytest.mark.parametrize("answer", [0, 1])
def test_painted_scars_keep_a_yes_without_an_outline_as_they_do_a_no(item, painter, answer):
    labelled = replace(item("healthy"), targets={"rop": Target(answer), "plus": Target(answer)})
    painted = painter.paint("scars", labelled, np.random.default_rng(0))
    assert painted.targets == labelled.targets | {"scars": Target(1)}


def test_what_cannot_be_read_is_not_taught_as_healthy(item, painter):
    spoiled = [painter.paint("spoiled", item(kind), np.random.default_rng(0)) for kind in NAMES]
    for unreadable in (item("healthy", Labels(gradable=False)), *spoiled):
        assert unreadable.targets.keys() - {"poor", *GUARD_OUTPUTS} == {"rop"}
        assert read_card(None).thresholds.normal_below["balanced"] < unreadable.targets["rop"].answer < 0.5


def test_a_moved_ridge_is_rop_of_no_stage_and_moved_healthy_retina_stays_healthy(item, painter):
    healthy = item("healthy")
    moved, sham = (painter.paint(kind, healthy, np.random.default_rng(0)) for kind in ("moved_ridge", "sham_ridge"))
    assert moved.shows("rop") and "stage-3" not in moved.targets
    assert (moved.rgb.astype(int) - healthy.rgb)[moved.maps["ridge"] > 127].mean() > 1
    assert (sham.rgb != healthy.rgb).any()
    assert sham.is_healthy and not sham.maps["ridge"].any()


def test_a_faded_ridge_is_still_rop_but_teaches_no_stage(item, painter):
    plain = item("ridged", Labels(rop=True, stage=Stage.THREE))
    faded = painter.paint("faded_ridge", plain, np.random.default_rng(0))
    assert faded.rgb[plain.maps["ridge"] > 127].mean() < plain.rgb[plain.maps["ridge"] > 127].mean()
    assert faded.shows("rop") and "stage-3" not in faded.targets


def test_early_stopping_sees_the_same_photographs_every_time(learner, photos):
    network = shipped()
    validation = targets.examples_of([photos["ridged"]])
    with torch.no_grad():
        assert learner.error(network, validation) == learner.error(network, validation)


@pytest.mark.parametrize(
    ("kept", "asks_teacher", "outputs", "maps"),
    [
        (["stage-3", "fovea"], False, {"laser", "stage-3"}, {"disc", "fovea"}),
        ([], True, {"laser", *GUARD_OUTPUTS}, {"disc"}),
    ],
)
def test_an_output_or_a_map_without_a_target_learns_only_from_the_base(item, kept, asks_teacher, outputs, maps):
    network = shipped()
    base = shipped().requires_grad_(False)
    base.head.bias += 5
    base.unet.head.bias += 1
    labelled = replace(
        item("healthy"), targets={"laser": Target(0)}, map_weights={"disc": 1}, asks_teacher=asks_teacher
    )
    grading_loss(network, with_teacher_targets(base, batch_of([labelled], CPU), kept), 1).backward()
    assert set(np.array(OUTPUTS)[network.head.bias.grad != 0]) == outputs
    assert set(np.array(MAPS)[network.unet.head.bias.grad != 0]) == maps


@pytest.mark.parametrize(("shift", "factor"), [(0, 1), (1, 0.55)])
def test_a_cautious_network_is_put_back_on_the_usual_scale(learner, photos, item, monkeypatch, shift, factor):
    network = shipped()
    with torch.no_grad():
        network.head.weight[0] *= factor
        network.head.bias[0] = factor * network.head.bias[0] + shift
    monkeypatch.setattr(learner, "_learnable_outputs", lambda _: {"rop"})
    learner.finish(network, targets.examples_of(list(photos.values())))
    _, logits = network(batch_of([item("healthy"), item("ridged")], CPU).pixels)
    assert logits[:, 0].tolist() == pytest.approx([-3.65, 3.65], abs=0.01)


def test_a_network_that_has_lost_a_guard_is_refused(item, painter):
    forgetful = shipped().requires_grad_(False)
    forgetful.head.bias[OUTPUTS.index("lesion")] = -50
    outputs = read_card(None).thresholds.outputs
    with pytest.raises(UserError, match="the guard against lesions"):
        check_guards(forgetful, shipped(), outputs, painter, [item("healthy")] * 4)


def test_pictures_that_the_base_only_just_notices_cost_no_bundle(item, painter):
    def answering(logit):
        network = shipped().requires_grad_(False)
        network.head.weight.zero_()
        network.head.bias.fill_(logit)
        return network

    outputs = read_card(None).thresholds.outputs
    assert check_guards(answering(-0.3), answering(0.3), outputs, painter, [item("healthy")] * 3) is None


def test_a_run_starts_afresh_after_the_code_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PACKAGE", tmp_path)
    (tmp_path / "training").mkdir()
    names = []
    for code in ("rate = 1", "rate = 1", "rate = 2"):
        (tmp_path / "training" / "loop.py").write_text(code)
        files._code_checksum.cache_clear()
        names.append(files.cache_key("the same recipe"))
    files._code_checksum.cache_clear()
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("pattern", files._CODE_BEHIND_THE_WEIGHTS)
def test_the_code_that_a_run_watches_for_changes_has_not_moved(pattern):
    assert list(files._PACKAGE.glob(pattern))
