"""The commands in docs/reliability.md, on a ledger in use."""

import subprocess
import sys

from rop_worker.config.settings import Settings
from tests.support.pipeline import open_pipeline, photograph
from tests.support.postgres import Postgres
from tests.support.tools import run

COPY_SQLITE = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).backup(sqlite3.connect(sys.argv[2]))"


def half_done(pipeline, orthanc):
    """One exam awaits delivery and another awaits grading."""
    pipeline.send_to(orthanc.url)
    pipeline.receive(photograph(patient_id="A", study_uid="2.25.1"))
    pipeline.grade()
    pipeline.receive(photograph(patient_id="B", study_uid="2.25.2"))


def copy_files(source, target):
    run("cp", "-a", source / "exams", source / "reports", target)


def assert_finishes(settings, supervisor, orthanc):
    with open_pipeline(settings, supervisor) as pipeline:
        pipeline.send_to(orthanc.url)
        pipeline.grade()
        pipeline.deliver()
        assert [exam["state"] for exam in pipeline.exams()] == ["delivered"] * 2
    assert sorted(dataset.PatientID for dataset in orthanc.wait_for_datasets(4)) == list("AABB")


def test_a_restored_sqlite_site_finishes_what_was_in_hand(tmp_path, supervisor, orthanc):
    live, backup = tmp_path / "live", tmp_path / "backup"
    backup.mkdir()
    with open_pipeline(Settings(data_dir=live, quiet_seconds=0, min_free_megabytes=1), supervisor) as pipeline:
        half_done(pipeline, orthanc)
        subprocess.check_call([sys.executable, "-c", COPY_SQLITE, live / "ledger.sqlite", backup / "ledger.sqlite"])
        copy_files(live, backup)
    assert_finishes(Settings(data_dir=backup), supervisor, orthanc)


def test_a_restored_postgresql_site_finishes_what_was_in_hand(tmp_path, supervisor, orthanc):
    live, backup = tmp_path / "live", tmp_path / "backup"
    backup.mkdir()
    with Postgres() as postgres:
        settings = Settings(data_dir=live, database_url=postgres.url, quiet_seconds=0, min_free_megabytes=1)
        with open_pipeline(settings, supervisor) as pipeline:
            half_done(pipeline, orthanc)
            run("pg_dump", "--format=custom", "--file", backup / "ledger.dump", postgres.url)
            copy_files(live, backup)
        restored = postgres.url.removesuffix("postgres") + "restored"
        run("psql", postgres.url, "-c", "CREATE DATABASE restored")
        run("pg_restore", "--no-owner", "--dbname", restored, backup / "ledger.dump")
        assert_finishes(Settings(data_dir=backup, database_url=restored), supervisor, orthanc)
