"""One picture for viewers that open neither PDF nor SR: each eye's key image, as a Secondary Capture."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from pydicom import Dataset

from reports import wording
from reports.course import Course
from reports.dicom.filing import filed_object, instance_reference
from reports.document import Pictures, ReportDocument
from reports.identity import Kind
from reports.overlay import font, overlay
from rop_clinical import EyeResult, Grade, Laterality, eye_name, not_assessed_notice

_PHOTO = (720, 540)
_MARGIN = 20
_INK, _MUTED, _WASH = "#FFFFFF", "#B8BEC6", "#1C1F24"
_BANNERS = {"URGENT": "#A8201A", "REVIEW": "#8A5300", "INCOMPLETE": "#2F5486"}
_PLAIN_BANNER = "#3C424A"
_LETTER_WIDTH = 0.54  # A generous mean, as a share of the font's size.

Line = tuple[str, int, str]  # Text, size and colour.


def secondary_capture(document: ReportDocument, pictures: Pictures) -> Dataset:
    """It adds no patient details to the pixels. The viewer shows the header's, which a PACS can correct."""
    dataset = filed_object(document, Kind.KEY, "OT")
    dataset.ConversionType = "WSD"
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.BodyPartExamined = "EYE"
    dataset.ImageLaterality = "B"
    dataset.PatientOrientation = ""
    dataset.LossyImageCompression = "01"  # The previews are JPEG.
    shown = (document.image(eye.images[0]).reference for eye in document.exam.eyes)
    sources = {reference.sop_instance_uid: instance_reference(reference) for reference in shown if reference}
    if sources and not document.withdrawn:
        dataset.SourceImageSequence = list(sources.values())
    dataset.set_pixel_data(np.asarray(_picture(document, pictures)), "RGB", 8, generate_instance_uid=False)
    return dataset


def _picture(document: ReportDocument, pictures: Pictures) -> Image.Image:
    sides: list[Laterality | None] = [*Laterality, None] if document.exam.eye(None) else [*Laterality]
    width = _MARGIN + len(sides) * (_PHOTO[0] + _MARGIN)
    advice = wording.replacement(document) if document.withdrawn else wording.advice(document)
    colour = _BANNERS.get(wording.status(document), _PLAIN_BANNER)
    parts = [_text(width, [(wording.title(document), 36, _INK), (advice, 24, _INK)], colour, _MARGIN)]
    if not document.withdrawn:
        panels = [_panel(document, pictures, side) for side in sides]
        parts.append(Image.new("RGB", (width, max(panel.height for panel in panels))))
        for column, panel in enumerate(panels):
            parts[-1].paste(panel, (_MARGIN + column * (_PHOTO[0] + _MARGIN), 0))
    footer = [*((note, 22, _INK) for note in _notes(document)), (wording.standing(document), 18, _MUTED)]
    return _stacked([*parts, _text(width, footer, _WASH, _MARGIN)])


def _notes(document: ReportDocument) -> list[str]:
    if document.withdrawal is not None:
        return [document.withdrawal]
    exam = document.exam
    # The report's own notices hold dates, which stay out of the pixels.
    later = "This is not the latest exam: see the report." if Course.of(document).later else ""
    treated = "This infant has been treated: see the report." if document.treatments else ""
    notes = [*wording.grounds(document), wording.unread(document), treated, later, *document.flags]
    return [*notes, wording.replacement(document), not_assessed_notice(exam)]


def _panel(document: ReportDocument, pictures: Pictures, side: Laterality | None) -> Image.Image:
    eye = document.exam.eye(side)
    if eye is None:
        return _text(_PHOTO[0], [(eye_name(side), 28, _INK), ("No images", 22, _INK)])
    picture = document.image(eye.images[0]).load(pictures)
    photo = _text(_PHOTO[0], [("No picture", 28, _MUTED)], _WASH, _MARGIN)
    if picture:  # Drawn large and then reduced, which smooths the lines.
        photo = ImageOps.pad(overlay(picture, eye.images[0], layers=False, enlarge=2), _PHOTO)
    return _stacked([_text(_PHOTO[0], [(eye.name, 28, _INK)]), photo, _text(_PHOTO[0], _caption(document, eye))])


def _caption(document: ReportDocument, eye: EyeResult) -> list[Line]:
    name = wording.numbered_images(document.exam)[eye.images[0].source]
    lines = [(f"{wording.caption(name, eye.images[0])}. {wording.views(eye)}.", 18, _MUTED)]
    if document.reading and eye.laterality:
        read = wording.eye_as_read(document.reading.eyes[eye.laterality])
        lines = [(f"Reader: {wording.in_sentence(read)}", 24, _INK), ("The model's findings:", 18, _MUTED), *lines]
    grades: dict[str, Grade[Any]] = {"Severity": eye.severity, "Stage": eye.stage, "Zone": eye.zone, "Plus": eye.plus}
    for label, grade in (grades | wording.signs(eye)).items() if eye.gradable_images else ():
        score = wording.plus_score(eye.plus_score) if label == "Plus" else ""
        caveats = ". ".join(filter(None, (score, wording.not_excluded(grade), wording.basis(grade))))
        lines += [(wording.labelled(label, grade), 22, _INK), (caveats, 16, _MUTED)]
    return lines


def _text(width: int, texts: Sequence[Line], ground: str = "black", indent: int = 0) -> Image.Image:
    lines = [
        (line, size, ink)
        for text, size, ink in texts
        for line in textwrap.wrap(wording.one_line(text), int((width - 2 * indent) / (_LETTER_WIDTH * size)))
    ]
    block = Image.new("RGB", (width, _MARGIN + sum(round(1.4 * size) for _, size, _ in lines)), ground)
    top = _MARGIN // 2
    for line, size, ink in lines:
        ImageDraw.Draw(block).text((indent, top), line, ink, font(size))
        top += round(1.4 * size)
    return block


def _stacked(parts: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.vstack([np.asarray(part) for part in parts]))
