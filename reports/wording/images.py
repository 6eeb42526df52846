"""What is said of the photographs: their names, their captions and what they leave out."""

from collections.abc import Callable

from reports.document import ReportDocument
from reports.wording.grades import probability, verdict
from reports.wording.plain import in_sentence, one_line, sentence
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
from rop_clinical.plurals import count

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
    """Its class and its probability."""
    return f"{_BOXES.get(box.label, one_line(box.label))} ({probability(box.probability)})"


def named_boxes(image: ImageFindings) -> list[Box]:
    """The surest box of each class, which stands for the rest: an eye may have dozens of laser scars."""
    surest: dict[str, Box] = {}
    for box in sorted(image.boxes, key=lambda box: -box.probability):
        surest.setdefault(box.label, box)
    return list(surest.values())


def scars(image: ImageFindings) -> str:
    """What the model says of laser scars, if it sees or suspects them."""
    if image.shows_laser:
        return "Laser scars"
    return "Possible laser scars" if image.possible_laser else ""


def finding(image: ImageFindings) -> str:
    """What an image shows, in a few words."""
    if image.refusal:
        return f"Not graded ({image.refusal.label})"
    only_aggressive = image.shows_aggressive and not image.stage.estimate
    found = {
        "aggressive ROP": image.shows_aggressive,
        "plus disease": image.plus.floor is Plus.PLUS,
        f"stage {image.stage.floor.value} ROP" if image.stage.estimate else "ROP": image.shows_rop
        and not only_aggressive,
        "pre-plus": image.plus.floor is Plus.PRE_PLUS,
        "unlike normal": is_unlike_normal(image),
        in_sentence(scars(image)): bool(scars(image)),
        "looks normal": is_clear(image),
    }
    return sentence(", ".join(name for name, present in found.items() if present))


def caption(name: str, image: ImageFindings) -> str:
    """The words under a key image."""
    outlined = "ridge outlined" if image.ridge else ""
    return "; ".join(filter(None, (f"{name}: {in_sentence(finding(image))}", outlined, in_sentence(not_seen(image)))))


def not_seen(image: ImageFindings) -> str:
    """Explain the hatching on an image's overlay, if it has any."""
    return "Hatched: not seen" if image.gradable and image.unseen else ""


def diagram_caption(eye: EyeResult) -> str:
    """The words under the zone diagram."""
    hours = "Ridge by approximate clock hour" if eye.clock_hours_approximate else "Ridge by clock hour"
    return hours if len(eye.zone.candidates) == 1 else f"{hours}; zone uncertain"


def views(eye: EyeResult) -> str:
    """How many of the eye's images count."""
    graded = f"{len(eye.gradable_images)} of {count(len(eye.images), 'image')} graded"
    return f"{graded}, {count(eye.distinct_views, 'distinct view')}"


def montage_caption(exam: ExamResult, eye: EyeResult) -> str:
    """The words under the montage: how many views it joins, and the graded ones that it leaves out."""
    names = numbered_images(exam)
    left_out = [names[image.source] for image in eye.left_out if image.gradable]
    listed = ", ".join(left_out) if len(left_out) <= 6 else str(len(left_out))
    joined = f"Map of {count(len(eye.images) - len(eye.left_out), 'view')}"
    return f"{joined}; {listed} left out" if left_out else joined


def coverage(eye: EyeResult) -> str:
    """The quadrants that the eye's map stops short in. A view that is left out may show them."""
    short: dict[str, list[str]] = {}
    for quadrant, reach in eye.map.reach.items() if eye.map else ():
        words = next((words for limit, words in _SHORT_REACHES.items() if reach < limit), None)
        if words is not None:
            short.setdefault(words, []).append(quadrant)
    unplaced = any(image.outcome not in (Outcome.POOR_VIEW, Outcome.IRIS_VIEW) for image in eye.left_out)
    missing = "not on the map" if unplaced else "not imaged"
    return sentence("; ".join(f"{_all_of(names)} retina {missing}{words}" for words, names in short.items()))


def on_map(eye: EyeResult, image: ImageFindings) -> str:
    """What the eye's map makes of a graded image."""
    if not eye.is_placed(image):
        return "Left out of the map" if eye.map else ""
    return f"On the map: {in_sentence(verdict(eye.zone_of(image)))}" if image.ridge else "On the map"


def remedy(document: ReportDocument, eye: EyeResult) -> str:
    """What would fill the eye's gaps. More photographs are asked for only where those taken cannot be enough."""
    retakes = {} if document.historical or may_have_more_views(document.exam, eye.laterality) else _RETAKES
    return sentence("; ".join(words for gap, words in (retakes | _CHECKS).items() if gap in eye.gaps))


def retakes(document: ReportDocument) -> list[str]:
    """For each eye that must be photographed again, the views of its retina that are poor or missing."""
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
    """What the imager said on finishing an exam with views missing, if anything."""
    reason = one_line(document.why_views_missing)
    return f"Not every view was taken well. The imager's reason: {reason}" if reason else ""


def _views_to_retake(side: Laterality, eye: EyeResult | None) -> str:
    placements = place_images(eye)
    checks = [check for check in check_views(side, placements) if check.view is not ProtocolView.IRIS]
    parts = [f"{check.view} ({check.best.fault})" for check in checks if check.best and check.best.fault]
    missing = [check.view.value for check in checks if check.best is None]
    if missing:
        may_be_there = any(each.view is None for each in placements)
        parts.append(f"{', '.join(missing)} ({'not imaged, or not placed' if may_be_there else 'not imaged'})")
    return "; ".join(parts)


def not_graded(exam: ExamResult) -> str:
    """How many images were not graded and why, if any."""
    kinds = ", ".join(f"{number} {refusal.label}" for refusal, number in exam.refusals.most_common())
    return kinds and f"Not graded: {exam.refusals.total()} of {count(len(exam.images), 'image')} ({kinds})"


def numbered_images(exam: ExamResult) -> dict[str, str]:
    """The short name of each image, by its source: R1 is the right eye's worst."""
    return {
        image.source: f"{eye.laterality or 'U'}{number}"
        for eye in exam.eyes
        for number, image in enumerate(eye.images, 1)
    }


def key_images(eye: EyeResult) -> list[ImageFindings]:
    """The eye's worst image, and another if a second finding is not in that one."""
    tests: list[Callable[[ImageFindings], object]] = [
        lambda image: image.gradable and image.plus.floor is Plus.PLUS,
        lambda image: image.shows_rop and image.stage.floor is eye.stage.floor,
        lambda image: image.shows_rop and eye.zone_of(image).floor is Zone.ONE,
        lambda image: image.gradable and image.plus.floor is Plus.PRE_PLUS,
        scars,
        lambda image: image.outcome is Outcome.NEEDS_READER,
    ]
    worst = eye.images[0]
    others = [image for shows in tests if not shows(worst) for image in eye.images if shows(image)]
    return [worst, *others[:1]]


def _all_of(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
