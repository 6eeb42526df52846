"""One infant's birth data. Whatever is wrong with the roster becomes a flag, and never stops the report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from reports import Birth, Subject
from rop_worker.records.birth.header import birth_in_header
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.birth.roster_rows import RosterEntry, RosterRow, as_number, disagree
from rop_worker.text.errors import UserError

log = logging.getLogger(__name__)


def find_birth(header: Dataset | None, subject: Subject, roster: Path | None) -> tuple[Birth, list[str]]:
    """Return the roster's values, with the header's for those that it lacks, and sentences for the report's flags."""
    if header is None:
        return Birth(), []
    birth = birth_in_header(header)
    if roster is None:
        return birth, []
    try:
        listed, faults = _listed(_entries(read_roster(roster).rows, subject), subject)
    except UserError as error:
        listed = Birth()
        faults = [str(error)]
    pairs = {
        "gestational age": (birth.gestational_age, listed.gestational_age),
        "birth weight": (birth.weight_grams, listed.weight_grams),
    }
    for name, values in pairs.items():
        if len(set(values) - {None}) > 1:
            faults.append(f"the roster and the images differ on the {name}, and that of the images is not used")
    for fault in faults:
        log.warning("birth data: %s", fault)
    return first_known(listed, birth), [f"Birth data: {fault}." for fault in faults]


def first_known(*births: Birth) -> Birth:
    """Take each item of birth data from the first of these that has it. Give the most trusted source first."""
    return Birth(
        gestational_age=next((birth.gestational_age for birth in births if birth.gestational_age), None),
        weight_grams=next((birth.weight_grams for birth in births if birth.weight_grams), None),
        born=next((birth.born for birth in births if birth.born), None),
    )


def birth_in(entries: Sequence[RosterEntry]) -> Birth:
    """Return the gestational age and the birth weight that one infant's lines of a roster give."""
    return first_known(*(Birth(entry.gestational_age, entry.weight_grams) for entry in entries))


def _entries(rows: Sequence[RosterRow], subject: Subject) -> list[RosterEntry]:
    """Return the entries of the roster's lines for a patient. Raises UserError."""
    patient = subject.id.casefold()
    issuer = subject.issuer.casefold()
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


def _listed(entries: Sequence[RosterEntry], subject: Subject) -> tuple[Birth, list[str]]:
    """Return the birth data that a patient's entries give, and their faults. Raises UserError if they are unusable."""
    born = subject.birth_date
    exam_date = subject.exam_date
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
    birth = birth_in(entries)
    if len(possible) == 1:
        birth = replace(birth, born=possible[0])
    faults = []
    for entry in entries[:5]:
        faults += [f"roster {entry.place}: {fault}" for fault in entry.faults]
    if dates and not born and not birth.born:
        faults.append(f"roster {lines}: the birth date is ambiguous or after the exam; write it as year-month-day")
    return birth, faults
