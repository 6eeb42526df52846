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

ExamArgument = Annotated[str, typer.Argument(metavar="EXAM", help="An exam's id, or its start, from rop status.")]
PatientArgument = Annotated[str, typer.Argument(metavar="ID", help="A patient ID, or the start of a record's own id.")]
DayOption = Annotated[str | None, typer.Option("--on", metavar="DATE", help="Its day.", show_default="today")]
UnitOption = Annotated[str | None, typer.Option("--unit", metavar="NAME", help="Only this unit's infants.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the audit trail.")]
ByOption = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who, for the audit trail.", show_default="you")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UndoOption = Annotated[bool, typer.Option("--undo", help="Take back one that was entered by mistake.")]
NameOption = Annotated[str, typer.Option("--name", metavar="NAME", help='As "Family, Given".')]
SexOption = Annotated[str, typer.Option("--sex", metavar="SEX", help="F, M or O.")]
BornOption = Annotated[str | None, typer.Option("--born", metavar="DATE", help="The birth date.")]
GestationOption = Annotated[str, typer.Option("--gestation", metavar="AGE", help="At birth, as weeks+days.")]
WeightOption = Annotated[str, typer.Option("--weight", metavar="GRAMS", help="At birth.")]
REVISED = "Each report that this changes will be revised."


@contextmanager
def changing(
    config: Path | None, data_dir: Path | None, by: str | None, reason: str
) -> Iterator[tuple["Session", "Settings", "Actor"]]:
    """Yield a transaction that holds the records' lock, the settings, and who is making the change."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import RECORDS, open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.records.writer import Actor

    settings = load_settings(config, data_dir=data_dir)
    with (
        open_ledger(settings, upgrade=False) as ledger,
        explaining("nothing was changed"),
        ledger.write(lock=RECORDS) as session,
    ):
        yield session, settings, Actor(printable(by or getpass.getuser()), printable(reason))


def known_unit(settings: "Settings", unit: str | None) -> str | None:
    """The unit as given. Raises UserError if the settings lack it."""
    if unit:
        settings.check_unit(unit)
    return unit


def typed_date(typed: str | None, option: str) -> date | None:
    """The ISO date given to an option, if any. Raises UserError."""
    try:
        return None if typed is None else date.fromisoformat(typed.strip())
    except ValueError:
        raise UserError(f"{option} needs a date with the year first, as in 2027-01-12") from None


def details_from_options(name: str, sex: str, born: str | None, gestation: str, weight: str) -> "Details":
    """The details that these options give. Raises UserError."""
    from rop_worker.records.patients.details import typed_details

    family, _, given = printable(name).replace("^", ",", 1).partition(",")
    return typed_details(family, given, sex, typed_date(born, "--born"), gestation, weight)


def standing_of(record: "Record") -> str:
    """What the infant is now owed, or why nothing is, in a sentence."""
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


def in_words(duties: Iterable["Owed"]) -> str:
    """Such as "treatment of the right eye by 2027-01-12; next exam by 2027-01-14"."""
    return "; ".join(f"{owed.text} by {owed.by}" for owed in duties)


def cached_in_words(duties: Iterable[Mapping[str, Any]]) -> str:
    """The same, for duties as JSON gives them."""
    from rop_worker.ledger.facts import owed_in

    return in_words(owed_in(duties))


def spoken(name: str) -> str:
    """`Family^Given` as "Family, Given"."""
    return ", ".join(filter(None, name.partition("=")[0].split("^")))
