"""`rop due`."""

import csv
import json
import sys
from typing import Annotated, Any

import typer

from rop_clinical.plurals import count
from rop_worker.cli.options import Config, DataDir
from rop_worker.cli.records import UnitOption, cached_in_words, known_unit, spoken, typed_date
from rop_worker.errors import UserError
from rop_worker.startup import loading
from rop_worker.terminal import as_text_cell, printable

_COLUMNS = ("patient_id", "due", "overdue", "days_overdue", "name", "issuer", "unit", "last_exam", "last_priority")


def due(
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Due by this day.", show_default="today")] = None,
    unit: UnitOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each infant.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a spreadsheet.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List the infants who are due or overdue, with what each is owed."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.ledger import open_ledger
        from rop_worker.records.due import due_by, exams_in_doubt
        from rop_worker.records.enrolment import enrol_from_rosters

    settings = load_settings(config, data_dir=data_dir)
    units = None if known_unit(settings, unit) is None else [unit or ""]
    day = typed_date(on, "--on") or settings.today(unit or "")
    with open_ledger(settings, upgrade=False) as ledger:
        try:
            enrol_from_rosters(settings, ledger)
        except UserError as error:
            print(f"Infants who are only on the roster may be missing: {error}", file=sys.stderr)
        with ledger.read() as session:
            rows = due_by(session, day, units)
            doubted = exams_in_doubt(session, units)
    if as_json:
        sys.stdout.write("".join(json.dumps(row) + "\n" for row in rows))
    elif as_csv:
        csv.writer(sys.stdout).writerows([(*_COLUMNS, "owed"), *map(_cells, rows)])
    else:
        width = max((len(row["patient_id"]) for row in rows), default=0)
        in_doubt = {exam["record"] for exam in doubted}
        print(
            "\n".join(_line(row, width, is_in_doubt=row["record"] in in_doubt) for row in rows)
            or f"Nobody is due by {day}."
        )
    if doubted:
        print(f"{count(len(doubted), 'exam')} may be another infant's: see rop infant doubts.", file=sys.stderr)


def _cells(row: dict[str, Any]) -> list[object]:
    return [*(as_text_cell(row[column]) for column in _COLUMNS), cached_in_words(row["owed"])]


def _line(row: dict[str, Any], width: int, *, is_in_doubt: bool) -> str:
    late = f"{count(row['days_overdue'], 'day')} overdue" if row["overdue"] else "due"
    last = f"last {row['last_priority']} on {row['last_exam']}" if row["last_priority"] else "never reported"
    parts = (
        row["due"],
        f"{late:16}",
        f"{row['patient_id'] or row['record'][:8]:{width}}",
        row["unit"],
        spoken(row["name"]),
        cached_in_words(row["owed"]),
        f"({last}; an exam is in doubt)" if is_in_doubt else f"({last})",
    )
    return printable("  ".join(filter(None, parts)))
