"""`rop status`."""

import json
from datetime import datetime
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rop_worker.cli.options import Config, DataDir

_STYLES = {"urgent": "bold red", "review": "yellow", "failed": "bold red", "parked": "bold red"}


def status(
    config: Config = None,
    data_dir: DataDir = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="List at most this many exams.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with each exam's result.")] = False,
) -> None:
    """Show where each exam is: first those not yet delivered, then the latest."""
    from rop_worker.pipeline.ledger import open_ledger
    from rop_worker.pipeline.spool import Spool
    from rop_worker.pipeline.status import read_status
    from rop_worker.settings import load_settings

    settings = load_settings(config, data_dir=data_dir)
    spool = Spool(settings.data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        found = read_status(ledger, spool, limit)
    if as_json:
        print(json.dumps(found))
        return
    if not found["exams"]:
        print("No exams have arrived yet.")
        return
    Console().print(_table(found["exams"]))
    print()
    for exam in found["exams"]:
        for problem in _problems(exam):
            print(f"{exam['id'][:8]}: {problem}")
    for name, totals in found["totals"].items():
        if counts := [f"{count} {state}" for state, count in totals.items() if count]:
            print(f"{name.capitalize()}: {', '.join(counts)}")
    print(f"Reports: {spool.reports}")


def _table(exams: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("Exam", "Patient", "Last image", "Images", "State", "Priority", "Rev"):
        justify = "right" if title in ("Images", "Rev") else "left"
        table.add_column(title, justify=justify, overflow="fold", no_wrap=title != "Patient")  # type: ignore[arg-type]
    for exam in exams:
        priority = exam["priority"] or "-"
        table.add_row(
            exam["id"][:8],
            Text("".join(c if c.isprintable() else "?" for c in exam["patient_id"]) or "(none)"),
            f"{datetime.fromisoformat(exam['last_received_at']).astimezone():%Y-%m-%d %H:%M}",
            str(exam["images"]),
            Text(exam["state"], _STYLES.get(exam["state"], "")),
            Text(priority, _STYLES.get(priority, "")),
            str(exam["revision"] or "-"),
        )
    return table


def _problems(exam: dict[str, Any]) -> list[str]:
    problems = [f"no report yet: {exam['error']}"] if exam["error"] else []
    objects: dict[tuple[str, str, str], dict[str, None]] = {}
    for delivery in exam["deliveries"]:
        if delivery["error"]:
            fate = (delivery["state"], delivery["destination"], delivery["error"])
            objects.setdefault(fate, {})[delivery["object"].upper()] = None
    return problems + [f"{' and '.join(kinds)} {state} for {to}: {why}" for (state, to, why), kinds in objects.items()]
