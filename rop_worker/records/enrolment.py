"""Enrolling the infants on each unit's roster, so that one who is never imaged still falls due."""

from datetime import timedelta

from sqlalchemy import exists, select, update

from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Infant, Ledger
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.follow_up import enrol
from rop_worker.records.identity import is_same_id
from rop_worker.records.infants import Actor, BirthData, match_id

_OLDEST = timedelta(days=365)  # A roster may go back years.


def enrol_from_rosters(settings: Settings, ledger: Ledger) -> None:
    """Enrol each rostered infant who has no record. Raises UserError if a roster cannot be read."""
    for unit in ("", *settings.units):
        roster = settings.of_unit(unit).roster
        rows = [row for row in read_roster(roster) if row.id] if roster else []
        if not rows:
            continue
        if unit and settings.roster is None:  # The roster has moved into the unit, and its infants go with it.
            listed = Infant.match_id.in_({match_id(row.id) for row in rows})
            never_imaged = ~exists().where(Exam.infant_id == Infant.id)
            with ledger.write() as session:
                session.execute(update(Infant).where(listed, Infant.unit == "", never_imaged).values(unit=unit))
        with ledger.read() as session:
            known: dict[str, set[str]] = {}
            near = select(Infant.match_id, Infant.issuer).where(Infant.match_id.in_({match_id(row.id) for row in rows}))
            for key, issuer in session.execute(near.where(Infant.unit == unit)):
                known.setdefault(key, set()).add(issuer.casefold())
        today = settings.today(unit)
        for row in rows:
            if any(is_same_id(("", issuer), ("", row.issuer)) for issuer in known.get(match_id(row.id), ())):
                continue
            entry = row.read()
            # Of the readings of an ambiguous date, the earliest brings the first examination soonest.
            possible = sorted(day for day in entry.born if today - _OLDEST <= day <= today)
            if possible or (not entry.born and (entry.gestational_age or entry.weight_grams)):
                birth = BirthData(possible[0] if possible else None, entry.gestational_age, entry.weight_grams)
                patient_id, issuer = row.cells["id"], row.cells.get("issuer", "")
                with ledger.write(lock=f"patient {patient_id}") as session:
                    enrol(session, settings, Actor("the roster"), unit, patient_id, issuer, birth, row.name)
