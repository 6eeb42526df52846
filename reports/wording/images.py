"""What is said of the photographs: their names, their captions and what they leave out."""

from collections.abc import Callable

from reports.document import ReportDocument
from reports.wording.grades import probability, verdict
from reports.wording.plain import in_sentence, joined, one_line, sentence
from rop_clinical import (
    ZONE_EDGES,
    Box,
    ExamResult,
    EyeResult,
    Gap,
    ImageFindings,
    Laterality,
    Outcome,
    Plus,
    Stage,
    Zone,
    eye_name,
    is_clear,
    is_unlike_normal,
    may_have_more_views,
)
from rop_clinical.assessment.protocol import ProtocolView, check_views, place_images
from rop_clinical.plurals import count, listed

LANDMARKS = ("disc", "fovea")  # The classes of box that are anatomy, and no finding.
_BOXES = {
    **{f"stage-{stage.value}": f"Stage {stage.value}" for stage in Stage},
    "plus": "Plus disease",
    "disc": "Optic disc",
    "fovea": "Fovea",
    "laser": "Laser scars",
    "ridge": "Ridge",
    "detachment": "Detachment",
}
_RETAKES = {
    Gap.TOO_FEW_VIEWS: "take more distinct views",
    Gap.NO_DISC_VIEW: "take a view of the disc",
    Gap.NO_TEMPORAL_VIEW: "take a temporal view",
    Gap.PLUS_NOT_ASSESSED: "take a view centred on the disc",
    Gap.MOSTLY_POOR: "retake the poor views",
}
_CHECKS = {
    Gap.SEVERAL_WITHOUT_VESSELS: "read the images without vessels",
    Gap.SIDE_UNKNOWN: "label each image right or left",
    Gap.IMAGE_UNSEEN: "read the originals of what was not graded",
    Gap.SIDE_CONFLICT: "check which eye was imaged",
    Gap.MATCHES_OTHER_EYE: "check each image's side",
}
# What is said of a quadrant whose views end within so many disc-to-fovea distances.
_SHORT_REACHES = {
    1.5: "",
    ZONE_EDGES[Zone.ONE]: " beyond zone I",
    ZONE_EDGES[Zone.POSTERIOR_TWO]: " beyond posterior zone II",
}


def box_label(box: Box) -> str:
    """Return a box's class and its probability, such as "Ridge (0.93)"."""
    return f"{_BOXES.get(box.label, one_line(box.label))} ({probability(box.probability)})"


def named_boxes(image: ImageFindings) -> list[Box]:
    """Return the surest box of each class, which stands for the rest: an eye may have dozens of laser scars."""
    surest: dict[str, Box] = {}
    for box in sorted(image.boxes, key=lambda box: -box.probability):
        surest.setdefault(box.label, box)
    return list(surest.values())


def scars(image: ImageFindings) -> str:
    """Return what the model says of laser scars, if it sees or suspects them."""
    if image.shows_laser:
        return "Laser scars"
    if image.possible_laser:
        return "Possible laser scars"
    return ""


def finding(image: ImageFindings) -> str:
    """Return what an image shows, in a few words."""
    if image.refusal:
        return f"Not graded ({image.refusal.label})"
    found = []
    if image.shows_aggressive:
        found.append("aggressive ROP")
    if image.plus.floor is Plus.PLUS:
        found.append("plus disease")
    if image.stage.estimate:
        found.append(f"stage {image.stage.estimate.value} ROP")
    elif image.shows_rop and not image.shows_aggressive:
        found.append("ROP")
    if image.plus.floor is Plus.PRE_PLUS:
        found.append("pre-plus")
    if is_unlike_normal(image):
        found.append("unlike normal")
    if scars(image):
        found.append(in_sentence(scars(image)))
    if is_clear(image):
        found.append("looks normal")
    return sentence(", ".join(found))


def caption(name: str, image: ImageFindings) -> str:
    """Return the words under a key image."""
    outlined = "ridge outlined" if image.ridge else ""
    return joined("; ", f"{name}: {in_sentence(finding(image))}", outlined, in_sentence(not_seen(image)))


def not_seen(image: ImageFindings) -> str:
    """Explain the hatching on an image's overlay, if it has any."""
    return "Hatched: not seen" if image.gradable and image.unseen else ""


def diagram_caption(eye: EyeResult) -> str:
    """Return the words under the zone diagram."""
    words = "Ridge by approximate clock hour" if eye.clock_hours_approximate else "Ridge by clock hour"
    if len(eye.zone.candidates) > 1:
        words += "; zone uncertain"
    return words


def views(eye: EyeResult) -> str:
    """Return how many of the eye's images were graded, and how many distinct views they give."""
    graded = f"{len(eye.gradable_images)} of {count(len(eye.images), 'image')} graded"
    return f"{graded}, {count(eye.distinct_views, 'distinct view')}"


def montage_caption(exam: ExamResult, eye: EyeResult) -> str:
    """Return the words under the montage: how many views it joins, and the graded ones that it leaves out."""
    words = f"Map of {count(len(eye.images) - len(eye.left_out), 'view')}"
    names = numbered_images(exam)
    left_out = [names[image.source] for image in eye.left_out if image.gradable]
    if not left_out:
        return words
    if len(left_out) > 6:
        return f"{words}; {len(left_out)} left out"
    return f"{words}; {', '.join(left_out)} left out"


def coverage(eye: EyeResult) -> str:
    """Return a sentence on the quadrants that the eye's map stops short in. A view that is left out may show them."""
    if eye.map is None:
        return ""
    quadrants_by_reach: dict[str, list[str]] = {}
    for quadrant, reach in eye.map.reach.items():
        for limit, how_far in _SHORT_REACHES.items():
            if reach < limit:
                quadrants_by_reach.setdefault(how_far, []).append(quadrant)
                break
    unplaced = any(image.outcome not in (Outcome.POOR_VIEW, Outcome.IRIS_VIEW) for image in eye.left_out)
    missing = "not on the map" if unplaced else "not imaged"
    parts = [f"{listed(names, 'and')} retina {missing}{how_far}" for how_far, names in quadrants_by_reach.items()]
    return sentence("; ".join(parts))


def on_map(eye: EyeResult, image: ImageFindings) -> str:
    """Return whether a graded image is on the eye's map, and the zone of its ridge there."""
    if eye.map is None:
        return ""
    if not eye.is_placed(image):
        return "Left out of the map"
    if image.ridge:
        return f"On the map: {in_sentence(verdict(eye.zone_of(image)))}"
    return "On the map"


def remedy(document: ReportDocument, eye: EyeResult) -> str:
    """Return what would fill the eye's gaps. It asks for more photographs only where those taken cannot be enough."""
    remedies = _CHECKS
    if not document.historical and not may_have_more_views(document.exam, eye.laterality):
        remedies = _RETAKES | _CHECKS
    return sentence("; ".join(words for gap, words in remedies.items() if gap in eye.gaps))


def retakes(document: ReportDocument) -> list[str]:
    """Return a line for each eye that must be photographed again, with the views that are poor or missing."""
    if document.historical or document.at_bedside or document.withdrawn:
        return []
    lines = []
    for side in Laterality:
        eye = document.exam.eye(side)
        if document.signed:
            is_wanted = not document.signed.eyes[side].assessable
        else:
            has_gaps = eye is None or any(gap in _RETAKES for gap in eye.gaps)
            is_wanted = has_gaps and not may_have_more_views(document.exam, side)
        views = _views_to_retake(side, eye) if is_wanted else ""
        if views:
            lines.append(f"{eye_name(side)}: {views}")
    return lines


def why_views_missing(document: ReportDocument) -> str:
    """Return what the imager said on finishing an exam with views missing, if anything."""
    reason = one_line(document.why_views_missing)
    if not reason:
        return ""
    return f"Not every view was taken well. The imager's reason: {reason}"


def _views_to_retake(side: Laterality, eye: EyeResult | None) -> str:
    placements = place_images(eye)
    checks = [check for check in check_views(side, placements) if check.view is not ProtocolView.IRIS]
    parts = [f"{check.view} ({check.best.fault})" for check in checks if check.best and check.best.fault]
    missing = [check.view.value for check in checks if check.best is None]
    if missing:
        may_be_there = any(each.view is None for each in placements)
        why = "not imaged, or not placed" if may_be_there else "not imaged"
        parts.append(f"{', '.join(missing)} ({why})")
    return "; ".join(parts)


def not_graded(exam: ExamResult) -> str:
    """Return how many images were not graded and why, if there are any."""
    if not exam.refusals:
        return ""
    kinds = ", ".join(f"{number} {refusal.label}" for refusal, number in exam.refusals.most_common())
    return f"Not graded: {exam.refusals.total()} of {count(len(exam.images), 'image')} ({kinds})"


def numbered_images(exam: ExamResult) -> dict[str, str]:
    """Return the short name of each image, by its source. R1 is the right eye's worst, and U is for an unknown side."""
    names = {}
    for eye in exam.eyes:
        letter = eye.laterality or "U"
        for number, image in enumerate(eye.images, start=1):
            names[image.source] = f"{letter}{number}"
    return names


def key_images(eye: EyeResult) -> list[ImageFindings]:
    """Return the eye's worst image, and another if a second finding is not in that one."""
    gravest_findings_first: list[Callable[[ImageFindings], object]] = [
        lambda image: image.gradable and image.plus.floor is Plus.PLUS,
        lambda image: image.shows_rop and image.stage.floor is eye.stage.floor,
        lambda image: image.shows_rop and eye.zone_of(image).floor is Zone.ONE,
        lambda image: image.gradable and image.plus.floor is Plus.PRE_PLUS,
        scars,
        lambda image: image.outcome is Outcome.NEEDS_READER,
    ]
    worst = eye.images[0]
    for shows in gravest_findings_first:
        showing = [image for image in eye.images if shows(image)]
        if showing and not shows(worst):
            return [worst, showing[0]]
    return [worst]
