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
from rop_worker.training.files import cache_key
from rop_worker.training.learner import AnyLearner, Example, photos_of
from rop_worker.training.loop import fit
from rop_worker.training.photos import Photo


@dataclass(frozen=True)
class Split:
    """The data of one network: what it trains on, what it is validated on, and the fold that tests it."""

    name: str
    folder: Path
    training: list[Example]
    validation: list[Example]  # For early stopping and calibration. If empty, the other splits' tests calibrate.
    test: list[Photo]


@dataclass(frozen=True)
class Trained:
    """One split's network after training and calibration."""

    split: Split
    weights: dict[str, Tensor]
    calibration: Any
    history: History
    predictions: list[Prediction]  # Of the split's test.


@dataclass(frozen=True)
class _Fitted:
    """One split's network before calibration."""

    split: Split
    weights: dict[str, Tensor]
    history: History
    observed: dict[Photo, Any]  # Its outputs for the split's test and validation photographs.


def plan(learner: AnyLearner, photos: Sequence[Photo], examples: list[Example], work: Path) -> list[Split]:
    """Return a split for each network to train. The last one's goes into the bundle.

    A fold is not tested if the starting weights have learnt from all of it, since it could give no figures.
    Raises UserError if any split has too few labels.
    """
    schedule = learner.schedule
    folds = _folds_of(photos)
    tested = _folds_of(learner.testable(photos))[: schedule.test_folds]
    needs_validation = schedule.patience is not None or len(tested) == 1

    def split(name: str, test_fold: int | None, validation_fold: int) -> Split:
        training = [example for example in examples if _fold_of(example) != test_fold]
        validation = []
        if needs_validation:
            validation = [example for example in examples if _fold_of(example) == validation_fold]
            training = [example for example in training if _fold_of(example) != validation_fold]
        learner.check(training)
        if needs_validation and not validation:
            raise UserError(
                f"fold {validation_fold} has no labels for this network; `rop data split` spreads them evenly"
            )
        recipe = schedule.model_dump(exclude={"test_folds", "refit"})
        key = cache_key(recipe, learner.starting_sha256, _contents(training), _contents(validation))
        test = [photo for photo in photos if photo.row.fold == test_fold]
        return Split(name, work / f"{name}-{key[:8]}", training, validation, test)

    splits = []
    for fold in tested:
        previous_fold = folds[folds.index(fold) - 1]
        splits.append(split(f"fold-{fold}", fold, previous_fold))
    if schedule.refit or not tested:
        splits.append(split("all-folds", None, folds[-1]))
    return splits


def cross_validate(learner: AnyLearner, photos: Sequence[Photo], work: Path, progress: Progress) -> list[Trained]:
    """Train, calibrate and test each split of the `plan`."""
    examples = learner.examples([photo for photo in photos if photo.fingerprint is not None])
    splits = plan(learner, photos, examples, work)
    for photo in progress.track(dict.fromkeys(photos_of(examples)), description="Preparing photographs"):
        learner.prepare(photo)
    testable = set(learner.testable(photos))

    fitted = []
    for split in splits:
        network, history = fit(learner, split.training, split.validation, split.folder, progress)
        learner.finish(network, split.training)
        if split is splits[-1]:
            learner.check_trained(network, split.training)
        observed = {}
        for photo in dict.fromkeys([*split.test, *photos_of(split.validation)]):
            if photo in testable and photo.fingerprint is not None:
                observed[photo] = learner.observe(network, photo)
        fitted.append(_Fitted(split, own_weights(network.cpu()), history, observed))

    trained = []
    for one in fitted:
        calibration = _calibrate(learner, one, fitted, examples)
        test = [photo for photo in one.split.test if photo in testable]
        predictions = [_predict(learner, calibration, photo, one.observed) for photo in test]
        trained.append(Trained(one.split, one.weights, calibration, one.history, predictions))
    return trained


def _calibrate(learner: AnyLearner, fitted: _Fitted, everyone: Sequence[_Fitted], examples: list[Example]) -> Any:
    """Calibrate a network on its validation fold or, if it has none, on the other networks' out-of-fold outputs."""
    if fitted.split.validation:
        candidates = fitted.split.validation
        observed = fitted.observed
    else:
        candidates = examples
        observed = {}
        for other in everyone:
            if other is not fitted:
                observed |= other.observed
    unseen = [example for example in candidates if set(example.photos) <= observed.keys()]
    return learner.calibrate(fitted.split.training, unseen, observed)


def _predict(learner: AnyLearner, calibration: Any, photo: Photo, observed: dict[Photo, Any]) -> Prediction:
    if photo not in observed:  # It shows nothing, so the network was not run on it.
        return Prediction.of(photo.row, ImageFindings("", None, Refusal.DARK))
    return learner.predict(calibration, photo, observed[photo])


def _folds_of(photos: Iterable[Photo]) -> list[int]:
    return sorted({photo.row.fold or 0 for photo in photos})


def _fold_of(example: Example) -> int | None:
    return example.photos[0].row.fold


def _contents(examples: Sequence[Example]) -> list[object]:
    """List everything about the examples that affects training, so that a change starts the run afresh."""
    contents: list[object] = []
    for example in examples:
        photos = [(photo.content_key, sorted(photo.row.boxes.items())) for photo in example.photos]
        contents.append((photos, example.label, example.targets))
    return contents
