"""Storage Commitment: Orthanc answers on a new association, and a pynetdicom peer on the same."""

import threading

import pytest
from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from dicom_node import CannotUnderstandError
from harness.servers.certificates import Authority
from harness.servers.orthanc import Orthanc
from harness.service import Service, rop
from harness.tools import run, wait_for
from rop_worker.monitoring.audit import read_audit
from rop_worker.monitoring.status import Filter
from rop_worker.pipeline.runtime.broker import Queue
from tests.support.pipeline import association, photograph


class Archive:
    """Commits what it holds, on the association that asked. `loses` counts objects to acknowledge and not keep."""

    def __init__(self):
        self.loses, self.answers = 0, True
        self.stores, self.held, self.reports, self.replies = 0, set(), [], []
        self.entity = AE("PACS")
        self.entity.supported_contexts = AllStoragePresentationContexts
        self.entity.add_supported_context(StorageCommitmentPushModel)
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_N_ACTION, self._action), (evt.EVT_PDU_SENT, self._sent)]
        self._owing = False
        server = self.entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=handlers)
        self.url = f"dicom://PACS@127.0.0.1:{server.server_address[1]}"

    def _store(self, event):
        self.stores += 1
        if event.request.AffectedSOPInstanceUID in self.held:
            return 0x0111
        if self.stores > self.loses:
            self.held.add(event.request.AffectedSOPInstanceUID)
        return 0

    def _action(self, event):
        report = Dataset()
        report.TransactionUID = event.action_information.TransactionUID
        report.ReferencedSOPSequence, report.FailedSOPSequence = [], []
        for item in event.action_information.ReferencedSOPSequence:
            if item.ReferencedSOPInstanceUID in self.held:
                report.ReferencedSOPSequence.append(item)
            else:
                item.FailureReason = 0x0112
                report.FailedSOPSequence.append(item)
        self.reports.append(report)
        self._owing = self.answers
        return 0, None

    def _sent(self, event):
        if self._owing:
            self._owing = False
            threading.Thread(target=self._report, args=(event.assoc, self.reports[-1])).start()

    def _report(self, link, report):
        kind = 2 if report.FailedSOPSequence else 1
        status, _ = link.send_n_event_report(
            report, kind, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        )
        self.replies.append(status.get("Status"))


@pytest.fixture
def archive():
    peer = Archive()
    yield peer
    peer.entity.shutdown()


def send(pipeline, url):
    pipeline.send_to(url)
    pipeline.receive(photograph())
    pipeline.grade()
    pipeline.deliver()


def test_what_the_pacs_lost_is_sent_again_until_it_is_committed(pipeline, archive):
    archive.loses = 1
    send(pipeline, f"{archive.url}?commit=same")
    fates = [(delivery["state"], delivery["error"]) for delivery in pipeline.exam()["deliveries"]]
    assert fates == [("pending", "commitment failed: 0x0112 no such object"), ("delivered", None)]
    pipeline.skip_waits()
    pipeline.deliver()
    assert (pipeline.exam()["state"], archive.stores) == ("delivered", 3)
    wait_for(lambda: archive.replies == [0, 0], 5)
    trail = [entry["action"] for entry in read_audit(pipeline.ledger, 99, None, Filter()) if "pdf" in entry["what"]]
    assert trail == ["sent", "uncommitted", "sent", "committed"]


def test_silence_is_not_delivery_and_a_late_answer_still_counts(pipeline, archive):
    archive.answers = False
    send(pipeline, f"{archive.url}?commit=new&objects=pdf")
    assert (pipeline.exam()["deliveries"][0]["awaits_commitment"], pipeline.due(Queue.DELIVER)) == (True, [])
    assert pipeline.metric("rop_oldest_undelivered_report_seconds") > 0
    for state in ("delivering", "delivering", "parked"):
        pipeline.skip_waits()
        pipeline.deliver()
        assert pipeline.exam()["state"] == state
    assert (archive.stores, pipeline.exam()["deliveries"][0]["error"]) == (4, "it was stored, but no commitment came")

    stranger = Dataset()
    stranger.TransactionUID, stranger.ReferencedSOPSequence = "2.25.9", archive.reports[0].ReferencedSOPSequence
    with pytest.raises(CannotUnderstandError):
        pipeline.intake.on_commitment(association(), stranger)
    assert pipeline.exam()["state"] == "parked"
    pipeline.intake.on_commitment(association(), archive.reports[0])
    assert pipeline.exam()["state"] == "delivered"


def test_rop_serve_has_orthanc_commit_on_a_new_association_with_tls_both_ways(tmp_path):
    authority = Authority(tmp_path / "tls")
    us, pacs = authority.issue("rop"), authority.issue("pacs")
    orthanc = Orthanc(
        tmp_path / "orthanc",
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(pacs.certificate),
        DicomTlsPrivateKey=str(pacs.key),
        DicomTlsTrustedCertificates=str(pacs.ca),
    )
    destination = orthanc.url.replace("dicom", "dicom+tls")
    service = Service(
        tmp_path,
        fake_grader=True,
        send_to=f"{destination}?commit=new&objects=pdf+sr+key+images",
        listen_tls=True,
        require_client_certificate=True,
        tls_certificate=us.certificate,
        tls_key=us.key,
        tls_ca=us.ca,
    )
    us_to_orthanc = {"AET": "ROP", "Host": "127.0.0.1", "Port": service.port, "UseDicomTls": True}
    orthanc.settings["DicomModalities"] = {"rop": us_to_orthanc}
    photograph().save_as(file := tmp_path / "image.dcm")
    with orthanc, service:
        tls = ["+tls", pacs.key, pacs.certificate, "+cf", pacs.ca]
        run("storescu", "-R", *tls, "-aet", "CAMERA", "-aec", "ROP", "127.0.0.1", service.port, file)
        wait_for(lambda: service.log.count("committed by") == 4, what="four commitments")
        assert len(orthanc.instances()) == 4
    trail = rop("status", "--audit", "--data-dir", service.data_dir).stdout
    assert "received     image from CAMERA@127.0.0.1" in trail
    assert f"committed    revision 1 pdf to {destination}" in trail
