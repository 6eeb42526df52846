"""The button beside a fact on the timeline, which takes that fact back."""

from dataclasses import dataclass
from typing import Any

from rop_clinical.record import Confirmed, DetailsGiven, ExaminedAtBedside, Fact, Merged, Source, Transferred, Treated
from rop_worker.records.care.visits import ENTRIES
from rop_worker.web.access import KEEPERS, Caller
from rop_worker.web.care.timeline import Timeline


@dataclass(frozen=True)
class UndoButton:
    """A form that has one button."""

    action: str  # The address that it posts to.
    fields: dict[str, object]
    label: str = "Entered by mistake: take back"


def undo_button(caller: Caller, timeline: Timeline, fact: Fact[Any]) -> UndoButton | None:
    """Return the button for a fact that stands, or None if it cannot be taken back here or by this caller."""
    undo_fields = {"fact": fact.number, "undo": "yes"}

    # The unit that entered a transfer or a merge may undo it, even if another unit now follows the infant.
    match fact.event:
        case Transferred(from_unit=unit, to_infant_id=to_infant_id):
            if to_infant_id == timeline.record.id and caller.account.has(*KEEPERS, unit=unit):
                return UndoButton(f"/infants/{fact.infant_id}/transfers", undo_fields)
        case Merged() if caller.account.has(*KEEPERS, unit=timeline.unit_of(fact)):
            return UndoButton(f"/infants/{fact.infant_id}/unmerge", {"fact": fact.number}, "Undo the merge")

    infant = timeline.infants[0]
    if timeline.is_passed_on or not caller.account.has(*KEEPERS, unit=infant.unit):
        return None
    infant_url = f"/infants/{infant.id}"
    match fact.event:
        case Treated(kind=kind, side=side, is_amendment=is_amendment):
            # Without a fact's number the whole treatment is taken back, with any details that were added to it.
            number = fact.number if is_amendment else ""
            fields = {"kind": kind, "eye": side, "on": fact.day, "fact": number, "undo": "yes"}
            return UndoButton(f"{infant_url}/treatments", fields)
        case ExaminedAtBedside():
            return UndoButton(f"{infant_url}/outcomes", {"on": fact.day, **undo_fields})
        case DetailsGiven() if fact.source is Source.PERSON:
            return UndoButton(f"{infant_url}/details", undo_fields)
        case Confirmed(exam_id=exam_id) if timeline.record.exam(exam_id):
            return UndoButton(f"/exams/{exam_id}/confirm", {"undo": "yes"})
        case event if fact.source is Source.PERSON and type(event) in ENTRIES:
            return UndoButton(f"{infant_url}/take-back", {"fact": fact.number})
    return None
