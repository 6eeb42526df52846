"""A unit's watched folder, looked at one step at a time under a clock that the test moves."""

import os
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sqlalchemy import true, update

from dicom_node import MAX_OBJECT_BYTES
from harness.reading_room import open_room, words
from harness.tools import wait_for
from rop_clinical.record import Details
from rop_worker.config.settings import Settings, load_settings
from rop_worker.intake.files import MOST_FILES
from rop_worker.intake.importing import Importer
from rop_worker.intake.reader import PictureReader
from rop_worker.intake.watched import watcher
from rop_worker.intake.watched.listing import list_folder
from rop_worker.intake.watched.watcher import FolderWatcher, register_folders
from rop_worker.intake.watched.wholeness import Wholeness, wholeness_of
from rop_worker.ledger import RECORDS, Exam, HandledFile, Loss, UnplacedFile, WatchedFolder, leased, now
from rop_worker.monitoring.unplaced import read_unplaced
from rop_worker.pipeline.runtime.checks import _watched_folder
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from tests.support.folders import exif_of, folder_of
from tests.support.infants import BORN, ago, images_of
from tests.support.pipeline import encoded, one_database, photograph, transcoded

_random = np.random.default_rng(0)


def picture(kind="JPEG", **options):
    file = BytesIO()
    Image.fromarray(_random.integers(1, 255, (64, 64, 3), np.uint8)).save(file, kind, **options)
    return file.getvalue()


def taken_on(day):
    return picture(exif=exif_of(day))


class Share:
    """The north unit's folder, and a watcher of it."""

    def __init__(self, pipeline, importer):
        self.pipeline, self.importer, self.root = pipeline, importer, importer.settings.watched_folders["north"]
        self.seconds = 0
        self.restart()

    def restart(self):
        self.watcher = FolderWatcher(self.importer, "north", lambda: None, lambda: self.seconds)

    def enrol(self, patient_id, unit="north", **options):
        with self.pipeline.ledger.write(lock=RECORDS) as session:
            details = Details(name="Secret^Ada", born=BORN)
            enrol(
                session,
                self.importer.settings,
                Actor("nurse"),
                IdInUnit(unit, patient_id),
                details,
                is_new=True,
                **options,
            )

    def put(self, name, content=None, day=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture() if content is None else content)
        if day:
            moment = datetime.combine(day, time(9)).timestamp()
            os.utime(path, (moment, moment))
        return path

    def wait(self, seconds=2.5):
        """Look now, and again after this long."""
        with leased(self.watcher._lease, true()):
            self.watcher.look()
            self.seconds += seconds
            self.watcher.look()

    def exams(self):
        return sorted((exam.patient_id, exam.day, exam.image_count) for exam in self.pipeline.rows(Exam))

    def unplaced(self):
        with self.pipeline.ledger.read() as session:
            return {each.what: each.why for each in read_unplaced(session)}


@pytest.fixture(scope="module")
def reader():
    """One child process for every test, since each takes half a second to start."""
    with closing(PictureReader(Settings())) as opened:
        yield opened


@pytest.fixture
def share(pipeline, reader, tmp_path):
    (tmp_path / "north").mkdir()
    units = {"north": {"callers": ["NORTH"], "watch_folder": tmp_path / "north"}, "south": {}}
    pipeline.settings = Settings(**pipeline.settings.model_dump(exclude_unset=True), units=units)
    register_folders(pipeline.settings, pipeline.ledger)
    importer = Importer(pipeline.settings, pipeline.ledger, pipeline.spool, pipeline.metrics)
    importer.reader = reader
    opened = Share(pipeline, importer)
    opened.enrol("N1")
    return opened


def test_files_are_imported_once_and_left_alone(share):
    first = share.put("n1 /OD/1.bmp", picture("BMP"), ago(7))
    for litter in ("Thumbs.db", "n1 /.DS_Store", "@eaDir/1.jpg"):
        share.put(litter, b"\0\1" * 100)
    share.put("n1 /notes.txt", b"Fed at nine.")
    share.wait(0.1)
    assert share.exams() == []
    share.wait()
    assert share.exams() == [("N1", ago(7), 1)]

    share.restart()
    share.wait()
    assert share.pipeline.metric("rop_images_received_total", outcome="duplicate") == 0
    shutil.copy2(first, first.with_name("1 - Copy.bmp"))
    share.wait()
    assert share.exams() == [("N1", ago(7), 1)]

    share.put("n1 /OD/1.bmp", picture("BMP"), ago(7))  # Its name, size and time are as before.
    next_week = share.put("n1 /OD/2.jpg")
    share.wait()
    assert share.exams() == [("N1", ago(7), 2), ("N1", date.today(), 1)]
    assert share.unplaced() == {}
    assert first.exists() and next_week.exists()


@one_database
def test_the_day_is_the_first_that_is_possible(share):
    share.put("N1/exif.jpg", taken_on(ago(21)))
    share.put("N1/reset.jpg", taken_on(date(2001, 1, 1)), ago(14))
    share.put("N1/no-clock.jpg", day=date(1980, 1, 1))
    share.put("N1/fast-clock.jpg", day=ago(-30))
    share.put("N1/unborn.jpg", day=BORN - timedelta(days=1))
    share.wait()
    assert share.exams() == [("N1", ago(21), 1), ("N1", ago(14), 1)]
    assert all("a clock is wrong" in share.unplaced()[f"N1/{name}-clock.jpg"] for name in ("no", "fast"))
    assert "before this infant's birth" in share.unplaced()["N1/unborn.jpg"]

    share.wait()
    share.put("N1/late.jpg", day=ago(21))  # It comes out of order, and the file that waits does not hold it up.
    share.wait(0.3)
    assert share.exams() == [("N1", ago(21), 2), ("N1", ago(14), 1)]


@one_database
def test_a_paused_copy_waits_and_its_exam_lacks_it_meanwhile(share):
    content = picture()
    share.put("N1/OD_1.jpg")
    share.put("N1/OD_2.jpg", content[:2000])
    share.put("N1/OD_3.jpg.part", picture())
    share.put("N1/OD_1.jpg.part", content[:2000])  # It is left over from a first try.
    share.wait(1)
    assert share.unplaced() == {}
    share.restart()
    share.wait(600)
    assert share.exams() == [("N1", date.today(), 1)]
    assert share.unplaced().keys() == {"N1/OD_1.jpg.part", "N1/OD_2.jpg", "N1/OD_3.jpg.part"}
    assert len(share.pipeline.rows(Loss)) == 2

    (share.root / "N1/OD_1.jpg.part").unlink()
    share.put("N1/OD_2.jpg", content)
    (share.root / "N1/OD_3.jpg.part").rename(share.root / "N1/OD_3.jpg")
    share.wait()
    assert share.exams() == [("N1", date.today(), 3)]
    assert (share.unplaced(), share.pipeline.rows(Loss)) == ({}, [])


WHOLE_FILES = {kind: picture(kind) for kind in ("JPEG", "PNG", "BMP", "TIFF")}
WHOLE_FILES["JPEG with a thumbnail"] = picture(exif=b"Exif\0\0" + picture())
WHOLE_FILES["progressive JPEG"] = picture(progressive=True)
WHOLE_FILES["compressed TIFF"] = picture("TIFF", compression="tiff_lzw")
WHOLE_FILES["DICOM"] = encoded(photograph())
WHOLE_FILES["compressed DICOM"] = encoded(transcoded(photograph()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", WHOLE_FILES)
@given(st.floats(0, 1))
def test_no_part_of_a_file_passes_for_the_whole(kind, share_copied):
    content = WHOLE_FILES[kind]
    part = content[: int((len(content) - 64) * share_copied)]
    assert wholeness_of(content) is Wholeness.WHOLE
    assert wholeness_of(part) is Wholeness.PARTIAL
    if len(content) - len(part) >= 4096:
        assert wholeness_of(part.ljust(len(content), b"\0")) is not Wholeness.WHOLE


@one_database
def test_no_id_is_guessed_and_what_waits_is_listed_until_put_right(share, rop, caplog):
    for patient_id in ("0042", "T7-a", "T7-A", "12/26"):
        share.enrol(patient_id)
    share.enrol("S1", "south")
    waiting = ["42/1.jpg", "T7/1.jpg", "t7-a/1.jpg", "S1/1.jpg", "Secret.jpg", "N1/0042/1.jpg"]
    for name in (*waiting, "12_26/1.jpg", "T7-A/1.jpg", *(f"Secret Ada/{number}.jpg" for number in range(6))):
        share.put(name)
    (share.root / "N1/link").symlink_to(share.root / "T7-A")
    share.wait()
    assert [patient_id for patient_id, _, _ in share.exams()] == ["12/26", "T7-A"]
    assert share.unplaced().keys() == {*waiting, "N1/link", "Secret Ada/ (6 files)"}
    assert "several infants" in share.unplaced()["t7-a/1.jpg"]
    assert share.pipeline.metric("rop_unplaced_files") == 13
    assert "Not imported: Secret.jpg in unit north: it is in no subfolder" in rop("status")
    assert _watched_folder("north", share.pipeline.settings).endswith("13 files, which rop status names")
    with open_room(share.pipeline) as room:
        north = room.user("north", "reader", ["north"])
        assert "Secret Ada/ (6 files)" in words(north.get("/infants"))
        assert "Secret" not in words(room.user("south", "reader", ["south"]).get("/infants")).partition("Owed")[0]
        unknown = [share.put(f"X{number}/1.jpg") for number in range(20)]
        share.wait()
        assert "And 3 more" in words(north.get("/infants"))

    for path in unknown:
        path.unlink()
    (share.root / "42").rename(share.root / "0042")
    share.enrol("T7")
    shutil.rmtree(share.root / "Secret Ada")
    share.wait()
    assert [patient_id for patient_id, _, _ in share.exams()] == ["0042", "12/26", "T7", "T7-A"]
    assert share.unplaced().keys() == {*waiting[2:], "N1/link"}
    assert "secret" not in caplog.text.lower()


@one_database
def test_a_file_that_is_named_for_another_infant_waits(share):
    for patient_id in ("70412", "70412-B", "70412/3", "00007"):
        share.enrol(patient_id)
    waiting = {"N1/70412_OD.jpg", "N1/Smith 70412-b/1.jpg", "70412/70412-B_1.jpg", "70412/3/1.jpg", "N1/70412_3.jpg"}
    for name in (*waiting, "70412-B/70412-B_1.jpg", "N1/IMG_00007.jpg", "N1/704120.jpg", os.fsdecode(b"N1/b\xe9b\xe9")):
        share.put(name)
    share.wait()
    assert share.exams() == [("70412-B", date.today(), 1), ("N1", date.today(), 3)]
    assert share.unplaced().keys() == waiting


@one_database
def test_a_photograph_that_is_moved_to_a_twin_is_disputed(share):
    share.enrol("N2")
    share.put("N1/1.jpg")
    share.wait()
    (share.root / "N1").rename(share.root / "N2")
    share.wait()
    share.pipeline.settle()
    assert [exam.disputed for exam in share.pipeline.rows(Exam)] == [True, True]


@one_database
def test_what_is_past_a_limit_is_refused_at_once(share):
    share.enrol("N2")
    os.truncate(share.put("N1/huge.jpg"), MAX_OBJECT_BYTES + 1)
    share.put("N2/1.jpg")
    for number in range(MOST_FILES):
        share.put(f"N2/card/{number}.jpg", b"")
    share.wait(0.3)
    assert "limit" in share.unplaced()["N1/huge.jpg"]
    assert "over 500 new files" in share.unplaced()["N2/ (501 files)"]
    assert share.exams() == [("N1", date.today(), 0)]
    shutil.rmtree(share.root / "N2/card")
    share.wait(0.3)
    assert ("N2", date.today(), 1) in share.exams()


@one_database
def test_another_infants_file_puts_an_earlier_days_in_doubt_too(share):
    share.put("N1/a.jpg", day=ago(7))
    share.put("N1/b.dcm", encoded(photograph(patient_id="N2", patient_name="Other^Infant")))
    share.wait()
    assert share.exams() == []


@one_database
def test_a_share_that_drops_during_an_import_loses_nothing(share, monkeypatch):
    share.put("N1/1.jpg")
    away = share.root.with_name("away")
    import_files = share.importer.import_files

    def import_without_the_share(*arguments, **options):
        share.root.rename(away)
        return import_files(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(share.importer, "import_files", import_without_the_share)
        share.wait()
    away.rename(share.root)
    assert "cannot be read" in share.unplaced()["N1/1.jpg"]
    share.wait(20)
    assert share.exams() == [("N1", date.today(), 1)]
    assert (share.unplaced(), share.pipeline.rows(Loss)) == ({}, [])


@one_database
def test_an_unmounted_share_does_not_pass_for_an_empty_folder(share, monkeypatch):
    monkeypatch.setattr(Path, "is_mount", lambda _: True)
    share.wait()
    monkeypatch.setattr(Path, "is_mount", lambda _: False)
    share.wait()
    assert "no longer mounted" in share.unplaced()["The watched folder"]
    monkeypatch.setattr(Path, "is_mount", lambda _: True)
    share.wait()
    assert share.unplaced() == {}


@one_database
def test_twins_under_one_id_are_not_chosen_between(share):
    share.pipeline.intake = share.importer.intake
    share.pipeline.receive(*images_of("N1", 0, sides="R", patient_name="Secret^Bea"), caller="NORTH")
    share.put("N1/1.jpg")
    share.wait()
    assert "may be twins" in share.unplaced()["N1/1.jpg"]
    since = share.pipeline.rows(UnplacedFile)[0].since
    share.restart()
    share.wait()
    assert [row.since for row in share.pipeline.rows(UnplacedFile)] == [since]


@one_database
def test_refusals_outlast_a_restart_and_another_infants_file_puts_later_ones_in_doubt(share):
    foreign = share.put("N1/a.dcm", encoded(photograph(patient_id="N2", patient_name="Other^Infant")))
    share.wait()
    share.restart()
    share.put("N1/b.jpg")
    share.wait()
    assert share.exams() == []
    assert "names another infant" in share.unplaced()["N1/a.dcm"]
    assert "lies among" in share.unplaced()["N1/b.jpg"]
    foreign.unlink()
    share.put("N1/b.jpg")
    share.wait()
    assert (share.exams(), share.unplaced()) == ([("N1", date.today(), 1)], {})


@one_database
def test_a_full_disk_or_an_absent_folder_is_shown_and_loses_nothing(share, monkeypatch):
    share.put("N1/1.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(share.importer.intake, "fault", lambda: "the disk is nearly full")
        share.wait()
    assert "nearly full" in share.unplaced()["N1/1.jpg"]
    away = share.root.rename(share.root.with_name("away"))
    share.wait()
    assert "cannot be read" in share.unplaced()["The watched folder"]
    assert share.pipeline.metric("rop_unread_folders") == 1
    with pytest.raises(UserError, match="cannot be read"):
        _watched_folder("north", share.pipeline.settings)
    away.rename(share.root)
    share.wait(20)
    assert (len(share.exams()), share.unplaced()) == (1, {})
    with share.pipeline.ledger.write() as session:
        session.execute(update(WatchedFolder).values(looked_at=now() - timedelta(minutes=3)))
    assert "not reading it" in share.unplaced()["The watched folder"]


@one_database
def test_of_two_watchers_one_imports(share):
    stop = threading.Event()
    imports = []
    watchers = [FolderWatcher(share.importer, "north", lambda: imports.append("done")) for _ in range(2)]
    threads = [threading.Thread(target=each.run_until, args=[stop]) for each in watchers]
    share.put("N1/1.dcm", encoded(images_of("N1", 0, sides="R", patient_name="Secret^Ada")[0]))
    for thread in threads:
        thread.start()
    try:
        wait_for(lambda: share.pipeline.rows(HandledFile), 10)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert imports == ["done"]
    assert [folder.lease for folder in share.pipeline.rows(WatchedFolder)] == [None]


def test_erasure_leaves_no_name(share, rop, tmp_path):
    config = tmp_path / "rop.toml"
    config.write_text('[units.north]\ncallers = ["NORTH"]\nwatch_folder = "north"')
    share.put("N1/1.dcm", encoded(images_of("N1", 0, sides="R", patient_name="Secret^Ada")[0]))
    share.put("Secret Ada.jpg")
    share.wait()
    (share.root / "N2").mkdir()
    with pytest.raises(UserError, match="starting in 'N1'"):
        rop("infant", "erase", "N1", "--yes", "--config", config)
    (share.root / "N1").rename(share.root / "N2/n1")  # Without N1's record, these files would pass for N2's.
    with pytest.raises(UserError, match="starting in 'N2'"):
        rop("infant", "erase", "N1", "--yes", "--config", config)
    away = share.root.rename(tmp_path / "away")
    with pytest.raises(UserError, match="cannot be read"):
        rop("infant", "erase", "N1", "--yes", "--config", config)
    away.rename(share.root)
    shutil.rmtree(share.root / "N2")
    rop("infant", "erase", "N1", "--yes", "--config", config)
    assert share.pipeline.rows(HandledFile) == share.pipeline.rows(UnplacedFile) == []


def test_folders_may_not_overlap_and_a_unit_does_not_inherit_one(tmp_path):
    units = {"north": {"callers": ["NORTH"]}}
    assert load_settings(watch_folder=tmp_path, units=units).watched_folders == {"": tmp_path}
    units["north"]["watch_folder"] = tmp_path / "north"
    for clash in ({"units": units}, {"data_dir": tmp_path / "data"}):
        with pytest.raises(UserError, match="must be apart"):
            load_settings(watch_folder=tmp_path, **clash)


def test_an_exam_lacks_what_waits_for_a_person_in_its_subfolder_until_that_is_settled(share):
    share.enrol("N-10457")
    share.put("N1/OD/1.jpg")
    stray = share.put("N1/OD/N-10457_2.jpg")
    link = share.root / "N1/OD/3.jpg"
    link.symlink_to(stray)
    share.wait()
    assert len(share.pipeline.rows(Loss)) == 2

    share.restart()
    share.wait()
    assert len(share.pipeline.rows(Loss)) == 2
    link.unlink()
    share.wait()
    assert len(share.pipeline.rows(Loss)) == 1
    stray.rename(stray.with_name("2.jpg"))
    share.restart()
    share.wait()
    assert (share.exams(), share.pipeline.rows(Loss)) == ([("N1", date.today(), 2)], [])


def lacking(share):
    """The patient ID of each exam, once for each file that it lacks."""
    patient_ids = {exam.id: exam.patient_id for exam in share.pipeline.rows(Exam)}
    return sorted(patient_ids[loss.exam_id] for loss in share.pipeline.rows(Loss))


@one_database
@pytest.mark.parametrize("name", ["OD/4.jpg", "OD/4.jpg.part", "OD/~camera.tmp"])
def test_an_exam_that_is_finished_while_a_file_is_being_copied_is_not_routine(share, name):
    content = folder_of(share.root.parent, ["4.jpg"]).joinpath("4.jpg").read_bytes()
    folder_of(share.root / "N1")
    share.wait(0.3)
    for length in (500, 1000):  # It grows at every look.
        path = share.put(f"N1/{name}", content[:length])
        share.seconds += 0.25
        share.wait(0)
    share.pipeline.settle()
    assert share.pipeline.exam()["priority"] == "incomplete"
    if name == "OD/4.jpg":
        with open_room(share.pipeline) as room:
            imager, home = room.user("imager", "imager", ["north"]), f"/round/{share.pipeline.rows(Exam)[0].infant_id}"
            assert "still being saved" in words(imager.submit(f"{home}/finish"))

    share.put(f"N1/{name}", content)
    path.rename(share.root / "N1/OD/4.jpg")
    share.wait(0)
    assert lacking(share) == ["N1"]
    share.wait(0.3)
    assert (share.exams(), lacking(share)) == ([("N1", date.today(), 7)], [])


@one_database
def test_a_copy_that_is_taken_back_at_once_is_forgotten_and_one_that_had_stopped_is_not(share):
    share.put("N1/1.jpg")
    for seconds, left in ((0.3, []), (30, ["N1"])):
        path = share.put("N1/2.jpg", picture()[:2000])
        share.wait(0.3)
        assert lacking(share) == ["N1"]
        share.wait(seconds)
        path.unlink()
        share.wait()
        assert lacking(share) == left


@one_database
def test_a_slow_copy_does_not_join_the_earlier_exam_that_lacked_it(share):
    content = picture()
    share.put("N1/1.jpg", day=ago(7))
    share.put("N1/2.jpg", content[:2000])
    share.wait()
    share.put("N1/2.jpg", content)
    share.wait()
    assert (share.exams(), lacking(share)) == ([("N1", ago(7), 1), ("N1", date.today(), 1)], [])


@one_database
def test_a_file_in_no_subfolder_holds_back_the_exams_that_it_may_be_of(share):
    share.enrol("N-10457")
    share.put("N1/1.jpg")
    share.put("N-10457/1.jpg")
    named = share.put("N-10457_OD_2.jpg")
    share.put("notes.txt", b"Fed at nine.")
    share.wait()
    assert lacking(share) == ["N-10457"]
    nameless = share.put("OD_3.jpg")
    share.wait()
    assert lacking(share) == ["N-10457", "N-10457", "N1"]
    share.restart()
    with leased(share.watcher._lease, true()):
        share.watcher.look()  # It has read no file yet.
    assert len(lacking(share)) == 3
    named.unlink()
    nameless.rename(share.root / "N1/OD_3.jpg")
    share.wait()
    assert (share.exams(), lacking(share)) == ([("N-10457", date.today(), 1), ("N1", date.today(), 2)], [])


@one_database
def test_a_file_that_has_long_been_in_no_subfolder_holds_back_no_new_exam(share, monkeypatch):
    def list_as_if_days_had_passed(root, name):
        listing = list_folder(root, name)
        version = listing.files["stray.jpg"]
        listing.files["stray.jpg"] = replace(version, changed_ns=version.changed_ns - 10**15)
        return listing

    monkeypatch.setattr(watcher, "list_folder", list_as_if_days_had_passed)
    share.put("stray.jpg")
    share.put("N1/1.jpg")
    share.wait()
    assert (len(share.exams()), lacking(share)) == (1, [])
