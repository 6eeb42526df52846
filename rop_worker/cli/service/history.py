"""Puts one exam's history into lines, for `rop status EXAM`."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from rop_clinical.plurals import count
from rop_worker.cli.care.records import joined

_CORRECTS = {
    "side": ", correcting the side",
    "details": ", correcting the name, birth date or sex",
    "identity": ", first sent as another exam's",
}
_SUPERSEDED = {
    "none": "; duplicate",
    "side": "; side corrected since",
    "details": "; details corrected since",
    "identity": "; moved to another exam since",
    "withdrawn": "; withdrawn since",
}


class _Event(NamedTuple):
    at: str  # In ISO format.
    text: str


def history_lines(exam: dict[str, Any]) -> Iterator[str]:
    """Yield a heading, and then what happened to an exam in the order of time. A run of like events is one line."""
    yield f"Exam     {exam['id']}"
    yield f"Patient  {exam['patient_id'] or '(none)'}"
    yield f"Study    {exam['study_uid'] or '(none)'}, visit {exam['visit']}"
    historical = "historical" if exam["historical"] else None
    yield "State    " + joined(", ", exam["state"], exam["priority"], historical, exam["error"])
    if exam["report"]:
        yield f"Report   {exam['report']}"
    yield ""
    events = sorted(_events(exam), key=lambda event: event.at)
    for text, run in groupby(events, key=lambda event: event.text):
        times = [event.at for event in run]
        began = local_time(times[0])
        if text.startswith("from "):
            yield f"{began}  {count(len(times), 'image')} {text}"
        elif len(times) > 1:
            yield f"{began}  {text} ({len(times)} of them)"
        else:
            yield f"{began}  {text}"


def _events(exam: dict[str, Any]) -> Iterator[_Event]:
    for image in exam["received"]:
        notes = _CORRECTS.get(image["corrects"], "") + _SUPERSEDED.get(image["superseded"], "")
        yield _Event(image["received_at"], f"from {image['sender']}{notes}")
    for loss in exam["missing"]:
        yield _Event(loss["at"], f"an image from {loss['sender']} did not arrive: {loss['why']}")
    for revision in exam["revisions"]:
        yield from _events_of_revision(revision)
    if exam["removed_at"]:
        yield _Event(exam["removed_at"], "images and reports removed after the retention period")


def _events_of_revision(revision: dict[str, Any]) -> Iterator[_Event]:
    issued = revision["created_at"]
    name = f"revision {revision['revision']}"
    yield _Event(issued, f"{name}: {revision['priority'] or 'withdrawal'}, model {revision['model_version']}")
    for flag in revision["result"]["flags"]:
        yield _Event(issued, f"{name}: flag: {flag}")
    for delivery in revision["deliveries"]:
        text = f"{name}: {delivery['object'].upper()} {delivery['state']}"
        if delivery["state"] == "delivered":
            yield _Event(delivery["delivered_at"], f"{text} to {delivery['destination']}")
            continue
        text += f" for {delivery['destination']}"
        if delivery["awaits_commitment"]:
            text += ", awaiting commitment"
        if delivery["error"]:
            text += f" after try {delivery['attempts']}: {delivery['error']}"
        yield _Event(issued, text)


def local_time(moment: str, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Format an ISO time in this machine's time zone."""
    return datetime.fromisoformat(moment).astimezone().strftime(pattern)
