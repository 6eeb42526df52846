import subprocess
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest

from dicom_node import Disposition
from harness.fake_grader import Shows
from harness.findings import L, R, healthy_eye, reading_of, report_of, ridge
from harness.servers.ehr import MRN
from harness.tools import free_port
from reports import Birth, EarlierReport, Subject
from reports.fhir import transaction
from rop_clinical import Decision, EyeReading, Stage, Zone
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.text.errors import UserError
from tests.support.infants import late_image, signed, visit
from tests.support.pipeline import one_database

FINDINGS = [ridge("worst", R, Stage.THREE, Zone.ONE), *healthy_eye(R), *healthy_eye(L)]
URGENT = report_of(FINDINGS)
WITHDRAWN = report_of([], given={"replaces": EarlierReport("first", 1), "withdrawal": "Wrong infant."})
KINDS = ("DiagnosticReport", "Observation", "ImagingStudy")


def channel(ehr, options="", scheme="fhir+http", system=MRN):
    named = f"&system={system}" if system else ""
    return open_channel(Destination.parse(f"{ehr.url(scheme)}?{options}{named}"), Settings())


def send(to, document=URGENT):
    return to.peer.send(document, "result-1", b"%PDF")


def code(concept):
    return concept["coding"][0]["code"]


@pytest.mark.parametrize(
    "document",
    [
        URGENT,
        WITHDRAWN,
        report_of([ridge("worst", None)], subject=Subject(), study=None),
        report_of(FINDINGS, given={"reading": reading_of(EyeReading(assessable=False), comment="山田\n\x00")}),
        report_of(FINDINGS, given={"reading": reading_of(), "reading_is_current": False}, historical=True),
    ],
)
def test_both_validators_accept_each_kind_of_report(ehr, document):
    bundle = transaction(document, "result-1", "Patient/1", b"%PDF")
    assert ehr.post("validate", bundle) == []
    bundle["entry"][-1]["resource"] |= {"status": "done", "issued": "2026-02-19T09:41:07"}
    assert {fault.partition(":")[0] for fault in ehr.post("validate", bundle)} == {"medplum", "fhir"}


def test_the_report_links_the_patient_the_study_and_each_eye(ehr):
    patient = ehr.admit("TEST-0042", birthDate="2026-01-05")
    assert send(channel(ehr)).disposition is Disposition.DELIVERED
    (report,), observations, (study,) = map(ehr.all, KINDS)
    assert {each["subject"]["reference"] for each in (report, study, *observations)} == {patient}
    assert report["imagingStudy"] == [{"reference": f"ImagingStudy/{study['id']}"}]
    assert {each["reference"] for each in report["result"]} == {f"Observation/{each['id']}" for each in observations}
    assert {"system": "urn:dicom:uid", "value": "urn:oid:2.25.1"} in study["identifier"]
    by_site = {each.get("bodySite", {}).get("text"): each for each in observations}
    right = {code(each["code"]): code(each["valueCodeableConcept"]) for each in by_site["Right eye"]["component"]}
    assert (right["258214002"], right["ZONE"]) == ("408849009", "ZN-I")
    assert code(by_site["Left eye"]["valueCodeableConcept"]) == "SEV-NORMAL"
    assert code(by_site[None]["interpretation"][0]) == "AA"
    assert by_site[None]["component"][0]["valueDateTime"] == URGENT.next_exam.isoformat()
    assert not any("TEST" in url or "2.25" in url for url in ehr.state()["urls"])


def test_retries_and_revisions_make_no_duplicate(pipeline, ehr, rop):
    ehr.admit("A")
    pipeline.send_to(f"{ehr.url('fhir+http')}?system={MRN}")
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE, sides="RL")
    ehr.state(faults=["lost"])
    steps = [
        (lambda: None, "preliminary", "delivering"),
        (pipeline.skip_waits, "preliminary", "delivered"),
        (lambda: signed(pipeline, exam(), Stage.THREE, Decision.TREAT), "final", "delivered"),
        (lambda: rop("retry", exam()["id"], "--resend"), "final", "delivered"),
        (lambda: signed(pipeline, exam(), Stage.ONE), "corrected", "delivered"),
        (lambda: rop("withdraw", exam()["id"], "--reason", "Another infant"), "entered-in-error", "withdrawn"),
    ]
    for step, status, state in steps:
        step()
        pipeline.settle()
        pipeline.deliver()
        (report,), observations, (study,) = map(ehr.all, KINDS)
        assert ([each["status"] for each in (report, *observations)], exam()["state"]) == ([status] * 4, state)
        assert b64decode(report["presentedForm"][0]["data"]) == Path(exam()["report"]).read_bytes()
    assert study["status"] == "entered-in-error" and not any("valueCodeableConcept" in each for each in observations)
    assert (ehr.state()["invalid"], len(ehr.all("Patient"))) == ([], 1)


@one_database
def test_a_reassigned_exam_is_struck_from_one_chart_and_put_on_the_other(pipeline, ehr, rop):
    wrong, right = ehr.admit("A"), ehr.admit("B")
    visit(pipeline, "B", 8, sides="R")
    pipeline.send_to(f"{ehr.url('fhir+http')}?system={MRN}")
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE, sides="R")
    pipeline.deliver()
    rop("reassign", exam()["id"], "--patient", "B")
    pipeline.settle()
    pipeline.deliver()
    reports = [(each["subject"]["reference"], each["status"]) for each in ehr.all("DiagnosticReport")]
    assert sorted(reports) == sorted([(wrong, "entered-in-error"), (right, "preliminary")])


@pytest.mark.parametrize(
    ("patients", "system", "cause"),
    [
        ([], "", "no patients"),
        ([{"patient_id": "test-0042"}, {"patient_id": "TEST-00421"}], "", "no patients"),
        ([{"system": "urn:oid:2.25.8"}], MRN, "no patients"),
        ([{}, {"system": "urn:oid:2.25.8"}], "", "2 patients with this ID; name the identifier's system"),
        ([{"birthDate": "1990-01-05"}], "", "another birth date"),
        ([{"birthDate": "1990-01-05"}], MRN, "another birth date"),
        ([{"kind": "MB"}], "", "not as a record number"),  # An adult's insurance number.
        ([{"kind": "MB", "birthDate": "2026-01-05"}], "", "not as a record number"),  # A twin's.
        ([{"kind": None, "birthDate": "2026-01-05"}], "", "not as a record number"),
        ([{}], "", "no birth date confirms"),
        ([{"birthDate": "2026"}], "", "no birth date confirms"),
    ],
)
def test_a_report_goes_to_exactly_one_patient_or_is_parked(ehr, patients, system, cause):
    for patient in patients:
        ehr.admit(**{"patient_id": "TEST-0042"} | patient)
    outcome = send(channel(ehr, system=system))
    assert outcome.disposition is Disposition.REFUSED and cause in outcome.detail
    assert send(channel(ehr, system=system), WITHDRAWN).disposition is Disposition.DELIVERED
    assert (ehr.all("DiagnosticReport"), len(ehr.all("Patient"))) == ([], len(patients))


def test_a_record_number_and_the_birth_date_confirm_the_patient_without_a_system(ehr):
    ehr.admit("TEST-0042", "urn:oid:2.25.8", "MB", birthDate="2026-01-05")
    infant = ehr.admit("TEST-0042", birthDate="2026-01-05")
    unborn = replace(URGENT, subject=Subject(id="TEST-0042"), birth=Birth())
    assert "no birth date confirms" in send(channel(ehr, system=""), unborn).detail
    assert send(channel(ehr, system="")).disposition is Disposition.DELIVERED
    assert [report["subject"]["reference"] for report in ehr.all("DiagnosticReport")] == [infant]


@one_database
def test_unread_images_make_a_final_report_preliminary(pipeline, ehr):
    ehr.admit("A")
    pipeline.send_to(f"{ehr.url('fhir+http')}?system={MRN}")
    exam = visit(pipeline, "A", 1, sides="R")
    signed(pipeline, exam(), Stage.ONE)
    pipeline.settle()
    pipeline.deliver()
    pipeline.receive(late_image(exam))
    pipeline.settle()
    pipeline.deliver()
    (report,) = ehr.all("DiagnosticReport")
    assert {each["status"] for each in (report, *ehr.all("Observation"))} == {"preliminary"}
    assert "Images came after the signing" in report["conclusion"] and ehr.state()["invalid"] == []


def test_a_merged_patient_and_a_study_that_the_pacs_wrote_are_used_as_they_are(ehr):
    survivor = ehr.admit("NEW")
    ehr.admit("A&B 山", link=[{"type": "replaced-by", "other": {"reference": survivor}}])
    theirs = {"resourceType": "ImagingStudy", "status": "available", "subject": {"reference": survivor}}
    theirs = ehr.post("ImagingStudy", theirs | {"identifier": [{"system": "urn:dicom:uid", "value": "urn:oid:2.25.1"}]})
    for document in (replace(URGENT, subject=Subject(id="A&B 山")), WITHDRAWN):
        assert send(channel(ehr), document).disposition is Disposition.DELIVERED
        (report,) = ehr.all("DiagnosticReport")
        assert (report["subject"]["reference"], ehr.all("ImagingStudy")) == (survivor, [theirs])
        assert report["imagingStudy"] == [{"reference": f"ImagingStudy/{theirs['id']}"}]


@pytest.mark.parametrize(
    ("answer", "result", "detail"),
    [
        ([200, "<html>Sign in, Secret</html>"], Disposition.RETRY, "not what a FHIR server gives"),
        ([200, {"entry": [{"response": {"status": "400"}}] * 5}], Disposition.RETRY, "did not write every"),
        ([302, ""], Disposition.RETRY, "HTTP 302"),
        ([503, ""], Disposition.RETRY, "HTTP 503"),
        ([422, {"issue": [{"code": "invariant", "diagnostics": "Secret"}]}], Disposition.REFUSED, "(invariant)"),
    ],
)
def test_only_a_transaction_that_succeeded_delivers_the_report(ehr, answer, result, detail):
    ehr.admit("TEST-0042")
    ehr.state(faults=[answer])
    outcome = send(channel(ehr))
    assert outcome.disposition is result and detail in outcome.detail and "Secret" not in outcome.detail


def test_a_bearer_token_is_read_afresh_and_sent_only_to_a_trusted_server(ehr, tmp_path):
    ehr.admit("TEST-0042")
    ehr.state(tokens=["new"])
    token = tmp_path / "token"
    token.write_text("expired\n")
    assert "not trusted" in send(channel(ehr, f"token_file={token}", "fhir+https")).detail
    to = channel(ehr, f"token_file={token}&ca={ehr.ca}", "fhir+https")
    assert send(to).is_unanswered and "HTTP 401" in to.probe().detail
    token.write_text("new\n")
    assert send(to).disposition is Disposition.DELIVERED


def new_key(path, algorithm, option):
    """Returns its public half."""
    subprocess.run(["openssl", "genpkey", "-quiet", "-algorithm", algorithm, "-pkeyopt", option, "-out", path])
    return subprocess.check_output(["openssl", "pkey", "-in", path, "-pubout"], text=True)


@pytest.mark.parametrize("kind", [("RSA", "rsa_keygen_bits:2048"), ("EC", "ec_paramgen_curve:P-384")])
def test_a_smart_token_is_kept_until_it_expires_or_is_turned_down(ehr, tmp_path, kind):
    ehr.admit("TEST-0042")
    ehr.state(tokens=[], publicKey=new_key(tmp_path / "key", *kind))
    to = channel(ehr, f"client_id=rop&client_key={tmp_path}/key&key_id=one&ca={ehr.ca}", "fhir+https")
    assert [send(to).disposition, send(to).disposition] == [Disposition.DELIVERED] * 2
    (assertion,) = ehr.state()["assertions"]
    assert (assertion["iss"], assertion["kid"]) == ("rop", "one") and "Patient.write" not in assertion["scope"]

    ehr.state(tokens=[], tokenSeconds=0)
    assert [to.probe().disposition, to.probe().disposition] == [Disposition.DELIVERED] * 2
    assert len(ehr.state()["assertions"]) == 3

    new_key(tmp_path / "key", *kind)
    assert send(to).detail == "no token was granted: HTTP 400 invalid_client"
    ehr.state(endpoint=ehr.url("fhir+http").removeprefix("fhir+"))
    assert "without TLS" in send(to).detail


def test_a_key_that_smart_does_not_allow_stops_the_start(ehr, tmp_path):
    (tmp_path / "public").write_text(new_key(tmp_path / "small", "EC", "ec_paramgen_curve:P-256"))
    for name in ("small", "public", "missing"):
        with pytest.raises(UserError, match="RSA or P-384 private key"):
            channel(ehr, f"client_id=rop&client_key={tmp_path}/{name}")


def test_the_check_names_what_is_wrong_and_writes_nothing(ehr):
    assert channel(ehr).check().endswith("offers R4 transactions")
    assert "without ?system=, a report is parked" in channel(ehr, system="").check()
    assert "accepts a connection" in channel(ehr, scheme="hl7", system="").check()
    rest = {"mode": "server", "interaction": [{"code": "transaction"}], "resource": [{"type": "Observation"}]}
    statements = {
        "does not speak FHIR R4": {"fhirVersion": "3.0.2"},
        "no transactions": {"fhirVersion": "4.0.1", "rest": [{"mode": "server"}]},
        "update of DiagnosticReport, ImagingStudy": {"fhirVersion": "4.0.1", "rest": [rest]},
    }
    for cause, statement in statements.items():
        ehr.state(capabilities=statement)
        with pytest.raises(UserError, match=cause):
            channel(ehr).check()
    away = f"127.0.0.1:{free_port()}"
    for url, cause in {
        f"{ehr.url('fhir+http')}x": "HTTP 404",
        f"fhir+http://{away}": away,
        f"hl7://{away}": away,
    }.items():
        with pytest.raises(UserError, match=cause):
            open_channel(Destination.parse(url), Settings()).check()
    assert (ehr.messages, ehr.all("DiagnosticReport")) == ([], [])
