"""What may be shown of a record while some of its exams await a blind reading."""

from collections.abc import Collection

from rop_clinical.record import Duty, Record


def visible_duties(record: Record, hidden_ids: Collection[str]) -> list[Duty]:
    """Return a record's duties, without those that the model's opinion of a hidden exam has opened."""
    return [duty for duty in record.duties if duty.exam_id not in hidden_ids or duty.signed_at]
