"""The listener, as callers of every habit and fault see it on the wire."""

import socket
import struct
import time
import tracemalloc
from contextlib import contextmanager, suppress
from io import BytesIO

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid
from pynetdicom import build_context
from pynetdicom.dsutils import decode, encode, encode_file_meta
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE

from dicom_node import Listener, read_header
from harness.tools import wait_for
from tests.dicom_node.wire import ABORT, ACCEPT, DATA, REJECT, RELEASE, RELEASED, fragment, item, pdu

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom", "error::pytest.PytestUnhandledThreadExceptionWarning")

PHOTOGRAPH = uid.OphthalmicPhotography8BitImageStorage


def associate_request(max_pdu=16_384):
    request, context = A_ASSOCIATE(), build_context(PHOTOGRAPH, uid.ExplicitVRLittleEndian)
    context.context_id = 1
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = "CAMERA", "ROP"
    request.presentation_context_definition_list = [context]
    request.maximum_length_received, request.implementation_class_uid = max_pdu, "2.25.1"
    return A_ASSOCIATE_RQ(request).encode()


def command(**changes):
    usual = {"CommandField": 1, "MessageID": 7, "CommandDataSetType": 0, "Priority": 0}
    dataset = Dataset()
    dataset.update(usual | {"AffectedSOPClassUID": PHOTOGRAPH, "AffectedSOPInstanceUID": "2.25.10"} | changes)
    for keyword in [keyword for keyword, value in changes.items() if value is None]:
        del dataset[keyword]
    return encode(dataset, True, True)


def read_pdu(file):
    header = file.read(6)
    return header + file.read(int.from_bytes(header[2:]))


def read_answer(file, max_pdu=16_384):
    content, last = b"", False
    while not last:
        (data := P_DATA_TF()).decode(read_pdu(file))
        assert data.pdu_length <= max_pdu
        ((_, value),) = data.to_primitive().presentation_data_value_list
        assert len(value[1:]) % 2 == 0
        content, last = content + value[1:], value[0] == 3
    answer = decode(BytesIO(content), True, True)
    assert (answer.CommandGroupLength, encode(answer, True, True)) == (len(content) - 12, content)
    return answer


@contextmanager
def connected(listener, first):
    with socket.create_connection(("127.0.0.1", listener.port), 10) as connection, connection.makefile("rb") as file:
        connection.sendall(first)
        yield connection, file


@contextmanager
def associated(listener, **options):
    with connected(listener, associate_request(**options)) as (connection, file):
        assert read_pdu(file)[0] == ACCEPT
        yield connection, file


@pytest.fixture(scope="module")
def node():
    received = []
    with Listener(received.append, port=0) as listener:
        yield listener, received


@settings(max_examples=25, deadline=None)
@given(st.binary(max_size=300), st.integers(1, 200), st.integers(1, 5), st.sampled_from([0, 17, 16_384]))
def test_an_object_is_whole_however_it_is_cut_up(node, content, size, per_pdu, max_pdu):
    listener, received = node
    fragments = []
    for flags, part in ((1, command()), (0, content)):
        fragments += [fragment(flags, part[at : at + size]) for at in range(0, len(part), size)]
        fragments.append(fragment(flags | 2, b""))
    pdus = [pdu(DATA, b"".join(fragments[at : at + per_pdu])) for at in range(0, len(fragments), per_pdu)]
    received.clear()
    with associated(listener, max_pdu=max_pdu) as (connection, file):
        connection.sendall(b"".join(pdus) * 2 + pdu(RELEASE, bytes(4)))  # Without waiting for an answer.
        answers = [read_answer(file, max_pdu or 2**32) for _ in range(2)]
        assert read_pdu(file)[0] == RELEASED
    for answer, one in zip(answers, received, strict=True):
        assert (answer.CommandField, answer.MessageIDBeingRespondedTo, answer.Status) == (0x8001, 7, 0)
        assert (answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID) == (PHOTOGRAPH, "2.25.10")
        meta = dcmread(BytesIO(one.data[: len(one.data) - len(content)])).file_meta
        assert one.data == bytes(128) + b"DICM" + encode_file_meta(meta) + content
        assert (meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID) == ("2.25.10", uid.ExplicitVRLittleEndian)


@pytest.mark.parametrize("size", [2 * 2**20, 17 * 2**20], ids=["in memory", "on disk"])
def test_a_pdu_longer_than_was_agreed_is_taken(node, size):
    listener, received = node
    content = bytes(range(251)) * (size // 251)
    with associated(listener) as (connection, file):
        connection.sendall(pdu(DATA, fragment(3, command()) + fragment(2, content)))
        assert read_answer(file).Status == 0
    assert received.pop().data.endswith(content)


BEGUN = pdu(DATA, fragment(3, command()) + fragment(0, b"half"))
FAULTS = {
    "unknown PDU": pdu(9, b""),
    "second A-ASSOCIATE-RQ": associate_request(),
    "data before its command": pdu(DATA, fragment(2, b"data")),
    "command inside an object": BEGUN + pdu(DATA, fragment(3, command())),
    "fragment past its PDU": pdu(DATA, fragment(3, command())[:-2]),
    "fragment without flags": pdu(DATA, bytes(6)),
    "context not accepted": pdu(DATA, fragment(3, command(), context=3)),
    "data in another context": BEGUN + pdu(DATA, fragment(2, b"rest", context=3)),
    "empty command": pdu(DATA, fragment(3, b"")),
    "endless command": pdu(DATA, fragment(1, bytes(2**15 + 1))),
    "C-FIND": pdu(DATA, fragment(3, command(CommandField=0x20)) + fragment(2, b"")),
    "C-CANCEL": pdu(DATA, fragment(3, command(CommandField=0xFFF, CommandDataSetType=0x101))),
    "unknown operation": pdu(DATA, fragment(3, command(CommandField=0x777))),
    "no message id": pdu(DATA, fragment(3, command(MessageID=None)) + fragment(2, b"data")),
    "huge event": pdu(DATA, fragment(3, command(CommandField=0x100)) + fragment(0, bytes(2**20 + 1))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_aborts_the_association_and_stores_nothing(node, fault):
    listener, received = node
    received.clear()
    with associated(listener) as (connection, file):
        connection.sendall(FAULTS[fault])
        assert read_pdu(file)[0] == ABORT
    assert received == []


def test_half_an_object_is_not_stored_and_keeps_no_memory(tmp_path, caplog):
    received, large = [], pdu(DATA, fragment(0, bytes(2 * 2**20)))
    with Listener(received.append, port=0, scratch_folder=tmp_path / "unusable") as listener:
        for ending in (b"", pdu(ABORT, bytes(4)), pdu(RELEASE, bytes(4))):
            with associated(listener) as (connection, _):
                connection.sendall(BEGUN + large + ending)
            wait_for(lambda: not listener.associations)
        assert received == [] and caplog.text.count("'CAMERA' at 127.0.0.1 was cut short") == 3
        with associated(listener) as (connection, file):
            connection.sendall(BEGUN + large + pdu(DATA, fragment(2, b"")))
            assert read_answer(file).Status == 0


@settings(max_examples=40, deadline=None)
@given(st.dictionaries(st.integers(6, len(associate_request()) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_a_damaged_associate_request_gets_an_answer(node, damage):
    damaged = bytearray(associate_request())
    for position, value in damage.items():
        damaged[position] = value
    with connected(node[0], damaged) as (_, file):
        assert read_pdu(file)[0] in (ACCEPT, REJECT, ABORT)


def test_an_associate_request_with_a_devices_quirks_is_accepted(node):
    listener, received = node
    photograph, syntax = item(0x30, PHOTOGRAPH.encode(), b"\0"), item(0x40, b"1.2.840.10008.1.2.1\0")
    user = [
        item(0x52, b"not a UID" * 9),
        item(0x53, b"\0\5\0\5"),  # Asynchronous operations.
        item(0x54, len(PHOTOGRAPH).to_bytes(2), PHOTOGRAPH.encode(), b"\1\1"),
        item(0x55, b"A version name of more than 16 characters \xa9"),
        item(0x58, b"\2\0\0\5nurse\0\6secret"),
        item(0x5F, b"unknown"),
    ]
    items = [
        item(0x10, b"1.2.840.10008.3.1.1.1"),
        item(0x20, b"\1\0\0\0", photograph, item(0x40, b"private"), syntax),
        item(0x20, b"\3\0\0\0", photograph),
        item(0x20, b"\5\0\0\0", item(0x30, b"1." * 40), syntax),
        item(0x50, *user),
    ]
    start = struct.pack(">H2x16s16s32x", 1, b"ROP", b"CAMERA\0stale")
    with connected(listener, pdu(1, start + b"".join(items))) as (connection, file):
        accepted, answer = read_pdu(file), A_ASSOCIATE_AC()
        connection.sendall(pdu(DATA, fragment(3, command()) + fragment(2, b"data")))
        assert read_answer(file).Status == 0
    assert accepted[6:74] == start
    answer.decode(accepted[:6] + associate_request()[6:74] + accepted[74:])
    assert [(one.context_id, one.result) for one in answer.presentation_context] == [(1, 0), (5, 0), (3, 4)]
    assert [one.item_type for one in answer.user_information.user_data] == [0x51, 0x52, 0x55]
    caller = received.pop().association
    assert (caller.calling_ae_title, caller.called_ae_title) == ("CAMERA", "ROP")


def test_a_slow_sender_is_not_taken_for_a_silent_one(monkeypatch):
    monkeypatch.setattr("dicom_node.scp.admission._YIELD_AFTER_SECONDS", 0.4)
    message = pdu(DATA, fragment(3, command()) + fragment(2, bytes(100)))
    with Listener(lambda _: None, port=0, max_associations=1) as listener, associated(listener) as (connection, file):
        for part in (message[:-11], *[b"\0"] * 10):
            time.sleep(0.05)
            connection.sendall(part)
        with connected(listener, associate_request()) as (_, other):
            assert read_pdu(other)[0] == REJECT
        connection.sendall(b"\0")
        assert read_answer(file).Status == 0


def test_an_associate_request_that_trickles_is_cut_short(node, monkeypatch):
    monkeypatch.setattr("dicom_node.scp.admission.ARTIM_SECONDS", 0.1)
    with connected(node[0], associate_request()[:6]) as (connection, file):
        with suppress(ConnectionError):
            for byte in associate_request()[6:]:
                connection.sendall(bytes([byte]))
                time.sleep(0.02)
        assert read_pdu(file)[0] == ABORT


def test_an_idle_association_does_not_poll(node):
    def sleeps():
        return sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in threads)

    before = {thread.id for thread in psutil.Process().threads()}
    with associated(node[0]):
        threads = [thread for thread in psutil.Process().threads() if thread.id not in before]
        start = sleeps()
        time.sleep(0.2)
        assert len(threads) == 2 and sleeps() - start < 20


def test_another_protocol_version_is_rejected(node):
    with connected(node[0], associate_request()[:6] + b"\0\2" + associate_request()[8:]) as (_, file):
        assert read_pdu(file) == pdu(REJECT, bytes([0, 1, 2, 2]))
    with connected(node[0], associate_request()[:6] + b"\0\3" + associate_request()[8:]) as (_, file):
        assert read_pdu(file)[0] == ACCEPT


@pytest.mark.parametrize(
    "changes",
    [
        {"Priority": None},
        {"Priority": 9},
        {"AffectedSOPClassUID": None},
        {"AffectedSOPClassUID": "2.25.3"},
        {"AffectedSOPInstanceUID": None},
        {"AffectedSOPInstanceUID": "2.25." + "1" * 80},
        {"AffectedSOPInstanceUID": "../\xe9"},
    ],
    ids=str,
)
def test_a_sloppy_command_does_not_lose_its_object(node, changes):
    listener, received = node
    with associated(listener) as (connection, file):
        connection.sendall(pdu(DATA, fragment(3, command(**changes)) + fragment(2, b"data")))
        assert read_answer(file).Status == 0
    assert received[-1].data.endswith(b"data")
    assert received[-1].sop_instance_uid == (changes.get("AffectedSOPInstanceUID", "2.25.10") or "")


def test_one_huge_pdu_is_never_held_in_memory():
    size, megabyte = 48 * 2**20, bytes(2**20)
    with Listener(print, port=0, max_object_bytes=2**20) as listener, associated(listener) as (connection, file):
        connection.sendall(pdu(DATA, fragment(3, command())) + struct.pack(">BxLLBB", DATA, size + 6, size + 2, 1, 2))
        tracemalloc.start()
        try:
            for _ in range(48):
                connection.sendall(megabyte)
            answer = read_answer(file)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (answer.Status, answer.ErrorComment) == (0xC000, "the object is larger than the limit of 1 MiB")
    assert peak < size / 8


def recording(events, **options):
    return Listener(
        lambda received: events.append(("store", received)),
        on_begin=lambda arrival: events.append(("begin", arrival)),
        on_loss=lambda arrival, why: events.append(("loss", arrival, why)),
        on_close=lambda association: events.append(("close", association)),
        port=0,
        **options,
    )


@pytest.fixture(scope="module")
def data_set(encode):
    file = encode(ImageLaterality="L", PixelData=bytes(2**19))
    return file[144 + int.from_bytes(file[140:144], "little") :]


ENDINGS = {
    "vanish": "it closed the connection",
    "abort": "it aborted the association",
    "release": "the association ended",
    "stall": "it was silent for too long",
    "fault": "a message changes its presentation context",
    "stop": "the listener stopped",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_object_that_is_cut_off_is_reported_with_its_header(data_set, ending):
    events, whole = [], pdu(DATA, fragment(3, command()) + fragment(2, data_set))
    idle = 1 if ending == "stall" else 300
    with recording(events, idle_seconds=idle) as listener, associated(listener) as (connection, file):
        connection.sendall(whole)
        read_answer(file)
        connection.sendall(pdu(DATA, fragment(3, command()) + fragment(0, data_set[:-2])))
        wait_for(lambda: len(events) >= 3)
        {
            "vanish": lambda: connection.shutdown(socket.SHUT_RDWR),
            "abort": lambda: connection.sendall(pdu(ABORT, bytes(4))),
            "release": lambda: connection.sendall(pdu(RELEASE, bytes(4))),
            "stall": lambda: None,
            "fault": lambda: connection.sendall(pdu(DATA, fragment(2, b"..", context=3))),
            "stop": lambda: listener.stop(drain_seconds=0),
        }[ending]()
        wait_for(lambda: not listener.associations)
    assert [event[0] for event in events] == ["begin", "store", "begin", "loss", "close"]
    assert events[3][2] == f"the transfer was cut short: {ENDINGS[ending]}"
    for arrival in events[2][1], events[3][1]:
        assert (arrival.sop_class_uid, arrival.sop_instance_uid, arrival.too_large) == (PHOTOGRAPH, "2.25.10", False)
        assert read_header(arrival.start).patient_id == "P-1"
        assert len(arrival.start) <= 2**18


@pytest.mark.parametrize("sent", [10, 5_000], ids=["part of the header", "all of the header"])
def test_an_object_has_begun_though_its_pdu_is_unfinished(data_set, sent):
    events = []
    with recording(events) as listener, associated(listener) as (connection, _):
        connection.sendall(pdu(DATA, fragment(3, command()) + fragment(2, data_set))[: sent - len(data_set)])
        ((kind, arrival),) = wait_for(lambda: list(events))
    assert kind == "begin" and arrival.start.endswith(data_set[:sent])


@pytest.mark.parametrize("context", [1, 3], ids=["no data came", "context not accepted"])
def test_a_request_without_its_object_is_a_loss(context):
    events = []
    with recording(events) as listener, associated(listener) as (connection, _):
        connection.sendall(pdu(DATA, fragment(3, command(), context)))
    assert [event[0] for event in events] == ["begin", "loss", "close"]
    assert events[1][1].sop_instance_uid == "2.25.10"


def test_requests_sent_without_waiting_are_handled_one_by_one():
    events, request = [], pdu(DATA, fragment(3, command()) + fragment(2, b"data"))
    with recording(events) as listener, associated(listener) as (connection, file):
        connection.sendall(request * 5)
        assert [read_answer(file).Status for _ in range(5)] == [0] * 5
    assert [event[0] for event in events] == ["begin", "store"] * 5 + ["close"]


def test_a_request_that_declares_no_data_set_reaches_the_application():
    events = []
    with recording(events) as listener, associated(listener) as (connection, file):
        connection.sendall(pdu(DATA, fragment(3, command(CommandDataSetType=0x101))))
        read_answer(file)
    assert [event[0] for event in events] == ["begin", "store", "close"]


@settings(max_examples=40, deadline=None)
@given(st.dictionaries(st.integers(0, len(command()) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_a_damaged_command_gets_an_answer(node, damage):
    damaged = bytearray(command())
    for position, value in damage.items():
        damaged[position] = value
    with associated(node[0]) as (connection, file):
        connection.sendall(pdu(DATA, fragment(3, damaged) + fragment(2, b"data")))
        assert read_pdu(file)[0] in (DATA, ABORT)
