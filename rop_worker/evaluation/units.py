"""From photographs to eyes and patients: the truth about each, and what a model or a reader said of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import Any, TypeVar

from rop_clinical import Laterality, Plus, Priority, Refusal, Severity, Stage, severity_of
from rop_worker.datasets.labels import SCALES, Contradiction, given, settle, worst_of
from rop_worker.datasets.rows import Labels, Row
from rop_worker.evaluation.predictions import Prediction

T = TypeVar("T")


class Level(StrEnum):
    IMAGE = "image"
    EYE = "eye"  # Of one patient at one exam.
    PATIENT = "patient"  # The worse eye at one exam.


_NUMBERS = ("rop_probability", "plus_probability", "plus_score", "aggressive_probability", "laser_probability")
_UNSEEN = {str(refusal) for refusal in Refusal if refusal.unseen}


def units_of(rows: Sequence[Row], level: Level) -> list[list[int]]:
    """The places in `rows` of each unit's photographs. Those of unknown side count for neither eye."""
    if level is Level.IMAGE:
        return [[at] for at in range(len(rows))]
    units: dict[tuple[str, str, Laterality | None], list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        if row.eye or level is Level.PATIENT:
            units[row.patient, row.exam, row.eye if level is Level.EYE else None].append(at)
    return list(units.values())


def truth_of(rows: Sequence[Row], level: Level) -> Labels:
    """A unit's own labels, and what those of its parts settle."""
    if level is Level.IMAGE:
        return rows[0].labels
    if level is Level.EYE:
        readable = [row.labels for row in rows if given(row.labels) != {"gradable": False}]
        return _filled(rows[0].eye_labels, worst_of(readable) if readable else Labels(gradable=False))
    if len({row.eye for row in rows if given(row.eye_labels)}) == len(Laterality):
        rows = [row for row in rows if row.eye or given(row.labels)]  # Whichever eye the others show, it has its grade.
    eyes = [truth_of(eye, Level.EYE) for eye in _eyes(rows, rows, lambda row: row.labels.gradable is not False)]
    return _filled(rows[0].exam_labels, worst_of(eyes))


def answer_of(rows: Sequence[Row], predictions: Sequence[Prediction]) -> Prediction:
    """What the completed predictions of a unit's photographs add up to."""
    if len(predictions) == 1:
        return predictions[0]
    eyes = [_combined(eye) for eye in _eyes(rows, predictions, _matters)]
    exam = _worst(eyes)
    priority = max(filter(None, (p.exam_priority for p in predictions)), key=list(Priority).index, default=None)
    if not exam.flagged and not all(eye.gradable for eye in eyes):  # One eye cannot clear the other.
        return Prediction(exam.image, gradable=False, exam_priority=priority)
    return replace(exam, exam_priority=priority)


def complete(prediction: Prediction, threshold: float) -> Prediction:
    """With the call and the severity that its other answers imply."""
    if not prediction.gradable:
        return prediction
    aggressive = _sign(prediction.aggressive, prediction.aggressive_probability, 0.5)
    laser = _sign(prediction.laser, prediction.laser_probability, 0.5)
    found = _severity(prediction.stage, prediction.plus, aggressive, prediction.severity)
    flagged = prediction.flagged
    if flagged is None:
        likely = _sign(None, prediction.rop_probability, threshold)
        if likely or found is not Severity.NORMAL:
            flagged = True
        elif (likely, prediction.stage, prediction.severity) != (None, None, None):
            flagged = False
    cleared = flagged is False and prediction.stage is Stage.NONE
    severity = found if found is not Severity.NORMAL or cleared else prediction.severity
    return replace(prediction, flagged=flagged, severity=severity, aggressive=aggressive, laser=laser)


def reading(row: Row, reader: str) -> Prediction | None:
    """A human reader's labels as a prediction."""
    if reader not in row.readers:
        return None
    labels = given(row.readers[reader])
    if not labels.pop("gradable", True) and not labels:
        return Prediction(row.image, gradable=False)
    return Prediction(row.image, flagged=labels.pop("rop", None), **labels)


def _eyes(rows: Sequence[Row], items: Sequence[T], gradable: Callable[[T], bool]) -> list[list[T]]:
    """By side. As in triage, ungradable images of unknown side matter only while an eye is unseen."""
    sides: dict[Laterality | None, list[T]] = defaultdict(list)
    for row, item in zip(rows, items, strict=True):
        sides[row.eye].append(item)
    unknown = sides.pop(None, [])
    both_seen = sum(any(map(gradable, eye)) for eye in sides.values()) == len(Laterality)
    return [*sides.values(), *([item] for item in unknown if gradable(item) or not both_seen)]


def _matters(image: Prediction) -> bool:
    """A poor photograph is passed over, but one that was never looked at may show anything."""
    return image.gradable or image.refusal in _UNSEEN


def _combined(images: Sequence[Prediction]) -> Prediction:
    eye = _worst(list(filter(_matters, images)) or images[:1])
    if not eye.laser or len(images) == 1:
        return eye
    # A treated eye is not staged, and has a severity only if it is in danger.
    scarred = _worst([image for image in images if image.laser])
    danger = _severity(None, eye.plus, eye.aggressive, scarred.severity)
    return replace(eye, stage=None, zone=None, severity=None if danger in SCALES["severity"][:2] else danger)


def _worst(parts: Sequence[Prediction]) -> Prediction:
    """A part without an answer hides no finding, but withholds the all-clear. Plus and zone show in some views only."""
    if len(parts) == 1:
        return parts[0]
    answers: dict[str, Any] = {name: max(_known(parts, name), default=None) for name in _NUMBERS}
    for name, scale in SCALES.items():
        name = "flagged" if name == "rop" else name
        known = _known(parts, name)
        value = max(known, key=scale.index, default=None)
        withheld = value == scale[0] and len(known) < len(parts) and name not in ("plus", "zone")
        answers[name] = None if withheld else value
    found = _severity(answers["stage"], answers["plus"], answers["aggressive"], answers["severity"])
    answers |= {} if found is Severity.NORMAL else {"severity": found}
    return Prediction(parts[0].image, gradable=any(part.gradable for part in parts), **answers)


def _filled(own: Labels, implied: Labels) -> Labels:
    stated = given(own)
    with suppress(Contradiction):
        return settle(replace(implied, **stated) if stated else implied)
    return own if stated else implied


def _known(parts: Iterable[Prediction], name: str) -> list[Any]:
    return [value for part in parts if (value := getattr(part, name)) is not None]


def _severity(stage: Stage | None, plus: Plus | None, aggressive: bool | None, stated: Severity | None) -> Severity:
    """The least that the findings add up to."""
    derived = Severity.URGENT if aggressive else severity_of(stage or Stage.NONE, plus or Plus.NORMAL)
    return max(derived, stated or Severity.NORMAL, key=SCALES["severity"].index)


def _sign(stated: bool | None, probability: float | None, threshold: float) -> bool | None:
    return probability >= threshold if stated is None and probability is not None else stated
