"""What happened after a backup must not be undone by restoring it."""

import re

import pytest
from pydicom import dcmread

from harness.fake_grader import Shows
from harness.reading_room import open_room
from rop_worker.config.settings import Settings
from rop_worker.ledger.storage.backup import back_up
from rop_worker.records.results import retry
from tests.support.infants import images_of, signed, treat, visit
from tests.support.pipeline import one_database, open_pipeline


@pytest.fixture
def restore(pipeline, rop, tmp_path):
    """Restores the backup to a new site, and gives its settings and what the command printed."""

    def run():
        target = tmp_path / "restored"
        printed = rop("restore", tmp_path / "backup", ROP_DATA_DIR=str(target), ROP_DATABASE_URL=None)
        return Settings(data_dir=target, quiet_seconds=0, min_free_megabytes=1), printed

    return run


def sent_to(folder):
    """Empties the folder, and gives each report's patient and priority."""
    found = []
    for path in folder.glob("*.dcm"):
        report = dcmread(path)
        found.append((report.PatientID, re.match(r"ROP (\w+)", report.SeriesDescription)[1]))
        path.unlink()
    return sorted(found)


def test_an_old_preliminary_routine_does_not_follow_a_signed_urgent(pipeline, restore, tmp_path):
    (pacs := tmp_path / "pacs").mkdir()
    url = f"{pacs.as_uri()}?objects=sr"
    pipeline.send_to(url)
    with open_room(pipeline) as room:
        room.add("reader")
    unsent, other = visit(pipeline, "UNSENT", 1), visit(pipeline, "OTHER", 1)
    visit(pipeline, "ILL", 1, Shows.STAGE_THREE)
    pipeline.receive(*images_of("UNGRADED", 1))
    back_up(pipeline.settings, tmp_path / "backup")
    treat(pipeline, unsent)
    pipeline.deliver()
    assert ("UNSENT", "URGENT") in sent_to(pacs)

    settings, printed = restore()
    assert unsent()["id"][:8] in printed
    with open_pipeline(settings, pipeline.pool) as restored:
        restored.send_to(url)
        visit(restored, "SINCE", 0)
        restored.deliver()
        assert sent_to(pacs) == [("ILL", "URGENT"), ("SINCE", "ROUTINE")]
        signed(restored, restored.exam("UNGRADED"))
        retry.resend(restored.ledger, other()["id"], [pacs.as_uri()])
        restored.settle()
        restored.deliver()
        assert sent_to(pacs) == [("OTHER", "ROUTINE"), ("UNGRADED", "ROUTINE")]


@one_database
def test_a_removed_users_token_stays_ended_and_what_is_lost_is_listed(pipeline, rop, restore, tmp_path):
    with open_room(pipeline) as room:
        program = room.program("ada", "reader")
        assert program.get("/api/exams").status_code == 200
    back_up(pipeline.settings, tmp_path / "backup")
    rop("user", "remove", "ada")

    settings, printed = restore()
    assert re.search("Enrol again each infant.*accounts that had been removed: ada", printed, re.DOTALL)
    with open_pipeline(settings) as restored, open_room(restored) as room:
        assert program.get(f"{room.url}/api/exams").status_code == 401


@one_database
@pytest.mark.parametrize("is_signed", [True, False])
def test_a_waiting_routine_is_listed_and_held_back_if_a_reader_may_have_corrected_it(
    pipeline, restore, tmp_path, is_signed
):
    (pacs := tmp_path / "pacs").mkdir()
    url = f"{pacs.as_uri()}?objects=sr"
    pipeline.send_to(url)
    exam = visit(pipeline, "A", 1)
    if is_signed:
        signed(pipeline, exam())
        pipeline.settle()
    back_up(pipeline.settings, tmp_path / "backup")

    settings, printed = restore()
    assert exam()["id"][:8] in printed
    with open_pipeline(settings, pipeline.pool) as restored:
        restored.send_to(url)
        restored.deliver()
        assert sent_to(pacs) == ([] if is_signed else [("A", "ROUTINE")])
        assert restored.exam()["state"] == ("reported" if is_signed else "delivered")
