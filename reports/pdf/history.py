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
    """Return the flowables of the page, for a document with other exams."""
    course = Course.of(document)
    gestation = document.birth.gestational_age
    born = document.born or course.visits[0].when.date()
    if gestation:
        age_at_birth = gestation.days
        age_title = "PMA"
        axis = "Postmenstrual age, weeks"
    else:
        age_at_birth = 0
        age_title = "Age"
        axis = "Weeks since birth (gestational age not provided)"
    ages_in_days = [age_at_birth + (visit.when.date() - born).days for visit in course.visits]
    title = [heading("Over time", "Other exams of this infant"), Spacer(0, 4)]
    table = _exams(course, ages_in_days, age_title)
    if document.at_bedside:  # The plots and pictures are of photographs.
        return [*title, table]
    column = COLUMN * width
    eyes = []
    for side in Laterality:
        name = text(eye_name(side), 10, bold=True)
        plots = _plots(course, ages_in_days, side, column)
        key_images = _key_images(document, pictures, course, side, column)
        eyes.append([name, *plots, note(axis, TA_CENTER), Spacer(0, 6), key_images])
    return [*title, columns(eyes, ("BOTTOMPADDING", *ALL, 4)), note(_KEY), Spacer(0, 8), table]


def _plots(course: Course, ages_in_days: list[int], side: Laterality, width: float) -> Cell:
    """Plot the stage, and below it the plus score if the model gives one, or else any vascular score."""
    ages = [days / 7 for days in ages_in_days]
    weeks = ticks(ages[0] - 0.2, ages[-1] + 0.2, 8)
    today = ages[len(course.earlier)]
    has_plus_score = any(eye.plus_score is not None for eye in course.today.eyes)
    stages = []
    scores = []
    for visit, age in zip(course.visits, ages, strict=True):
        eye = visit.eye(side)
        if eye is None:
            continue
        is_other_model = visit.model_version != course.today.model_version
        if visit.signed:  # A reader's stage is on no model's scale.
            stages.append(Mark(age, _stage_span(eye), course.today.model_version, hollow=False))
        else:
            stages.append(Mark(age, _stage_span(eye), visit.model_version, hollow=is_other_model))
        score = eye.plus_score if has_plus_score else _vascular_score(eye)
        if score is not None and not eye.side_disputed:
            scores.append(Mark(age, (score, score), visit.model_version, hollow=is_other_model))

    plots = [note("Stage"), Plot(stages, weeks, range(len(Stage)), today, width)]
    all_eyes: list[EyeGrades] = []
    for visit in course.visits:
        all_eyes += visit.eyes
    if has_plus_score:
        plots += [note("Plus score, 1-9"), Plot(scores, weeks, range(1, 10, 2), today, width)]
    elif any(eye.vascular or eye.plus_score is not None for eye in all_eyes):
        # Both eyes set the scale, so that their plots compare.
        values = [-1.0, 3.0, *(eye.vascular.score for eye in all_eyes if eye.vascular)]
        levels = ticks(min(values), max(values), 5)
        plots += [note("Vascular score, SD above normal"), Plot(scores, weeks, levels, today, width)]
    return plots


def _vascular_score(eye: EyeGrades) -> float | None:
    return eye.vascular.score if eye.vascular else None


def _stage_span(eye: EyeGrades) -> tuple[float, float] | None:
    """Return the lowest and highest stage that the eye may have, or None if the stage or the side is not known."""
    stages = eye.stage.candidates
    if eye.side_disputed or (len(stages) > 1 and not eye.shows_rop):
        return None
    return min(stages), max(stages)


def _key_images(document: ReportDocument, pictures: Pictures, course: Course, side: Laterality, width: float) -> Table:
    """Return the eye's last graded key image beside today's."""

    def shown(exam: OtherExam, when: str) -> Cell:
        source, findings = exam.key_images[side]
        eye = exam.visit.eye(side)
        title = f"{when}: {exam.visit.when:%Y-%m-%d}"
        if eye and eye.side_disputed:
            title += ", side in doubt"
        finding = wording.finding(findings)
        if eye and exam.visit.signed:
            finding = wording.grades_in_brief(eye)
        captions = notes(title, finding, wording.not_seen(findings))
        return [PhotographFigure(pictures, source, findings, width / 2 - 2), *captions]

    before: Cell = [note("No earlier image")]
    graded = [exam for exam in course.earlier if _has_graded_key_image(exam, side)]
    if graded:
        is_treated_since = _treated_between(course, graded[-1].visit, course.today, side)
        label = "Before treatment" if is_treated_since else "Earlier"
        before = shown(graded[-1], label)
    now: Cell = [note("No images in this exam")]
    today = OtherExam(course.today, document.key_images())
    if side in today.key_images:
        now = shown(today, "This exam")
    return pair([before, now], width)


def _has_graded_key_image(exam: OtherExam, side: Laterality) -> bool:
    if side not in exam.key_images:
        return False
    _, findings = exam.key_images[side]
    return findings.gradable


def _exams(course: Course, ages_in_days: list[int], age_title: str) -> Table:
    """Return the table of exams, the latest first, with this exam's row shaded."""
    marks = [""] * len(course.earlier) + ["This exam"] + ["Later exam"] * len(course.later)
    exams = [*course.earlier, OtherExam(course.today), *course.later]
    rows = [_exam_row(course, exam, mark, age) for exam, mark, age in zip(exams, marks, ages_in_days, strict=True)]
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
    visit = exam.visit
    age = str(Age(days)) if days >= 0 else "-"
    unknown = visit.eye(None)
    remarks = [_graded_by(course, visit), exam.doubt]
    if unknown:
        remarks.append(f"{eye_name(None)}: {wording.in_sentence(wording.grades_in_brief(unknown))}")
    return [
        [text(f"{visit.when:%Y-%m-%d}", 8), text(mark, 7, bold=True)],
        [text(age, 8)],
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
    if course.today.signed:
        return "Not signed"
    return ""


def _treated_between(course: Course, earlier: Visit | None, visit: Visit, side: Laterality) -> list[Treatment]:
    """Return this eye's treatments before a visit, without those that came before the earlier visit too."""
    before = treatments_before(visit.when.date(), side, course.treatments)
    return [given for given in before if earlier is None or given.on >= earlier.when.date()]


def _eye_cell(course: Course, visit: Visit, side: Laterality) -> Cell:
    position = course.visits.index(visit)
    previous = course.visits[position - 1] if position else None
    treatments = _treated_between(course, previous, visit, side)
    treated = [text(f"After {given.kind} on {given.on}", 7.5, bold=True) for given in treatments]
    eye = visit.eye(side)
    if eye is None:
        missing = "Not graded" if course.today.at_bedside else "No images"
        return [text(missing, 8, MUTED), *treated]
    remarks = []
    if eye.side_disputed:
        remarks.append("Side in doubt")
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
