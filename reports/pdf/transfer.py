"""The transfer summary: what is still owed, then the treatments, every examination, and the visits that were lost."""

from collections.abc import Sequence

from reportlab.platypus import CondPageBreak, Flowable, Spacer, Table

from reports import wording
from reports.identity import PRODUCT
from reports.pdf.sheets import foot, head, write_sheets
from reports.pdf.styles import ALARM, ALL, INK, MUTED, RULE, Cell, grid, heading, note, notes, padding, text
from reports.pdf.top import SEXES, fields, patient_id, patient_name
from reports.pdf.typefaces import fonts
from reports.transfer import GradedExam, TransferSummary
from reports.wording import transfer as words
from rop_clinical import DEVICE_NOTICE, Laterality, Reading, Visit, eye_name
from rop_clinical.follow_up.history import treatments_before
from rop_clinical.record import Closure

TITLE = "ROP transfer summary"
_STANDING = f"What is marked as not signed is preliminary, for an ophthalmologist to confirm. {DEVICE_NOTICE}"
_SECTION_START = 70  # The room that a heading needs to stay with its first row.
_LONGEST_COMMENT = 300


def write_summary(summary: TransferSummary) -> bytes:
    """Return the summary as a PDF. It takes a further page rather than leave anything out."""
    made = f"As recorded on {summary.created:%Y-%m-%d %H:%M %Z}"
    version = f"{PRODUCT} {summary.software_version}"
    name = summary.record.details.name or ""
    with fonts():
        story = [
            *_infant(summary),
            Spacer(0, 4),
            _still_owed(summary),
            *_section("Treatments", "", _treatments(summary)),
            *_section("Examinations", "The latest first", _examinations(summary)),
            *_section("Missed visits, deferrals and transfers", "", _interruptions(summary)),
        ]
        return write_sheets(
            story,
            summary.paper,
            summary.created,
            make_head=lambda: head(TITLE, summary.site_name, made, summary.logo),
            make_foot=lambda: foot(name, summary.patient_id, f"{TITLE}. {version}", _STANDING),
            title=TITLE,
            creator=version,
        )


def _infant(summary: TransferSummary) -> Cell:
    record = summary.record
    details = record.details
    guardian = record.guardian
    ids = patient_id(summary.patient_id, summary.issuer)
    if summary.other_ids:
        ids.append(note(f"Also known as {', '.join(summary.other_ids)}"))
    identity = [patient_name(details.name or ""), ids]
    age = None
    if record.closure is not Closure.DIED:
        age = summary.age_on(summary.created.date())
    birth = {
        "Birth date": details.born,
        "Gestational age": record.gestation and f"{record.gestation} weeks",
        "Birth weight": details.weight_grams and f"{details.weight_grams} g",
        "Postmenstrual age today": age and f"{age} weeks",
        "Sex": SEXES.get(details.sex or ""),
    }
    contacts = {
        "Guardian": guardian.name,
        "Guardian's phone": guardian.phone,
        "Guardian's language": guardian.language,
        "Where the infant is": record.whereabouts.text,
        "This unit's phone": summary.phone,
    }
    spacing = ("BOTTOMPADDING", *ALL, 3), ("RIGHTPADDING", *ALL, 4)
    differences = notes(*(disagreement.text for disagreement in record.disagreements))
    return [grid([identity], ["60%", "40%"], *spacing), *fields(birth), *fields(contacts), *differences]


def _still_owed(summary: TransferSummary) -> Table:
    record = summary.record
    duties = words.duties_to_pass_on(record)
    title = "Still owed" if duties else "Nothing is owed here"
    lines: Cell = [text(title, 9, MUTED, bold=True)]
    for duty in duties:
        colour = ALARM if duty.is_pressing else INK
        lines.append(text(words.duty_in_full(duty, summary.created.date()), 12, colour, bold=True))
        lines += [text(remark, 9) for remark in words.remarks_on(duty, record)]
    sentences = words.after_injection(record), words.appointment(summary), words.closure(record)
    lines += [text(sentence, 9.5) for sentence in sentences if sentence]
    return grid([[lines]], ["100%"], ("BOX", *ALL, 1, INK), *padding(8, 5))


def _section(title: str, aside: str, content: Flowable) -> Cell:
    return [Spacer(0, 8), CondPageBreak(_SECTION_START), heading(title, aside), content]


def _table(titles: Sequence[str], rows: Sequence[Sequence[object]], widths: Sequence[str]) -> Table:
    if not rows:
        return grid([[text("None on record.", 8.5, MUTED)]], ["100%"], *padding(4, 2))
    header = [text(title, 8, MUTED) for title in titles]
    table = grid([header, *rows], widths, ("LINEBELOW", *ALL, 0.5, RULE), *padding(4, 2))
    table.repeatRows = 1
    return table


def _treatments(summary: TransferSummary) -> Table:
    rows = []
    for given in summary.record.treatments:
        cells = given.on, summary.age_on(given.on) or "-", given.kind.capitalize(), eye_name(given.side)
        rows.append([*(text(str(cell)) for cell in cells), text(given.details.text)])
    return _table(("Treated", "PMA", "Treatment", "Eye", "Details"), rows, ("11%", "7%", "12%", "12%", "58%"))


def _interruptions(summary: TransferSummary) -> Table:
    rows = [[text(str(day)), text(what, limit=_LONGEST_COMMENT)] for day, what in words.interruptions(summary.record)]
    return _table(("Day", "What happened"), rows, ("11%", "89%"))


def _examinations(summary: TransferSummary) -> Table:
    rows = []
    for exam in reversed(summary.exams):
        first, *others = _accounts(summary, exam)
        right, left, decision = first
        cautions = [text(caution, 7.5, ALARM, bold=True) for caution in words.cautions(exam)]
        rows.append([*_when(summary, exam), right, left, [*cautions, *decision]])
        rows += [[[note("Same exam")], [], *account] for account in others]
    titles = "Examined", "PMA", *map(eye_name, Laterality), "Decision"
    return _table(titles, rows, ("11%", "7%", "25%", "25%", "32%"))


def _accounts(summary: TransferSummary, exam: GradedExam) -> list[list[Cell]]:
    """Return the cells for the right eye, the left eye and the decision, for each row of an exam.

    It has a row for each reader, and one for the model's result unless a reading covers every image.
    """
    accounts = [_as_read(summary, exam, reading) for reading in exam.readings]
    if exam.by_model:
        accounts.append(_by_model(exam.by_model))
    if exam.outcome:
        eyes = [[text("Grades not entered", 8, MUTED)] for _ in Laterality]
        decided = [text(words.outcome(exam.outcome), 8), note("Signed elsewhere, and entered here")]
        accounts.append([*eyes, decided])
    if not accounts:  # It has not been graded yet.
        accounts.append([[], [], []])
    return accounts


def _when(summary: TransferSummary, exam: GradedExam) -> list[Cell]:
    kind = ""
    if exam.entry:
        kind = "Old study" if exam.entry.fact.event.is_historical else "Photographs"
    elif exam.readings:
        kind = "Bedside"
    is_anothers = exam.entry is not None and exam.entry.names_another
    age = None if is_anothers else summary.age_on(exam.day)
    return [[text(str(exam.day), 8), *notes(kind)], [text(str(age or "-"), 8)]]


def _as_read(summary: TransferSummary, exam: GradedExam, reading: Reading) -> list[Cell]:
    cells: list[Cell] = []
    for side in Laterality:
        eye = reading.eyes[side]
        was_treated = bool(treatments_before(exam.day, side, summary.record.treatments))
        etrop = wording.type_as_read(eye, was_treated=was_treated)
        remarks = wording.joined("; ", etrop, wording.extent(eye), wording.other_findings(eye))
        cells.append([text(wording.diagnosis(eye), 8), *notes(remarks)])
    decision = wording.decision_in_full(reading)
    if reading.next_exam:
        decision += f", by {reading.next_exam}"
    decided: Cell = [text(decision, 8), note(f"Signed by {reading.reader}", limit=90)]
    if wording.one_line(reading.comment):
        decided.append(note(f"Comment: {reading.comment}", limit=_LONGEST_COMMENT))
    return [*cells, decided]


def _by_model(visit: Visit) -> list[Cell]:
    cells: list[Cell] = []
    for side in Laterality:
        eye = visit.eye(side)
        if eye is None:
            cells.append([text("No images", 8, MUTED)])
            continue
        cell = [text(f"Model: {wording.in_sentence(wording.grades_in_brief(eye))}", 8, MUTED)]
        if eye.side_disputed:
            cell.append(note("Side in doubt"))
        cells.append(cell)
    decided: Cell = [text(f"The model's priority: {visit.priority}", 8, MUTED)]
    unknown = visit.eye(None)
    if unknown:
        decided.append(note(f"{eye_name(None)}: {wording.in_sentence(wording.grades_in_brief(unknown))}"))
    return [*cells, decided]
