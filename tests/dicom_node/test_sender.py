import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association

from dicom_node import Destination, Result, Timeouts, echo, read_frames, read_header, store
from tests.support.tools import free_port

QUICK = Timeouts(connect=2, association=0.5, response=0.5, network=0.5)


@contextmanager
def pacs(on_store, syntax=uid.ExplicitVRLittleEndian, handlers=()):
    """A destination for photographs only, which answers as the test says."""
    entity = AE("PACS")
    entity.require_called_aet = True
    entity.add_supported_context(uid.OphthalmicPhotography8BitImageStorage, syntax)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store), *handlers])
    try:
        yield Destination("PACS", *server.server_address)
    finally:
        server.shutdown()


def results(outcomes):
    return [outcome.result for outcome in outcomes]


def test_orthanc_gets_the_objects_when_it_is_back(orthanc, photograph, picture, data_dir):
    destination = Destination.parse(orthanc.url)
    files = [photograph, data_dir / "dicom/pdf_dcm4che.dcm", data_dir / "dicom/pattern_jpegls_lossless.dcm"]
    orthanc.stop()
    assert echo(destination).detail == f"cannot connect to 127.0.0.1:{orthanc.port}"
    assert results(store(destination, files)) == [Result.RETRY] * 3
    orthanc.start()
    assert echo(destination).result is Result.DELIVERED
    assert results(store(destination, files)) == [Result.DELIVERED] * 3
    held = {read_header(data): data for data in map(orthanc.fetch, orthanc.instances())}
    assert set(held) == set(map(read_header, files))
    assert np.array_equal(next(read_frames(held[read_header(photograph)])), picture)


def test_each_status_has_its_outcome_over_one_association(photograph):
    expected = {
        **dict.fromkeys([0xA900, 0xC000, 0x0122, 0x0124, 0x0111, 0x9999], Result.REFUSED),
        **dict.fromkeys([0xA700, 0xA7FF, 0x0213, 0x0110, 0xC211], Result.RETRY),
        **dict.fromkeys([0x0000, 0xB000, 0xB006, 0xB007], Result.DELIVERED),
    }
    statuses, associations = iter(expected), set()
    with pacs(lambda event: associations.add(event.assoc) or next(statuses)) as destination:
        outcomes = store(destination, [photograph] * len(expected))
    assert {outcome.status: outcome.result for outcome in outcomes} == expected
    assert [outcome.status for outcome in outcomes if outcome.may_be_permanent] == [0x0110, 0xC211]
    assert len(associations) == 1


def test_one_bad_object_holds_back_no_other(encode, photograph, tmp_path):
    report = encode(SOPClassUID=uid.ComprehensiveSRStorage)
    with pacs(lambda _: 0, uid.ImplicitVRLittleEndian) as destination:
        outcomes = store(destination, [report, b"junk", tmp_path / "gone.dcm", photograph])
        assert results(store(destination, [report])) == [Result.REFUSED]
    assert results(outcomes) == [Result.REFUSED, Result.REFUSED, Result.RETRY, Result.DELIVERED]
    assert "does not accept Comprehensive SR Storage" in outcomes[0].detail


def test_a_rejected_association_is_retried_and_says_why(photograph):
    with pacs(lambda _: 0) as destination:
        (outcome,) = store(Destination("WRONG", destination.host, destination.port), [photograph])
    assert outcome.result is Result.RETRY
    assert "Called AE title not recognised" in outcome.detail


def test_an_abort_keeps_what_was_delivered(photograph):
    answers = iter([lambda _: 0, lambda event: event.assoc.abort()])
    with pacs(lambda event: next(answers)(event)) as destination:
        assert results(store(destination, [photograph] * 3)) == [Result.DELIVERED, Result.RETRY, Result.RETRY]


def test_nothing_more_is_asked_of_an_association_that_was_aborted(photograph, monkeypatch):
    """Whether pynetdicom then waits out its timeout is a race, so this counts the requests."""
    requests, send = [], Association.send_c_store
    monkeypatch.setattr(Association, "send_c_store", lambda *arguments: requests.append(1) or send(*arguments))
    with pacs(lambda event: event.assoc.abort()) as destination:
        assert results(store(destination, [photograph] * 3)) == [Result.RETRY] * 3
    assert len(requests) == 1


def test_a_destination_that_never_greets_times_out(photograph):
    with socket.create_server(("127.0.0.1", free_port())) as silent:
        (outcome,) = store(Destination("PACS", *silent.getsockname()), [photograph], timeouts=QUICK)
    assert (outcome.result, outcome.detail) == (Result.RETRY, "the destination did not answer the association request")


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
    assert results(outcomes) == [Result.RETRY]
