"""Each of the settings in pynetdicom's `_config` that this package changes still has its effect."""

import logging
from contextlib import contextmanager

from pydicom import Dataset, uid
from pynetdicom import AE, evt

from dicom_node import DicomNode, Timeouts, read_header, store
from dicom_node.conformance import FIND
from dicom_node.scu.dimse_archive import DimseArchive


@contextmanager
def pacs(sop_class, event, handler):
    node = AE("PACS")
    node.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
    server = node.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(event, handler)])
    try:
        yield DicomNode("PACS", *server.server_address)
    finally:
        server.shutdown()


def test_pynetdicom_describes_no_message_query_or_match(caplog, monkeypatch):
    def find(_):
        match = Dataset()
        match.StudyInstanceUID = "2.25.1"
        match.PatientID = "SECRET"
        yield 0xFF00, match

    monkeypatch.setattr(logging.getLogger("pynetdicom"), "handlers", [caplog.handler])
    with caplog.at_level(logging.DEBUG, "pynetdicom"), pacs(FIND, evt.EVT_C_FIND, find) as node:
        studies = DimseArchive(node, "ROP", None, Timeouts()).studies()
        assert [study.patient_id for study in studies] == ["SECRET"]

    assert "Requesting Association" in caplog.text
    assert "SECRET" not in caplog.text
    assert "PatientID" not in caplog.text
    assert "DIMSE MESSAGE" not in caplog.text


def test_a_file_is_sent_without_being_encoded_again(photograph, tmp_path):
    group_length = b"\x08\0\0\0UL\x04\0" + bytes(4)  # pydicom leaves this retired attribute out when it writes.
    content = photograph.read_bytes()
    meta_end = 144 + int.from_bytes(content[140:144], "little")
    data_set = group_length + content[meta_end:]
    path = tmp_path / "with-group-length.dcm"
    path.write_bytes(content[:meta_end] + data_set)
    received = []

    def keep(event):
        received.append(event.encoded_dataset(include_meta=False))
        return 0

    with pacs(read_header(photograph).sop_class_uid, evt.EVT_C_STORE, keep) as node:
        store(node, [path])

    assert received == [data_set]
