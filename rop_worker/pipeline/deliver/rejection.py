"""Have an archive hide all that it holds of a withdrawn report, even if it refuses a note that lists too much."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dicom_node import Disposition, SendResult
from dicom_node.scu.outcomes import ALREADY_REJECTED, DUPLICATE_NOTE, NO_SUCH_INSTANCE
from reports.dicom.rejection import note_listing
from rop_worker.pipeline.deliver.channels import Parcel
from rop_worker.pipeline.deliver.history import SentObject


class AnsweredNote(NamedTuple):
    """A rejection note that was sent, and what came of it."""

    note: Parcel
    outcome: SendResult


def settle_note(
    note: Parcel, outcome: SendResult, objects: Sequence[SentObject], store: Callable[[Parcel], SendResult]
) -> list[AnsweredNote]:
    """Follow up the answer to a rejection note. Return each note that counts; the last decides the delivery.

    dcm4chee refuses a whole note for one object that it lacks or has hidden already. Each object then gets a note of
    its own. The list is empty if the archive proves to have nothing to hide.
    """
    answers = [AnsweredNote(note, outcome)]
    if outcome.status in (NO_SUCH_INSTANCE, ALREADY_REJECTED):
        answers = _one_by_one(note, outcome, objects, store)
    answers = [AnsweredNote(each.note, _repeat_as_delivered(each.outcome)) for each in answers]
    order = (Disposition.DELIVERED, Disposition.REFUSED, Disposition.RETRY)
    return sorted(answers, key=lambda answer: order.index(answer.outcome.disposition))


def _one_by_one(
    note: Parcel, outcome: SendResult, objects: Sequence[SentObject], store: Callable[[Parcel], SendResult]
) -> list[AnsweredNote]:
    """Send a note for each object, and return those that had something to hide.

    An archive that denies having an object that it once confirmed may have filed it elsewhere, so that refusal counts.
    """
    assert isinstance(note.source, bytes)
    answers = []
    for each in objects:
        if len(objects) > 1:
            alone = replace(note, source=note_listing(note.source, [each.reference]))
            outcome = store(alone)
        else:
            alone = note
        never_arrived = outcome.status == NO_SUCH_INSTANCE and not each.is_confirmed
        if not never_arrived and outcome.status != ALREADY_REJECTED:
            answers.append(AnsweredNote(alone, outcome))
        if outcome.is_unanswered:
            break
    return answers


def _repeat_as_delivered(outcome: SendResult) -> SendResult:
    """Count a note as delivered if the archive has this very note, as when its first answer was lost."""
    if outcome.status == DUPLICATE_NOTE:
        return replace(outcome, disposition=Disposition.DELIVERED)
    return outcome
