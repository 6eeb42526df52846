"""Page one: who, how pressing, and both eyes side by side."""

from itertools import zip_longest
from typing import Any

from reportlab.lib.colors import HexColor, white
from reportlab.lib.enums import TA_CENTER
from reportlab.platypus import Flowable, HRFlowable, Spacer, Table

from reports import wording
from reports.course import notices
from reports.document import Pictures, ReportDocument, Study
from reports.montage import blended_views
from reports.pdf.figures import Montage, Photograph, ZoneDiagram
from reports.pdf.styles import ALL, INK, MUTED, RULE, grid, heading, note, notes, padding, pair, text
from rop_clinical import EyeReading, EyeResult, Grade, Laterality, Priority, Reading, eye_name, not_assessed_notice
from rop_clinical.plurals import count

NOT_PROVIDED = "not provided"
GUTTER = 16
_LABEL = 56
_PHOTO = 164
_DIAGRAM = 80
_MONTAGE = 152
_SEXES = {"M": "Male", "F": "Female", "O": "Other"}
# Edge, fill and lettering. Only urgent is dark, so that it stands out in black and white too.
_BANNERS = {
    Priority.URGENT: (HexColor("#9E1B16"), HexColor("#9E1B16"), white),
    Priority.REVIEW: (HexColor("#A86400"), HexColor("#FFDF9E"), INK),
    Priority.INCOMPLETE: (HexColor("#3F5F80"), HexColor("#E3EBF4"), INK),
    Priority.ROUTINE: (HexColor("#2E6B45"), HexColor("#F3FAF5"), INK),
}
_HISTORICAL_BANNER = (MUTED, HexColor("#E4E6E9"), INK)
_WITHDRAWN_BANNER = (INK, INK, white)

Cell = list[Flowable]


def summary(document: ReportDocument, pictures: Pictures, width: float) -> list[Flowable]:
    """The flowables of page one."""
    page = [*_patient(document), Spacer(0, 4), _banner(document), Spacer(0, 5)]
    lines = [[text(label, bold=True), text(notice)] for label, notice in notices(document)]
    if lines:
        page += [grid(lines, [_LABEL + 8, "*"], ("BOX", *ALL, 1, INK), *padding(8, 2)), Spacer(0, 5)]
    if document.withdrawn:
        return page
    if document.reading:
        page += _reading(document, document.reading)
    column = (width - GUTTER) / 2
    right, left = (_eye(document, pictures, side, column) for side in Laterality)
    # Line by line, so that like stands beside like.
    page.append(grid([[a, "", b] for a, b in zip_longest(right, left, fillvalue="")], ["48.5%", "3%", "48.5%"]))
    unknown = document.exam.eye(None)
    if unknown and unknown.gradable_images:
        page += _unknown_side(document, pictures, unknown, column)
    return page + _closing(document)


def _patient(document: ReportDocument) -> list[Table]:
    subject, birth, age = document.subject, document.birth, document.postmenstrual_age

    def field(label: str, value: object, size: float = 9) -> Cell:
        shown = text(str(value or NOT_PROVIDED), size, INK if value else MUTED, bold=size > 9 and bool(value), limit=80)
        return [note(label, limit=80), shown]

    names = wording.person_names(subject.name) or [""]
    identity = [
        [*field("Patient", names[0], 14), *(text(name, 9, limit=80) for name in names[1:3])],
        field(f"Patient ID ({subject.issuer})" if subject.issuer else "Patient ID", subject.id, 14),
    ]
    examined = subject.exam_date and subject.exam_date.isoformat()
    if examined and subject.exam_time is not None:
        examined += f" {subject.exam_time:%H:%M} {subject.exam_zone}"
    infant = [
        field("Birth date", document.born),
        field("Gestational age", birth.gestational_age and f"{birth.gestational_age} weeks"),
        field("Birth weight", birth.weight_grams and f"{birth.weight_grams} g"),
        field("Postmenstrual age", age and f"{age} weeks"),
        field("Sex", _SEXES.get(subject.sex)),
    ]
    exam = [
        field("Examined", examined),
        field("Reported", f"{document.created:%Y-%m-%d %H:%M} {document.created_zone}"),
        field("Photographer", wording.people(subject.photographer)),
        field("Referrer", wording.people(subject.referrer)),
        field("Accession number", (document.study or Study()).accession),
    ]
    spacing = ("BOTTOMPADDING", *ALL, 3), ("RIGHTPADDING", *ALL, 4)
    return [grid([identity], ["63%", "37%"], *spacing), grid([infant, exam], [*["21%"] * 4, "16%"], *spacing)]


def _banner(document: ReportDocument) -> Table:
    if document.withdrawal is not None:
        edge, fill, ink = _WITHDRAWN_BANNER
        label, word, remark, advice = "Status", "WITHDRAWN", "", wording.replacement(document)
        details = [document.withdrawal, "This notice holds no result, and does not mean that the eyes are normal."]
    else:
        edge, fill, ink = _BANNERS[document.priority]
        label, word, remark, advice = "Priority", document.priority.upper(), "", wording.advice(document)
        details = wording.grounds(document)
        if document.historical:
            edge, fill, ink = _HISTORICAL_BANNER
            label, word, remark = "Status", "HISTORICAL", f"Priority if current: {document.priority}"
    status = [text(label, 7, ink), text(word, 20, ink, bold=True), text(remark, colour=ink)]
    body = [text(advice, 11, ink, bold=True), Spacer(0, 2), *(text(line, 9.5, ink) for line in details)]
    if document.next_exam:
        body += [Spacer(0, 2), text(wording.next_exam(document), 9.5, ink, bold=True)]
    return grid([[status, body]], [150, "*"], ("BACKGROUND", *ALL, fill), ("BOX", *ALL, 1, edge), *padding(8, 7))


def _reading(document: ReportDocument, reading: Reading) -> Cell:
    """The reader's grades, and the line under which the model's begin."""

    def eye(side: Laterality, read: EyeReading) -> Cell:
        derived = [f"Severity: {read.severity}"] if read.severity else []
        derived += [f"ETROP: {wording.in_sentence(wording.name_of(read.etrop))}"] if read.etrop else []
        details = ". ".join(filter(None, [wording.extent(read), *derived]))
        return [note(eye_name(side)), text(wording.eye_as_read(read), 11, bold=True), text(details, 8)]

    right, left = (eye(side, reading.eyes[side]) for side in Laterality)
    accepted = " The reader accepted the model's suggestion." if reading.accepted_suggestion else ""
    comment = f"Comment: {reading.comment}" if reading.comment.strip() else ""
    aside = wording.decision(reading) if document.signed else "Does not cover the later images"
    model = f"The model's findings, which the reading outranks (priority by the model: {document.exam.priority})"
    return [
        heading("Ophthalmologist's reading", aside),
        grid([[right, "", left]], ["48.5%", "3%", "48.5%"], *padding(0, 3)),
        text(comment, 9, limit=len(comment)),
        text(f"{wording.signature(document)}.{accepted}", 9, bold=True),
        HRFlowable("100%", 0.5, color=RULE, spaceBefore=5, spaceAfter=4),
        text(model if document.signed else "The model's findings, in all the images", colour=MUTED),
        Spacer(0, 3),
    ]


def _eye(document: ReportDocument, pictures: Pictures, side: Laterality, width: float) -> list[Cell]:
    eye = document.exam.eye(side)
    title = [heading(eye.name if eye else eye_name(side), "OD" if side is Laterality.RIGHT else "OS"), Spacer(0, 4)]
    if eye is None:
        remark = "No image is labelled as this eye." if document.exam.eye(None) else "Nothing is known of this eye."
        return [title, [text("No images", 11, bold=True), text(remark)]]
    if blended_views(document, pictures, side):
        return [title, [_beside_montage(document, pictures, eye, width)], *_grades(document, eye)]
    diagram = []
    if eye.gradable_images:
        diagram = [ZoneDiagram(eye, _DIAGRAM), note(wording.diagram_caption(eye), TA_CENTER)]
    photos = _key_images(document, pictures, eye, width)
    if len(photos) == 1:
        return [title, [grid([[photos[0], diagram]], [width - _DIAGRAM, _DIAGRAM])], *_grades(document, eye)]
    return [title, [pair(photos, width)], *_grades(document, eye, diagram)]


def _unknown_side(document: ReportDocument, pictures: Pictures, eye: EyeResult, width: float) -> Cell:
    title = heading(eye.name, "Counts for the patient, and may be of either eye")
    photos = _key_images(document, pictures, eye, width)
    shown = pair(photos, width) if len(photos) > 1 else photos[0]
    if blended_views(document, pictures, None):
        shown = _beside_montage(document, pictures, eye, width)
    cells = [shown, "", [line for cell in _grades(document, eye) for line in cell]]
    return [Spacer(0, 4), title, Spacer(0, 4), grid([cells], ["48.5%", "3%", "48.5%"])]


def _beside_montage(document: ReportDocument, pictures: Pictures, eye: EyeResult, width: float) -> Table:
    caption = f"{wording.montage_caption(document.exam, eye)}. Dashed: zone I and posterior zone II"
    if any(image.unseen for image in eye.images if eye.is_placed(image)):
        caption += ". Hatched: not seen"
    montage = [Montage(document, pictures, eye.laterality, _MONTAGE), note(caption)]
    photos = [part for cell in _key_images(document, pictures, eye, width, width - _MONTAGE - 4) for part in cell]
    return grid([[montage, photos]], [_MONTAGE + 4, width - _MONTAGE - 4])


def _key_images(
    document: ReportDocument, pictures: Pictures, eye: EyeResult, room: float, width: float = 0
) -> list[Cell]:
    images, names = wording.key_images(eye), wording.numbered_images(document.exam)
    width = width or (_PHOTO if len(images) == 1 else room / 2 - 2)
    return [
        [Photograph(pictures, document.image(image), image, width), note(wording.caption(names[image.source], image))]
        for image in images
    ]


def _grades(document: ReportDocument, eye: EyeResult, diagram: Cell | None = None) -> list[Cell]:
    def line(label: str, cell: Cell) -> Cell:
        cells = [text(label, colour=MUTED), cell]
        return [grid([cells], [_LABEL, "*"], ("LINEABOVE", *ALL, 0.5, RULE), *padding(0, 2))]

    def graded(grade: Grade[Any], *more: str) -> Cell:
        return [text(wording.verdict(grade), 9, bold=True), *notes(wording.not_excluded(grade), *more)]

    zone = graded(eye.zone, wording.extent(eye), wording.basis(eye.zone))
    if diagram and eye.clock_hours:
        zone = [grid([[zone, diagram]], ["*", _DIAGRAM])]
    plus = ". ".join(filter(None, (wording.plus_score(eye.plus_score), wording.chance("plus", eye.plus_probability))))
    lines = [
        line("Stage", graded(eye.stage, wording.chance("ROP", eye.rop_probability), wording.basis(eye.stage))),
        line("Zone", zone),
        line("Plus", graded(eye.plus, plus, wording.vascular(eye.vascular), wording.basis(eye.plus))),
    ]
    # The row of a sign stands in both columns or in neither.
    if any(other.aggressive.assessed for other in document.exam.eyes):
        lines.append(line("Aggressive", graded(eye.aggressive, wording.chance("", eye.aggressive_probability))))
    if any(other.laser.assessed for other in document.exam.eyes):
        caveat = "If treated, stage, zone and ETROP type do not apply" if eye.treated else ""
        lines.append(line("Laser scars", graded(eye.laser, wording.chance("", eye.laser_probability), caveat)))
    adequacy = text("Not adequate" if eye.gaps else "Adequate", 9, bold=True)
    return [
        *lines,
        line("Severity", graded(eye.severity)),
        line("ETROP", graded(eye.etrop)),
        line("Images", [adequacy, *notes(wording.views(eye), wording.coverage(eye), wording.remedy(document, eye))]),
    ]


def _closing(document: ReportDocument) -> list[Flowable]:
    limits = (
        f"{not_assessed_notice(document.exam)} Photographs supplement bedside ophthalmoscopy and cannot end screening."
    )
    remarks = [f"Advice follows: {document.exam.guideline}"]
    if document.signed:
        limits = f"Of the model's findings: {wording.in_sentence(not_assessed_notice(document.exam))}"
        remarks = [wording.not_graded(document.exam)]
    if document.history:
        remarks.append(f"Page 2 compares this exam with {count(len(document.history), 'other exam')} of this infant.")
    closing = [HRFlowable("100%", 0.5, color=RULE, spaceBefore=3, spaceAfter=4), text(limits, 8), *notes(*remarks)]
    if document.signed:
        return closing
    blanks = [note("Confirmed by (ophthalmologist)"), "", note("Signature"), "", note("Date and time")]
    lines = (("LINEABOVE", (column, 0), (column, 0), 0.5, INK) for column in (0, 2, 4))
    return [*closing, Spacer(0, 24), grid([blanks], ["38%", "3%", "34%", "3%", "22%"], *lines)]
