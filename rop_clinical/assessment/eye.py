"""From an exam's images to its eyes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from rop_clinical.assessment.etrop import etrop_grade, with_aggressive
from rop_clinical.assessment.eye_map import NOTHING_JOINED, EyeMap, JoinedViews
from rop_clinical.assessment.findings import AfterLaser, ImageFindings
from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.assessment.severity import derive_severity, image_severity, is_clear, is_unlike_normal
from rop_clinical.assessment.vessel_scale import Vascular
from rop_clinical.grades import (
    Basis,
    Etrop,
    Grade,
    Laterality,
    Plus,
    Severity,
    Sign,
    Stage,
    T,
    Zone,
    highest,
    rank,
    widened,
    worst,
)

DEFAULT_MIN_VIEWS = 3
SAME_VIEW_BITS = 48  # Fingerprints of 256 bits this close are copies of one photograph.


class Gap(StrEnum):
    """What an eye's images lack."""

    TOO_FEW_VIEWS = "too-few-views"
    NO_DISC_VIEW = "no-disc-view"
    NO_TEMPORAL_VIEW = "no-temporal-view"
    PLUS_NOT_ASSESSED = "plus-not-assessed"
    MOSTLY_POOR = "mostly-poor"
    SEVERAL_WITHOUT_VESSELS = "several-without-vessels"
    SIDE_UNKNOWN = "side-unknown"
    SIDE_CONFLICT = "side-conflict"
    MATCHES_OTHER_EYE = "matches-other-eye"
    IMAGE_UNSEEN = "image-unseen"


@dataclass(frozen=True)
class EyeResult:
    laterality: Laterality | None  # None gathers the images of unknown side.
    images: tuple[ImageFindings, ...]  # Worst first.
    stage: Grade[Stage]
    plus: Grade[Plus]
    zone: Grade[Zone]
    severity: Grade[Severity]
    etrop: Grade[Etrop]
    rop_probability: float | None
    vascular: Vascular | None
    clock_hours: frozenset[int]
    distinct_views: int
    gaps: tuple[Gap, ...]
    aggressive: Grade[Sign]
    laser: Grade[Sign]
    after_laser: AfterLaser | None  # None unless an image shows laser scars.
    aggressive_probability: float | None
    laser_probability: float | None
    plus_probability: float | None
    plus_score: float | None
    side_disputed: bool = False  # The anatomy suggests that its images are of the other eye.
    map: EyeMap | None = None  # None unless a view of the disc and another are joined.

    @property
    def name(self) -> str:
        """The eye as a report names it."""
        return eye_name(self.laterality, disputed=self.side_disputed)

    @property
    def possible_laser(self) -> bool:
        """Whether any image may show laser scars."""
        return any(image.possible_laser for image in self.images)

    @property
    def treated(self) -> bool:
        """Whether the model sees laser scars. It may be wrong, so the eye is graded like any other."""
        return self.after_laser is not None

    @property
    def shows_aggressive(self) -> bool:
        """Whether any image shows aggressive ROP."""
        return any(image.shows_aggressive for image in self.images)

    @property
    def gradable_images(self) -> tuple[ImageFindings, ...]:
        """The images that were not refused."""
        return tuple(image for image in self.images if image.gradable)

    @property
    def counts_for_severity(self) -> bool:
        """Whether the patient's severity rests on it. Images of no side count only if one is gradable or unseen."""
        return bool(self.laterality or self.gradable_images or Gap.IMAGE_UNSEEN in self.gaps)

    @property
    def shows_rop(self) -> bool:
        """Whether any image shows ROP."""
        return any(image.shows_rop for image in self.images)

    @property
    def clock_hours_approximate(self) -> bool:
        """Whether any hour rests only on views that lack the disc and are not on the map."""
        exact = (image for image in self.gradable_images if image.disc or self.is_placed(image))
        return self.clock_hours != _clock_hours(exact, self.map)

    @property
    def left_out(self) -> tuple[ImageFindings, ...]:
        """The images that are not on its map, graded or not."""
        return tuple(image for image in self.images if not self.is_placed(image))

    def is_placed(self, image: ImageFindings) -> bool:
        """Whether one of its images is on its map."""
        return bool(self.map and self.map.view(image.source))

    def zone_of(self, image: ImageFindings) -> Grade[Zone]:
        """The zone that one of its images counts with."""
        return self.map.zone(image) if self.map else image.zone


def eye_name(laterality: Laterality | None, *, disputed: bool = False) -> str:
    """The eye as a heading."""
    if laterality is None:
        return "Side in doubt" if disputed else "Unknown side"
    return f"Labelled {laterality.name.lower()}, side in doubt" if disputed else f"{laterality.name.capitalize()} eye"


def assess_eye(
    side: Laterality | None,
    exam: Sequence[ImageFindings],
    min_views: int = DEFAULT_MIN_VIEWS,
    joined: JoinedViews = NOTHING_JOINED,
) -> EyeResult:
    """The highest stage, most posterior zone and worst plus of the images labelled `side`, and their severity.

    Whatever the exam's other images show stays possible, if they may be of this eye.
    """
    images = _with_treatment([_reconciled(image) for image in exam if image.laterality is side])
    gradable = [image for image in images if image.gradable]
    eye_map = next(iter(joined.maps_of(gradable)), None)
    disputed = _disputed_sides(exam, joined)
    strays = _strays(side, exam, disputed)
    views = _count_distinct(image for image in gradable if image.source not in joined.repeats)
    gaps = _gaps(side, exam, views, min_views, joined)
    # Retina that was not seen, or is unlike normal, may hold anything.
    in_doubt = (
        any(gap is not Gap.PLUS_NOT_ASSESSED for gap in gaps)
        or any(map(is_unlike_normal, gradable + strays))
        or any(image.refusal and image.refusal.blocks_routine for image in strays)
    )
    strays = [image for image in strays if image.gradable]

    stage = worst(Stage, (image.stage for image in gradable))
    stage = _with_strays(stage, (image.stage for image in strays))
    if in_doubt:
        stage = widened(stage, set(Stage) - stage.unassessed)
    plus = _with_strays(_plus(gradable, joined), (part.plus for part in _with_maps(strays, joined)))
    zone = worst(Zone, (eye_map.zone(image) if eye_map else image.zone for image in gradable if image.shows_rop))
    zone = widened(zone, (value for image in strays if image.shows_rop for value in image.zone.possible))
    aggressive = _sign((image.aggressive for image in gradable), in_doubt)
    aggressive = _with_strays(aggressive, (image.aggressive for image in strays))
    predicted = worst(Severity, (image.predicted_severity for image in gradable if image.predicted_severity.assessed))
    clear = not gaps and not in_doubt and all(map(is_clear, gradable + strays))
    clear = clear and all(found.plus.floor is Plus.NORMAL for found in joined.maps_of(gradable + strays))
    severity = derive_severity(stage, plus, predicted, aggressive, looks_normal=clear)
    return EyeResult(
        laterality=side,
        images=tuple(sorted(images, key=reading_order)),
        stage=stage,
        plus=plus,
        zone=zone,
        severity=_with_strays(severity, map(image_severity, strays)),
        etrop=with_aggressive(etrop_grade(zone, stage, plus), aggressive),
        rop_probability=highest(image.rop_probability for image in gradable),
        vascular=_vascular(gradable, eye_map),
        clock_hours=_clock_hours(gradable, eye_map),
        distinct_views=views,
        gaps=gaps,
        aggressive=aggressive,
        laser=_sign((image.laser for image in gradable), in_doubt),
        after_laser=max((image.after_laser for image in gradable if image.after_laser), key=rank, default=None),
        aggressive_probability=highest(image.aggressive_probability for image in gradable),
        laser_probability=highest(image.laser_probability for image in gradable),
        plus_probability=highest(image.plus_probability for image in gradable),
        plus_score=highest(image.plus_score for image in gradable),
        side_disputed=side in disputed,
        map=eye_map,
    )


def reading_order(image: ImageFindings) -> tuple[bool | float | str, ...]:
    """A sort key that puts first the image which best shows why the eye has its grade."""
    if image.refusal:
        return True, not image.refusal.blocks_routine, image.source
    zone_one = image.shows_rop and image.zone.candidates == {Zone.ONE}
    return (
        False,
        -rank(image_severity(image).floor),
        not image.shows_aggressive,
        not zone_one,
        -image.stage.floor,
        -rank(image.plus.floor),
        not (image.shows_laser or image.possible_laser),
        is_clear(image),
        -(image.rop_probability or 0.0),
        image.source,
    )


def _with_maps(images: Sequence[ImageFindings], joined: JoinedViews) -> list[ImageFindings | EyeMap]:
    return [*images, *joined.maps_of(images)]


def _plus(images: Sequence[ImageFindings], joined: JoinedViews) -> Grade[Plus]:
    """Take the worst of the map and of each view. Two quadrants suffice for plus, and the map averages all four."""
    return worst(Plus, (part.plus for part in _with_maps(images, joined) if part.plus.assessed))


def _vascular(images: Sequence[ImageFindings], eye_map: EyeMap | None) -> Vascular | None:
    """Take the map's score, unless there is none or one view measures as a worse grade. Then take the highest."""
    scores = [image.vascular for image in images if image.vascular]
    if eye_map and eye_map.vascular:
        measured = [image.plus for image in images if image.plus.basis is Basis.MEASURED]
        if all(rank(plus.floor) <= rank(eye_map.plus.floor) for plus in measured):
            return eye_map.vascular
        scores.append(eye_map.vascular)
    return max(scores, key=lambda vascular: vascular.score, default=None)


def _clock_hours(images: Iterable[ImageFindings], eye_map: EyeMap | None) -> frozenset[int]:
    return frozenset(
        hour for image in images for hour in (eye_map.clock_hours(image) if eye_map else image.clock_hours)
    )


def _disputed_sides(exam: Sequence[ImageFindings], joined: JoinedViews) -> list[Laterality]:
    """Labels go wrong in pairs, so a conflict in one eye casts doubt on the other, unless its anatomy confirms it."""
    conflicts = {image.laterality for image in exam if image.side_conflict or image.source in joined.in_both_eyes}
    confirmed = {image.laterality for image in exam if image.implied_laterality is image.laterality}
    return [side for side in Laterality if side in conflicts or (conflicts and side not in confirmed)]


def _strays(side: Laterality | None, exam: Sequence[ImageFindings], disputed: list[Laterality]) -> list[ImageFindings]:
    """The images without this label that may still be of this eye."""
    if side is None:
        return []
    doubtful = [None, *(other for other in disputed if other is not side)]
    return [
        _reconciled(image)
        for image in exam
        if image.laterality in doubtful and not (image.laterality and image.implied_laterality is image.laterality)
    ]


def _with_strays(grade: Grade[T], strays: Iterable[Grade[T]]) -> Grade[T]:
    found = (stray for stray in strays if stray.assessed and (stray.estimate is None or rank(stray.estimate) > 0))
    return widened(grade, (value for stray in found for value in stray.possible))


def _reconciled(image: ImageFindings) -> ImageFindings:
    """A stage of "no ROP" does not stand beside another finding of ROP."""
    if image.shows_rop and image.stage.estimate is Stage.NONE:
        return replace(image, stage=Grade(None, frozenset(Stage), image.stage.basis))
    return image


def _with_treatment(images: list[ImageFindings]) -> list[ImageFindings]:
    """Scars in any image stand for all of that eye, since most views miss the periphery."""
    if not any(image.shows_laser for image in images):
        return images
    return [replace(image, after_laser=_after_laser(image)) if image.gradable else image for image in images]


def _after_laser(image: ImageFindings) -> AfterLaser:
    if image.stage.floor >= Stage.FOUR:
        return AfterLaser.DETACHMENT
    if image.stage.floor is Stage.THREE or (image.shows_rop and image.zone.candidates == {Zone.ONE}):
        return AfterLaser.MAYBE_UNTREATED
    return AfterLaser.RIDGE if image.shows_rop or image.ridge else AfterLaser.NO_RIDGE


def _sign(grades: Iterable[Grade[Sign]], in_doubt: bool) -> Grade[Sign]:
    sign = worst(Sign, (grade for grade in grades if grade.assessed))
    return Grade(sign.estimate, sign.possible | {Sign.PRESENT}, sign.basis) if in_doubt else sign


def _count_distinct(images: Iterable[ImageFindings]) -> int:
    kept: list[int] = []
    for fingerprint in sorted(image.fingerprint for image in images):
        if all((fingerprint ^ other).bit_count() > SAME_VIEW_BITS for other in kept):
            kept.append(fingerprint)
    return len(kept)


def _gaps(
    side: Laterality | None, exam: Sequence[ImageFindings], views: int, min_views: int, joined: JoinedViews
) -> tuple[Gap, ...]:
    images = [image for image in exam if image.laterality is side]
    found = {Gap.SIDE_UNKNOWN: True}
    if side:
        gradable = [image for image in images if image.gradable]
        has_disc = any(image.disc for image in gradable)
        plus = _plus(gradable, joined)
        # A poor view of unknown side counts against both eyes.
        poor = sum(image.outcome is Outcome.POOR_VIEW and image.laterality in (side, None) for image in exam)
        found = {
            Gap.TOO_FEW_VIEWS: views < min_views,
            Gap.NO_DISC_VIEW: not has_disc,
            Gap.NO_TEMPORAL_VIEW: not any(image.shows_temporal for image in gradable),
            Gap.PLUS_NOT_ASSESSED: has_disc and plus.estimate is None and Plus.NORMAL in plus.possible,
            Gap.MOSTLY_POOR: 0 < views <= poor,
            Gap.SEVERAL_WITHOUT_VESSELS: _exceeds_iris_views(side, exam),
            Gap.SIDE_CONFLICT: any(image.side_conflict for image in gradable),
            Gap.MATCHES_OTHER_EYE: any(image.source in joined.in_both_eyes for image in gradable),
        }
    found[Gap.IMAGE_UNSEEN] = any(image.refusal and image.refusal.blocks_routine for image in images)
    return tuple(gap for gap, present in found.items() if present)


def _exceeds_iris_views(side: Laterality, exam: Sequence[ImageFindings]) -> bool:
    """Each eye has one iris view. An image of unknown side may be that of an eye which has none."""
    sides = [image.laterality for image in exam if image.refusal is Refusal.NO_VESSELS]
    spare = sum(eye not in sides for eye in Laterality)
    return sides.count(side) > 1 or sides.count(None) > spare
