"""Whether an eye has worsened since earlier exams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rop_clinical.findings import Vascular
from rop_clinical.grades import Grade, Laterality, Plus, Priority, Sign, Stage, Zone, not_assessed, rank
from rop_clinical.triage import ExamResult

VASCULAR_RISE = 1.5  # In standard deviations. The product's own threshold, from no guideline.
_NO_SIGN = not_assessed(Sign)


@dataclass(frozen=True)
class EyeGrades:
    laterality: Laterality | None
    stage: Grade[Stage]
    zone: Grade[Zone]
    plus: Grade[Plus]
    vascular: Vascular | None
    aggressive: Grade[Sign] = _NO_SIGN
    treated: bool = False
    plus_score: float | None = None

    @property
    def shows_rop(self) -> bool:
        return Stage.NONE not in self.stage.candidates


@dataclass(frozen=True)
class Visit:
    """As much of an exam as is compared over time."""

    when: datetime  # By the camera's clock, without a zone.
    model_version: str
    priority: Priority
    eyes: tuple[EyeGrades, ...]

    @classmethod
    def of(cls, exam: ExamResult, when: datetime, model_version: str) -> "Visit":
        eyes = (
            EyeGrades(
                eye.laterality, eye.stage, eye.zone, eye.plus, eye.vascular, eye.aggressive, eye.treated, eye.plus_score
            )
            for eye in exam.eyes
        )
        return cls(when, model_version, exam.priority, tuple(eyes))

    def eye(self, laterality: Laterality | None) -> EyeGrades | None:
        return next((eye for eye in self.eyes if eye.laterality is laterality), None)


@dataclass(frozen=True)
class Worsening:
    laterality: Laterality
    since: Visit
    before: Grade[Any] | Vascular
    after: Grade[Any] | Vascular


def worsening(earlier: Sequence[Visit], visit: Visit) -> list[Worsening]:
    """Each measure of each eye against the last exam that could tell, so that a poor exam between hides nothing."""
    latest_first = sorted((other for other in earlier if other.when < visit.when), key=lambda v: v.when, reverse=True)
    return [change for side in Laterality for change in _of_eye(side, latest_first, visit)]


def _of_eye(side: Laterality, latest_first: Sequence[Visit], visit: Visit) -> Iterator[Worsening]:
    now = visit.eye(side)
    if now is None:
        return
    past = [(other, eye) for other in latest_first if (eye := other.eye(side))]
    treated = [other.when for other, eye in [*past, (visit, now)] if eye.treated]
    if treated:  # Nothing is compared across a treatment.
        past = [(other, eye) for other, eye in past if other.when >= min(treated)]
    stages = [(other, eye.stage) for other, eye in past if eye.stage.assessed]
    if now.shows_rop and stages and not any(_tells(stage) for _, stage in stages):
        yield Worsening(side, *stages[0], now.stage)  # ROP is seen for the first time.
    measures: list[tuple[Grade[Any], Sequence[tuple[Visit, Grade[Any]]]]] = [
        (now.stage, stages),
        (now.zone, [(other, eye.zone) for other, eye in past]),
        (now.plus, [(other, eye.plus) for other, eye in past]),
        (now.aggressive, [(other, eye.aggressive) for other, eye in past]),
    ]
    for after, grades in measures:
        last = next(((other, grade) for other, grade in grades if _tells(grade)), None)
        if last and min(map(rank, after.candidates)) > max(map(rank, last[1].candidates)):
            yield Worsening(side, *last, after)
    # Each model has its own scale.
    scores = [
        (other, eye.vascular) for other, eye in past if eye.vascular and other.model_version == visit.model_version
    ]
    if now.vascular and scores and now.vascular.score - scores[0][1].score >= VASCULAR_RISE:
        yield Worsening(side, *scores[0], now.vascular)


def _tells(grade: Grade[Any]) -> bool:
    return len(grade.candidates) < len(type(grade.ordered[0]).__members__)
