"""From photographs to eyes and patients: the truth about each, and what a model or a reader said of it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rop_clinical import (
    Basis,
    Cause,
    Circle,
    ExamResult,
    Grade,
    ImageFindings,
    Laterality,
    Plus,
    Refusal,
    Severity,
    Sign,
    Stage,
    Zone,
    assess_exam,
    at_least,
    not_assessed,
    rank,
    severity_of,
    worst,
)
from rop_clinical.grades import T, highest
from rop_worker.datasets.groups import pick
from rop_worker.datasets.labels import Contradiction, given, settle, worst_of
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.predictions import Prediction


class Level(StrEnum):
    """What is counted as one unit."""

    IMAGE = "image"
    EYE = "eye"  # Of one patient at one exam.
    PATIENT = "patient"  # The worse eye at one exam.


_NUMBERS = ("rop_probability", "plus_probability", "plus_score", "aggressive_probability", "laser_probability")
_GRADES = {"stage": Stage, "plus": Plus, "zone": Zone, "severity": Severity, "aggressive": Sign, "laser": Sign}
_CALLS = (*_GRADES, "flagged", "least_stage", "least_plus", "gradable", "refusal")
_SIGNS = {None: None, False: Sign.ABSENT, True: Sign.PRESENT}


class _Calls(NamedTuple):
    """What the rules for an exam need of one photograph. It has no probabilities, so equal exams share a cache."""

    side: Laterality | None
    values: tuple[Any, ...]  # Of the fields in _CALLS.

    @classmethod
    def of(cls, row: ManifestRow, prediction: Prediction) -> "_Calls":
        return cls(row.eye, tuple(getattr(prediction, name) for name in _CALLS))

    def as_prediction(self) -> Prediction:
        return Prediction(Path(), **dict(zip(_CALLS, self.values, strict=True)))


def units_of(rows: Sequence[ManifestRow], level: Level) -> list[list[int]]:
    """Return the indices in `rows` of each unit's photographs. Those of unknown side count for neither eye."""
    if level is Level.IMAGE:
        return [[index] for index in range(len(rows))]
    units: dict[tuple[str, str, Laterality | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if level is Level.PATIENT:
            units[row.patient, row.exam, None].append(index)
        elif row.eye:
            units[row.patient, row.exam, row.eye].append(index)
    return list(units.values())


def truth_of(rows: Sequence[ManifestRow], level: Level) -> Labels:
    """Return a unit's labels: its own, and those that follow from the labels of its photographs or eyes."""
    if level is Level.IMAGE:
        return rows[0].labels
    if level is Level.EYE:
        readable = [row.labels for row in rows if given(row.labels) != {"gradable": False}]
        implied = worst_of(readable) if readable else Labels(gradable=False)
        return _filled(rows[0].eye_labels, implied)
    if len({row.eye for row in rows if given(row.eye_labels)}) == len(Laterality):
        rows = [row for row in rows if row.eye or given(row.labels)]  # Whichever eye the others show, it has its grade.
    return _filled(rows[0].exam_labels, worst_of([truth_of(eye, Level.EYE) for eye in _labelled_eyes(rows)]))


def answers_of(
    rows: Sequence[ManifestRow], predictions: Sequence[Prediction | None], level: Level
) -> list[Prediction | None]:
    """Combine each unit's predictions by the service's own rules. A unit that lacks a prediction gives None."""
    if level is Level.IMAGE:
        return list(predictions)
    calls_of_exam: dict[tuple[str, str], list[_Calls]] = defaultdict(list)
    for row, prediction in zip(rows, predictions, strict=True):
        if prediction:
            calls_of_exam[row.patient, row.exam].append(_Calls.of(row, prediction))

    answers: list[Prediction | None] = []
    for unit in units_of(rows, level):
        parts = [part for part in pick(predictions, unit) if part]
        if len(parts) < len(unit):
            answers.append(None)
            continue
        first = rows[unit[0]]
        side = first.eye if level is Level.EYE else None
        fields = dict(_unit_grades(tuple(calls_of_exam[first.patient, first.exam]), side))
        if fields["gradable"]:
            for name in _NUMBERS:
                fields[name] = highest(getattr(part, name) for part in parts)
        priority = max((part.exam_priority for part in parts if part.exam_priority), key=rank, default=None)
        answers.append(Prediction(parts[0].image, exam_priority=priority, **fields))
    return answers


def complete(prediction: Prediction, threshold: float) -> Prediction:
    """Add the call and the severity that a prediction's other answers imply."""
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
    severity = prediction.severity
    if cleared or found is not Severity.NORMAL:
        severity = found
    return replace(prediction, flagged=flagged, severity=severity, aggressive=aggressive, laser=laser)


def reader_prediction(row: ManifestRow, reader: str) -> Prediction | None:
    """Return a human reader's labels as a prediction, or None if the reader did not read this row."""
    if reader not in row.readers:
        return None
    labels = given(row.readers[reader])
    if not labels.pop("gradable", True) and not labels:
        return Prediction(row.image, gradable=False)
    return Prediction(row.image, flagged=labels.pop("rop", None), **labels)


def _labelled_eyes(rows: Sequence[ManifestRow]) -> list[list[ManifestRow]]:
    """Group an exam's rows by eye. A row of unknown side counts as an eye of its own.

    An ungradable row of unknown side is left out if both eyes have been seen.
    """
    sides: dict[Laterality | None, list[ManifestRow]] = defaultdict(list)
    for row in rows:
        sides[row.eye].append(row)
    unknown = sides.pop(None, [])
    seen = {row.eye for row in rows if row.labels.gradable is not False}
    both_seen = seen >= set(Laterality)
    return [*sides.values(), *([row] for row in unknown if row.labels.gradable is not False or not both_seen)]


@lru_cache(maxsize=4096)
def _unit_grades(exam: tuple[_Calls, ...], side: Laterality | None) -> dict[str, Any]:
    """Return the fields of a prediction for one eye of an exam or, without a side, for the patient."""
    parts = [calls.as_prediction() for calls in exam if side in (None, calls.side)]
    result = _assessed(exam)
    eyes = [eye for eye in result.eyes if side in (None, eye.laterality) and eye.counts_for_severity]
    is_flagged = any(part.flagged for part in parts)
    if not is_flagged and not (eyes and all(eye.gradable_images for eye in eyes)):  # One eye cannot clear the other.
        return {"gradable": False}

    sides = {side} if side else {eye.laterality for eye in eyes}
    reasons = {reason.cause for reason in result.reasons if reason.laterality is None or reason.laterality in sides}
    reasons.discard(Cause.SIDE_UNKNOWN)
    flagged = None
    if is_flagged:
        flagged = True
    elif not reasons and all(part.flagged is False for part in parts if part.gradable):
        flagged = False

    answers: dict[str, Any] = {"gradable": True, "flagged": flagged}
    for name, scale in _GRADES.items():
        if all(getattr(part, name) is None for part in parts):
            continue
        grades = [getattr(eye, name) for eye in eyes]
        if name in ("plus", "zone"):  # These show in some views only.
            grades = [grade for grade in grades if grade.assessed]
        estimate = worst(scale, grades).estimate
        answers[name] = estimate
        if isinstance(estimate, Sign):
            answers[name] = estimate is Sign.PRESENT
    return answers


@lru_cache(maxsize=4096)
def _assessed(exam: tuple[_Calls, ...]) -> ExamResult:
    """Apply the service's rules to an exam. If no side is given in it, it counts as one eye."""
    if not any(calls.side for calls in exam):
        exam = tuple(calls._replace(side=Laterality.RIGHT) for calls in exam)
    images = [_findings(index, calls) for index, calls in enumerate(exam)]
    return assess_exam(images, min_views=1)


@lru_cache(maxsize=4096)
def _findings(index: int, calls: _Calls) -> ImageFindings:
    """Turn a prediction into findings. Each photograph counts as a full view, since test sets seldom hold all views."""
    said = calls.as_prediction()
    if not said.gradable:
        refusal = Refusal(said.refusal) if said.refusal in list(Refusal) else Refusal.POOR
        return ImageFindings(str(index), calls.side, refusal)

    stage = said.stage
    plus = said.plus
    if said.flagged is False:
        stage = stage or Stage.NONE
        plus = plus or Plus.NORMAL
    least_stage = said.least_stage
    if said.zone and not least_stage:  # Only ROP has a zone.
        least_stage = Stage.ONE
    stated_severity = None  # It counts only where it says more than the other grades do.
    if said.severity is not _severity(stage, plus, said.aggressive, None):
        stated_severity = said.severity
    flag_is_explained = not said.flagged or said.laser or plus not in (None, Plus.NORMAL)
    return ImageFindings(
        str(index),
        calls.side,
        looks_normal=stage is Stage.NONE and bool(flag_is_explained),
        stage=_grade(Stage, stage, least_stage),
        plus=_grade(Plus, plus, said.least_plus),
        zone=_grade(Zone, said.zone),
        predicted_severity=_grade(Severity, stated_severity),
        aggressive=_grade(Sign, _SIGNS[said.aggressive]),
        laser=_grade(Sign, _SIGNS[said.laser]),
        disc=Circle((0, 0), 1),
        shows_temporal=True,
        fingerprint=random.Random(index).getrandbits(256),  # So that no photograph counts as a copy of another.
    )


def _grade(scale: type[T], estimate: T | None, least: T | None = None) -> Grade[T]:
    if estimate is not None:
        return Grade(estimate, frozenset({estimate}), Basis.MEASURED)
    if least is not None:
        return Grade(None, at_least(least), Basis.MEASURED)
    return not_assessed(scale)


def _filled(own: Labels, implied: Labels) -> Labels:
    """Fill a unit's own labels with those that its parts imply. If they contradict each other, its own stand alone."""
    stated = given(own)
    try:
        return settle(replace(implied, **stated))
    except Contradiction:
        return own if stated else implied


def _severity(stage: Stage | None, plus: Plus | None, aggressive: bool | None, stated: Severity | None) -> Severity:
    """Return the lowest severity that the findings allow."""
    derived = Severity.URGENT if aggressive else severity_of(stage or Stage.NONE, plus or Plus.NORMAL)
    return max(derived, stated or Severity.NORMAL, key=rank)


def _sign(stated: bool | None, probability: float | None, threshold: float) -> bool | None:
    """Return the stated answer or, without one, whether the probability reaches the threshold."""
    if stated is None and probability is not None:
        return probability >= threshold
    return stated
