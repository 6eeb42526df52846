import socket
import struct
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider

from dicom_node import DicomNode, Disposition, Timeouts, echo, read_frames, read_header, store
from harness.tools import free_port, wait_for
from tests.dicom_node.wire import ABORT, ACCEPT, REJECT, item, pdu

QUICK = Timeouts(connect=2, association=0.5, response=0.5, network=0.5)


@contextmanager
def pacs(on_store, syntax=uid.ExplicitVRLittleEndian, handlers=()):
    """A destination for photographs only, which answers as the test says."""
    entity = AE("PACS")
    entity.require_called_aet = True
    entity.add_supported_context(uid.OphthalmicPhotography8BitImageStorage, syntax)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store), *handlers])
    try:
        yield DicomNode("PACS", *server.server_address)
    finally:
        server.shutdown()


def results(outcomes):
    return [outcome.disposition for outcome in outcomes]


def test_orthanc_gets_the_objects_when_it_is_back(orthanc, photograph, picture, data_dir):
    destination = DicomNode.parse(orthanc.url)
    files = [photograph, data_dir / "dicom/pdf_dcm4che.dcm", data_dir / "dicom/pattern_jpegls_lossless.dcm"]
    orthanc.stop()
    assert echo(destination).detail == f"cannot connect to 127.0.0.1:{orthanc.port}"
    assert results(store(destination, files)) == [Disposition.RETRY] * 3
    orthanc.start()
    assert echo(destination).disposition is Disposition.DELIVERED
    assert results(store(destination, files)) == [Disposition.DELIVERED] * 3
    held = {read_header(data): data for data in map(orthanc.fetch, orthanc.instances())}
    assert set(held) == set(map(read_header, files))
    assert np.array_equal(next(read_frames(held[read_header(photograph)])), picture)


def test_each_status_has_its_outcome_over_one_association(photograph):
    expected = {
        **dict.fromkeys(
            [0xA900, 0xC000, 0x0122, 0x0124, 0x0111, 0x9999, 0xA771, 0xA777, 0xA778, 0xA779], Disposition.REFUSED
        ),
        **dict.fromkeys([0xA700, 0xA7FF, 0x0213, 0x0110, 0xC211], Disposition.RETRY),
        **dict.fromkeys([0x0000, 0xB000, 0xB006, 0xB007], Disposition.DELIVERED),
    }
    statuses, associations = iter(expected), set()
    with pacs(lambda event: associations.add(event.assoc) or next(statuses)) as destination:
        outcomes = store(destination, [photograph] * len(expected))
    assert {outcome.status: outcome.disposition for outcome in outcomes} == expected
    assert [outcome.status for outcome in outcomes if outcome.may_be_permanent] == [0x0110, 0xC211]
    assert len(associations) == 1


def test_one_bad_object_holds_back_no_other(encode, photograph, tmp_path):
    report = encode(SOPClassUID=uid.ComprehensiveSRStorage)
    with pacs(lambda _: 0, uid.ImplicitVRLittleEndian) as destination:
        outcomes = store(destination, [report, b"junk", tmp_path / "gone.dcm", photograph])
        assert results(store(destination, [report])) == [Disposition.REFUSED]
    assert results(outcomes) == [Disposition.REFUSED, Disposition.REFUSED, Disposition.RETRY, Disposition.DELIVERED]
    assert "does not accept Comprehensive SR Storage" in outcomes[0].detail


def test_a_rejected_association_is_retried_and_says_why(photograph):
    with pacs(lambda _: 0) as destination:
        (outcome,) = store(DicomNode("WRONG", destination.host, destination.port), [photograph])
    assert outcome.disposition is Disposition.RETRY
    assert "Called AE title not recognised" in outcome.detail


def test_an_abort_keeps_what_was_delivered(photograph):
    answers = iter([lambda _: 0, lambda event: event.assoc.abort()])
    with pacs(lambda event: next(answers)(event)) as destination:
        assert results(store(destination, [photograph] * 3)) == [
            Disposition.DELIVERED,
            Disposition.RETRY,
            Disposition.RETRY,
        ]


def test_nothing_more_is_asked_of_an_association_that_was_aborted(photograph, monkeypatch):
    """Whether pynetdicom then waits out its timeout is a race, so this counts the requests."""
    requests, send = [], Association.send_c_store
    monkeypatch.setattr(Association, "send_c_store", lambda *arguments: requests.append(1) or send(*arguments))
    with pacs(lambda event: event.assoc.abort()) as destination:
        assert results(store(destination, [photograph] * 3)) == [Disposition.RETRY] * 3
    assert len(requests) == 1


def test_a_response_is_not_taken_by_pynetdicoms_thread_when_that_is_late_to_pause(photograph, monkeypatch):
    send = DIMSEServiceProvider.send_msg

    def send_and_poll_as_that_thread_does(provider, *arguments):
        send(provider, *arguments)
        if provider.assoc.is_requestor:
            wait_for(lambda: provider.peek_msg()[1], what="the response")
            provider.get_msg(block=False)

    monkeypatch.setattr(DIMSEServiceProvider, "send_msg", send_and_poll_as_that_thread_does)
    with pacs(lambda _: 0) as destination:
        outcomes = store(destination, [photograph] * 2, timeouts=Timeouts(response=3))
    assert results(outcomes) == [Disposition.DELIVERED] * 2


def test_a_destination_that_never_answers_the_associate_request_times_out(photograph):
    with socket.create_server(("127.0.0.1", free_port())) as silent:
        (outcome,) = store(DicomNode("PACS", *silent.getsockname()), [photograph], timeouts=QUICK)
    assert (outcome.disposition, outcome.detail) == (
        Disposition.RETRY,
        "the destination did not answer the association request",
    )


@pytest.mark.parametrize("stalls", ["before answering", "while reading"])
def test_a_destination_that_stalls_times_out(encode, stalls):
    resume, gave_up = threading.Event(), []

    def stall(_):
        gave_up.append(not resume.wait(30))
        return 0

    reading = stalls == "while reading"
    on_data = (evt.EVT_PDU_RECV, lambda event: event.pdu.pdu_type == 4 and stall(event))
    with pacs(stall, handlers=[on_data] * reading) as destination:
        outcomes = store(destination, [encode(PixelData=bytes(2**24 if reading else 2))], timeouts=QUICK)
        assert not any(gave_up)
        resume.set()
    assert results(outcomes) == [Disposition.RETRY]


MAXIMUM, CLASS_UID = item(0x51, (16_384).to_bytes(4)), item(0x52, b"2.25.1")


def acceptance(*user, titles=(b"PACS", b"ROP"), padding=b""):
    """Of the first context, in Explicit VR Little Endian. The others are declined without naming a syntax."""
    items = [
        item(0x10, b"1.2.840.10008.3.1.1.1", padding),
        item(0x21, b"\1\0\0\0", item(0x40, uid.ExplicitVRLittleEndian.encode(), padding)),
        item(0x21, b"\3\0\4\0"),
    ]
    return pdu(
        ACCEPT, struct.pack(">H2x16s16s32x", 1, *titles) + b"".join(items) + (item(0x50, *user) if user else b"")
    )


ACCEPTANCES = {
    "NUL-padded version name": acceptance(MAXIMUM, CLASS_UID, item(0x55, b"PACS_1\0\0")),
    "long version name": acceptance(MAXIMUM, CLASS_UID, item(0x55, b"A version name of over 16 characters \xa9")),
    "unknown sub-item": acceptance(MAXIMUM, CLASS_UID, item(0x5F, b"private")),
    "no maximum length": acceptance(CLASS_UID),
    "no limit": acceptance(item(0x51, bytes(4)), CLASS_UID),
    "illegal class UID": acceptance(MAXIMUM, item(0x52, b"not a UID" * 9)),
    "no user information": acceptance(),
    "blank titles": acceptance(MAXIMUM, CLASS_UID, titles=(b"", b"\xff" * 16)),
    "padded UIDs": acceptance(MAXIMUM, CLASS_UID, padding=b" \0"),
}


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize("quirk", ACCEPTANCES)
def test_a_pacs_with_a_quirk_in_its_acceptance_gets_the_object(photograph, quirk):
    received = []

    def answer_with_the_quirk(event):
        send = event.assoc.dul.socket.send
        event.assoc.dul.socket.send = lambda data: send(ACCEPTANCES[quirk] if data[0] == ACCEPT else data)

    handlers = [(evt.EVT_CONN_OPEN, answer_with_the_quirk)]
    with pacs(lambda event: received.append(event.dataset.SOPInstanceUID) or 0, handlers=handlers) as destination:
        assert results(store(destination, [photograph])) == [Disposition.DELIVERED]
    assert received == [read_header(photograph).sop_instance_uid]


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "did not accept the association: what it sent is not DICOM"),
        (pdu(ACCEPT, acceptance()[6:-1]), "did not accept the association: its association PDU is malformed"),
        (pdu(ABORT, b"\0\0\x09\x09"), "did not accept the association: it aborted the association"),
        (pdu(REJECT, b"\0\x09\x09\x09"), "the association was rejected: No reason given"),
        (b"", "did not answer the association request: it closed the connection"),
        (acceptance() + pdu(ABORT, bytes(4)), "stopped answering: it aborted the association"),
    ],
    ids=["web server", "malformed", "abort", "unknown rejection", "closed", "later abort"],
)
def test_a_failed_association_names_its_cause(photograph, answer, cause):
    def serve():
        with server.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(answer if connection.recv(2**16) else b"")
            while answer and connection.recv(2**16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        (outcome,) = store(DicomNode("PACS", *server.getsockname()), [photograph], timeouts=Timeouts(response=5))
    assert outcome.disposition is Disposition.RETRY
    assert outcome.detail.endswith(cause)
