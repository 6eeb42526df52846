"""An exam beside the infant's earlier ones: what has worsened, and what must not be forgotten."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import Enum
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
    """One eye's grades at one visit, without its images."""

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
        """The grades that are compared over time."""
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
        """Return as much of an exam's result as later exams need."""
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
        """Return the visit with each eye's worst reading in place of the model's grades.

        The model's scores, and what it saw of laser scars, are kept.
        """
        eyes = tuple(_eye_as_read(side, worst_as_read(readings, side), self.eye(side)) for side in Laterality)
        priority = max((reading.priority for reading in readings), key=rank)
        return replace(self, priority=priority, eyes=eyes, signed=True)

    def or_worse(self, other: "Visit") -> "Visit":
        """Combine two accounts of one exam, taking each eye from the account that finds more disease in it."""
        eyes = []
        for side in (*Laterality, None):
            accounts = [eye for eye in (self.eye(side), other.eye(side)) if eye]
            if accounts:
                eyes.append(max(accounts, key=_severity_and_stage))
        return replace(self, eyes=tuple(eyes), signed=False)

    def eye(self, laterality: Laterality | None) -> EyeGrades | None:
        """Return the grades of this side, if the visit has any."""
        return next((eye for eye in self.eyes if eye.laterality is laterality), None)

    def eyes_that_may_be(self, side: Laterality | None) -> list[EyeGrades]:
        """Return the eyes that may be this one. Where either side is not sure, any eye may be."""
        return [eye for eye in self.eyes if side is None or eye.sure_side in (side, None)]


@dataclass(frozen=True)
class Worsening:
    """One grade or score of one eye that is worse than it was at an earlier visit."""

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
    """Return how this visit is worse than those before it.

    Each grade is compared with the last exam that assessed it, so that a poor exam in between hides nothing.
    A treated eye is compared only with the exams since its last treatment.
    """
    earlier = [other for other in others if other.when < visit.when]
    earlier.sort(key=lambda other: other.when, reverse=True)
    of_grades: list[Worsening] = []
    of_vessels: list[Worsening] = []
    for eye in visit.eyes:
        comparable = [other for other in earlier if not _is_treated_between(eye, other, visit, treatments)]
        of_grades += _worse_substage(eye, comparable)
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
    """Raise the result to `review` for worsening, treatment, or earlier ROP that no reader has signed as gone.

    `from_record` are any further reasons that the infant's record gives.
    """
    earlier = [other for other in others if other.when <= visit.when]
    worse_sides = dict.fromkeys(change.laterality for change in worsening(earlier, visit, treatments))
    reasons = [_reason(side, Cause.WORSE, "worse than at an earlier exam") for side in worse_sides]
    reasons += [Reason(given.side, Cause.TREATED, given.text) for given in treatments]
    reasons += from_record
    for side in (*Laterality, None):
        reasons += _no_longer_seen(side, visit, earlier)
    return triaged(exam.eyes, exam.severity, [*exam.reasons, *reasons])


def _no_longer_seen(side: Laterality | None, visit: Visit, earlier: Sequence[Visit]) -> Iterator[Reason]:
    """Yield a reason for any ROP, and any laser scars, that an earlier visit showed and this one does not."""
    past: list[tuple[Visit, EyeGrades]] = []
    for other in earlier:
        past += [(other, eye) for eye in other.eyes if eye.sure_side is side]
    today = visit.eyes_that_may_be(side)
    diseased = [(other, eye) for other, eye in past if eye.diseased and not _is_signed_as_gone(side, other, earlier)]
    if diseased and not any(eye.diseased for eye in today):
        other, eye = max(diseased, key=_worst_then_latest)
        words = f"earlier ROP ({_disease(eye)}, {_ago(other, visit)}) is not seen in these images"
        yield _reason(side, Cause.EARLIER_ROP, words)
    if any(eye.treated for _, eye in past) and not any(eye.treated for eye in today):
        yield _reason(side, Cause.EARLIER_LASER, "earlier treatment (laser scars at an earlier exam)")


def _reason(sure_side: Laterality | None, cause: Cause, finding: str) -> Reason:
    return Reason(sure_side, cause, finding, side_disputed=sure_side is None)


def _is_treated_between(eye: EyeGrades, earlier: Visit, visit: Visit, treatments: Sequence[Treatment]) -> bool:
    """Whether the eye was treated between two visits. If its side is not sure, both eyes must have been."""
    sides = [eye.sure_side] if eye.sure_side else list(Laterality)
    for side in sides:
        by_then = treatments_before(earlier.when.date(), side, treatments)
        if by_then == treatments_before(visit.when.date(), side, treatments):
            return False
    return True


def _gravity(eye: EyeReading) -> tuple[int, ...]:
    """Return a sort key by which the graver reading of an eye is the greater.

    Detachment and aggressive ROP lie outside the ETROP table, and come before it.
    """
    zone = eye.zone if eye.shows_rop else None
    grades = eye.etrop, eye.stage, eye.substage, eye.plus, zone
    ranks = [_rank_if_given(grade) for grade in grades]
    return rank(eye.priority), eye.detached, eye.aggressive, *ranks, eye.reactivation


def _rank_if_given(value: Enum | None) -> int:
    """Return a value's rank. One that the reader left out ranks below every other."""
    return -1 if value is None else rank(value)


def _is_signed_as_gone(side: Laterality | None, seen: Visit, visits: Sequence[Visit]) -> bool:
    """Whether a reader has found the eye clear since disease was seen. For an unknown side, both eyes must be."""
    clear = set()
    for later in visits:
        if later.when > seen.when:
            clear |= {eye.laterality for eye in later.eyes if eye.signed_clear}
    if side is None:
        return clear >= set(Laterality)
    return side in clear


def _eye_as_read(side: Laterality, read: EyeReading, model: EyeGrades | None) -> EyeGrades:
    aggressive = None
    if read.aggressive:
        aggressive = Sign.PRESENT
    elif read.assessable:
        aggressive = Sign.ABSENT
    zone_of_rop = read.zone if read.shows_rop else None
    eye = EyeGrades(
        laterality=side,
        stage=_signed(Stage, read.stage),
        zone=_signed(Zone, zone_of_rop),
        plus=_signed(Plus, read.plus),
        aggressive=_signed(Sign, aggressive),
        severity=_signed(Severity, read.severity),
        vascular=None,
        plus_score=None,
        treated=model is not None and model.treated,
        side_disputed=False,
        substage=read.substage,
    )
    if model and not model.side_disputed:
        return replace(eye, vascular=model.vascular, plus_score=model.plus_score)
    return eye


def _signed(scale: type[T], value: T | None) -> Grade[T]:
    if value is None:
        return not_assessed(scale)
    return Grade(value, frozenset({value}), Basis.SIGNED)


def _severity_and_stage(eye: EyeGrades) -> tuple[int, int]:
    return rank(eye.severity.floor), eye.stage.floor


def _worse_grades(now: EyeGrades, latest_first: Sequence[Visit]) -> Iterator[Worsening]:
    for measure, after in enumerate(now.grades):
        for other in latest_first:
            before = _upper_bound(other, now.sure_side, measure)
            if before is not None:
                if rank(after.floor) > _worst_rank(before):
                    yield Worsening(now.sure_side, other, before, after)
                break


def _worse_substage(now: EyeGrades, latest_first: Sequence[Visit]) -> Iterator[Worsening]:
    """Yield a change from stage 4A to 4B, in which the detachment has reached the fovea."""
    if now.substage is not Substage.B:
        return
    for other in latest_first:
        before = other.eye(now.sure_side)
        if before is None or before.side_disputed:
            continue
        if before.substage is Substage.A:
            yield Worsening(now.sure_side, other, _signed(Substage, Substage.A), _signed(Substage, Substage.B))
        # An exam that leaves stage 4 possible, and does not say A or B, hides nothing.
        if before.substage or Stage.FOUR not in before.stage.candidates:
            return


def _upper_bound(visit: Visit, side: Laterality | None, measure: int) -> Grade[Any] | None:
    """Return the worst that this eye may have been at that visit, or None if the visit could not tell.

    `measure` is a position in `EyeGrades.grades`.
    """
    needed_sides = [side] if side else list(Laterality)
    if any(visit.eye(needed) is None for needed in needed_sides):
        return None
    grades = [eye.grades[measure] for eye in visit.eyes_that_may_be(side) if eye.laterality or eye.diseased]
    highest = max(grades, key=_worst_rank)
    return highest if _is_informative(highest) else None


def _worse_vessels(now: EyeGrades, latest_first: Sequence[Visit], model_version: str) -> Iterator[Worsening]:
    for other in latest_first:
        scores = [eye.vascular for eye in other.eyes_that_may_be(now.sure_side) if eye.vascular]
        if now.vascular and scores and other.model_version == model_version:  # Each model has its own scale.
            before = max(scores, key=lambda vascular: vascular.score)
            if now.vascular.score - before.score >= VASCULAR_RISE:
                yield Worsening(now.sure_side, other, before, now.vascular)
            return


def _worst_rank(grade: Grade[Any]) -> int:
    return max(map(rank, grade.candidates))


def _is_informative(grade: Grade[Any]) -> bool:
    """Whether the grade has an estimate, or rules anything out."""
    scale = type(grade.floor)
    return grade.estimate is not None or grade.not_ruled_out != set(scale.__members__.values())


def _worst_then_latest(seen: tuple[Visit, EyeGrades]) -> tuple[int, int, datetime]:
    visit, eye = seen
    return *_severity_and_stage(eye), visit.when


def _disease(eye: EyeGrades) -> str:
    names = []
    if eye.aggressive.floor is Sign.PRESENT:
        names.append("aggressive ROP")
    if eye.stage.estimate:
        names.append(f"stage {eye.stage.estimate.value}")
    if eye.plus.floor is Plus.PLUS:
        names.append("plus disease")
    return ", ".join(names) or "not staged"


def _ago(earlier: Visit, visit: Visit) -> str:
    days = (visit.when.date() - earlier.when.date()).days
    return {0: "the same day", 1: "the day before"}.get(days, f"{days} days before")
