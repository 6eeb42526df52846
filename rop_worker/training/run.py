"""`rop train`: manifests and a recipe in, a bundle out."""

import fcntl
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.progress import Progress
from safetensors.torch import load_file

from rop_worker.datasets.credit import read_credit
from rop_worker.datasets.manifest import manifest_file
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.identity import identify
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.page import PAGE, figure_text, write_evaluation
from rop_worker.evaluation.predictions import Prediction, write_predictions
from rop_worker.files.finding import find_files
from rop_worker.files.photographs import is_photograph
from rop_worker.grading.bundle.card import Card, Format1Card
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.decide.findings import GRADES
from rop_worker.grading.inference.device import choose_device
from rop_worker.grading.results import STAGE_OUTPUTS
from rop_worker.text.errors import UserError
from rop_worker.training.bundles import BundleWriter
from rop_worker.training.cross_validation import cross_validate
from rop_worker.training.grading_network import targets
from rop_worker.training.grading_network.learner import GraderLearner
from rop_worker.training.learner import AnyLearner, Example, photos_of
from rop_worker.training.photos import Photo, read_photos, read_rows
from rop_worker.training.published.classifier import ClassifierLearner
from rop_worker.training.published.detector import DetectorLearner
from rop_worker.training.published.detector_boxes import boxes_of
from rop_worker.training.recipe import ClassifierRecipe, DetectorRecipe, GraderRecipe, Recipe

OUT_OF_FOLD = "out-of-fold.csv"
_BACKBONE_FILES = "backbone-*.safetensors"


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments and options of `rop train`, other than the recipe."""

    manifests: Sequence[Path]
    out: Path
    work: Path
    name: str = "custom"
    credit: str = ""
    device: str = "auto"
    base: Path | None = None  # The bundle to build on. None is the shipped one.
    adults: Path | None = None  # A folder of adults' photographs, which the network learns to refuse.
    lasered: Path | None = None  # A folder of photographs with laser scars, which it learns to give notice of.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,39}", self.name, re.ASCII):  # It goes into DICOM, metrics and the ledger.
            raise UserError("--name takes up to 40 letters, digits, dots and hyphens")
        if self.base and self.base.resolve() == self.out.resolve():
            raise UserError("--out must be another folder than --base")


def train(job: TrainingRequest, recipe: Recipe, progress: Progress) -> Card:
    """Cross-validate the recipe's network, and write a bundle with it. The same call resumes."""
    rows = read_rows(job.manifests)
    if (job.adults or job.lasered) and not isinstance(recipe, GraderRecipe):
        raise UserError("--adults and --lasered are only for the recipes default and screen")
    if recipe.network == "screen" and not job.adults:
        raise UserError("the screen learns to refuse adults' photographs: name a folder of them with --adults")
    if not job.credit:
        credits = [read_credit(manifest_file(manifest).parent) for manifest in job.manifests]
        job = replace(job, credit="\n".join(filter(None, credits)))
    try:
        job.out.mkdir(parents=True, exist_ok=True)  # Now, so that a bad path does not cost hours.
        job.work.mkdir(0o700, parents=True, exist_ok=True)
        with (job.work / f"{recipe.network}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return _train(job, recipe, rows, progress)
    except BlockingIOError as error:
        raise UserError(f"another run is using {job.work}; give this one its own --work") from error
    except OSError as error:
        raise UserError(f"{error.filename or job.work}: {error.strerror}; the same command resumes") from error


def summary(job: TrainingRequest, recipe: Recipe, card: Card) -> str:
    """Describe a finished run for its user: what the bundle assesses, and its out-of-fold AUC."""
    lines = [f"Wrote {card.version} to {job.out}."]
    for grade, basis in card.assesses.items():
        lines.append(f"  {grade:16} {basis:16} {_note_on(grade, card)}".rstrip())
    figures = card.figures[recipe.network]
    for level, tasks in figures.get("levels", {}).items():
        auc = tasks.get("rop", {}).get("auc")
        if auc:
            lines.append(f"Out of fold, ROP against normal by {level}: AUC {figure_text(auc)}")
    why_no_figures = figures.get("none")
    lines.append(why_no_figures or f"Every figure is in {job.work / recipe.network / PAGE}")
    return "\n".join(lines)


def _note_on(grade: str, card: Card) -> str:
    """Say which values of a grade the bundle can give, or why it has not learnt the grade."""
    outputs = card.thresholds.outputs
    if grade == "stage":
        highest = 1 + len(outputs.keys() & set(STAGE_OUTPUTS))
        return f"0 to {highest}"
    if grade == "severity" and card.classifier:
        return "names " + ", ".join(["normal", *card.classifier.named])
    if grade == "boxes" and card.detector:
        return ", ".join(card.detector.cuts)
    if grade in GRADES and GRADES[grade] not in outputs:
        return "too few labels to learn it"
    return ""


def make_learner(job: TrainingRequest, recipe: Recipe, folds: Sequence[int]) -> AnyLearner:
    """Return the learner of the recipe's network."""
    device = choose_device(job.device)
    work = job.work / recipe.network
    if isinstance(recipe, ClassifierRecipe):
        return ClassifierLearner(recipe, work, device)
    if isinstance(recipe, DetectorRecipe):
        return DetectorLearner(recipe, work, device)
    extra = _examples_in(job.adults, "foreign", folds) + _examples_in(job.lasered, "scars", folds)
    if recipe.network == "screen":
        return GraderLearner(recipe, work, device, None, extra)
    base = job.base or SHIPPED
    network = read_card(base).network
    if isinstance(network, Format1Card):  # It cannot learn any more, so the shipped network takes its place.
        if network.learnt:
            raise UserError("the base has heads already, which would be lost; join the manifests with `rop data split`")
        base = SHIPPED
    if not any(base.glob(_BACKBONE_FILES)):
        fetch_backbone(base)
    return GraderLearner(recipe, work, device, base, extra)


def _train(job: TrainingRequest, recipe: Recipe, rows: Sequence[ManifestRow], progress: Progress) -> Card:
    base_folder = job.base or SHIPPED
    base_card = read_card(base_folder)
    base_weights = load_file(base_folder / WEIGHTS)
    if recipe.network == "screen":  # It starts afresh, and keeps none of the base's networks.
        base_card = base_card.model_copy(update={"data": {}, "figures": {}, "classifier": None, "detector": None})
        base_weights = {}

    folds = sorted({row.fold or 0 for row in rows if not row.held_out})
    learner = make_learner(job, recipe, folds)
    photos = read_photos(rows, progress)
    if isinstance(recipe, DetectorRecipe):
        photos = [replace(photo, row=replace(photo.row, boxes=boxes_of(photo))) for photo in photos]
    work = job.work / recipe.network
    networks = cross_validate(learner, photos, work, progress)

    writer = BundleWriter(job.name, job.credit, recipe, learner, base_card, base_weights)
    predictions = []
    for trained in networks:
        split = trained.split
        predictions += trained.predictions
        if split.test:
            # A fold's bundle names only what it learnt from, so that the rest can test it, or what is tuned from it.
            left_out = {*split.test, *photos_of(split.validation)}
            learnt_from = [photo for photo in photos if photo not in left_out]
            writer.write(split.folder / "bundle", trained, learnt_from, figures={})
    card = writer.write(job.out, networks[-1], photos, _out_of_fold_figures(rows, predictions, work))

    if base_folder != job.out.resolve():
        for backbone in base_folder.glob(_BACKBONE_FILES):
            shutil.copy(backbone, job.out)
    return card


def _examples_in(folder: Path | None, output: str, folds: Sequence[int]) -> list[Example]:
    """Make each photograph in a folder a positive example of one output, and deal them to the folds in turn."""
    if folder is None:
        return []
    examples = []
    files = sorted(filter(is_photograph, find_files([folder])))
    for number, file in enumerate(files):
        row = ManifestRow(file, f"{output} {number}", fold=folds[number % len(folds)])
        photo = Photo(row, *identify(row))
        if photo.fingerprint:
            examples.append(targets.example([photo], {output: 1.0}))
    if not examples:
        raise UserError(f"there are no photographs in {folder}")
    return examples


def _out_of_fold_figures(
    rows: Sequence[ManifestRow], predictions: Sequence[Prediction], folder: Path
) -> dict[str, Any]:
    """Evaluate the out-of-fold predictions, write them and their page to `folder`, and return the card's figures."""
    if not predictions:
        return {"none": "There are no figures: the base model had trained on every one of these patients."}
    write_predictions(folder / OUT_OF_FOLD, predictions)
    predicted = {(prediction.image, prediction.frame) for prediction in predictions}
    tested = [replace(row, line=line) for line, row in enumerate(rows, 2) if (row.image, row.frame) in predicted]
    note = "Each photograph was graded by a network that had neither trained nor been calibrated on its fold."
    try:
        result = evaluate(tested, predictions, Options(model="the out-of-fold predictions", notes=[note]))
    except UserError as error:  # The tested folds may lack labels. That must not cost the trained network.
        return {"none": str(error)}
    write_evaluation(folder, result, tested)
    return compact(result)
