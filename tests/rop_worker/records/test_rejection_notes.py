"""Rejection notes, sent to an archive that judges them as dcm4chee does."""

import pytest
from highdicom.ko import KeyObjectSelection
from pydicom import dcmread
from pydicom.uid import ComprehensiveSRStorage

from harness.fake_grader import Shows
from rop_clinical import Stage
from rop_worker.config.settings import Settings
from rop_worker.ledger.storage.backup import back_up, restore_backup
from rop_worker.pipeline.deliver.channels import DimseChannel
from tests.support.infants import signed, visit
from tests.support.pipeline import one_database, open_pipeline
from tests.support.scripted_pacs import Pacs


class Archive(Pacs):
    """`faults` gives a modality's next answers: a status, or a hang-up after the object is "kept" or "lost"."""

    def __init__(self):
        super().__init__()
        self.answer = self._judge
        self.faults, self.held, self.hidden, self.notes, self.statuses = {}, {}, set(), {}, []

    @property
    def visible(self):
        """The series numbers of the withdrawn revisions' objects that a user still sees."""
        shown = [each for uid, each in self.held.items() if uid not in self.hidden and each.Modality != "KO"]
        return [each.SeriesNumber for each in shown if "WITHDRAWN" not in each.SeriesDescription]

    def _judge(self, event):
        dataset = event.dataset
        faults = self.faults.get(dataset.Modality)
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return fault
        status = 0
        if dataset.Modality == "KO" and fault != "lost":
            status = self._reject(dataset)
            self.statuses.append(status)
        if status == 0 and fault != "lost":
            self.held[dataset.SOPInstanceUID] = dataset
        if fault:
            event.assoc.abort()
        return status

    def _reject(self, note):
        (study,) = note.CurrentRequestedProcedureEvidenceSequence
        listed = {
            item.ReferencedSOPInstanceUID: (series.SeriesInstanceUID, item.ReferencedSOPClassUID)
            for series in study.ReferencedSeriesSequence
            for item in series.ReferencedSOPSequence
        }
        self.notes.setdefault(note.SOPInstanceUID, set()).add(frozenset(listed))
        if note.SOPInstanceUID in self.held:
            return 0xA770
        for uid, place in listed.items():
            if uid not in self.held or place != (self.held[uid].SeriesInstanceUID, self.held[uid].SOPClassUID):
                return 0xA772
        self.hidden.update(listed)
        return 0


@pytest.fixture
def archive(pipeline):
    peer = Archive()
    pipeline.send_to(f"{peer.url}?objects=pdf+sr+rejection")
    yield peer
    assert all(len(contents) == 1 for contents in peer.notes.values()), "two different notes had one UID"
    peer.entity.shutdown()


def withdraw(pipeline, rop, exam):
    rop("withdraw", exam()["id"], "--reason", "Another infant")
    pipeline.settle()
    pipeline.deliver()


@one_database
@pytest.mark.parametrize(
    ("faults", "statuses"),
    [
        ({"SR": [0xC000]}, [0]),
        ({"DOC": [0xA700]}, [0]),
        ({"SR": [0xA900]}, [0]),  # It goes again as Enhanced SR.
        ({"DOC": [0xC000], "SR": [0xA700]}, []),
        ({"SR": ["kept"]}, [0]),
        ({"SR": ["lost"]}, [0xA772, 0, 0xA772]),
        ({"DOC": [0xC000], "SR": ["lost"]}, [0xA772]),
    ],
)
def test_whatever_arrived_is_hidden_and_nothing_is_left_parked(pipeline, rop, archive, faults, statuses):
    archive.faults = faults
    archive.start()
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    withdraw(pipeline, rop, exam)
    assert (archive.statuses, archive.visible, exam()["state"]) == (statuses, [], "withdrawn")


def test_a_revision_that_never_left_is_not_listed_and_a_note_can_be_sent_twice(pipeline, rop, archive):
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    archive.start()
    signed(pipeline, exam(), Stage.ONE)
    pipeline.settle()
    pipeline.skip_waits()
    pipeline.deliver()
    assert archive.visible == [9020, 9021]
    archive.faults = {"KO": ["kept"]}
    withdraw(pipeline, rop, exam)
    pipeline.skip_waits()
    pipeline.deliver()
    assert (archive.statuses, archive.visible, exam()["state"]) == ([0, 0xA770], [], "withdrawn")


@one_database
def test_a_report_is_hidden_after_the_archives_address_has_changed(pipeline, rop, archive):
    archive.start()
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    pipeline.send_to(f"{archive.url.replace('127.0.0.1', 'localhost')}?objects=pdf+sr+rejection")
    withdraw(pipeline, rop, exam)
    assert (archive.statuses, archive.visible, exam()["state"]) == ([0], [], "withdrawn")


@one_database
def test_what_went_out_after_a_backup_is_hidden_after_its_restore(pipeline, rop, archive, tmp_path):
    archive.start()
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE, sides="R")
    back_up(pipeline.settings, tmp_path / "backup")
    pipeline.deliver()
    settings = Settings(data_dir=tmp_path / "restored", quiet_seconds=0, min_free_megabytes=1)
    restore_backup(settings, tmp_path / "backup")
    with open_pipeline(settings, pipeline.pool) as restored:
        restored.send_to(*pipeline.settings.send_to)
        rop("withdraw", exam()["id"], "--reason", "Wrong", ROP_DATA_DIR=str(settings.data_dir), ROP_DATABASE_URL=None)
        restored.settle()
        restored.deliver()
    assert (len(archive.hidden), archive.visible) == (2, [])


@one_database
def test_a_note_makes_up_for_an_earlier_one_that_was_overtaken(pipeline, rop, archive):
    archive.start()
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    rop("withdraw", exam()["id"], "--reason", "Another infant")
    pipeline.settle()
    rop("reassign", exam()["id"], "--patient", "A")
    pipeline.settle()
    withdraw(pipeline, rop, exam)
    assert (archive.statuses, archive.visible, exam()["state"]) == ([0], [], "withdrawn")


@one_database
@pytest.mark.parametrize("is_enhanced", [False, True])
def test_what_a_process_sent_as_it_died_is_hidden(pipeline, rop, archive, monkeypatch, is_enhanced):
    def store_and_die(channel, parcels, store=DimseChannel.store):
        outcomes = store(channel, parcels)
        if len(archive.held) == 2:
            raise KeyboardInterrupt
        return outcomes

    if is_enhanced:  # The try after the crash is turned away, and its audit entry names the other form.
        archive.faults = {"SR": [0xA900, None, 0xA700]}
    archive.start()
    exam = visit(pipeline, "A", 1, sides="R")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DimseChannel, "store", store_and_die)
        pipeline.deliver()
    assert archive.visible == [9010, 9011]
    if is_enhanced:
        pipeline.skip_waits()
        pipeline.deliver()
        assert archive.faults == {"SR": []}
    withdraw(pipeline, rop, exam)
    assert (archive.visible, exam()["state"]) == ([], "withdrawn")


@one_database
def test_an_object_that_the_archive_took_and_now_denies_needs_a_person(pipeline, rop, archive):
    archive.start()
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    archive.held = {uid: each for uid, each in archive.held.items() if each.SOPClassUID == ComprehensiveSRStorage}
    withdraw(pipeline, rop, exam)
    assert (archive.visible, exam()["state"]) == ([], "parked")
    assert any("does not have an object" in (delivery["error"] or "") for delivery in exam()["deliveries"])


@one_database
def test_each_destination_gets_a_note_of_its_own_in_the_form_of_tid_2010(pipeline, rop, tmp_path):
    kinds = ("pdf", "sr", "key")
    for kind in kinds:
        (tmp_path / kind).mkdir()
    pipeline.send_to(*(f"{(tmp_path / kind).as_uri()}?objects={kind}+rejection" for kind in kinds))
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    withdraw(pipeline, rop, exam)
    uids = set()
    for kind, value_type in zip(kinds, ("COMPOSITE", "COMPOSITE", "IMAGE"), strict=True):
        held = dcmread(tmp_path / kind / f"{exam()['id']}-revision-1-{kind}.dcm")
        note = dcmread(tmp_path / kind / f"{exam()['id']}-revision-2-rejection.dcm")
        (item,) = note.ContentSequence
        assert (item.ValueType, "ConceptNameCodeSequence" in item) == (value_type, False)
        (reference,) = KeyObjectSelection.from_sequence([note]).get_references()
        assert reference.referenced_sop_instance_uid == held.SOPInstanceUID
        uids |= {note.SOPInstanceUID, note.SeriesInstanceUID}
    assert len(uids) == 6
