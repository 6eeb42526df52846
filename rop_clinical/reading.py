"""What an ophthalmologist signs: each eye's grades, the decision and the next date."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from rop_clinical.etrop import etrop_type
from rop_clinical.eye import EyeResult, eye_name
from rop_clinical.grades import Etrop, Laterality, Plus, Priority, Severity, Stage, Zone, rank
from rop_clinical.severity import severity_of
from rop_clinical.triage import ExamResult

MAX_COMMENT = 2000


class Decision(StrEnum):
    RE_IMAGE = "re-image"  # Screening goes on by photographs.
    BEDSIDE = "bedside"
    TREAT = "treat"
    STOP = "stop"

    @property
    def least_priority(self) -> Priority:
        """A decision to treat is urgent, and one for the bedside is never routine."""
        return {Decision.TREAT: Priority.URGENT, Decision.BEDSIDE: Priority.REVIEW}.get(self, Priority.ROUTINE)


@dataclass(frozen=True, kw_only=True)
class EyeReading:
    """One eye in the terms of ICROP3. Raises ValueError, in a reader's words, for what is missing or contradictory."""

    assessable: bool = True
    zone: Zone | None = None  # Of the ROP or, without any, where the vessels end.
    stage: Stage | None = None
    plus: Plus | None = None
    incomplete_vascularisation: bool = False
    clock_hours: frozenset[int] = frozenset()  # Which of 1-12, as the examiner faces the eye.
    aggressive: bool = False
    regression: bool = False
    reactivation: bool = False

    def __post_init__(self) -> None:
        if self.assessable and self.incomplete_vascularisation and self.stage is None:
            object.__setattr__(self, "stage", Stage.NONE)
        fault = self._fault()
        if fault:
            raise ValueError(fault)

    def _fault(self) -> str | None:
        if not self.assessable:
            signs = self.incomplete_vascularisation, self.aggressive, self.regression, self.reactivation
            graded = self.stage is not None or self.zone or self.plus or self.clock_hours or any(signs)
            return "An eye that is not assessable cannot have grades." if graded else None
        if self.stage is None and not self.aggressive:
            return "Give the stage (0 for no ROP), or mark the eye as not assessable."
        if self.incomplete_vascularisation and self.shows_rop:
            return "Incomplete vascularisation is for an eye without ROP: choose one or the other."
        if self.zone is None and (self.shows_rop or self.incomplete_vascularisation) and not self.detached:
            return "Give the zone."
        if self.plus is None and not self.detached:
            return "Say whether the vessels are normal, pre-plus or plus."
        if not self.clock_hours <= set(range(1, 13)):
            return "Clock hours run from 1 to 12."
        if self.clock_hours and not self.shows_rop:
            return "Clock hours give the extent of ROP, and this eye has none."
        if self.regression and self.reactivation:
            return "Choose regression or reactivation, not both."
        return None

    @property
    def shows_rop(self) -> bool:
        """Whether the reader found a stage or aggressive ROP."""
        return bool(self.stage) or self.aggressive

    @property
    def detached(self) -> bool:
        """Whether the reader found stage 4 or 5."""
        return self.stage in (Stage.FOUR, Stage.FIVE)

    @property
    def etrop(self) -> Etrop | None:
        """The treatment type. None for an eye that is not assessable."""
        if not self.assessable:
            return None
        cell = etrop_type(self.zone or Zone.TWO, self.stage or Stage.NONE, self.plus or Plus.NORMAL)
        return max(cell, Etrop.REFER, key=rank) if self.aggressive else cell

    @property
    def severity(self) -> Severity | None:
        """None for an eye that is not assessable."""
        if not self.assessable:
            return None
        return Severity.URGENT if self.aggressive else severity_of(self.stage or Stage.NONE, self.plus or Plus.NORMAL)

    @property
    def priority(self) -> Priority:
        """What the same findings would give if the model had made them."""
        if not self.assessable:
            return Priority.INCOMPLETE
        if self.etrop is not Etrop.NEITHER:
            return Priority.URGENT
        if self.shows_rop or self.reactivation or self.plus is Plus.PRE_PLUS:
            return Priority.REVIEW
        return Priority.ROUTINE


@dataclass(frozen=True, kw_only=True)
class Reading:
    eyes: Mapping[Laterality, EyeReading]
    decision: Decision
    treat: frozenset[Laterality] = frozenset()  # The eyes that a decision to treat names, if it names any.
    next_exam: date | None = None  # Without one, the rules set it.
    comment: str = ""
    reader: str  # The full name, as printed.
    signed_at: datetime  # With its zone.
    accepted_suggestion: bool = False

    def __post_init__(self) -> None:
        for side in Laterality:
            if side not in self.eyes:
                raise ValueError(f"Grade the {eye_name(side).lower()}, or mark it as not assessable.")
        if self.treat and self.decision is not Decision.TREAT:
            raise ValueError("Name eyes to treat only with a decision to treat.")
        if len(self.comment) > MAX_COMMENT:
            raise ValueError(f"Shorten the comment to {MAX_COMMENT} characters.")
        if not self.reader.strip():
            raise ValueError("A reading needs the reader's name.")

    @property
    def priority(self) -> Priority:
        """That of the worse eye, or of the decision if that is more pressing."""
        eyes = [eye.priority for eye in self.eyes.values()]
        return max(self.decision.least_priority, *eyes, key=rank)

    @property
    def eyes_to_treat(self) -> list[Laterality]:
        """Those that the reader names; or else those with type 1, and any with aggressive ROP; or else both."""
        if self.decision is not Decision.TREAT:
            return []
        if self.treat:
            return [side for side in Laterality if side in self.treat]
        type_1 = [side for side in Laterality if self.eyes[side].etrop is Etrop.TYPE_1]
        if not type_1:
            return list(Laterality)
        return [side for side in Laterality if side in type_1 or self.eyes[side].aggressive]


def suggested_reading(exam: ExamResult) -> Mapping[Laterality, EyeReading]:
    """The model's findings as a reading. An eye that they do not settle is left out, for the reader to grade."""
    suggested = {}
    for side in Laterality:
        eye = exam.eye(side)
        if eye is None and exam.eye(None) is None:
            suggested[side] = EyeReading(assessable=False)
        elif eye and _is_settled(eye):
            suggested[side] = EyeReading(
                zone=_suggested_zone(eye),
                stage=eye.stage.estimate,
                plus=eye.plus.estimate,
                clock_hours=eye.clock_hours if eye.shows_rop else frozenset(),
                aggressive=eye.shows_aggressive,
            )
    return suggested


def _is_settled(eye: EyeResult) -> bool:
    if eye.side_disputed or eye.stage.estimate is None or eye.plus.estimate is None:
        return False
    if eye.shows_rop:
        return eye.stage.estimate > Stage.NONE and _suggested_zone(eye) is not None
    return not eye.gaps


def _suggested_zone(eye: EyeResult) -> Zone | None:
    """Photographs seldom prove zone III, so ROP outside zone I is suggested as zone II."""
    if not eye.shows_rop:
        return None
    outside_zone_one = Zone.ONE not in eye.zone.possible and Zone.TWO in eye.zone.possible
    return eye.zone.estimate or (Zone.TWO if outside_zone_one else None)
