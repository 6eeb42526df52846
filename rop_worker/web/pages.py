"""Renders a template as a page, and sends the browser on after a form."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import Any

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

import rop_clinical
from dicom_node import MAX_OBJECT_BYTES
from reports import wording
from rop_clinical.follow_up.reading import MAX_COMMENT, MAX_OTHER_FINDINGS
from rop_worker.config.web import Role
from rop_worker.intake.files import MOST_FILES
from rop_worker.ledger import now
from rop_worker.ledger.facts import owed_in
from rop_worker.records.figures.standings import READING_LIMIT
from rop_worker.web import choices, filters
from rop_worker.web.access import KEEPERS, ON_ROUND, STAFF, Caller, Typed
from rop_worker.web.accounts import author_in_words
from rop_worker.web.reading import keys
from rop_worker.web.sign_in.addresses import page_behind

NO_UNIT = "(none)"  # In a form, this stands for the unit that has no name. No unit can be called this.
# A page shows one of these messages if its address has the key as `done`.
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


@dataclass(frozen=True)
class _Link:
    path: str
    label: str
    roles: tuple[Role, ...]


_NAVIGATION = [
    _Link("/", "Worklist", STAFF),
    _Link("/infants", "Infants", STAFF),
    _Link("/round", "Round", ON_ROUND),
    _Link("/programme", "Programme", STAFF),
    _Link("/operations", "Operations", (Role.ADMIN,)),
]


def _navigation(caller: Caller | None) -> list[_Link]:
    """Return the links that a caller may follow. An error page that cannot tell who is asking omits the admin's."""
    if caller is None:
        return [link for link in _NAVIGATION if link.roles != (Role.ADMIN,)]
    return [link for link in _NAVIGATION if caller.account.has(*link.roles)]


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    choices=choices,
    clinical=rop_clinical,
    keys=keys,
    wording=wording,
    age_on=filters.age_on,
    how_read=filters.how_read,
    navigation=_navigation,
    now=now,
    owed_in=owed_in,
    why_to_arrange=filters.why_to_arrange,
    Role=Role,
    Typed=Typed,
    KEEPERS=KEEPERS,
    MAX_COMMENT=MAX_COMMENT,
    MAX_OBJECT_BYTES=MAX_OBJECT_BYTES,
    MAX_OTHER_FINDINGS=MAX_OTHER_FINDINGS,
    MOST_FILES=MOST_FILES,
    NO_UNIT=NO_UNIT,
    READING_LIMIT=READING_LIMIT,
    STAFF=STAFF,
)
_templates.filters.update(
    by_eye=filters.by_eye,
    dotted=filters.dotted,
    doubts=filters.doubts_in_words,
    duration=filters.duration,
    name=filters.name_of,
    points=filters.as_points,
    sentence=filters.as_sentence,
    split_at_dates=filters.split_at_dates,
)


def page(caller: Caller | None, template: str, status: int = HTTPStatus.OK, **values: Any) -> HTMLResponse:
    """Render a template with these values. Its forms show what the caller typed, unless `typed` is given."""
    defaults = {"caller": caller, "typed": Typed(), "error": None, "done": None, "may_be_signed_in": False}
    of_caller = _values_of(caller) if caller else {}
    html = _templates.get_template(f"{template}.html").render(defaults | of_caller | values)
    return HTMLResponse(html, status)


def _values_of(caller: Caller) -> dict[str, Any]:
    """Return what every page of a signed-in person may use."""

    def clock(moment: datetime, unit: str) -> str:
        time_zone = caller.room.settings.of_unit(unit).time_zone
        return f"{moment.astimezone(time_zone):%Y-%m-%d %H:%M}"

    @cache
    def author_name(name: str) -> str:
        with caller.room.ledger.read() as session:
            return author_in_words(session, name)

    return {
        "author_name": author_name,
        "clock": clock,
        "done": _DONE.get(caller.request.query_params.get("done", "")),
        "page_behind": page_behind(caller.request),
        "typed": caller.form,
    }


def go_to(path: str, done: str = "") -> RedirectResponse:
    """Send the browser on after a form, to a page that says what was `done`."""
    address = f"{path}?done={done}" if done else path
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)
