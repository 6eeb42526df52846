"""What one photograph shows. Positions are (column, row) in the pixels of the source frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from math import isfinite

from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.assessment.vessel_scale import Vascular, VesselScale
from rop_clinical.grades import Grade, Laterality, Plus, Severity, Sign, Stage, Zone, not_assessed

Point = tuple[float, float]

_NO_STAGE = not_assessed(Stage)
_NO_PLUS = not_assessed(Plus)
_NO_SIGN = not_assessed(Sign)
_NO_ZONE = not_assessed(Zone)
_NO_SEVERITY = not_assessed(Severity)


class AfterLaser(StrEnum):
    """What an eye with laser scars also shows, from best to worst."""

    NO_RIDGE = "no-ridge"
    RIDGE = "ridge"  # Or any other sign of ROP.
    MAYBE_UNTREATED = "maybe-untreated"  # Stage 3 or zone I.
    DETACHMENT = "detachment"


@dataclass(frozen=True)
class Circle:
    """A circle in the pixels of the source frame."""

    centre: Point
    radius: float


@dataclass(frozen=True)
class Box:
    """A rectangle in which a detector found something."""

    label: str
    probability: float
    top_left: Point
    bottom_right: Point

    @property
    def corners(self) -> tuple[Point, ...]:
        """The four corners, clockwise from the top left."""
        left, top = self.top_left
        right, bottom = self.bottom_right
        return (left, top), (right, top), (right, bottom), (left, bottom)


class FieldPart(StrEnum):
    """The middle of a camera's field, and the four sectors around it."""

    MIDDLE = "middle"
    LEFT = "left"
    RIGHT = "right"
    TOP = "top"
    BOTTOM = "bottom"


@dataclass(frozen=True)
class Framing:
    """Where the landmarks lie in a photograph, even a poor one, which tells which view of the protocol it is.

    Positions are measured from the middle of the camera's field, in radii of that field.
    """

    disc: Point | None
    fovea: Point | None
    hidden: Mapping[FieldPart, Refusal] = field(default_factory=dict, hash=False)  # Each with the fault that hides it.


@dataclass(frozen=True)
class ImageFindings:
    """All that the model says of one photograph, or why it says nothing."""

    source: str  # A path or a frame's key; unique within an exam.
    laterality: Laterality | None  # As the header or the file name states it.
    refusal: Refusal | None = None
    rop_probability: float | None = None
    looks_normal: bool = False  # Positive evidence of health, never the mere lack of a finding.
    stage: Grade[Stage] = _NO_STAGE
    plus: Grade[Plus] = _NO_PLUS
    zone: Grade[Zone] = _NO_ZONE  # Of the ROP in this image.
    predicted_severity: Grade[Severity] = _NO_SEVERITY  # From a model that predicts it directly.
    aggressive: Grade[Sign] = _NO_SIGN  # Aggressive ROP.
    laser: Grade[Sign] = _NO_SIGN  # Laser scars.
    aggressive_probability: float | None = None
    laser_probability: float | None = None
    plus_probability: float | None = None  # Of plus, as against normal or pre-plus.
    plus_score: float | None = None  # The vascular severity scale: 1-3 normal, 4-6 pre-plus, 7-9 plus.
    vascular: Vascular | None = None
    vessel_scale: VesselScale | None = None  # None if the view is too poor for its vessels to be measured.
    quality: float | None = None  # The share of the field in which a ridge could have been seen, 0-1.
    unseen: tuple[tuple[Point, ...], ...] = ()  # Outlines of the rest. "Normal" does not speak for what they hold.
    retake: Refusal | None = None  # The fault of a view that was graded, but whose finding that fault may have caused.
    disc: Circle | None = None
    fovea: Point | None = None
    zone_one: Circle | None = None
    ridge: tuple[tuple[Point, ...], ...] = ()  # Outlines; the first point is not repeated.
    boxes: tuple[Box, ...] = ()
    clock_hours: frozenset[int] = frozenset()  # 1-12, as the examiner faces the eye.
    shows_temporal: bool = False
    framing: Framing | None = None  # None if it shows no retina, or an earlier release graded it.
    implied_laterality: Laterality | None = None  # From the disc and the fovea.
    fingerprint: int = 0  # A perceptual hash: copies of one photograph differ in few bits.
    after_laser: AfterLaser | None = None  # Set by the rules on each image of a treated eye; never by a grader.
    possible_laser: bool = False  # It resembles a lasered retina. Only ever a notice to check the treatment record.

    def __post_init__(self) -> None:
        if not all(isfinite(number) for number in self._numbers()):  # NaN passes every threshold unnoticed.
            raise ValueError("a finding holds a number that is not finite")

    def _numbers(self) -> list[float]:
        numbers = [
            self.rop_probability,
            self.aggressive_probability,
            self.laser_probability,
            self.plus_probability,
            self.plus_score,
            self.quality,
        ]
        if self.fovea:
            numbers += self.fovea
        if self.vascular:
            numbers += [self.vascular.score, self.vascular.percentile]
        for circle in (self.disc, self.zone_one):
            if circle:
                numbers += [*circle.centre, circle.radius]
        for box in self.boxes:
            numbers += [box.probability, *box.top_left, *box.bottom_right]
        return [number for number in numbers if number is not None]

    @property
    def gradable(self) -> bool:
        """Whether the image was not refused."""
        return self.refusal is None

    @property
    def outcome(self) -> Outcome | None:
        """What became of an image that was not graded. It is None for one that was."""
        return self.refusal.outcome if self.refusal else None

    @property
    def blocks_routine(self) -> bool:
        """Whether it was refused for a reason that keeps its exam from being `routine`."""
        return self.refusal is not None and self.refusal.blocks_routine

    @property
    def shows_rop(self) -> bool:
        """Whether it has a stage, aggressive ROP, or a predicted severity other than normal."""
        return self.gradable and (
            Stage.NONE not in self.stage.candidates
            or self.shows_aggressive
            or Severity.NORMAL not in self.predicted_severity.candidates
        )

    @property
    def shows_aggressive(self) -> bool:
        """Whether aggressive ROP is certain in a gradable image."""
        return self.gradable and self.aggressive.candidates == {Sign.PRESENT}

    @property
    def shows_laser(self) -> bool:
        """Whether laser scars are certain in a gradable image."""
        return self.gradable and self.laser.candidates == {Sign.PRESENT}

    @property
    def clock_hours_approximate(self) -> bool:
        """Whether its clock hours rest on a disc that is out of view, whose place is inferred from the fovea."""
        return bool(self.clock_hours) and self.disc is None

    @property
    def side_conflict(self) -> bool:
        """Whether its disc and fovea suggest the other eye than its label."""
        sides = {self.laterality, self.implied_laterality}
        return self.gradable and sides == {Laterality.RIGHT, Laterality.LEFT}
