"""Transactions that mean the same on SQLite and PostgreSQL, and the schema's upgrade."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError

_MIGRATIONS = Path(__file__).with_name("migrations")
# A server that vanishes without closing its connections is given up on in half a minute, not the kernel's hours.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
# Likewise a client: the rows that a frozen machine has locked must come free for those that take its work over.
_ABANDON_IF_IDLE = text("SET LOCAL idle_in_transaction_session_timeout = '60s'")


class LedgerNotSetUp(UserError):
    """The service has yet to create the ledger, or to upgrade it."""


class Ledger:
    def __init__(self, url: URL) -> None:
        self.name = str(url.database if url.drivername == "sqlite" else url.set(query={}))  # Without the password.
        self._sqlite = url.drivername == "sqlite"
        self._engine = create_engine(
            url,
            hide_parameters=True,  # They hold patient ids, and would be quoted in errors.
            pool_pre_ping=not self._sqlite,
            connect_args={"timeout": 20} if self._sqlite else _POSTGRES_TIMEOUTS,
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
            else:
                session.execute(_ABANDON_IF_IDLE)
                if lock is not None:
                    session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(lock.encode()))))
            yield session

    def upgrade(self) -> None:
        with self.write(lock="schema") as session:
            if not self._is_current(session.connection()):
                _migrate(session.connection())

    def require_current(self) -> None:
        with self.read() as session:
            if not self._is_current(session.connection()):
                raise LedgerNotSetUp(f"the ledger {self.name} is not set up for this release; start the service first")

    def close(self) -> None:
        self._engine.dispose()

    def _is_current(self, connection: Connection) -> bool:
        if not inspect(connection).has_table("alembic_version"):
            return False
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
        known = sorted(script.name[:4] for script in _MIGRATIONS.glob("versions/[0-9]*.py"))  # Named by revision.
        if found is not None and found not in known:
            raise UserError(f"the ledger {self.name} was written by a newer release of rop-worker; upgrade to use it")
        return found == known[-1]


@contextmanager
def open_ledger(settings: Settings, *, upgrade: bool) -> Iterator[Ledger]:
    """The service upgrades the schema; a command that only looks must neither create nor change a ledger."""
    ledger = Ledger(_url(settings))
    try:
        try:
            if upgrade:
                if settings.database_url is None:
                    _keep_private(Path(ledger.name))
                ledger.upgrade()
            elif settings.database_url is None and not Path(ledger.name).exists():
                raise LedgerNotSetUp(f"there is no ledger in {settings.data_dir}; give the --data-dir of rop serve")
            else:
                ledger.require_current()
        except DBAPIError as error:
            raise UserError(f"cannot open the ledger {ledger.name}: {str(error.orig).splitlines()[0]}") from None
        except OSError as error:
            raise UserError(f"cannot open the ledger {ledger.name}: {error.strerror}") from None
        yield ledger
    finally:
        ledger.close()


def _keep_private(path: Path) -> None:
    """SQLite gives its -wal and -shm files the same mode."""
    if not path.exists():
        path.touch(0o600)
    with suppress(PermissionError):  # On a mounted volume it may belong to another user.
        path.chmod(0o600)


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


def _migrate(connection: Connection) -> None:
    from alembic import command  # Slow to load, and needed once for each release.
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    command.upgrade(config, "head")
