"""`rop status`."""

import json
from collections import Counter
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rop_clinical import Priority
from rop_clinical.plurals import count
from rop_worker.cli.care.records import joined
from rop_worker.cli.options import Config, DataDir
from rop_worker.cli.service.history import history_lines, local_time
from rop_worker.monitoring.states import State
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_worker.monitoring.unplaced import Unplaced

_USUAL_EXAMS = 20
_MOST_EXAMS = 10_000
_AUDIT_ENTRIES = 200
_INBOUND = ("received", "duplicate", "ignored", "declined", "lost")
_OUTBOUND = ("delivered", "postponed", "refused", "sent", "committed", "uncommitted", "dropped")
_STYLES = {"urgent": "bold red", "review": "yellow", "failed": "bold red", "parked": "bold red"}


def status(
    exam: Annotated[
        str | None,
        typer.Argument(metavar="[EXAM]", help="Show this exam's history. Give its id, or the first characters of it."),
    ] = None,
    state: Annotated[State | None, typer.Option(case_sensitive=False, help="Only exams in this state.")] = None,
    priority: Annotated[Priority | None, typer.Option(case_sensitive=False, help="Only this priority.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient ID.")] = None,
    study: Annotated[str | None, typer.Option(metavar="UID", help="Only this study.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only exams with an image since 2026-02-19, or 2026-02-19T09:30.")
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Show who sent each object, from where, and where each went.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=1_000_000, metavar="N", help="List at most this many.", show_default="20 exams"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with each exam's result.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Show where each exam is, the unfinished and urgent first and then the latest; or one exam's history."""
    with loading():
        from rop_worker.config.settings import load_settings
        from rop_worker.ledger import open_ledger
        from rop_worker.ledger.storage.spool import Spool
        from rop_worker.monitoring.audit import read_audit
        from rop_worker.monitoring.status import Filter, read_history, read_status
        from rop_worker.monitoring.unplaced import read_unplaced

    only = Filter(state, priority, patient and patient.strip(), study and study.strip(), _moment(since))
    is_filtered = only != Filter()
    if exam is not None and is_filtered:
        raise UserError("give an exam or filters, not both")
    if audit and (state or priority):
        raise UserError("--audit takes an exam, --patient, --study or --since")
    if not audit and limit and limit > _MOST_EXAMS:
        raise UserError(f"--limit can be at most {_MOST_EXAMS} exams")
    settings = load_settings(config, data_dir=data_dir)
    spool = Spool(settings.data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        if audit:
            limit = limit or _AUDIT_ENTRIES
            _print_audit(read_audit(ledger, limit, exam, only), limit, as_json=as_json)
        elif exam is not None:
            _print_history(read_history(ledger, spool, exam), as_json=as_json)
        else:
            found = read_status(ledger, spool, limit or _USUAL_EXAMS, only)
            with ledger.read() as session:
                unplaced = [] if is_filtered else read_unplaced(session)
            _print_status(found, unplaced, spool.reports, is_filtered=is_filtered, as_json=as_json)


def _print_history(exam: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(exam))
    else:
        print(*map(printable, history_lines(exam)), sep="\n")


def _print_status(
    found: dict[str, Any], unplaced: list["Unplaced"], reports: Path, *, is_filtered: bool, as_json: bool
) -> None:
    if as_json:
        found["unplaced"] = [asdict(each) | {"since": each.since.isoformat()} for each in unplaced]
        print(json.dumps(found))
        return
    if found["exams"]:
        _print_list(found, reports)
    elif is_filtered:
        print("No exam matches.")
    else:
        print("No exams have arrived yet.")
    for each in unplaced:
        print(printable(f"Not imported: {each.line}"))


def _moment(typed: str | None) -> datetime | None:
    if typed is None:
        return None
    try:
        return datetime.fromisoformat(typed.strip()).astimezone()
    except (ValueError, OverflowError):
        raise UserError("--since needs the year first, as in 2026-02-19 or 2026-02-19T09:30") from None


def _print_audit(entries: list[dict[str, Any]], limit: int, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"audit": entries, "full": len(entries) == limit}))
        return
    for entry in entries:
        short_id = (entry["exam"] or "-")[:8]
        way = f"{entry['what']} {_preposition_for(entry['action'])} {entry['peer']}"
        start = f"{local_time(entry['at'])}  {short_id:8}  {entry['action']:11}  {way}"
        print(printable(joined("  ", start, entry["sop_instance_uid"], entry["detail"])))
    if len(entries) == limit:
        print(f"These are the latest {limit}; --limit shows more.")
    elif not entries:
        print("No entry matches.")


def _preposition_for(action: str) -> str:
    if action in _INBOUND:
        return "from"
    if action in _OUTBOUND:
        return "to"
    return "by"


def _print_list(found: dict[str, Any], reports: Path) -> None:
    Console().print(_table(found["exams"]))
    if found["has_more"]:
        print(f"These are the first {len(found['exams'])}; --limit or a filter shows others.")
    print()
    for exam in found["exams"]:
        for problem in _problems(exam):
            print(printable(f"{exam['id'][:8]}: {problem}"))
    for name, totals in found["totals"].items():
        counts = [f"{total} {state}" for state, total in totals.items() if total]
        if counts:
            print(f"{name.capitalize()}: {', '.join(counts)}")
    print(f"Reports: {reports}")


def _table(exams: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Exam", overflow="fold", no_wrap=True)
    table.add_column("Patient", overflow="fold")
    table.add_column("Last image", overflow="fold", no_wrap=True)
    table.add_column("Images", overflow="fold", no_wrap=True, justify="right")
    table.add_column("State", overflow="fold", no_wrap=True)
    table.add_column("Priority", overflow="fold", no_wrap=True)
    table.add_column("Rev", overflow="fold", no_wrap=True, justify="right")
    for exam in exams:
        table.add_row(
            exam["id"][:8],
            Text(printable(exam["patient_id"]) or "(none)"),
            local_time(exam["last_received_at"], "%Y-%m-%d %H:%M"),
            str(exam["images"]),
            Text(exam["state"], _STYLES.get(exam["state"], "")),
            _priority_cell(exam),
            str(exam["revision"] or "-"),
        )
    return table


def _priority_cell(exam: dict[str, Any]) -> Text:
    priority = exam["priority"] or "-"
    if exam["historical"]:
        return Text(f"{priority} (old)", "dim")
    return Text(priority, _STYLES.get(priority, ""))


def _problems(exam: dict[str, Any]) -> list[str]:
    problems = []
    if exam["error"]:
        problems.append(exam["error"])
    if exam["dropped"]:
        problems.append(f"no destination has its report: {exam['dropped']}")
    for why, missing in Counter(loss["why"] for loss in exam["missing"]).items():
        problems.append(f"{count(missing, 'image')} did not arrive: {why}")
    return problems + _delivery_problems(exam["deliveries"])


def _delivery_problems(deliveries: list[dict[str, Any]]) -> list[str]:
    """Say what holds each delivery up. A PDF and an SR with the same problem share a line."""
    objects_by_problem: dict[str, list[str]] = {}
    for delivery in deliveries:
        if delivery["error"] or delivery["awaits_commitment"]:
            why = delivery["error"] or "awaiting commitment"
            objects = objects_by_problem.setdefault(f"{delivery['state']} for {delivery['destination']}: {why}", [])
            kind = delivery["object"].upper()
            if kind not in objects:
                objects.append(kind)
    return [f"{' and '.join(objects)} {problem}" for problem, objects in objects_by_problem.items()]
