"""From an exam's images to its eyes.

A stray is an image that is not labelled as this eye and may still be of it, since its side is unknown or disputed.
Whatever a stray shows stays possible in this eye.
"""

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
    """One eye's grades, from all its images together."""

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
    def sure_side(self) -> Laterality | None:
        """The side, unless it is unknown or disputed."""
        return None if self.side_disputed else self.laterality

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
        """Return the zone that one of its images counts with, which the map may have sharpened."""
        return self.map.zone(image) if self.map else image.zone


def eye_name(laterality: Laterality | None, *, disputed: bool = False) -> str:
    """Return the eye's name as a heading, such as "Right eye"."""
    if laterality is None:
        return "Side in doubt" if disputed else "Unknown side"
    if disputed:
        return f"Labelled {laterality.name.lower()}, side in doubt"
    return f"{laterality.name.capitalize()} eye"


def assess_eye(
    side: Laterality | None,
    exam: Sequence[ImageFindings],
    min_views: int = DEFAULT_MIN_VIEWS,
    joined: JoinedViews = NOTHING_JOINED,
) -> EyeResult:
    """Grade an eye by the highest stage, most posterior zone and worst plus of the images labelled `side`."""
    images = _with_laser_scars([_reconciled(image) for image in exam if image.laterality is side])
    gradable = [image for image in images if image.gradable]
    eye_map = next(iter(joined.maps_of(gradable)), None)
    disputed = _disputed_sides(exam, joined)
    all_strays = _strays(side, exam, disputed)
    strays = [image for image in all_strays if image.gradable]
    views = _count_distinct(image for image in gradable if image.source not in joined.repeats)
    gaps = _gaps(side, exam, views, min_views, joined)
    may_hide_disease = _may_hide_disease(gaps, gradable, all_strays)

    stage = _stage(gradable, strays, may_hide_disease=may_hide_disease)
    plus = _with_strays(_plus(gradable, joined), _plus_grades(strays, joined))
    zone = _zone(gradable, strays, eye_map)
    aggressive = _sign((image.aggressive for image in gradable), may_be_hidden=may_hide_disease)
    aggressive = _with_strays(aggressive, (image.aggressive for image in strays))
    predicted = worst(Severity, (image.predicted_severity for image in gradable if image.predicted_severity.assessed))
    looks_normal = not gaps and not may_hide_disease and _all_look_normal(gradable + strays, joined)
    severity = derive_severity(stage, plus, predicted, aggressive, looks_normal=looks_normal)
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
        laser=_sign((image.laser for image in gradable), may_be_hidden=may_hide_disease),
        after_laser=max((image.after_laser for image in gradable if image.after_laser), key=rank, default=None),
        aggressive_probability=highest(image.aggressive_probability for image in gradable),
        laser_probability=highest(image.laser_probability for image in gradable),
        plus_probability=highest(image.plus_probability for image in gradable),
        plus_score=highest(image.plus_score for image in gradable),
        side_disputed=side in disputed,
        map=eye_map,
    )


def reading_order(image: ImageFindings) -> tuple[bool | float | str, ...]:
    """Return a sort key that puts first the image which best shows why the eye has its grade.

    Graded images come before refused ones. False sorts before True, and ranks are negated so that the worst is first.
    """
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


def _may_hide_disease(gaps: Sequence[Gap], gradable: list[ImageFindings], strays: list[ImageFindings]) -> bool:
    """Whether some of the retina was not seen, or is unlike normal, and so may hold anything."""
    if any(gap is not Gap.PLUS_NOT_ASSESSED for gap in gaps):
        return True
    if any(is_unlike_normal(image) for image in gradable + strays):
        return True
    return any(image.blocks_routine for image in strays)


def _all_look_normal(images: Sequence[ImageFindings], joined: JoinedViews) -> bool:
    if not all(is_clear(image) for image in images):
        return False
    return all(eye_map.plus.floor is Plus.NORMAL for eye_map in joined.maps_of(images))


def _stage(images: Sequence[ImageFindings], strays: Sequence[ImageFindings], *, may_hide_disease: bool) -> Grade[Stage]:
    stage = worst(Stage, (image.stage for image in images))
    stage = _with_strays(stage, (image.stage for image in strays))
    if may_hide_disease:
        return widened(stage, set(Stage) - stage.unassessed)
    return stage


def _zone(images: Sequence[ImageFindings], strays: Sequence[ImageFindings], eye_map: EyeMap | None) -> Grade[Zone]:
    """Return the most posterior zone of the images that show ROP."""
    with_rop = [image for image in images if image.shows_rop]
    if eye_map:
        zone = worst(Zone, (eye_map.zone(image) for image in with_rop))
    else:
        zone = worst(Zone, (image.zone for image in with_rop))
    in_strays: set[Zone] = set()
    for stray in strays:
        if stray.shows_rop:
            in_strays |= stray.zone.possible
    return widened(zone, in_strays)


def _plus_grades(images: Sequence[ImageFindings], joined: JoinedViews) -> list[Grade[Plus]]:
    """Return the plus of each image, and of each map that any of them is on."""
    return [image.plus for image in images] + [eye_map.plus for eye_map in joined.maps_of(images)]


def _plus(images: Sequence[ImageFindings], joined: JoinedViews) -> Grade[Plus]:
    """Take the worst of the map and of each view. Two quadrants suffice for plus, and the map averages all four."""
    return worst(Plus, (plus for plus in _plus_grades(images, joined) if plus.assessed))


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
    hours: frozenset[int] = frozenset()
    for image in images:
        if eye_map:
            hours |= eye_map.clock_hours(image)
        else:
            hours |= image.clock_hours
    return hours


def _disputed_sides(exam: Sequence[ImageFindings], joined: JoinedViews) -> list[Laterality]:
    """Return the sides whose label may be wrong.

    Labels go wrong in pairs, so a conflict in one eye disputes the other too, unless its own anatomy confirms it.
    """
    conflicts = {image.laterality for image in exam if image.side_conflict or image.source in joined.in_both_eyes}
    confirmed = {image.laterality for image in exam if image.implied_laterality is image.laterality}
    return [side for side in Laterality if side in conflicts or (conflicts and side not in confirmed)]


def _strays(side: Laterality | None, exam: Sequence[ImageFindings], disputed: list[Laterality]) -> list[ImageFindings]:
    """Return the images without this label that may still be of this eye."""
    if side is None:
        return []
    strays = []
    for image in exam:
        is_disputed = image.laterality in disputed and image.implied_laterality is not image.laterality
        if image.laterality is None or (image.laterality is not side and is_disputed):
            strays.append(_reconciled(image))
    return strays


def _with_strays(grade: Grade[T], strays: Iterable[Grade[T]]) -> Grade[T]:
    """Return the grade with whatever the strays may show made possible too. One that is all clear adds nothing."""
    in_strays: set[T] = set()
    for stray in strays:
        is_all_clear = stray.estimate is not None and rank(stray.estimate) == 0
        if stray.assessed and not is_all_clear:
            in_strays |= stray.possible
    return widened(grade, in_strays)


def _reconciled(image: ImageFindings) -> ImageFindings:
    """Return the image with its stage left open, if that says "no ROP" and another finding shows ROP."""
    if image.shows_rop and image.stage.estimate is Stage.NONE:
        return replace(image, stage=Grade(None, frozenset(Stage), image.stage.basis))
    return image


def _with_laser_scars(images: list[ImageFindings]) -> list[ImageFindings]:
    """Mark all of an eye's graded images as lasered if any shows scars, since most views miss the periphery."""
    if not any(image.shows_laser for image in images):
        return images
    marked = []
    for image in images:
        if image.gradable:
            image = replace(image, after_laser=_after_laser(image))
        marked.append(image)
    return marked


def _after_laser(image: ImageFindings) -> AfterLaser:
    if image.stage.floor >= Stage.FOUR:
        return AfterLaser.DETACHMENT
    if image.stage.floor is Stage.THREE or (image.shows_rop and image.zone.candidates == {Zone.ONE}):
        return AfterLaser.MAYBE_UNTREATED
    if image.shows_rop or image.ridge:
        return AfterLaser.RIDGE
    return AfterLaser.NO_RIDGE


def _sign(grades: Iterable[Grade[Sign]], *, may_be_hidden: bool) -> Grade[Sign]:
    sign = worst(Sign, (grade for grade in grades if grade.assessed))
    if may_be_hidden:
        return Grade(sign.estimate, sign.possible | {Sign.PRESENT}, sign.basis)
    return sign


def _count_distinct(images: Iterable[ImageFindings]) -> int:
    """Count the images that are not copies of one another, going by their fingerprints."""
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
    found[Gap.IMAGE_UNSEEN] = any(image.blocks_routine for image in images)
    return tuple(gap for gap, present in found.items() if present)


def _exceeds_iris_views(side: Laterality, exam: Sequence[ImageFindings]) -> bool:
    """Whether more images lack vessels than the one iris view of each eye can explain."""
    sides = [image.laterality for image in exam if image.refusal is Refusal.NO_VESSELS]
    eyes_without_iris_view = [eye for eye in Laterality if eye not in sides]
    return sides.count(side) > 1 or sides.count(None) > len(eyes_without_iris_view)
