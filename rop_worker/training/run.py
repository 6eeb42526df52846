"""`rop train`: manifests and a recipe in, a bundle out."""

import fcntl
import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.progress import Progress
from safetensors.torch import load_file
from torch import Tensor

from rop_worker.datasets.credit import read_credit
from rop_worker.datasets.manifest import manifest_file
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.identity import identify
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.page import PAGE, figure_text, write_evaluation
from rop_worker.evaluation.predictions import Prediction, write_predictions
from rop_worker.files.atomic import replacing
from rop_worker.files.finding import find_files
from rop_worker.files.photographs import is_photograph
from rop_worker.grading.bundle.card import FORMAT_VERSION, Card, Format1Card
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.grading.bundle.folder import CARD, SHIPPED, WEIGHTS, read_card, sha256
from rop_worker.grading.decide.findings import GRADES
from rop_worker.grading.inference.device import choose_device
from rop_worker.grading.results import STAGE_OUTPUTS
from rop_worker.text.errors import UserError
from rop_worker.training.cross_validation import Trained, cross_validate
from rop_worker.training.files import halved, save_tensors
from rop_worker.training.grading_network import targets
from rop_worker.training.grading_network.learner import GraderLearner
from rop_worker.training.learner import Example, Learner
from rop_worker.training.photos import Photo, read_photos, read_rows
from rop_worker.training.published.classifier import ClassifierLearner
from rop_worker.training.published.detector import DetectorLearner, boxes_of
from rop_worker.training.recipe import ClassifierRecipe, DetectorRecipe, GraderRecipe, Recipe

OUT_OF_FOLD = "out-of-fold.csv"
_PUBLISHED = ("classifier", "detector")


@dataclass(frozen=True)
class TrainingRequest:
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
    credits = (read_credit(manifest_file(manifest).parent) for manifest in job.manifests)
    job = replace(job, credit=job.credit or "\n".join(filter(None, credits)))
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
    """What a finished run has made."""
    outputs = card.thresholds.outputs
    notes = {grade: "too few labels to learn it" for grade, name in GRADES.items() if name not in outputs}
    notes["stage"] = f"0 to {1 + sum(name in outputs for name in STAGE_OUTPUTS)}"
    notes["severity"] = "names " + ", ".join(["normal", *card.classifier.named]) if card.classifier else ""
    notes["boxes"] = ", ".join(card.detector.cuts) if card.detector else ""
    lines = [f"Wrote {card.version} to {job.out}."]
    lines += [f"  {grade:16} {basis:16} {notes.get(grade, '')}".rstrip() for grade, basis in card.assesses.items()]
    figures = card.figures[recipe.network]
    for level, tasks in figures.get("levels", {}).items():
        if auc := tasks.get("rop", {}).get("auc"):
            lines.append(f"Out of fold, ROP against normal by {level}: AUC {figure_text(auc)}")
    return "\n".join([*lines, figures.get("none") or f"Every figure is in {job.work / recipe.network / PAGE}"])


def make_learner(job: TrainingRequest, recipe: Recipe, folds: Sequence[int]) -> Learner[Any, Any, Any]:
    """The learner of the recipe's network."""
    device, work = choose_device(job.device), job.work / recipe.network
    if isinstance(recipe, ClassifierRecipe):
        return ClassifierLearner(recipe, work, device)
    if isinstance(recipe, DetectorRecipe):
        return DetectorLearner(recipe, work, device)
    extra = [*_unlisted(job.adults, "foreign", folds), *_unlisted(job.lasered, "scars", folds)]
    if recipe.network == "screen":
        return GraderLearner(recipe, work, device, None, extra)
    base = job.base or SHIPPED
    network = read_card(base).network
    if isinstance(network, Format1Card):  # It cannot learn any more, so the shipped network takes its place.
        if network.learnt:
            raise UserError("the base has heads already, which would be lost; join the manifests with `rop data split`")
        base = SHIPPED
    if not any(base.glob("backbone-*.safetensors")):
        fetch_backbone(base)
    return GraderLearner(recipe, work, device, base, extra)


def _train(job: TrainingRequest, recipe: Recipe, rows: Sequence[ManifestRow], progress: Progress) -> Card:
    folder, work = job.base or SHIPPED, job.work / recipe.network
    base, earlier = read_card(folder), load_file(folder / WEIGHTS)
    if recipe.network == "screen":
        base, earlier = base.model_copy(update={"data": {}, "figures": {}, "classifier": None, "detector": None}), {}
    learner = make_learner(job, recipe, sorted({row.fold or 0 for row in rows if not row.held_out}))
    photos = read_photos(rows, progress)
    if isinstance(recipe, DetectorRecipe):
        photos = [replace(photo, row=replace(photo.row, boxes=boxes_of(photo))) for photo in photos]
    trained = cross_validate(learner, photos, work, progress)

    def kept(weight_name: str) -> bool:
        network = weight_name.split(".")[0]
        return network != learner.name and (network in _PUBLISHED or learner.name in _PUBLISHED)

    def write(one: Trained, out: Path, figures: Mapping[str, Any]) -> Card:
        weights = {name: weight for name, weight in earlier.items() if kept(name)}
        weights |= {f"{learner.name}.{name}": weight for name, weight in halved(one.weights).items()}
        # A fold's bundle names only what it learnt from, so that the rest can test it, or whatever is tuned from it.
        left_out = {*one.split.test, *(photo for example in one.split.validation for photo in example.photos)}
        used = photos if out == job.out else [photo for photo in photos if photo not in left_out]
        data = {
            "credit": job.credit,
            "photographs": len(used),
            "patients": len({photo.row.patient for photo in used}),
            "recipe": recipe.model_dump(exclude={"weights"}) | {"starting_weights_sha256": learner.start},
            **asdict(one.history),
        }
        changes = {
            "site_point": None,  # It was chosen for other probabilities.
            "data": base.data | _trained_on(used, base.data) | {recipe.network: data},
            "figures": base.figures | {recipe.network: figures},
        }
        return _write_bundle(out, job.name, weights, dict(base) | learner.card_fields(one.calibration, base) | changes)

    for one in trained:
        if one.split.test:
            write(one, one.split.folder / "bundle", {})
    card = write(trained[-1], job.out, _figures(rows, [p for one in trained for p in one.predictions], work))
    for backbone in folder.glob("backbone-*.safetensors") if folder != job.out.resolve() else ():
        shutil.copy(backbone, job.out)
    return card


def _unlisted(folder: Path | None, output: str, folds: Sequence[int]) -> list[Example]:
    """Each photograph in a folder as an example of one output, dealt to the folds in turn."""
    files = sorted(filter(is_photograph, find_files([folder]))) if folder else []
    rows = [ManifestRow(file, f"{output} {at}", fold=folds[at % len(folds)]) for at, file in enumerate(files)]
    photos = [photo for row in rows if (photo := Photo(row, *identify(row))).fingerprint]
    if folder and not photos:
        raise UserError(f"there are no photographs in {folder}")
    return [targets.example([photo], {output: 1.0}) for photo in photos]


def _figures(rows: Sequence[ManifestRow], predictions: Sequence[Prediction], folder: Path) -> dict[str, Any]:
    """What `rop evaluate` makes of the out-of-fold predictions. Leaves them and their page in `folder`."""
    if not predictions:
        return {"none": "There are no figures: the base model had trained on every one of these patients."}
    write_predictions(folder / OUT_OF_FOLD, predictions)
    predicted = {(prediction.image, prediction.frame) for prediction in predictions}
    tested = [replace(row, line=at) for at, row in enumerate(rows, 2) if (row.image, row.frame) in predicted]
    note = "Each photograph was graded by a network that had neither trained nor been calibrated on its fold."
    try:
        result = evaluate(tested, predictions, Options(model="the out-of-fold predictions", notes=[note]))
    except UserError as error:  # The tested folds may lack labels. That must not cost the trained network.
        return {"none": str(error)}
    write_evaluation(folder, result, tested)
    return compact(result)


def _trained_on(photos: Sequence[Photo], earlier: Mapping[str, Any]) -> dict[str, list[str]]:
    """What lets `rop evaluate` recognise these photographs, and those that the base model trained on."""
    ours = {
        "sha256": {photo.sha256 for photo in photos},
        "fingerprints": {f"{photo.fingerprint:064x}" for photo in photos if photo.fingerprint is not None},
    }
    return {kind: sorted({*marks, *earlier.get(kind, ())}) for kind, marks in ours.items()}


def _write_bundle(out: Path, name: str, weights: Mapping[str, Tensor], fields: Mapping[str, Any]) -> Card:
    """`fields` are the card's. The version changes with the weights and with anything else that decides a grade."""
    out.mkdir(exist_ok=True)
    with replacing(out / CARD) as new_card, replacing(out / WEIGHTS) as new_weights:
        save_tensors(new_weights, weights)
        own = {"format_version": FORMAT_VERSION, "version": "", "weights_sha256": sha256(new_weights)}
        card = Card.model_validate({**fields, **own})
        deciding = json.dumps(card.model_dump(mode="json", exclude={"data", "figures"}), sort_keys=True)
        card = card.model_copy(update={"version": f"{name}-{hashlib.sha256(deciding.encode()).hexdigest()[:8]}"})
        new_card.write_text(card.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")
    return card
