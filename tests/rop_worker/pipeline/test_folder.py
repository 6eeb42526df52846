import os

from dicom_node import Disposition
from rop_worker.pipeline.deliver.folder import store_in_folder


def test_a_watcher_never_sees_part_of_a_file_under_its_name(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append([path.suffix for path in tmp_path.rglob("*")]))
    assert store_in_folder(tmp_path, "report.pdf", b"content").disposition is Disposition.DELIVERED
    assert seen == [[".part"], [".pdf"]]
    assert (tmp_path / "report.pdf").read_bytes() == b"content"
    assert (tmp_path / "report.pdf").stat().st_mode & 0o137 == 0


def test_a_drop_box_that_cannot_be_read_takes_the_file(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("rop_worker.pipeline.deliver.folder.sync", refuse)  # Root may read any folder.
    assert store_in_folder(tmp_path, "report.pdf", b"content").disposition is Disposition.DELIVERED


def test_a_failed_write_is_retried_and_leaves_nothing(tmp_path):
    (tmp_path / "report.pdf").mkdir()
    assert store_in_folder(tmp_path, "report.pdf", b"content").disposition is Disposition.RETRY
    assert [path.name for path in tmp_path.iterdir()] == ["report.pdf"]
