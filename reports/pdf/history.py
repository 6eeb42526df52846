"""The page on change over time: a plot, the earlier key images beside today's, and a table of exams."""

from collections.abc import Iterator

from reports import wording
from reports.course import Course
from reports.pdf import figures
from reports.pdf.layout import MUTED, NOTE, WASH, WHITE, Block, Style, box, row, rule, space, stack, text
from reports.pdf.plot import PlotPoint, plot
from reports.pdf.summary import heading
from reports.report import OtherExam, Report
from reports.subject import Subject
from rop_clinical import Age, Laterality, Visit, eye_name

_GUTTER = 16
_COLUMNS = (0, 0.135, 0.225, 0.36, 0.68)  # Date, age, priority and the two eyes, as shares of the width.
_CELL = Style(8)


def history_heading(width: float) -> Block:
    return stack(heading("Over time", "Exams with the same patient ID, issuer and birth date", width), space(4))


def history(report: Report, subject: Subject, course: Course, width: float) -> Iterator[Block]:
    gestation = report.birth.gestational_age
    born = subject.born or course.visits[0].when.date()

    def age(visit: Visit) -> int:
        return (visit.when.date() - born).days + (gestation.days if gestation else 0)

    axis = "Postmenstrual age, weeks" if gestation else "Weeks since birth (gestational age not provided)"
    scores = [eye.vascular.score for visit in course.visits for eye in visit.eyes if eye.vascular]
    plus_scores = any(eye.plus_score is not None for eye in course.today.eyes)
    column = (width - _GUTTER) / 2
    left, right = (
        stack(
            text(eye_name(side), column, Style(10, bold=True)),
            plot(
                [_point(course, visit, side, age(visit)) for visit in course.visits],
                None if plus_scores else scores,
                axis,
                column,
            ),
            space(6),
            _key_images(report, course, side, column),
        )
        for side in Laterality
    )
    key = (
        "The shaded band is this exam. A bar spans the stages left open, and a dotted line means that the stage is "
        "not known. Hollow marks are from another model version, whose scores are on another scale."
    )
    if any(eye.treated for visit in course.visits for eye in visit.eyes):
        key += " T marks a treated eye, which has no stage and is not compared with exams before its treatment."
    yield stack(row((0, left), (column + _GUTTER, right)), space(4), text(key, width, NOTE), space(8))

    titles = ("Examined", "PMA" if gestation else "Age", "Priority", *map(eye_name, Laterality))
    yield row(
        *((4 + at * width, text(title, width, Style(8, MUTED))) for at, title in zip(_COLUMNS, titles, strict=True))
    )
    rows = [(exam, "") for exam in course.earlier] + [(OtherExam(course.today), "This exam")]
    for exam, mark in reversed(rows + [(exam, "Later exam") for exam in course.later]):
        days = age(exam.visit)
        yield _exam_row(course, exam, mark, str(Age(days)) if days >= 0 else "-", width)


def _point(course: Course, visit: Visit, side: Laterality, days: int) -> PlotPoint:
    same_model = visit.model_version == course.today.model_version
    return PlotPoint(days / 7, visit.eye(side), visit.model_version, same_model, visit is course.today)


def _key_images(report: Report, course: Course, side: Laterality, width: float) -> Block:
    photo = (width - 4) / 2
    before, now = figures.placeholder("No earlier image", photo), figures.placeholder("No images", photo)
    for exam in reversed(course.earlier):
        if side in exam.key_images and exam.key_images[side][1].gradable:
            other = "" if exam.visit.model_version == course.today.model_version else ", another model version"
            caption = text(f"Earlier: {exam.visit.when:%Y-%m-%d}{other}", photo, NOTE)
            source, findings = exam.key_images[side]
            before = stack(figures.key_image(source, findings, photo), space(1), caption)
            break
    if eye := report.exam.eye(side):
        image = wording.key_image(eye)
        caption = text(
            f"This exam: {course.today.when:%Y-%m-%d}{'' if image.gradable else ', not graded'}", photo, NOTE
        )
        now = stack(figures.key_image(report.image(image), image, photo), space(1), caption)
    return row((0, before), (photo + 4, now))


def _exam_row(course: Course, exam: OtherExam, mark: str, age: str, width: float) -> Block:
    visit, rest = exam.visit, width * (1 - _COLUMNS[3]) - 8
    worse = {change.laterality for change in course.worsened(visit)}
    cells = [
        stack(text(f"{visit.when:%Y-%m-%d}", width, _CELL), text(mark, width, Style(7, bold=True))),
        text(age, width, _CELL),
        text(visit.priority.upper(), width, _CELL),
        *(_eye_cell(visit, side, side in worse, rest / 2 - 4) for side in Laterality),
    ]
    notes = [exam.doubt]
    if visit.model_version != course.today.model_version:
        notes.append(f"Graded by another model version: {visit.model_version}")
    if unknown := visit.eye(None):
        notes.append(f"{eye_name(None)}: {wording.grades_in_brief(unknown)}")
    content = stack(
        row(*((at * width, cell) for at, cell in zip(_COLUMNS, cells, strict=True))),
        row((_COLUMNS[3] * width, stack(*(text(note, rest, Style(7, bold=True), 2) for note in notes)))),
    )
    return stack(rule(width, 1), box(content, width, (4, 2), WASH if visit is course.today else WHITE))


def _eye_cell(visit: Visit, side: Laterality, worse: bool, width: float) -> Block:
    eye = visit.eye(side)
    if eye is None:
        return text("No images", width, Style(8, MUTED))
    return stack(
        text(f"{'WORSE: ' * worse}{wording.grades_in_brief(eye)}", width, Style(8, bold=worse)),
        text(wording.vascular(eye.vascular) if eye.vascular else "", width, NOTE),
        text(wording.plus_score(eye.plus_score), width, NOTE),
    )
