import csv
import re
from datetime import timedelta

from sqlalchemy import update

from rop_clinical import Stage
from rop_worker.ledger import Delivery, DeliveryState, Exam, Image, Infant, now
from tests.support.fake_grader import Shows
from tests.support.infants import ago, signed, visit
from tests.support.pipeline import one_database
from tests.support.reading_room import words


def path_of(pipeline, patient_id):
    return next(f"/infants/{row.id}" for row in pipeline.rows(Infant) if row.patient_id == patient_id)


def test_the_board_shows_who_is_overdue_and_what_is_unacknowledged(pipeline, room):
    visit(pipeline, "LATE", 10)
    urgent, nurse = visit(pipeline, "ILL", 0, Shows.STAGE_THREE)(), room.user("coordinator")
    form = {"patient_id": "NEW", "family": "Novak", "born": str(ago(20)), "gestation": "29+1", "weight": "1,240"}
    refused = nurse.submit("/infants/enrol", form, gestation="92")
    assert "between 20 and 44 weeks" in words(refused)
    assert 'value="Novak"' in refused.text
    assert "29+1 weeks Birth weight 1240 g" in words(
        nurse.get(nurse.submit("/infants/enrol", form).headers["location"])
    )

    assert "has a record, of FamilyLATE" in words(nurse.submit("/infants/enrol", form, patient_id="LATE"))
    assert nurse.submit("/infants/enrol", patient_id="LATE", weight="900", is_known="on").status_code == 303

    board = words(nurse.get("/infants"))
    assert re.search(r"nobody has acknowledged.*ILL.*3 days overdue.*LATE.*Today.*ILL.*Novak.*Never reported", board)
    assert nurse.submit(f"/exams/{urgent['id']}/acknowledge", revision="0").status_code == 422
    assert nurse.submit(f"/exams/{urgent['id']}/acknowledge", revision="1").status_code == 303
    assert "nobody has acknowledged" not in words(nurse.get("/infants"))
    assert "LATE" not in words(nurse.submit("/infants", words="novak"))


@one_database
def test_treating_merging_reassigning_withdrawing_and_closing(pipeline, room, rop):
    first, second, nurse = visit(pipeline, "A", 9, Shows.RIDGE), visit(pipeline, "B", 2), room.user("coordinator")
    a, b = path_of(pipeline, "A"), path_of(pipeline, "B")

    def do(path, **fields):
        assert nurse.submit(path, fields).status_code == 303
        pipeline.settle()

    injection = {"kind": "injection", "eye": "RL", "on": str(ago(5))}
    refused = nurse.submit(f"{a}/treatments", injection, on=str(ago(-1)))
    assert "is in the future" in words(refused)
    assert 'value="injection" checked' in refused.text
    do(f"{a}/treatments", **injection)
    assert "can only be handed over" in words(nurse.submit(f"{a}/close", closure="complete"))
    do(f"{a}/treatments", **injection | {"eye": "L", "undo": "yes"})
    assert [each["eye"] for each in rop("infant", "show", "A", "--json")["treatments"]] == ["right"]

    assert "No infant in your units has that ID" in words(nurse.submit(f"{a}/merge", other="C"))
    do(f"{a}/merge", other="B")
    assert re.search(f"{ago(2)} review.*{ago(5)} Injection, right eye.*{ago(9)} review.*Also A", words(nurse.get(a)))
    do(f"{a}/unmerge")
    assert second()["priority"] == "routine"

    do(f"/exams/{second()['id']}/reassign", other="A", reason="Wrong cot")
    assert second()["patient_id"] == "A"
    assert "needs a reason" in words(nurse.submit(f"/exams/{first()['id']}/withdraw", reason=" "))
    do(f"/exams/{first()['id']}/withdraw", reason="A test exposure")
    assert "A test exposure" in words(nurse.get(f"/exams/{first()['id']}"))
    do(f"{b}/close", closure="handed-over", to="City Hospital")
    assert "Closed handed over to City Hospital" in words(nurse.get(b))


def test_the_programmes_figures(pipeline, room):
    signed(pipeline, visit(pipeline, "KEPT", 12)(), Stage.TWO)
    visit(pipeline, "KEPT", 5)
    signed(pipeline, visit(pipeline, "LATE", 12)())
    pipeline.settle()
    visit(pipeline, "LATE", 2)
    lost = visit(pipeline, "LOST", 12)()
    with pipeline.ledger.write() as session:
        session.get(Exam, lost["id"]).last_received_at = now() - timedelta(days=2)
        session.execute(update(Image).where(Image.exam_id == lost["id"]).values(gradable=False))
        session.execute(update(Image).where(Image.id == 1).values(gradable=False, grader=""))  # As migrated.
        session.execute(update(Image).where(Image.id <= 6).values(received_at=now() - timedelta(hours=5)))
    viewer = room.user("viewer")

    rows = list(csv.reader(viewer.get("/programme.csv").text.splitlines()))
    counts = {tuple(row[:3]): int(row[3]) for row in rows[1:] if row[3] != "0"}
    assert counts == {
        ("exams", str(ago(2)), "routine"): 1,
        ("exams", str(ago(0)), "routine"): 2,
        ("exams", str(ago(0)), "review"): 2,
        ("time to reading", "0 to 1 h", ""): 1,
        ("time to reading", "4 to 12 h", ""): 1,
        ("time to reading", "Unsigned after 24 h", ""): 1,
        **{("follow-up", outcome, ""): 1 for outcome in ("Kept", "Late", "Not yet seen")},
        ("images", "CAMERA@127.0.0.1", "all"): 29,
        ("images", "CAMERA@127.0.0.1", "not gradable"): 6,
        ("priority", "model: routine", "reader: review"): 1,
        ("priority", "model: routine", "reader: routine"): 1,
        ("stage", "model: 0", "reader: 2"): 2,
        ("stage", "model: 0", "reader: 0"): 2,
        ("plus", "model: normal", "reader: normal"): 4,
    }
    assert "5 exams, by day" in words(viewer.get("/programme"))
    assert "1 exam, by week" in words(viewer.get(f"/programme?from={ago(100)}&to={ago(1)}"))
    for query in ("from=soon", f"from={ago(0)}&to={ago(9)}", "to=0001-01-01", "to=9999-12-31", "unit=east"):
        assert viewer.get(f"/programme?{query}").status_code == 422


@one_database
def test_an_operator_sees_parked_work_and_retries_it(pipeline, room, tmp_path):
    pipeline.send_to((tmp_path / "out").as_uri())
    exam_id, admin = visit(pipeline, "A", 1)()["id"], room.user("admin")
    parked = {"state": DeliveryState.PARKED, "error": "unknown patient", "due_at": now() + timedelta(hours=1)}
    with pipeline.ledger.write() as session:
        session.execute(update(Delivery).values(parked))
    assert re.search(f"Parked.*{exam_id[:8]}.*unknown patient", words(admin.get("/operations")))
    admin.submit(f"/exams/{exam_id}/retry")
    (tmp_path / "out").mkdir(exist_ok=True)
    pipeline.deliver()
    assert "No report is parked" in words(admin.get("/operations"))
