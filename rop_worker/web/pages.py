"""From a template to a page, and the values that several forms share."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import cache
from http import HTTPStatus
from typing import Any

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

import rop_clinical
from dicom_node import MAX_OBJECT_BYTES
from reports import wording
from rop_clinical import Age, Point
from rop_clinical.record import Doubt
from rop_worker.config.web import Role
from rop_worker.intake.files import MOST_FILES
from rop_worker.ledger import DoubtedExam, Infant, now
from rop_worker.ledger.facts import owed_in
from rop_worker.records.figures.standings import READING_LIMIT
from rop_worker.text.errors import UserError
from rop_worker.web.access import KEEPERS, ON_ROUND, STAFF, Caller, Typed
from rop_worker.web.accounts import author_in_words
from rop_worker.web.sign_in.addresses import page_behind

NO_UNIT = "(none)"  # Stands for the unit that has no name. No unit can be called this.
_DONE = {
    "signed": "Your last exam is signed, and its final report is on its way.",
    "signed-here": "Signed. The report is on its way.",
    "discarded": "Your draft is discarded. Nothing was signed.",
    "asked": "The exam is now on your colleague's worklist.",
    "not-asked": "The request has ended.",
    "finished": "Finished. The exam goes to the ophthalmologist now.",
    "saved": "Saved. Each report that this changes will be revised.",
    "parted": "They are two records again. Check on each that what was entered meanwhile was meant for that infant.",
    "recorded": "Recorded.",
    "booked": "Booked.",
    "transferred": "Transferred. The receiving unit follows this infant from now on.",
    "dismissed": "Dismissed. If that was a mistake, enrol the infant here.",
    "enrolled": "Enrolled.",
    "gave-up": "Given up. What your units had waiting for that destination will not be delivered to it.",
    "acknowledged": "Acknowledged.",
}
_DOUBTS = {
    Doubt.NAME: "The images name {name}.",
    Doubt.SEX: "The images give another sex.",
    Doubt.BORN: "The images give another birth date.",
    Doubt.MIXED_DETAILS: "Its images differ in name, sex or birth date.",
    Doubt.AFTER_DEATH: "It is dated after the recorded death.",
    Doubt.SHARED_PHOTOGRAPHS: "Another infant's exam holds some of the same photographs.",
    Doubt.SAME_VESSELS: "Its vessels match those in another infant's exam of that day.",
}


def duration(span: timedelta) -> str:
    """Such as "40 min", "5 h 10 min" or "3 days"."""
    hours, minutes = divmod(max(int(span.total_seconds()), 0) // 60, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def name_of(infant: Infant, doubt: DoubtedExam | None = None) -> str:
    """The name in its first script. An exam that names another infant than its record goes by its own."""
    stated = doubt.stated_name if doubt else None
    return wording.people(stated or infant.name) or "No name"


def doubts_in_words(doubt: DoubtedExam) -> str:
    """Why an exam may be another infant's."""
    sentences = [_DOUBTS[Doubt(each)] for each in doubt.doubts]
    return " ".join(sentences).format(name=wording.people(doubt.stated_name or ""))


def age_on(infant: Infant, day: date) -> Age | None:
    """The postmenstrual age, if the record allows it."""
    if infant.gestation_days and infant.born and infant.born <= day:
        return rop_clinical.postmenstrual_age(Age(infant.gestation_days), infant.born, day)
    return None


def read_date(text: str, what: str) -> date | None:
    """A date field's value, or None if it is empty. Raises UserError."""
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError:
        raise UserError(f"Give {what} with the year first, as in 2027-01-12.") from None


def required_date(text: str, what: str) -> date:
    """A date field's value. Raises UserError, also if it is empty."""
    day = read_date(text, what)
    if day is None:
        raise UserError(f"give {what}")
    return day


def by_eye(reasons: Iterable[str]) -> list[str]:
    """A result's reasons, with each eye's on one line."""
    findings: dict[str, list[str]] = {}
    for eye, _, finding in (reason.partition(": ") for reason in reasons):
        findings.setdefault(eye, []).append(finding)
    return [f"{eye}: {'; '.join(each)}".removesuffix(": ") for eye, each in findings.items()]


def as_points(corners: Iterable[Point]) -> str:
    """An outline, as SVG writes it."""
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in corners)


def as_sentence(message: object) -> str:
    """An error's line, as a page shows it."""
    return wording.sentence(str(message)).removesuffix(".") + "."


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(wording=wording, clinical=rop_clinical, now=now, age_on=age_on, zip=zip)
_templates.globals.update(Typed=Typed, READING_LIMIT=READING_LIMIT, KEEPERS=KEEPERS, Role=Role, owed_in=owed_in)
_templates.globals.update(MOST_FILES=MOST_FILES, MAX_OBJECT_BYTES=MAX_OBJECT_BYTES)
_templates.globals.update(ON_ROUND=ON_ROUND, STAFF=STAFF)
_templates.filters.update(duration=duration, name=name_of, sentence=as_sentence, by_eye=by_eye, points=as_points)
_templates.filters.update(doubts=doubts_in_words)


def page(caller: Caller | None, template: str, status: int = HTTPStatus.OK, **values: Any) -> HTMLResponse:
    """A template with these values. Its forms show what the caller typed, unless `typed` is given."""
    shared: dict[str, Any] = {
        "caller": caller,
        "typed": Typed(),
        "error": None,
        "done": None,
        "may_be_signed_in": False,
    }
    if caller:

        def clock(moment: datetime, unit: str) -> str:
            return f"{moment.astimezone(caller.room.settings.of_unit(unit).time_zone):%Y-%m-%d %H:%M}"

        @cache
        def author_name(name: str) -> str:
            with caller.room.ledger.read() as session:
                return author_in_words(session, name)

        shared |= {"author_name": author_name, "page_behind": page_behind(caller.request)}
        shared |= {"typed": caller.form, "done": _DONE.get(caller.request.query_params.get("done", "")), "clock": clock}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | values), status)


def go_to(path: str, done: str = "") -> RedirectResponse:
    """Send the browser on after a form, to a page that says what was `done`."""
    return RedirectResponse(f"{path}?done={done}" if done else path, HTTPStatus.SEE_OTHER)
