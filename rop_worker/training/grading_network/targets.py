"""What labels tell the grading network: a target for each output and map, where they say anything."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from rop_clinical import Plus, Stage
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Labels
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import LABELLED_OUTPUTS, MAPS, PLUS_SCORE, STAGE_OUTPUTS
from rop_worker.training.learner import Example
from rop_worker.training.photos import Photo

Targets = dict[str, float]


class Target(NamedTuple):
    """What one output is taught."""

    answer: float
    weight: float = 1.0


MODEL_LABEL_WEIGHT = 0.5  # Against 1 for an expert's.
# The ROP probability of a view that cannot be read. It is too low to be disease, and too high to be normal
# at the shipped threshold. Whatever the threshold, its measured quality or the output `poor` has it refused.
CANNOT_TELL = Target(0.35)
_FOVEA_SIGMA = 16.0


def targets_of(labels: Labels) -> Targets:
    """The answers that the labels give. Only ROP has a stage."""
    if labels.gradable is False:
        return {"poor": 1.0}
    answers: dict[str, float | None] = {"rop": labels.rop, "aggressive": labels.aggressive, "laser": labels.laser}
    if labels.stage and (not labels.laser or labels.stage >= Stage.FOUR):
        answers |= stage_targets(labels.stage)
    if labels.plus is not None:
        answers |= {"pre-plus": labels.plus is not Plus.NORMAL, "plus": labels.plus is Plus.PLUS}
    if labels.plus_score is not None:
        answers[PLUS_SCORE] = (labels.plus_score - 5) / 2
    targets = {name: float(answer) for name, answer in answers.items() if answer is not None}
    return targets | {"poor": 0.0} if targets or labels.gradable else {}  # Whoever graded it could read it.


def weighted_targets(example: Example) -> dict[str, Target]:
    """Each target and its weight, with those presumed for learning alone. Left free, they would raise false alarms."""
    targets, photo = example.targets, example.photos[0]
    presumed: dict[str, Target] = {}
    if targets.get("poor"):
        presumed = {"rop": CANNOT_TELL}
    elif targets.get("rop") == 0:
        presumed = dict.fromkeys(STAGE_OUTPUTS, Target(0, 0.5))
    elif targets.get("laser"):  # A detachment under scars would have been staged.
        presumed = dict.fromkeys(("stage-4", "stage-5"), Target(0))
    elif photo.model_labels.stage:
        stages = stage_targets(photo.model_labels.stage)
        presumed = {name: Target(answer, MODEL_LABEL_WEIGHT) for name, answer in stages.items()}
    if not targets.get("foreign"):
        presumed |= {"foreign": Target(0), "misread": Target(0), "scars": Target(targets.get("laser", 0))}
    if targets.get("rop") == 0 or targets.get("stage-4") == 0:
        presumed["lesion"] = Target(0)
    return presumed | {name: Target(answer) for name, answer in targets.items()}


def examples_of(photos: Sequence[Photo]) -> list[Example]:
    """One for each photograph, and for each labelled eye and exam. An unlabelled one may be of the iris."""
    examples = [
        example([photo], targets) for photo in photos if (targets := targets_of(photo.labels)) or photo.row.masks
    ]
    groups: dict[tuple[Hashable, Labels], list[Photo]] = defaultdict(list)
    for photo in photos:
        row = photo.row
        if row.labels.gradable is not False:
            groups[(row.patient, row.exam, row.eye), row.eye_labels].append(photo)
            groups[(row.patient, row.exam), row.exam_labels].append(photo)
    for (_, labels), group in groups.items():
        targets = {name: value for name, value in targets_of(replace(labels, gradable=None)).items() if name != "poor"}
        if targets:
            examples.append(example(group, targets))
    return examples


def example(photos: Sequence[Photo], targets: Mapping[str, float]) -> Example:
    """Its class, for balancing, is its answers and whether its vessels are drawn."""
    answers = tuple(targets.get(name) for name in LABELLED_OUTPUTS)
    return Example(tuple(photos), (answers, "vessels" in photos[0].row.masks), targets)


def map_weights(photo: Photo) -> dict[str, float]:
    """How much each map that is known of a photograph counts."""
    labels = photo.model_labels
    weights = {"ridge": MODEL_LABEL_WEIGHT} if labels.ridge else {}
    weights |= {"ridge": 1} if photo.labels.rop is False else {}
    weights |= {"disc": 1} if labels.disc == () else {}
    weights |= {"fovea": 1} if labels.fovea is not None else {}
    return weights | dict.fromkeys(photo.row.masks, 1)


def maps_shown(photo: Photo) -> set[str]:
    """The maps that have something drawn in them."""
    return {*photo.row.masks, *(name for name in ("ridge", "fovea") if getattr(photo.model_labels, name))}


def draw_maps(photo: Photo, view: View) -> dict[str, Array]:
    """SIZE x SIZE bytes for each of MAPS; blank where `map_weights` has none."""
    maps = {name: np.zeros((SIZE, SIZE), np.uint8) for name in MAPS}
    cv2.fillPoly(maps["ridge"], photo.model_labels.ridge or (), 255)
    rows, columns = np.ogrid[:SIZE, :SIZE]
    for ((x, y),) in photo.model_labels.fovea or ():
        maps["fovea"][:] = 255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * _FOVEA_SIGMA**2))
    maps |= {name: view.crop(read_mask(path) * np.uint8(255)) for name, path in photo.row.masks.items()}
    return maps


def stage_targets(stage: int) -> Targets:
    """For each stage's output, whether this stage reaches it."""
    return {name: float(stage >= least) for least, name in enumerate(STAGE_OUTPUTS, 2)}
