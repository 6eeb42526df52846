"""Every reading of an exam and every revision of its report, as its page lists them."""

from dataclasses import dataclass

from rop_clinical import Reading
from rop_clinical.record import Record
from rop_worker.ledger import Exam, Revision, SignedReading
from rop_worker.records.reading.readings import reading_of


@dataclass(frozen=True)
class Signed:
    """One signed reading of an exam, and whether it still holds."""

    row: SignedReading
    reading: Reading
    stands: bool  # False once it is corrected, resolved or withdrawn.
    is_for_another: bool  # It was signed under another patient ID or for other photographs, and its orders stand.
    revision: Revision | None  # The first report that shows it, if one was issued.


def signatures_of(exam: Exam, record: Record) -> list[Signed]:
    """List an exam's readings: those that stand, with the most pressing first, and then the rest, latest first."""
    entry = record.exam(exam.id)
    standing = []
    for_another = []
    if entry:
        standing = [fact.event.reading_id for fact in entry.readings]
        for_another = [fact.event.reading_id for fact in entry.other_readings]
    if exam.at_bedside and exam.is_reportable:
        standing = [row.id for row in exam.readings[-1:]]
    standing_readings = []
    others = []
    for row in reversed(exam.readings):
        stands = row.id in standing
        revision = _first_revision_after(exam, row, stands=stands)
        signed = Signed(row, reading_of(row), stands, row.id in for_another, revision)
        if stands:
            standing_readings.append(signed)
        else:
            others.append(signed)
    standing_readings.sort(key=lambda signed: standing.index(signed.row.id))
    return standing_readings + others


def _first_revision_after(exam: Exam, row: SignedReading, *, stands: bool) -> Revision | None:
    """Find the first report that shows a reading. One that was replaced before any report was issued has none."""
    later = [each for each in exam.revisions if each.created_at >= row.signed_at and each.result.get("reading")]
    if not later:
        return None
    first = later[0]
    was_overtaken = any(row.signed_at < other.signed_at <= first.created_at for other in exam.readings)
    if was_overtaken and not stands:
        return None
    return first
