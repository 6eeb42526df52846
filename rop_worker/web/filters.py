"""The functions that the templates use to put a value into words."""

import re
from collections.abc import Iterable
from datetime import date, timedelta

from reports import wording
from rop_clinical import Age, Point, postmenstrual_age
from rop_clinical.record import Arrangement, Doubt, Record
from rop_worker.ledger import DoubtedExam, Infant

_DOUBTS = {
    Doubt.NAME: "The images name {name}.",
    Doubt.SEX: "The images give another sex.",
    Doubt.BORN: "The images give another birth date.",
    Doubt.MIXED_DETAILS: "Its images differ in name, sex or birth date.",
    Doubt.AFTER_DEATH: "It is dated after the recorded death.",
    Doubt.SHARED_PHOTOGRAPHS: "Another infant's exam holds some of the same photographs.",
    Doubt.SAME_VESSELS: "Its vessels match those in another infant's exam of that day.",
}


def dotted(parts: Iterable[object]) -> str:
    """Join the parts that are not empty, with a raised dot between them."""
    return " · ".join(str(part) for part in parts if part)


def split_at_dates(text: str) -> list[str]:
    """Split a text so that every second piece is a date, with any punctuation that follows it."""
    return re.split(r"(\d{4}-\d\d-\d\d[.,:;]?)", text)


def duration(span: timedelta) -> str:
    """Return a length of time in words, such as "40 min", "5 h 10 min" or "3 days"."""
    seconds = max(int(span.total_seconds()), 0)
    hours, minutes = divmod(seconds // 60, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    if hours:
        return f"{hours} h {minutes:02} min"
    return f"{minutes} min"


def name_of(infant: Infant, doubt: DoubtedExam | None = None) -> str:
    """Return an infant's name. An exam in doubt goes by the name that its images state, if that is another."""
    stated = doubt.stated_name if doubt else None
    return wording.people(stated or infant.name) or "No name"


def doubts_in_words(doubt: DoubtedExam) -> str:
    """Say why an exam may be another infant's."""
    sentences = [_DOUBTS[Doubt(each)] for each in doubt.doubts]
    return " ".join(sentences).format(name=wording.people(doubt.stated_name or ""))


def age_on(infant: Infant, day: date) -> Age | None:
    """Return the postmenstrual age on a day, or None if the birth data do not give it."""
    if infant.gestation_days and infant.born and infant.born <= day:
        return postmenstrual_age(Age(infant.gestation_days), infant.born, day)
    return None


def by_eye(reasons: Iterable[str]) -> list[str]:
    """Join a result's reasons, such as "Right eye: stage 2", so that each eye has one line."""
    findings: dict[str, list[str]] = {}
    for reason in reasons:
        eye, _, finding = reason.partition(": ")
        findings.setdefault(eye, []).append(finding)
    return [f"{eye}: {'; '.join(each)}".removesuffix(": ") for eye, each in findings.items()]


def how_read(at_bedside: bool, is_signed: bool) -> str:
    """Say in a few words who stands behind an exam's grades."""
    if at_bedside:
        return "at the bedside"
    return "signed" if is_signed else "unsigned"


def why_to_arrange(record: Record, today: date) -> str:
    """Say why a coordinator must arrange an infant's next visit. The answer is empty if nothing needs arranging."""
    if not record.duties:
        return ""
    booked_on = record.appointment.event.on if record.appointment else None
    if record.missed_visit and record.to_arrange is Arrangement.MISSED_VISIT:
        return f"Missed the visit of {record.missed_visit.day}"
    if booked_on and booked_on < today:
        return f"Nothing is recorded of the appointment on {booked_on}"
    if record.to_arrange is Arrangement.BOOKED_TOO_LATE:
        return f"Booked for {booked_on}, which is now too late"
    if record.to_arrange is Arrangement.NO_APPOINTMENT:
        return "Has left the hospital, with no appointment"
    return ""


def as_points(corners: Iterable[Point]) -> str:
    """Return an outline as the `points` of an SVG polygon."""
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in corners)


def as_sentence(message: object) -> str:
    """Return an error's message with a capital letter and a full stop."""
    return wording.sentence(str(message)).removesuffix(".") + "."
