"""A record's exams: when each is believed to have been, whether it is in doubt, and which readings stand for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from rop_clinical.grades import rank
from rop_clinical.record.details import choose_details, conflicts_with_record
from rop_clinical.record.facts import Closed, Confirmed, Doubt, Examined, ExamRemoved, Fact, Facts, Read, Removal

_OLDEST_LIVE_EXAM = timedelta(days=2 * 365)
_OF_IDENTITY = frozenset({Doubt.NAME, Doubt.SEX, Doubt.BORN})
# A name, sex or birth date is settled by becoming known. One infant must give up photographs that two share.
_SETTLED_BY_CONFIRMING = frozenset({Doubt.MIXED_DETAILS, Doubt.AFTER_DEATH, Doubt.SAME_VESSELS})


@dataclass(frozen=True)
class ExamEntry:
    """An exam, as its record sees it."""

    fact: Fact[Examined]
    when: datetime  # In the unit's time, without a zone.
    is_clock_believed: bool
    doubts: frozenset[Doubt]
    reading: Fact[Read] | None  # The most pressing of those that were signed for this infant.
    other_readings: tuple[Fact[Read], ...]  # Signed for another infant, or for other photographs of the exam.
    is_rejected: bool  # The PACS has rejected its images, so only what a reader ordered still counts.

    @property
    def id(self) -> str:
        """The exam's id."""
        return self.fact.event.exam_id

    @property
    def day(self) -> date:
        """The believed day, which history, duties, pages and figures all use."""
        return self.when.date()

    @property
    def is_signed(self) -> bool:
        """Whether its reading covers every photograph."""
        return self.reading is not None and self.fact.event.photographs <= self.reading.event.photographs

    @property
    def names_another(self) -> bool:
        """Whether its name, sex or birth date conflicts with the record."""
        return bool(self.doubts & _OF_IDENTITY)

    @property
    def may_be_twins(self) -> bool:
        """Whether it has another name or sex, as the exam of a twin has when both are imaged under one ID."""
        return bool(self.doubts & {Doubt.NAME, Doubt.SEX})

    @property
    def taken_by(self) -> datetime:
        """When its photographs existed, by the camera's clock or by their arrival, whichever is earlier."""
        arrived = self.fact.event.arrived
        return min(self.when.replace(tzinfo=arrived.tzinfo), arrived)


def believed_time(exam: Examined, born: date | None) -> datetime:
    """The camera's time if that is possible, and otherwise the time of the exam's arrival."""
    arrived = exam.arrived.replace(tzinfo=None)
    if exam.taken is None or exam.taken.date() > arrived.date():
        return arrived
    if born and exam.taken.date() < born <= arrived.date():
        return arrived
    if exam.is_recent and arrived - exam.taken > _OLDEST_LIVE_EXAM:
        return arrived
    return exam.taken


def exams_in(record_id: str, facts: Facts, death: Fact[Closed] | None) -> list[ExamEntry]:
    """The exams that count, oldest first."""
    exams, rejected = _latest_facts(facts)
    given, _, _ = choose_details(record_id, facts, [])
    exams.sort(key=lambda exam: _order(exam.event, exam.event.details.born or given.born))
    standing = [exam for exam in exams if exam.event.exam_id not in rejected]
    conflicts = conflicts_with_record(facts, standing)
    agreeing = [exam for exam in standing if not conflicts[exam.event.exam_id]]
    details, _, _ = choose_details(record_id, facts, agreeing)

    infant_ids = {record_id, *(fact.infant_id for fact in facts.all)}
    readings: dict[str, dict[int, Fact[Read]]] = {}
    for fact in facts.of(Read):  # A reassigned exam's readings stand under both infants, who may since be merged.
        readings.setdefault(fact.event.exam_id, {})[fact.event.reading_id] = fact

    entries = []
    for exam in exams:
        exam_id = exam.event.exam_id
        doubts = conflicts.get(exam_id, set()) | exam.event.doubts
        born = exam.event.details.born if Doubt.BORN in doubts else details.born
        when = believed_time(exam.event, born)
        if death and has_followed(death, when.date(), exam.event.arrived):
            doubts.add(Doubt.AFTER_DEATH)
        for confirmation in facts.of(Confirmed):
            if confirmation.event.exam_id == exam_id:
                doubts -= confirmation.event.doubts & _SETTLED_BY_CONFIRMING
        reading, others = _standing_readings(exam.event, readings.get(exam_id, {}).values(), infant_ids)
        is_believed = when == exam.event.taken
        entries.append(ExamEntry(exam, when, is_believed, frozenset(doubts), reading, others, exam_id in rejected))
    return _in_order(entries)


def has_followed(fact: Fact[Closed], day: date, entered_at: datetime) -> bool:
    """Whether something happened after a closure. On the closure's own day, the order of entry decides."""
    return day > fact.day or (day == fact.day and entered_at > fact.entered_at)


def _latest_facts(facts: Facts) -> tuple[list[Fact[Examined]], set[str]]:
    """The latest fact of each exam that is still here, and the ids of those among them that the PACS has rejected."""
    latest = {fact.event.exam_id: fact for fact in facts.of(Examined)}
    removals = {fact.event.exam_id: fact for fact in facts.of(ExamRemoved)}
    rejected = set()
    for exam_id, removal in removals.items():
        if exam_id not in latest or removal.number < latest[exam_id].number:
            continue
        if removal.event.how is Removal.REJECTED:
            rejected.add(exam_id)
        else:
            del latest[exam_id]
    return list(latest.values()), rejected


def _order(exam: Examined, born: date | None) -> tuple[datetime, str, str]:
    return believed_time(exam, born), exam.details.name or "", exam.exam_id


def _in_order(entries: Sequence[ExamEntry]) -> list[ExamEntry]:
    """Oldest first. A camera's time cannot be compared with an arrival's, so a day that has both goes by arrival."""
    unsure_days = {entry.day for entry in entries if not entry.is_clock_believed}
    ordered = []
    for entry in entries:
        arrived = entry.fact.event.arrived.replace(tzinfo=None)
        if entry.day in unsure_days:
            end_of_day = datetime.combine(entry.day, datetime.max.time())
            ordered.append(replace(entry, when=min(arrived, end_of_day)))
        else:
            ordered.append(entry)
    return sorted(ordered, key=lambda entry: (entry.when, entry.fact.event.arrived, entry.id))


def _standing_readings(
    exam: Examined, readings: Collection[Fact[Read]], infant_ids: Collection[str]
) -> tuple[Fact[Read] | None, tuple[Fact[Read], ...]]:
    """An exam's own reading, and any others that stand.

    A reading stands while some photograph that it read is here and has not been read again. One that was signed for
    another infant never replaces one that was signed for this infant.
    """
    here = _numbers(exam.photographs)
    own: list[Fact[Read]] = []
    others: list[Fact[Read]] = []
    for reading in sorted(readings, key=lambda fact: fact.event.reading_id, reverse=True):
        is_own = reading.event.signed_for in infant_ids
        not_read_again = _numbers(reading.event.photographs) & here
        for later in own if is_own else [*own, *others]:
            not_read_again -= _numbers(later.event.photographs)
        if not_read_again:
            (own if is_own else others).append(reading)
    if not own:
        return None, tuple(others)
    chosen = max(own, key=lambda fact: rank(fact.event.plan.priority))
    own.remove(chosen)
    return chosen, (*own, *others)


def _numbers(photographs: Collection[str]) -> set[str]:
    """Without their sides: a photograph whose side is corrected must be read again, but is still the same."""
    return {photograph.partition(":")[0] for photograph in photographs}
