"""`rop due`, `rop infant`, `rop withdraw` and `rop reassign`. The service then revises the reports."""

import csv
import getpass
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rop_clinical import Laterality, TreatmentKind
from rop_clinical.plurals import count
from rop_worker.cli.options import Config, DataDir
from rop_worker.errors import UserError
from rop_worker.startup import loading
from rop_worker.terminal import as_text_cell, printable

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from rop_worker.config.settings import Settings
    from rop_worker.records.infants import Actor

infant = typer.Typer(no_args_is_help=True, help="Show or change an infant's record.")

_Id = Annotated[str, typer.Argument(metavar="ID", help="A patient ID, or the start of a record's own id.")]
ExamArgument = Annotated[str, typer.Argument(metavar="EXAM", help="An exam's id, or its start, from rop status.")]
UnitOption = Annotated[str | None, typer.Option("--unit", metavar="NAME", help="Only this unit's infants.")]
ReasonOption = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for the audit trail.")]
ByOption = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who, for the audit trail.", show_default="you")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_DUE_COLUMNS = ("patient_id", "due", "overdue", "days_overdue", "name", "issuer", "unit", "last_exam", "last_priority")


class Eye(StrEnum):
    RIGHT = "right"
    LEFT = "left"
    BOTH = "both"


class Ending(StrEnum):
    COMPLETE = "complete"
    HANDED_OVER = "handed-over"
    DIED = "died"


def due(
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Due by this day.", show_default="today")] = None,
    unit: UnitOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each infant.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a spreadsheet.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List the infants who are due or overdue."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.ledger import open_ledger
        from rop_worker.records.enrolment import enrol_from_rosters
        from rop_worker.records.follow_up import due_by

    settings = load_settings(config, data_dir=data_dir)
    day = typed_date(on, "--on") or settings.today(known_unit(settings, unit) or "")
    with open_ledger(settings, upgrade=False) as ledger:
        try:
            enrol_from_rosters(settings, ledger)
        except UserError as error:
            print(f"Infants who are only on the roster may be missing: {error}", file=sys.stderr)
        with ledger.read() as session:
            rows = due_by(session, day, None if known_unit(settings, unit) is None else [unit or ""])
    if as_json:
        sys.stdout.write("".join(json.dumps(row) + "\n" for row in rows))
    elif as_csv:
        cells = ([as_text_cell(row[column]) for column in _DUE_COLUMNS] for row in rows)
        csv.writer(sys.stdout).writerows([_DUE_COLUMNS, *cells])
    else:
        width = max((len(row["patient_id"]) for row in rows), default=0)
        print("\n".join(_due_line(row, width) for row in rows) or f"Nobody is due by {day}.")


@infant.command()
def show(
    patient: _Id, unit: UnitOption = None, as_json: JsonOption = False, config: Config = None, data_dir: DataDir = None
) -> None:
    """Show an infant's identifiers, birth data, exams, treatments and next date."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.infants import find_infant, summary_of

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        summary = summary_of(session, find_infant(session, patient, unit=unit))
    print(json.dumps(summary) if as_json else "\n".join(map(printable, _summary_lines(summary))))


@infant.command()
def merge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID")],
    new: Annotated[str, typer.Argument(metavar="NEW_ID")],
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Make two records one, under the new ID."""
    from rop_worker.records import follow_up
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        follow_up.merge(session, settings, actor, *(find_infant(session, each, unit=unit) for each in (old, new)))
    print("Merged. Each report that this changes will be revised.")


@infant.command()
def unmerge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID")],
    other: Annotated[str | None, typer.Argument(metavar="[OTHER_ID]")] = None,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Undo a merge, or say that two records which are alike are two infants."""
    from rop_worker.records import follow_up
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        second = find_infant(session, other, unit=unit) if other else None
        follow_up.unmerge(session, settings, actor, find_infant(session, old, unit=unit), second)
    print("They are two records; a merge undone leaves both open. Each report that this changes will be revised.")


@infant.command()
def treated(
    patient: _Id,
    kind: Annotated[TreatmentKind, typer.Option(case_sensitive=False, help="The treatment.")],
    eye: Annotated[Eye, typer.Option(case_sensitive=False, help="The eye that had it.")],
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Its day.", show_default="today")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back one that was entered by mistake.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Record a laser treatment, an injection or an operation."""
    from rop_worker.records.follow_up import record_treatment
    from rop_worker.records.infants import find_infant, record_of

    sides = list(Laterality) if eye is Eye.BOTH else [Laterality[eye.name]]
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        row = find_infant(session, patient, unit=unit)
        day = typed_date(on, "--on") or settings.today(row.unit)
        record_treatment(session, settings, actor, row, kind, sides, day, undo=undo)
        next_date = record_of(session, row.id).due
    print(f"{'Taken back' if undo else 'Recorded'}. Next due: {next_date or 'never'}.")


@infant.command()
def close(
    patient: _Id,
    reason: Annotated[Ending, typer.Option(case_sensitive=False, help="Why screening ends here.")],
    to: Annotated[str, typer.Option(metavar="WHOM", help="Who takes over the care.")] = "",
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """End an infant's screening. A new exam opens it again."""
    from rop_worker.ledger import Closure
    from rop_worker.records.follow_up import close_record
    from rop_worker.records.infants import find_infant

    with changing(config, data_dir, by, "") as (session, settings, actor):
        close_record(session, settings, actor, find_infant(session, patient, unit=unit), Closure(reason), to)
    print("Closed.")


@infant.command()
def erase(
    patient: _Id,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Remove an infant's record, images and reports for good, under all of its IDs."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.ledger.spool import Spool
    from rop_worker.records import erasure
    from rop_worker.records.infants import Actor, find_infant, summary_of

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger, explaining("the erasure did not finish; run it again"):
        with ledger.read() as session:
            summary = summary_of(session, find_infant(session, patient, unit=unit))
        if not yes:
            print(*map(printable, _summary_lines(summary)), sep="\n")
            typer.confirm("Erase all of this for good?", abort=True)
        actor = Actor(by or getpass.getuser(), reason)
        exams, reassigned = erasure.erase(settings, ledger, Spool(settings.data_dir), actor, summary["record"])
    print(f"Erased, with {count(exams, 'exam')}. Backups and the PACS are unchanged.")
    if reassigned:
        print(f"Exams that were reassigned to another infant stay ({reassigned}), and their files carry this ID.")


def withdraw(
    exam: ExamArgument,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why. It is printed on the notice.")],
    shared: Annotated[bool, typer.Option("--shared", help="Only the images that another infant's exam has.")] = False,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Withdraw an exam and its reports."""
    from rop_worker.ledger import locked_exam
    from rop_worker.records import withdrawals

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        images = withdrawals.withdraw(session, settings, actor, locked_exam(session, exam), only_shared=shared)
    print(f"Withdrawn: {count(images, 'image')}. Each report that this changes will be revised.")


def reassign(
    exam: ExamArgument,
    patient: Annotated[str, typer.Option(metavar="ID", help="The infant whose exam it is.")],
    new: Annotated[bool, typer.Option("--new", help="That ID has no record yet.")] = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Give an exam to another infant, or a withdrawn one back to its own."""
    from rop_worker.ledger import locked_exam
    from rop_worker.records import withdrawals
    from rop_worker.records.infants import add_infant, find_infant, infants_with_id

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        row = locked_exam(session, exam)
        if new and patient.strip() and not infants_with_id(session, patient.strip(), unit=row.unit):
            add_infant(session, row.unit, patient.strip(), row.issuer)
        withdrawals.reassign(session, settings, actor, row, find_infant(session, patient, unit=row.unit))
    print("Reassigned. Each report that this changes will be revised.")


@contextmanager
def changing(
    config: Path | None, data_dir: Path | None, by: str | None, reason: str
) -> Iterator[tuple["Session", "Settings", "Actor"]]:
    """Yield a transaction that holds the records' lock, the settings, and who is making the change."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.records.infants import Actor

    settings = load_settings(config, data_dir=data_dir)
    with (
        open_ledger(settings, upgrade=False) as ledger,
        explaining("nothing was changed"),
        ledger.write(lock="records") as session,
    ):
        yield session, settings, Actor(printable(by or getpass.getuser()), printable(reason))


def known_unit(settings: "Settings", unit: str | None) -> str | None:
    """The unit as given. Raises UserError if the settings lack it."""
    if unit and unit not in settings.units:
        raise UserError(f"there is no unit {unit!r} in the settings")
    return unit


def typed_date(typed: str | None, option: str) -> date | None:
    """The ISO date given to an option, if any. Raises UserError."""
    try:
        return None if typed is None else date.fromisoformat(typed.strip())
    except ValueError:
        raise UserError(f"{option} needs a date with the year first, as in 2027-01-12") from None


def _due_line(row: dict[str, Any], width: int) -> str:
    late = f"{count(row['days_overdue'], 'day')} overdue" if row["overdue"] else "due"
    last = f"last {row['last_priority']} on {row['last_exam']}" if row["last_priority"] else "never reported"
    parts = (
        row["due"],
        f"{late:16}",
        f"{row['patient_id'] or row['record'][:8]:{width}}",
        row["unit"],
        _spoken(row["name"]),
        last,
    )
    return printable("  ".join(filter(None, parts)))


def _spoken(name: str) -> str:
    return ", ".join(filter(None, name.partition("=")[0].split("^")))


def _summary_lines(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Record   {summary['record']}"
    for each in summary["identifiers"]:
        yield "ID       " + "  ".join(
            filter(None, (each["patient_id"], each["issuer"], each["unit"], _spoken(each["name"])))
        )
    birth = (
        summary["born"],
        summary["gestational_age"],
        summary["birth_weight_grams"] and f"{summary['birth_weight_grams']} g",
    )
    yield f"Born     {', '.join(filter(None, birth)) or 'not known'}"
    closed = " to ".join(filter(None, (summary["closed"], summary["handed_over_to"])))
    yield f"Due      {summary['due']}" if summary["due"] else f"Closed   {closed}"
    events = [(each["on"], f"{each['kind']}, {each['eye']}") for each in summary["treatments"]]
    for exam in summary["exams"]:
        notes = ["signed"] * exam["signed"] + ["shares photographs with another infant's"] * exam["disputed"]
        outcome = exam["priority"] or ("not yet reported" if exam["images"] else "withdrawn")
        events.append((exam["visit"], ", ".join([f"exam {exam['id'][:8]}", outcome, *notes])))
    yield from (f"  {day}  {event}" for day, event in sorted(events, key=lambda event: event[0]))
