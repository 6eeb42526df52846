import re

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, hidden, open_room, words
from rop_worker.config.settings import Unit
from rop_worker.ledger import Infant
from tests.support.infants import CLEAR, TYPE_1, adt, ago, feed, owed, signed, treat, visit
from tests.support.pipeline import Pipeline, one_database, pdf_text


def path_of(pipeline, patient_id):
    return next(f"/infants/{row.id}" for row in pipeline.rows(Infant) if row.patient_id == patient_id)


def confirmed(user, path, **fields):
    """Submit a form, and agree if it first shows two infants."""
    response = user.submit(path, fields)
    if response.status_code == 200:
        return user.submit(path, fields, confirmed=hidden(response, "confirmed"))
    return response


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

    board = words(nurse.get("/infants"))
    assert re.search(r"nobody has acknowledged.*ILL.*Today.*ILL.*3 days overdue.*LATE.*Novak.*Never reported", board)
    assert nurse.submit(f"/exams/{urgent['id']}/acknowledge", revision="0").status_code == 422
    assert nurse.submit(f"/exams/{urgent['id']}/acknowledge", revision="1").status_code == 303
    assert "nobody has acknowledged" not in words(nurse.get("/infants"))
    assert "LATE" not in words(nurse.submit("/infants", words="novak"))


@one_database
def test_treating_merging_reassigning_withdrawing_and_closing(pipeline, room, rop):
    first, second, nurse = visit(pipeline, "A", 9, Shows.RIDGE), visit(pipeline, "B", 2), room.user("coordinator")
    a, b = path_of(pipeline, "A"), path_of(pipeline, "B")

    def do(path, **fields):
        assert confirmed(nurse, path, **fields).status_code == 303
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
    assert re.search(f"Also A.*{ago(2)}.* review.*{ago(5)} Injection, right eye.*{ago(9)}", words(nurse.get(a)))
    do(f"{a}/unmerge")
    assert second()["priority"] == "routine"

    do(f"/exams/{second()['id']}/reassign", other="A", reason="Wrong cot")
    assert second()["patient_id"] == "A"
    assert "needs a reason" in words(nurse.submit(f"/exams/{first()['id']}/withdraw", reason=" "))
    do(f"/exams/{first()['id']}/withdraw", reason="A test exposure")
    assert "A test exposure" in words(nurse.get(f"/exams/{first()['id']}"))
    do(f"{b}/close", closure="handed-over", to="City Hospital")
    assert "Closed handed over to City Hospital" in words(nurse.get(b))


def test_the_board_lists_treatments_first_with_the_last_finding(pipeline, room):
    visit(pipeline, "LATE", 30)
    visit(pipeline, "UNREAD", 3, Shows.STAGE_THREE)
    treat(pipeline, visit(pipeline, "TYPE1", 0), (TYPE_1, CLEAR), next_exam=ago(-2))
    board = words(room.user("coordinator").get("/infants")).partition("Owed now")[2]
    rows = (
        "In 2 days.*TYPE1 Treatment of the right eye.* signed.*stage 3",
        "3 days overdue.*UNREAD Bedside examination.* unsigned.*stage 3",
        "23 days overdue.*LATE Next exam.* unsigned No ROP seen",
    )
    assert re.search(".*".join(rows), board), board


@one_database
def test_the_form_shows_the_date_that_the_report_will(pipeline, room, rop):
    exam, reader = visit(pipeline, "A", 0), room.user()
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "both")
    pipeline.settle()
    form = words(reader.submit(f"/exams/{exam()['id']}/draft", NORMAL))
    assert reader.sign(exam()["id"], NORMAL).status_code == 303
    pipeline.settle()
    assert re.findall(r"\d{4}-\d\d-\d\d", form)[0] == exam()["next_exam"] == str(ago(-3))
    assert owed(rop, "A")[0] == ("check", "R", -3)


@one_database
def test_the_timeline_shows_every_fact_with_its_author(pipeline, room, rop):
    moved, nurse = visit(pipeline, "A", 9), room.user("coordinator")
    signed(pipeline, visit(pipeline, "A", 5)())
    visit(pipeline, "B", 1)
    feed(pipeline, adt("A03", "A"))
    a = path_of(pipeline, "A")
    confirmed(nurse, f"/exams/{moved()['id']}/reassign", other="B", reason="<b>Wrong cot</b>")
    nurse.submit(f"{a}/details", weight="900")
    nurse.submit(f"{a}/close", closure="handed-over", to="City Hospital")
    nurse.submit(f"{a}/reopen", closure="handed-over", reason="Came back")
    shown = nurse.get(a)
    assert "&lt;b&gt;Wrong cot" in shown.text
    timeline = words(shown).partition("Timeline")[2]
    for fact in ("Wrong cot", "900 g coordinator", "City Hospital", "Came back", "Discharged", "A. Reader"):
        assert fact in timeline
    assert re.search("<s>[^<]*City Hospital", shown.text)


@one_database
def test_a_merge_or_reassignment_first_shows_who_the_other_infant_is(pipeline, room, rop):
    exam, nurse = visit(pipeline, "A", 1), room.user("coordinator")
    visit(pipeline, "B", 1, patient_birth_date=ago(50))
    visit(pipeline, "C", 9)
    before = rop("due", "--json", "--on", ago(-30))
    for path in (f"{path_of(pipeline, 'A')}/merge", f"/exams/{exam()['id']}/reassign"):
        asked = nurse.submit(path, other="B")
        assert re.search("FamilyA.*FamilyB.*birth date.*name.*same day", words(asked))
        assert nurse.submit(path, other="C", confirmed=hidden(asked, "confirmed")).status_code == 200
    assert rop("due", "--json", "--on", ago(-30)) == before


@one_database
def test_a_second_undo_from_another_tab_undoes_no_other_merge(pipeline, room, rop):
    for patient in "ABC":
        visit(pipeline, patient, 0, sides="R")
    nurse, a = room.user("coordinator"), path_of(pipeline, "A")
    rop("infant", "merge", "A", "B")
    stale = hidden(nurse.get(a), "fact")
    assert nurse.submit(f"{a}/unmerge", fact=stale).status_code == 303
    rop("infant", "merge", "A", "C")
    assert "undone already" in words(nurse.submit(f"{a}/unmerge", fact=stale))
    assert rop("infant", "show", "A", "--json")["patient_id"] == "C"


@one_database
def test_editing_details_revises_the_report_and_enrolling_again_changes_nothing(pipeline, room, rop):
    exam, nurse = visit(pipeline, "0042a", 1), room.user("coordinator")
    before = rop("infant", "show", "0042a", "--json")
    for fields, cause in (
        ({"patient_id": "0042a", "weight": "900"}, "has a record already"),
        ({"patient_id": "42A"}, "This is another infant"),
        ({"patient_id": "42A", "is_new": "0042A"}, "This is another infant"),
        ({"patient_id": "NEW", "born": "0026-12-20"}, "check its year"),
    ):
        assert cause in words(nurse.submit("/infants/enrol", fields))
    assert (len(pipeline.rows(Infant)), rop("infant", "show", "0042a", "--json")) == (1, before)
    assert nurse.submit("/infants/enrol", patient_id="42A", is_new="42A").status_code == 303

    nurse.submit(f"{path_of(pipeline, '0042a')}/details", family="Nov\u00e1k", given="Zo\u00eb", weight="900")
    pipeline.settle()
    assert "900 g" in pdf_text(exam())
    for typed in ("novak", "ZOE", "Nova\u0301k"):
        for path in ("/infants", "/"):
            assert "0042a" in words(nurse.submit(path, words=typed))


@one_database
def test_an_infant_is_enrolled_only_in_a_unit_that_was_chosen(pipeline):
    settings = pipeline.settings.model_copy(
        update={"units": {name: Unit(callers=[name.upper()]) for name in ("north", "south")}}
    )
    with open_room(Pipeline(settings, pipeline.ledger, None)) as room:
        everywhere, south = room.user("coordinator"), room.user("nurse", "coordinator", ["south"])
        for user, unit in ((everywhere, ""), (everywhere, "east"), (south, "north"), (south, "(none)")):
            assert user.submit("/infants/enrol", patient_id="A", unit=unit).status_code == 422
        assert pipeline.rows(Infant) == []
        assert everywhere.submit("/infants/enrol", patient_id="A", unit="north").status_code == 303
        assert "in the unit north" in words(everywhere.submit("/infants/enrol", patient_id="A", unit="south"))
        assert "First exam" not in words(everywhere.get("/infants?unit=south"))
        assert "First exam" in words(everywhere.get("/infants?unit=north"))
