"""The Operations page, `rop retry`, and how every list of exams is cut."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.reading_room import open_room, words
from rop_worker.config.settings import Unit
from rop_worker.ledger import Account, Action, AuditEntry, Delivery, DeliveryState, Exam, ExamState, now
from rop_worker.pipeline.runtime.broker import Queue
from rop_worker.text.errors import UserError
from tests.support.chromium import check_usable, follow, sign_in, watched_page
from tests.support.pipeline import Pipeline, one_database, photograph

PACS = "dicom://PACS@127.0.0.1:1"  # Never called.
URGENT, NORMAL = Shows.STAGE_THREE, Shows.NORMAL


def site_of(pipeline, *send_to, **changes):
    """The service, started with two units that both send to these destinations."""
    units = {name: Unit(callers=[name.upper()], send_to=list(send_to)) for name in ("north", "south")}
    site = Pipeline(pipeline.settings.model_copy(update={"units": units, **changes}), pipeline.ledger, pipeline.pool)
    site.send_to()
    return site


def arrive(site, patient_id, shows=NORMAL, unit="north"):
    """Report an exam of one photograph, taken today, and return its id."""
    study_uid = f"2.25.{len(site.rows(Exam)) + 1}"
    taken = now().astimezone().replace(tzinfo=None)
    site.receive(
        photograph("R", shows, patient_id=patient_id, study_uid=study_uid, acquired_at=taken), caller=unit.upper()
    )
    site.settle()
    return site.exam(patient_id)["id"]


def change(site, table, *conditions, **values):
    with site.ledger.write() as session:
        session.execute(update(table).where(*conditions).values(values))


def park(site):
    change(site, Delivery, state=DeliveryState.PARKED, error="unknown patient", due_at=now() + timedelta(hours=1))


def named(response):
    return re.findall(r"\bID-(\w+)", words(response))


def listed(rop, *options):
    return [exam["patient_id"].removeprefix("ID-") for exam in rop("status", "--json", *options)["exams"]]


def test_stuck_work_is_filtered_before_it_is_cut_and_urgent_comes_first(pipeline, rop, monkeypatch):
    monkeypatch.setattr("rop_worker.web.operations._MOST_LISTED", 2)
    site = site_of(pipeline, PACS)
    for name in ("s1", "s2"):
        arrive(site, f"ID-{name}", unit="south")
    for name in ("n1", "n2"):
        arrive(site, f"ID-{name}")
    arrive(site, "ID-ill", URGENT)
    with open_room(site) as room:
        admin = room.user("admin")
        change(site, Account, roles={"admin": ["north"], "viewer": []})

        def check(state):
            page = admin.get("/operations")
            assert named(page)[:2] == ["ill", "n1"]
            assert set(named(page)) == {"ill", "n1"}
            assert "the 2 most pressing of 3" in words(page)
            assert listed(rop, "--state", state, "--limit", 2) == listed(rop, "--limit", 2) == ["ill", "s1"]

        check("delivering")
        park(site)
        check("parked")
        change(site, Exam, state=ExamState.WAITING)
        assert "No report is parked" not in words(admin.get("/operations"))
        change(site, Exam, state=ExamState.FAILED, priority=None)  # Only its image shows that it is urgent.
        check("failed")
    assert "These are the first 4" in rop("status", "--limit", 4)
    assert "These are the first" not in rop("status", "--limit", 5)


@one_database
def test_status_lets_neither_failures_nor_old_studies_push_out_an_urgent_exam(pipeline, rop):
    site = site_of(pipeline, PACS, backfill_callers=["SOUTH"])
    arrive(site, "ID-delivered", URGENT)
    site.deliver_unseen()
    arrive(site, "ID-old", URGENT, "south")
    change(site, Exam, Exam.id == arrive(site, "ID-failed"), state=ExamState.FAILED)
    arrive(site, "ID-ill", URGENT)
    assert listed(rop) == ["ill", "failed", "old", "delivered"]
    assert listed(rop, "--priority", "urgent") == ["ill", "delivered", "old"]


@one_database
def test_the_page_does_not_tell_a_reader_which_blind_exam_is_urgent(pipeline):
    site = site_of(pipeline, PACS, blind_share=1)
    arrive(site, "ID-well")
    arrive(site, "ID-ill", URGENT)
    with open_room(site) as room:
        assert named(room.user("other", "admin").get("/operations")) == ["ill"]
        admin = room.user("admin")
        change(site, Account, roles={"admin": [], "reader": []})
        assert named(admin.get("/operations")) == []
        assert "An exam that you read blind" in words(admin.get("/operations"))
        change(site, Exam, state=ExamState.FAILED)
        page = admin.get("/operations")
        assert named(page) == ["well", "ill"]
        assert PACS not in words(page).partition("Parked:")[0]


@one_database
def test_retry_says_what_was_made_due_or_that_nothing_was(pipeline, tmp_path):
    (tmp_path / "out").mkdir()
    site = site_of(pipeline, (tmp_path / "out").as_uri() + "?objects=json")
    exam_id = arrive(site, "ID-a")
    park(site)
    with open_room(site) as room:
        admin = room.user("admin")
        assert re.search(f"Parked.*{exam_id[:8]}.*unknown patient", words(admin.get("/operations")))
        assert "To be tried now: 1 undelivered object." in words(admin.submit(f"/exams/{exam_id}/retry"))
        refused = admin.submit("/operations/give-up", destination=(tmp_path / "out").as_uri(), reason="tired")
        assert refused.status_code == 422
        site.deliver()
        again = words(admin.submit(f"/exams/{exam_id}/retry"))
    assert "Nothing has failed or awaits delivery." in again
    assert "No report is parked" in again


def test_giving_up_keeps_to_the_callers_units_and_an_urgent_report_stays_in_sight(pipeline, rop):
    site = site_of(pipeline, f"{PACS}?objects=pdf,image")
    arrive(site, "ID-south", URGENT, "south")
    ill, well = arrive(site, "ID-ill", URGENT), arrive(site, "ID-well")
    change(site, Delivery, Delivery.image_id.is_not(None), state=DeliveryState.DELIVERED)
    assert "no longer" not in rop("retry")  # Given only the data folder, it knows no destination.
    site = site_of(pipeline)
    with open_room(site) as room:
        admin = room.user("admin")
        change(site, Account, roles={"admin": ["north"], "viewer": []})
        told = words(admin.submit(f"/exams/{ill}/retry"))
        assert f"1 object cannot go to {PACS}, which is no longer in the settings." in told
        assert "To be tried" not in told
        assert "still lacks 2 exams" in told
        assert "1 urgent exam among them" in told

        assert admin.submit("/operations/give-up", destination=PACS, reason=" ").status_code == 422
        answer = admin.submit("/operations/give-up", destination=PACS, reason="Phoned the ward")
        page = admin.get(answer.headers["location"])
        assert "Given up." in words(page)
        assert re.search("Urgent, and delivered to nobody.*ID-ill.*given up by admin.*Failed", words(page))
        assert named(page) == ["ill"]
        assert admin.submit("/operations/give-up", destination=PACS, reason="Again").status_code == 422

        states = {exam["patient_id"]: exam["state"] for exam in site.exams()}
        assert states == {"ID-south": "delivering", "ID-ill": "reported", "ID-well": "reported"}
        assert listed(rop, "--state", "delivered") == []
        assert listed(rop)[0] == listed(rop, "--state", "reported")[0] == "ill"
        assert f"{ill[:8]}: no destination has its report: given up by admin" in rop("status")
        entries = [entry for entry in site.rows(AuditEntry) if entry.action is Action.GAVE_UP]
        assert {(each.exam_id, each.peer, each.detail) for each in entries} == {
            (exam_id, "admin", "Phoned the ward") for exam_id in (ill, well)
        }

        site = site_of(pipeline, PACS)
        rop("retry", ill, "--resend", "--send-to", PACS)
        assert "delivered to nobody" not in words(admin.get("/operations"))


@one_database
def test_the_command_offers_to_give_up_and_names_each_urgent_report_that_nobody_has(pipeline, rop):
    other = "dicom://OTHER@127.0.0.1:1"
    site = site_of(pipeline, PACS, other)
    ill = arrive(site, "ID-ill", URGENT)
    assert rop("retry", ROP_SEND_TO=other).splitlines() == [
        f"To be tried now: 2 undelivered objects. 2 objects cannot go to {PACS}, which is no longer in the settings.",
        f"To give up on it: rop retry --give-up --send-to {PACS}",
    ]
    assert "URGENT" not in rop("retry", "--give-up", "--send-to", PACS)
    assert rop("retry", "--give-up", "--send-to", PACS) == f"Nothing was waiting for {PACS}.\n"
    assert f"{ill[:8]} is URGENT" in rop("retry", "--give-up", "--send-to", other, "--by", "ada", "--reason", "Closed")
    assert "by ada  Closed" in rop("status", "--audit")
    assert site.due(Queue.DELIVER) == []
    assert site.metric("rop_urgent_reports_given_up") == 1
    rop("acknowledge", ill)
    assert site.metric("rop_urgent_reports_given_up") == 0
    with open_room(site) as room:
        admin = room.user("admin")
        assert named(admin.get("/operations")) == ["ill"]
        rop("infant", "examined", "ID-ill", "--decision", "re-image")
        assert named(admin.get("/operations")) == []


@one_database
def test_a_resend_is_refused_for_a_removed_destination_until_it_is_back(pipeline, rop):
    site = site_of(pipeline, PACS)
    exam_id = arrive(site, "ID-a")
    site.deliver_unseen()
    site_of(pipeline)
    for destination in (["--send-to", PACS], []):
        with pytest.raises(UserError, match=f"no longer runs with the destination {PACS}"):
            rop("retry", exam_id, "--resend", *destination)
    assert site.exam("ID-a")["state"] == "delivered"
    site_of(pipeline, PACS)
    assert f"will be sent to {PACS}" in rop("retry", exam_id, "--resend")


@one_database
def test_an_urgent_report_that_was_given_up_can_be_resent_while_it_is_read_blind(pipeline, rop):
    site = site_of(pipeline, PACS, blind_share=1)
    well, ill = arrive(site, "ID-well"), arrive(site, "ID-ill", URGENT)
    rop("retry", "--give-up", "--send-to", PACS)
    assert "will be sent" in rop("retry", ill, "--resend", "--send-to", PACS)
    with pytest.raises(UserError, match="is read blind"):
        rop("retry", well, "--resend", "--send-to", PACS)


def test_the_worklist_keeps_an_urgent_exam_among_the_signed_and_the_api_links_to_its_next_page(pipeline, monkeypatch):
    monkeypatch.setattr("rop_worker.web.reading.worklist.PAGE", 2)
    site = site_of(pipeline)
    ids = [arrive(site, "ID-ill", URGENT), arrive(site, "ID-a"), arrive(site, "ID-b")]
    with open_room(site) as room:
        assert named(room.user().get("/?signed_too=on")) == ["ill", "b"]
        change(site, Exam, last_received_at=now())
        program = room.program("viewer")
        first = program.get("/api/exams?all=true&limit=2")
        last = program.get(first.links["next"]["url"])
        assert [exam["id"] for exam in first.json() + last.json()] == sorted(ids)
        assert not last.links
        assert not program.get("/api/exams?limit=3").links
        assert program.get("/api/exams?unit=south").json() == []
        mistyped = program.get("/api/exams?unit=nort")
        assert (mistyped.status_code, mistyped.json()) == (404, {"detail": "There is no such unit among yours."})


@one_database
def test_a_round_that_is_cut_keeps_the_most_pressing_and_says_so(pipeline, rop, monkeypatch):
    monkeypatch.setattr("rop_worker.web.imaging.rounds._MOST_LISTED", 2)
    monkeypatch.setattr("rop_worker.web.imaging.rounds._MOST_FOUND", 2)
    site = site_of(pipeline, blind_share=1)
    for name in ("a", "b"):
        arrive(site, f"ID-{name}")
    arrive(site, "ID-z", URGENT, "south")
    with open_room(site) as room:
        imager = room.user("imager")
        assert "z" in named(imager.get("/round"))
        assert "more are on the round" in words(imager.get("/round"))
        assert named(room.user("reader").get("/round")) == ["a", "b"]  # To keep it would tell that it is urgent.
        assert "More than 2 infants match" in words(imager.submit("/round", words="ID-"))
        assert "More than" not in words(imager.submit("/round", words="ID-", unit="north"))


@one_database
def test_an_admin_retries_and_gives_up_in_a_browser(pipeline, browser):
    arrive(site_of(pipeline, PACS), "ID-ill", URGENT)
    with open_room(site_of(pipeline)) as room, watched_page(browser, room.url) as page:
        room.add("admin")
        page.goto("/operations")
        sign_in(page, "admin")
        follow(page.get_by_role("button", name="Retry now"))
        expect(page.get_by_role("status")).to_contain_text("no longer in the settings")
        check_usable(page)
        page.get_by_label("Why").fill("Phoned the ward")
        follow(page.get_by_role("button", name="Give up"))
        expect(page.get_by_role("heading", name="Urgent, and delivered to nobody")).to_be_visible()
