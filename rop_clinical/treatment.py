"""An eye with laser scars. Its stage, zone and ETROP type would mean something else, so it is given none."""

from collections.abc import Iterable
from dataclasses import replace

from rop_clinical.findings import AfterLaser, Box, ImageFindings
from rop_clinical.grades import Grade, Laterality, Severity, Sign, Stage, Zone, at_least, not_assessed

_UNSTAGED = {"stage-1": "ridge", "stage-2": "ridge", "stage-3": "ridge"}
_UNSTAGED |= {"stage-4": "detachment", "stage-5": "detachment"}


def apply_treatment(laterality: Laterality | None, images: Iterable[ImageFindings]) -> list[ImageFindings]:
    """The images of one side. Scars in any gradable image stand for all, since most views miss the periphery."""
    images = list(images)
    if not any(image.shows_laser for image in images):
        return images
    mixed = laterality is None or any(image.side_conflict for image in images)
    doubtful = all(Sign.ABSENT in image.laser.possible for image in images if image.shows_laser)
    return [as_treated(image, maybe_untreated=doubtful or (mixed and not image.shows_laser)) for image in images]


def as_treated(image: ImageFindings, *, maybe_untreated: bool = False) -> ImageFindings:
    """The image without its stage and zone, but with whatever danger they told of."""
    if not image.gradable or image.after_laser:
        return image
    after_laser, severity = _after_laser(image, maybe_untreated), image.predicted_severity
    if after_laser is AfterLaser.DETACHMENT:
        severity = Grade(Severity.URGENT, at_least(Severity.URGENT), image.stage.basis)
    elif not severity.candidates <= at_least(Severity.SEMI_URGENT):
        severity = not_assessed(Severity)
    return replace(
        image,
        after_laser=after_laser,
        stage=not_assessed(Stage),
        zone=not_assessed(Zone),
        predicted_severity=severity,
        boxes=tuple(map(_unstaged, image.boxes)),
    )


def _after_laser(image: ImageFindings, maybe_untreated: bool) -> AfterLaser:
    stage = min(image.stage.candidates)
    if stage >= Stage.FOUR:
        return AfterLaser.DETACHMENT
    if not image.shows_rop:
        return AfterLaser.RIDGE if image.ridge else AfterLaser.NO_RIDGE
    if maybe_untreated and (stage is Stage.THREE or image.zone.candidates == {Zone.ONE}):
        return AfterLaser.MAYBE_UNTREATED
    return AfterLaser.RIDGE


def _unstaged(box: Box) -> Box:
    return replace(box, label=_UNSTAGED.get(box.label, box.label))
