"""From eyes to the patient: the priority and its reasons."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from rop_clinical.assessment.eye import DEFAULT_MIN_VIEWS, EyeResult, Gap, assess_eye, eye_name
from rop_clinical.assessment.eye_map import NOTHING_JOINED, JoinedViews
from rop_clinical.assessment.findings import ImageFindings
from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.assessment.severity import is_unlike_normal
from rop_clinical.grades import (
    Basis,
    Etrop,
    Grade,
    Laterality,
    Plus,
    Priority,
    Severity,
    Stage,
    Zone,
    not_assessed,
    rank,
    worst,
)
from rop_clinical.plurals import count, listed

ADVICE = {
    Priority.URGENT: "Bedside examination now; type 1 is treated within 48-72 hours",
    Priority.REVIEW: "An ophthalmologist reads it within 24 hours",
    Priority.INCOMPLETE: "Image again within 24 hours, or examine at the bedside",
    Priority.ROUTINE: "No ROP seen; the ophthalmologist sets the next examination",
}
GUIDELINE = "AAP/AAO telemedicine report (2015), ETROP (2004), Chinese screening guideline (2014)"
NOT_ASSESSED_NOTICE = "The extent of vascularisation was not assessed."
DEVICE_NOTICE = "rop-worker is not a certified medical device."
PRELIMINARY_NOTICE = f"Preliminary, for an ophthalmologist to confirm. {DEVICE_NOTICE}"


class Cause(Enum):
    """Why an exam is not routine, with the priority that this demands."""

    AGGRESSIVE = "aggressive", Priority.URGENT
    HIGH_STAGE = "high-stage", Priority.URGENT
    PLUS = "plus", Priority.URGENT
    ZONE_ONE = "zone-one", Priority.URGENT
    TYPE_1 = "type-1", Priority.URGENT
    SEVERE = "severe", Priority.URGENT
    ROP = "rop", Priority.REVIEW
    STAGE_3_POSSIBLE = "stage-3-possible", Priority.REVIEW
    PRE_PLUS = "pre-plus", Priority.REVIEW
    UNLIKE_NORMAL = "unlike-normal", Priority.REVIEW
    RETAKE = "retake", Priority.REVIEW
    LASER = "laser", Priority.REVIEW
    NO_RETINA_SEEN = "no-retina-seen", Priority.REVIEW
    NEEDS_READER = "needs-reader", Priority.REVIEW
    WORSE = "worse", Priority.REVIEW
    EARLIER_ROP = "earlier-rop", Priority.REVIEW
    UNCONFIRMED_HISTORY = "unconfirmed-history", Priority.REVIEW
    EARLIER_LASER = "earlier-laser", Priority.REVIEW
    TREATED = "treated", Priority.REVIEW
    IDENTITY_IN_DOUBT = "identity-in-doubt", Priority.REVIEW
    STILL_OWED = "still-owed", Priority.REVIEW
    SIGNED_AS_URGENT = "signed-as-urgent", Priority.URGENT
    SIGNED_WITH_FINDINGS = "signed-with-findings", Priority.REVIEW
    UNREAD = "unread", Priority.INCOMPLETE
    VIEWS_MISSING = "views-missing", Priority.INCOMPLETE
    SIDE_UNKNOWN = "side-unknown", Priority.INCOMPLETE
    SIDE_CONFLICT = "side-conflict", Priority.INCOMPLETE

    priority: Priority

    def __new__(cls, value: str, priority: Priority) -> "Cause":
        cause = object.__new__(cls)
        cause._value_ = value
        cause.priority = priority
        return cause


# These come from the infant's record and not from the images, so a reading of the images does not answer them.
_BEYOND_THE_IMAGES = (Cause.IDENTITY_IN_DOUBT, Cause.STILL_OWED, Cause.SIGNED_AS_URGENT, Cause.SIGNED_WITH_FINDINGS)

_GAPS = {
    Gap.TOO_FEW_VIEWS: (Cause.VIEWS_MISSING, "too few distinct gradable views"),
    Gap.NO_DISC_VIEW: (Cause.VIEWS_MISSING, "no gradable view of the optic disc"),
    Gap.NO_TEMPORAL_VIEW: (Cause.VIEWS_MISSING, "no gradable view of the temporal retina"),
    Gap.PLUS_NOT_ASSESSED: (Cause.VIEWS_MISSING, "plus not assessed, for want of a clear view around the disc"),
    Gap.MOSTLY_POOR: (Cause.VIEWS_MISSING, "no more good views than poor ones"),
    Gap.SEVERAL_WITHOUT_VESSELS: (Cause.NO_RETINA_SEEN, "more images without retinal vessels than one iris view"),
    Gap.SIDE_UNKNOWN: (Cause.SIDE_UNKNOWN, "the export does not say which eye these images show"),
    Gap.SIDE_CONFLICT: (Cause.SIDE_CONFLICT, "the disc and fovea suggest the other eye"),
    Gap.MATCHES_OTHER_EYE: (Cause.SIDE_CONFLICT, "an image has the vessels of one labelled as the other eye"),
}


@dataclass(frozen=True)
class Reason:
    """One reason why an exam is not routine."""

    laterality: Laterality | None
    cause: Cause
    finding: str  # In a clinician's words, without the eye.
    side_disputed: bool = False

    @property
    def eye(self) -> str:
        """The name of the eye that the reason is about, or of where it comes from if it is about neither."""
        if self.cause in _BEYOND_THE_IMAGES:
            return "Record"
        if self.cause is Cause.UNCONFIRMED_HISTORY:
            return "Either eye"
        return eye_name(self.laterality, disputed=self.side_disputed)

    @property
    def text(self) -> str:
        """The eye and the finding, as one line."""
        return f"{self.eye}: {self.finding}"


@dataclass(frozen=True)
class ExamResult:
    """What the rules make of an exam: its priority, the reasons for that, and each eye's grades."""

    priority: Priority
    severity: Grade[Severity]
    eyes: tuple[EyeResult, ...]  # Those with images, in the order right, left, unknown side.
    reasons: tuple[Reason, ...]  # Most pressing first; none when routine.
    advice: str
    guideline: str  # What the advice follows.

    def eye(self, laterality: Laterality | None) -> EyeResult | None:
        """Return the result of this side, if the exam has one."""
        return next((eye for eye in self.eyes if eye.laterality is laterality), None)

    @property
    def images(self) -> list[ImageFindings]:
        """The images of every eye."""
        images: list[ImageFindings] = []
        for eye in self.eyes:
            images += eye.images
        return images

    @property
    def refusals(self) -> Counter[Refusal]:
        """How many images were not graded, for each reason."""
        return Counter(image.refusal for image in self.images if image.refusal)

    @property
    def priority_of_findings(self) -> Priority:
        """The priority without the reasons that say nothing of how soon these eyes must be seen again."""
        return _priority_of(reason for reason in self.reasons if reason.cause not in _BEYOND_THE_IMAGES)

    @property
    def reasons_beyond_the_images(self) -> list[Reason]:
        """The reasons that stand whatever a reader finds in the images, the most pressing first."""
        return [reason for reason in self.reasons if reason.cause in _BEYOND_THE_IMAGES]

    def of_some(self, images: Iterable[ImageFindings]) -> "ExamResult":
        """Return the result of some of its images alone, each where the whole exam's maps place it.

        A map's plus is left out if one of the other images shows as much, since it may come from that image alone.
        """
        images = list(images)
        chosen = {image.source for image in images}
        maps = []
        for eye in self.eyes:
            if eye.map is None:
                continue
            others = [image.plus for image in eye.gradable_images if image.source not in chosen and image.plus.assessed]
            if any(rank(plus.floor) >= rank(eye.map.plus.floor) for plus in others):
                maps.append(replace(eye.map, plus=not_assessed(Plus), vascular=None))
            else:
                maps.append(eye.map)
        return assess_exam(images, joined=JoinedViews(tuple(maps)))


def assess_exam(
    images: Iterable[ImageFindings], min_views: int = DEFAULT_MIN_VIEWS, joined: JoinedViews = NOTHING_JOINED
) -> ExamResult:
    """Grade a patient by the worse eye. It is routine only if no image, graded or not, gives a reason against it."""
    images = list(images)
    sides = {image.laterality for image in images}
    eyes = tuple(assess_eye(side, images, min_views, joined) for side in (*Laterality, None) if side in sides)
    reasons = []
    for eye in eyes:
        for cause, finding in (*_disease(eye), *_not_graded(eye), *_not_seen(eye, images)):
            reasons.append(Reason(eye.laterality, cause, finding, eye.side_disputed))
    severities = [eye.severity for eye in eyes if eye.counts_for_severity]
    for side in Laterality:
        if side not in sides:
            reasons.append(Reason(side, Cause.VIEWS_MISSING, "no images"))
            severities.append(not_assessed(Severity))
    return triaged(eyes, worst(Severity, severities), reasons)


def triaged(eyes: tuple[EyeResult, ...], severity: Grade[Severity], reasons: Iterable[Reason]) -> ExamResult:
    """Return the result whose priority is that of its most pressing reason."""
    ordered = tuple(sorted(reasons, key=lambda reason: -rank(reason.cause.priority)))
    priority = _priority_of(ordered)
    return ExamResult(priority, severity, eyes, ordered, ADVICE[priority], GUIDELINE)


def priority_of_some(exam: ExamResult, images: Iterable[ImageFindings]) -> Priority:
    """Return the priority that some of an exam's images demand by what they show, whatever views they lack."""
    about_lacking_views = Cause.VIEWS_MISSING, Cause.NO_RETINA_SEEN
    reasons = [reason for reason in exam.of_some(images).reasons if reason.cause not in about_lacking_views]
    return min(_priority_of(reasons), exam.priority, key=rank)


def side_flags(exam: ExamResult) -> list[str]:
    """Return a warning if the anatomy contradicts the images' right and left labels."""
    sides = [eye.laterality.name.lower() for eye in exam.eyes if eye.laterality and Gap.SIDE_CONFLICT in eye.gaps]
    if len(sides) > 1:
        warning = "The right and left labels may be swapped, going by disc and fovea."
    elif sides:
        warning = f"Images labelled {sides[0]} may be of the other eye, going by disc and fovea."
    elif any(Gap.MATCHES_OTHER_EYE in eye.gaps for eye in exam.eyes):
        warning = "Images labelled right and left show the same vessels."
    else:
        return []
    return [f"{warning} Confirm the side before any treatment."]


def not_assessed_notice(exam: ExamResult) -> str:
    """Return the sentences that say what the model did not look for in this exam."""
    graded = [image for image in exam.images if image.gradable]
    unchecked = []
    if not graded or any(Stage.FOUR in image.stage.unassessed for image in graded):
        unchecked.append("retinal detachment (stages 4-5)")
    if not any(image.aggressive.assessed for image in graded):
        unchecked.append("aggressive ROP")
    if not any(image.laser.assessed for image in graded):
        unchecked.append("laser scars")
    notices = [NOT_ASSESSED_NOTICE]
    if unchecked:
        notices.append(f"There was no check for {listed(unchecked, 'or')}.")
    plus_grades = [image.plus for image in graded] + [eye.plus for eye in exam.eyes]
    if any(plus.basis is Basis.MEASURED for plus in plus_grades):
        notices.append("Plus is judged by measuring the vessels, not from experts' grades, and is never ruled out.")
    return " ".join(notices)


def _priority_of(reasons: Iterable[Reason]) -> Priority:
    return max((reason.cause.priority for reason in reasons), key=rank, default=Priority.ROUTINE)


def _disease(eye: EyeResult) -> Iterator[tuple[Cause, str]]:
    """Yield the cause and the words of each finding in an eye."""
    if eye.shows_aggressive:
        yield Cause.AGGRESSIVE, "aggressive ROP"
    if eye.plus.floor is Plus.PLUS:
        yield Cause.PLUS, "plus disease"
    yield from _stage_of_disease(eye)
    for fault in sorted({image.retake for image in eye.gradable_images if image.retake}):
        yield Cause.RETAKE, f"a finding lies only in a patch {fault.label}; retake that view"
    if eye.zone.floor is Zone.ONE:
        yield Cause.ZONE_ONE, "ROP in zone I"
    if eye.etrop.estimate is Etrop.TYPE_1:
        yield Cause.TYPE_1, "ETROP type 1"
    if eye.plus.estimate is Plus.PRE_PLUS:
        yield Cause.PRE_PLUS, "pre-plus"
    elif eye.plus.floor is Plus.PRE_PLUS:
        yield Cause.PRE_PLUS, "pre-plus or plus"
    if eye.treated:
        yield Cause.LASER, "laser scars seen (check the treatment record)"
    elif eye.possible_laser:
        yield Cause.LASER, "possible laser scars (check the treatment record)"


def _stage_of_disease(eye: EyeResult) -> Iterator[tuple[Cause, str]]:
    stage = eye.stage.floor
    is_severe = rank(eye.severity.floor) >= rank(Severity.SEMI_URGENT)
    if stage >= Stage.FOUR:
        yield Cause.HIGH_STAGE, f"retinal detachment (stage {stage.value})"
    elif stage is Stage.THREE:
        words = "stage 3 ROP" if eye.stage.estimate else "ROP of stage 3 or worse"
        yield Cause.HIGH_STAGE, words
    elif is_severe and eye.plus.floor is not Plus.PLUS and not eye.shows_aggressive:
        yield Cause.SEVERE, "severe ROP (plus disease, or stage 3 or worse)"  # From a model that predicts severity.
    elif eye.shows_rop:
        words = f"stage {stage.value} ROP" if eye.stage.estimate else "ROP seen, but not staged"
        yield Cause.ROP, words
        if Stage.THREE in eye.stage.possible:
            yield Cause.STAGE_3_POSSIBLE, "stage 3 not excluded"
    elif any(is_unlike_normal(image) for image in eye.images):
        words = "retina unlike normal: ROP, detachment, immature retina or earlier treatment not excluded"
        yield Cause.UNLIKE_NORMAL, words


def _not_graded(eye: EyeResult) -> Iterator[tuple[Cause, str]]:
    blocking = Counter(image.refusal for image in eye.images if image.refusal and image.refusal.blocks_routine)
    for refusal, number in blocking.items():
        cause = Cause.NEEDS_READER if refusal.outcome is Outcome.NEEDS_READER else Cause.UNREAD
        why = refusal.text[0].lower() + refusal.text[1:]
        yield cause, f"{count(number, 'image')} not graded ({why})"


def _not_seen(eye: EyeResult, exam: Sequence[ImageFindings]) -> Iterator[tuple[Cause, str]]:
    obscured = _may_be_obscured(eye, exam)
    both_seen = {image.laterality for image in exam if image.gradable} >= set(Laterality)
    if obscured and eye.laterality is None and not both_seen:
        yield Cause.NO_RETINA_SEEN, "an ungradable image may be the only view of a detached retina"
    if eye.gradable_images:
        yield from (_GAPS[gap] for gap in eye.gaps if gap is not Gap.IMAGE_UNSEEN)
    elif eye.laterality and obscured:
        yield Cause.NO_RETINA_SEEN, "no gradable fundus view, which may be a detachment"
    elif eye.laterality and Gap.IMAGE_UNSEEN not in eye.gaps:
        yield Cause.VIEWS_MISSING, "no view of the retina"


def _may_be_obscured(eye: EyeResult, exam: Sequence[ImageFindings]) -> bool:
    """Whether any of the eye's images may be of a detached retina, which photographs as poor or without vessels."""
    if any(image.outcome is Outcome.POOR_VIEW for image in eye.images):
        return True
    without_vessels = [image for image in eye.images if image.refusal is Refusal.NO_VESSELS]
    return len(without_vessels) > _iris_views_allowed(eye.laterality, exam)


def _iris_views_allowed(side: Laterality | None, exam: Sequence[ImageFindings]) -> int:
    """Return how many of this side's images without vessels are taken for iris views.

    That is one for each eye, provided that the views of its retina may be among images that were not read.
    """
    unread_sides = {image.laterality for image in exam if image.blocks_routine}
    if side is None and unread_sides:
        return len(Laterality)
    if side in unread_sides or None in unread_sides:
        return 1
    return 0
