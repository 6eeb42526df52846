"""The `rop` command. Only the command that is asked for is loaded, and it imports what is slow inside its function."""

import sys
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup
from typer.main import get_group

from rop_worker import __version__
from rop_worker.processes.startup import loading
from rop_worker.text.errors import UserError

# Each command's module, under this package, and its function or Typer app. The help lists them in this order.
_COMMANDS = {
    "demo": "demo:demo",
    "serve": "service.serve:serve",
    "listener": "service.listener:listener",
    "worker": "service.worker:worker",
    "web": "service.web:web",
    "status": "service.status:status",
    "retry": "service.retry:retry",
    "check": "service.check:check",
    "migrate": "service.migrate:migrate",
    "backup": "service.backup:backup",
    "restore": "service.backup:restore",
    "import": "care.importing:import_folder",
    "grade": "research.grade:grade",
    "train": "research.train:train",
    "evaluate": "research.evaluate:evaluate",
    "letters": "care.letters:letters",
    "due": "care.due:due",
    "withdraw": "care.exams:withdraw",
    "reassign": "care.exams:reassign",
    "confirm": "care.exams:confirm",
    "acknowledge": "care.acknowledge:acknowledge",
    "notify": "service.notify:notify",
    "pull": "service.pull:pull",
    "infant": "care.infant:app",
    "user": "service.user:app",
    "data": "research.data:app",
    "model": "research.model:app",
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Load the command of this name. A mistyped name loads them all, so that the nearest can be suggested."""
        names = [cmd_name] if cmd_name in _COMMANDS else list(_COMMANDS)
        wanted = typer.Typer()
        with loading():
            for name in names:
                command = resolve_name(f"{__name__}.{_COMMANDS[name]}")
                if isinstance(command, typer.Typer):
                    wanted.add_typer(command, name=name)
                else:
                    wanted.command(name)(command)
            self.commands.update(get_group(wanted).commands)
        return self.commands.get(cmd_name)


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
    """Run `rop`, and show a user's error as one line."""
    # In an ASCII locale, printing an accented name would otherwise raise an error.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="rop")
    except UserError as error:
        sys.exit(f"rop: {' '.join(str(error).splitlines())}")
