"""One infant's birth data. Whatever is wrong with the roster becomes a flag, and never stops the report."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from reports import Birth, Subject
from rop_worker.errors import UserError
from rop_worker.records.birth.header import birth_in_header
from rop_worker.records.birth.roster import Entry, Row, disagree, read_roster

log = logging.getLogger(__name__)


def find_birth(header: Dataset | None, subject: Subject, roster: Path | None) -> tuple[Birth, list[str]]:
    """The roster's values, with the header's for those that it lacks, and sentences for the report's flags."""
    if header is None:
        return Birth(), []
    birth = birth_in_header(header)
    if roster is None:
        return birth, []
    try:
        listed, faults = _listed(_entries(read_roster(roster), subject), subject)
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


def _entries(rows: Sequence[Row], subject: Subject) -> list[Entry]:
    patient, issuer = subject.id.casefold(), subject.issuer.casefold()
    if not patient:
        return []
    near = [row for row in rows if row.id and _as_number(row.id) == _as_number(patient) and row.issuer in ("", issuer)]
    exact = [row.read() for row in near if row.id == patient]
    if exact:
        return exact
    # Only the birth date can show that this is still the same infant.
    entries = [row.read() for row in near]
    confirmed = [entry for entry in entries if subject.birth_date in entry.born]
    if entries and not confirmed:
        raise UserError(f"roster line {entries[0].line} is not used: its patient ID looks reformatted as a number")
    return confirmed


def _as_number(patient_id: str) -> str:
    """Without what a spreadsheet changes: leading zeros, marks between thousands and a decimal zero."""
    match = re.fullmatch(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]00?)?", patient_id)
    return re.sub(r"\D", "", match[1]).lstrip("0") if match else patient_id


def _listed(entries: Sequence[Entry], subject: Subject) -> tuple[Birth, list[str]]:
    born, exam_date = subject.birth_date, subject.exam_date
    lines = ", ".join(str(entry.line) for entry in entries[:5])
    if born:
        fitting = [entry for entry in entries if not entry.born or born in entry.born]
        if entries and not fitting:
            raise UserError(f"roster line {lines} is not used: its birth date is not that of the images")
        entries = fitting
    if disagree(entries):
        raise UserError(f"roster lines {lines} are not used: they have one patient ID and different values")
    dates = {day for entry in entries for day in entry.born}
    birth = Birth(
        next((entry.gestational_age for entry in entries if entry.gestational_age), None),
        next((entry.weight_grams for entry in entries if entry.weight_grams), None),
        min(dates) if len(dates) == 1 and (exam_date is None or min(dates) <= exam_date) else None,
    )
    faults = [f"roster line {entry.line}: {fault}" for entry in entries[:5] for fault in entry.faults]
    if dates and not born and not birth.born:
        faults.append(f"roster line {lines}: the birth date is ambiguous or after the exam; write it as year-month-day")
    return birth, faults
