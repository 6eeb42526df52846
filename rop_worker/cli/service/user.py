"""`rop user`."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from rop_worker.ledger import Account

app = typer.Typer(no_args_is_help=True, help="Manage the reading room's accounts.")

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The account's name.")]


@app.command()
def add(
    name: _Name,
    role: Annotated[
        list[str],
        typer.Option("--role", metavar="ROLE", help="reader, coordinator, imager, viewer or admin; repeat for more."),
    ],
    full_name: Annotated[str, typer.Option(metavar="TEXT", help="The name that is printed on reports they sign.")],
    unit: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this unit. May be repeated.", show_default="all")
    ] = None,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="Read the password from standard input, and do not ask for it.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the account of this name, and end its sessions and tokens.")
    ] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Add an account."""
    from rop_worker.config.settings import load_settings
    from rop_worker.config.web import Role
    from rop_worker.ledger import Account, open_ledger
    from rop_worker.ledger.storage.spool import Spool
    from rop_worker.web.accounts import save_account

    settings = load_settings(config, data_dir=data_dir)
    try:
        roles = [Role(each.lower()) for each in role]
    except ValueError:
        raise UserError(f"--role is one of {', '.join(Role)}") from None
    for each in unit or ():
        settings.check_unit(each)
    if password_stdin:
        password = sys.stdin.readline().rstrip("\r\n")
    else:
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    Spool(settings.data_dir).prepare()
    with open_ledger(settings, upgrade=True) as ledger, ledger.write() as session:
        if session.get(Account, name.casefold()) is not None and not replace:
            raise UserError(f"there is an account {name!r} already; --replace changes it")
        account = save_account(session, name, full_name, roles, set(unit or ()), password)
        _audit(session, account, f"saved as {', '.join(account.roles)} of {_units_in_words(account.units)}")
    print(_line(account))


@app.command()
def token(name: _Name, config: Config = None, data_dir: DataDir = None) -> None:
    """Print a new bearer token for the JSON interface. It lasts until it is revoked."""
    from rop_worker.web.accounts import issue_token

    with _changing(config, data_dir, name, "given a token") as (session, account):
        if account.password_hash is None:  # It would outlast the provider's own account.
            raise UserError("only a local account can have a token")
        secret = issue_token(session, account, is_session=False)
    print(secret)


@app.command()
def revoke(name: _Name, config: Config = None, data_dir: DataDir = None) -> None:
    """End an account's tokens and sessions."""
    from rop_worker.web.accounts import revoke_tokens

    with _changing(config, data_dir, name, "tokens and sessions revoked") as (session, account):
        revoke_tokens(session, account.name)
    print("Revoked.")


@app.command()
def remove(name: _Name, config: Config = None, data_dir: DataDir = None) -> None:
    """Remove an account. The readings that it signed stay valid."""
    with _changing(config, data_dir, name, "removed") as (session, account):
        session.delete(account)
    print("Removed.")


@app.command("list")
def list_(config: Config = None, data_dir: DataDir = None) -> None:
    """List the accounts."""
    from sqlalchemy import select

    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import Account, open_ledger

    with open_ledger(load_settings(config, data_dir=data_dir), upgrade=False) as ledger, ledger.read() as session:
        lines = [_line(account) for account in session.scalars(select(Account).order_by(Account.name))]
    print(*lines or ["There are no accounts."], sep="\n")


@contextmanager
def _changing(
    config: Path | None, data_dir: Path | None, name: str, what: str
) -> Iterator[tuple["Session", "Account"]]:
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import Account, open_ledger

    with open_ledger(load_settings(config, data_dir=data_dir), upgrade=False) as ledger, ledger.write() as session:
        account = session.get(Account, name) or session.get(Account, name.casefold())
        if account is None:
            raise UserError(f"there is no account {name!r}; see rop user list")
        _audit(session, account, what)
        yield session, account


def _audit(session: "Session", account: "Account", what: str) -> None:
    from rop_worker.ledger import Action, AuditEntry

    session.add(AuditEntry(action=Action.UPDATED, peer=getpass.getuser(), what=f"account {account.name}", detail=what))


def _line(account: "Account") -> str:
    roles = []
    for role, units in account.roles.items():
        if units == account.units:
            roles.append(role)
        else:  # A provider's groups can give each role its own units.
            roles.append(f"{role} ({_units_in_words(units)})")
    return printable(f"{account.name}  {', '.join(roles)}  {_units_in_words(account.units)}  {account.full_name}")


def _units_in_words(units: list[str]) -> str:
    return ", ".join(units) or "all units"
