"""From images to an eye."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from rop_clinical.etrop import etrop_grade
from rop_clinical.findings import ImageFindings, Vascular
from rop_clinical.grades import Etrop, Grade, Laterality, Plus, Severity, Stage, Zone, at_least, rank, worst
from rop_clinical.severity import derive_severity, image_severity, is_clear

DEFAULT_MIN_VIEWS = 3
SAME_VIEW_BITS = 48  # Fingerprints of 256 bits this close are copies of one photograph.


class Gap(StrEnum):
    """What an eye's images lack."""

    TOO_FEW_VIEWS = "too-few-views"
    NO_DISC_VIEW = "no-disc-view"
    NO_TEMPORAL_VIEW = "no-temporal-view"
    SIDE_UNKNOWN = "side-unknown"
    SIDE_CONFLICT = "side-conflict"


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
    ordered = tuple(sorted(images, key=reading_order))
    gradable = [image for image in ordered if image.gradable]
    views = _count_distinct(gradable)
    gaps = _gaps(laterality, gradable, enough=views >= min_views)

    stage = worst(Stage, (image.stage for image in gradable))
    unexplained = any(not image.looks_normal and not image.shows_rop for image in gradable)
    if (gaps or unexplained) and stage.assessed:  # Retina that was not seen, or is unlike normal, may hold anything.
        estimate = None if stage.estimate is Stage.NONE else stage.estimate
        stage = Grade(estimate, at_least(min(stage.possible)), stage.basis)
    plus = worst(Plus, (image.plus for image in gradable if image.plus.assessed))
    zone = worst(Zone, (image.zone for image in gradable if image.shows_rop))
    predicted = worst(Severity, (image.predicted_severity for image in gradable if image.predicted_severity.assessed))
    clear = not gaps and all(is_clear(image) for image in gradable)
    return EyeResult(
        laterality=laterality,
        images=ordered,
        stage=stage,
        plus=plus,
        zone=zone,
        severity=derive_severity(stage, plus, predicted, looks_normal=clear),
        etrop=etrop_grade(zone, stage, plus),
        rop_probability=max((i.rop_probability for i in gradable if i.rop_probability is not None), default=None),
        vascular=max((i.vascular for i in gradable if i.vascular), key=lambda v: v.score, default=None),
        clock_hours=frozenset(hour for image in gradable for hour in image.clock_hours),
        distinct_views=views,
        gaps=gaps,
    )


def reading_order(image: ImageFindings) -> tuple[bool, int, bool, int, bool, float, str]:
    """A sort key that puts first the image which best shows why the eye has its grade."""
    estimate = image_severity(image).estimate
    severity = 0 if estimate is None else rank(estimate)
    zone_one = image.shows_rop and image.zone.candidates == {Zone.ONE}
    stage, probability = min(image.stage.candidates), image.rop_probability or 0.0
    return (not image.gradable, -severity, not zone_one, -stage, is_clear(image), -probability, image.source)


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
