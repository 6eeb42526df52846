"""One picture for viewers that open neither PDF nor SR: each eye's key image, as a Secondary Capture."""

from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any

import fontpkg
from PIL import Image, ImageDraw, ImageFont, ImageOps
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from reports import heat, wording
from reports.course import course_of
from reports.filing import file_in_study, instance_reference
from reports.identity import Kind
from reports.report import Report
from reports.subject import one_line
from rop_clinical import (
    PRELIMINARY_NOTICE,
    Circle,
    EyeResult,
    Grade,
    ImageFindings,
    Laterality,
    Point,
    eye_name,
    not_assessed_notice,
)

_PHOTO = (720, 540)
_MARGIN = 20
_INK, _MUTED, _WASH, _RIDGE = "#FFFFFF", "#B8BEC6", "#1C1F24", "#FFE14D"
_BANNERS = {"URGENT": "#A8201A", "REVIEW": "#8A5300", "INCOMPLETE": "#2F5486"}
_PLAIN_BANNER = "#3C424A"


def key_image_object(report: Report) -> Dataset:
    """It adds no patient details to the pixels. The viewer shows the header's, which a PACS can correct."""
    picture = _picture(report)
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    file_in_study(dataset, report, Kind.KEY)
    dataset.pop("PredecessorDocumentsSequence", None)  # Only documents have it.
    dataset.Modality = "OT"
    dataset.ConversionType = "WSD"
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.BodyPartExamined, dataset.ImageLaterality = "EYE", "B"
    dataset.PatientOrientation = ""
    dataset.LossyImageCompression = "01"  # The previews are JPEG.
    shown = () if report.withdrawn else (report.image(wording.key_image(eye)).reference for eye in report.exam.eyes)
    if sources := {ref.sop_instance_uid: ref.sop_class_uid for ref in shown if ref}:
        dataset.SourceImageSequence = [instance_reference(sop_class, uid) for uid, sop_class in sources.items()]
    dataset.Columns, dataset.Rows = picture.size
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation, dataset.PlanarConfiguration = 3, "RGB", 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 8, 8, 7, 0
    dataset.add_new("PixelData", "OB", picture.tobytes())
    return dataset


def _picture(report: Report) -> Image.Image:
    sides: list[Laterality | None] = [Laterality.RIGHT, Laterality.LEFT, *[None] * bool(report.exam.eye(None))]
    columns = 2 if report.withdrawn else len(sides)
    width = _MARGIN + columns * (_PHOTO[0] + _MARGIN)
    status = wording.status(report)
    title = f"{wording.TITLE}: {status}, revision {report.revision}"
    advice = wording.replacement(report) if report.withdrawn else report.exam.advice
    parts = [_lines(width, [(title, 36, _INK), (advice, 24, _INK)], _BANNERS.get(status, _PLAIN_BANNER), _MARGIN)]
    if report.withdrawal is not None:
        notes = [report.withdrawal]
    else:
        panels = [_panel(report, side) for side in sides]
        parts.append(Image.new("RGB", (width, max(panel.height for panel in panels))))
        for column, panel in enumerate(panels):
            parts[-1].paste(panel, (_MARGIN + column * (_PHOTO[0] + _MARGIN), 0))
        notes = wording.reasons(report.exam)
        if course := course_of(report):  # The sentences themselves hold dates, which stay out of the pixels.
            notes += ["Worse than an earlier exam: see the report."] * bool(course.worse)
            notes += ["This is not the latest exam: see the report."] * bool(course.later)
            notes += ["An earlier exam showed laser scars: see the report."] * bool(course.treated_before)
        notes += [*report.flags, wording.replacement(report), not_assessed_notice(report.exam)]
    footer = [*((note, 22, _INK) for note in notes), (PRELIMINARY_NOTICE, 18, _MUTED)]
    parts.append(_lines(width, footer, _WASH, _MARGIN))
    return _stacked(parts)


def _panel(report: Report, side: Laterality | None) -> Image.Image:
    eye = report.exam.eye(side)
    parts = [_lines(_PHOTO[0], [(eye_name(side), 28, _INK)])]
    if eye is None:
        return _stacked([*parts, _placeholder("No images")])
    image = wording.key_image(eye)
    return _stacked([*parts, _photograph(report, image), _lines(_PHOTO[0], _caption(report, eye, image))])


def _caption(report: Report, eye: EyeResult, image: ImageFindings) -> list[tuple[str, int, str]]:
    name = wording.numbered_images(report.exam)[image.source]
    if image.refusal:
        which = f"{name}, not graded: {image.refusal.text}"
    else:
        which = f"Key image {name}{', ridge outlined in yellow' if image.ridge else ''}"
    grades: dict[str, Grade[Any]] = {"Severity": eye.severity, "Stage": eye.stage, "Zone": eye.zone, "Plus": eye.plus}
    signs = {"Aggressive ROP": eye.aggressive, "Laser scars": eye.laser}
    grades |= {label: sign for label, sign in signs.items() if sign.assessed}
    notes = {"Stage": wording.after_laser(eye), "Plus": wording.plus_score(eye.plus_score)}
    lines = [(f"{which}. {wording.sentence(wording.views(eye))}.", 18, _MUTED)]
    for label, grade in grades.items() if eye.gradable_images else ():
        caveats = ". ".join(filter(None, (notes.get(label), wording.not_excluded(grade), wording.basis(grade))))
        lines += [(f"{label}: {wording.verdict_for(eye, grade)}", 22, _INK), (caveats, 16, _MUTED)]
    return lines


def _photograph(report: Report, findings: ImageFindings) -> Image.Image:
    load = report.image(findings).load_picture
    picture = load() if load else None
    if picture is None:
        return _placeholder("No picture")
    double = 2 * _PHOTO[0], 2 * _PHOTO[1]  # Drawn large and then reduced, which smooths the lines.
    scale = min(double[0] / picture.size[0], double[1] / picture.size[1])
    size = max(round(picture.size[0] * scale), 1), max(round(picture.size[1] * scale), 1)
    with Image.open(BytesIO(picture.preview)) as preview:
        photo = preview.convert("RGB").resize(size)
    draw = ImageDraw.Draw(photo)
    if warm := heat.heat_outline(picture, findings):
        photo.paste(_INK, mask=warm.resize(size))
        _label(draw, (0, size[1] - 52), heat.CAPTION, size[0])
    if findings.gradable:
        if findings.disc:
            _ring(draw, findings.disc, scale)
        for outline in filter(None, findings.ridge):
            _outline(draw, outline, scale)
        for box in findings.boxes:
            _outline(draw, box.corners, scale, _INK if box.label in wording.LANDMARKS else _RIDGE)
        for box in wording.named_boxes(findings):
            top = box.top_left[1] * scale - 52 * (box.label in wording.LANDMARKS)
            _label(draw, (box.top_left[0] * scale, top), one_line(wording.box_name(box)), size[0])
    return ImageOps.pad(photo, double).reduce(2)


def _label(draw: ImageDraw.ImageDraw, corner: Point, words: str, width: int) -> None:
    left = max(0, min(corner[0], width - _font(32).getlength(words) - 16))
    draw.text((left + 8, max(0, corner[1]) + 4), words, _INK, _font(32), stroke_width=3, stroke_fill="black")


def _ring(draw: ImageDraw.ImageDraw, circle: Circle, scale: float) -> None:
    draw.circle((circle.centre[0] * scale, circle.centre[1] * scale), circle.radius * scale, outline=_INK, width=3)


def _outline(draw: ImageDraw.ImageDraw, outline: Sequence[Point], scale: float, ink: str = _RIDGE) -> None:
    points = [(x * scale, y * scale) for x, y in (*outline, outline[0])]
    for colour, width in (("black", 8), (ink, 4)):  # The dark edge shows on any retina.
        draw.line(points, colour, width, joint="curve")


def _placeholder(message: str) -> Image.Image:
    box = Image.new("RGB", _PHOTO, _WASH)
    ImageDraw.Draw(box).text((_PHOTO[0] / 2, _PHOTO[1] / 2), message, _MUTED, _font(28), anchor="mm")
    return box


def _lines(width: int, texts: Sequence[tuple[str, int, str]], ground: str = "black", indent: int = 0) -> Image.Image:
    """Each text has a size and a colour, and is wrapped."""
    lines = [(line, size, ink) for text, size, ink in texts for line in _wrapped(text, size, width - 2 * indent)]
    block = Image.new("RGB", (width, _MARGIN + sum(round(1.4 * size) for _, size, _ in lines)), ground)
    top = _MARGIN // 2
    for line, size, ink in lines:
        ImageDraw.Draw(block).text((indent, top), line, ink, _font(size))
        top += round(1.4 * size)
    return block


def _wrapped(text: str, size: int, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and _font(size).getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _stacked(parts: Sequence[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (parts[0].width, sum(part.height for part in parts)))
    top = 0
    for part in parts:
        whole.paste(part, (0, top))
        top += part.height
    return whole


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(fontpkg.path("Noto Sans")), size, layout_engine=ImageFont.Layout.BASIC)
