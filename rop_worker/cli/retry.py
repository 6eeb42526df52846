"""`rop retry`."""

from typing import Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.errors import UserError


def retry(
    exam: Annotated[
        str | None, typer.Argument(metavar="[EXAM]", help="An exam's id, or its start, from rop status.")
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
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Try failed exams and undelivered reports now, or resend, regrade or complete one exam."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records import retry as requests

    if resend + regrade + complete + give_up > 1:
        raise UserError("give only one of --resend, --regrade, --complete and --give-up")
    if exam is None and (resend or regrade or complete):
        raise UserError("name the exam by its id, as rop status shows it")
    if send_to and not (resend or give_up):
        raise UserError("--send-to needs --resend or --give-up")
    if give_up and not (send_to or exam):
        raise UserError("--give-up needs the destination, as --send-to URL, or an exam")
    settings = load_settings(config, data_dir=data_dir, send_to=send_to or None)
    addresses = [url.partition("?")[0] for url in (settings.send_to if send_to else settings.all_send_to)]
    with open_ledger(settings, upgrade=False) as ledger:
        if give_up and exam is not None and not send_to:
            print(requests.stop_waiting(ledger, exam))
        elif give_up:
            print(requests.give_up(ledger, exam, addresses))
        elif exam is not None and resend:
            print(requests.resend(ledger, exam, addresses))
        elif exam is not None and regrade:
            print(requests.regrade(ledger, exam))
        elif exam is not None and complete:
            print(requests.complete(ledger, exam))
        else:
            print(requests.try_now(ledger, exam))
