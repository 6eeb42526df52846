"""Adding a network to a bundle: the experts' heads, the classifier or the detector."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from rich.progress import Progress
from safetensors.torch import load_file

from rop_clinical import Basis
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.device import choose_device
from rop_worker.grading.judgement import ASSESSES
from rop_worker.grading.screen import Screen
from rop_worker.training.boxes import boxes_of
from rop_worker.training.bundling import trained_on, write_bundle
from rop_worker.training.classifier import ClassifierLearner
from rop_worker.training.cross_validation import cross_validate
from rop_worker.training.detector import DetectorLearner
from rop_worker.training.experts import ExpertsLearner
from rop_worker.training.figures import report
from rop_worker.training.job import Job
from rop_worker.training.learner import Learner
from rop_worker.training.photos import read_photos
from rop_worker.training.recipe import ClassifierRecipe, DetectorRecipe, ExpertsRecipe

Addition = ExpertsRecipe | ClassifierRecipe | DetectorRecipe


def train_addition(job: Job, recipe: Addition, rows: Sequence[Row], progress: Progress) -> Card:
    base, folder = read_card(job.base), job.base or SHIPPED
    if base.experts and isinstance(recipe, ExpertsRecipe):
        raise UserError("the base has heads already, which would be lost; join the manifests with `rop data split`")
    learner = _learner(job, recipe, base)
    photos = read_photos(rows, progress)
    if isinstance(recipe, DetectorRecipe):
        photos = [replace(photo, row=replace(photo.row, boxes=boxes_of(photo.row))) for photo in photos]
    trained, tested = cross_validate(learner, photos, job.work / recipe.network, progress)

    predictions = [Prediction.of(photo.row, findings) for photo, findings in tested]
    figures = report([photo.row for photo, _ in tested], predictions, job.work / recipe.network)

    prefix = f"{recipe.network}."
    weights = {name: weight for name, weight in load_file(folder / WEIGHTS).items() if not name.startswith(prefix)}
    weights |= {prefix + name: weight for name, weight in trained.weights.items()}
    learner.adapt(trained.card, trained.examples, weights)
    data = {
        "credit": job.credit,
        "photographs": len(photos),
        "patients": len({photo.row.patient for photo in photos}),
        "recipe": recipe.model_dump(exclude={"weights"}) | {"starting_weights_sha256": learner.start},
        **asdict(trained.history),
    }
    card = base.model_copy(update={recipe.network: trained.card})
    changes = {
        "assesses": assessed_by(card),
        "site_point": None,  # It was chosen for other probabilities.
        "data": base.data | trained_on(photos, base.data) | {recipe.network: data},
        "figures": base.figures | {recipe.network: figures},
    }
    card = write_bundle(job, weights, dict(card) | changes)
    for backbone in folder.glob("backbone-*.safetensors"):
        shutil.copy(backbone, job.out)
    return card


def assessed_by(card: Card) -> dict[str, Basis]:
    """The screen's bases, with those of the added networks in their place."""
    assesses = dict(ASSESSES)
    if detector := card.detector:
        grades = {"stage": "stage-3", "laser-scars": "laser"}
        assesses |= {grade: detector.basis for grade, name in grades.items() if name in detector.cuts}
        assesses["boxes"] = detector.basis
    if card.classifier:
        assesses["severity"] = card.classifier.basis
    return assesses | (card.experts.heads if card.experts else {})


def _learner(job: Job, recipe: Addition, base: Card) -> Learner[Any, Any]:
    device, work = choose_device(job.device), job.work / recipe.network
    if isinstance(recipe, ClassifierRecipe):
        return ClassifierLearner(recipe, work, device)
    if isinstance(recipe, DetectorRecipe):
        return DetectorLearner(recipe, work, device)
    folder = job.base or SHIPPED
    if not any(folder.glob("backbone-*.safetensors")):
        fetch_backbone(job.base)
    screen = Screen(base, job.base, load_file(folder / WEIGHTS), device)
    return ExpertsLearner(recipe, work, device, screen, base.weights_sha256)
