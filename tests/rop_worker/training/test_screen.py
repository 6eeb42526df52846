"""The grading network's training, on a few real photographs. Its real run is in the model card."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from rich.progress import Progress
from safetensors.torch import load_file

from rop_worker.datasets.manifest import read_manifest, write_manifest
from rop_worker.datasets.similarity.identity import identify
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.with_torch import TorchNetworks
from rop_worker.grading.networks.loading import load_network
from rop_worker.text.errors import UserError
from rop_worker.training import run
from rop_worker.training.grading_network.learner import GraderLearner
from rop_worker.training.photos import Photo
from rop_worker.training.recipe import read_recipe

FEW = {"epochs": 1, "batch_size": 2, "copies": 0, "min_labels": 1, "min_patients": 1, "test_folds": 1, "refit": False}


def shipped():
    return load_network(read_card(None), None, load_file(SHIPPED / WEIGHTS))


@pytest.fixture(scope="module")
def rows(data_dir):
    """From each of three folds: two normal views of the disc, one with its vessels drawn, and a ridge of each stage."""
    taken = Counter()
    rows = []
    for row in read_manifest(data_dir / "hvdropdb"):
        if row.camera != "retcam" or row.fold < 2:
            continue
        kind = kind_of(row)
        wanted = 2 if kind == "normal" else 1
        if kind and taken[row.fold, kind] < wanted:
            taken[row.fold, kind] += 1
            rows.append(row)
    return rows


def kind_of(row):
    if "ridge" in row.masks:
        stage = Photo(row, *identify(row)).model_labels.stage
        if stage:
            return f"stage {stage}"
    if row.labels.rop is False and "disc" in row.masks:
        return "normal"
    return "vessels" if "vessels" in row.masks else None


@pytest.fixture
def job(tmp_path, data_dir):
    (tmp_path / "adults").mkdir()
    for path in sorted((data_dir / "adult" / "images").iterdir())[::34]:
        (tmp_path / "adults" / path.name).symlink_to(path)
    return run.TrainingRequest(
        [tmp_path], tmp_path / "bundle", tmp_path / "work", device="cpu", adults=tmp_path / "adults"
    )


def train(job, rows, recipe):
    write_manifest(job.manifests[0] / "manifest.csv", rows)
    return run.train(job, read_recipe(recipe).model_copy(update=FEW), Progress(disable=True))


def test_a_manifest_without_normals_is_refused_before_any_work(job, rows):
    with pytest.raises(UserError, match="too few labels of rop"):
        train(job, [row for row in rows if row.labels.rop], "screen")
    assert not (job.work / "screen").exists()


def test_the_same_seed_gives_the_same_bundle_and_it_grades(job, rows, monkeypatch, data_dir):
    """The shipped network stands in for the pretrained weights, which need thousands of steps."""
    monkeypatch.setattr(GraderLearner, "_starting_network", lambda _: shipped())
    card = train(job, rows, "screen")
    again = train(replace(job, out=job.out / "again", work=job.work / "again"), rows, "screen")

    assert again == card
    assert card.weights_sha256 != read_card(None).weights_sha256
    assert card.assesses["stage"] == "model-labelled"
    assert card.figures["screen"]["photographs"] == sum(row.fold == 2 for row in rows)
    by_torch = TorchNetworks(read_card(job.out), job.out, torch.device("cpu"))  # test_whole_path exports a graph.
    assert Grader(by_torch).version == card.version

    (fold,) = job.work.glob("screen/fold-2-*/bundle")
    further = GraderLearner(read_recipe("default"), job.work, torch.device("cpu"), fold, [])
    testable = further.testable([Photo(row, *identify(row)) for row in rows])
    assert {photo.row.fold for photo in testable} == {2, 4}  # It was tested on one, and calibrated on the other.


def test_photographs_that_the_base_trained_on_give_no_figures_or_thresholds(job, rows):
    card = train(job, rows, "default")
    assert "had trained on every one" in card.figures["experts"]["none"]
    assert card.thresholds == read_card(None).thresholds
    assert not list(job.work.glob("experts/fold-*"))
