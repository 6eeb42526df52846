"""A record's exams: when each is believed to have been, whether it is in doubt, and which readings stand for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import NamedTuple

from rop_clinical.grades import Priority
from rop_clinical.record.details import choose_details, conflicts_with_record
from rop_clinical.record.facts import Closed, Confirmed, Doubt, Examined, ExamRemoved, Fact, Facts, Read, Removal

_OLDEST_LIVE_EXAM = timedelta(days=2 * 365)
_OF_IDENTITY = frozenset({Doubt.NAME, Doubt.SEX, Doubt.BORN})
# Confirming an exam removes these doubts directly. It removes one of identity too, because the record then accepts
# that name, sex or birth date. Photographs that two infants share stay in doubt until one of them gives them up.
_SETTLED_BY_CONFIRMING = frozenset({Doubt.MIXED_DETAILS, Doubt.AFTER_DEATH, Doubt.SAME_VESSELS})


@dataclass(frozen=True)
class ExamEntry:
    """An exam by photographs, with its believed time, its doubts and the readings that stand for it."""

    fact: Fact[Examined]
    when: datetime  # In the unit's time, without a zone.
    is_clock_believed: bool
    doubts: frozenset[Doubt]
    reading: Fact[Read] | None  # The most pressing of those that were signed for this infant.
    opinions: tuple[Fact[Read], ...]  # Other readers' readings of the same photographs, which stand beside it.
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
    def readings(self) -> tuple[Fact[Read], ...]:
        """Its reading, and the opinions beside it."""
        return (self.reading, *self.opinions) if self.reading else ()

    @property
    def is_signed(self) -> bool:
        """Whether one of its readings covers every photograph."""
        return any(self.fact.event.photographs <= reading.event.photographs for reading in self.readings)

    @property
    def readers_disagree(self) -> bool:
        """Whether its readings differ on the priority, the decision or the eyes to treat."""
        plans = [reading.event.plan for reading in self.readings]
        return not all(plan.agrees_with(plans[0]) for plan in plans)

    @property
    def needs_second_look(self) -> bool:
        """Whether the model says urgent, and every reader signed it as less without seeing the model's result."""
        report = self.fact.event.report
        if report is None or not report.by_model.is_urgent or not self.is_signed:
            return False
        readings = [reading.event for reading in self.readings]
        return not any(read.saw_model or read.plan.priority is Priority.URGENT for read in readings)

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
        """The latest time at which it can have been taken: its believed time, or its arrival if that is earlier."""
        arrived = self.fact.event.arrived
        return min(self.when.replace(tzinfo=arrived.tzinfo), arrived)


def believed_time(exam: Examined, born: date | None) -> datetime:
    """Return the camera's time if that is possible, and otherwise the time of the exam's arrival."""
    arrived = exam.arrived.replace(tzinfo=None)
    if exam.taken is None:
        return arrived
    is_in_future = exam.taken.date() > arrived.date()
    is_before_birth = born is not None and exam.taken.date() < born <= arrived.date()
    is_too_old = exam.is_recent and arrived - exam.taken > _OLDEST_LIVE_EXAM
    if is_in_future or is_before_birth or is_too_old:
        return arrived
    return exam.taken


def exams_in(record_id: str, facts: Facts, death: Fact[Closed] | None) -> list[ExamEntry]:
    """Return the record's exams by photographs, oldest first. Those that were withdrawn or moved are left out."""
    exams, rejected = _latest_facts(facts)

    # An exam's time depends on the birth date, which may come from the oldest exam. So the exams are first put in a
    # rough order, by the birth date that each states or that another source has given.
    given = choose_details(record_id, facts, []).details
    exams.sort(key=lambda exam: _rough_order(exam.event, given.born))
    standing = [exam for exam in exams if exam.event.exam_id not in rejected]
    conflicts = conflicts_with_record(facts, standing)
    agreeing = [exam for exam in standing if not conflicts[exam.event.exam_id]]
    details = choose_details(record_id, facts, agreeing).details

    infant_ids = {record_id, *(fact.infant_id for fact in facts.all)}
    readings = _readings_by_exam(facts)
    entries = []
    for exam in exams:
        exam_id = exam.event.exam_id
        doubts = conflicts.get(exam_id, set()) | exam.event.doubts
        born = exam.event.details.born if Doubt.BORN in doubts else details.born
        when = believed_time(exam.event, born)
        if death and is_after_closure(death, when.date(), exam.event.arrived):
            doubts.add(Doubt.AFTER_DEATH)
        doubts -= _confirmed_doubts(facts, exam_id)
        signed = _sort_readings(exam.event, readings.get(exam_id, []), infant_ids)
        entry = ExamEntry(
            fact=exam,
            when=when,
            is_clock_believed=when == exam.event.taken,
            doubts=frozenset(doubts),
            reading=signed.most_pressing,
            opinions=signed.opinions,
            other_readings=signed.others,
            is_rejected=exam_id in rejected,
        )
        entries.append(entry)
    return _in_order(entries)


def is_after_closure(closure: Fact[Closed], day: date, entered_at: datetime) -> bool:
    """Whether something happened after a closure. On the closure's own day, the order of entry decides."""
    return (day, entered_at) > (closure.day, closure.entered_at)


def _latest_facts(facts: Facts) -> tuple[list[Fact[Examined]], set[str]]:
    """Return the latest fact of each exam that is still here, and the ids of those that the PACS has rejected."""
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


def _rough_order(exam: Examined, born_by_other_sources: date | None) -> tuple[datetime, str, str]:
    born = exam.details.born or born_by_other_sources
    return believed_time(exam, born), exam.details.name or "", exam.exam_id


def _confirmed_doubts(facts: Facts, exam_id: str) -> set[Doubt]:
    """Return the doubts that a person has removed by confirming that the exam is this infant's."""
    doubts: set[Doubt] = set()
    for confirmation in facts.of(Confirmed):
        if confirmation.event.exam_id == exam_id:
            doubts |= confirmation.event.doubts
    return doubts & _SETTLED_BY_CONFIRMING


def _in_order(entries: Sequence[ExamEntry]) -> list[ExamEntry]:
    """Sort exams, oldest first. If any camera's clock is not believed, that whole day goes by time of arrival."""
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


class _Readings(NamedTuple):
    """The readings that stand for one exam, divided as `ExamEntry` holds them."""

    most_pressing: Fact[Read] | None
    opinions: tuple[Fact[Read], ...]
    others: tuple[Fact[Read], ...]


def _readings_by_exam(facts: Facts) -> dict[str, list[Fact[Read]]]:
    """Return each exam's readings, each once. A reassigned exam's are under two infants, who may since be merged."""
    distinct = {(fact.event.exam_id, fact.event.reading_id): fact for fact in facts.of(Read)}
    by_exam: dict[str, list[Fact[Read]]] = {}
    for fact in distinct.values():
        by_exam.setdefault(fact.event.exam_id, []).append(fact)
    return by_exam


def _sort_readings(exam: Examined, readings: Collection[Fact[Read]], infant_ids: Collection[str]) -> _Readings:
    standing = _standing_readings(exam, readings, infant_ids)
    own = [fact for fact in standing if fact.event.signed_for in infant_ids]
    for_another_infant = [fact for fact in standing if fact.event.signed_for not in infant_ids]
    if not own:
        return _Readings(None, (), tuple(for_another_infant))
    most_pressing = max(own, key=lambda fact: fact.event.plan.urgency)
    own.remove(most_pressing)
    opinions = [fact for fact in own if _share_photographs(fact.event, most_pressing.event)]
    of_other_photographs = [fact for fact in own if fact not in opinions]
    return _Readings(most_pressing, tuple(opinions), (*of_other_photographs, *for_another_infant))


def _standing_readings(
    exam: Examined, readings: Collection[Fact[Read]], infant_ids: Collection[str]
) -> list[Fact[Read]]:
    """Return the readings that stand, latest first.

    A reading stands while some photograph that it read is still in the exam, and no later reading of that photograph
    has replaced it.
    """
    in_exam = _photograph_numbers(exam.photographs)
    latest_first = sorted(readings, key=lambda fact: fact.event.reading_id, reverse=True)
    standing = []
    for position, reading in enumerate(latest_first):
        not_read_again = _photograph_numbers(reading.event.photographs) & in_exam
        for later in latest_first[:position]:
            if _replaces(later.event, reading.event, infant_ids):
                not_read_again -= _photograph_numbers(later.event.photographs)
        if not_read_again:
            standing.append(reading)
    return standing


def _replaces(later: Read, earlier: Read, infant_ids: Collection[str]) -> bool:
    """Whether a later reading takes the place of an earlier one, for the photographs that both have read."""
    # A reading that was signed for this infant replaces one that was signed for another, and never the reverse.
    is_later_own = later.signed_for in infant_ids
    is_earlier_own = earlier.signed_for in infant_ids
    if is_later_own != is_earlier_own:
        return is_later_own
    if not later.is_opinion or later.reader == earlier.reader:
        return True
    # Another reader's opinion replaces only a reading that missed late images and asks for nothing more.
    has_seen_more = not later.photographs <= earlier.photographs
    return has_seen_more and not earlier.plan.asks_for_more_than(later.plan)


def _share_photographs(one: Read, other: Read) -> bool:
    return bool(_photograph_numbers(one.photographs) & _photograph_numbers(other.photographs))


def _photograph_numbers(photographs: Collection[str]) -> set[str]:
    """Return the photographs without their sides, since one whose side is corrected is still the same photograph."""
    return {photograph.partition(":")[0] for photograph in photographs}
