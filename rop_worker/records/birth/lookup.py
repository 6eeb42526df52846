"""One infant's birth data. Whatever is wrong with the roster becomes a flag, and never stops the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from reports import Birth, Subject
from rop_worker.records.birth.header import birth_in_header
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.birth.roster_rows import Entry, RosterRow, as_number, disagree
from rop_worker.text.errors import UserError

log = logging.getLogger(__name__)


def find_birth(header: Dataset | None, subject: Subject, roster: Path | None) -> tuple[Birth, list[str]]:
    """The roster's values, with the header's for those that it lacks, and sentences for the report's flags."""
    if header is None:
        return Birth(), []
    birth = birth_in_header(header)
    if roster is None:
        return birth, []
    try:
        listed, faults = _listed(_entries(read_roster(roster).rows, subject), subject)
    except UserError as error:
        listed, faults = Birth(), [str(error)]
    pairs = {
        "gestational age": (birth.gestational_age, listed.gestational_age),
        "birth weight": (birth.weight_grams, listed.weight_grams),
    }
    faults += [
        f"the roster and the images differ on the {name}, and that of the images is not used"
        for name, values in pairs.items()
        if len(set(values) - {None}) > 1
    ]
    for fault in faults:
        log.warning("birth data: %s", fault)
    birth = replace(
        listed,
        gestational_age=listed.gestational_age or birth.gestational_age,
        weight_grams=listed.weight_grams or birth.weight_grams,
    )
    return birth, [f"Birth data: {fault}." for fault in faults]


def _entries(rows: Sequence[RosterRow], subject: Subject) -> list[Entry]:
    patient, issuer = subject.id.casefold(), subject.issuer.casefold()
    if not patient:
        return []
    of_issuer = [row for row in rows if row.id and row.issuer in ("", issuer)]
    exact = [row.entry for row in of_issuer if patient in (row.id, row.written_id)]
    if exact:
        return exact
    # Only the birth date can show that this is still the same infant.
    entries = [row.entry for row in of_issuer if as_number(row.id) == as_number(patient)]
    confirmed = [entry for entry in entries if subject.birth_date in entry.born]
    if entries and not confirmed:
        raise UserError(f"roster {entries[0].place} is not used: its patient ID looks reformatted as a number")
    return confirmed


def _listed(entries: Sequence[Entry], subject: Subject) -> tuple[Birth, list[str]]:
    born, exam_date = subject.birth_date, subject.exam_date
    lines = ", ".join(entry.place for entry in entries[:5])
    if born:
        fitting = [entry for entry in entries if not entry.born or born in entry.born]
        if entries and not fitting:
            raise UserError(f"roster {lines} is not used: its birth date is not that of the images")
        entries = fitting
    if disagree(entries):
        raise UserError(f"roster {lines} are not used: they have one patient ID and different values")
    readings = [entry.born for entry in entries if entry.born]
    dates = frozenset.intersection(*readings) if readings else frozenset()
    possible = [day for day in dates if exam_date is None or day <= exam_date]
    birth = Birth(
        next((entry.gestational_age for entry in entries if entry.gestational_age), None),
        next((entry.weight_grams for entry in entries if entry.weight_grams), None),
        possible[0] if len(possible) == 1 else None,
    )
    faults = [f"roster {entry.place}: {fault}" for entry in entries[:5] for fault in entry.faults]
    if dates and not born and not birth.born:
        faults.append(f"roster {lines}: the birth date is ambiguous or after the exam; write it as year-month-day")
    return birth, faults
