"""`rop status`."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rop_clinical import Priority
from rop_clinical.plurals import count
from rop_worker.cli.options import Config, DataDir
from rop_worker.monitoring.states import State
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

_MOST_EXAMS = 10_000
_AUDIT_ENTRIES = 200
_INBOUND = ("received", "duplicate", "ignored", "declined", "lost")
_OUTBOUND = ("delivered", "postponed", "refused", "sent", "committed", "uncommitted", "dropped")
_STYLES = {"urgent": "bold red", "review": "yellow", "failed": "bold red", "parked": "bold red"}
_CORRECTS = {
    "side": ", correcting the side",
    "details": ", correcting the name, birth date or sex",
    "identity": ", first sent as another exam's",
}
_SUPERSEDED = {
    "none": "; duplicate",
    "side": "; side corrected since",
    "details": "; details corrected since",
    "identity": "; moved to another exam since",
    "withdrawn": "; withdrawn since",
}


def status(
    exam: Annotated[
        str | None, typer.Argument(metavar="[EXAM]", help="An exam's id, or its start: show that exam's history.")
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
    if exam is not None and only != Filter():
        raise UserError("give an exam or filters, not both")
    if audit and (state or priority):
        raise UserError("--audit takes an exam, --patient, --study or --since")
    if not audit and limit and limit > _MOST_EXAMS:
        raise UserError(f"--limit can be at most {_MOST_EXAMS} exams")
    settings = load_settings(config, data_dir=data_dir)
    spool = Spool(settings.data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        if audit:
            _print_audit(read_audit(ledger, limit or _AUDIT_ENTRIES, exam, only), limit or _AUDIT_ENTRIES, as_json)
            return
        found = read_status(ledger, spool, limit or 20, only) if exam is None else read_history(ledger, spool, exam)
        with ledger.read() as session:
            unplaced = read_unplaced(session) if exam is None and only == Filter() else []
    if as_json:
        if exam is None:
            found["unplaced"] = [asdict(each) | {"since": each.since.isoformat()} for each in unplaced]
        print(json.dumps(found))
        return
    if exam is not None:
        print(*map(printable, _history(found)), sep="\n")
    elif found["exams"]:
        _print_list(found, spool.reports)
    else:
        print("No exams have arrived yet." if only == Filter() else "No exam matches.")
    for each in unplaced:
        print(printable(f"Not imported: {each.line}"))


def _moment(typed: str | None) -> datetime | None:
    try:
        return None if typed is None else datetime.fromisoformat(typed.strip()).astimezone()
    except (ValueError, OverflowError):
        raise UserError("--since needs the year first, as in 2026-02-19 or 2026-02-19T09:30") from None


def _print_audit(entries: list[dict[str, Any]], limit: int, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"audit": entries, "full": len(entries) == limit}))
        return
    for entry in entries:
        word = "from" if entry["action"] in _INBOUND else "to" if entry["action"] in _OUTBOUND else "by"
        way = f"{entry['what']} {word} {entry['peer']}"
        start = f"{_local(entry['at'])}  {(entry['exam'] or '-')[:8]:8}  {entry['action']:11}  {way}"
        print(printable("  ".join(filter(None, (start, entry["sop_instance_uid"], entry["detail"])))))
    if len(entries) == limit:
        print(f"These are the latest {limit}; --limit shows more.")
    elif not entries:
        print("No entry matches.")


def _print_list(found: dict[str, Any], reports: Path) -> None:
    Console().print(_table(found["exams"]))
    if found["has_more"]:
        print(f"These are the first {len(found['exams'])}; --limit or a filter shows others.")
    print()
    for exam in found["exams"]:
        for problem in _problems(exam):
            print(printable(f"{exam['id'][:8]}: {problem}"))
    for name, totals in found["totals"].items():
        if counts := [f"{total} {state}" for state, total in totals.items() if total]:
            print(f"{name.capitalize()}: {', '.join(counts)}")
    print(f"Reports: {reports}")


def _table(exams: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("Exam", "Patient", "Last image", "Images", "State", "Priority", "Rev"):
        justify = "right" if title in ("Images", "Rev") else "left"
        table.add_column(title, justify=justify, overflow="fold", no_wrap=title != "Patient")  # type: ignore[arg-type]
    for exam in exams:
        priority = exam["priority"] or "-"
        table.add_row(
            exam["id"][:8],
            Text(printable(exam["patient_id"]) or "(none)"),
            _local(exam["last_received_at"])[:-3],
            str(exam["images"]),
            Text(exam["state"], _STYLES.get(exam["state"], "")),
            Text(f"{priority} (old)", "dim") if exam["historical"] else Text(priority, _STYLES.get(priority, "")),
            str(exam["revision"] or "-"),
        )
    return table


def _problems(exam: dict[str, Any]) -> list[str]:
    problems = [exam["error"]] if exam["error"] else []
    if exam["dropped"]:
        problems.append(f"no destination has its report: {exam['dropped']}")
    for why, missing in Counter(loss["why"] for loss in exam["missing"]).items():
        problems.append(f"{count(missing, 'image')} did not arrive: {why}")
    objects: dict[tuple[str, str, str], dict[str, None]] = {}
    for delivery in exam["deliveries"]:
        if delivery["error"] or delivery["awaits_commitment"]:
            fate = (delivery["state"], delivery["destination"], delivery["error"] or "awaiting commitment")
            objects.setdefault(fate, {})[delivery["object"].upper()] = None
    return problems + [f"{' and '.join(kinds)} {state} for {to}: {why}" for (state, to, why), kinds in objects.items()]


def _history(exam: dict[str, Any]) -> Iterator[str]:
    yield f"Exam     {exam['id']}"
    yield f"Patient  {exam['patient_id'] or '(none)'}"
    yield f"Study    {exam['study_uid'] or '(none)'}, visit {exam['visit']}"
    historical = "historical" if exam["historical"] else None
    yield f"State    {', '.join(filter(None, (exam['state'], exam['priority'], historical, exam['error'])))}"
    if exam["report"]:
        yield f"Report   {exam['report']}"
    yield ""
    events = sorted(_events(exam), key=lambda event: event[0])
    for text, run in groupby(events, key=lambda event: event[1]):
        times = [moment for moment, _ in run]
        images = f"{count(len(times), 'image')} " if text.startswith("from ") else ""
        again = f" ({len(times)} of them)" if len(times) > 1 and not images else ""
        yield f"{_local(times[0])}  {images}{text}{again}"


def _events(exam: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for image in exam["received"]:
        notes = _CORRECTS.get(image["corrects"], "") + _SUPERSEDED.get(image["superseded"], "")
        yield image["received_at"], f"from {image['sender']}{notes}"
    for loss in exam["missing"]:
        yield loss["at"], f"an image from {loss['sender']} did not arrive: {loss['why']}"
    for revision in exam["revisions"]:
        issued, name = revision["created_at"], f"revision {revision['revision']}"
        yield issued, f"{name}: {revision['priority'] or 'withdrawal'}, model {revision['model_version']}"
        for flag in revision["result"]["flags"]:
            yield issued, f"{name}: flag: {flag}"
        for delivery in revision["deliveries"]:
            what, to = f"{name}: {delivery['object'].upper()} {delivery['state']}", delivery["destination"]
            if delivery["state"] == "delivered":
                yield delivery["delivered_at"], f"{what} to {to}"
            else:
                why = f" after try {delivery['attempts']}: {delivery['error']}" if delivery["error"] else ""
                yield issued, f"{what} for {to}{', awaiting commitment' * delivery['awaits_commitment']}{why}"
    if exam["removed_at"]:
        yield exam["removed_at"], "images and reports removed after the retention period"


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"
