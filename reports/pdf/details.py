"""The model's findings in full: each grade with its probability, its scores and what it rests on."""

import math
from typing import Any

from reportlab.platypus import Flowable, Spacer

from reports import wording
from reports.document import Pictures, ReportDocument
from reports.pdf.gallery import gallery, map_of
from reports.pdf.styles import ALL, MUTED, RULE, Cell, columns, grid, heading, notes, padding, text
from reports.pdf.top import provenance
from rop_clinical import EyeResult, Grade, Laterality, eye_name, not_assessed_notice

_LABEL = 62


def details(document: ReportDocument, pictures: Pictures, width: float) -> Cell:
    """Return the flowables of a preliminary report's page two, or of the start of a signed report's appendix."""
    exam = document.exam
    if document.signed:
        title = [heading("Appendix: the model's opinion", "The signed reading outranks it"), *_opinion(document)]
    else:
        title = [heading("The model's findings in full", "Probabilities, scores and methods")]
    page = [*title, Spacer(0, 4)]
    if any(eye.laterality for eye in exam.eyes):
        page += side_by_side(*(_eye(document, side) for side in Laterality))
    if exam.eye(None):
        page += side_by_side(_eye(document, None), [])
    remarks = [f"Advice follows: {exam.guideline}"]
    if document.signed:
        remarks = [wording.not_graded(exam), not_assessed_notice(exam)]
        right, left, unknown = [map_of(document, pictures, side) for side in (*Laterality, None)]
        page += [*gallery(right, left, width, math.inf), *gallery(unknown, [], width, math.inf)]
    return [*page, Spacer(0, 3), *notes(*remarks), Spacer(0, 6), *provenance(document), Spacer(0, 8)]


def side_by_side(right: Cell, left: Cell) -> Cell:
    """Return two eyes' lines row by row, so that like stands beside like."""
    return [columns([right[row : row + 1], left[row : row + 1]]) for row in range(max(len(right), len(left)))]


def line(label: str, cell: Cell) -> Flowable:
    """Return one labelled row of an eye's grades."""
    return grid([[text(label, colour=MUTED), cell]], [_LABEL, "*"], ("LINEABOVE", *ALL, 0.5, RULE), *padding(0, 2))


def _opinion(document: ReportDocument) -> Cell:
    lines = [f"Priority by the model: {document.exam.priority}", *wording.reasons(document)]
    for reading in document.readings:
        if reading.blind:
            lines.append(f"{reading.reader} signed without seeing this opinion.")
        elif reading.accepted_suggestion:
            lines.append(f"{reading.reader} accepted the model's suggestion.")
    return [Spacer(0, 4), *(text(words) for words in lines)]


def _eye(document: ReportDocument, side: Laterality | None) -> Cell:
    eye = document.exam.eye(side)
    if eye is None:
        return [text(f"{eye_name(side)}: no images", 10, bold=True)]
    title = text(eye.name, 10, bold=True)
    adequacy = "Not adequate" if eye.gaps else "Adequate"
    images = line("Images", [text(adequacy), *notes(wording.views(eye), wording.coverage(eye))])
    if not eye.gradable_images:
        return [title, images]
    return [title, *_grades(document, eye), images]


def _grades(document: ReportDocument, eye: EyeResult) -> Cell:
    scores = wording.plus_score(eye.plus_score), wording.named_probability("plus", eye.plus_probability)
    lines = [
        _graded("Stage", eye.stage, wording.named_probability("ROP", eye.rop_probability), wording.basis(eye.stage)),
        _graded("Zone", eye.zone, wording.extent(eye), wording.basis(eye.zone)),
        _graded("Plus", eye.plus, *scores, wording.vascular(eye.vascular), wording.basis(eye.plus)),
    ]
    # The row of a sign stands in both columns or in neither.
    if any(other.aggressive.assessed for other in document.exam.eyes):
        lines.append(_graded("Aggressive", eye.aggressive, wording.named_probability("", eye.aggressive_probability)))
    if any(other.laser.assessed for other in document.exam.eyes):
        lines.append(_graded("Laser scars", eye.laser, wording.named_probability("", eye.laser_probability)))
    lines.append(_graded("Severity", eye.severity))
    if document.was_treated(eye.sure_side):
        return [*lines, line("ETROP", [text(wording.NO_TYPE)])]
    caveat = wording.IF_TREATED if eye.treated else ""
    return [*lines, _graded("ETROP", eye.etrop, caveat)]


def _graded(label: str, grade: Grade[Any], *remarks: str) -> Flowable:
    small_print = wording.joined(". ", wording.not_excluded(grade), *remarks)
    return line(label, [text(wording.verdict(grade)), *notes(small_print)])
