"""An exam beside the infant's earlier ones: what has worsened, and what must not be forgotten."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from rop_clinical.assessment.triage import Cause, ExamResult, Reason, triaged
from rop_clinical.assessment.vessel_scale import Vascular
from rop_clinical.follow_up.reading import EyeReading, Reading, Substage
from rop_clinical.follow_up.treatments import Treatment
from rop_clinical.grades import (
    Basis,
    Grade,
    Laterality,
    Plus,
    Priority,
    Severity,
    Sign,
    Stage,
    T,
    Zone,
    not_assessed,
    rank,
)

# In standard deviations, and from no guideline. About 95% of the differences between views of one eye are less.
VASCULAR_RISE = 2.0


@dataclass(frozen=True)
class EyeGrades:
    laterality: Laterality | None
    stage: Grade[Stage]
    zone: Grade[Zone]
    plus: Grade[Plus]
    aggressive: Grade[Sign]
    severity: Grade[Severity]
    vascular: Vascular | None
    plus_score: float | None
    treated: bool
    side_disputed: bool
    substage: Substage | None = None  # Of stage 4, if a reader gave one.

    @property
    def shows_rop(self) -> bool:
        """Whether the eye has at least stage 1."""
        return self.stage.floor > Stage.NONE

    @property
    def diseased(self) -> bool:
        """Whether it has ROP of any kind, or plus disease."""
        return self.shows_rop or self.severity.floor is not Severity.NORMAL

    @property
    def signed_clear(self) -> bool:
        """Whether a reader assessed it and found no disease."""
        return self.severity.basis is Basis.SIGNED and not self.diseased

    @property
    def sure_side(self) -> Laterality | None:
        """The side, unless it is unknown or disputed."""
        return None if self.side_disputed else self.laterality

    @property
    def grades(self) -> tuple[Grade[Any], ...]:
        """Those that are compared over time."""
        return self.stage, self.zone, self.plus, self.aggressive


@dataclass(frozen=True)
class Visit:
    """As much of an exam as is compared over time."""

    when: datetime  # As its record believes it, without a zone.
    model_version: str
    priority: Priority
    eyes: tuple[EyeGrades, ...]
    signed: bool = False  # Whether the grades are a reader's.
    at_bedside: bool = False  # Whether it was by ophthalmoscopy, and so has no photographs.

    @classmethod
    def of(cls, exam: ExamResult, when: datetime, model_version: str) -> "Visit":
        """What later exams need of this one's result."""
        eyes = (
            EyeGrades(
                laterality=eye.laterality,
                stage=eye.stage,
                zone=eye.zone,
                plus=eye.plus,
                aggressive=eye.aggressive,
                severity=eye.severity,
                vascular=eye.vascular,
                plus_score=eye.plus_score,
                treated=eye.treated,
                side_disputed=eye.side_disputed,
            )
            for eye in exam.eyes
        )
        return cls(when, model_version, exam.priority, tuple(eyes))

    def as_read(self, *readings: Reading) -> "Visit":
        """With each eye's worst reading in place of the model's grades. Its scores and what it saw of scars stay."""
        eyes = tuple(_eye_as_read(side, worst_as_read(readings, side), self.eye(side)) for side in Laterality)
        priority = max((reading.priority for reading in readings), key=rank)
        return replace(self, priority=priority, eyes=eyes, signed=True)

    def or_worse(self, other: "Visit") -> "Visit":
        """Each eye as whichever of two accounts of one exam finds more in it."""
        sides = ([eye for eye in (self.eye(side), other.eye(side)) if eye] for side in (*Laterality, None))
        return replace(self, eyes=tuple(max(eyes, key=_badness) for eyes in sides if eyes), signed=False)

    def eye(self, laterality: Laterality | None) -> EyeGrades | None:
        """The grades of this side, if the visit has any."""
        return next((eye for eye in self.eyes if eye.laterality is laterality), None)

    def eyes_that_may_be(self, side: Laterality | None) -> list[EyeGrades]:
        """Where either side is not sure, any eye may be the same one."""
        return [eye for eye in self.eyes if side is None or eye.sure_side in (side, None)]


@dataclass(frozen=True)
class Worsening:
    laterality: Laterality | None  # None if it is not sure which eye is worse.
    since: Visit
    before: Grade[Any] | Vascular
    after: Grade[Any] | Vascular


def worst_as_read(readings: Iterable[Reading], side: Laterality) -> EyeReading:
    """Return the gravest account of this eye. It is one reader's whole account, never a mixture that none signed."""
    return max((reading.eyes[side] for reading in readings), key=_gravity)


def treatments_before(day: date, side: Laterality, treatments: Iterable[Treatment]) -> list[Treatment]:
    """Return this eye's treatments before an exam. One on the exam's own day is taken to have followed the exam."""
    return [given for given in treatments if given.side is side and given.on < day]


def worsening(others: Sequence[Visit], visit: Visit, treatments: Sequence[Treatment] = ()) -> list[Worsening]:
    """Each measure of each eye against the last exam that could tell, so that a poor exam between hides nothing.

    A treated eye is compared only with the exams since its last treatment.
    """
    earlier = sorted((other for other in others if other.when < visit.when), key=lambda v: v.when, reverse=True)
    of_grades: list[Worsening] = []
    of_vessels: list[Worsening] = []
    for eye in visit.eyes:
        comparable = [other for other in earlier if not _is_treated_between(eye, other, visit, treatments)]
        of_grades += _worse_grades(eye, comparable)
        of_vessels += _worse_vessels(eye, comparable, visit.model_version)
    changes = dict.fromkeys([*of_grades, *of_vessels])
    return sorted(changes, key=lambda change: [*Laterality, None].index(change.laterality))


def with_history(
    exam: ExamResult,
    visit: Visit,
    others: Sequence[Visit],
    treatments: Sequence[Treatment] = (),
    from_record: Sequence[Reason] = (),
) -> ExamResult:
    """The result, raised to `review` by worsening, treatment, or earlier ROP that no reader has signed as gone.

    `from_record` are any further reasons that the infant's record gives.
    """
    earlier = [other for other in others if other.when <= visit.when]
    worse = dict.fromkeys(change.laterality for change in worsening(earlier, visit, treatments))
    reasons = [Reason(side, Cause.WORSE, "worse than at an earlier exam", side is None) for side in worse]
    reasons += [Reason(given.side, Cause.TREATED, given.text) for given in treatments]
    reasons += from_record
    for side in (*Laterality, None):
        past = [(other, eye) for other in earlier for eye in other.eyes if eye.sure_side is side]
        today = visit.eyes_that_may_be(side)
        diseased = [(other, eye) for other, eye in past if eye.diseased and not _signed_gone(side, other, earlier)]
        if diseased and not any(eye.diseased for eye in today):
            other, eye = max(diseased, key=_worst_then_latest)
            earlier_rop = f"earlier ROP ({_disease(eye)}, {_ago(other, visit)}) is not seen in these images"
            reasons.append(Reason(side, Cause.EARLIER_ROP, earlier_rop, side is None))
        if any(eye.treated for _, eye in past) and not any(eye.treated for eye in today):
            treatment = "earlier treatment (laser scars at an earlier exam)"
            reasons.append(Reason(side, Cause.EARLIER_LASER, treatment, side is None))
    return triaged(exam.eyes, exam.severity, [*exam.reasons, *reasons])


def _is_treated_between(eye: EyeGrades, earlier: Visit, visit: Visit, treatments: Sequence[Treatment]) -> bool:
    """An eye whose side is not sure counts as treated only if both eyes were."""
    sides = [eye.sure_side] if eye.sure_side else list(Laterality)
    for side in sides:
        by_then = treatments_before(earlier.when.date(), side, treatments)
        if by_then == treatments_before(visit.when.date(), side, treatments):
            return False
    return True


def _gravity(eye: EyeReading) -> tuple[int, ...]:
    """Detachment and aggressive ROP lie outside the ETROP table, and come before it."""
    zone = eye.zone if eye.shows_rop else None
    grades = eye.etrop, eye.stage, eye.substage, eye.plus, zone
    ranks = [-1 if grade is None else rank(grade) for grade in grades]
    return rank(eye.priority), eye.detached, eye.aggressive, *ranks, eye.reactivation


def _signed_gone(side: Laterality | None, seen: Visit, visits: Sequence[Visit]) -> bool:
    """Disease of unknown side is gone only once both eyes are."""
    clear = {eye.laterality for later in visits if later.when > seen.when for eye in later.eyes if eye.signed_clear}
    return side in clear if side else clear >= set(Laterality)


def _eye_as_read(side: Laterality, read: EyeReading, model: EyeGrades | None) -> EyeGrades:
    aggressive = Sign.PRESENT if read.aggressive else Sign.ABSENT
    measured = model if model and not model.side_disputed else None
    return EyeGrades(
        laterality=side,
        stage=_signed(Stage, read.stage),
        zone=_signed(Zone, read.zone if read.shows_rop else None),
        plus=_signed(Plus, read.plus),
        aggressive=_signed(Sign, aggressive if read.assessable or read.aggressive else None),
        severity=_signed(Severity, read.severity),
        vascular=measured.vascular if measured else None,
        plus_score=measured.plus_score if measured else None,
        treated=bool(model and model.treated),
        side_disputed=False,
        substage=read.substage,
    )


def _signed(scale: type[T], value: T | None) -> Grade[T]:
    return not_assessed(scale) if value is None else Grade(value, frozenset({value}), Basis.SIGNED)


def _badness(eye: EyeGrades) -> tuple[int, int]:
    return rank(eye.severity.floor), eye.stage.floor


def _worse_grades(now: EyeGrades, latest_first: Sequence[Visit]) -> Iterator[Worsening]:
    for measure, after in enumerate(now.grades):
        for other in latest_first:
            before = _upper_bound(other, now.sure_side, measure)
            if before is not None:
                if rank(after.floor) > _ceiling(before):
                    yield Worsening(now.sure_side, other, before, after)
                break


def _upper_bound(visit: Visit, side: Laterality | None, measure: int) -> Grade[Any] | None:
    """The worst that this eye may have been at that visit. None if the visit could not tell."""
    if any(visit.eye(needed) is None for needed in ([side] if side else Laterality)):
        return None
    grades = [eye.grades[measure] for eye in visit.eyes_that_may_be(side) if eye.laterality or eye.diseased]
    highest = max(grades, key=_ceiling)
    return highest if _tells(highest) else None


def _worse_vessels(now: EyeGrades, latest_first: Sequence[Visit], model_version: str) -> Iterator[Worsening]:
    for other in latest_first:
        scores = [eye.vascular for eye in other.eyes_that_may_be(now.sure_side) if eye.vascular]
        if now.vascular and scores and other.model_version == model_version:  # Each model has its own scale.
            before = max(scores, key=lambda vascular: vascular.score)
            if now.vascular.score - before.score >= VASCULAR_RISE:
                yield Worsening(now.sure_side, other, before, now.vascular)
            return


def _ceiling(grade: Grade[Any]) -> int:
    return max(map(rank, grade.candidates))


def _tells(grade: Grade[Any]) -> bool:
    return grade.estimate is not None or len(grade.not_ruled_out) < len(type(grade.floor).__members__)


def _worst_then_latest(seen: tuple[Visit, EyeGrades]) -> tuple[int, int, datetime]:
    visit, eye = seen
    return *_badness(eye), visit.when


def _disease(eye: EyeGrades) -> str:
    names = {
        "aggressive ROP": eye.aggressive.floor is Sign.PRESENT,
        f"stage {eye.stage.floor.value}": bool(eye.stage.estimate),
        "plus disease": eye.plus.floor is Plus.PLUS,
    }
    return ", ".join(name for name, found in names.items() if found) or "not staged"


def _ago(earlier: Visit, visit: Visit) -> str:
    days = (visit.when.date() - earlier.when.date()).days
    return {0: "the same day", 1: "the day before"}.get(days, f"{days} days before")
