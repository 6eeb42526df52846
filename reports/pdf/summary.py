"""Page one: who, how pressing, and both eyes side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from reportlab.lib.colors import HexColor

from reports import wording
from reports.course import Course
from reports.pdf import figures, fonts
from reports.pdf.layout import (
    BODY,
    INK,
    MUTED,
    NAVY,
    NOTE,
    STRONG,
    WASH,
    WHITE,
    Block,
    Style,
    box,
    row,
    rule,
    scaled,
    space,
    stack,
    text,
)
from reports.report import Report
from reports.subject import Subject
from rop_clinical import ExamResult, EyeResult, Grade, Laterality, Priority, eye_name, not_assessed_notice

NOT_PROVIDED = "not provided"
_GUTTER = 16
_LABEL = 48
_PHOTO_WIDTHS = (160, 124)  # In points: the usual key image, and that of a full page.
_SEXES = {"M": "Male", "F": "Female", "O": "Other"}
# Edge, fill and lettering. Only urgent is dark, so that it stands out in black and white too.
_BANNERS = {
    Priority.URGENT: (HexColor("#9E1B16"), HexColor("#9E1B16"), WHITE),
    Priority.REVIEW: (HexColor("#A86400"), HexColor("#FFDF9E"), INK),
    Priority.INCOMPLETE: (HexColor("#3F5F80"), HexColor("#E3EBF4"), INK),
    Priority.ROUTINE: (HexColor("#2E6B45"), HexColor("#F3FAF5"), INK),
}


def summary(report: Report, subject: Subject, course: Course | None, width: float, height: float) -> Block:
    """Always one page, with nothing left out. If it is too full, the pictures shrink first and then everything."""
    for photo in _PHOTO_WIDTHS:
        page = stack(*_blocks(report, subject, course, width, photo))
        if page.height <= height:
            return page
    factor = height / page.height
    return scaled(stack(*_blocks(report, subject, course, width / factor, photo)), factor)  # Wider is never taller.


def _blocks(report: Report, subject: Subject, course: Course | None, width: float, photo: float) -> Iterator[Block]:
    yield _patient(report, subject, width)
    yield _banner(report, width)
    notices = [("WORSE", line) for line in (course.worse if course else ())]
    notices += [("LATER", line) for line in (course.overtaken if course else ())]
    notices += [("LASER", line) for line in (course.treated_before if course else ())]
    notices += [("FLAG", flag) for flag in report.flags]
    if report.replaces and not report.withdrawn:
        notices.append(("REVISED", wording.replacement(report)))
    if notices:
        yield _notices(notices, width)
    if report.withdrawn:
        return
    yield _both_eyes(report, width, photo)
    if unknown := report.exam.eye(None):
        yield _unknown_side(report, unknown, width, photo * 0.9)
    yield _closing(report, course, width)


def heading(title: str, aside: str, width: float) -> Block:
    cells = row(
        (0, text(title, width, Style(10, WHITE, bold=True))),
        (0, stack(space(1.5), text(aside, width - 12, Style(8, WHITE, align=1)))),
    )
    return box(cells, width, (6, 2), NAVY)


def _patient(report: Report, subject: Subject, width: float) -> Block:
    birth, examined = report.birth, subject.exam_date and subject.exam_date.isoformat()
    if examined and subject.exam_time is not None:
        examined += f" {subject.exam_time:%H:%M}"
    fields = [
        ("Birth date", subject.born and subject.born.isoformat()),
        ("Gestational age", birth.gestational_age and f"{birth.gestational_age} weeks"),
        ("Birth weight", birth.weight_grams and f"{birth.weight_grams} g"),
        ("Sex", _SEXES.get(subject.sex)),
        ("Examined", examined),
        ("Postmenstrual age", subject.postmenstrual_age and f"{subject.postmenstrual_age} weeks"),
        ("Accession number", subject.accession),
        ("Reported", f"{report.created:%Y-%m-%d %H:%M %Z}"),
    ]
    step = width / 4
    cells = [
        stack(text(label, step, NOTE), text(value or NOT_PROVIDED, step - 8, Style(9, INK if value else MUTED), 2))
        for label, value in fields
    ]
    names = [text(name, 2 * step - 8, Style(14, bold=True), 2) for name in subject.names[:1]]
    names += [text(name, 2 * step - 8, Style(9), 1) for name in subject.names[1:3]]
    identity = row(
        (0, stack(text("Patient", step, NOTE), *(names or [text(NOT_PROVIDED, step, Style(14, MUTED))]))),
        (
            2 * step,
            stack(
                text(f"Patient ID ({subject.issuer})" if subject.issuer else "Patient ID", 2 * step, NOTE, 1),
                text(subject.id or NOT_PROVIDED, 2 * step, Style(14, bold=True) if subject.id else Style(14, MUTED), 3),
            ),
        ),
    )
    lines = [row(*((n * step, cell) for n, cell in enumerate(line))) for line in (cells[:4], cells[4:])]
    return stack(identity, space(3), lines[0], space(3), lines[1], space(7))


def _banner(report: Report, width: float) -> Block:
    exam, left = report.exam, 146
    edge, fill, ink = (INK, INK, WHITE) if report.withdrawn else _BANNERS[exam.priority]
    rest = width - left - 20
    if report.withdrawal is not None:
        label, advice = "Status", wording.replacement(report)
        details = [report.withdrawal, "This notice holds no result, and does not mean that the eyes are normal."]
    else:
        label, advice, details = "Priority", exam.advice, wording.reasons(exam)
        if skipped := sum(not image.gradable for eye in exam.eyes for image in eye.images):
            details.append(f"Not graded, and not counted as normal: {wording.count(skipped, 'image')}")
    status = [text(label, left, Style(7, ink)), text(wording.status(report), left, Style(20, ink, bold=True))]
    if not report.withdrawn:
        status.append(text(f"Severity: {wording.verdict(exam.severity).lower()}", left - 6, Style(8.5, ink)))
    body = [text(advice, rest, Style(11, ink, bold=True)), space(2)]
    body += [text(line, rest, Style(8.5, ink), 20) for line in details]
    return stack(box(row((0, stack(*status)), (left, stack(*body))), width, (10, 7), fill, edge), space(5))


def _notices(notices: Sequence[tuple[str, str]], width: float) -> Block:
    lines = (
        row((0, text(label, _LABEL, Style(8.5, bold=True))), (_LABEL, text(message, width - _LABEL - 20, BODY, 6)))
        for label, message in notices
    )
    return stack(box(stack(*lines), width, (10, 3), WHITE, INK), space(5))


def _both_eyes(report: Report, width: float, photo: float) -> Block:
    column = (width - _GUTTER) / 2
    eyes = [report.exam.eye(side) for side in Laterality]
    lines = [_eye_lines(report, side, eye, column, photo) for side, eye in zip(Laterality, eyes, strict=True)]
    if all(eyes):  # Line by line, so that like stands beside like.
        return stack(space(3), *(row((0, a), (column + _GUTTER, b)) for a, b in zip(*lines, strict=True)))
    return stack(space(3), row((0, stack(*lines[0])), (column + _GUTTER, stack(*lines[1]))))


def _eye_lines(report: Report, side: Laterality, eye: EyeResult | None, width: float, photo: float) -> list[Block]:
    title = stack(heading(eye_name(side), "OD" if side is Laterality.RIGHT else "OS", width), space(4))
    if eye is None:
        note = "Nothing is known of this eye."
        if report.exam.eye(None):
            note = "No image is labelled as this eye. See the images of unknown side."
        message = stack(text("No images", width - 16, Style(11, bold=True)), text(note, width - 16))
        return [title, box(message, width, (8, 8), WASH)]
    pictures = [(0.0, _key_image(report, eye, photo))]
    if eye.gradable_images:
        diagram = photo * 0.3 + 39
        pictures.append(
            ((width + photo + 4 - diagram) / 2, stack(space(photo / 20), figures.zone_diagram(eye, diagram)))
        )
    return [title, row(*pictures), *_grades(report.exam, eye, width)]


def _unknown_side(report: Report, eye: EyeResult, width: float, photo: float) -> Block:
    title = stack(space(6), heading(eye_name(None), "Counts for the patient, and for neither eye", width), space(4))
    if not eye.gradable_images:
        return stack(title, text(f"{wording.count(len(eye.images), 'image')}, not graded; the reasons follow.", width))
    column = (width - photo - _GUTTER) / 2
    grades = _grades(report.exam, eye, column)
    half = len(grades) // 2
    cells = row(
        (0, _key_image(report, eye, photo)),
        (photo + _GUTTER / 2, stack(*grades[:half])),
        (width - column, stack(*grades[half:])),
    )
    return stack(title, cells)


def _key_image(report: Report, eye: EyeResult, width: float) -> Block:
    image = wording.key_image(eye)
    name = wording.numbered_images(report.exam)[image.source]
    caption = (
        f"Key image {name}{', ridge outlined' if image.ridge else ''}" if image.gradable else f"{name}, not graded"
    )
    return stack(figures.key_image(report.image(image), image, width), space(1), text(caption, width, NOTE))


def _grades(exam: ExamResult, eye: EyeResult, width: float) -> list[Block]:
    # The row of a sign stands in both columns or in neither.
    aggressive = any(other.aggressive.assessed for other in exam.eyes)
    laser = any(other.laser.assessed for other in exam.eyes)
    indent = _LABEL + 7 * (aggressive or laser)

    def graded(label: str, grade: Grade[Any], *more: str) -> Block:
        caveats = [wording.not_excluded(grade), wording.basis(grade)]
        joined = ". ".join(filter(None, caveats))
        fits = fonts.width(joined, NOTE.size) <= width - indent
        return line(label, wording.verdict_for(eye, grade), *more, *([joined] if fits else caveats))

    def line(label: str, value: str, *notes: str) -> Block:
        rest = width - indent
        cell = stack(text(value, rest, STRONG), *(text(note, rest, NOTE) for note in notes))
        return stack(rule(width), row((0, stack(space(0.5), text(label, indent, Style(8.5, MUTED)))), (indent, cell)))

    def sign(label: str, grade: Grade[Any], probability: float | None) -> Block:
        notes = (wording.chance("", probability), wording.not_excluded(grade), wording.basis(grade))
        return line(label, wording.verdict(grade), ". ".join(filter(None, notes)))

    plus = filter(None, (wording.plus_score(eye.plus_score), wording.chance("plus", eye.plus_probability)))
    vessels = wording.vascular(eye.vascular) if eye.vascular else ""
    return [
        graded("Stage", eye.stage, wording.rop_chance(eye), wording.after_laser(eye)),
        graded("Zone", eye.zone, wording.extent(eye)),
        graded("Plus", eye.plus, ". ".join(plus), vessels),
        *[sign("Aggressive", eye.aggressive, eye.aggressive_probability)] * aggressive,
        *[sign("Laser scars", eye.laser, eye.laser_probability)] * laser,
        graded("Severity", eye.severity),
        graded("ETROP", eye.etrop),
        line("Images", "Not adequate" if eye.gaps else "Adequate", wording.views(eye), wording.retake(eye)),
    ]


def _closing(report: Report, course: Course | None, width: float) -> Block:
    def blank(label: str, length: float) -> Block:
        return stack(rule(length, 1, INK), text(label, length, NOTE))

    note = not_assessed_notice(report.exam)
    note += " Photographs supplement bedside ophthalmoscopy and cannot end screening."
    signature = row(
        (0, blank("Confirmed by (ophthalmologist)", width * 0.38)),
        (width * 0.41, blank("Signature", width * 0.34)),
        (width * 0.78, blank("Date and time", width * 0.22)),
    )
    notes = [text(note, width, Style(8)), text(f"Advice follows: {report.exam.guideline}", width, NOTE, 2)]
    if course:
        others = wording.count(len(course.visits) - 1, "other exam")
        notes.append(text(f"Page 2 compares this exam with {others} of this infant.", width, NOTE))
    return stack(space(4), rule(width), space(2), *notes, space(22), signature)
