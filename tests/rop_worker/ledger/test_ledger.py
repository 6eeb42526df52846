from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text, true, update

from harness.tools import free_port, wait_for
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, LeaseLost, database, leased, now, open_ledger
from rop_worker.ledger.tables import Table
from rop_worker.ledger.work import leases
from rop_worker.text.errors import UserError
from tests.support.pipeline import photograph


def test_the_migrations_build_the_tables_that_the_code_uses(pipeline):
    with pipeline.ledger.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []


def test_a_ledger_from_a_newer_release_is_refused_untouched(pipeline):
    with pipeline.ledger.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for upgrade in (True, False):
        with pytest.raises(UserError, match="newer release"), open_ledger(pipeline.settings, upgrade=upgrade):
            pass
    with pipeline.ledger.read() as session:
        assert session.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def test_processes_that_start_together_migrate_once(postgres, tmp_path, monkeypatch):
    runs, migrate = [], database.migrate
    monkeypatch.setattr(database, "migrate", lambda *given, **named: runs.append(migrate(*given, **named)))
    settings = Settings(data_dir=tmp_path, database_url=postgres.new_database())

    def start(_):
        with open_ledger(settings, upgrade=True) as ledger:
            ledger.require_current()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(runs) == 1


def test_a_ledger_restored_with_open_permissions_is_made_private(tmp_path):
    (tmp_path / "ledger.sqlite").touch(0o644)
    with open_ledger(Settings(data_dir=tmp_path), upgrade=True):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_an_unreachable_database_is_named_without_its_password():
    settings = Settings(database_url=f"postgresql://rop:hunter2@127.0.0.1:{free_port()}/rop?password=hunter2")
    with pytest.raises(UserError, match="cannot open the ledger") as caught, open_ledger(settings, upgrade=True):
        pass
    assert "hunter2" not in str(caught.value)


def test_a_damaged_ledger_is_named(tmp_path):
    (tmp_path / "ledger.sqlite").write_text("not a database, but long enough to have a header")
    with pytest.raises(UserError, match="not a database"), open_ledger(Settings(data_dir=tmp_path), upgrade=True):
        pass


def test_a_transaction_that_fails_leaves_nothing(pipeline):
    pipeline.receive(photograph())
    with pytest.raises(ZeroDivisionError), pipeline.ledger.write() as session:
        session.execute(update(Exam).values(error="half done"))
        raise ZeroDivisionError
    assert pipeline.exam()["error"] is None


def test_only_one_of_many_takes_a_lease(pipeline):
    pipeline.receive(photograph())
    rivals = [leases.Lease(pipeline.ledger, Exam, [pipeline.exam()["id"]]) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda lease: lease.take(true()), rivals)) == 1


def test_a_lease_that_ran_out_is_taken_over_and_its_first_holder_can_write_no_more(pipeline):
    pipeline.receive(photograph())
    pipeline.grade_images()
    (exam_id,) = pipeline.due()
    first = leases.Lease(pipeline.ledger, Exam, [exam_id])
    assert first.take(true())
    assert pipeline.due() == []
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(leased_until=now() - timedelta(seconds=1)))
    assert pipeline.due() == [exam_id]
    with leased(leases.Lease(pipeline.ledger, Exam, [exam_id]), true()) as second:
        assert second
        with pytest.raises(LeaseLost), first.write():
            pass
        first.release()
        assert pipeline.due() == []


def test_a_lease_is_renewed_while_its_task_runs(pipeline, monkeypatch):
    monkeypatch.setattr(leases, "LEASE", timedelta(seconds=0.2))
    pipeline.receive(photograph())
    with leased(leases.Lease(pipeline.ledger, Exam, [pipeline.exam()["id"]]), true()):
        first = pipeline.rows(Exam)[0].leased_until
        assert wait_for(lambda: pipeline.rows(Exam)[0].leased_until > first)
