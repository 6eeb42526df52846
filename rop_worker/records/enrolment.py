"""Takes each unit's roster into the records, so that an infant who is never imaged still falls due."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session, aliased

from rop_clinical.record import Admitted, Details, DetailsGiven, Discharged, Guardian, GuardianGiven, Source
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError, describe
from rop_worker.ledger import RECORDS, CountedCase, Exam, Infant, Ledger, StoredFact
from rop_worker.records.birth.roster import Row, disagree, read_roster
from rop_worker.records.details import begin_following
from rop_worker.records.identity import is_same_id
from rop_worker.records.infants import add_infant, infants_near_id, match_id
from rop_worker.records.writer import Actor, RecordWriter

log = logging.getLogger(__name__)

_OLDEST = timedelta(days=365)  # A roster may go back years.


@dataclass(frozen=True)
class _Known:
    """An infant whom a roster may list."""

    id: str
    patient_id: str
    issuer: str
    born: date | None
    is_open: bool
    last_origin: str | None  # Of the roster's lines that were last taken into its record.


def enrol_from_rosters(settings: Settings, ledger: Ledger) -> None:
    """Enrol each rostered infant who has no record, and give each open record what its lines now say.

    Raises UserError if a roster cannot be read.
    """
    for unit in ("", *settings.units):
        roster = settings.of_unit(unit).roster
        listed: dict[tuple[str, str], list[Row]] = {}
        for row in read_roster(roster) if roster else ():
            if row.id:
                listed.setdefault((row.id, row.issuer), []).append(row)
        if not listed:
            continue
        keys = {match_id(patient_id) for patient_id, _ in listed}
        if unit and settings.roster is None:
            _move_into_unit(ledger, unit, keys)
        with ledger.read() as session:
            known = _known_infants(session, unit, keys)
        updated: set[str] = set()
        exact_ids = {infant.patient_id.casefold() for near in known.values() for infant in near}
        for patient_id, issuer in sorted(listed, key=lambda key: key[0] not in exact_ids):
            rows = listed[patient_id, issuer]
            near = [each for each in known.get(match_id(patient_id), ()) if _may_be_same_issuer(each.issuer, issuer)]
            infant = _listed_infant(rows, near)
            if not near:
                _enrol(settings, ledger, unit, rows)
            elif infant and infant.id not in updated:  # Two spellings of its ID must not take turns.
                updated.add(infant.id)
                _update(settings, ledger, unit, rows, infant)


def _move_into_unit(ledger: Ledger, unit: str, keys: set[str]) -> None:
    """The roster has moved from the general settings into a unit, and its infants go with it."""
    never_imaged = ~exists().where(Exam.infant_id == Infant.id)
    stranded = Infant.match_id.in_(keys) & (Infant.unit == "") & never_imaged
    with ledger.write(lock=RECORDS) as session:
        their_cases = CountedCase.record_id.in_(select(Infant.id).where(stranded)) & (CountedCase.unit == "")
        session.execute(update(CountedCase).where(their_cases).values(unit=unit))
        session.execute(update(Infant).where(stranded).values(unit=unit))


def _known_infants(session: Session, unit: str, keys: set[str]) -> dict[str, list[_Known]]:
    """By the ID as `match_id` gives it."""
    record = aliased(Infant)
    from_roster = select(StoredFact.origin).where(StoredFact.infant_id == Infant.id, StoredFact.source == Source.ROSTER)
    last_origin = from_roster.order_by(StoredFact.id.desc()).limit(1).scalar_subquery()
    columns = Infant.id, Infant.patient_id, Infant.issuer, Infant.born, record.closure.is_(None), last_origin
    found = select(Infant.match_id, *columns).join(record, record.id == Infant.record_id)
    known: dict[str, list[_Known]] = {}
    for row in session.execute(found.where(Infant.match_id.in_(keys), Infant.unit == unit)):
        known.setdefault(row.match_id, []).append(_Known(*row[1:]))
    return known


def _enrol(settings: Settings, ledger: Ledger, unit: str, rows: Sequence[Row]) -> None:
    """Lines that disagree still enrol the infant, by the first that can be used, so that nobody is left out."""
    row = next(_usable(rows, settings.today(unit)), None)
    if row is None:
        return
    patient_id = row.cells["id"]
    issuer = row.cells.get("issuer") or settings.issuer_of(unit)
    given = _given(rows, settings.today(unit))
    if given is None:
        born = min(_possible_births(row, settings.today(unit)), default=None)
        given = DetailsGiven(Details(born=born), _births_in(rows, settings.today(unit)))
    with ledger.write(lock=RECORDS) as session:
        near = infants_near_id(session, patient_id)
        if not any(each.unit == unit and _may_be_same_issuer(each.issuer, row.issuer) for each in near):
            infant = add_infant(session, unit, patient_id, issuer)
            begin_following(session, settings, _actor(rows), infant, given)
            writer = RecordWriter(session, settings, infant.id)
            if _enter_cot_and_guardian(writer, infant.id, rows):
                writer.save()


def _listed_infant(rows: Sequence[Row], near: Sequence[_Known]) -> _Known | None:
    """An ID that a spreadsheet has reformatted names an infant only if the birth date confirms it."""
    exact = [infant for infant in near if infant.patient_id.casefold() == rows[0].id]
    if len(exact or near) != 1:
        return None
    infant = (exact or near)[0]
    return infant if exact or infant.born in rows[0].read().born else None


def _update(settings: Settings, ledger: Ledger, unit: str, rows: Sequence[Row], infant: _Known) -> None:
    actor = _actor(rows)
    if not infant.is_open or infant.last_origin == actor.origin:
        return
    given = _given(rows, settings.today(unit))
    if given is None:
        return
    try:
        with ledger.write(lock=RECORDS) as session:
            writer = RecordWriter(session, settings, infant.id)
            writer.enter(actor, infant.id, given)
            _enter_cot_and_guardian(writer, infant.id, rows)
            writer.save()
    except (UserError, ValueError, KeyError) as error:  # It is erased or damaged, which must not stop the others.
        log.warning("record %s could not take its line of the roster (%s)", infant.id, describe(error))


def _enter_cot_and_guardian(writer: RecordWriter, infant_id: str, rows: Sequence[Row]) -> bool:
    """Enter what the roster has not said before, and return whether there was any.

    A cot that stands unchanged in the roster must not undo a move that a person has entered since.
    """
    whole_rows = [row for row in rows if not row.overflows]
    moves = [row.move for row in whole_rows if row.move]
    guardians = [GuardianGiven(row.guardian) for row in whole_rows if row.guardian != Guardian()]
    facts = writer.record.facts.all
    said = [fact.event for fact in facts if fact.source is Source.ROSTER and fact.infant_id == infant_id]
    last_move = [event for event in said if isinstance(event, Admitted | Discharged)][-1:]
    last_guardian = [event for event in said if isinstance(event, GuardianGiven)][-1:]
    news = [event for event in (*moves[-1:], *guardians[-1:]) if event not in (*last_move, *last_guardian)]
    for event in news:
        writer.enter(_actor(rows), infant_id, event)
    return bool(news)


def _given(rows: Sequence[Row], today: date) -> DetailsGiven | None:
    """What an infant's lines say. None if they contradict each other."""
    entries = [row.read() for row in rows]
    if disagree(entries):
        return None
    named = [row for row in rows if not row.overflows]
    births = _births_in(rows, today)
    details = Details(
        name=next((row.name for row in named if row.name), None),
        sex=next((row.sex for row in named if row.sex), None),
        # Of the readings of an ambiguous date, the earliest brings the first examination soonest.
        born=births[0] if births else None,
        gestation_days=next((entry.gestational_age.days for entry in entries if entry.gestational_age), None),
        weight_grams=next((entry.weight_grams for entry in entries if entry.weight_grams), None),
    )
    return DetailsGiven(details, births[1:])


def _usable(rows: Sequence[Row], today: date) -> Iterator[Row]:
    """The lines of an infant under a year old, or with birth data and no birth date."""
    for row in rows:
        entry = row.read()
        if _possible_births(row, today) or (not entry.born and (entry.gestational_age or entry.weight_grams)):
            yield row


def _births_in(rows: Sequence[Row], today: date) -> tuple[date, ...]:
    return tuple(sorted({day for row in rows for day in _possible_births(row, today)}))


def _possible_births(row: Row, today: date) -> list[date]:
    return [day for day in row.read().born if today - _OLDEST <= day <= today]


def _may_be_same_issuer(one: str, other: str) -> bool:
    return is_same_id(("", one.casefold()), ("", other.casefold()))


def _actor(rows: Sequence[Row]) -> Actor:
    cells = repr([(sorted(row.cells.items()), row.weight_unit) for row in rows])
    return Actor("the roster", source=Source.ROSTER, origin=hashlib.sha256(cells.encode()).hexdigest()[:16])
