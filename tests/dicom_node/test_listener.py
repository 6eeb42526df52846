import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE

from dicom_node import (
    AllowedCaller,
    CannotUnderstandError,
    DicomNode,
    Disposition,
    Listener,
    ListenError,
    OutOfResourcesError,
    UnreadableError,
    read_frames,
    read_header,
    store,
)
from dicom_node.conformance import FIND, GET, VERIFICATION
from harness.tools import run, wait_for

PHOTOGRAPH = uid.OphthalmicPhotography8BitImageStorage


def send(listener, *sources):
    return store(DicomNode("ROP", "127.0.0.1", listener.port), sources)


def storescu(listener, *arguments, check=True):
    return run("storescu", "-R", "127.0.0.1", listener.port, *arguments, check=check)


def associate(listener, *contexts):
    entity = AE()
    for context in contexts or [(PHOTOGRAPH,)]:
        entity.add_requested_context(*context)
    return entity.associate("127.0.0.1", listener.port)


def data_set(file):
    return file[144 + int.from_bytes(file[140:144], "little") :]


def test_dcmtk_echoes_and_stores(photograph):
    events = []
    with Listener(events.append, port=0, on_open=events.append, on_close=events.append) as listener:
        storescu(listener, "-aet", "CAMERA", photograph, photograph)
        wait_for(lambda: not listener.associations)
        opened, first, second, closed = events
        run("echoscu", "127.0.0.1", listener.port)
    assert opened == first.association == second.association == closed
    assert (opened.calling_ae_title, opened.host, listener.host) == ("CAMERA", "127.0.0.1", "127.0.0.1")
    assert data_set(first.data) == data_set(photograph.read_bytes())
    assert (first.sop_class_uid, first.sop_instance_uid) == (PHOTOGRAPH, read_header(photograph).sop_instance_uid)


@pytest.mark.parametrize(("tool", "option"), [("dcmcjpls", "-xt"), ("dcmconv +td", "-xd"), ("dcmconv +tb", "-xb")])
def test_the_callers_first_syntax_is_taken(photograph, picture, tmp_path, tool, option):
    copy, received = tmp_path / "copy.dcm", []
    run(*tool.split(), photograph, copy)
    with Listener(received.append, port=0) as listener:
        storescu(listener, "+C", option, copy)
    assert received[0].transfer_syntax_uid == read_header(copy).transfer_syntax_uid
    assert np.array_equal(next(read_frames(received[0].data)), picture)


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_every_sample_arrives_untouched(data_dir, monkeypatch):
    monkeypatch.setattr("pynetdicom._config.STORE_SEND_CHUNKED_DATASET", True)  # send files as they are, faults and all
    headers, received = {file: read_header(file) for file in (data_dir / "dicom").glob("*.dcm")}, []
    wanted = list(headers)
    with Listener(received.append, port=0) as listener:
        association = associate(listener, *{(h.sop_class_uid, h.transfer_syntax_uid) for h in headers.values()})
        statuses = {association.send_c_store(file).Status for file in wanted}
        association.release()
    assert statuses == {0}
    assert [data_set(item.data) for item in received] == [data_set(file.read_bytes()) for file in wanted]
    assert [read_header(item.data) for item in received] == [headers[file] for file in wanted]
    assert association.rejected_contexts == []


def test_any_storage_is_accepted_and_a_readable_syntax_is_preferred():
    private = "1.2.840.113619.5.2"
    storage = (uid.CTImageStorage, [private]), (PHOTOGRAPH, [private, uid.MPEG4HP41, uid.RLELossless])
    others = [(each,) for each in (FIND, GET, "1.2.840.10008.3.1.2.3.3", "1.2.840.10008.5.1.1.9")]
    with Listener(print, port=0) as listener:
        association = associate(listener, *storage, *others)
        association.release()
    assert [context.transfer_syntax for context in association.accepted_contexts] == [[private], [uid.RLELossless]]


def test_each_context_gets_its_own_first_syntax():
    orders = [uid.JPEG2000, uid.RLELossless], [uid.RLELossless, uid.JPEG2000]
    with Listener(print, port=0) as listener:
        association = associate(listener, *[(PHOTOGRAPH, order) for order in orders])
        association.release()
    assert [context.transfer_syntax for context in association.accepted_contexts] == [order[:1] for order in orders]


def test_a_caller_that_offers_no_storage_is_logged(caplog):
    with Listener(pytest.fail, port=0) as listener:
        associate(listener, (FIND,), (VERIFICATION,)).release()
    assert "offered no SOP class and syntax that this node takes" in caplog.text


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (OutOfResourcesError("the disk is full"), 0xA700),
        (CannotUnderstandError("no study"), 0xC000),
        (UnreadableError("not DICOM"), 0xC000),
        (KeyError("Doe^Baby"), 0xA700),
    ],
)
def test_refusals(photograph, caplog, error, status):
    def refuse(_):
        raise error

    with Listener(refuse, port=0) as listener:
        assert send(listener, photograph)[0].status == status
    assert "Refused an object" in caplog.text
    assert "Doe" not in caplog.text


@pytest.mark.parametrize("size", [2**20, 5 * 2**20])
def test_an_oversized_object_is_refused_and_the_next_is_stored(encode, size):
    received, lost, small = [], [], encode()
    with Listener(received.append, port=0, on_loss=lambda *loss: lost.append(loss), max_object_bytes=2**20) as listener:
        outcomes = send(listener, encode(PixelData=bytes(size)), small)
    ((arrival, why),) = lost
    assert (arrival.too_large, why) == (True, "the object is larger than the limit of 1 MiB")
    assert read_header(arrival.start).patient_id == "P-1"
    assert [outcome.status for outcome in outcomes] == [0xC000, 0]
    assert [data_set(item.data) for item in received] == [data_set(small)]


@pytest.mark.parametrize("ending", ["release", "abort", "vanish", "idle", "stall", "stop"])
def test_an_association_closes_once_however_it_ends(ending):
    closed = []
    idle = 0.2 if ending in ("idle", "stall") else 300
    with Listener(print, port=0, on_close=closed.append, idle_seconds=idle) as listener:
        association = associate(listener)
        opened = wait_for(lambda: listener.associations)
        connection = association.dul.socket.socket
        {
            "release": association.release,
            "abort": association.abort,
            "vanish": lambda: connection.shutdown(socket.SHUT_RDWR),
            "idle": lambda: None,
            "stall": lambda: connection.sendall(b"\x04\0\0\0\1\0half a PDU"),
            "stop": lambda: listener.stop(drain_seconds=0),
        }[ending]()
        wait_for(lambda: not listener.associations, timeout=10)
    assert tuple(closed) == opened


@pytest.mark.parametrize("noise", [b"", b"GET / HTTP/1.1\r\n\r\n", b"\1", b"\1\0\xff\xff\xff\xff", b"\1\0\0\0\0\2hi"])
def test_probes_and_noise_take_no_slot(photograph, noise):
    with Listener(lambda _: None, port=0, max_associations=2) as listener, ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(socket.create_connection(("127.0.0.1", listener.port))).sendall(noise)
            with socket.create_connection(("127.0.0.1", listener.port)) as probe:
                probe.sendall(noise)
        assert send(listener, photograph)[0].disposition is Disposition.DELIVERED


def test_a_caller_past_the_limit_is_told_to_try_again(photograph):
    with Listener(lambda _: None, port=0, max_associations=1) as listener:
        first = associate(listener)
        wait_for(lambda: listener.associations)
        (outcome,) = send(listener, photograph)
        first.release()
    assert (outcome.disposition, outcome.detail) == (
        Disposition.RETRY,
        "the association was rejected: Local limit exceeded",
    )


def test_fifty_associations_at_once(photograph):
    everyone = threading.Barrier(50, timeout=60)
    with Listener(lambda _: everyone.wait(), port=0) as listener, ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda _: storescu(listener, photograph).returncode, range(50)))
    assert results == [0] * 50
    assert not everyone.broken


@pytest.mark.parametrize(
    ("rule", "called", "answer"),
    [
        ("CAMERA@127.0.0.0/8", "ROP", ""),
        ("OTHER", "ROP", "Calling AE Title Not Recognized"),
        ("CAMERA@127.0.0.2", "ROP", "Calling AE Title Not Recognized"),
        ("CAMERA", "PACS", "Called AE Title Not Recognized"),
    ],
)
def test_only_allowed_callers_are_admitted(photograph, rule, called, answer):
    received = []
    with Listener(received.append, port=0, allowed=[AllowedCaller.parse(rule)]) as listener:
        output = storescu(listener, "-aet", "CAMERA", "-aec", called, photograph, check=False).stdout
    assert answer in output
    assert len(received) == (0 if answer else 1)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_only_loopback_is_bound_without_allowed_callers(host, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_, **__: pytest.fail("it tried to bind"))
    with pytest.raises(ListenError, match="without a list of allowed callers"):
        Listener(print, host=host, port=0).start()


def test_a_busy_port_is_one_clear_error():
    with Listener(print, port=0) as first, pytest.raises(ListenError, match=f":{first.port}: the port is already in"):
        Listener(print, port=first.port).start()
