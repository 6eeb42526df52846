"""The page on change over time: plots, the earlier key images beside today's, and a table of exams."""

from reportlab.lib.enums import TA_CENTER
from reportlab.platypus import Flowable, Spacer, Table

from reports import wording
from reports.course import Course, change_in_words
from reports.document import OtherExam, Pictures, ReportDocument
from reports.pdf.figures import Mark, PhotographFigure, Plot, ticks
from reports.pdf.styles import (
    ALL,
    COLUMN,
    MUTED,
    RULE,
    WASH,
    Cell,
    columns,
    grid,
    heading,
    note,
    notes,
    padding,
    pair,
    text,
)
from rop_clinical import Age, EyeGrades, Laterality, Stage, Treatment, Vascular, Visit, eye_name
from rop_clinical.follow_up.history import treatments_before

_KEY = (
    "The shaded band is this exam. A bar spans the stages left open, and a dotted line means that the stage or the "
    "side is not known. Hollow marks are from another model version, whose scores are on another scale."
)


def history(document: ReportDocument, pictures: Pictures, width: float) -> list[Flowable]:
    """The flowables of the page, for a document with other exams."""
    course, gestation = Course.of(document), document.birth.gestational_age
    born = document.born or course.visits[0].when.date()
    days = [(visit.when.date() - born).days + (gestation.days if gestation else 0) for visit in course.visits]
    axis = "Postmenstrual age, weeks" if gestation else "Weeks since birth (gestational age not provided)"
    title = [heading("Over time", "Other exams of this infant"), Spacer(0, 4)]
    table = _exams(course, days, "PMA" if gestation else "Age")
    if document.at_bedside:  # The plots and pictures are of photographs.
        return [*title, table]
    column = COLUMN * width
    right, left = (
        [
            text(eye_name(side), 10, bold=True),
            *_plots(course, days, side, column),
            note(axis, TA_CENTER),
            Spacer(0, 6),
            _key_images(document, pictures, course, side, column),
        ]
        for side in Laterality
    )
    return [*title, columns([right, left], ("BOTTOMPADDING", *ALL, 4)), note(_KEY), Spacer(0, 8), table]


def _plots(course: Course, days: list[int], side: Laterality, width: float) -> Cell:
    """The stage, and below it the plus score if the model gives one, or else any vascular score."""
    has_plus_score = any(eye.plus_score is not None for eye in course.today.eyes)
    stages, scores = [], []
    for visit, day in zip(course.visits, days, strict=True):
        eye = visit.eye(side)
        if eye is None:
            continue
        hollow = visit.model_version != course.today.model_version
        if visit.signed:  # A reader's stage is on no model's scale.
            stages.append(Mark(day / 7, _stage_span(eye), course.today.model_version, hollow=False))
        else:
            stages.append(Mark(day / 7, _stage_span(eye), visit.model_version, hollow))
        score = eye.plus_score if has_plus_score else (eye.vascular.score if eye.vascular else None)
        if score is not None and not eye.side_disputed:
            scores.append(Mark(day / 7, (score, score), visit.model_version, hollow))
    title, levels = "Plus score, 1-9", range(1, 10, 2)
    if not has_plus_score:  # Both eyes set the scale, so that their plots compare.
        values = [-1.0, 3.0, *(eye.vascular.score for visit in course.visits for eye in visit.eyes if eye.vascular)]
        title, levels = "Vascular score, SD above normal", ticks(min(values), max(values), 5)
    weeks, today = ticks(days[0] / 7 - 0.2, days[-1] / 7 + 0.2, 8), days[len(course.earlier)] / 7
    plots = [note("Stage"), Plot(stages, weeks, range(len(Stage)), today, width)]
    if any(eye.vascular or eye.plus_score is not None for visit in course.visits for eye in visit.eyes):
        plots += [note(title), Plot(scores, weeks, levels, today, width)]
    return plots


def _stage_span(eye: EyeGrades) -> tuple[float, float] | None:
    stages = eye.stage.candidates
    known = (eye.shows_rop or len(stages) == 1) and not eye.side_disputed
    return (min(stages), max(stages)) if known else None


def _key_images(document: ReportDocument, pictures: Pictures, course: Course, side: Laterality, width: float) -> Table:
    def shown(exam: OtherExam, when: str) -> Cell:
        source, findings = exam.key_images[side]
        eye = exam.visit.eye(side)
        doubt = ", side in doubt" if eye and eye.side_disputed else ""
        finding = wording.grades_in_brief(eye) if eye and exam.visit.signed else wording.finding(findings)
        captions = notes(f"{when}: {exam.visit.when:%Y-%m-%d}{doubt}", finding, wording.not_seen(findings))
        return [PhotographFigure(pictures, source, findings, width / 2 - 2), *captions]

    graded = [exam for exam in course.earlier if side in exam.key_images and exam.key_images[side][1].gradable]
    today = OtherExam(course.today, document.key_images())
    before: Cell = [note("No earlier image")]
    if graded:
        is_treated_since = _treated_between(course, graded[-1].visit, course.today, side)
        before = shown(graded[-1], "Before treatment" if is_treated_since else "Earlier")
    now = shown(today, "This exam") if side in today.key_images else [note("No images in this exam")]
    return pair([before, now], width)


def _exams(course: Course, days: list[int], age_title: str) -> Table:
    marks = [""] * len(course.earlier) + ["This exam"] + ["Later exam"] * len(course.later)
    exams = [*course.earlier, OtherExam(course.today), *course.later]
    rows = [_exam_row(course, *row) for row in zip(exams, marks, days, strict=True)]
    titles = [text(title, 8, MUTED) for title in ("Examined", age_title, "Priority", *map(eye_name, Laterality))]
    today = len(course.later) + 1
    table = grid(
        [titles, *reversed(rows)],
        ["12%", "7%", "23%", "29%", "29%"],
        ("LINEBELOW", *ALL, 0.5, RULE),
        ("BACKGROUND", (0, today), (-1, today), WASH),
        *padding(4, 2),
    )
    table.repeatRows = 1
    return table


def _exam_row(course: Course, exam: OtherExam, mark: str, days: int) -> list[Cell]:
    visit, unknown = exam.visit, exam.visit.eye(None)
    remarks = [_graded_by(course, visit), exam.doubt]
    if unknown:
        remarks.append(f"{eye_name(None)}: {wording.in_sentence(wording.grades_in_brief(unknown))}")
    return [
        [text(f"{visit.when:%Y-%m-%d}", 8), text(mark, 7, bold=True)],
        [text(str(Age(days)) if days >= 0 else "-", 8)],
        [
            text(wording.priority_word(visit.priority, signed=visit.signed), 8),
            *notes(*remarks),
            *_worse(course, visit, None),
        ],
        *(_eye_cell(course, visit, side) for side in Laterality),
    ]


def _graded_by(course: Course, visit: Visit) -> str:
    if visit.at_bedside:
        return "Bedside examination"
    if visit.signed:
        return "As signed by a reader"
    if course.today.at_bedside:
        return "Photographs, not signed"
    if visit.model_version != course.today.model_version:
        return f"Graded by another model version: {visit.model_version[:80]}"
    return "Not signed" if course.today.signed else ""


def _treated_between(course: Course, earlier: Visit | None, visit: Visit, side: Laterality) -> list[Treatment]:
    """This eye's treatments before a visit, but for those that came before the earlier one too."""
    before = treatments_before(visit.when.date(), side, course.treatments)
    return [given for given in before if earlier is None or given.on >= earlier.when.date()]


def _eye_cell(course: Course, visit: Visit, side: Laterality) -> Cell:
    position = course.visits.index(visit)
    previous = course.visits[position - 1] if position else None
    treatments = _treated_between(course, previous, visit, side)
    treated = [text(f"After {given.kind} on {given.on}", 7.5, bold=True) for given in treatments]
    eye = visit.eye(side)
    if eye is None:
        return [text("Not graded" if course.today.at_bedside else "No images", 8, MUTED), *treated]
    remarks = ["Side in doubt" if eye.side_disputed else ""]
    if not course.today.at_bedside:
        remarks += [wording.vascular(eye.vascular), wording.plus_score(eye.plus_score)]
    return [text(wording.grades_in_brief(eye), 8), *notes(*remarks), *treated, *_worse(course, visit, side)]


def _worse(course: Course, visit: Visit, side: Laterality | None) -> Cell:
    changes = [change for change in course.changes(visit) if change.laterality is side]
    if course.today.at_bedside:
        changes = [change for change in changes if not isinstance(change.after, Vascular)]
    if not changes:
        return []
    return [text(f"WORSE: {'; '.join(map(change_in_words, changes))}", 7.5, bold=True)]
