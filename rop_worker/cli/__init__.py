"""The `rop` command. Commands import what is slow to load inside their functions, so `rop --help` is instant."""

import sys
from typing import Annotated

import typer

from rop_worker import __version__
from rop_worker.cli import (
    backup,
    check,
    data,
    demo,
    evaluate,
    grade,
    hospital,
    listener,
    migrate,
    model,
    records,
    retry,
    serve,
    status,
    train,
    user,
    web,
    worker,
)
from rop_worker.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PROCESSES = (serve.serve, listener.listener, worker.worker, web.web)
_SERVICE = (*_PROCESSES, status.status, retry.retry, check.check, migrate.migrate)
for command in (demo.demo, *_SERVICE, backup.backup, backup.restore, grade.grade, train.train, evaluate.evaluate):
    app.command()(command)
for of_records in (records.due, records.withdraw, records.reassign):
    app.command()(of_records)
for of_hospital in (hospital.acknowledge, hospital.notify, hospital.pull):
    app.command()(of_hospital)
app.add_typer(records.infant, name="infant")
app.add_typer(user.app, name="user")
app.add_typer(data.app, name="data")
app.add_typer(model.app, name="model")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rop-worker {__version__}")
        raise typer.Exit


@app.callback()
def _rop(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Screen retinal photographs of premature infants for ROP, from camera to PACS."""


def main() -> None:
    try:
        app(prog_name="rop")
    except UserError as error:
        sys.exit(f"rop: {' '.join(str(error).splitlines())}")
