"""Transactions that mean the same on SQLite and PostgreSQL, and the schema's upgrade."""

import fcntl
import math
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL, Connection, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.text.errors import UserError

T = TypeVar("T")

RECORDS = "records"  # The lock on every infant's record. A transaction that waits for it takes no other lock first.
_MIGRATIONS = Path(__file__).with_name("migrations")
# How long PostgreSQL may take over one statement. A sender waits for a write.
_WRITE_SECONDS = 5
_READ_SECONDS = 60
# The server's side of those limits. It stops waiting for a lock before we stop waiting for it, and it frees the rows
# that a frozen machine has locked for those that take its work over.
_SERVER_LIMITS = text(
    "SELECT set_config('lock_timeout', '4s', true), set_config('idle_in_transaction_session_timeout', '60s', true)"
)


class LedgerNotSetUp(UserError):
    """The service has yet to create the ledger, or to upgrade it."""


class RecordsBusy(Exception):
    """Another transaction is changing a record. Run this one again, beginning with the lock RECORDS."""


class Ledger:
    """The database, and the transactions that may be run on it."""

    def __init__(self, url: URL) -> None:
        self._sqlite = url.drivername == "sqlite"
        self.name = str(url.database if self._sqlite else url.set(query={}))  # Without the password.
        if self._sqlite:
            # The parameters hold patient ids, and would be quoted in errors.
            self._engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 20})
            event.listen(self._engine, "connect", _prepare_sqlite)
        else:
            from rop_worker.ledger.postgresql import postgresql_engine  # Slow to load.

            self._engine = postgresql_engine(url, _WRITE_SECONDS)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """A session that blocks no writer."""
        with self._connect(_READ_SECONDS) as connection, Session(connection) as session:
            yield session

    @contextmanager
    def write(self, *, lock: str | None = None) -> Iterator[Session]:
        """A transaction that is on disk when the block ends. Those that name the same lock take turns."""
        with (
            self._connect(_WRITE_SECONDS) as connection,
            self._transaction(connection, lock, limited=True),
            Session(connection, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def write_with_records_if_needed(self, work: Callable[[Session], T]) -> T:
        """Run a transaction that only sometimes changes a record. It may be begun twice, and commits once."""
        with suppress(RecordsBusy), self.write() as session:
            return work(session)
        with self.write(lock=RECORDS) as session:
            return work(session)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """The whole ledger as it is at one moment, for as long as it takes to read. It blocks no writer."""
        with self._connect(math.inf) as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def alter(self) -> Iterator[Connection]:
        """A transaction that may change the schema, and take as long as it needs. All of it happens, or none."""
        with self._connect(math.inf) as connection:
            if self._sqlite:  # It changes a column by replacing the table, which enforced references would forbid.
                connection.detach()  # So that the pool does not hand it out again.
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            with self._transaction(connection, "schema", limited=False):
                yield connection

    def upgrade(self, settings: Settings) -> None:
        """Create the tables, or bring them up to this release."""
        with self.alter() as connection:
            if self.revision(connection) != _revisions()[-1]:
                migrate(connection, settings=settings)

    def require_current(self) -> None:
        """Raise LedgerNotSetUp unless the tables are this release's."""
        with self._connect(_WRITE_SECONDS) as connection:
            if self.revision(connection) != _revisions()[-1]:
                raise LedgerNotSetUp(
                    f"the ledger {self.name} is not set up for this release; start the service or run rop migrate first"
                )

    def require_utf8(self) -> None:
        """Refuse a database that could not store some patients' names."""
        if self._sqlite:
            return
        with self._connect(_WRITE_SECONDS) as connection:
            encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding != "UTF8":
            raise UserError(
                f"the database {self.name} is encoded as {encoding}, and must be UTF8; "
                "rop backup and rop restore move a ledger to a new database"
            )

    def revision(self, connection: Connection) -> str | None:
        """The last migration that was applied, or None if there are no tables yet."""
        if not inspect(connection).has_table("alembic_version"):
            return None
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found is not None and found not in _revisions():
            raise UserError(f"the ledger {self.name} was written by a newer release of rop-worker; upgrade to use it")
        return found

    def checkpoint(self) -> None:
        """Empty SQLite's log, which still holds the rows that have been deleted."""
        if self._sqlite:
            with self._connect(_READ_SECONDS) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()

    @contextmanager
    def _connect(self, answer_seconds: float) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            if not self._sqlite:
                connection.connection.driver_connection.answer_seconds = answer_seconds  # type: ignore[union-attr]
            yield connection

    @contextmanager
    def _transaction(self, connection: Connection, lock: str | None, *, limited: bool) -> Iterator[None]:
        """Commits if the block succeeds. Otherwise closing the connection rolls it back."""
        with ExitStack() as held:
            if self._sqlite:  # All writers take turns. One that began as a reader could not wait for its own.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                held.enter_context(_excluding_checkpoints(Path(self.name).parent))
            else:
                if limited:
                    connection.execute(_SERVER_LIMITS)
                if lock is not None:
                    take_lock(connection, lock)
            yield
            connection.commit()


@contextmanager
def open_ledger(settings: Settings, *, upgrade: bool) -> Iterator[Ledger]:
    """Open the ledger of these settings, which then has this release's tables.

    The service passes `upgrade`. A command that only looks must neither create nor change a ledger.
    """
    with connect_ledger(settings, create=upgrade) as ledger:
        with explaining(f"cannot open the ledger {ledger.name}"):
            ledger.require_utf8()
            if upgrade:
                ledger.upgrade(settings)
            else:
                ledger.require_current()
        yield ledger


@contextmanager
def connect_ledger(settings: Settings, *, create: bool) -> Iterator[Ledger]:
    """The ledger of these settings, with whichever release's tables it has, or none."""
    ledger = Ledger(_url(settings))
    if settings.database_url is None:
        with explaining(f"cannot open the ledger {ledger.name}"):
            if create:
                _keep_private(Path(ledger.name))
            elif not Path(ledger.name).exists():
                raise LedgerNotSetUp(f"there is no ledger in {settings.data_dir}; give the --data-dir of rop serve")
    try:
        yield ledger
    finally:
        ledger.close()


@contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Turn an error of the database or the disk into one line for the user, which begins with `failure`."""
    try:
        yield
    except DBAPIError as error:
        raise UserError(f"{failure}: {str(error.orig).splitlines()[0]}") from None
    except OSError as error:
        message = f"{failure}: {error.strerror}"
        if error.filename:
            message += f" ({error.filename})"
        raise UserError(message) from None


def take_lock(connection: Connection, name: str) -> None:
    """Within a write, wait for the other transactions that have named this lock. On SQLite all take turns anyway."""
    if connection.dialect.name != "sqlite":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))


def hold_records(connection: Connection) -> None:
    """Within a write, have the lock RECORDS. Raises RecordsBusy, and does not wait, if another transaction has it.

    Most images change no record, so the listener begins without this lock. By the time that it finds that it needs it,
    it has locked exams for which the holder may be waiting.
    """
    if connection.dialect.name == "sqlite":
        return
    if not connection.scalar(select(func.pg_try_advisory_xact_lock(zlib.crc32(RECORDS.encode())))):
        raise RecordsBusy


def migrate(connection: Connection, revision: str = "head", settings: Settings | None = None) -> None:
    """Apply the migrations up to `revision`, in the transaction of `Ledger.alter`. An empty one needs no settings."""
    from alembic import command  # Slow to load, and needed once for each release.
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "settings": settings})
    config.set_main_option("script_location", f"{__package__}:migrations")
    command.upgrade(config, revision)


def _revisions() -> list[str]:
    return sorted(script.name[:4] for script in _MIGRATIONS.glob("versions/[0-9]*.py"))  # Named by revision.


@contextmanager
def _excluding_checkpoints(folder: Path) -> Iterator[None]:
    """Keep a transaction apart from the checkpoint that may end the one before it, in any thread or process.

    SQLite frees its write lock first and checkpoints afterwards, within the same COMMIT. Before 3.51.3, a write that
    restarts the log during a checkpoint can be lost (the WAL-reset bug). This lock is held until COMMIT returns.
    It is on the folder, because closing a descriptor of the file would drop SQLite's own locks.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _keep_private(path: Path) -> None:
    """Let only this user read the ledger's file. SQLite gives its -wal and -shm files the same mode."""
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
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
