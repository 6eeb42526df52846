"""`rop retry`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.care.records import ByOption, ReasonOption, actor_named
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from rop_worker.config.settings import Settings
    from rop_worker.ledger import Ledger
    from rop_worker.records.writer import Actor


def retry(
    exam: Annotated[
        str | None,
        typer.Argument(metavar="[EXAM]", help="An exam's id, or its first characters, as rop status shows it."),
    ] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Send its latest report again.")] = False,
    regrade: Annotated[bool, typer.Option("--regrade", help="Grade its images again, for a new revision.")] = False,
    complete: Annotated[bool, typer.Option("--complete", help="Wait for no more images; grade it now.")] = False,
    give_up: Annotated[
        bool, typer.Option("--give-up", help="Stop delivering to --send-to, or waiting for an exam's lost images.")
    ] = False,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="With --resend or --give-up: a destination.")
    ] = None,
    by: ByOption = None,
    reason: ReasonOption = "",
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Try failed exams and undelivered reports now, or resend, regrade or complete one exam."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.results import retry as requests

    if [resend, regrade, complete, give_up].count(True) > 1:
        raise UserError("give only one of --resend, --regrade, --complete and --give-up")
    if exam is None and (resend or regrade or complete):
        raise UserError("name the exam by its id, as rop status shows it")
    if send_to and not (resend or give_up):
        raise UserError("--send-to needs --resend or --give-up")
    if give_up and not (send_to or exam):
        raise UserError("--give-up needs the destination, as --send-to URL, or an exam")
    if (by or reason) and not (give_up and send_to):
        raise UserError("--by and --reason need --give-up and --send-to")
    settings = load_settings(config, data_dir=data_dir, send_to=send_to or None)
    urls = settings.send_to if send_to else settings.all_send_to
    addresses = [url.partition("?")[0] for url in urls]
    with open_ledger(settings, upgrade=False) as ledger:
        if give_up and exam is not None and not send_to:
            print(requests.stop_waiting(ledger, exam))
        elif give_up:
            _give_up(ledger, exam, addresses, actor_named(by, reason))
        elif exam is not None and resend:
            print(requests.resend(ledger, exam, addresses))
        elif exam is not None and regrade:
            print(requests.regrade(ledger, exam))
        elif exam is not None and complete:
            print(requests.complete(ledger, exam))
        else:
            _try_now(ledger, settings, exam)


def _try_now(ledger: "Ledger", settings: "Settings", exam: str | None) -> None:
    from rop_worker.records.results.retry import try_now

    retried = try_now(ledger, settings, exam)
    print(retried.summary)
    command = ["rop", "retry"]
    if exam:
        command.append(exam)
    for address in retried.removed:
        print(f"To give up on it: {shlex.join([*command, '--give-up', '--send-to', address])}")


def _give_up(ledger: "Ledger", exam: str | None, addresses: list[str], actor: "Actor") -> None:
    from sqlalchemy import true

    from rop_worker.ledger import Exam, find_exam
    from rop_worker.records.results.give_up import give_up

    with ledger.read() as session:
        of_exams = true() if exam is None else Exam.id == find_exam(session, exam)
    given_up = give_up(ledger, actor, addresses, of_exams)
    print(given_up.summary)
    for exam_id in given_up.urgent_ids:
        print(f"Exam {exam_id[:8]} is URGENT, and no destination has its report. Phone the unit.")
