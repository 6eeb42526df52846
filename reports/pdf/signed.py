"""Page one of a signed report: what to do and by when, each eye's diagnosis, who signed, and the key images."""

from reportlab.lib.enums import TA_CENTER
from reportlab.platypus import Spacer

from reports import wording
from reports.document import Pictures, ReportDocument, Status
from reports.pdf.figures import ZoneDiagram
from reports.pdf.gallery import gallery, photographs_of
from reports.pdf.styles import (
    ALARM,
    ALL,
    INK,
    WASH,
    Cell,
    columns,
    grid,
    heading,
    height_of,
    note,
    notes,
    padding,
    text,
)
from reports.pdf.top import colours_of, eye_heading, top
from rop_clinical import Cause, EyeReading, Laterality, Priority, Reading, eye_name
from rop_clinical.follow_up.history import worst_as_read

_DIAGRAM = 150


def signed_page(document: ReportDocument, reading: Reading, pictures: Pictures, width: float, height: float) -> Cell:
    """Return the page's flowables. It holds nothing of the model's opinion."""
    headings = [[eye_heading(eye_name(side), side)] for side in Laterality]
    words = [*_top(document, reading), columns(headings), *readings(document, size=14), Spacer(0, 4)]
    closing = _closing(document)
    if document.at_bedside:
        return [*words, *_diagrams(document), *closing]
    room = height - height_of([*words, *closing], width)
    right, left, unknown = [photographs_of(document, pictures, side) for side in (*Laterality, None)]
    of_unknown_side: Cell = []
    if unknown:
        own_room = room / 3 if right or left else 0.9 * room
        title = heading(eye_name(None), "May be of either eye")
        of_unknown_side = [title, *gallery(unknown[:1], unknown[1:], width, own_room)]
        room -= height_of(of_unknown_side, width)
    return [*words, *gallery(right, left, width, room), *of_unknown_side, *closing]


def readings(document: ReportDocument, size: float) -> Cell:
    """Return each reader's diagnoses in the eyes' columns, with their comment and signature. `size` is the first's."""
    rows: Cell = []
    for reading in document.readings:
        signature = wording.signature(document, reading)
        if document.opinions:
            whose = text(f"{signature}: {wording.in_sentence(wording.decision_in_full(reading))}", 9.5, bold=True)
            rows += [Spacer(0, 3), grid([[whose]], ["100%"], ("BACKGROUND", *ALL, WASH), *padding(6, 3))]
        own_size = size if reading is document.reading else min(size, 11)
        eyes = [_eye(reading.eyes[side], own_size, was_treated=document.was_treated(side)) for side in Laterality]
        rows.append(columns(eyes, *padding(0, 4)))
        if wording.one_line(reading.comment):
            comment = f"Comment: {reading.comment}"
            rows += [text(comment, 9.5, limit=len(comment)), Spacer(0, 3)]
        if not document.opinions:
            rows.append(text(signature, 9.5, bold=True))
    return rows


def _top(document: ReportDocument, reading: Reading) -> Cell:
    ink = colours_of(document).ink
    word = "HISTORICAL" if document.historical else wording.headline(document)
    status = [text(word, 18, ink, bold=True)]
    body = [text(wording.action(document, reading), 20, ink, bold=True)]
    if document.historical:
        body = [text(wording.decision(reading), 12, ink, bold=True), text(document.exam.advice, 9.5, ink)]
    body += [text(line, 12, ink, bold=True) for line in wording.dates(document)]
    for reason in document.exam.reasons_beyond_the_images:
        has_notice = reason.cause is Cause.STILL_OWED and document.still_owed
        if not has_notice:
            body.append(text(reason.text, 9.5, ink))
    return top(document, status, body)


def _eye(eye: EyeReading, size: float, *, was_treated: bool) -> Cell:
    is_pressing = wording.is_active_again(eye) if was_treated else eye.priority is Priority.URGENT
    cell: Cell = [text(wording.diagnosis(eye), size, bold=True)]
    etrop = wording.type_as_read(eye, was_treated=was_treated)
    if is_pressing:
        cell.append(text(etrop, size, ALARM, bold=True))
    elif etrop:
        cell.append(text(etrop, 9.5, INK))
    remarks = wording.extent(eye), wording.other_findings(eye)
    return cell + [text(remark, 9.5) for remark in remarks if remark]


def _diagrams(document: ReportDocument) -> Cell:
    """Return a drawing of each eye in which the examiner has placed ROP."""
    cells: list[Cell] = []
    for side in Laterality:
        eye = worst_as_read(document.readings, side)
        if eye.zone and eye.clock_hours:
            diagram = ZoneDiagram(side, frozenset({eye.zone}), eye.clock_hours, _DIAGRAM)
            drawing = [diagram, note(f"{eye_name(side)}, schematic", TA_CENTER)]
            cells.append([grid([[drawing]], ["100%"], ("ALIGN", *ALL, "CENTER"))])
        else:
            cells.append([])
    if not any(cells):
        return []
    return [columns(cells, *padding(0, 8))]


def _closing(document: ReportDocument) -> Cell:
    remarks = []
    if document.replaces and document.status is Status.FINAL:
        remarks.append(f"Replaces revision {document.replaces.revision}.")
    if document.history:
        remarks.append("Other exams: page 2.")
    if not document.at_bedside:
        remarks.append("The model's opinion: appendix.")
    return notes(" ".join(remarks))
