"""Takes each unit's roster into the records, so that an infant who is never imaged still falls due."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from sqlalchemy import exists, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, aliased

from rop_clinical.plurals import count
from rop_clinical.record import Admitted, Details, DetailsGiven, Discharged, Guardian, GuardianGiven, Source
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, CountedCase, Exam, Infant, Ledger, StoredFact
from rop_worker.records.birth.dates import OLDEST_LISTED
from rop_worker.records.birth.lookup import birth_in
from rop_worker.records.birth.roster import Roster, read_roster
from rop_worker.records.birth.roster_review import Review, review_roster
from rop_worker.records.birth.roster_rows import RosterRow, as_number, birth_dates, by_infant, disagree
from rop_worker.records.infants import add_infant, infants_near_id, infants_with_id, match_id
from rop_worker.records.patients.details import begin_following
from rop_worker.records.patients.identity import may_be_same_issuer
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Known:
    """An infant whom a roster may list."""

    id: str
    record_id: str
    patient_id: str
    issuer: str
    born: date | None
    is_open: bool
    last_origin: str | None  # Of the roster's lines that were last taken into its record.


@dataclass(frozen=True)
class RosterResult:
    """What came of reading one unit's roster."""

    unit: str
    review: Review = field(default_factory=Review)
    failure: str | None = None  # Why it could not be read.

    @property
    def warning(self) -> str | None:
        """One line for a person or a log, if an infant or its data may have been lost."""
        if self.failure:
            return f"Infants who are only on the roster may be missing: {self.failure}"
        if self.review.faults:
            whose = f"The roster of unit {self.unit}" if self.unit else "The roster"
            faults = count(len(self.review.faults), "fault")
            return f"{whose} has {faults} that may hide an infant or its data: see rop check."
        return None


def enrol_from_rosters(settings: Settings, ledger: Ledger) -> list[RosterResult]:
    """Enrol each rostered infant who has no record, and give each open record what its lines now say.

    There is a result for every unit. A roster that cannot be read does not stop the others.
    """
    results = []
    for unit in settings.unit_names:
        try:
            results.append(RosterResult(unit, _take_roster(settings, ledger, unit)))
        except UserError as error:
            failure = f"unit {unit}: {error}" if unit else str(error)
            results.append(RosterResult(unit, failure=failure))
        except SQLAlchemyError:
            raise
        except Exception as error:  # noqa: BLE001 - a damaged workbook can raise nearly anything
            whose = f"the roster of unit {unit}" if unit else "the roster"
            results.append(RosterResult(unit, failure=f"{whose} could not be taken in ({describe(error)})"))
    return results


def review_with_records(session: Session, unit: str, roster: Roster, today: date) -> Review:
    """Return what became of each row, given the infants who have a record."""
    keys = _match_ids(roster)
    keys.update(match_id(row.id) for row in roster.hidden_rows)
    for stray in roster.strays:
        keys.update(map(match_id, stray.ids))
    known = _known_infants(session, unit, keys)
    unmatched = []
    for rows in by_infant(roster.rows).values():
        near = _near(rows[0], known)
        if near and _listed_infant(rows, near) is None:
            unmatched += rows
    return review_roster(roster, today, unmatched, _patient_ids(known))


def _take_roster(settings: Settings, ledger: Ledger, unit: str) -> Review:
    path = settings.of_unit(unit).roster
    if path is None:
        return Review()
    today = settings.today(unit)
    roster = read_roster(path, today)
    listed = by_infant(roster.rows)
    keys = _match_ids(roster)
    if unit and keys and settings.roster is None:
        _move_into_unit(ledger, unit, keys)
    with ledger.read() as session:
        known = _known_infants(session, unit, keys)
    updated: set[str] = set()
    exact_ids = _patient_ids(known)
    for rows in sorted(listed.values(), key=lambda rows: rows[0].id not in exact_ids):
        near = _near(rows[0], known)
        infant = _listed_infant(rows, near)
        if not near:
            _enrol(settings, ledger, unit, rows, today)
        elif infant and infant.id not in updated:  # Two spellings of its ID must not take turns.
            updated.add(infant.id)
            _update(settings, ledger, unit, rows, infant)
    with ledger.read() as session:
        return review_with_records(session, unit, roster, today)


def _patient_ids(known: Mapping[str, Sequence[_Known]]) -> set[str]:
    """Return the known infants' IDs, case-folded."""
    patient_ids: set[str] = set()
    for infants in known.values():
        patient_ids.update(infant.patient_id.casefold() for infant in infants)
    return patient_ids


def _match_ids(roster: Roster) -> set[str]:
    keys: set[str] = set()
    for row in roster.rows:
        if row.id:
            keys.update(_keys(row))
    return keys


def _keys(row: RosterRow) -> tuple[str, ...]:
    """Return the forms of a row's ID under which it may have a record. The cell's very text comes first."""
    return match_id(row.written_id), match_id(row.id), as_number(row.id)


def _near(row: RosterRow, known: Mapping[str, Sequence[_Known]]) -> list[_Known]:
    """Return the infants whose IDs are like the row's."""
    alike = next((known[key] for key in _keys(row) if key in known), ())
    return [infant for infant in alike if may_be_same_issuer(infant.issuer, row.issuer)]


def _move_into_unit(ledger: Ledger, unit: str, keys: set[str]) -> None:
    """Give a unit the infants of its roster who were enrolled when that roster was in the general settings."""
    never_imaged = ~exists().where(Exam.infant_id == Infant.id)
    stranded = Infant.match_id.in_(keys) & (Infant.unit == "") & never_imaged
    with ledger.write(lock=RECORDS) as session:
        their_cases = CountedCase.record_id.in_(select(Infant.id).where(stranded)) & (CountedCase.unit == "")
        session.execute(update(CountedCase).where(their_cases).values(unit=unit))
        session.execute(update(Infant).where(stranded).values(unit=unit))


def _known_infants(session: Session, unit: str, keys: set[str]) -> dict[str, list[_Known]]:
    """Return a unit's infants who have one of these IDs, by the ID as `match_id` gives it."""
    record = aliased(Infant)
    from_roster = select(StoredFact.origin).where(StoredFact.infant_id == Infant.id, StoredFact.source == Source.ROSTER)
    last_origin = from_roster.order_by(StoredFact.id.desc()).limit(1).scalar_subquery()
    columns = Infant.id, record.id, Infant.patient_id, Infant.issuer, Infant.born, record.closure.is_(None), last_origin
    found = select(Infant.match_id, *columns).join(record, record.id == Infant.record_id)
    known: dict[str, list[_Known]] = {}
    for row in session.execute(found.where(Infant.match_id.in_(keys), Infant.unit == unit)):
        known.setdefault(row.match_id, []).append(_Known(*row[1:]))
    return known


def _enrol(settings: Settings, ledger: Ledger, unit: str, rows: Sequence[RosterRow], today: date) -> None:
    """Enrol the infant of these lines. If they disagree, their earliest birth date is used, so nobody is left out."""
    row = next((row for row in rows if row.can_enrol(today)), None)
    if row is None:
        return
    patient_id = row.patient_id
    issuer = row.cells.get("issuer") or settings.issuer_of(unit)
    given = _given(rows, today)
    if given is None:
        births = _births_in(rows, today)
        given = DetailsGiven(Details(born=min(births, default=None)), births[1:])
    with ledger.write(lock=RECORDS) as session:
        if infants_with_id(session, patient_id, issuer, unit):  # Its issuer may be written as an OID.
            return
        near = infants_near_id(session, patient_id)
        if not any(each.unit == unit and may_be_same_issuer(each.issuer, row.issuer) for each in near):
            infant = add_infant(session, unit, patient_id, issuer)
            begin_following(session, settings, _actor(rows), infant, given)
            writer = RecordWriter(session, settings, infant.id)
            if _enter_cot_and_guardian(writer, infant.id, rows):
                writer.save()


def _listed_infant(rows: Sequence[RosterRow], near: Sequence[_Known]) -> _Known | None:
    """Return the one infant whom these lines are about, or None if that is not certain.

    An ID that a spreadsheet has reformatted names an infant only if the birth date confirms it.
    """
    exact = [infant for infant in near if infant.patient_id.casefold() in (rows[0].id, rows[0].written_id)]
    if len({infant.record_id for infant in exact or near}) != 1:
        return None
    infant = (exact or near)[0]
    if exact or infant.born in rows[0].entry.born:
        return infant
    return None


def _update(settings: Settings, ledger: Ledger, unit: str, rows: Sequence[RosterRow], infant: _Known) -> None:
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


def _enter_cot_and_guardian(writer: RecordWriter, infant_id: str, rows: Sequence[RosterRow]) -> bool:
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


def _given(rows: Sequence[RosterRow], today: date) -> DetailsGiven | None:
    """Return what an infant's lines say, or None if they contradict each other."""
    entries = [row.entry for row in rows]
    if disagree(entries):
        return None
    named = [row for row in rows if not row.overflows]
    births = _births_in(rows, today)
    birth = birth_in(entries)
    details = Details(
        name=next((row.name for row in named if row.name), None),
        sex=next((row.sex for row in named if row.sex), None),
        # Of the readings of an ambiguous date, the earliest brings the first examination soonest.
        born=births[0] if births else None,
        gestation_days=birth.gestational_age.days if birth.gestational_age else None,
        weight_grams=birth.weight_grams,
    )
    return DetailsGiven(details, births[1:])


def _births_in(rows: Sequence[RosterRow], today: date) -> tuple[date, ...]:
    return tuple(day for day in birth_dates(rows, today) if day >= today - OLDEST_LISTED)


def _actor(rows: Sequence[RosterRow]) -> Actor:
    cells = repr([(sorted(row.cells.items()), row.weight_unit, sorted(row.born)) for row in rows])
    return Actor("the roster", source=Source.ROSTER, origin=hashlib.sha256(cells.encode()).hexdigest()[:16])
