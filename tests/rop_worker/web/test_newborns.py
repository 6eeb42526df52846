from harness.reading_room import words
from rop_worker.ledger import ListedNewborn
from tests.support.drawing import not_drawn
from tests.support.infants import adt, feed
from tests.support.pipeline import one_database

pytestmark = not_drawn


@one_database
def test_a_coordinator_enrols_one_listed_newborn_and_dismisses_another(pipeline, room):
    feed(pipeline, *(adt("A01", patient, "PV1|1|I|NICU^3", name=f"Twin^{patient}") for patient in "AB"))
    one, other = (f"/newborns/{row.id}" for row in sorted(pipeline.rows(ListedNewborn), key=lambda row: row.name))
    user = room.user("coordinator")
    assert "2 newborns to enrol or dismiss" in words(user.get("/infants"))
    assert "not written as weeks+days" in words(user.submit(f"{one}/enrol", gestation="soon"))
    shown = words(user.get(user.submit(f"{one}/enrol", gestation="27+2").headers["location"]))
    assert "Twin, A" in shown and "27+2" in shown
    assert [user.submit(f"{other}/{action}").status_code for action in ("dismiss", "dismiss", "enrol")] == [
        303,
        422,
        422,
    ]
    assert "to enrol or dismiss" not in words(user.get("/infants"))
