"""What every page one begins with: the patient, the banner and the notices."""

from collections.abc import Mapping
from dataclasses import dataclass

from reportlab.lib.colors import Color, HexColor, white
from reportlab.platypus import Flowable, Spacer, Table

from reports import wording
from reports.course import notices
from reports.document import ReportDocument, Study
from reports.pdf.styles import ALARM, ALL, INK, MUTED, Cell, grid, heading, note, padding, text
from rop_clinical import Laterality, Priority

NOT_PROVIDED = "not provided"
SEXES = {"M": "Male", "F": "Female", "O": "Other"}
_FIELDS_IN_A_ROW = 5
_STRESSED_NOTICES = "DISAGREE", "UNREAD", "OWED"


@dataclass(frozen=True)
class Colours:
    """The colours of a banner: its border, its background and its text."""

    edge: Color
    fill: Color
    ink: Color


# Only urgent is dark, so that it stands out in black and white too.
_BY_PRIORITY = {
    Priority.URGENT: Colours(ALARM, ALARM, white),
    Priority.REVIEW: Colours(HexColor("#A86400"), HexColor("#FFDF9E"), INK),
    Priority.INCOMPLETE: Colours(HexColor("#3F5F80"), HexColor("#E3EBF4"), INK),
    Priority.ROUTINE: Colours(HexColor("#2E6B45"), HexColor("#F3FAF5"), INK),
}
_HISTORICAL = Colours(MUTED, HexColor("#E4E6E9"), INK)
_WITHDRAWN = Colours(INK, INK, white)


def colours_of(document: ReportDocument) -> Colours:
    """Return the colours of the document's banner."""
    if document.withdrawn:
        return _WITHDRAWN
    if document.historical:
        return _HISTORICAL
    return _BY_PRIORITY[document.priority]


def top(document: ReportDocument, status: Cell, body: Cell) -> Cell:
    """Return the patient, a banner with `status` at its left and `body` at its right, and the notices."""
    colours = colours_of(document)
    box = ("BACKGROUND", *ALL, colours.fill), ("BOX", *ALL, 1, colours.edge), ("VALIGN", *ALL, "MIDDLE")
    banner = grid([[status, body]], [150, "*"], *box, *padding(8, 7))
    return [*_patient(document), Spacer(0, 4), banner, Spacer(0, 6), *_notices(document)]


def eye_heading(name: str, side: Laterality) -> Table:
    """Return the bar over an eye's column."""
    abbreviation = "OD" if side is Laterality.RIGHT else "OS"
    return heading(name, abbreviation)


def provenance(document: ReportDocument) -> Cell:
    """Return when the report was made, who took and who asked for the photographs, and their accession number."""
    return fields(
        {
            "Reported": f"{document.created:%Y-%m-%d %H:%M} {document.created_zone}",
            "Photographer": wording.people(document.subject.photographer),
            "Referrer": wording.people(document.subject.referrer),
            "Accession number": (document.study or Study()).accession,
        }
    )


def _patient(document: ReportDocument) -> Cell:
    subject = document.subject
    identity = [
        patient_name(subject.name),
        patient_id(subject.id, subject.issuer),
        _identifier("Examined", _examined(document), size=11),
    ]
    gestation = document.birth.gestational_age
    weight = document.birth.weight_grams
    age = document.postmenstrual_age
    infant = {
        "Birth date": document.born,
        "Gestational age": gestation and f"{gestation} weeks",
        "Birth weight": weight and f"{weight} g",
        "Postmenstrual age": age and f"{age} weeks",
        "Sex": SEXES.get(subject.sex),
    }
    spacing = ("BOTTOMPADDING", *ALL, 3), ("RIGHTPADDING", *ALL, 4)
    return [grid([identity], ["40%", "34%", "26%"], *spacing), *fields(infant)]


def _examined(document: ReportDocument) -> str:
    subject = document.subject
    if subject.exam_date is None:
        return ""
    if subject.exam_time is None:
        return subject.exam_date.isoformat()
    return f"{subject.exam_date} {subject.exam_time:%H:%M} {subject.exam_zone}"


def patient_name(name: str) -> Cell:
    """Return the infant's name in large type, and under it the same name in up to two other scripts."""
    first, *other_scripts = wording.person_names(name) or [""]
    return [*_identifier("Patient", first), *(text(other, 9, limit=80) for other in other_scripts[:2])]


def patient_id(number: str, issuer: str) -> Cell:
    """Return the patient ID in large type, with its issuer in the label."""
    label = f"Patient ID ({issuer})" if issuer else "Patient ID"
    return _identifier(label, number)


def _identifier(label: str, value: str, size: float = 14) -> Cell:
    """Return a name, ID or date in large type. Unlike other fields, one that is missing is shown as missing."""
    shown = text(NOT_PROVIDED, size, MUTED)
    if value:
        shown = text(value, size, bold=True, limit=80)
    return [note(label, limit=80), Spacer(0, 14 - size), shown]


def fields(values: Mapping[str, object]) -> Cell:
    """Return a row of up to five labelled values, without those that are missing."""
    cells = [[note(label), text(str(value), 9, limit=80)] for label, value in values.items() if value]
    if not cells:
        return []
    while len(cells) < _FIELDS_IN_A_ROW:
        cells.append([])
    widths = [f"{1 / _FIELDS_IN_A_ROW:.0%}"] * _FIELDS_IN_A_ROW
    return [grid([cells], widths, ("BOTTOMPADDING", *ALL, 3), ("RIGHTPADDING", *ALL, 4))]


def _notices(document: ReportDocument) -> list[Flowable]:
    found = notices(document, brief=document.signed is not None)
    if not found:
        return []
    rows = []
    for label, notice in found:
        is_stressed = label in _STRESSED_NOTICES
        colour = ALARM if is_stressed else INK
        rows.append([text(label, 9, colour, bold=True), text(notice, 9, bold=is_stressed)])
    return [grid(rows, [68, "*"], ("BOX", *ALL, 1, INK), *padding(8, 2)), Spacer(0, 6)]
