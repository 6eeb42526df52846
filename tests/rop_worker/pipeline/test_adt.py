import json
import re
import socket
import subprocess
from contextlib import ExitStack

import pytest
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pydantic import SecretStr
from sqlalchemy import event
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_node.tls import client_context
from harness.data import REPOSITORY
from harness.fake_grader import Shows
from harness.servers.certificates import Authority
from harness.servers.contacts import MailServer
from harness.servers.ehr import MODULES
from harness.service import Service
from harness.tools import free_port, require, wait_for
from rop_clinical import Guideline
from rop_worker.config.settings import Unit
from rop_worker.ledger import AuditEntry, Infant, StoredFact
from rop_worker.ledger.hospital import Notification
from rop_worker.pipeline.mllp import framed, read_blocks
from rop_worker.pipeline.notify.task import Notifier
from rop_worker.pipeline.receive.adt import Message, Rejected
from rop_worker.pipeline.receive.feed import LARGEST_MESSAGE, PatientFeed
from rop_worker.pipeline.runtime.checks import run_checks
from rop_worker.text.errors import UserError
from tests.support.drawing import not_drawn
from tests.support.infants import BORN, PRETERM, adt, ago, images_of, visit
from tests.support.notifier import NEVER
from tests.support.pipeline import Pipeline, one_database

pytestmark = not_drawn


class Engine:
    """One connection to the port."""

    def __init__(self, port, tls=None):
        self.port, self.connection = port, socket.create_connection(("127.0.0.1", port), timeout=30)
        if tls:
            self.connection = tls.wrap_socket(self.connection, server_hostname="localhost")
        self._answers = read_blocks(self.connection.recv, 2**16)

    def answer(self):
        """The fields of the next MSA segment, or None if the port has hung up."""
        block = next(self._answers, None)
        return block and block.content.decode("latin-1").split("\r")[1].split("|")[1:]

    def ask(self, message):
        self.connection.sendall(framed(message if isinstance(message, bytes) else message.encode()))
        return self.answer()

    def tell(self, *messages):
        for message in messages:
            answer = self.ask(message)
            assert answer[0] == "AA", answer


@pytest.fixture
def connect(pipeline):
    with ExitStack() as stack:

        def open_port(tls=None, **changes):
            port = free_port()
            feed = PatientFeed(pipeline.settings.model_copy(update=changes), pipeline.ledger, pipeline.metrics)
            stack.enter_context(feed.listening(port))
            engine = Engine(port, tls)
            stack.callback(engine.connection.close)
            return engine

        yield open_port


@pytest.fixture
def ehr(connect):
    return connect()


@pytest.fixture
def record(rop):
    return lambda patient_id: rop("infant", "show", patient_id, "--json")


def test_an_eligible_infant_is_enrolled_and_nothing_is_kept_of_anyone_else(pipeline, connect, record, rop):
    ehr = connect(guideline=Guideline.AAP_2018)
    ehr.tell(
        adt("A01", "SECRET-ADULT^^^GENERAL^MR", born=ago(15_000)),
        adt("A01", "SECRET-TERM", "OBX|1|NM|76516-4||31|wk", "OBX|2|NM|8339-4||1501|g"),
        adt("A01", "SECRET-UNSAID"),
        adt("A01", "SECRET-READMITTED", *PRETERM, born=ago(300)),
        adt("A01", "SECRET-DIED", *PRETERM, died="Y"),
        adt("A40", "SECRET-NEW", "MRG|SECRET-OLD"),
        adt("A17", "SECRET-SWAP"),
    )
    assert pipeline.rows(Infant) == pipeline.rows(StoredFact) == pipeline.rows(AuditEntry) == []
    assert pipeline.metric("rop_adt_messages_total", outcome="ignored") == 7

    ehr.tell(adt("A01", "9^^^INSURER^SN~N-1^^^GENERAL^MR", "PV1|1|I|NICU^3^B", *PRETERM, born=ago(1)))
    shown = record("N-1")
    assert (shown["gestational_age"], shown["birth_weight_grams"], shown["due"]) == ("27+0", 980, str(ago(-27)))
    assert shown["identifiers"] == [{"patient_id": "N-1", "issuer": "GENERAL", "unit": "", "name": "Example^Ada"}]
    ehr.tell(adt("A02", "N-1^^^GENERAL", "PV1|1|I|SCBU^1", born=ago(1)))
    assert record("N-1")["location"] == "SCBU 1" and record("N-1")["closed"] is None
    rop("infant", "erase", "N-1", "--yes")
    assert pipeline.rows(StoredFact) == []


@one_database
def test_the_hospitals_details_outrank_a_cameras_and_survive_late_and_repeated_messages(pipeline, ehr, record):
    visit(pipeline, "A", 7)
    first, second = adt("A08", "A", name="First^Name", minute=20), adt("A08", "A", name="Second^Name", minute=20)
    ehr.tell(first, second)
    entries = len(pipeline.rows(AuditEntry))
    ehr.tell(first, adt("A08", "A", name="Older^Name", minute=10), adt("A08", "A", name="", minute=30))
    assert len(pipeline.rows(AuditEntry)) == entries
    ehr.tell(adt("A01", "A", *PRETERM, name="Oldest^Name", minute=0))  # Late, but alone in giving the birth data.
    visit(pipeline, "A", 0)
    assert (record("A")["identifiers"][0]["name"], record("A")["gestational_age"]) == ("Second^Name", "27+0")
    ehr.tell(adt("A08", "A", name='""', minute=40))
    assert record("A")["identifiers"][0]["name"] == ""


def test_a_discharge_tells_the_coordinator_once_and_closes_nothing(pipeline, ehr, record, rop):
    with MailServer() as mail:
        contacts = {"coordinator": (SecretStr(mail.url("office")),), "overdue_list_at": NEVER}
        notifier = Notifier(pipeline.settings.model_copy(update=contacts), pipeline.ledger, pipeline.metrics)
        for patient in ("SECRET-OPEN", "DONE", "BACK"):
            visit(pipeline, patient, 0)
        rop("infant", "close", "DONE", "--reason", "complete")
        discharge = adt("A03", "SECRET-OPEN", minute=10)
        # An update that was made later, and came sooner, says nothing of where the infant is.
        ehr.tell(adt("A08", "SECRET-OPEN", minute=20), discharge, adt("A03", "DONE"), adt("A03", "BACK"))
        ehr.tell(adt("A13", "BACK"))
        for _ in range(2):
            while notifier.send_next():
                pass
            ehr.tell(discharge, adt("A02", "SECRET-OPEN", minute=5), adt("A03", "SECRET-OPEN", minute=30))
        ((name, text),) = mail.take()
    shown = record("SECRET-OPEN")
    assert name == "office" and f"rop infant show {shown['record'][:8]}" in text and "secret" not in text.lower()
    assert (shown["closed"], shown["due"]) == (None, str(ago(-7)))
    rop("infant", "erase", "SECRET-OPEN", "--yes")
    assert pipeline.rows(Notification) == []


@one_database
def test_a_death_closes_the_record_unless_it_is_taken_back_or_in_doubt(pipeline, ehr, record, rop):
    visit(pipeline, "A", 1)
    ehr.tell(adt("A08", "A^^^ELSEWHERE", died="Y", born=ago(30_000)), adt("A08", "A^^^INSURER^SN", died="Y"))
    assert "another birth date" in ehr.ask(adt("A08", "A", died="Y", born=ago(50)))[2]
    assert (record("A")["closed"], record("A")["born"]) == (None, str(BORN))

    death = adt("A03", "A", "PV1|1|I" + "|" * 34 + "20")
    ehr.tell(death, adt("A08", "A"))
    assert record("A")["closed"] == "died"
    ehr.tell(adt("A13", "A"), death, adt("A08", "A", died="Y", minute=0))
    assert (record("A")["closed"], record("A")["due"]) == (None, str(ago(-6)))
    ehr.tell(adt("A08", "A", died="Y"))
    assert (visit(pipeline, "A", 0)()["priority"], record("A")["closed"]) == ("review", "died")
    rop("infant", "reopen", "A")
    ehr.tell(adt("A08", "A", died="Y"))  # A person's word outranks the feed's, however often it is repeated.
    assert (record("A")["closed"], record("A")["due"]) == (None, str(ago(-7)))


def test_a_merge_joins_the_histories_and_a_person_can_overrule_it(pipeline, ehr, record, rop):
    visit(pipeline, "TEMP", 7, Shows.STAGE_THREE)
    latest = visit(pipeline, "FINAL", 0)
    assert latest()["priority"] == "routine"
    merge = adt("A40", "FINAL", "MRG|TEMP")
    ehr.tell(merge, merge, adt("A40", "FINAL", "MRG|TEMP"))
    pipeline.settle()
    assert latest()["priority"] == "review" and record("TEMP")["patient_id"] == "FINAL"
    rop("infant", "unmerge", "TEMP")
    ehr.tell(merge)
    assert ehr.ask(adt("A40", "FINAL", "MRG|TEMP"))[0] == "AE" and record("TEMP")["patient_id"] == "TEMP"


@one_database
def test_an_id_is_changed_and_changed_back(pipeline, ehr, record):
    visit(pipeline, "ONE", 7)
    ehr.tell(adt("A47", "TWO^^^GENERAL", "MRG|ONE^^^GENERAL", minute=10))
    pipeline.settle()
    visit(pipeline, "TWO", 0, patient_name="Example^Ada")
    assert (record("ONE")["patient_id"], len(record("ONE")["exams"])) == ("TWO", 2)
    ehr.tell(adt("A47", "ONE", "MRG|TWO", minute=20), adt("A47", "TWO", "MRG|ONE", minute=15))
    shown = record("TWO")
    assert (shown["patient_id"], len(shown["exams"]), shown["due"]) == ("ONE", 2, str(ago(-7)))

    ehr.tell(adt("A40", "ONE", "MRG|UNSEEN", "PID|2||STRANGER", "MRG|OTHER"))
    visit(pipeline, "UNSEEN", 3)  # A camera's worklist still has the retired ID.
    assert len(record("ONE")["exams"]) == 3 and len(pipeline.rows(Infant)) == 3


@one_database
def test_a_feed_reaches_a_unit_by_its_caller_or_its_issuer(pipeline, connect):
    units = {"north": Unit(callers="NORTH", issuer="N"), "south": Unit(callers="SOUTH,SOUTH-EHR")}
    site = Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)
    site.receive(*images_of("1", 0, sides="R"), caller="NORTH")
    site.receive(*images_of("1", 0, sides="R"), caller="SOUTH")
    ehr = connect(units=units, allowed_callers=("EHR@127.0.0.1",))
    ehr.tell(
        adt("A08", "1^^^N", name="Northern"),
        adt("A08", "1^^^N", name="Southern", sender="SOUTH-EHR"),
        adt("A08", "1", name="Neither"),
        adt("A01", "2^^^N", *PRETERM, name="New"),
    )
    named = {(infant.unit, infant.name) for infant in pipeline.rows(Infant)}
    assert named == {("north", "Northern"), ("south", "Southern"), ("north", "New")}


@one_database
def test_who_may_call(pipeline, connect, tmp_path):
    admission = adt("A01", "A", *PRETERM)
    assert connect(allowed_callers=("CAMERA",)).ask(admission)[::2] == [
        "AR",
        "the sending application (MSH-3) is not an allowed caller",
    ]
    assert connect(allowed_callers=("EHR@192.0.2.0/24",)).answer() is None
    with pytest.raises(UserError, match="without a list of allowed callers"):
        connect(host="0.0.0.0")
    checks = run_checks(pipeline.settings.model_copy(update={"host": "0.0.0.0", "hl7_port": 2575}))
    assert not next(check for check in checks if check.name == "hl7 port").ok
    assert pipeline.rows(Infant) == []

    ours = Authority(tmp_path).issue("rop")
    tls = {"listen_tls": True, "tls_certificate": ours.certificate, "tls_key": ours.key, "tls_ca": ours.ca}
    connect(client_context(ours.certificate, ours.key, ours.ca), require_client_certificate=True, **tls).tell(admission)
    assert len(pipeline.rows(Infant)) == 1


@one_database
def test_each_bad_message_is_told_its_cause_and_the_connection_goes_on(pipeline, ehr, caplog):
    good = adt("A01", "SECRET", *PRETERM)
    for message, code, cause in [
        (b"", "AE", "does not begin with an MSH"),
        (b"\xff\x00SECRET", "AE", "does not begin with an MSH"),
        (good.replace("ADT^A01", "ORU^R01"), "AR", "only ADT"),
        (re.sub(r"\|M\d+\|", "||", good), "AE", "MSH-10"),
        (good.replace("PID|", "ZID|"), "AE", "PID segments"),
        (adt("A01", "^^^SECRET"), "AE", "PID-3"),
        (adt("A01", "SECRET" * 50), "AE", "over 256 characters"),
        (adt("A40", "SECRET"), "AE", "MRG-1"),
        (good.replace(f"|{BORN:%Y%m%d}|", "|31/SECRET|"), "AE", "PID-7"),
        (re.sub(r"\|(\d{14})", r"|SECRET\1", good), "AE", "neither EVN-2 nor MSH-7"),
        (good.replace("|P|", "|T|"), "AE", "MSH-11"),
        (adt("A01", "SECRET^^^PAYER^SN", *PRETERM), "AE", "no record number"),
        (adt("A01", "SECRET", charset="EBCDIC"), "AE", "MSH-18"),
        (adt("A01", "SECRET", name="Zoë", charset="UNICODE UTF-8").encode("latin-1"), "AE", "not in the character set"),
        (f"{good}\r{good}", "AE", "more than one message"),
        (f"{good}\rNTE|{'x' * LARGEST_MESSAGE}", "AE", "limit of 1 MiB"),
    ]:
        answer = ehr.ask(message)
        assert answer[0] == code and cause in answer[2] and "SECRET" not in answer[2], answer
    assert answer[1] == good.split("|")[9]
    assert pipeline.rows(Infant) == [] and "SECRET" not in caplog.text
    assert [entry.action for entry in pipeline.rows(AuditEntry)] == ["declined"] * 16
    ehr.tell(good)


@one_database
def test_split_and_joined_frames(pipeline, ehr):
    messages = [adt("A01", patient, *PRETERM) for patient in "ABC"]
    wire = b"".join(framed(message.encode()) for message in messages)
    ehr.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in (wire[:1], wire[1:40], wire[40:-2], wire[-2:]):
        ehr.connection.sendall(piece)
    assert [ehr.answer() for _ in messages] == [["AA", message.split("|")[9]] for message in messages]
    assert len(pipeline.rows(Infant)) == 3


def test_a_message_is_acknowledged_only_once_it_is_committed(pipeline, ehr):
    def fail(_session):
        raise OperationalError("", None, OSError())

    admission = adt("A01", "A", *PRETERM)
    event.listen(Session, "before_commit", fail)
    try:
        assert ehr.ask(admission)[::2] == ["AR", "cannot write to the ledger (OperationalError); send it again"]
    finally:
        event.remove(Session, "before_commit", fail)
    assert pipeline.rows(Infant) == []
    ehr.tell(admission)
    assert len(pipeline.rows(Infant)) == 1


@pytest.mark.parametrize(
    ("written", "charset", "encoding", "name"),
    [
        (r"O\T\Neil\F\X^A\S\B", "", "ascii", "O&Neil|X^A B"),
        ("Müller^Zoë", "8859/1", "latin-1", "Müller^Zoë"),
        ("Müller^Zoë", "", "latin-1", "Müller^Zoë"),
        ("Иванова^Анна", "", "utf-8", "Иванова^Анна"),
        ("कुमार^आशा", "UNICODE UTF-8", "utf-8", "कुमार^आशा"),
        (r"Zo\XC3AB\^A", "UNICODE UTF-8", "ascii", "Zoë^A"),
        ("許^功", "BIG-5", "big5", "許^功"),  # The second byte of each is a backslash.
        (r"Two\.sp99999999999\Lines", "", "ascii", "Two Lines"),
        ("Berg&van&Berg^Eva~Alias^Other", "", "ascii", "Berg^Eva"),
    ],
)
def test_names(written, charset, encoding, name):
    (said,) = Message(adt("A08", "A", name=written, charset=charset).encode(encoding)).events(None)
    assert said.details.name == name


def test_other_delimiters_and_line_ends():
    message = adt("A08", "A^^^GENERAL", *PRETERM).translate(str.maketrans({"|": "#", "^": "$", "\r": "\r\n"}))
    (said,) = Message(message.encode()).events(None)
    assert (said.details.name, said.identifiers[0].issuer, said.details.weight_grams) == ("Example^Ada", "GENERAL", 980)


_WHOLE = adt("A40", "A^^^GENERAL^MR", "MRG|B", "PV1|1|I|NICU", *PRETERM).encode()
_PIECES = st.sampled_from([b"|", b"^", b"~", b"&", b"\\", b"\r", b'""', b"\\X", b"\\.sp9\\", b"\\Xzz\\", b"\0", b""])


@hypothesis_settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, len(_WHOLE)), st.integers(0, 30), _PIECES | st.binary(max_size=3)), max_size=4)
)
def test_any_damage_ends_in_events_or_a_rejection(edits):
    content = _WHOLE
    for at, removed, piece in edits:
        content = content[:at] + piece + content[at + removed :]
    message, rejected = Message(content), None
    try:
        message.events(None)
    except Rejected as error:
        rejected = error
    assert [segment[:3] for segment in message.acknowledgement(rejected).split(b"\r")][:2] == [b"MSH", b"MSA"]


def test_the_manuals_sample_enrols_an_infant_and_hl7apy_finds_the_answers_valid():
    sample = re.search(r"^MSH.*ADT\^A01.*?\n(?:\w{3}\|.*\n)+", (REPOSITORY / "docs/integration.md").read_text(), re.M)
    message = Message(sample[0].encode())
    (said,) = message.events(None)
    assert said.details.gestation_days and said.details.weight_grams
    with pytest.raises(Rejected) as raised:
        Message(b"").events(None)
    for rejected in (None, raised.value):
        assert parse_message(message.acknowledgement(rejected).decode()).validate()


MEDPLUM_CLIENT = """
const { Hl7Client } = require("@medplum/hl7"), { Hl7Message } = require("@medplum/core");
const client = new Hl7Client({ host: "127.0.0.1", port: Number(process.argv[1]) });
client.sendAndWait(Hl7Message.parse(process.argv[2])).then((answer) => {
  console.log(JSON.stringify([1, 2].map((field) => answer.getSegment("MSA").getField(field).toString())));
  process.exit();
});
"""


def test_the_service_keeps_what_medplums_client_sent_through_a_kill_and_pages_for_an_urgent_exam(tmp_path):
    port, admission = free_port(), adt("A01", "SECRET", *PRETERM, name="Secret^Ada")
    with MailServer() as mail:
        settings = {"notify": mail.url("first"), "coordinator": mail.url("office"), "min_free_megabytes": 1}
        with Service(tmp_path, "--hl7-port", str(port), fake_grader=True, **settings) as service:
            command = [require("node"), "-e", MEDPLUM_CLIENT, str(port), admission]
            sent = subprocess.run(command, cwd=MODULES.parent, capture_output=True, timeout=60, check=True)
            assert json.loads(sent.stdout) == ["AA", admission.split("|")[9]]
            service.kill()
            service.start()
            assert service.metric("rop_infants") == 1
            images_of("SECRET", 0, Shows.STAGE_THREE)[0].save_as(tmp_path / "image.dcm")
            service.send(tmp_path / "image.dcm")
            (text,) = wait_for(lambda: [text for name, text in mail.take() if name == "first"])
            assert "URGENT" in text and "rop acknowledge" in text
            assert service.stop() == 0
            assert "secret" not in service.log.lower() and "HUSH" not in service.log
