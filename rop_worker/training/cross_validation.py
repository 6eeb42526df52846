"""One network for each tested fold, and the one for the bundle. No fold chooses its own thresholds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.progress import Progress
from torch import Tensor

from rop_clinical import ImageFindings, Refusal
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.networks.loading import own_weights
from rop_worker.text.errors import UserError
from rop_worker.training.checkpoints import History
from rop_worker.training.files import key
from rop_worker.training.learner import Example, Learner
from rop_worker.training.loop import fit
from rop_worker.training.photos import Photo


@dataclass(frozen=True)
class Split:
    name: str
    folder: Path
    training: list[Example]
    validation: list[Example]  # To stop and calibrate on. Without any, the other folds' tests calibrate.
    test: list[Photo]


@dataclass(frozen=True)
class Trained:
    split: Split
    weights: dict[str, Tensor]
    calibration: Any
    history: History
    predictions: list[Prediction]  # Of the split's test.


def plan(learner: Learner[Any, Any, Any], photos: Sequence[Photo], examples: list[Example], work: Path) -> list[Split]:
    """The last split's network is the bundle's. Raises UserError if any has too few labels.

    A fold is not tested if the starting weights have learnt from all of it, since it could give no figures.
    """
    schedule = learner.schedule
    folds = sorted({photo.row.fold or 0 for photo in photos})
    tested = sorted({photo.row.fold or 0 for photo in learner.testable(photos)})[: schedule.test_folds]
    validates = schedule.patience is not None or len(tested) == 1

    def split(test: int | None, before: int) -> Split:
        held = before if validates else -1
        training = [example for example in examples if example.photos[0].row.fold not in (test, held)]
        validation = [example for example in examples if example.photos[0].row.fold == held]
        learner.check(training)
        if validates and not validation:
            raise UserError(f"fold {held} has no labels for this network; `rop data split` spreads them evenly")
        name = "all-folds" if test is None else f"fold-{test}"
        recipe = schedule.model_dump(exclude={"test_folds", "refit"})
        mark = key(recipe, learner.start, _facts(training), _facts(validation))[:8]
        return Split(name, work / f"{name}-{mark}", training, validation, [p for p in photos if p.row.fold == test])

    splits = [split(fold, folds[folds.index(fold) - 1]) for fold in tested]
    if schedule.refit or not tested:
        splits.append(split(None, folds[-1]))
    return splits


def cross_validate(
    learner: Learner[Any, Any, Any], photos: Sequence[Photo], work: Path, progress: Progress
) -> list[Trained]:
    """Train, calibrate and test each split of the `plan`."""
    examples = learner.examples([photo for photo in photos if photo.fingerprint is not None])
    splits = plan(learner, photos, examples, work)
    for photo in progress.track(dict.fromkeys(_photos_of(examples)), description="Preparing photographs"):
        learner.prepare(photo)
    testable = set(learner.testable(photos))

    fitted = []
    for split in splits:
        network, history = fit(learner, split.training, split.validation, split.folder, progress)
        learner.finish(network, split.training)
        if split is splits[-1]:
            learner.check_trained(network, split.training)
        wanted = dict.fromkeys([*split.test, *_photos_of(split.validation)])
        observed = {p: learner.observe(network, p) for p in wanted if p in testable and p.fingerprint is not None}
        fitted.append((split, own_weights(network.cpu()), history, observed))

    trained = []
    for split, weights, history, observed in fitted:
        tests = {p: seen for other, *_, of_other in fitted if other is not split for p, seen in of_other.items()}
        pool = observed if split.validation else tests
        unseen = [example for example in split.validation or examples if pool.keys() >= set(example.photos)]
        calibration = learner.calibrate(split.training, unseen, pool)
        predictions = [
            learner.predict(calibration, photo, observed[photo])
            if photo in observed
            else Prediction.of(photo.row, ImageFindings("", None, Refusal.DARK))
            for photo in split.test
            if photo in testable
        ]
        trained.append(Trained(split, weights, calibration, history, predictions))
    return trained


def _photos_of(examples: Iterable[Example]) -> list[Photo]:
    return [photo for example in examples for photo in example.photos]


def _facts(examples: Sequence[Example]) -> list[object]:
    return [([(p.content, sorted(p.row.boxes.items())) for p in e.photos], e.label, e.targets) for e in examples]
