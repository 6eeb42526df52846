"""Who may acknowledge a reader's orders, on the pages and through the API."""

from harness.fake_grader import Shows
from harness.reading_room import hidden, words
from rop_worker.ledger import AuditEntry
from tests.support.infants import CLEAR, TYPE_1, ago, treat, visit
from tests.support.pipeline import one_database

HEADING = "Orders that the unit has not acknowledged"


@one_database
def test_a_nurse_acknowledges_the_order_that_she_was_shown_and_sees_no_finding(pipeline, room):
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)
    treat(pipeline, exam, (TYPE_1, CLEAR))
    nurse, viewer = room.user("nurse", "imager"), room.user("viewer")
    (record,) = (each["record"] for each in nurse.get("/api/orders").json())
    assert HEADING in nurse.get("/round").text and HEADING in viewer.get("/infants").text
    assert '<button class="primary">' not in viewer.get(f"/orders/{record}").text
    shown = nurse.get(f"/orders/{record}")
    assert f"Treatment of the right eye, due {ago(0)}" in words(shown)
    assert not any(finding in words(shown).lower() for finding in ("stage", "zone", "plus", "type 1"))

    treat(pipeline, exam)
    stale = nurse.submit(f"/orders/{record}/acknowledge", state=hidden(shown, "state"))
    assert stale.status_code == 422 and "have changed" in words(stale) and "left eye" in words(stale)
    for _ in range(2):
        assert nurse.submit(f"/orders/{record}/acknowledge", state=hidden(stale, "state")).status_code == 303
    assert HEADING not in nurse.get("/round").text
    assert words(viewer.get(f"/infants/{record}")).count("The unit acknowledged the order") == 1
    assert [entry.peer for entry in pipeline.rows(AuditEntry) if entry.action == "acknowledged"] == ["nurse"]

    nurse.submit(f"/orders/{record}/acknowledge", undo="yes")
    assert HEADING in nurse.get("/round").text


@one_database
def test_a_reader_can_only_record_who_in_the_unit_confirmed_it(pipeline, room, rop):
    rop("infant", "enrol", "A", "--born", ago(60))
    record = rop("infant", "show", "A", "--json")["record"]
    signer, colleague = room.program("ada", "reader"), room.user("ben", "reader")
    eye = {"stage": 3, "zone": "I", "plus": "plus"}
    body = {"on": str(ago(0)), "eyes": {"R": eye, "L": eye}, "decision": "treat"}
    assert signer.post_confirming(f"/api/infants/{record}/bedside-exams", body).status_code == 201
    for page in (colleague.get(f"/infants/{record}"), signer.get(f"/orders/{record}")):
        assert "Who in the unit confirmed it" in page.text and "Acknowledge for the unit" not in page.text

    (waiting,) = signer.get("/api/orders").json()
    assert waiting["orders"][0] == {
        "what": "treatment",
        "eye": "R",
        "by": str(ago(0)),
        "deadline": str(ago(-3)),
        "in_doubt": False,
        "stated_name": None,
        "acknowledged_by": None,
        "acknowledged_at": None,
    }

    def post(**body):
        return signer.post(f"/api/infants/{record}/acknowledgements", json={"state": waiting["state"]} | body)

    assert [post(confirmed_by=name).status_code for name in ("", " ", "dr ada", "x" * 201)] == [422] * 4
    assert post(state="stale", confirmed_by="Sister <Jo>").status_code == 409
    assert post(confirmed_by="Sister <Jo>").status_code == 201
    assert signer.get("/api/orders").json() == []
    assert "Acknowledged by Sister <Jo>, to ada" in words(colleague.get(f"/orders/{record}"))


@one_database
def test_an_order_for_a_twin_goes_by_the_name_on_its_images(pipeline, room, rop):
    visit(pipeline, "MOTHER", 1, patient_name="Sample^Twin One")
    treat(pipeline, visit(pipeline, "MOTHER", 0, Shows.STAGE_THREE, patient_name="Sample^Twin Two"))
    page = room.user("nurse", "imager").get(f"/orders/{rop('infant', 'show', 'MOTHER', '--json')['record']}")
    assert "<h1>Sample, Twin Two</h1>" in page.text and "filed under Sample, Twin One" in words(page)
    assert "its images name Sample, Twin Two; not acknowledged" in rop("infant", "show", "MOTHER")


@one_database
def test_a_long_list_of_orders_is_cut_and_says_so(room, rop, monkeypatch):
    monkeypatch.setattr("rop_worker.web.care.orders._MOST_LISTED", 2)
    for patient, decision in (("TREAT", "treat"), ("OLDER", "bedside"), ("NEWER", "bedside")):
        rop("infant", "enrol", patient, "--born", ago(60))
        rop("infant", "examined", patient, "--decision", decision)
    nurse = room.user("nurse", "imager")
    listed, cut, _ = words(nurse.get("/round")).partition("These are 2 of 3 infants")
    assert cut and listed.index("TREAT") < listed.index("NEWER") and "OLDER" not in listed
    assert len(nurse.get("/api/orders").json()) == 3
