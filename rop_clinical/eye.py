"""From images to an eye."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from rop_clinical.etrop import etrop_grade, with_aggressive
from rop_clinical.findings import AfterLaser, ImageFindings, Vascular
from rop_clinical.grades import (
    Etrop,
    Grade,
    Laterality,
    Plus,
    Severity,
    Sign,
    Stage,
    Zone,
    at_least,
    highest,
    not_assessed,
    rank,
    worst,
)
from rop_clinical.severity import derive_severity, image_severity, is_clear, is_clear_but_for_vessels, treated_severity
from rop_clinical.treatment import apply_treatment

DEFAULT_MIN_VIEWS = 3
SAME_VIEW_BITS = 48  # Fingerprints of 256 bits this close are copies of one photograph.
_ABNORMAL = (Plus.PRE_PLUS, Plus.PLUS)


class Gap(StrEnum):
    """What an eye's images lack."""

    TOO_FEW_VIEWS = "too-few-views"
    NO_DISC_VIEW = "no-disc-view"
    NO_TEMPORAL_VIEW = "no-temporal-view"
    SIDE_UNKNOWN = "side-unknown"
    SIDE_CONFLICT = "side-conflict"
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
    after_laser: AfterLaser | None  # None unless the eye is treated. Then it has no stage, zone or ETROP type.
    aggressive_probability: float | None
    laser_probability: float | None
    plus_probability: float | None
    plus_score: float | None

    @property
    def treated(self) -> bool:
        return self.after_laser is not None

    @property
    def shows_aggressive(self) -> bool:
        return any(image.shows_aggressive for image in self.images)

    @property
    def gradable_images(self) -> tuple[ImageFindings, ...]:
        return tuple(image for image in self.images if image.gradable)

    @property
    def shows_rop(self) -> bool:
        return any(image.shows_rop for image in self.images)

    @property
    def clock_hours_approximate(self) -> bool:
        """Whether any hour rests only on views without the disc."""
        return self.clock_hours != {hour for image in self.gradable_images if image.disc for hour in image.clock_hours}


def assess_eye(
    laterality: Laterality | None, images: Iterable[ImageFindings], min_views: int = DEFAULT_MIN_VIEWS
) -> EyeResult:
    """The highest stage, most posterior zone and worst plus of the gradable images, and the severity they add up to."""
    ordered = tuple(sorted(map(_reconciled, apply_treatment(laterality, images)), key=reading_order))
    gradable = [image for image in ordered if image.gradable]
    views = _count_distinct(gradable)
    gaps = _gaps(laterality, gradable, enough=views >= min_views)
    if any(image.refusal and image.refusal.unseen for image in ordered):
        gaps += (Gap.IMAGE_UNSEEN,)
    # Retina that was not seen, or is unlike normal, may hold anything.
    in_doubt = bool(gaps) or any(map(is_unlike_normal, gradable))

    stage = worst(Stage, (image.stage for image in gradable))
    if in_doubt and stage.assessed:
        estimate = None if stage.estimate is Stage.NONE else stage.estimate
        stage = Grade(estimate, at_least(min(stage.possible)), stage.basis)
    plus = worst(Plus, (image.plus for image in gradable if image.plus.assessed))
    zone = worst(Zone, (image.zone for image in gradable if image.shows_rop))
    predicted = worst(Severity, (image.predicted_severity for image in gradable if image.predicted_severity.assessed))
    aggressive = _sign((image.aggressive for image in gradable), in_doubt)
    after_laser = max((image.after_laser for image in gradable if image.after_laser), key=rank, default=None)
    if after_laser:
        severity, etrop = treated_severity(plus, predicted, aggressive), not_assessed(Etrop)
    else:
        clear = not gaps and all(is_clear(image) for image in gradable)
        severity = derive_severity(stage, plus, predicted, aggressive, looks_normal=clear)
        etrop = with_aggressive(etrop_grade(zone, stage, plus), aggressive)
    return EyeResult(
        laterality=laterality,
        images=ordered,
        stage=stage,
        plus=plus,
        zone=zone,
        severity=severity,
        etrop=etrop,
        rop_probability=highest(image.rop_probability for image in gradable),
        vascular=max((i.vascular for i in gradable if i.vascular), key=lambda v: v.score, default=None),
        clock_hours=frozenset(hour for image in gradable for hour in image.clock_hours),
        distinct_views=views,
        gaps=gaps,
        aggressive=aggressive,
        laser=_sign((image.laser for image in gradable), in_doubt),
        after_laser=after_laser,
        aggressive_probability=highest(image.aggressive_probability for image in gradable),
        laser_probability=highest(image.laser_probability for image in gradable),
        plus_probability=highest(image.plus_probability for image in gradable),
        plus_score=highest(image.plus_score for image in gradable),
    )


def is_unlike_normal(image: ImageFindings) -> bool:
    """Whether it fails to look normal, and neither ROP nor the state of its vessels explains that."""
    explained = image.shows_rop or (is_clear_but_for_vessels(image) and image.plus.estimate in _ABNORMAL)
    return not explained and not is_clear(image)


def reading_order(image: ImageFindings) -> tuple[bool | float | str, ...]:
    """A sort key that puts first the image which best shows why the eye has its grade."""
    severity = min(map(rank, image_severity(image).candidates))
    after_laser = rank(image.after_laser) if image.after_laser else 0
    severity = max(severity, after_laser)  # A ridge in a treated eye ranks as mild ROP does.
    zone_one = image.shows_rop and image.zone.candidates == {Zone.ONE}
    stage, probability = min(image.stage.candidates), image.rop_probability or 0.0
    findings = (-severity, not image.shows_aggressive, not zone_one, -stage, -after_laser, not image.shows_laser)
    return (not image.gradable, *findings, is_clear(image), -probability, image.source)


def _reconciled(image: ImageFindings) -> ImageFindings:
    """One witness's "no ROP" does not stand beside another's finding of it."""
    if image.shows_rop and image.stage.estimate is Stage.NONE:
        return replace(image, stage=Grade(None, frozenset(Stage), image.stage.basis))
    return image


def _sign(grades: Iterable[Grade[Sign]], in_doubt: bool) -> Grade[Sign]:
    sign = worst(Sign, (grade for grade in grades if grade.assessed))
    return replace(sign, possible=sign.possible | {Sign.PRESENT}) if in_doubt else sign


def _count_distinct(images: Iterable[ImageFindings]) -> int:
    kept: list[int] = []
    for fingerprint in sorted(image.fingerprint for image in images):
        if all((fingerprint ^ other).bit_count() > SAME_VIEW_BITS for other in kept):
            kept.append(fingerprint)
    return len(kept)


def _gaps(laterality: Laterality | None, gradable: list[ImageFindings], *, enough: bool) -> tuple[Gap, ...]:
    if laterality is None:
        return (Gap.SIDE_UNKNOWN,)
    found = {
        Gap.TOO_FEW_VIEWS: not enough,
        Gap.NO_DISC_VIEW: not any(image.disc for image in gradable),
        Gap.NO_TEMPORAL_VIEW: not any(image.shows_temporal for image in gradable),
        Gap.SIDE_CONFLICT: any(image.side_conflict for image in gradable),
    }
    return tuple(gap for gap, present in found.items() if present)
