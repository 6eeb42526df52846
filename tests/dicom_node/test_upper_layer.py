"""The listener, as callers of every habit and fault see it on the wire."""

import socket
import struct
import time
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

from dicom_node import Listener
from tests.support.tools import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

PHOTOGRAPH = uid.OphthalmicPhotography8BitImageStorage
ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = 2, 3, 4, 5, 6, 7


def greeting(max_pdu=16_384):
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
    return encode(dataset, True, True)


def pdu(kind, content):
    return struct.pack(">BxL", kind, len(content)) + content


def fragment(flags, content, context=1):
    return struct.pack(">LBB", len(content) + 2, context, flags) + content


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
    with connected(listener, greeting(**options)) as (connection, file):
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
    for answer, item in zip(answers, received, strict=True):
        assert (answer.CommandField, answer.MessageIDBeingRespondedTo, answer.Status) == (0x8001, 7, 0)
        assert (answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID) == (PHOTOGRAPH, "2.25.10")
        meta = dcmread(BytesIO(item.data[: len(item.data) - len(content)])).file_meta
        assert item.data == bytes(128) + b"DICM" + encode_file_meta(meta) + content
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
    "second greeting": greeting(),
    "data before its command": pdu(DATA, fragment(2, b"data")),
    "command inside an object": BEGUN + pdu(DATA, fragment(3, command())),
    "fragment past its PDU": pdu(DATA, fragment(3, command())[:-2]),
    "fragment without flags": pdu(DATA, bytes(6)),
    "context not accepted": pdu(DATA, fragment(3, command(), context=3)),
    "data in another context": BEGUN + pdu(DATA, fragment(2, b"rest", context=3)),
    "empty command": pdu(DATA, fragment(3, b"")),
    "endless command": pdu(DATA, fragment(1, bytes(2**15 + 1))),
    "C-FIND": pdu(DATA, fragment(3, command(CommandField=0x20)) + fragment(2, b"")),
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
@given(st.dictionaries(st.integers(6, len(greeting()) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_a_damaged_greeting_gets_an_answer(node, damage):
    damaged = bytearray(greeting())
    for position, value in damage.items():
        damaged[position] = value
    with connected(node[0], damaged) as (_, file):
        assert read_pdu(file)[0] in (ACCEPT, REJECT, ABORT)


def item(kind, *parts):
    return struct.pack(">BxH", kind, len(b"".join(parts))) + b"".join(parts)


def test_a_greeting_with_a_devices_quirks_is_accepted(node):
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
    answer.decode(accepted[:6] + greeting()[6:74] + accepted[74:])
    assert [(one.context_id, one.result) for one in answer.presentation_context] == [(1, 0), (3, 4), (5, 3)]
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
        with connected(listener, greeting()) as (_, other):
            assert read_pdu(other)[0] == REJECT
        connection.sendall(b"\0")
        assert read_answer(file).Status == 0


def test_a_greeting_that_trickles_is_cut_short(node, monkeypatch):
    monkeypatch.setattr("dicom_node.scp.connections.GREETING_SECONDS", 0.1)
    with connected(node[0], greeting()[:6]) as (connection, file):
        with suppress(ConnectionError):
            for byte in greeting()[6:]:
                connection.sendall(bytes([byte]))
                time.sleep(0.02)
        assert read_pdu(file)[0] == ABORT


def test_an_idle_association_never_wakes(node):
    def sleeps():
        return sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in threads)

    before = {thread.id for thread in psutil.Process().threads()}
    with associated(node[0]):
        threads = [thread for thread in psutil.Process().threads() if thread.id not in before]
        start = sleeps()
        time.sleep(0.2)
        assert len(threads) == 1 and sleeps() - start < 20
