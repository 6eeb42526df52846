"""Secondary Captures, for viewers that open neither PDF nor SR: each eye's key image, and each eye's montage.

They add no patient details to the pixels. The viewer shows the header's, which a PACS can correct.
"""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from pydicom import Dataset

from reports import wording
from reports.course import Course
from reports.dicom.filing import filed_object, instance_reference
from reports.document import Pictures, ReportDocument
from reports.identity import OutputKind
from reports.montage import MONTAGE_LEGEND, montage
from reports.overlay import font, overlay
from rop_clinical import EyeResult, Grade, ImageFindings, Laterality, eye_name, not_assessed_notice
from rop_clinical.follow_up.history import worst_as_read

_PANEL_WIDTH = 720
_PHOTO = (_PANEL_WIDTH, 540)
_MONTAGE = 1024
_JOINED = "Joined and blended from reduced photographs. Judge detail on the originals."
_MARGIN = 20
_INK = "#FFFFFF"
_MUTED = "#B8BEC6"
_WASH = "#1C1F24"
_BANNERS = {"URGENT": "#A8201A", "REVIEW": "#8A5300", "INCOMPLETE": "#2F5486"}
_PLAIN_BANNER = "#3C424A"
_LETTER_WIDTH = 0.54  # A generous mean, as a share of the font's size.

Line = tuple[str, int, str]  # Text, size and colour.


def key_capture(document: ReportDocument, pictures: Pictures) -> Dataset:
    """Return a picture of the priority, and of each eye's key image and grades."""
    shown = [] if document.withdrawn else [eye.images[0] for eye in document.exam.eyes]
    return _capture(document, OutputKind.KEY, _picture(document, pictures), shown)


def montage_capture(document: ReportDocument, pictures: Pictures) -> Dataset | None:
    """Return a picture of the montages side by side, the right eye's first, or None if no eye has one."""
    panels = []
    shown = []
    for eye in document.exam.eyes:
        photo = montage(document, pictures, eye.laterality, width=_MONTAGE)
        if photo:
            words = wording.montage_caption(document.exam, eye), wording.coverage(eye)
            caption = _text(_MONTAGE, [(line, 20, _INK) for line in words])
            panels.append(_stacked([_text(_MONTAGE, [(eye.name, 28, _INK)]), photo, caption]))
            shown += [image for image in eye.images if eye.is_placed(image)]
    if not panels:
        return None
    row = _side_by_side(panels)
    notes = [*document.flag_texts, MONTAGE_LEGEND, _JOINED, wording.standing(document)]
    if document.reading:
        notes = [*_of_readers(document), "The marks are the model's.", *notes]
    footer = _text(row.width, [(note, 18, _MUTED) for note in notes], _WASH, _MARGIN)
    dataset = _capture(document, OutputKind.MONTAGE, _stacked([_banner(document, row.width), row, footer]), shown)
    dataset.DerivationDescription = _JOINED
    sides = {image.laterality for image in shown}
    if len(sides) == 1:  # Otherwise it stays "B", for both.
        dataset.ImageLaterality = sides.pop() or "U"
    return dataset


def _capture(
    document: ReportDocument, kind: OutputKind, picture: Image.Image, shown: Sequence[ImageFindings]
) -> Dataset:
    dataset = filed_object(document, kind, "OT")
    dataset.ConversionType = "WSD"
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.BodyPartExamined = "EYE"
    dataset.ImageLaterality = "B"
    dataset.PatientOrientation = ""
    dataset.LossyImageCompression = "01"  # The previews are JPEG.
    references = (document.image(image).reference for image in shown)
    sources = {reference.sop_instance_uid: instance_reference(reference) for reference in references if reference}
    if sources:
        dataset.SourceImageSequence = list(sources.values())
    dataset.set_pixel_data(np.asarray(picture), "RGB", 8, generate_instance_uid=False)
    return dataset


def _picture(document: ReportDocument, pictures: Pictures) -> Image.Image:
    sides: list[Laterality | None] = [*Laterality]
    if document.exam.eye(None):
        sides.append(None)
    width = _MARGIN + len(sides) * (_PANEL_WIDTH + _MARGIN)
    parts = [_banner(document, width)]
    if not document.withdrawn:
        parts.append(_side_by_side([_panel(document, pictures, side) for side in sides]))
    footer = [*((note, 22, _INK) for note in _notes(document)), (wording.standing(document), 18, _MUTED)]
    return _stacked([*parts, _text(width, footer, _WASH, _MARGIN)])


def _banner(document: ReportDocument, width: int) -> Image.Image:
    if document.withdrawn:
        advice = wording.replacement(document)
    elif document.signed:
        advice = wording.action(document, document.signed)
    else:
        advice = wording.advice(document)
    colour = _BANNERS.get(wording.status(document), _PLAIN_BANNER)
    return _text(width, [(wording.title(document), 36, _INK), (advice, 24, _INK)], colour, _MARGIN)


def _notes(document: ReportDocument) -> list[str]:
    if document.withdrawal is not None:
        return [document.withdrawal]
    notes = _of_readers(document) if document.reading else wording.grounds(document)
    # The report's own notices hold dates, which stay out of the pixels.
    if document.still_owed:
        notes.append("A treatment or bedside examination is still owed: see the report.")
    if document.treatments:
        notes.append("This infant has been treated: see the report.")
    if Course.of(document).later:
        notes.append("This is not the latest exam: see the report.")
    notes += [*document.flag_texts, wording.replacement(document)]
    if document.signed is None:
        notes.append(not_assessed_notice(document.exam))
    return notes


def _of_readers(document: ReportDocument) -> list[str]:
    signatures = []
    for reading in document.readings:
        blind = ", blind to the model" if reading.blind else ""
        signatures.append(f"Signed by {reading.reader}{blind}")
    return [wording.disagreement(document), *wording.grounds(document), *signatures, wording.unread(document)]


def _panel(document: ReportDocument, pictures: Pictures, side: Laterality | None) -> Image.Image:
    eye = document.exam.eye(side)
    if eye is None:
        return _text(_PANEL_WIDTH, [(eye_name(side), 28, _INK), ("No images", 22, _INK)])
    picture = document.image(eye.images[0]).load(pictures)
    photo = _text(_PANEL_WIDTH, [("No picture", 28, _MUTED)], _WASH, _MARGIN)
    if picture and document.signed:  # The marks are the model's opinion.
        photo = ImageOps.pad(Image.open(BytesIO(picture.preview)).convert("RGB"), _PHOTO)
    elif picture:  # Drawn large and then reduced, which smooths the lines.
        photo = ImageOps.pad(overlay(picture, eye.images[0], layers=False, enlarge=2), _PHOTO)
    return _stacked([_text(_PANEL_WIDTH, [(eye.name, 28, _INK)]), photo, _text(_PANEL_WIDTH, _caption(document, eye))])


def _caption(document: ReportDocument, eye: EyeResult) -> list[Line]:
    name = wording.numbered_images(document.exam)[eye.images[0].source]
    lines = [(f"{wording.caption(name, eye.images[0])}. {wording.views(eye)}.", 18, _MUTED)]
    if document.reading and eye.laterality:
        read = worst_as_read(document.readings, eye.laterality)
        who = "Worst reading" if document.opinions else "Reader"
        signed = [
            (f"{who}: {wording.in_sentence(wording.eye_as_read(read))}", 24, _INK),
            (wording.type_as_read(read, was_treated=document.was_treated(eye.laterality)), 24, _INK),
        ]
        if document.signed:
            return [*signed, (f"Image {name}. The model's opinion is in the report's appendix.", 18, _MUTED)]
        lines = [*signed, ("The model's findings:", 18, _MUTED), *lines]
    if not eye.gradable_images:
        return lines
    grades: dict[str, Grade[Any]] = {"Severity": eye.severity, "Stage": eye.stage, "Zone": eye.zone, "Plus": eye.plus}
    for label, grade in (grades | wording.signs(eye)).items():
        score = wording.plus_score(eye.plus_score) if label == "Plus" else ""
        caveats = wording.joined(". ", score, wording.not_excluded(grade), wording.basis(grade))
        lines += [(wording.labelled(label, grade), 22, _INK), (caveats, 16, _MUTED)]
    return lines


def _text(width: int, texts: Sequence[Line], ground: str = "black", indent: int = 0) -> Image.Image:
    """Draw texts one under another, each wrapped to the width."""
    lines = []
    for text, size, ink in texts:
        letters_in_a_line = int((width - 2 * indent) / (_LETTER_WIDTH * size))
        lines += [(line, size, ink) for line in textwrap.wrap(wording.one_line(text), letters_in_a_line)]
    block = Image.new("RGB", (width, _MARGIN + sum(round(1.4 * size) for _, size, _ in lines)), ground)
    top = _MARGIN // 2
    for line, size, ink in lines:
        ImageDraw.Draw(block).text((indent, top), line, ink, font(size))
        top += round(1.4 * size)
    return block


def _side_by_side(panels: Sequence[Image.Image]) -> Image.Image:
    step = panels[0].width + _MARGIN
    row = Image.new("RGB", (_MARGIN + len(panels) * step, max(panel.height for panel in panels)))
    for column, panel in enumerate(panels):
        row.paste(panel, (_MARGIN + column * step, 0))
    return row


def _stacked(parts: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.vstack([np.asarray(part) for part in parts]))
