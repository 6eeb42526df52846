"""One network for each tested fold, and the one for the bundle. Each stops and calibrates on a fold of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rich.progress import Progress
from torch import Tensor

from rop_clinical import Basis, Grade, ImageFindings, Refusal, Stage
from rop_worker.errors import UserError
from rop_worker.grading.judgement import with_opinion
from rop_worker.grading.opinion import Opinion
from rop_worker.training.files import key
from rop_worker.training.learner import Example, Learner, basis_of
from rop_worker.training.loop import History, fit
from rop_worker.training.photos import Photo


@dataclass(frozen=True)
class Trained:
    weights: dict[str, Tensor]
    card: BaseModel
    history: History
    examples: list[Example]


@dataclass(frozen=True)
class _Split:
    name: str
    training: list[Example]
    validation: list[Example]
    test: list[Photo]


def cross_validate(
    learner: Learner[Any, Any], photos: Sequence[Photo], work: Path, progress: Progress
) -> tuple[Trained, list[tuple[Photo, ImageFindings]]]:
    """The bundle's network, and what networks that never saw them found in the tested photographs."""
    examples = learner.examples([photo for photo in photos if photo.fingerprint is not None])
    splits = _splits(learner, photos, examples)
    used = dict.fromkeys(photo for example in examples for photo in example.photos)
    for photo in progress.track(used, description="Preparing photographs"):
        learner.prepare(photo)

    tested: list[tuple[Photo, ImageFindings]] = []
    for split in splits:
        folder = work / f"{split.name}-{_key(learner, split)}"
        network, history = fit(learner, split.training, split.validation, folder, progress)
        card = learner.calibrate(network, split.training, split.validation)
        basis = basis_of(split.training)
        for photo in split.test:
            view = photo.view()
            findings = _alone(learner.opinion(network, card, photo, view), basis) if view else None
            tested.append((photo, findings or ImageFindings("", None, Refusal.DARK)))
    return Trained(network.state_dict(), card, history, split.training), tested


def _splits(learner: Learner[Any, Any], photos: Sequence[Photo], examples: Sequence[Example]) -> list[_Split]:
    folds = sorted({photo.row.fold or 0 for photo in photos})

    def split(test: int | None, validation: int) -> _Split:
        made = _Split(
            "all-folds" if test is None else f"fold-{test}",
            [example for example in examples if example.photos[0].row.fold not in (test, validation)],
            [example for example in examples if example.photos[0].row.fold == validation],
            [photo for photo in photos if photo.row.fold == test],
        )
        learner.check(made.training, made.validation)
        if not made.validation:
            raise UserError(f"fold {validation} has no labels for this network; `rop data split` spreads them evenly")
        return made

    splits = [split(fold, folds[at - 1]) for at, fold in enumerate(folds[: learner.schedule.test_folds])]
    return [*splits, split(None, folds[-1])] if learner.schedule.refit else splits


def _key(learner: Learner[Any, Any], split: _Split) -> str:
    def facts(examples: Sequence[Example]) -> list[object]:
        return [([(p.sha256, sorted(p.row.boxes.items())) for p in e.photos], e.label, e.targets) for e in examples]

    recipe = learner.schedule.model_dump(exclude={"test_folds", "refit"})
    return key(recipe, learner.start, facts(split.training), facts(split.validation))[:8]


def _alone(opinion: Opinion, basis: Basis) -> ImageFindings:
    """The findings of this network without the screen, which may have trained on the photograph."""
    if opinion.poor and not opinion.finds_disease:
        return ImageFindings("", None, Refusal.POOR)
    normal = opinion.rop_probability is not None and not opinion.suspicious
    findings = ImageFindings("", None, rop_probability=opinion.rop_probability, looks_normal=normal)
    findings = with_opinion(findings, opinion, vessels_seen=True)
    if findings.looks_normal:
        return replace(findings, stage=Grade(Stage.NONE, frozenset({Stage.NONE}), basis))
    return findings
