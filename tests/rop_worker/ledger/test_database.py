"""The ledger on other people's servers: frozen, behind PgBouncer, in another encoding, or killed in a migration."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import IntegrityError, OperationalError, SQLAlchemyError

from rop_worker.config.settings import Settings
from rop_worker.ledger import database, open_ledger
from rop_worker.text.errors import UserError


@pytest.fixture
def on_postgresql(postgres, tmp_path):
    with open_ledger(Settings(data_dir=tmp_path, database_url=postgres.new_database()), upgrade=True) as ledger:
        yield ledger


def write(ledger, statement="SELECT 1", lock=None):
    with ledger.write(lock=lock) as session:
        session.execute(text(statement))


def test_every_call_to_a_frozen_server_fails_and_works_again_after_it(postgres, tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=postgres.create_database())
    begun, frozen = threading.Barrier(3), threading.Event()

    def frozen_in_the_middle(ledger, statements):
        with ledger.write() as session:
            begun.wait()
            frozen.wait()
            for _ in range(statements):
                session.execute(text("SELECT 1"))

    with ThreadPoolExecutor(30) as pool, ExitStack() as stack:
        pooled_url = stack.enter_context(postgres.behind_pgbouncer(settings.database_url.get_secret_value()))
        through_pgbouncer = Settings(data_dir=tmp_path, database_url=pooled_url)
        ledgers = (settings, settings, through_pgbouncer)
        direct, busy, pooled = (stack.enter_context(open_ledger(each, upgrade=True)) for each in ledgers)
        calls = [pool.submit(frozen_in_the_middle, busy, statements) for statements in (0, 1)]
        begun.wait()
        with postgres.frozen():
            frozen.set()
            # The first has a connection from the pool, the next ones make their own, and the last find none left.
            calls += [pool.submit(write, ledger) for ledger in (*[direct] * 20, pooled, pooled)]
            assert all(isinstance(call.exception(timeout=20), SQLAlchemyError) for call in calls)
        for ledger in (direct, busy, pooled):
            write(ledger)


def test_a_write_gives_up_on_a_slow_statement_and_a_migration_or_backup_does_not(on_postgresql, monkeypatch):
    monkeypatch.setattr(database, "_WRITE_SECONDS", 0.2)
    monkeypatch.setattr(database, "_READ_SECONDS", 0.2)
    with pytest.raises(OperationalError, match="no answer within"):
        write(on_postgresql, "SELECT pg_sleep(5)")
    for transaction in (on_postgresql.alter, on_postgresql.snapshot):
        with transaction() as connection:
            assert connection.scalar(text("SELECT 1 FROM pg_sleep(0.6)")) == 1


def test_pgbouncer_in_transaction_mode_refuses_no_write(postgres, tmp_path):
    with (
        postgres.behind_pgbouncer(postgres.create_database()) as url,
        open_ledger(Settings(data_dir=tmp_path, database_url=url), upgrade=True) as ledger,
        ThreadPoolExecutor(6) as pool,
    ):
        write(ledger, "CREATE TABLE counted AS SELECT 0 AS n")
        list(pool.map(lambda _: write(ledger, "UPDATE counted SET n = n + 1", "one"), range(120)))
        with ledger.read() as session:
            assert session.scalar(text("SELECT n FROM counted")) == 120


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
@pytest.mark.parametrize("upgrade", [True, False])
def test_a_database_that_is_not_utf8_is_refused(postgres, tmp_path, encoding, upgrade):
    settings = Settings(data_dir=tmp_path, database_url=postgres.create_database(encoding))
    with pytest.raises(UserError, match=f"is encoded as {encoding}, and must be UTF8"):
        open_ledger(settings, upgrade=upgrade).__enter__()


def test_no_sqlite_write_begins_until_the_commit_before_it_has_returned(tmp_path, monkeypatch):
    """SQLite checkpoints at the end of COMMIT with its own lock free, and a write at that moment can be lost."""
    settings, began, overlapped = Settings(data_dir=tmp_path), threading.Event(), []

    def second_writer():
        with second.write():
            began.set()

    with open_ledger(settings, upgrade=True) as first, open_ledger(settings, upgrade=True) as second:
        rival = threading.Thread(target=second_writer)

        def slow_checkpoint(connection):
            connection.connection.driver_connection.commit()
            rival.start()
            overlapped.append(began.wait(0.5))

        with first.write() as session:
            event.listen(session.connection(), "commit", slow_checkpoint)
        rival.join()
    assert (overlapped, began.is_set()) == ([False], True)


def test_an_sqlite_snapshot_stands_still_and_holds_up_no_writer(tmp_path):
    with open_ledger(Settings(data_dir=tmp_path), upgrade=True) as ledger:
        write(ledger, "CREATE TABLE counted AS SELECT 0 AS n")
        with ledger.snapshot() as connection:
            assert connection.scalar(text("SELECT n FROM counted")) == 0
            write(ledger, "UPDATE counted SET n = 1")
            assert connection.scalar(text("SELECT n FROM counted")) == 0


KILLED_WHILE_REBUILDING = """
import os, signal
from rop_worker.config.settings import Settings
from rop_worker.ledger import open_ledger

with open_ledger(Settings(), upgrade=True) as ledger, ledger.alter() as connection:
    connection.exec_driver_sql("CREATE TABLE rebuilt AS SELECT * FROM parents")
    connection.exec_driver_sql("DROP TABLE parents" + (" CASCADE" if os.environ["ROP_DATABASE_URL"] else ""))
    connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_change_of_schema_that_is_killed_halfway_leaves_all_as_it_was(settings):
    settings.data_dir.mkdir()
    with open_ledger(settings, upgrade=True) as ledger:
        write(ledger, "CREATE TABLE parents (id INTEGER PRIMARY KEY)")
        write(ledger, "CREATE TABLE children (parent INTEGER REFERENCES parents)")
        write(ledger, "INSERT INTO parents VALUES (7)")
        write(ledger, "INSERT INTO children VALUES (7)")
    url = settings.database_url.get_secret_value() if settings.database_url else ""
    env = os.environ | {"ROP_DATA_DIR": str(settings.data_dir), "ROP_DATABASE_URL": url}
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_REBUILDING], env=env).returncode == -signal.SIGKILL
    with open_ledger(settings, upgrade=True) as ledger:
        write(ledger, "CREATE TABLE rebuilt (id INTEGER)")
        write(ledger, "INSERT INTO children VALUES (7)")
        with pytest.raises(IntegrityError):  # References are enforced again after `alter`.
            write(ledger, "INSERT INTO children VALUES (8)")
