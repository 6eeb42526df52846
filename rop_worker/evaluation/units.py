"""From photographs to eyes and patients: the truth about each, and what a model or a reader said of it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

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

_Calls = tuple[Laterality | None, tuple[Any, ...]]  # A photograph's side, and the values of _CALLS.


def units_of(rows: Sequence[ManifestRow], level: Level) -> list[list[int]]:
    """The places in `rows` of each unit's photographs. Those of unknown side count for neither eye."""
    if level is Level.IMAGE:
        return [[at] for at in range(len(rows))]
    units: dict[tuple[str, str, Laterality | None], list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        if row.eye or level is Level.PATIENT:
            units[row.patient, row.exam, row.eye if level is Level.EYE else None].append(at)
    return list(units.values())


def truth_of(rows: Sequence[ManifestRow], level: Level) -> Labels:
    """A unit's own labels, and what those of its parts settle."""
    if level is Level.IMAGE:
        return rows[0].labels
    if level is Level.EYE:
        readable = [row.labels for row in rows if given(row.labels) != {"gradable": False}]
        return _filled(rows[0].eye_labels, worst_of(readable) if readable else Labels(gradable=False))
    if len({row.eye for row in rows if given(row.eye_labels)}) == len(Laterality):
        rows = [row for row in rows if row.eye or given(row.labels)]  # Whichever eye the others show, it has its grade.
    return _filled(rows[0].exam_labels, worst_of([truth_of(eye, Level.EYE) for eye in _labelled_eyes(rows)]))


def answers_of(
    rows: Sequence[ManifestRow], predictions: Sequence[Prediction | None], level: Level
) -> list[Prediction | None]:
    """What the service's rules make of each unit's predictions. None for a unit that lacks one."""
    if level is Level.IMAGE:
        return list(predictions)
    exams = {at: exam for exam in units_of(rows, Level.PATIENT) for at in exam}
    answers: list[Prediction | None] = []
    for unit in units_of(rows, level):
        parts = [part for at in unit if (part := predictions[at])]
        if len(parts) < len(unit):
            answers.append(None)
            continue
        said = [(rows[at].eye, part) for at in exams[unit[0]] if (part := predictions[at])]
        calls = tuple((side, tuple(getattr(part, name) for name in _CALLS)) for side, part in said)
        grades = _unit_grades(calls, rows[unit[0]].eye if level is Level.EYE else None)
        if grades["gradable"]:
            grades = grades | {name: highest(getattr(part, name) for part in parts) for name in _NUMBERS}
        priority = max((part.exam_priority for part in parts if part.exam_priority), key=rank, default=None)
        answers.append(Prediction(parts[0].image, exam_priority=priority, **grades))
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
    severity = found if found is not Severity.NORMAL or cleared else prediction.severity
    return replace(prediction, flagged=flagged, severity=severity, aggressive=aggressive, laser=laser)


def reading(row: ManifestRow, reader: str) -> Prediction | None:
    """A human reader's labels as a prediction."""
    if reader not in row.readers:
        return None
    labels = given(row.readers[reader])
    if not labels.pop("gradable", True) and not labels:
        return Prediction(row.image, gradable=False)
    return Prediction(row.image, flagged=labels.pop("rop", None), **labels)


def _labelled_eyes(rows: Sequence[ManifestRow]) -> list[list[ManifestRow]]:
    """The rows by side. One of unknown side stands alone, and if ungradable matters only while an eye is unseen."""
    sides: dict[Laterality | None, list[ManifestRow]] = defaultdict(list)
    for row in rows:
        sides[row.eye].append(row)
    unknown = sides.pop(None, [])
    seen = {row.eye for row in rows if row.labels.gradable is not False}
    both_seen = seen >= set(Laterality)
    return [*sides.values(), *([row] for row in unknown if row.labels.gradable is not False or not both_seen)]


@lru_cache(maxsize=4096)
def _unit_grades(exam: tuple[_Calls, ...], side: Laterality | None) -> dict[str, Any]:
    """The answers for one eye of an exam or, without a side, for the patient."""
    parts = [_prediction(calls) for of_side, calls in exam if side in (None, of_side)]
    result = _assessed(exam)
    eyes = [eye for eye in result.eyes if side in (None, eye.laterality)]
    eyes = [eye for eye in eyes if eye.counts_for_severity]
    counted = {side, None} if side else {None, *(eye.laterality for eye in eyes)}
    reasons = {reason.cause for reason in result.reasons if reason.laterality in counted} - {Cause.SIDE_UNKNOWN}
    is_flagged = any(part.flagged for part in parts)
    if not is_flagged and not (eyes and all(eye.gradable_images for eye in eyes)):  # One eye cannot clear the other.
        return {"gradable": False}
    is_cleared = not reasons and all(part.flagged is False for part in parts if part.gradable)
    answers: dict[str, Any] = {"gradable": True, "flagged": True if is_flagged else False if is_cleared else None}
    for name, scale in _GRADES.items():
        if any(getattr(part, name) is not None for part in parts):
            grades = [getattr(eye, name) for eye in eyes]
            is_local = name in ("plus", "zone")  # These show in some views only.
            estimate = worst(scale, [grade for grade in grades if grade.assessed or not is_local]).estimate
            answers[name] = estimate is Sign.PRESENT if isinstance(estimate, Sign) else estimate
    return answers


@lru_cache(maxsize=4096)
def _assessed(exam: tuple[_Calls, ...]) -> ExamResult:
    """An exam in which no side is given counts as one eye."""
    default = None if any(side for side, _ in exam) else Laterality.RIGHT
    images = [_findings(place, side or default, calls) for place, (side, calls) in enumerate(exam)]
    return assess_exam(images, min_views=1)


def _prediction(calls: tuple[Any, ...]) -> Prediction:
    return Prediction(Path(), **dict(zip(_CALLS, calls, strict=True)))


@lru_cache(maxsize=4096)
def _findings(place: int, side: Laterality | None, calls: tuple[Any, ...]) -> ImageFindings:
    """A prediction as the rules take it. Each photograph counts as a full view, since test sets seldom hold all."""
    said = _prediction(calls)
    if not said.gradable:
        refusal = Refusal(said.refusal) if said.refusal in list(Refusal) else Refusal.POOR
        return ImageFindings(str(place), side, refusal)
    stage, plus = said.stage, said.plus
    if said.flagged is False:
        stage, plus = stage or Stage.NONE, plus or Plus.NORMAL
    is_explained = not said.flagged or said.laser or plus not in (None, Plus.NORMAL)
    is_stated = said.severity is not _severity(stage, plus, said.aggressive, None)
    return ImageFindings(
        str(place),
        side,
        looks_normal=stage is Stage.NONE and bool(is_explained),
        stage=_grade(Stage, stage, Stage.ONE if said.zone and not said.least_stage else said.least_stage),
        plus=_grade(Plus, plus, said.least_plus),
        zone=_grade(Zone, said.zone),
        predicted_severity=_grade(Severity, said.severity if is_stated else None),
        aggressive=_grade(Sign, _SIGNS[said.aggressive]),
        laser=_grade(Sign, _SIGNS[said.laser]),
        disc=Circle((0, 0), 1),
        shows_temporal=True,
        fingerprint=random.Random(place).getrandbits(256),
    )


def _grade(scale: type[T], estimate: T | None, least: T | None = None) -> Grade[T]:
    if estimate is not None:
        return Grade(estimate, frozenset({estimate}), Basis.MEASURED)
    return not_assessed(scale) if least is None else Grade(None, at_least(least), Basis.MEASURED)


def _filled(own: Labels, implied: Labels) -> Labels:
    stated = given(own)
    with suppress(Contradiction):
        return settle(replace(implied, **stated) if stated else implied)
    return own if stated else implied


def _severity(stage: Stage | None, plus: Plus | None, aggressive: bool | None, stated: Severity | None) -> Severity:
    """The least that the findings add up to."""
    derived = Severity.URGENT if aggressive else severity_of(stage or Stage.NONE, plus or Plus.NORMAL)
    return max(derived, stated or Severity.NORMAL, key=rank)


def _sign(stated: bool | None, probability: float | None, threshold: float) -> bool | None:
    return probability >= threshold if stated is None and probability is not None else stated
