import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import time, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import SecretStr
from sqlalchemy import update

from harness.fake_grader import Shows
from rop_worker.config.settings import Settings, Unit, load_settings
from rop_worker.ledger import Action, AuditEntry, Exam, Revision, now
from rop_worker.ledger.hospital import Notification, NotifiedUnit
from rop_worker.pipeline.notify.contacts import Contact, check_contacts
from rop_worker.text.errors import UserError
from tests.support.drawing import not_drawn
from tests.support.infants import BORN, images_of, signed, visit
from tests.support.notifier import later, names
from tests.support.pipeline import Pipeline, changed, one_database

pytestmark = not_drawn


def test_an_incomplete_exam_is_told_at_once_and_once_for_each_set_of_images(pipeline, notifier, rop):
    told = notifier()
    exam = visit(pipeline, "SECRET-1", 0, sides="RRR")
    ((name, text),) = told()
    assert (name, text.startswith("Incomplete ROP exam")) == ("first", True)
    assert f"/round/{pipeline.rows(Exam)[0].infant_id}" in text
    assert "Left eye: disc, temporal, nasal, superior, inferior (not imaged)" in text
    assert "secret" not in text.lower()
    rop("infant", "edit", "SECRET-1", "--weight", "900")
    pipeline.settle()
    assert (exam()["revision"], told()) == (2, [])

    for sides, expected in (("L", ["first"]), ("LL", [])):
        pipeline.receive(*images_of("SECRET-1", 0, sides=sides, study_uid=exam()["study_uid"]))
        pipeline.settle()
        assert names(told()) == expected


def test_an_exam_that_lacks_only_its_sides_is_told_where_to_give_them(pipeline, notifier):
    told = notifier()
    pipeline.receive(*(changed(image, ImageLaterality="") for image in images_of("A", 0)))
    pipeline.settle()
    ((_, text),) = told()
    assert "Some photographs have no side. Give it on the round" in text


def test_nobody_is_paged_between_the_eyes_while_an_imager_has_the_tiles_open(pipeline, notifier, rop):
    def change(patient_id, **columns):
        with pipeline.ledger.write() as session:
            session.execute(update(Exam).where(Exam.patient_id == patient_id).values(**columns))

    told = notifier()
    exams = {}
    for patient_id in ("GOES-ON", "STOPS", "FORGETS"):
        rop("infant", "enrol", patient_id, "--born", BORN)
        record = rop("infant", "show", patient_id, "--json")["record"]
        with pipeline.ledger.write() as session:
            session.add(AuditEntry(action=Action.VIEWED, peer="imager", what="views", infant_id=record))
        exams[patient_id] = visit(pipeline, patient_id, 0, sides="RRR")()
    assert told() == []

    pipeline.receive(*images_of("GOES-ON", 0, sides="LLL", study_uid=exams["GOES-ON"]["study_uid"]))
    change("GOES-ON", finished_at=now())
    assert told() == []
    change("STOPS", finished_at=now())
    assert names(told()) == ["first"]
    change("FORGETS", last_received_at=now() - timedelta(minutes=11))
    assert names(told()) == ["first"]


@one_database
def test_an_incomplete_exam_that_proves_to_be_another_infants_is_told_for_that_one(pipeline, notifier, rop):
    told = notifier()
    exam = visit(pipeline, "TWIN-A", 0, sides="RRR")()
    assert names(told()) == ["first"]
    rop("infant", "enrol", "TWIN-B", "--born", BORN)
    rop("reassign", exam["id"], "--patient", "TWIN-B", "--reason", "the wrong twin was chosen")
    pipeline.settle()
    ((_, text),) = told()
    assert f"/round/{rop('infant', 'show', 'TWIN-B', '--json')['record']}" in text


def test_an_urgent_result_repeats_and_escalates_until_it_is_acknowledged(pipeline, notifier, rop):
    told = notifier()
    healthy = visit(pipeline, "WELL-1", 0)
    exam = visit(pipeline, "SECRET-1", 0, Shows.STAGE_THREE)()
    ((name, text),) = told()
    assert name == "first" and text.startswith("URGENT") and f"https://rop.example.org/exams/{exam['id']}" in text
    assert "secret" not in text.lower()
    assert pipeline.metric("rop_oldest_unacknowledged_seconds") > 0

    later(pipeline, minutes=14)
    assert told() == []
    later(pipeline, minutes=1)
    assert names(told()) == ["first"]
    later(pipeline, minutes=15)
    assert names(notifier()()) == ["first", "second"]  # After a restart.

    with pytest.raises(UserError, match="no urgent result"):
        rop("acknowledge", healthy()["id"])
    rop("acknowledge", exam["id"][:8], "--by", "Dr A")
    later(pipeline, minutes=60)
    assert told() == []
    assert pipeline.metric("rop_oldest_unacknowledged_seconds") == 0
    assert pipeline.metric("rop_notifications_total", topic="urgent", outcome="sent") == 4
    trail = [(entry.action, entry.peer) for entry in pipeline.rows(AuditEntry) if entry.exam_id == exam["id"]]
    assert {("delivered", "notify 1"), ("delivered", "escalate_to 1"), ("acknowledged", "Dr A")} <= set(trail)

    rop("infant", "erase", "SECRET-1", "--yes")
    assert pipeline.rows(Notification) == []


@one_database
@pytest.mark.parametrize("ending", ["signed", "withdrawn"])
def test_signing_or_withdrawing_ends_it(pipeline, notifier, rop, ending):
    told = notifier()
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)()
    assert told()
    if ending == "signed":
        signed(pipeline, exam)
    else:
        rop("withdraw", exam["id"], "--reason", "a test eye")
    pipeline.settle()
    later(pipeline, minutes=60)
    assert told() == []


@one_database
def test_a_second_alarm_is_told_at_once_and_does_not_put_off_the_second_contact(pipeline, notifier):
    told = notifier()
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)
    told()
    later(pipeline, minutes=10)
    pipeline.receive(*images_of("A", 0, Shows.STAGE_THREE, sides="L", study_uid=exam()["study_uid"]))
    pipeline.settle()
    assert names(told()) == ["first"]
    later(pipeline, minutes=20)
    assert names(told()) == ["first", "second"]


@one_database
def test_results_from_before_the_first_configuration_page_nobody(pipeline, notifier):
    visit(pipeline, "OLD", 0, Shows.STAGE_THREE)
    assert notifier()() == []
    visit(pipeline, "NEW", 0, Shows.STAGE_THREE)  # While no notifier runs.
    assert names(notifier()()) == ["first"]


@one_database
def test_an_unanswered_result_never_grows_too_old_to_repeat(pipeline, notifier):
    told = notifier()
    visit(pipeline, "A", 0, Shows.STAGE_THREE)
    told()
    with pipeline.ledger.write() as session:
        session.execute(update(Revision).values(created_at=now() - timedelta(days=30)))
    told()
    later(pipeline, minutes=15)
    assert names(told()) == ["first", "second"]


@one_database
def test_a_failure_is_retried_for_that_contact_alone_and_shows_no_url(pipeline, notifier, mail, caplog):
    told = notifier(notify=(SecretStr(mail.url("away")), SecretStr(mail.url("first"))))
    mail.refusing = {"away"}
    visit(pipeline, "A", 0, Shows.STAGE_THREE)
    assert names(told()) == ["first"]
    later(pipeline, seconds=5)
    assert told() == [] and pipeline.metric("rop_failing_notifications") == 1
    mail.refusing = set()
    later(pipeline, seconds=10)
    assert names(told()) == ["away"] and pipeline.metric("rop_failing_notifications") == 0
    assert [entry.peer for entry in pipeline.rows(AuditEntry) if entry.action == "postponed"] == ["notify 1"]
    ours = " ".join(record.getMessage() for record in caplog.records if record.name.startswith("rop_worker"))
    stored = b"".join(path.read_bytes() for path in pipeline.settings.data_dir.glob("ledger.sqlite*"))
    assert "notify 1" in ours and "HUSH" not in ours and b"HUSH" not in stored


@one_database
def test_a_process_with_fewer_contacts_ends_nobodys_notification(pipeline, notifier):
    told, outdated = notifier(), notifier(escalate_to=None)
    visit(pipeline, "A", 0, Shows.STAGE_THREE)
    assert names(told() + outdated()) == ["first"]
    later(pipeline, minutes=30)
    assert names(outdated() + told()) == ["first", "second"]


def test_several_processes_send_it_once(pipeline, notifier):
    processes = [notifier() for _ in range(3)]
    visit(pipeline, "A", 0, Shows.STAGE_THREE)
    with ThreadPoolExecutor(3) as pool:
        assert [name for mail in pool.map(lambda told: told(), processes) for name, _ in mail] == ["first"]


@one_database
def test_what_a_killed_process_was_sending_is_sent_when_its_lease_ends(pipeline, notifier, monkeypatch):
    told = notifier()
    visit(pipeline, "A", 0, Shows.STAGE_THREE)
    with monkeypatch.context() as dying, pytest.raises(SystemExit):
        dying.setattr(Contact, "send", lambda *_, **__: exit())
        dying.setattr("rop_worker.ledger.Lease.release", lambda _: None)
        told()
    assert told() == []
    with pipeline.ledger.write() as session:
        session.execute(update(Notification).values(leased_until=now()))
    assert names(told()) == ["first"]


def test_an_exam_that_is_still_unread_near_its_limit_is_told_once(pipeline, notifier):
    notifier()
    unread, read = visit(pipeline, "A", 0)(), visit(pipeline, "B", 0)()
    signed(pipeline, read)

    def waited(hours):
        with pipeline.ledger.write() as session:
            session.execute(update(NotifiedUnit).values(since=now() - timedelta(days=2)))
            arrived = now() - timedelta(hours=hours)
            session.execute(update(Exam).values(last_received_at=arrived))
            session.execute(update(Exam).where(Exam.unread_since.is_not(None)).values(unread_since=arrived))

    waited(19)
    assert notifier()() == []
    waited(20)
    assert notifier(web_url="")() == []  # Without a reading room, nothing is ever signed.
    ((name, text),) = notifier()()
    assert name == "first" and unread["id"] in text and "routine" in text and "20 h" in text
    later(pipeline, hours=5)
    assert notifier()() == []


def test_the_coordinator_gets_one_list_a_day_while_infants_are_overdue(pipeline, notifier):
    visit(pipeline, "SECRET-DUE", 7)
    pipeline.receive(*images_of("SECRET-LATE", 10))
    assert notifier(overdue_list_at=time(0))() == []  # Its report is yet to come.
    pipeline.settle()
    assert notifier()() == []
    ((name, text),) = notifier(overdue_list_at=time(0))()
    assert name == "office" and "screening: 1" in text and "3 d overdue" in text and "/infants" in text
    assert "secret" not in text.lower()
    assert notifier(overdue_list_at=time(0))() == []


@one_database
def test_each_unit_hears_of_its_own_and_one_without_contacts_has_the_general_ones(pipeline, notifier, mail):
    units = {"north": Unit(callers="NORTH", notify=mail.url("north")), "south": Unit(callers="SOUTH")}
    told = notifier(units=units)
    both = Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)
    for caller, contact in (("NORTH", "north"), ("SOUTH", "first")):
        visit(both, "A", 0, Shows.STAGE_THREE, caller=caller)
        ((name, text),) = told()
        assert name == contact and caller.lower() in text.splitlines()[0]


@one_database
def test_a_webhook_and_the_test_command(rop, mail):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        mail.refusing = {"a"}
        printed = rop("notify", exit_code=1, ROP_NOTIFY=f"json://127.0.0.1:{server.server_port}/HUSH, {mail.url('a')}")
    assert [line.split(",")[0].split() for line in printed.splitlines()] == [
        ["sent", "notify", "1"],
        ["FAILED", "notify", "2"],
    ]
    assert posts[0]["title"] == "Test from rop-worker" and "HUSH" not in printed


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"notify": "nonsense://HUSH"}, "notify 1 is not a URL"),
        ({"escalate_to": "json://127.0.0.1/HUSH"}, "needs notify"),
    ],
)
def test_a_mistake_is_named_without_the_url(given, fault):
    with pytest.raises(UserError, match=fault) as raised:
        check_contacts(Settings(**given))
    assert "HUSH" not in str(raised.value) + repr(Settings(**given))


def test_contacts_and_times_as_users_write_them(monkeypatch):
    monkeypatch.setenv("ROP_NOTIFY", "mailto://h?to=a@example.org,b@example.org, json://h/x\n")
    monkeypatch.setenv("ROP_OVERDUE_LIST_AT", "7:30")
    settings = load_settings()
    assert [url.get_secret_value() for url in settings.notify] == [
        "mailto://h?to=a@example.org,b@example.org",
        "json://h/x",
    ]
    assert settings.overdue_list_at == time(7, 30)
    with pytest.raises(UserError, match="time of day"):
        load_settings(overdue_list_at=8)


@one_database
def test_a_site_that_reads_in_its_pacs_is_not_chased_for_what_it_cannot_end(pipeline, notifier, rop):
    visit(pipeline, "A", 5, Shows.STAGE_THREE)
    visit(pipeline, "A", 2)
    assert rop("infant", "show", "A", "--json")["owed"][0]["what"] == "bedside"
    assert "office" not in names(notifier(overdue_list_at=time())())
    assert pipeline.metric("rop_longest_overdue_seconds") == 0

    units = {"south": Unit(callers=["SOUTH"])}
    both = Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)
    signed(both, visit(both, "S", 1, caller="SOUTH")())
    rop("infant", "examined", "S", "--decision", "re-image")
    assert pipeline.metric("rop_longest_overdue_seconds") == 0

    signed(pipeline, visit(pipeline, "B", 1)())  # So readers of this unit sign here.
    (listed,) = (text for name, text in notifier(overdue_list_at=time())() if name == "office")
    assert "Bedside examination, 5 d overdue" in listed
    assert pipeline.metric("rop_longest_overdue_seconds") == 5 * 24 * 3600
