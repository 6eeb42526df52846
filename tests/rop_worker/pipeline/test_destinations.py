"""Each way out, against DCMTK, Orthanc and a folder."""

import logging
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest
from pydicom import dcmread, uid

from dicom_node import DicomNode as Node
from dicom_node import Timeouts, store
from dicom_node.tls import server_context
from harness.fake_grader import Shows
from harness.servers.certificates import Authority
from harness.servers.orthanc import Orthanc, dicomweb
from harness.tools import free_port, is_listening, require, wait_for
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.ledger import Revision
from rop_worker.ledger.storage.retention import remove_expired
from rop_worker.monitoring.audit import read_audit
from rop_worker.monitoring.status import Filter
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.records.results.retry import resend
from rop_worker.text.errors import UserError
from tests.support.pipeline import changed, encoded, photograph, transcoded

sqlite_only = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
EVERYTHING = "objects=pdf+sr+key+images"
ONLY_ENHANCED_SR = """
[[TransferSyntaxes]]
[Plain]
TransferSyntax1 = LittleEndianImplicit
[[PresentationContexts]]
[Old]
PresentationContext1 = VerificationSOPClass\\Plain
PresentationContext2 = EncapsulatedPDFStorage\\Plain
PresentationContext3 = EnhancedSRStorage\\Plain
[[Profiles]]
[Old]
PresentationContexts = Old
"""


@contextmanager
def storescp(folder, *options):
    folder.mkdir()
    port = free_port()
    with subprocess.Popen([require("storescp"), "-od", folder, *options, str(port)]) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield f"PACS@127.0.0.1:{port}"
        finally:
            process.kill()


def check(url, **settings):
    return open_channel(Destination.parse(url), Settings(**settings), Timeouts(5, 5, 5, 5)).check()


def data_set(file):
    return file[144 + int.from_bytes(file[140:144], "little") :]


def modalities(folder):
    return sorted(dcmread(path).Modality for path in folder.iterdir())


def send(pipeline, *images):
    pipeline.receive(*images)
    pipeline.grade()
    pipeline.deliver()


@sqlite_only
def test_dcmtk_gets_everything_over_mutual_tls_and_the_images_byte_for_byte(pipeline, tmp_path):
    authority = Authority(tmp_path / "tls")
    pacs, us = authority.issue("pacs", names="IP:127.0.0.1"), authority.issue("rop")
    retired_group_length = b"\x08\0\0\0UL\x04\0\0\0\0\0"  # Encoding it again would drop this.
    plain = encoded(photograph("R", Shows.RIDGE))
    images = [
        plain.removesuffix(data_set(plain)) + retired_group_length + data_set(plain),
        encoded(transcoded(photograph("L"))),
    ]
    with storescp(tmp_path / "pacs", "+B", "+xa", "+tls", pacs.key, pacs.certificate, "+cf", pacs.ca) as node:
        url, identity = f"dicom+tls://{node}?{EVERYTHING}", f"certificate={us.certificate}&key={us.key}"
        for mistaken, cause in {
            f"{url}&{identity}": "certificate is not trusted",
            f"{url.replace('127.0.0.1', 'localhost')}&{identity}&ca={us.ca}": "not valid for 'localhost'",
            f"{url}&ca={us.ca}": "client certificate|TLS failed",
        }.items():
            with pytest.raises(UserError, match=cause):
                check(mistaken)
        assert "Secondary Capture" in check(url, tls_certificate=us.certificate, tls_key=us.key, tls_ca=us.ca)
        assert "answers C-ECHO" in check(f"{url}&{identity}&verify=no")
        pipeline.send_to(f"{url}&{identity}&ca={us.ca}")
        send(pipeline, *images)
    assert (pipeline.exam()["state"], modalities(tmp_path / "pacs")) == ("delivered", ["DOC", "OP", "OP", "OT", "SR"])
    assert set(map(data_set, images)) < {data_set(path.read_bytes()) for path in (tmp_path / "pacs").iterdir()}


def test_an_image_of_odd_length_is_mended_so_that_dcmtk_takes_it(tmp_path):
    whole = encoded(photograph(patient_id="ODD"))
    (file := tmp_path / "odd.dcm").write_bytes(whole.replace(b"LO\x04\0ODD ", b"LO\x03\0ODD"))
    assert file.stat().st_size % 2
    with storescp(tmp_path / "pacs", "+B") as node:
        store(Node.parse(f"dicom://{node}"), [file])
    assert [data_set(path.read_bytes()) for path in (tmp_path / "pacs").iterdir()] == [data_set(whole)]


@sqlite_only
def test_a_pacs_that_refuses_comprehensive_sr_gets_enhanced_sr(pipeline, tmp_path):
    (profile := tmp_path / "old.cfg").write_text(ONLY_ENHANCED_SR)
    with storescp(tmp_path / "pacs", "-xf", profile, "Old") as node:
        assert check(f"dicom://{node}").endswith("accepts Encapsulated PDF, Enhanced SR")
        with pytest.raises(UserError, match="does not accept Secondary Capture Image, Storage Commitment"):
            check(f"dicom://{node}?objects=key&commit=new")
        pipeline.send_to(f"dicom://{node}?objects=pdf+sr+key")
        send(pipeline, photograph())
    held = {dcmread(path).SOPClassUID for path in (tmp_path / "pacs").iterdir()}
    assert (held, pipeline.exam()["state"]) == ({uid.EncapsulatedPDFStorage, uid.EnhancedSRStorage}, "parked")
    pipeline.send_to(f"dicom://{node}")  # The key image is no longer wanted.
    assert pipeline.exam()["state"] == "delivered"


@sqlite_only
def test_orthanc_gets_everything_by_stow_and_the_password_shows_nowhere(pipeline, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "rop_worker")
    (password := tmp_path / "password").write_text("wrong-hunter2\n")
    access = {"AuthenticationEnabled": True, "RegisteredUsers": {"rop": "hunter2"}}
    with Orthanc(tmp_path / "orthanc", **dicomweb(), **access) as orthanc:
        orthanc.client_options["auth"] = ("rop", "hunter2")
        url = f"{orthanc.http_url}/dicom-web?{EVERYTHING}&user=rop&password_file={password}"
        pipeline.send_to(url)
        send(pipeline, image := encoded(photograph()))
        assert {delivery["error"] for delivery in pipeline.exam()["deliveries"]} == {"HTTP 401 Unauthorized"}

        password.write_text("hunter2\r\n")
        assert "STOW-RS" in check(url)
        with pytest.raises(UserError, match="404"):
            check(url.replace("/dicom-web?", "/web?"))
        pipeline.skip_waits()
        pipeline.deliver()
        held = [orthanc.fetch(instance) for instance in orthanc.instances()]
    assert sorted(dcmread(BytesIO(file)).Modality for file in held) == ["DOC", "OP", "OT", "SR"]
    assert (image in held, pipeline.exam()["state"]) == (True, "delivered")
    kept = b"".join(path.read_bytes() for path in pipeline.spool.root.glob("ledger.sqlite*"))
    assert b"hunter2" not in kept + caplog.text.encode()

    pipeline.receive(*held)  # A router sends the whole study back.
    assert (pipeline.exam()["images"], pipeline.due()) == (1, [])
    returned = read_audit(pipeline.ledger, 4, None, Filter())
    assert sorted(entry["action"] for entry in returned) == ["duplicate", "ignored", "ignored", "ignored"]


def test_https_checks_the_server_before_it_shows_a_certificate_and_a_token(tmp_path, monkeypatch):
    """Not against Orthanc: Debian's 1.10.1 crashes on its first HTTPS request."""
    authority, seen = Authority(tmp_path), []
    web, us = authority.issue("web"), authority.issue("rop")
    monkeypatch.setenv("ROP_SECRET_WEB", "hunter2")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"]))
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        context = server_context(web.certificate, web.key, web.ca, require_client_certificate=True)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/web?token_env=ROP_SECRET_WEB"
        with pytest.raises(UserError, match="certificate is not trusted"):
            check(url)
        with pytest.raises(UserError, match=r"certificate required|TLS failed|stopped answering"):
            check(url, tls_ca=us.ca)
        check(url, tls_ca=us.ca, tls_certificate=us.certificate, tls_key=us.key)
        server.shutdown()
    assert seen == [("/web/studies", "Bearer hunter2")]


def test_each_folder_gets_its_choice_and_each_image_goes_once(pipeline, tmp_path):
    plain, archive = tmp_path / "plain", tmp_path / "archive"
    plain.mkdir()
    pipeline.send_to(plain.as_uri(), f"{archive.as_uri()}?objects=images")
    with pytest.raises(UserError, match="not a folder"):
        check(archive.as_uri())
    send(pipeline, first := photograph("R"), mislabelled := photograph("R"))
    assert (modalities(plain), archive.exists(), pipeline.exam()["state"]) == (["DOC", "SR"], False, "delivering")

    pipeline.receive(corrected := changed(mislabelled, ImageLaterality="L"))
    pipeline.grade()
    archive.mkdir()
    pipeline.skip_waits()
    pipeline.deliver()
    assert sorted(path.read_bytes() for path in archive.iterdir()) == sorted(map(encoded, (first, corrected)))
    assert [revision.objects for revision in pipeline.rows(Revision)] == [["pdf", "sr"]] * 2
    assert pipeline.exam()["state"] == "delivered"

    resend(pipeline.ledger, pipeline.exam()["id"], [archive.as_uri()])
    pipeline.deliver()
    trail = read_audit(pipeline.ledger, 100, None, Filter(patient_id=first.PatientID))
    assert [(e["action"], e["peer"]) for e in trail if e["sop_instance_uid"] == first.SOPInstanceUID] == [
        ("received", "CAMERA@127.0.0.1"),
        ("postponed", archive.as_uri()),
        ("delivered", archive.as_uri()),
        ("delivered", archive.as_uri()),
    ]
    assert len(list(archive.iterdir())) == 2


@sqlite_only
def test_images_move_only_to_a_destination_that_wants_them_and_an_unsent_report_outlives_them(pipeline, tmp_path):
    (plain := tmp_path / "plain").mkdir()
    pipeline.send_to(f"{tmp_path.as_uri()}/mistyped?objects=images")
    send(pipeline, photograph())
    pipeline.send_to(plain.as_uri())
    pipeline.deliver()
    assert (modalities(plain), pipeline.exam()["state"]) == ([], "delivering")
    pipeline.send_to(f"{plain.as_uri()}?objects=images")
    pipeline.deliver()
    assert modalities(plain) == ["OP"]
    brief = pipeline.settings.model_copy(update={"retention_days": 1e-9})
    assert remove_expired(brief, pipeline.ledger, pipeline.spool) == 1
    assert pipeline.spool.report(pipeline.exam()["id"], 1).exists()
