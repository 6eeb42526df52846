"""What an electronic health record is told, in HL7 and FHIR alike: a narrative and a fixed set of coded findings.

Every revision has the same set, so that each finding replaces the last and none is left standing.
"""

from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import StrEnum
from typing import Any

from pydicom.sr.coding import Code

from reports import wording
from reports.course import notices
from reports.dicom import codes
from reports.document import ReportDocument
from rop_clinical import (
    Basis,
    Etrop,
    Grade,
    Laterality,
    Plus,
    Priority,
    Severity,
    Sign,
    Stage,
    Zone,
    eye_name,
    not_assessed,
    not_assessed_notice,
    rank,
)
from rop_clinical.follow_up.history import worst_as_read

REPORT = Code("18748-4", "LN", "Diagnostic imaging study")
SCREENING = Code("ROP-SCREENING", codes.SCHEME, wording.TITLE)
_SCALES = {
    codes.SEVERITY: Severity,
    codes.STAGE: Stage,
    codes.ZONE: Zone,
    codes.PLUS: Plus,
    codes.AGGRESSIVE: Sign,
    codes.ETROP: Etrop,
}


class Interpretation(StrEnum):
    """Whether a finding is normal, by the codes that HL7 table 0078 and FHIR share."""

    NORMAL = "N"
    ABNORMAL = "A"
    CRITICAL = "AA"


@dataclass(frozen=True)
class Observation:
    """One coded finding."""

    name: Code
    value: Code | date | None = None  # None erases what an earlier revision gave.
    words: str = ""  # What a person should read, which says more than a code where a grade is uncertain.
    flag: Interpretation | None = None


def overall_flag(document: ReportDocument) -> Interpretation | None:
    """Return the report's flag. Only `routine` is normal. An old study is never critical, since that pages someone."""
    if document.withdrawn:
        return None
    if document.priority is Priority.ROUTINE:
        return Interpretation.NORMAL
    if document.priority is Priority.URGENT and not document.historical:
        return Interpretation.CRITICAL
    return Interpretation.ABNORMAL


def of_patient(document: ReportDocument) -> list[Observation]:
    """Return the priority, the reader's decision and the next date."""
    if document.withdrawn:
        return [Observation(name) for name in (codes.PRIORITY, codes.DECISION, codes.NEXT_EXAM)]
    decision = Observation(codes.DECISION)
    if document.signed:
        decided = codes.code_of(document.signed.decision)
        decision = Observation(codes.DECISION, decided, decided.meaning)
    return [
        Observation(codes.PRIORITY, codes.code_of(document.priority), wording.status(document), overall_flag(document)),
        decision,
        Observation(codes.NEXT_EXAM, document.next_exam),
    ]


def of_eye(document: ReportDocument, side: Laterality) -> list[Observation]:
    """Return an eye's severity and then its other grades. They are the reader's, once there are any."""
    if document.withdrawn:
        return [Observation(name) for name in _SCALES]
    grades = _grades(document, side)
    fuller_words = _fuller_words(document, side)
    found = []
    for name, scale in _SCALES.items():
        observation = _graded(name, grades.get(name) or not_assessed(scale))
        found.append(replace(observation, words=fuller_words.get(name) or observation.words))
    return found


def narrative(document: ReportDocument) -> list[str]:
    """Return the report in lines, for a system that shows neither the PDF nor the codes."""
    lines = [wording.title(document)]
    if document.withdrawal is not None:
        lines += [wording.replacement(document), document.withdrawal]
    else:
        lines += [wording.advice(document), _action(document), *wording.grounds(document), *_types(document)]
        lines += [f"{label.capitalize()}: {notice}" for label, notice in notices(document)]
        if document.reading is None:
            for eye in document.visit.eyes:
                name = eye_name(eye.laterality, disputed=eye.side_disputed)
                lines.append(f"{name}, by the model: {wording.in_sentence(wording.grades_in_brief(eye))}")
        if document.signed is None:
            lines.append(not_assessed_notice(document.exam))
        lines += wording.dates(document)
        for reading in document.readings:
            lines += [reading.comment, wording.signature(document, reading)]
        lines.append(wording.standing(document))
    return [line for line in map(wording.one_line, "\n".join(lines).splitlines()) if line]


def examined(document: ReportDocument) -> datetime | date | None:
    """Return when the exam took place. That is only the day, unless the time's offset from UTC is known."""
    subject = document.subject
    if subject.exam_date and subject.exam_time is not None and subject.exam_zone == document.created_zone:
        return datetime.combine(subject.exam_date, subject.exam_time, document.created.tzinfo)
    return subject.exam_date


def _action(document: ReportDocument) -> str:
    """Return what the PDF's banner asks for, unless the decision alone says it."""
    if document.signed is None or document.historical:
        return ""
    action = wording.in_sentence(wording.action(document, document.signed))
    if wording.advice(document).endswith(action):
        return ""
    return f"Action: {action}"


def _types(document: ReportDocument) -> list[str]:
    """Return a line for each signed eye that has an ETROP type, or would have but for its treatment."""
    if document.signed is None:
        return []
    lines = []
    for side in Laterality:
        eye = worst_as_read(document.readings, side)
        if eye.priority is Priority.URGENT or eye.reactivation:
            lines.append(f"{eye_name(side)}: {wording.type_as_read(eye, was_treated=document.was_treated(side))}")
    return lines


def _fuller_words(document: ReportDocument, side: Laterality) -> dict[Code, str]:
    """Return the words for those grades whose code cannot say all that a person must know."""
    words = {}
    if document.was_treated(side):
        words[codes.ETROP] = wording.NO_TYPE
    if document.signed:
        eye = worst_as_read(document.readings, side)
        words[codes.STAGE] = wording.stage_as_read(eye)
        words[codes.ZONE] = wording.zone_as_read(eye)
        if document.was_treated(side):
            words[codes.ETROP] = wording.type_as_read(eye, was_treated=True)
    return words


def _grades(document: ReportDocument, side: Laterality) -> dict[Code, Grade[Any]]:
    """Return an eye's grades by their codes. There are none if it has no images, or they may be of the other eye."""
    eye = document.visit.eye(side)
    if eye is None or eye.side_disputed:
        return {}
    grades: dict[Code, Grade[Any]] = {
        codes.SEVERITY: eye.severity,
        codes.STAGE: eye.stage,
        codes.ZONE: eye.zone,
        codes.PLUS: eye.plus,
        codes.AGGRESSIVE: eye.aggressive,
    }
    by_model = document.exam.eye(side)
    if document.signed:
        read = worst_as_read(document.readings, side)
        for name, value in {codes.ZONE: read.zone, codes.ETROP: read.etrop}.items():  # A zone may come without ROP.
            if value:
                grades[name] = Grade(value, frozenset({value}), Basis.SIGNED)
    elif by_model and document.reading is None:
        grades[codes.ETROP] = by_model.etrop
    return grades


def _graded(name: Code, grade: Grade[Any]) -> Observation:
    value = codes.estimate_code(grade)
    words = ". ".join(filter(None, [wording.verdict(grade), wording.not_excluded(grade)]))
    flag = None
    if name is not codes.ZONE and rank(grade.floor) > 0:
        flag = Interpretation.ABNORMAL
    elif name is not codes.ZONE and grade.estimate is not None and len(grade.not_ruled_out) == 1:
        flag = Interpretation.NORMAL
    return Observation(name, value, words, flag)
