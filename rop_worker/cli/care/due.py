"""`rop due`."""

import csv
import json
import sys
from datetime import date
from typing import Annotated, Any

import typer

from rop_clinical.plurals import count
from rop_worker.cli.care.records import UnitOption, chosen_units, joined, json_duties_in_words, spoken, typed_date
from rop_worker.cli.options import Config, DataDir
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import as_text_cell, printable

_COLUMNS = (
    "patient_id",
    "due",
    "overdue",
    "days_overdue",
    "name",
    "issuer",
    "unit",
    "last_exam",
    "last_priority",
    "appointment",
    "to_arrange",
)


def due(
    on: Annotated[
        str | None, typer.Option(metavar="DATE", help="List those who are due by this day.", show_default="today")
    ] = None,
    unit: UnitOption = None,
    to_arrange: Annotated[bool, typer.Option("--to-arrange", help="List the visits to arrange instead.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each infant.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List the infants who are due or overdue, with what each is owed."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.ledger import open_ledger
        from rop_worker.records.birth.enrolment import enrol_from_rosters
        from rop_worker.records.care.due import due_by, exams_in_doubt, visits_to_arrange
        from rop_worker.records.feed.newborns import waiting_newborns

    settings = load_settings(config, data_dir=data_dir)
    units = chosen_units(settings, unit)
    if on and to_arrange:
        raise UserError("--to-arrange lists infants whatever their date, so leave out --on")
    today = settings.today(unit or "")
    day = typed_date(on, "--on") or today
    with open_ledger(settings, upgrade=False) as ledger:
        for result in enrol_from_rosters(settings, ledger):
            if result.warning and (units is None or result.unit in units):
                print(result.warning, file=sys.stderr)
        with ledger.read() as session:
            unarranged = visits_to_arrange(session, today, units)
            rows = unarranged if to_arrange else due_by(session, day, units)
            doubted = exams_in_doubt(session, units)
            listed = waiting_newborns(session, units)
    if as_json:
        for row in rows:
            print(json.dumps(row))
    elif as_csv:
        _print_csv(rows)
    elif rows:
        _print_lines(rows, today, records_in_doubt={exam["record"] for exam in doubted})
    elif to_arrange:
        print("No visit needs arranging.")
    else:
        print(f"Nobody is due by {day}.")
    if unarranged and not to_arrange:
        print(f"{count(len(unarranged), 'visit')} to arrange: see rop due --to-arrange.", file=sys.stderr)
    if listed:
        print(f"{count(len(listed), 'newborn')} may need screening: see rop infant newborns.", file=sys.stderr)
    if doubted:
        print(f"{count(len(doubted), 'exam')} may be another infant's: see rop infant doubts.", file=sys.stderr)


def _print_csv(rows: list[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow([*_COLUMNS, "owed"])
    for row in rows:
        cells = [as_text_cell(row[column]) for column in _COLUMNS]
        writer.writerow([*cells, json_duties_in_words(row["owed"])])


def _print_lines(rows: list[dict[str, Any]], today: date, records_in_doubt: set[str]) -> None:
    width = max(len(row["patient_id"]) for row in rows)
    for row in rows:
        print(_line(row, width, today, is_in_doubt=row["record"] in records_in_doubt))


def _line(row: dict[str, Any], width: int, today: date, *, is_in_doubt: bool) -> str:
    late = f"{count(row['days_overdue'], 'day')} overdue" if row["overdue"] else "due"
    last = "never reported"
    if row["last_priority"]:
        last = f"last {row['last_priority']} on {row['last_exam']}"
    if is_in_doubt:
        last += "; an exam is in doubt"
    parts = (
        row["due"],
        f"{late:16}",
        f"{row['patient_id'] or row['record'][:8]:{width}}",
        row["unit"],
        spoken(row["name"]),
        json_duties_in_words(row["owed"]),
        f"({last})",
        _visit_in_words(row, today),
    )
    return printable(joined("  ", *parts))


def _visit_in_words(row: dict[str, Any], today: date) -> str:
    appointment = row["appointment"]
    if appointment and date.fromisoformat(appointment) < today:
        return f"nothing is recorded of the appointment on {appointment}"
    booked = f"booked for {appointment}" if appointment else ""
    return joined(", ", booked, row["to_arrange"])
