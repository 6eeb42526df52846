"""The day that a photograph counts for."""

import os
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rop_worker.files.photographs import time_in_exif
from rop_worker.intake.days import UnknownDayError, day_of_photograph
from rop_worker.intake.files import files_in
from rop_worker.intake.importing import ImportChannel, ImportOptions
from tests.rop_worker.intake.test_importing import saved
from tests.rop_worker.intake.test_later_imports import bring, exams  # noqa: F401
from tests.support.folders import NURSE, folder_of
from tests.support.infants import ago, images_of
from tests.support.pipeline import one_database

BORN = date(2026, 11, 1)
PRESENT = datetime(2027, 1, 4, 10)
EARLIER = datetime(2026, 12, 14, 9)
RESET = datetime(2001, 1, 1)


@pytest.mark.parametrize(
    ("in_exif", "modified", "day", "dated_by"),
    [
        (EARLIER, PRESENT, EARLIER, "exif"),  # A copy has reset the file's date.
        (EARLIER, RESET, EARLIER, "exif"),
        (None, EARLIER, EARLIER, "file"),
        (RESET, EARLIER, EARLIER, "file"),
        (PRESENT + timedelta(days=30), EARLIER, EARLIER, "file"),
        (PRESENT, EARLIER, EARLIER, "file"),  # The camera's clock is three weeks fast.
        (PRESENT, PRESENT - timedelta(hours=12), PRESENT, "exif"),  # The card keeps another time zone.
        (RESET, PRESENT, PRESENT, "file"),
        (None, None, PRESENT, "arrival"),
    ],
)
def test_the_day_is_the_best_that_is_possible(in_exif, modified, day, dated_by):
    dated = day_of_photograph(in_exif, modified, BORN, PRESENT)
    assert (dated.day, dated.dated_by, dated.is_present_visit) == (day.date(), dated_by, day == PRESENT)


@pytest.mark.parametrize("minutes", [-30, 30])
def test_a_visit_goes_on_across_midnight(minutes):
    midnight, half = datetime(2027, 1, 4), timedelta(minutes=minutes)
    assert day_of_photograph(midnight + half, None, BORN, midnight - half).on is None


_MOMENTS = st.none() | st.datetimes(datetime(2024, 1, 1), datetime(2027, 3, 1))


@given(_MOMENTS, _MOMENTS)
def test_a_dated_photograph_counts_for_today_only_if_one_of_its_dates_says_so(in_exif, modified):
    stated = [moment.date() for moment in (in_exif, modified) if moment]
    try:
        dated = day_of_photograph(in_exif, modified, BORN, PRESENT)
    except UnknownDayError:
        assert any(not BORN <= day <= PRESENT.date() for day in stated)
    else:
        assert BORN <= dated.day <= PRESENT.date()
        assert dated.day in stated or not stated


@pytest.mark.parametrize("name", ["1.jpg", "1.png", "1.tif"])
def test_each_format_that_has_exif_gives_its_time(tmp_path, name):
    assert time_in_exif(folder_of(tmp_path, [name], taken=EARLIER) / name) == EARLIER
    assert time_in_exif(folder_of(tmp_path, [name]) / name) is None


@one_database
def test_old_photographs_do_not_end_the_exam_that_is_owed(pipeline, rop, infant, tmp_path):
    printed = rop("import", folder_of(tmp_path / "in", taken=ago(21)), "--patient", "A1")
    assert f"of {ago(21)} has 6 images.\nThat day is from the camera's clock." in printed
    pipeline.settle()
    (owed,) = rop("infant", "show", "A1", "--json")["owed"]
    assert date.fromisoformat(owed["by"]) < ago(0)


@one_database
def test_a_folder_of_several_days_gives_an_exam_for_each_and_a_stated_day_wins(pipeline, bring, tmp_path):  # noqa: F811
    for folder, on in ((tmp_path / "in", None), (tmp_path / "stated", ago(3))):
        folder_of(folder, ["a.jpg", "e.jpg"], taken=ago(0))
        folder_of(folder, ["b.jpg", "f.jpg"], taken=ago(14))
        folder_of(folder, ["c.png"], modified=ago(7))
        assert bring(folder, on=on) == ["stored"] * 5
    assert exams(pipeline) == [("A1", ago(14), 2, 0), ("A1", ago(7), 1, 0), ("A1", ago(3), 5, 0), ("A1", ago(0), 2, 0)]


@one_database
def test_a_day_that_cannot_be_known_is_asked_for_and_begins_no_exam(pipeline, rop, infant, tmp_path):
    folder = folder_of(tmp_path / "in", ["1.jpg"], taken=RESET, modified=RESET)
    assert "Import again with --on DATE" in rop("import", folder, "--patient", "A1", exit_code=1)
    assert exams(pipeline) == []
    rop("import", folder, "--patient", "A1", "--on", ago(2))
    assert "1 imported before" in rop("import", folder, "--patient", "A1")
    assert exams(pipeline) == [("A1", ago(2), 1, 0)]


@one_database
@pytest.mark.parametrize(("days_ago", "counts"), [(14, [(14, 2)]), (0, [(14, 1), (0, 1)])])
def test_a_copy_among_old_photographs_does_not_pass_for_todays(pipeline, bring, tmp_path, days_ago, counts):  # noqa: F811
    folder = folder_of(folder_of(tmp_path / "in", ["a.png"]), ["b.jpg"], taken=ago(14))
    assert bring(folder) == ["undated", "stored"]
    assert bring(folder) == ["undated", "repeat"]
    assert exams(pipeline) == [("A1", ago(14), 1, 1)]
    assert bring(folder / "a.png", on=ago(days_ago)) == ["stored"]
    assert exams(pipeline) == [("A1", ago(days), images, 0) for days, images in counts]


@one_database
def test_each_exam_of_an_import_that_is_cut_short_lacks_the_rest(pipeline, importer, infant, bring, tmp_path):  # noqa: F811
    folder = folder_of(folder_of(tmp_path / "in", ["a.jpg"], taken=ago(14)), ["b.jpg", "c.jpg"], taken=ago(7))
    *first, last = files_in(folder)
    importer.import_files(infant, first, ImportChannel.UPLOAD, NURSE, ImportOptions(to_follow=[last.name]))
    assert exams(pipeline) == [("A1", ago(14), 1, 1), ("A1", ago(7), 1, 1)]
    bring(folder)
    assert exams(pipeline) == [("A1", ago(14), 1, 0), ("A1", ago(7), 2, 0)]


@one_database
def test_a_dicom_file_with_no_date_has_its_files_and_keeps_it(pipeline, bring, tmp_path):  # noqa: F811
    (image,) = images_of("A1", 0, sides="R")
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate", "AcquisitionDateTime", "ContentDate"):
        image.pop(keyword, None)
    path = saved(tmp_path / "in", [image]) / "0.dcm"
    last_week = (datetime.now() - timedelta(days=7)).timestamp()
    os.utime(path, (last_week, last_week))
    assert bring(path) == ["stored"]
    path.touch()
    assert (bring(path), exams(pipeline)) == (["repeat"], [("A1", ago(7), 1, 0)])
