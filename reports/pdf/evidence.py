"""The last pages: every image beside its overlay, worst first."""

from collections.abc import Iterator
from typing import Any

from reportlab.platypus import Flowable, Spacer

from reports import wording
from reports.document import Pictures, ReportDocument, SourceImage
from reports.overlay import LEGEND
from reports.pdf.figures import PhotographFigure
from reports.pdf.styles import ALL, grid, heading, note, notes, text
from rop_clinical import EyeResult, Grade, ImageFindings, image_severity, reading_order

_PHOTO_SHARE = 0.325


def evidence(document: ReportDocument, pictures: Pictures, width: float) -> Iterator[Flowable]:
    """Yield a heading, and then one row for each image."""
    yield heading("Images", "Worst first; unmarked on the left, with the overlay on the right")
    yield Spacer(0, 3)
    yield note(LEGEND)
    names = wording.numbered_images(document.exam)
    photo = width * _PHOTO_SHARE
    eyes = {eye.laterality: eye for eye in document.exam.eyes}
    for image in sorted(document.exam.images, key=reading_order):
        source = document.image(image)
        title = text(f"{names[image.source]}  ·  {eyes[image.laterality].name}", 10, bold=True)
        unmarked = PhotographFigure(pictures, source, None, photo)
        marked = PhotographFigure(pictures, source, image, photo, layers=True) if image.gradable else ""
        label = note(_label(source, image), limit=90)
        cells = [unmarked, marked, [title, label, Spacer(0, 3), *_findings(eyes[image.laterality], image)]]
        yield grid([cells], [photo + 4, photo + 10, width - 2 * photo - 14], ("TOPPADDING", *ALL, 6))


def _label(source: SourceImage, image: ImageFindings) -> str:
    """Return the name by which a reader can find the original."""
    if source.label:
        return source.label
    if source.reference:
        return source.reference.sop_instance_uid
    return image.source


def _findings(eye: EyeResult, image: ImageFindings) -> list[Flowable]:
    usable = "" if image.quality is None else f"Usable field {image.quality:.0%}"
    if image.refusal:
        return [text("Not graded", 9, bold=True), text(image.refusal.text), *notes(usable)]
    lines: list[Flowable] = [text(wording.finding(image), 9, bold=True)]
    if image.side_conflict:
        lines.append(text("Disc and fovea suggest the other eye", 8, bold=True))
    if image.retake:
        lines.append(text(image.retake.text, 8, bold=True))
    grades: dict[str, Grade[Any]] = {"Stage": image.stage, "Zone": image.zone, "Plus": image.plus}
    if not image.shows_rop:
        del grades["Zone"]
    grades |= {"Severity": image_severity(image), **wording.signs(image)}
    lines += [text(wording.labelled(name, grade), 8) for name, grade in grades.items()]
    lines += notes(
        wording.not_excluded(image.stage),
        wording.extent(image),
        wording.on_map(eye, image),
        wording.joined("  ·  ", wording.named_probability("ROP", image.rop_probability), usable),
        wording.plus_score(image.plus_score),
        wording.vascular(image.vascular),
        "; ".join(map(wording.box_label, wording.named_boxes(image))),
        _landmarks(image),
    )
    return lines


def _landmarks(image: ImageFindings) -> str:
    shown = []
    if image.disc:
        shown.append("disc")
    if image.shows_temporal:
        shown.append("temporal retina")
    if not shown:
        return ""
    return f"Shows the {' and '.join(shown)}"
