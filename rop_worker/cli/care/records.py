"""What the commands on records and exams share: their options, their transaction, and the words for a record."""

import getpass
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from rop_clinical.record import Details, Owed, Record
    from rop_worker.config.settings import Settings
    from rop_worker.records.writer import Actor

ExamArgument = Annotated[
    str, typer.Argument(metavar="EXAM", help="An exam's id, or its first characters, as rop status shows it.")
]
PatientArgument = Annotated[
    str, typer.Argument(metavar="ID", help="The infant's patient ID, or the first characters of its record's id.")
]
DayOption = Annotated[
    str | None, typer.Option("--on", metavar="DATE", help="The day it happened, as 2027-01-12.", show_default="today")
]
UnitOption = Annotated[str | None, typer.Option("--unit", metavar="NAME", help="Only this unit's infants.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Your reason, for the audit trail.")]
ByOption = Annotated[
    str | None,
    typer.Option("--by", metavar="NAME", help="Who is doing this, for the audit trail.", show_default="your login"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UndoOption = Annotated[bool, typer.Option("--undo", help="Take back such an entry that was made by mistake.")]
NameOption = Annotated[str, typer.Option("--name", metavar="NAME", help='The infant\'s name, as "Family, Given".')]
SexOption = Annotated[str, typer.Option("--sex", metavar="SEX", help="F, M or O.")]
BornOption = Annotated[str | None, typer.Option("--born", metavar="DATE", help="The birth date, as 2027-01-12.")]
GestationOption = Annotated[
    str, typer.Option("--gestation", metavar="AGE", help="The gestational age at birth, as weeks+days: 27+3.")
]
WeightOption = Annotated[str, typer.Option("--weight", metavar="GRAMS", help="The birth weight.")]
REVISED = "Each report that this changes will be revised."


@contextmanager
def changing(
    config: Path | None, data_dir: Path | None, by: str | None, reason: str
) -> Iterator[tuple["Session", "Settings", "Actor"]]:
    """Yield a transaction that holds the records' lock, the settings, and who is making the change."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import RECORDS, open_ledger
    from rop_worker.ledger.database import explaining

    settings = load_settings(config, data_dir=data_dir)
    with (
        open_ledger(settings, upgrade=False) as ledger,
        explaining("nothing was changed"),
        ledger.write(lock=RECORDS) as session,
    ):
        yield session, settings, actor_named(by, reason)


@contextmanager
def reading(config: Path | None, data_dir: Path | None) -> Iterator[tuple["Session", "Settings"]]:
    """Yield a transaction that only reads, and the settings."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        yield session, settings


def actor_named(by: str | None, reason: str = "") -> "Actor":
    """Return whom the audit trail names: the person given with --by, or else the login that runs the command."""
    from rop_worker.records.writer import Actor

    return Actor(printable(by or getpass.getuser()), printable(reason))


def known_unit(settings: "Settings", unit: str | None) -> str | None:
    """Check the value of --unit, and return it. Raises UserError if the settings have no such unit."""
    if unit:
        settings.check_unit(unit)
    return unit


def chosen_units(settings: "Settings", unit: str | None) -> list[str] | None:
    """Return the units that --unit limits a list to, or None for all of them. Raises UserError."""
    if unit is None:
        return None
    known_unit(settings, unit)
    return [unit]


def typed_date(typed: str | None, option: str) -> date | None:
    """Read the ISO date that was given to an option, if one was. Raises UserError."""
    if typed is None:
        return None
    try:
        return date.fromisoformat(typed.strip())
    except ValueError:
        raise UserError(f"{option} needs a date with the year first, as in 2027-01-12") from None


def details_from_options(name: str, sex: str, born: str | None, gestation: str, weight: str) -> "Details":
    """Read an infant's details from these options. Raises UserError."""
    from rop_worker.records.patients.details import typed_details

    family, _, given = printable(name).replace("^", ",", 1).partition(",")
    return typed_details(family, given, sex, typed_date(born, "--born"), gestation, weight)


def standing_of(record: "Record") -> str:
    """Say what the infant is now owed, or why nothing is."""
    if record.closure and record.owed:
        return f"The record is closed: {record.closure}. {_for_a_twin(record)}"
    if record.closure:
        return f"The record is closed: {record.closure}."
    return f"Owed: {in_words(record.owed)}. {_for_a_twin(record)}".rstrip()


def _for_a_twin(record: "Record") -> str:
    from rop_clinical.record import earliest_of_each

    owed = earliest_of_each(duty for duty in record.duties if duty.may_be_twins and duty.is_pressing)
    if not owed:
        return ""
    return f"An exam that may be a twin's calls for {in_words(owed)}. Settle whose it is: see rop infant doubts."


def done_in_words(done: str, *, undo: bool) -> str:
    """Return what a command prints when it has finished: `done`, or "Taken back." after --undo."""
    return "Taken back." if undo else done


def joined(separator: str, *parts: str | None) -> str:
    """Join the parts that are not empty."""
    return separator.join(part for part in parts if part)


def in_words(duties: Iterable["Owed"]) -> str:
    """Put duties into words, such as "treatment of the right eye by 2027-01-12; next exam by 2027-01-14"."""
    return "; ".join(f"{owed.text} by {owed.by}" for owed in duties)


def json_duties_in_words(duties: Iterable[Mapping[str, Any]]) -> str:
    """Put duties that are in their JSON form into words."""
    from rop_worker.ledger.facts import owed_in

    return in_words(owed_in(duties))


def spoken(name: str) -> str:
    """Turn a DICOM name, such as `Family^Given`, into "Family, Given". Only its first script is used."""
    first_script, _, _ = name.partition("=")
    return joined(", ", *first_script.split("^"))
