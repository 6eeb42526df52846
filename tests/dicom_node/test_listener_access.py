"""TLS, commitment results, and callers that would use up the listener."""

import os
import socket
import ssl
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, build_role

from dicom_node import CannotUnderstandError, Listener
from dicom_node.conformance import STORAGE_COMMITMENT
from dicom_node.tls import TlsError, client_context, server_context
from harness.servers.certificates import Authority
from harness.servers.orthanc import Orthanc
from harness.tools import run, wait_for
from tests.dicom_node.wire import ABORT


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    ours, other = Authority(folder), Authority(folder, "other")
    return {"rop": ours.issue("rop"), "camera": ours.issue("camera"), "stranger": other.issue("stranger")}


def tls_listener(on_store, identities, required=False):
    rop = identities["rop"]
    context = server_context(rop.certificate, rop.key, rop.ca, require_client_certificate=required)
    return Listener(on_store, port=0, ssl_context=context)


def storescu(listener, *arguments):
    return run("storescu", "-v", "-R", "127.0.0.1", listener.port, *arguments, check=False)


def associate(listener):
    entity = AE()
    entity.add_requested_context(uid.OphthalmicPhotography8BitImageStorage)
    return entity.associate("127.0.0.1", listener.port)


@pytest.mark.parametrize(
    ("required", "caller", "logged"),
    [
        (False, "anonymous", None),
        (False, "camera", None),
        (False, "plain", "it does not use TLS"),
        (True, "camera", None),
        (True, "anonymous", "did not return a certificate"),
        (True, "stranger", "the TLS handshake failed"),
    ],
)
def test_dcmtk_over_tls(identities, encode, tmp_path, caplog, required, caller, logged):
    pixels, received = os.urandom(3 * 2**20), []
    (tmp_path / "large.dcm").write_bytes(encode(PixelData=pixels))
    shown = ["+tls", identities[caller].key, identities[caller].certificate] if caller in identities else ["+tla"]
    options = [] if caller == "plain" else [*shown, "+cf", identities["rop"].ca]
    with tls_listener(received.append, identities, required) as listener:
        result = storescu(listener, *options, tmp_path / "large.dcm")
        wait_for(lambda: (logged or "") in caplog.text, timeout=5)
    assert (result.returncode == 0) is (logged is None), result.stdout
    assert [item.data.endswith(pixels) for item in received] == ([] if logged else [True])


def test_a_tls_caller_at_a_plain_port_is_logged_once(identities, photograph, caplog):
    with Listener(print, port=0) as listener:
        for _ in range(3):
            assert storescu(listener, "+tla", "+cf", identities["rop"].ca, photograph).returncode
    assert caplog.text.count("this port does not use TLS") in (1, 2)  # The minute may turn.


def test_unfinished_handshakes_hold_nobody_up(identities, photograph):
    ca = identities["rop"].ca
    with tls_listener(lambda _: None, identities) as listener, ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", listener.port))) for _ in range(3)]
        silent[0].sendall(b"\x16\x03\x01")
        stack.enter_context(client_context(ca=ca).wrap_socket(silent.pop(), server_hostname="localhost"))
        assert storescu(listener, "+tla", "+cf", ca, photograph).returncode == 0
        silent[0].setblocking(False)
        with pytest.raises(BlockingIOError):  # Still open, so the sender did not wait for it to time out.
            silent[0].recv(1)


@pytest.mark.parametrize(("trusted", "name"), [("stranger", "localhost"), (None, "localhost"), ("rop", "pacs.example")])
def test_a_client_verifies_the_authority_and_the_name(identities, trusted, name):
    context = client_context(ca=trusted and identities[trusted].ca)
    with (
        tls_listener(print, identities) as listener,
        socket.create_connection(("127.0.0.1", listener.port)) as connection,
        pytest.raises(ssl.SSLCertVerificationError),
    ):
        context.wrap_socket(connection, server_hostname=name)


def test_unusable_tls_files_are_named(identities, tmp_path):
    rop, locked = identities["rop"], tmp_path / "locked.key"
    run("openssl", "pkey", "-in", rop.key, "-aes128", "-passout", "pass:secret", "-out", locked)
    for files, message in [
        ((tmp_path / "absent.crt", rop.key, rop.ca), "cannot read .*absent.crt"),
        ((rop.certificate, identities["camera"].key, rop.ca), "camera.key does not belong"),
        ((rop.certificate, locked, rop.ca), "locked.key is encrypted"),
        ((rop.key, rop.certificate, rop.ca), "not a PEM certificate and key"),
        ((rop.certificate, rop.key, rop.key), "rop.key holds no PEM certificate"),
        ((rop.certificate, rop.key, None), "needs the CA file"),
    ]:
        with pytest.raises(TlsError, match=message):
            server_context(*files, require_client_certificate=True)


@pytest.mark.parametrize(("error", "status"), [(None, 0), (CannotUnderstandError(), 0x0115), (KeyError(), 0x0110)])
def test_a_commitment_result_on_a_new_association(error, status):
    heard, result, pacs = [], Dataset(), AE("PACS")

    def on_commitment(association, information):
        heard.append((association.calling_ae_title, information.TransactionUID))
        if error:
            raise error

    result.TransactionUID = "2.25.7"
    pacs.add_requested_context(STORAGE_COMMITMENT)
    with Listener(print, port=0, on_commitment=on_commitment) as listener:
        association = pacs.associate("127.0.0.1", listener.port, ext_neg=[build_role(STORAGE_COMMITMENT, False, True)])
        answer, _ = association.send_n_event_report(result, 1, STORAGE_COMMITMENT, f"{STORAGE_COMMITMENT}.1")
        association.release()
    assert association.accepted_contexts[0].as_scp
    assert (answer.Status, heard) == (status, [("PACS", "2.25.7")])


def test_orthanc_is_declined_when_it_asks_for_commitment(photograph, tmp_path):
    received = []
    with Listener(received.append, port=0, on_commitment=pytest.fail) as rop:
        modalities = {"rop": ["ROP", "127.0.0.1", rop.port]}
        with Orthanc(tmp_path / "orthanc", DicomModalities=modalities) as orthanc:
            instance = orthanc.request("POST", "/instances", content=photograph.read_bytes()).json()["ID"]
            order = {"Resources": [instance], "StorageCommitment": True, "Synchronous": False}
            job = orthanc.request("POST", "/modalities/rop/store", json=order).json()["Path"]
            wait_for(lambda: orthanc.request("GET", job).json()["State"] == "Failure")
    assert len(received) == 1
    assert "Unable to negotiate a presentation context" in (tmp_path / "orthanc" / "orthanc.log").read_text()


@pytest.mark.parametrize(
    ("roles", "also", "awaited", "accepted"),
    [
        (None, [], False, False),
        (None, [], True, True),
        (None, [uid.OphthalmicPhotography8BitImageStorage], True, False),
        ((True, False), [], True, False),
        ((True, True), [], False, True),
    ],
    ids=["a camera", "a PACS that names no role", "a camera that stores too", "as SCU", "in both roles"],
)
def test_commitment_is_never_given(roles, also, awaited, accepted):
    caller, information, instance = AE(), Dataset(), f"{STORAGE_COMMITMENT}.1"
    information.TransactionUID = "2.25.7"
    for sop_class in (STORAGE_COMMITMENT, *also):
        caller.add_requested_context(sop_class)
    with Listener(print, port=0, on_commitment=lambda *_: None, awaits_commitment=lambda _: awaited) as listener:
        items = [build_role(STORAGE_COMMITMENT, *roles)] if roles else []
        association = caller.associate("127.0.0.1", listener.port, ext_neg=items)
        taken = [context.abstract_syntax for context in association.accepted_contexts]
        assert taken == [STORAGE_COMMITMENT] * accepted + also
        if accepted:
            assert association.send_n_event_report(information, 1, STORAGE_COMMITMENT, instance)[0].Status == 0
        association.release()
        if accepted and not roles:
            association = caller.associate("127.0.0.1", listener.port)
            assert association.send_n_action(information, 1, STORAGE_COMMITMENT, instance)[0].Status == 0x0211
            association.release()


def test_the_oldest_silent_connections_are_dropped_first(photograph, monkeypatch):
    monkeypatch.setattr("dicom_node.scp.admission.MAX_WAITING", 4)
    with Listener(lambda _: None, port=0) as listener, ExitStack() as stack:
        established = associate(listener)
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", listener.port), 5)) for _ in range(8)]
        assert [connection.recv(1) for connection in silent[:4]] == [b""] * 4
        assert storescu(listener, photograph).returncode == 0
        assert established.is_established
        established.release()


def test_a_router_that_never_releases_gives_way(photograph, monkeypatch):
    monkeypatch.setattr("dicom_node.scp.admission._YIELD_AFTER_SECONDS", 0)
    with Listener(lambda _: None, port=0, max_associations=2) as listener:
        older, newer = associate(listener), associate(listener)
        assert storescu(listener, photograph).returncode == 0
        wait_for(lambda: not older.is_established)
        assert newer.is_established
        newer.release()


def test_an_association_that_is_storing_never_gives_way(photograph, monkeypatch):
    monkeypatch.setattr("dicom_node.scp.admission._YIELD_AFTER_SECONDS", 0)
    second = []
    with Listener(lambda _: second.append(storescu(listener, photograph)), port=0, max_associations=1) as listener:
        assert storescu(listener, photograph).returncode == 0
    assert "Local Limit Exceeded" in second[0].stdout


def test_memory_does_not_grow_with_the_number_of_senders(encode, tmp_path):
    senders, size, sizes = 8, 15 * 2**20, []
    (tmp_path / "large.dcm").write_bytes(encode(PixelData=bytes(size)))
    everyone = threading.Barrier(senders, timeout=60)

    def on_store(received):
        time.sleep(0.02)
        sizes.append(len(received.data))

    listener = Listener(on_store, port=0, on_open=lambda _: everyone.wait())
    with listener, ThreadPoolExecutor(senders) as pool:
        sent = [pool.submit(storescu, listener, tmp_path / "large.dcm") for _ in range(senders)]
        tracemalloc.start()
        try:
            assert [sender.result().returncode for sender in sent] == [0] * senders
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert len(sizes) == senders and min(sizes) > size
    assert peak < 4 * size  # Two that wait in memory, one that is stored, and buffers.


def test_an_object_that_cannot_be_buffered_is_out_of_resources(encode, photograph, tmp_path):
    (tmp_path / "large.dcm").write_bytes(encode(PixelData=bytes(17 * 2**20)))
    received, lost = [], []
    listener = Listener(
        received.append, port=0, on_loss=lambda *loss: lost.append(loss), scratch_folder=tmp_path / "no"
    )
    with listener:
        output = storescu(listener, "--no-halt", tmp_path / "large.dcm", photograph).stdout
    assert "OutOfResources" in output
    assert len(received) == 1
    assert [(arrival.too_large, why) for arrival, why in lost] == [
        (False, "cannot write a temporary file: No such file or directory")
    ]


def test_a_huge_associate_request_is_not_read():
    with Listener(print, port=0) as listener, socket.create_connection(("127.0.0.1", listener.port), 5) as connection:
        connection.sendall(b"\1\0" + (2 * 2**20).to_bytes(4))
        with suppress(ConnectionResetError):
            assert connection.recv(1) == bytes([ABORT])
