"""`rop backup` and `rop restore`, on a ledger in use."""

import json
import shutil
from hashlib import sha256

import pytest
from sqlalchemy import MetaData, text

from harness.fake_grader import Shows
from harness.service import rop
from harness.tools import free_port, run
from rop_worker.config.settings import Settings
from rop_worker.datasets.importers.reader_codes import site_key
from rop_worker.ledger import open_ledger
from rop_worker.ledger.database import connect_ledger, migrate
from rop_worker.ledger.storage import backup
from rop_worker.ledger.storage.backup import back_up, restore_backup
from rop_worker.ledger.storage.retention import remove_expired
from rop_worker.text.errors import UserError
from tests.support.pipeline import one_database, open_pipeline, photograph


@pytest.fixture(params=["sqlite", "postgresql"])
def empty(request, tmp_path):
    """The settings of a site to restore to."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    return Settings(data_dir=tmp_path / "restored", database_url=url, quiet_seconds=0, min_free_megabytes=1)


@pytest.fixture(autouse=True)
def rows_in_several_batches(monkeypatch):
    monkeypatch.setattr(backup, "_ROWS_AT_ONCE", 1)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "the backup"


@pytest.fixture
def saved(pipeline, folder):
    pipeline.receive(photograph())
    back_up(pipeline.settings, folder)
    return folder


def rows(settings):
    with connect_ledger(settings, create=False) as ledger, ledger.snapshot() as connection:
        schema = MetaData()
        schema.reflect(connection)
        found = {}
        for name, table in schema.tables.items():
            columns = [column for column in table.columns if column.name != "possible_stores"]  # A restore adds to it.
            found[name] = sorted(map(str, connection.execute(table.select().with_only_columns(*columns))))
        return found


def files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.glob("*/*/*")}


def test_a_restored_site_has_every_row_and_file_and_finishes_what_was_in_hand(pipeline, folder, empty, orthanc):
    pipeline.send_to(orthanc.url)
    pipeline.receive(photograph(patient_id="A", patient_name="Müller^Zoë", study_uid="2.25.1"))
    pipeline.grade()
    pipeline.receive(photograph(patient_id="B", study_uid="2.25.2"))
    assert back_up(pipeline.settings, folder).exams == 2
    restore_backup(empty, folder)
    assert rows(empty) == rows(pipeline.settings)
    assert files(empty.data_dir) == files(pipeline.settings.data_dir) != {}
    for path in (folder, *folder.rglob("*"), empty.data_dir, *empty.data_dir.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0, path

    with open_pipeline(empty, pipeline.pool) as restored:
        restored.send_to(orthanc.url)
        restored.receive(photograph(patient_id="C", study_uid="2.25.3"))
        restored.grade()
        restored.deliver()
        assert [exam["state"] for exam in restored.exams()] == ["delivered"] * 3
    assert sorted(dataset.PatientID for dataset in orthanc.wait_for_datasets(6)) == list("AABBCC")


def test_after_a_restore_an_urgent_revision_reaches_the_pacs_under_uids_of_its_own(pipeline, folder, tmp_path, orthanc):
    """Orthanc answers Success to an object whose UID it holds, and keeps the earlier one."""

    def report(site, *images):
        site.send_to(orthanc.url)
        site.receive(*images)
        site.grade()
        site.deliver()

    report(pipeline, photograph("R"), photograph("L"))
    back_up(pipeline.settings, folder)
    report(pipeline, photograph("R"))
    target = Settings(data_dir=tmp_path / "restored", quiet_seconds=0, min_free_megabytes=1)
    restore_backup(target, folder)
    with open_pipeline(target, pipeline.pool) as restored:
        report(restored, photograph("R", Shows.STAGE_THREE))
        assert (restored.exam()["revision"], restored.exam()["state"]) == (pipeline.exam()["revision"], "delivered")
    urgent = [each for each in orthanc.wait_for_datasets(6) if "URGENT" in each.SeriesDescription.upper()]
    assert sorted(each.Modality for each in urgent) == ["DOC", "SR"]
    assert len({each.SeriesInstanceUID for each in orthanc.datasets()}) == 6


@pytest.mark.parametrize("moment", ["first pass", "before the snapshot", "after the snapshot"])
def test_what_the_service_does_meanwhile_leaves_the_backup_consistent(pipeline, folder, tmp_path, monkeypatch, moment):
    """An exam arrives and retention clears another. The backup has the files of whichever state its ledger shows."""
    pipeline.send_to(f"dicom://PACS@127.0.0.1:{free_port()}")
    pipeline.receive(photograph(patient_id="old"))
    pipeline.grade()
    pipeline.deliver_unseen(days_ago=10)
    data_dir = pipeline.settings.data_dir
    states = [(rows(pipeline.settings), files(data_dir))]
    name = "_copy" if moment == "first pass" else "_copy_ledger"
    original = getattr(backup, name)

    def work():
        if len(states) == 1:
            pipeline.receive(photograph(patient_id="new", study_uid="2.25.2"))
            retaining = pipeline.settings.model_copy(update={"retention_days": 1})
            assert remove_expired(retaining, pipeline.ledger, pipeline.spool) == 1
            states.append((rows(pipeline.settings), files(data_dir)))

    def disturbed(*arguments):
        if moment == "before the snapshot":
            work()
        original(*arguments)
        work()

    monkeypatch.setattr(backup, name, disturbed)
    back_up(pipeline.settings, folder)
    monkeypatch.undo()
    target = Settings(data_dir=tmp_path / "restored", min_free_megabytes=1)
    restore_backup(target, folder)
    expected_rows, expected_files = states[0 if moment == "after the snapshot" else 1]
    assert rows(target) == expected_rows
    assert files(target.data_dir).keys() >= expected_files.keys()
    if moment == "first pass":
        assert files(target.data_dir) == expected_files


def test_a_backup_of_the_first_releases_tables_is_restored_and_upgraded(settings, folder, empty):
    settings.data_dir.mkdir()
    with connect_ledger(settings, create=True) as ledger, ledger.alter() as connection:
        migrate(connection, "0001")
        connection.execute(text("""INSERT INTO outboxes (id, destination, objects) VALUES ('1', 'PACS', '["pdf"]')"""))
    back_up(settings, folder)
    assert rows(settings)["alembic_version"] == ["('0001',)"]
    restore_backup(empty, folder)
    with open_ledger(empty, upgrade=False) as ledger, ledger.read() as session:
        assert session.scalar(text("SELECT destination FROM outboxes")) == "PACS"


def test_a_ledger_moves_out_of_a_database_that_is_not_utf8(postgres, folder, tmp_path):
    latin = Settings(data_dir=tmp_path / "data", database_url=postgres.create_database("LATIN1"))
    with connect_ledger(latin, create=True) as ledger, ledger.alter() as connection:
        migrate(connection, "0001")
        connection.execute(text("INSERT INTO outboxes (id, destination, objects) VALUES ('1', 'Zoë', '[]')"))
    back_up(latin, folder)
    with postgres.behind_pgbouncer(postgres.create_database()) as url:
        target = Settings(data_dir=tmp_path / "restored", database_url=url, min_free_megabytes=1)
        restore_backup(target, folder)
        assert back_up(target, tmp_path / "again").exams == 0
        assert "Zoë" in rows(target)["outboxes"][0]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def change_contents(folder, **values):
    (folder / "backup.json").write_text(json.dumps(json.loads((folder / "backup.json").read_text()) | values))


def list_a_file_outside(folder):
    (folder.parent / "outside").write_bytes(b"")
    (folder / "SHA256SUMS").write_text(f"{sha256().hexdigest()}  exams/../../outside\n")
    change_contents(folder, checksums=sha256((folder / "SHA256SUMS").read_bytes()).hexdigest())


@one_database
def test_a_damaged_backup_is_refused_and_a_whole_one_can_follow(saved, empty, tmp_path):
    damages = [
        (lambda copy: flip_a_bit(next(copy.glob("exams/*/*"))), r"\.dcm does not match its checksum"),
        (lambda copy: flip_a_bit(copy / "ledger.backup"), "ledger.backup does not match its checksum"),
        (lambda copy: next(copy.glob("exams/*/*")).unlink(), r"No such file or directory \(.*\.dcm\)"),
        (lambda copy: (copy / "SHA256SUMS").write_text(""), "SHA256SUMS does not match its checksum"),
        (lambda copy: (copy / "backup.json").unlink(), "not a finished backup"),
        (lambda copy: (copy / "backup.json").write_text("{"), "backup.json cannot be read"),
        (lambda copy: change_contents(copy, format=2), "newer release"),
        (list_a_file_outside, "none of ours"),
    ]
    for number, (damage, message) in enumerate(damages):
        copy = shutil.copytree(saved, tmp_path / f"copy {number}")
        damage(copy)
        with pytest.raises(UserError, match=message):
            restore_backup(empty, copy)
        assert files(empty.data_dir) == {}
    assert restore_backup(empty, saved)[0].exams == 1


@one_database
def test_nothing_is_overwritten(pipeline, saved, empty):
    before = rows(pipeline.settings), files(pipeline.settings.data_dir), files(saved)
    with pytest.raises(UserError, match="is not empty: it holds exams"):
        restore_backup(pipeline.settings, saved)
    with pytest.raises(UserError, match="is not empty; each backup"):
        back_up(pipeline.settings, saved)
    with pytest.raises(UserError, match="among the files to be backed up"):
        back_up(pipeline.settings, pipeline.settings.data_dir / "exams" / "backup")
    with open_pipeline(empty), pytest.raises(UserError, match="there is a ledger in"):
        restore_backup(empty, saved)
    assert (rows(pipeline.settings), files(pipeline.settings.data_dir), files(saved)) == before


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_a_backup_that_would_lack_its_files_or_fill_the_services_disk_is_refused(pipeline, folder, tmp_path):
    pipeline.receive(photograph())
    with pytest.raises(UserError, match="lacks this ledger's exams"):
        back_up(pipeline.settings.model_copy(update={"data_dir": tmp_path / "elsewhere"}), folder)
    with pytest.raises(UserError, match="MB are needed"):
        back_up(pipeline.settings.model_copy(update={"min_free_megabytes": 10**12}), folder)
    assert list(folder.iterdir()) == []


@one_database
def test_the_commands(pipeline, folder, tmp_path):
    pipeline.receive(photograph())
    config = tmp_path / "rop.toml"
    config.write_text('data_dir = "restored"')
    assert rop("backup", folder, "--data-dir", pipeline.settings.data_dir).stdout.startswith("Backed up 1 exam (")
    run("sh", "-c", 'cd "$0" && sha256sum --check SHA256SUMS', folder)
    assert rop("restore", folder, "--config", config).stdout.startswith("Restored 1 exam (")
    assert "Missing argument" in rop("restore", "--config", config).stderr
    again = rop("restore", folder, "--config", config)
    assert (again.returncode, len(again.stderr.splitlines())) == (1, 1)


@one_database
def test_readers_keep_their_codes_after_a_restore(pipeline, folder, tmp_path):
    key = site_key(pipeline.settings.data_dir)
    back_up(pipeline.settings, folder)
    restored = Settings(data_dir=tmp_path / "restored", min_free_megabytes=1)
    restore_backup(restored, folder)
    assert site_key(restored.data_dir) == key
