"""What an ophthalmologist signs: each eye's grades, the decision and the next date."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from rop_clinical.assessment.etrop import etrop_type
from rop_clinical.assessment.eye import EyeResult, eye_name
from rop_clinical.assessment.severity import severity_of
from rop_clinical.assessment.triage import ExamResult
from rop_clinical.grades import Etrop, Laterality, Plus, Priority, Severity, Stage, Zone, rank

MAX_COMMENT = 2000
MAX_OTHER_FINDINGS = 200


class Decision(StrEnum):
    """What the reader decides should happen next."""

    RE_IMAGE = "re-image"  # Screening goes on by photographs.
    BEDSIDE = "bedside"
    TREAT = "treat"
    STOP = "stop"

    @property
    def least_priority(self) -> Priority:
        """The lowest priority that a reading with this decision can have."""
        if self is Decision.TREAT:
            return Priority.URGENT
        if self is Decision.BEDSIDE:
            return Priority.REVIEW
        return Priority.ROUTINE


class Substage(StrEnum):
    """How far a partial retinal detachment, which is stage 4, reaches."""

    A = "A"  # The fovea is attached.
    B = "B"  # The fovea is detached.


@dataclass(frozen=True, kw_only=True)
class EyeReading:
    """One eye in the terms of ICROP3. Raises ValueError, in a reader's words, for what is missing or contradictory."""

    assessable: bool = True  # False if the eye cannot be staged. Whatever else was seen in it still counts.
    zone: Zone | None = None  # Of the ROP or, without any, where the vessels end.
    notch: bool = False  # Only a notch of one or two clock hours reaches that zone.
    stage: Stage | None = None
    substage: Substage | None = None
    plus: Plus | None = None
    incomplete_vascularisation: bool = False
    clock_hours: frozenset[int] = frozenset()  # Which of 1-12, as the examiner faces the eye.
    aggressive: bool = False
    regression: bool = False
    reactivation: bool = False
    persistent_avascular_retina: bool = False
    other_findings: str = ""  # Such as a haemorrhage or a cataract.

    def __post_init__(self) -> None:
        if self.assessable and self.incomplete_vascularisation and self.stage is None:
            object.__setattr__(self, "stage", Stage.NONE)
        fault = self._contradiction() or self._omission()
        if fault:
            raise ValueError(fault)

    def _omission(self) -> str | None:
        if not self.assessable:
            return None
        if self.stage is None and not self.aggressive:
            return "Give the stage (0 for no ROP), or mark the eye as not assessable."
        if self.zone is None and (self.shows_rop or self.incomplete_vascularisation) and not self.detached:
            return "Give the zone."
        if self.plus is None and not self.detached:
            return "Say whether the vessels are normal, pre-plus or plus."
        return None

    def _contradiction(self) -> str | None:
        if not self.assessable and (self.stage is not None or self.incomplete_vascularisation):
            return "An eye that is not assessable cannot have a stage."
        if self.incomplete_vascularisation and self.shows_rop:
            return "Incomplete vascularisation is for an eye without ROP: choose one or the other."
        if self.substage and self.stage is not Stage.FOUR:
            return "Only stage 4 is divided into A and B."
        if self.notch and self.zone in (None, Zone.THREE):
            return "A notch reaches into zone I or II: give that zone."
        if len(self.other_findings) > MAX_OTHER_FINDINGS:
            return f"Shorten the other findings to {MAX_OTHER_FINDINGS} characters."
        if not self.clock_hours <= set(range(1, 13)):
            return "Clock hours run from 1 to 12."
        if self.stage is Stage.NONE and not self.aggressive and (self.clock_hours or self.notch):
            return "Clock hours and a notch describe ROP, and this eye has none."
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
        """The ETROP type. An eye that is not assessable has none, unless what was seen calls for the bedside."""
        if not self.assessable:
            needs_bedside = self.aggressive or self.plus is Plus.PLUS
            return Etrop.REFER if needs_bedside else None
        by_table = etrop_type(self.zone or Zone.TWO, self.stage or Stage.NONE, self.plus or Plus.NORMAL)
        if self.aggressive:
            return max(by_table, Etrop.REFER, key=rank)
        return by_table

    @property
    def severity(self) -> Severity | None:
        """The severity. An eye that is not assessable has none, unless plus disease or aggressive ROP was seen."""
        if self.etrop is None:
            return None
        if self.aggressive:
            return Severity.URGENT
        return severity_of(self.stage or Stage.NONE, self.plus or Plus.NORMAL)

    @property
    def priority(self) -> Priority:
        """The priority that the same findings would have if the model had made them."""
        if self.etrop not in (None, Etrop.NEITHER):
            return Priority.URGENT
        if self.shows_rop or self.reactivation or self.plus is Plus.PRE_PLUS:
            return Priority.REVIEW
        if self.assessable:
            return Priority.ROUTINE
        if self.zone is Zone.ONE or self.clock_hours or self.notch:
            return Priority.REVIEW
        return Priority.INCOMPLETE


@dataclass(frozen=True, kw_only=True)
class Reading:
    """An ophthalmologist's signed grades and decision. Raises ValueError, in a reader's words, if it is unsound."""

    eyes: Mapping[Laterality, EyeReading]
    decision: Decision
    treat: frozenset[Laterality] = frozenset()  # The eyes that a decision to treat names, if it names any.
    next_exam: date | None = None  # Without one, the rules set it.
    comment: str = ""
    reader: str  # The full name, as printed.
    signed_at: datetime  # With its zone.
    accepted_suggestion: bool = False
    blind: bool = False  # The model's opinion was hidden from the reader.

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
        """The priority of the worse eye, or of the decision if that is more pressing."""
        eyes = [eye.priority for eye in self.eyes.values()]
        return max(self.decision.least_priority, *eyes, key=rank)

    @property
    def eyes_to_treat(self) -> list[Laterality]:
        """The eyes that a decision to treat is for.

        They are those that the reader names. If none are named and some eye has type 1 ROP, they are the eyes with
        type 1 or aggressive ROP. Otherwise they are both.
        """
        if self.decision is not Decision.TREAT:
            return []
        if self.treat:
            return [side for side in Laterality if side in self.treat]
        type_1 = [side for side in Laterality if self.eyes[side].etrop is Etrop.TYPE_1]
        if not type_1:
            return list(Laterality)
        return [side for side in Laterality if side in type_1 or self.eyes[side].aggressive]


def suggested_reading(exam: ExamResult) -> Mapping[Laterality, EyeReading]:
    """Return the model's findings as a reading. An eye that they do not settle is left for the reader to grade."""
    suggested = {}
    for side in Laterality:
        eye = exam.eye(side)
        if eye is None and exam.eye(None) is None:
            suggested[side] = EyeReading(assessable=False)
        elif eye and _is_settled(eye):
            clock_hours = eye.clock_hours if eye.shows_rop else frozenset()
            suggested[side] = EyeReading(
                zone=_suggested_zone(eye),
                stage=eye.stage.estimate,
                plus=eye.plus.estimate,
                clock_hours=clock_hours,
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
    """Return the zone to suggest. Photographs seldom prove zone III, so ROP outside zone I is suggested as zone II."""
    if not eye.shows_rop:
        return None
    if eye.zone.estimate:
        return eye.zone.estimate
    if Zone.ONE not in eye.zone.possible and Zone.TWO in eye.zone.possible:
        return Zone.TWO
    return None
