"""Transactions that mean the same on SQLite and PostgreSQL, and the schema's upgrade."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from rop_worker.errors import UserError
from rop_worker.settings import Settings


class Ledger:
    def __init__(self, url: URL) -> None:
        self.name = str(url.database if url.drivername == "sqlite" else url.set(query={}))  # Without the password.
        self._sqlite = url.drivername == "sqlite"
        self._engine = create_engine(
            url,
            hide_parameters=True,  # They hold patient ids, and would be quoted in errors.
            pool_pre_ping=not self._sqlite,
            connect_args={"timeout": 20} if self._sqlite else {"connect_timeout": 10},
        )
        if self._sqlite:
            event.listen(self._engine, "connect", _prepare_sqlite)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A session that blocks no writer."""
        with Session(self._engine) as session:
            yield session

    @contextmanager
    def write(self, *, lock: str | None = None) -> Iterator[Session]:
        """A transaction that is on disk when the block ends. Those that name the same lock take turns."""
        with Session(self._engine, expire_on_commit=False) as session, session.begin():
            if self._sqlite:  # All writers take turns. One that began as a reader could not wait for its own.
                session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            elif lock is not None:
                session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(lock.encode()))))
            yield session

    def upgrade(self) -> None:
        with self.write(lock="schema") as session:
            config = _alembic(session.connection())
            self._is_current(config)
            command.upgrade(config, "head")

    def require_current(self) -> None:
        with self.read() as session:
            if not self._is_current(_alembic(session.connection())):
                raise UserError(f"the ledger {self.name} is not set up for this release; start rop serve first")

    def close(self) -> None:
        self._engine.dispose()

    def _is_current(self, config: Config) -> bool:
        found = MigrationContext.configure(config.attributes["connection"]).get_current_revision()
        scripts = ScriptDirectory.from_config(config)
        if found is not None and found not in {script.revision for script in scripts.walk_revisions()}:
            raise UserError(f"the ledger {self.name} was written by a newer release of rop-worker; upgrade to use it")
        return found == scripts.get_current_head()


@contextmanager
def open_ledger(settings: Settings, *, upgrade: bool) -> Iterator[Ledger]:
    """The service upgrades the schema; a command that only looks must neither create nor change a ledger."""
    ledger = Ledger(_url(settings))
    try:
        try:
            if upgrade:
                ledger.upgrade()
            elif settings.database_url is None and not Path(ledger.name).exists():
                raise UserError(f"there is no ledger in {settings.data_dir}; give the --data-dir of rop serve")
            else:
                ledger.require_current()
        except DBAPIError as error:
            raise UserError(f"cannot open the ledger {ledger.name}: {str(error.orig).splitlines()[0]}") from None
        except OSError as error:
            raise UserError(f"cannot open the ledger {ledger.name}: {error.strerror}") from None
        yield ledger
    finally:
        ledger.close()


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir / "ledger.sqlite"))
    mistyped = UserError("database_url must look like postgresql://USER:PASSWORD@HOST:PORT/NAME")
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise mistyped from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise mistyped
    return url.set(drivername="postgresql+psycopg")


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `Ledger.write` begins transactions, not the driver.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _alembic(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    return config
