"""The report as lines of text."""

from typing import Any

from reports import wording
from reports.course import notices
from reports.document import ReportDocument
from rop_clinical import EyeResult, Grade, ImageFindings, image_severity, not_assessed_notice


def as_text(document: ReportDocument) -> list[str]:
    """Return page one and each image's result. The lines hold other people's text, and are not escaped."""
    exam = document.exam
    notes = wording.each_reason(document)
    notes += [f"{label.capitalize()}: {notice}" for label, notice in notices(document)]
    notes += [wording.signature(document, reading) for reading in document.readings]
    notes += wording.dates(document)
    lines = [f"{wording.headline(document)}: {wording.advice(document)}", *(f"  - {note}" for note in notes)]
    if document.at_bedside:
        return [*lines, wording.standing(document)]
    for eye in exam.eyes:
        lines.append(f"{eye.name}: {_eye(eye)}")
        if eye.map:
            lines += [f"  {line}" for line in (wording.montage_caption(exam, eye), wording.coverage(eye)) if line]
        lines += [f"  {image.source}: {_image(image)}" for image in eye.images]
    return [*lines, not_assessed_notice(exam)]


def _eye(eye: EyeResult) -> str:
    grades: dict[str, Grade[Any]] = {"severity": eye.severity, "stage": eye.stage, "plus": eye.plus}
    if eye.shows_rop:
        grades["zone"] = eye.zone
    words = [f"{name} {_value(grade)}" for name, grade in grades.items()]
    words += [wording.in_sentence(wording.labelled(name, sign)) for name, sign in wording.signs(eye).items()]
    return ", ".join(words)


def _image(image: ImageFindings) -> str:
    if image.refusal:
        return f"not graded. {image.refusal.text}"
    words: list[str] = [image_severity(image).estimate or "not clear"]
    if image.shows_aggressive:
        words.append("aggressive ROP")
    words.append(wording.in_sentence(wording.scars(image)))
    words.append(wording.named_probability("ROP", image.rop_probability))
    return wording.joined(", ", *words)


def _value(grade: Grade[Any]) -> str:
    if grade.estimate is not None:
        return str(grade.estimate)
    if not grade.assessed:
        return "not assessed"
    return "one of " + "/".join(map(str, grade.ordered))
