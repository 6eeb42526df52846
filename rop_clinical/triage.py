"""From eyes to the patient: severity, priority, its reasons and the advice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from rop_clinical.eye import DEFAULT_MIN_VIEWS, EyeResult, Gap, assess_eye, is_unlike_normal
from rop_clinical.findings import AfterLaser, ImageFindings
from rop_clinical.grades import Etrop, Grade, Laterality, Plus, Priority, Severity, Zone, not_assessed, rank, worst
from rop_clinical.severity import is_severe

ADVICE = {
    Priority.URGENT: "Bedside examination now; type 1 is treated within 48-72 hours",
    Priority.REVIEW: "An ophthalmologist reads it within 24 hours",
    Priority.INCOMPLETE: "Image again within 24 hours, or examine at the bedside",
    Priority.ROUTINE: "No ROP seen; the ophthalmologist sets the next examination",
}
GUIDELINE = "AAP/AAO telemedicine report (2015), ETROP (2004), Chinese screening guideline (2014)"
NOT_ASSESSED_NOTICE = "The extent of vascularisation was not assessed."
PRELIMINARY_NOTICE = "Preliminary, for an ophthalmologist to confirm. rop-worker is not a certified medical device."


class Cause(Enum):
    """Why an exam is not routine, with the priority that this demands."""

    AGGRESSIVE = (Priority.URGENT, "aggressive ROP")
    TYPE_1 = (Priority.URGENT, "ETROP type 1")
    SEVERE = (Priority.URGENT, "severity semi-urgent or worse")
    ZONE_ONE = (Priority.URGENT, "ROP in zone I")
    TREATED_DETACHMENT = (Priority.URGENT, "retinal detachment in a treated eye")
    TREATED_AGGRESSIVE = (Priority.URGENT, "aggressive ROP in a treated eye")
    TREATED_PLUS = (Priority.URGENT, "plus disease in a treated eye")
    TREATED_SEVERE = (Priority.URGENT, "severity semi-urgent or worse in a treated eye")
    MAYBE_UNTREATED = (
        Priority.URGENT,
        "severe or posterior ROP, and the scars are doubtful or may be of the other eye",
    )
    ROP = (Priority.REVIEW, "ROP seen")
    TREATED = (Priority.REVIEW, "treated (laser scars), so not staged")
    TREATED_RIDGE = (Priority.REVIEW, "active ROP not excluded")
    PRE_PLUS = (Priority.REVIEW, "pre-plus")
    UNLIKE_NORMAL = (
        Priority.REVIEW,
        "retina unlike normal: stage 4-5, aggressive ROP, immature retina or earlier treatment not excluded",
    )
    NOTHING_GRADABLE = (Priority.REVIEW, "no gradable fundus view, which may be a detachment")
    UNGRADABLE_OF_UNKNOWN_SIDE = (Priority.REVIEW, "an ungradable image may be the only view of a detached retina")
    EYE_MISSING = (Priority.INCOMPLETE, "no images")
    TOO_FEW_VIEWS = (Priority.INCOMPLETE, "too few distinct gradable views")
    NO_DISC_VIEW = (Priority.INCOMPLETE, "no gradable view of the optic disc")
    NO_TEMPORAL_VIEW = (Priority.INCOMPLETE, "no gradable view of the temporal retina")
    SIDE_UNKNOWN = (Priority.INCOMPLETE, "images that do not say which eye they show")
    SIDE_CONFLICT = (Priority.INCOMPLETE, "the disc and fovea suggest the other eye")
    IMAGE_UNSEEN = (Priority.INCOMPLETE, "an image could not be read or graded, and may show anything")

    def __new__(cls, priority: Priority, text: str) -> "Cause":
        cause = object.__new__(cls)
        cause._value_ = text
        return cause

    def __init__(self, priority: Priority, text: str) -> None:
        self.priority = priority
        self.text = text


@dataclass(frozen=True)
class Reason:
    laterality: Laterality | None
    cause: Cause

    @property
    def text(self) -> str:
        return f"{eye_name(self.laterality)}: {self.cause.text}"


@dataclass(frozen=True)
class ExamResult:
    priority: Priority
    severity: Grade[Severity]
    eyes: tuple[EyeResult, ...]  # Those with images, in the order right, left, unknown side.
    reasons: tuple[Reason, ...]  # Most pressing first; none when routine.
    advice: str
    guideline: str  # What the advice follows.

    def eye(self, laterality: Laterality | None) -> EyeResult | None:
        return next((eye for eye in self.eyes if eye.laterality is laterality), None)


def eye_name(laterality: Laterality | None) -> str:
    return "Unknown side" if laterality is None else f"{laterality.name.capitalize()} eye"


def not_assessed_notice(exam: ExamResult) -> str:
    """What no grade of this exam speaks for, which depends on the model."""
    signs = {
        "aggressive ROP": any(eye.aggressive.assessed for eye in exam.eyes),
        "laser scars": any(eye.laser.assessed for eye in exam.eyes),
    }
    missing = " or ".join(name for name, assessed in signs.items() if not assessed)
    return f"{NOT_ASSESSED_NOTICE} There was no check for {missing}." if missing else NOT_ASSESSED_NOTICE


def assess_exam(images: Iterable[ImageFindings], min_views: int = DEFAULT_MIN_VIEWS) -> ExamResult:
    """Grade a patient by the worse eye. Images of unknown side count for the patient and for neither eye."""
    by_side: dict[Laterality | None, list[ImageFindings]] = {side: [] for side in (*Laterality, None)}
    for image in images:
        by_side[image.laterality].append(image)
    eyes = tuple(assess_eye(side, group, min_views) for side, group in by_side.items() if group)
    missing = [side for side in Laterality if not by_side[side]]
    both_seen = all(any(image.gradable for image in by_side[side]) for side in Laterality)

    reasons = [Reason(eye.laterality, cause) for eye in eyes for cause in _causes(eye, both_seen=both_seen)]
    reasons += [Reason(side, Cause.EYE_MISSING) for side in missing]
    reasons.sort(key=lambda reason: -rank(reason.cause.priority))
    severities = [eye.severity for eye in eyes if eye.laterality or eye.gradable_images or Gap.IMAGE_UNSEEN in eye.gaps]
    priority = reasons[0].cause.priority if reasons else Priority.ROUTINE
    return ExamResult(
        priority=priority,
        severity=worst(Severity, severities + [not_assessed(Severity) for _ in missing]),
        eyes=eyes,
        reasons=tuple(reasons),
        advice=ADVICE[priority],
        guideline=GUIDELINE,
    )


def _causes(eye: EyeResult, *, both_seen: bool) -> Iterator[Cause]:
    gradable = eye.gradable_images
    yield from _treated_causes(eye) if eye.treated else _untreated_causes(eye)
    if eye.plus.estimate is Plus.PRE_PLUS:
        yield Cause.PRE_PLUS
    # An ungradable image of unknown side may be all there is of an eye that was not otherwise seen.
    if (not gradable) if eye.laterality else (not both_seen and len(gradable) < len(eye.images)):
        yield Cause.UNGRADABLE_OF_UNKNOWN_SIDE if gradable else Cause.NOTHING_GRADABLE
    elif not gradable and Gap.IMAGE_UNSEEN in eye.gaps:
        yield Cause.IMAGE_UNSEEN
    if gradable:
        yield from (_GAP_CAUSES[gap] for gap in eye.gaps)


def _untreated_causes(eye: EyeResult) -> Iterator[Cause]:
    if eye.shows_aggressive:
        yield Cause.AGGRESSIVE
    if eye.etrop.estimate is Etrop.TYPE_1:
        yield Cause.TYPE_1
    if is_severe(eye.severity):
        yield Cause.SEVERE
    if eye.zone.candidates == {Zone.ONE}:
        yield Cause.ZONE_ONE
    if eye.shows_rop:
        yield Cause.ROP
    elif any(map(is_unlike_normal, eye.gradable_images)):
        yield Cause.UNLIKE_NORMAL


def _treated_causes(eye: EyeResult) -> Iterator[Cause]:
    dangers = {
        Cause.TREATED_DETACHMENT: eye.after_laser is AfterLaser.DETACHMENT,
        Cause.TREATED_AGGRESSIVE: eye.shows_aggressive,
        Cause.TREATED_PLUS: eye.plus.candidates == {Plus.PLUS},
    }
    yield from (cause for cause, found in dangers.items() if found)
    if is_severe(eye.severity) and not any(dangers.values()):  # Predicted directly: it may be any of the three.
        yield Cause.TREATED_SEVERE
    if eye.after_laser is AfterLaser.MAYBE_UNTREATED:
        yield Cause.MAYBE_UNTREATED
    yield Cause.TREATED
    if eye.shows_rop:
        yield Cause.TREATED_RIDGE


_GAP_CAUSES = {gap: Cause[gap.name] for gap in Gap}
