"""Chooses and orders the lines of the timeline on an infant's page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy.orm import Session

from rop_clinical.record import (
    Admitted,
    Closed,
    DetailsGiven,
    Discharged,
    Examined,
    ExaminedAtBedside,
    Fact,
    Merged,
    Read,
    ReportedAlive,
    Source,
    TakenBack,
)
from rop_worker.web.access import Caller
from rop_worker.web.care.fact_words import FactWords, stated_details
from rop_worker.web.care.timeline import Timeline, TimelineExam

# A feed's later statement replaces its earlier one on the same topic. These events share a topic with their opposites.
_TOPICS: Mapping[type, type] = {Discharged: Admitted, ReportedAlive: Closed}


@dataclass(frozen=True)
class TimelineEntry:
    """One fact on the timeline."""

    day: date
    fact: Fact[Any]
    words: str
    stands: bool = True  # False once the fact is taken back.
    visit: TimelineExam | None = None  # For the line of an exam that is still this infant's.


def lines_of(session: Session, caller: Caller, timeline: Timeline) -> list[TimelineEntry]:
    """List every fact that the caller may see, the latest first. What a source only repeats is shown once."""
    facts = timeline.record.facts
    words = FactWords(session, caller, timeline)
    visits = {visit.exam.id: visit for visit in timeline.visits}
    visible = {infant.id for infant in timeline.infants}
    lines = []
    shown = [fact for fact in facts.all if fact.infant_id in visible]
    for fact in _without_repeats(_without_merges_of_transfers(shown)):
        event = fact.event
        if isinstance(event, Examined) and event.exam_id in visits and words.is_first(fact):
            visit = visits[event.exam_id]
            lines.append(TimelineEntry(visit.exam.day, fact, words.of(fact), visit=visit))
        elif isinstance(event, ExaminedAtBedside) and event.exam_id in visits and facts.stands(fact):
            lines.append(TimelineEntry(fact.day, fact, words.of(fact), visit=visits[event.exam_id]))
        elif isinstance(event, Examined) and words.is_first(fact):  # The exam has left the record, or is not shown.
            lines.append(TimelineEntry(words.day_of(event.exam_id), fact, words.of(fact)))
        elif isinstance(event, Examined):  # The exam was given back.
            lines.append(TimelineEntry(words.entered_on(fact), fact, words.of(fact)))
        else:
            lines.append(TimelineEntry(fact.day, fact, words.of(fact), stands=facts.stands(fact)))
    return sorted(lines, key=lambda line: (line.day, line.fact.number), reverse=True)


def _without_merges_of_transfers(facts: Sequence[Fact[Any]]) -> Iterator[Fact[Any]]:
    """Leave out the merge that a transfer makes, since the transfer's own line says all of it."""
    merges = {fact.number for fact in facts if isinstance(fact.event, Merged) and fact.event.is_for_transfer}
    for fact in facts:
        is_undoing = isinstance(fact.event, TakenBack) and fact.event.number in merges
        if fact.number not in merges and not is_undoing:
            yield fact


def _without_repeats(facts: Iterator[Fact[Any]]) -> Iterator[Fact[Any]]:
    """Leave out a feed's or a roster's unchanged statement, and the service's later facts on an exam or a reading."""
    last_said: dict[tuple[object, ...], object] = {}
    exams = set()
    readings = set()
    for fact in facts:
        event = fact.event
        if isinstance(event, Examined):
            is_new = event.exam_id not in exams or fact.source is Source.PERSON
            exams.add(event.exam_id)
        elif isinstance(event, Read):
            is_new = event.reading_id not in readings
            readings.add(event.reading_id)
        elif fact.source in (Source.FEED, Source.ROSTER):
            topic = fact.infant_id, fact.source, _TOPICS.get(type(event), type(event))
            is_new = last_said.get(topic, ReportedAlive()) != event
            last_said[topic] = event
        else:
            is_new = True
        says_nothing = isinstance(event, DetailsGiven) and not stated_details(event)
        if is_new and not says_nothing:
            yield fact
