"""Page one of a report that nobody has signed: how pressing it is, and the model's grades and pictures of each eye."""

from typing import Any

from reportlab.platypus import Flowable, HRFlowable, Spacer

from reports import wording
from reports.document import Pictures, ReportDocument
from reports.pdf.details import line, side_by_side
from reports.pdf.gallery import figures_of, fitted, gallery
from reports.pdf.signed import readings
from reports.pdf.styles import COLUMN, INK, MUTED, RULE, Cell, columns, grid, heading, height_of, note, notes, text
from reports.pdf.top import colours_of, eye_heading, provenance, top
from rop_clinical import Etrop, EyeResult, Grade, Laterality, Sign, eye_name, not_assessed_notice


def preliminary_page(document: ReportDocument, pictures: Pictures, width: float, height: float) -> Cell:
    """Return the page's flowables. Probabilities, scores and methods are left to page two."""
    words = [*_top(document), *_both_eyes(document)]
    closing = _closing(document)
    right, left = [figures_of(document, pictures, side) for side in Laterality]
    unknown = document.exam.eye(None)
    if unknown is None or not unknown.gradable_images:
        room = height - height_of([*words, *closing], width)
        return [*words, *gallery(right, left, width, room), *closing]

    title = heading(unknown.name, "Counts for the patient, and may be of either eye")
    room = height - height_of([*words, title, *closing], width) - 4
    own_room = room / 2 if right or left else room
    (shown,) = fitted([figures_of(document, pictures, None)], COLUMN * width, own_room)
    of_unknown_side = columns([shown, _grades(document, unknown)])
    room -= height_of([of_unknown_side], width)
    return [*words, *gallery(right, left, width, room), Spacer(0, 4), title, of_unknown_side, *closing]


def withdrawal_page(document: ReportDocument, reason: str) -> Cell:
    """Return the flowables of a withdrawal, which shows no result."""
    ink = colours_of(document).ink
    body = [
        text(wording.replacement(document), 12, ink, bold=True),
        text(reason, 9.5, ink),
        text("This notice holds no result, and does not mean that the eyes are normal.", 9.5, ink),
    ]
    return [*top(document, [text("WITHDRAWN", 18, ink, bold=True)], body), *provenance(document)]


def _top(document: ReportDocument) -> Cell:
    ink = colours_of(document).ink
    word = document.priority.upper()
    remark = "Preliminary: not signed"
    if document.historical:
        word = "HISTORICAL"
        remark = f"Priority if current: {document.priority}"
    elif document.reading:
        remark = "Preliminary: read again"
    status = [text(word, 20, ink, bold=True), text(remark, colour=ink)]
    body = [text(wording.advice(document), 12, ink, bold=True), Spacer(0, 2)]
    body += [text(ground, 9.5, ink) for ground in wording.grounds(document)]
    body += [text(words, 9.5, ink, bold=True) for words in wording.dates(document)]
    return top(document, status, body)


def _both_eyes(document: ReportDocument) -> Cell:
    headings: list[Cell] = []
    grades: list[Cell] = []
    for side in Laterality:
        eye = document.exam.eye(side)
        name = eye.name if eye else eye_name(side)
        headings.append([eye_heading(name, side)])
        if eye:
            grades.append(_grades(document, eye))
        else:
            remark = "Nothing is known of this eye."
            if document.exam.eye(None):
                remark = "No image is labelled as this eye."
            grades.append([line("Images", [text("No images", 10, bold=True), text(remark)])])
    rows: Cell = [columns(headings)]
    if document.reading:
        rows += [Spacer(0, 3), text("As signed, before the later images", colour=MUTED), *readings(document, size=11)]
        rows += [Spacer(0, 6), text("The model's findings, in all the images", colour=MUTED), Spacer(0, 2)]
    right, left = grades
    if len(right) == len(left):
        return [*rows, *side_by_side(right, left)]
    return [*rows, columns(grades)]


def _grades(document: ReportDocument, eye: EyeResult) -> Cell:
    """Return an eye's rows. Under a reading, the model's grades are in bold only if they are the more pressing."""
    bold = document.reading is None or document.outranks_reading
    remarks = wording.views(eye), wording.coverage(eye), wording.remedy(document, eye)
    adequacy = text("Not adequate", 10, bold=bold) if eye.gaps else text("Adequate", 10)
    images = line("Images", [adequacy, *notes(wording.joined(". ", *remarks))])
    if not eye.gradable_images:
        return [line("Grades", [text("Not graded", 10, bold=bold)]), images]

    def graded(label: str, grade: Grade[Any], remark: str = "") -> Flowable:
        colour = INK if grade.assessed else MUTED
        verdict = text(wording.verdict(grade), 10, colour, bold=bold and grade.assessed)
        return line(label, [verdict, *notes(wording.not_excluded(grade), remark)])

    lines = [graded("Stage", eye.stage), graded("Zone", eye.zone, wording.extent(eye)), graded("Plus", eye.plus)]
    # A row that only some exams need stands in both columns or in neither.
    eyes = document.exam.eyes
    if any(_may_be_present(other.aggressive) for other in eyes):
        lines.append(graded("Aggressive", eye.aggressive))
    if any(_may_be_present(other.laser) for other in eyes):
        caveat = wording.IF_TREATED if eye.treated else ""
        lines.append(graded("Laser scars", eye.laser, caveat))
    lines.append(graded("Severity", eye.severity))
    if any(_may_have_a_type(other) for other in eyes):
        if document.was_treated(eye.sure_side):
            lines.append(line("ETROP", [text(wording.NO_TYPE, 10)]))
        else:
            lines.append(graded("ETROP", eye.etrop))
    return [*lines, images]


def _may_be_present(sign: Grade[Sign]) -> bool:
    return sign.assessed and Sign.PRESENT in sign.possible


def _may_have_a_type(eye: EyeResult) -> bool:
    return eye.etrop.assessed and eye.etrop.possible != {Etrop.NEITHER}


def _closing(document: ReportDocument) -> Cell:
    limits = not_assessed_notice(document.exam)
    limits += " Photographs supplement bedside ophthalmoscopy and cannot end screening."
    blanks = [note("Confirmed by (ophthalmologist)"), "", note("Signature"), "", note("Date and time")]
    lines = (("LINEABOVE", (column, 0), (column, 0), 0.5, INK) for column in (0, 2, 4))
    return [
        HRFlowable("100%", 0.5, color=RULE, spaceBefore=0, spaceAfter=4),
        text(limits, 8),
        Spacer(0, 22),
        grid([blanks], ["38%", "3%", "34%", "3%", "22%"], *lines),
    ]
