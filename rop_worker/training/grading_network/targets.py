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
    """Return the target of each output that the labels say something about. Only ROP has a stage."""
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
    if targets or labels.gradable:  # Whoever graded it could read it.
        targets["poor"] = 0.0
    return targets


def weighted_targets(example: Example) -> dict[str, Target]:
    """Return an example's targets with their weights, and add the targets that its labels let one presume.

    A healthy eye is presumed to have no stage 3, for example. Presumed targets are used only in the loss: without them,
    those outputs would be free to raise false alarms.
    """
    targets = example.targets
    photo = example.photos[0]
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
    """Return an example for each labelled photograph, eye and exam. An unlabelled photograph may be of the iris."""
    examples = []
    for photo in photos:
        targets = targets_of(photo.labels)
        if targets or photo.row.masks:
            examples.append(example([photo], targets))

    groups: dict[tuple[Hashable, Labels], list[Photo]] = defaultdict(list)
    for photo in photos:
        row = photo.row
        if row.labels.gradable is not False:
            eye = (row.patient, row.exam, row.eye)
            exam = (row.patient, row.exam)
            groups[eye, row.eye_labels].append(photo)
            groups[exam, row.exam_labels].append(photo)
    for (_, labels), group in groups.items():
        targets = targets_of(replace(labels, gradable=None))
        targets.pop("poor", None)  # Quality belongs to a single photograph.
        if targets:
            examples.append(example(group, targets))
    return examples


def example(photos: Sequence[Photo], targets: Mapping[str, float]) -> Example:
    """Make an example. For balancing, its class is its targets together with whether its vessels are drawn."""
    answers = tuple(targets.get(name) for name in LABELLED_OUTPUTS)
    return Example(tuple(photos), (answers, "vessels" in photos[0].row.masks), targets)


def map_weights(photo: Photo) -> dict[str, float]:
    """Return the weight in the loss of each map that is known for a photograph. A map may be known to be empty."""
    labels = photo.model_labels
    weights: dict[str, float] = {}
    if labels.ridge:
        weights["ridge"] = MODEL_LABEL_WEIGHT
    if photo.labels.rop is False:
        weights["ridge"] = 1
    if labels.disc == ():
        weights["disc"] = 1
    if labels.fovea is not None:
        weights["fovea"] = 1
    for name in photo.row.masks:
        weights[name] = 1
    return weights


def maps_shown(photo: Photo) -> set[str]:
    """Return the names of the photograph's maps that have something drawn in them."""
    names = set(photo.row.masks)
    if photo.model_labels.ridge:
        names.add("ridge")
    if photo.model_labels.fovea:
        names.add("fovea")
    return names


def draw_maps(photo: Photo, view: View) -> dict[str, Array]:
    """Return the target for each of MAPS, as SIZE x SIZE bytes. A map that is not known is blank."""
    maps = {name: np.zeros((SIZE, SIZE), np.uint8) for name in MAPS}
    cv2.fillPoly(maps["ridge"], photo.model_labels.ridge or (), 255)
    rows, columns = np.ogrid[:SIZE, :SIZE]
    for ((x, y),) in photo.model_labels.fovea or ():
        maps["fovea"][:] = 255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * _FOVEA_SIGMA**2))
    maps |= {name: view.crop(read_mask(path) * np.uint8(255)) for name, path in photo.row.masks.items()}
    return maps


def stage_targets(stage: int) -> Targets:
    """Return the targets of the stage outputs, each of which asks "is it this stage or worse?"."""
    return {name: float(stage >= least) for least, name in enumerate(STAGE_OUTPUTS, 2)}
