import socket
import threading
from base64 import b64decode
from dataclasses import replace
from datetime import date
from pathlib import Path

import hl7
import pytest
from hl7apy.v2_5_1.tables import TABLES
from sqlalchemy import update

from dicom_node import Disposition, Timeouts
from harness.fake_grader import Shows
from harness.findings import L, R, header, healthy_eye, one_of, reading_of, refused, report_of, ridge
from harness.tools import free_port
from reports.hl7 import Receiver, control_id, oru
from rop_clinical import Decision, EyeReading, Plus, Refusal, Stage, Zone
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, Delivery
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.pipeline.deliver.hl7_answers import outcome_of_answer
from rop_worker.pipeline.mllp import framed, read_blocks
from tests.support.infants import late_image, signed, visit
from tests.support.pipeline import one_database

HEALTHY = healthy_eye(R) + healthy_eye(L)
STAGE_THREE = [ridge("worst", R, Stage.THREE, Zone.ONE), *HEALTHY]
ROUTINE = report_of(HEALTHY)
ID = control_id(ROUTINE)


def send(url, document, seconds=10):
    channel = open_channel(Destination.parse(url), Settings(), Timeouts(5, 5, seconds, 5))
    return channel.peer.send(document, "result-1", b"%PDF" * 300_000)


def received(ehr, document, options=""):
    assert send(f"{ehr.url('hl7')}?{options}", document).disposition is Disposition.DELIVERED
    return ehr.messages[-1]


def test_an_urgent_report_has_the_patient_the_order_and_each_eye(ehr):
    numbers = {"PlacerOrderNumberImagingServiceRequest": "P7", "FillerOrderNumberImagingServiceRequest": "F8"}
    document = report_of(STAGE_THREE, header=header(**numbers))
    message = received(ehr, document, "application=EHR&facility=MAIN")
    expected = {
        "MSH-5": "EHR",
        "MSH-6": "MAIN",
        "MSH-12": "2.5.1",
        "MSH-18": "",
        "PID-7": "20260105",
        "OBR-2": "P7",
        "OBR-3": "F8",
        "OBR-18": "A1001",
        "OBR-25": "P",
        "TQ1-9": "S",
    }
    assert {path: message(path) for path in expected} == expected
    assert message.repeats("MSH-9") == [["ORU", "R01", "ORU_R01"]]
    assert message.repeats("PID-3") == [["TEST-0042", "", "", "NICU", "MR"]]
    values = {code: value for code, value, _ in message.results}
    assert (values["STAGE-R"], values["ZONE-R"], values["STAGE-L"]) == ("408849009", "ZN-I", "STAGE-0")
    assert (values["113014"], values["NEXT-EXAM"]) == ("2.25.1", f"{document.next_exam:%Y%m%d}")
    assert [message("OBX-8", code=code) for code in ("18748-4", "PRIORITY", "STAGE-R")] == ["AA", "AA", "A"]
    assert "URGENT" in message.text and "not a certified medical device" in message.text
    assert "PDF" not in values


@pytest.mark.parametrize(
    ("document", "flag", "urgency"),
    [
        (ROUTINE, "N", "R"),
        (report_of(healthy_eye(R)), "A", "A"),
        (report_of([refused("lost", R, Refusal.UNDECODABLE), *HEALTHY]), "A", "A"),
        (report_of(STAGE_THREE, historical=True), "A", "R"),
    ],
)
def test_only_routine_is_flagged_normal_and_an_old_study_pages_nobody(ehr, document, flag, urgency):
    message = received(ehr, document)
    assert (message("OBX-8", code="18748-4"), message("TQ1-9")) == (flag, urgency)


def test_an_eye_that_was_not_seen_or_not_settled_is_never_coded_as_clear(ehr):
    uncertain = replace(ridge("worst", R), stage=one_of(Stage.TWO, Stage.THREE))
    message = received(ehr, report_of([uncertain, *healthy_eye(R)]))
    (right,), (left,) = (message.repeats("OBX-5", code=f"STAGE-{side}") for side in "RL")
    assert (right[0], right[4], message("OBX-8", code="STAGE-R")) == ("373068000", "Stage 2-3", "A")
    assert (left[0], left[4], message("OBX-8", code="STAGE-L")) == ("373068000", "Not assessed", "")


def test_a_signed_report_gives_the_readers_grades_and_none_of_the_models(ehr):
    immature = EyeReading(incomplete_vascularisation=True, zone=Zone.TWO, plus=Plus.NORMAL)
    reading = reading_of(immature, next_exam=date(2026, 3, 5), comment="A reflection | no ridge.\r\nOBX|9")
    message = received(ehr, report_of(STAGE_THREE, given={"reading": reading}))
    values = {code: value for code, value, _ in message.results}
    assert (values["STAGE-R"], values["ZONE-R"], values["ETROP-R"]) == ("STAGE-0", "ZN-II", "ETROP-NEITHER")
    assert (values["DECISION"], values["NEXT-EXAM"]) == ("DO-RE-IMAGE", "20260305")
    assert [message(path) for path in ("OBR-22", "OBR-32")] == ["20260219110500+0000", "&Dr Ada Okafor"]
    assert "A reflection \\F\\ no ridge.\nOBX\\F\\9" in message.text and "stage 3" not in message.text


@pytest.mark.filterwarnings("ignore:.*VR")
def test_delimiters_and_other_scripts_in_names_arrive_as_text(ehr):
    document = replace(
        ROUTINE, subject=replace(ROUTINE.subject, name="O|Neil&Co^A~B\\C^^Dr^Jr=山田^花子", id="1^2\x1c3")
    )
    message = received(ehr, document)
    unescape = hl7.parse("MSH|^~\\&|").unescape
    names = [[*map(unescape, name)] for name in message.repeats("PID-5")]
    assert names == [["O|Neil&Co", "A~B\\C", "", "Jr", "Dr"], ["山田", "花子"]]
    assert (unescape(message("PID-3")), message("PID-7"), message("MSH-18")) == ("1^2 3", "20260105", "UNICODE UTF-8")


@pytest.mark.parametrize(("option", "types"), [("yes", ["AP", "PDF"]), ("mime", ["application", "pdf"])])
def test_a_large_pdf_arrives_whole(ehr, option, types):
    message = received(ehr, ROUTINE, f"pdf={option}&unsigned=R")
    ((_, *named, encoding, data),) = message.repeats("OBX-5", code="PDF")
    assert (named, encoding, b64decode(data), message("OBR-25")) == (types, "Base64", b"%PDF" * 300_000, "R")


def test_tls_needs_a_certificate_that_is_trusted(ehr):
    assert "certificate is not trusted" in send(ehr.url("hl7+tls"), ROUTINE).detail
    assert send(f"{ehr.url('hl7+tls')}?ca={ehr.ca}", ROUTINE).disposition is Disposition.DELIVERED
    assert len(ehr.messages) == 1


def ack(code, about=ID, more=""):
    return framed(f"MSH|^~\\&|EHR||||20260219||ACK|9|P|2.5.1\rMSA|{code}|{about}{more}\r".encode())


@pytest.mark.parametrize(
    ("chunks", "result", "detail"),
    [
        ([bytes([byte]) for byte in ack("AA")], Disposition.DELIVERED, "AA"),
        ([ack("AE", "other") + ack("CA").replace(b"\rMSA", b"\r\nMSA")], Disposition.DELIVERED, "CA"),
        ([ack("AA", "other")], Disposition.RETRY, "does not acknowledge"),
        ([ack("AA", "")], Disposition.RETRY, "does not acknowledge"),
        (
            [framed(b""), framed(b"MSH"), framed(b"MSH|"), framed(b"OK"), framed(b"x" * 10**6)],
            Disposition.RETRY,
            "does not",
        ),
        ([ack("AA")[:-2]], Disposition.RETRY, "no acknowledgement"),
        ([b"HTTP/1.1 400 Bad Request\r\n\r\n"], Disposition.RETRY, "no acknowledgement"),
        (None, Disposition.RETRY, "no acknowledgement"),
        ([ack("AR")], Disposition.RETRY, "application reject"),
        ([ack("CR", "")], Disposition.REFUSED, "commit reject"),
        ([ack("AE", more="|No Secret\rERR||PID^1^3|204^Secret^HL70357|E")], Disposition.REFUSED, "error 204 at PID-3"),
    ],
)
def test_only_a_positive_acknowledgement_of_this_message_delivers_it(chunks, result, detail):
    def answer():
        with server.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            next(read_blocks(connection.recv, 10**6))
            for chunk in chunks or ():
                connection.sendall(chunk)
            if chunks is None:
                connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        outcome = send(f"hl7://127.0.0.1:{server.getsockname()[1]}", ROUTINE, 10 if chunks else 0.1)
    assert outcome.disposition is result and detail in outcome.detail and "Secret" not in outcome.detail


def test_each_revision_replaces_every_finding_of_the_last(pipeline, ehr, rop):
    pipeline.send_to(f"{ehr.url('hl7')}?pdf=yes")
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE)
    steps = [
        lambda: None,
        lambda: signed(pipeline, exam(), Stage.THREE, Decision.TREAT),
        lambda: signed(pipeline, exam(), Stage.ONE),
        lambda: rop("withdraw", exam()["id"], "--reason", "Another infant"),
    ]
    for step in steps:
        step()
        pipeline.settle()
        pipeline.deliver()
    messages = ehr.messages
    assert [message("OBR-25") for message in messages] == ["P", "F", "C", "X"]
    assert [{status for *_, status in message.results} for message in messages] == [{"P"}, {"F"}, {"C"}, {"W"}]
    assert len({message("MSH-10") for message in messages}) == 4
    assert len({(message("OBR-3"), *(code for code, *_ in message.results)) for message in messages}) == 1
    assert messages[3]("OBX-5", code="STAGE-R") == '""' and "Another infant" in messages[3].text
    assert b64decode(messages[3].repeats("OBX-5", code="PDF")[0][4]) == Path(exam()["report"]).read_bytes()


@one_database
def test_a_message_is_repeated_unchanged_until_it_is_accepted(pipeline, ehr, rop):
    url = ehr.url("hl7")
    pipeline.send_to(url)
    exam = visit(pipeline, "A", 1, sides="R")
    ehr.state(acks=["lost", "AR", "AE 204"])
    for state in ("delivering", "delivering", "parked", "delivered"):
        pipeline.skip_waits()
        pipeline.deliver()
        assert exam()["state"] == state
        assert pipeline.metric("rop_undelivered", destination=url, state="parked") == (state == "parked")
    rop("retry", exam()["id"], "--resend")
    pipeline.deliver()
    first, *others = ehr.state()["messages"]
    assert others == [first] * 4
    trail = [entry for entry in pipeline.rows(AuditEntry) if entry.peer == url]
    assert [entry.action for entry in trail] == [*[Action.POSTPONED] * 2, Action.REFUSED, *[Action.DELIVERED] * 2]
    assert ehr.messages[0]("MSH-10") in trail[-1].detail
    assert pipeline.metric("rop_deliveries_total", destination=url, outcome="retry") == 2


@one_database
def test_reports_wait_for_a_receiver_that_is_away_and_the_urgent_one_goes_first(pipeline, ehr):
    pipeline.send_to(f"hl7://127.0.0.1:{free_port()}")
    exam = visit(pipeline, "A", 1, sides="R")
    visit(pipeline, "B", 1, Shows.STAGE_THREE, sides="R")
    nameless = visit(pipeline, "", 1, sides="R")
    pipeline.deliver()
    assert "cannot connect" in exam()["deliveries"][0]["error"]
    pipeline.send_to(ehr.url("hl7"))
    pipeline.deliver()
    assert [message("PID-3") for message in ehr.messages] == ["B", "A"]
    assert nameless()["state"] == "parked" and "no patient ID" in nameless()["deliveries"][0]["error"]


@pytest.mark.parametrize(("first_answer", "state"), [("AE 204", "withdrawn"), ("AA", "parked"), ("lost", "parked")])
def test_a_refused_withdrawal_needs_a_person_unless_the_report_was_refused_too(pipeline, ehr, rop, first_answer, state):
    pipeline.send_to(ehr.url("hl7"))
    ehr.state(acks=[first_answer, "AE 204"])
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    rop("withdraw", exam()["id"], "--reason", "A mistyped ID")
    pipeline.settle()
    pipeline.deliver()
    assert (len(ehr.messages), exam()["state"]) == (2, state)


@pytest.mark.parametrize("code", ["AE", "CE"])
@pytest.mark.parametrize(
    ("more", "result", "detail"),
    [
        ("", Disposition.RETRY, ID),
        ("|Secret\rERR", Disposition.RETRY, ID),
        ("\rERR|||207^Secret^HL70357|E", Disposition.RETRY, "error 207"),
        ("\rERR|||206", Disposition.RETRY, "error 206"),
        ("\rERR|||Secret", Disposition.RETRY, ID),
        ("\rERR|^^^207&Secret&HL70357", Disposition.RETRY, "error 207"),
        ("||||206^Secret", Disposition.RETRY, "error 206"),
        ("\rERR||PID^1^8|103|W\rERR|||207|E", Disposition.RETRY, "error 207"),
        ("\rERR|||207|E\rERR||PID^1^3|204|E", Disposition.REFUSED, "error 204 at PID-3"),
        ("\rERR|^^^207~PID^1^3^204&Secret", Disposition.REFUSED, "error 204 at PID-3"),
        ("||||101^Secret", Disposition.REFUSED, "error 101"),
    ],
)
def test_an_error_is_a_refusal_only_if_its_code_blames_the_message(code, more, result, detail):
    outcome = outcome_of_answer(ack(code, more=more)[1:-2], ID)
    assert outcome.disposition is result and outcome.detail.endswith(detail)
    assert outcome.may_be_permanent == outcome.may_be_stored == (result is Disposition.RETRY)


@one_database
def test_an_error_in_doubt_blocks_no_other_report_and_is_parked_if_it_lasts(pipeline, ehr):
    pipeline.send_to(ehr.url("hl7"))
    urgent = visit(pipeline, "A", 1, Shows.STAGE_THREE, sides="R")
    other = visit(pipeline, "B", 1, sides="R")
    ehr.state(acks=["AE 207"])
    pipeline.deliver()
    pipeline.skip_waits()
    with pipeline.ledger.write() as session:
        session.execute(update(Delivery).values(attempts=19))
    assert (urgent()["state"], other()["state"]) == ("delivering", "delivered")
    ehr.state(acks=["AE 207"])
    pipeline.deliver()
    assert urgent()["state"] == "parked"


@one_database
@pytest.mark.parametrize(("answer", "status"), [("AA", "C"), ("lost", "C"), ("AE 207", "C"), ("AE 204", "P")])
def test_only_a_correction_follows_a_final_result_that_may_have_arrived(pipeline, ehr, answer, status):
    pipeline.send_to(ehr.url("hl7"))
    exam = visit(pipeline, "A", 1, sides="R")
    signed(pipeline, exam(), Stage.ONE)
    pipeline.settle()
    ehr.state(acks=[answer])
    pipeline.deliver()
    pipeline.receive(late_image(exam))
    pipeline.settle()
    pipeline.deliver()
    first, last = ehr.messages[0], ehr.messages[-1]
    assert (first("OBR-25"), last("OBR-25"), {each for *_, each in last.results}) == ("F", status, {status})
    assert "Images came after the signing" in last.text
    if status == "C":
        assert last("OBR-32") == last("OBR-33") == '""' and last("NTE-3").startswith("NOT SIGNED")


@one_database
def test_a_final_result_is_remembered_when_the_receivers_address_changes(pipeline, ehr):
    pipeline.send_to(ehr.url("hl7"))
    exam = visit(pipeline, "A", 1, sides="R")
    signed(pipeline, exam(), Stage.ONE)
    pipeline.settle()
    pipeline.deliver()
    pipeline.send_to(ehr.url("hl7").replace("127.0.0.1", "localhost"))
    pipeline.receive(late_image(exam))
    pipeline.settle()
    pipeline.deliver()
    assert [message("OBR-25") for message in ehr.messages] == ["F", "C"]


def test_each_value_has_a_type_of_version_2_5_1_and_only_its_components():
    segments = oru(report_of(STAGE_THREE), "result-1", Receiver(), b"%PDF").decode().split("\r")
    results = [segment for segment in segments if segment.startswith("OBX")]
    assert {"CE"} < {result.split("|")[2] for result in results} <= set(TABLES["HL70125"][1])
    assert max(len(result.split("|")[5].split("^")) for result in results if "|CE|" in result) == 5
