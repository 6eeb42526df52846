"""Letters and transfer summaries, by command and from the infant's page."""

import re

import pytest
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.reading_room import open_room, words
from reports.letters.text import SHIPPED
from rop_clinical import Decision, EyeReading, Stage
from rop_clinical.follow_up.reading import Substage
from rop_clinical.record import Booked
from rop_worker.config.letters import approval_of, read_text
from rop_worker.config.settings import Settings, Unit, load_settings
from rop_worker.ledger import AuditEntry, Exam, Infant
from rop_worker.pipeline.runtime.checks import run_checks
from rop_worker.records.care.transfers import transfer
from rop_worker.records.care.visits import book
from rop_worker.records.infants import find_infant
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from tests.support.infants import TYPE_1, ago, images_of, signed, visit
from tests.support.letters import pages_of
from tests.support.pipeline import Pipeline, one_database

PHONE = "020 7946 0000"
SPANISH = approval_of("es", read_text(SHIPPED / "es.toml"))


@pytest.fixture
def paper(rop, tmp_path):
    """Runs `rop infant letter` or `summary`, and gives the words of its PDF."""

    def run(kind, *arguments, **variables):
        out = tmp_path / "out.pdf"
        out.unlink(missing_ok=True)
        rop("infant", kind, "A", "--out", out, *arguments, **{"ROP_LETTER_PHONE": PHONE} | variables)
        return pages_of(out.read_bytes())

    return run


@one_database
def test_a_letter_needs_a_signature_a_phone_and_the_guardians_language(pipeline, rop, paper):
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE)
    with pytest.raises(UserError, match="is not signed"):
        paper("letter")
    signed(pipeline, exam(), Stage.ONE)
    pipeline.settle()
    with pytest.raises(UserError, match="set letter_phone"):
        paper("letter", ROP_LETTER_PHONE="")
    assert "Right eye ROP was seen. Left eye ROP was seen." in paper("letter")[0]

    rop("infant", "guardian", "A", "--name", "Ana Ejemplo", "--language", "Spanish")
    with pytest.raises(UserError, match=r"has not approved. That is the guardian's language"):
        paper("letter")
    with pytest.raises(UserError, match="has changed since the site approved it"):
        paper("letter", ROP_APPROVED_LETTERS="es:0123456789")
    with pytest.raises(UserError, match="there is no letter in the language"):
        paper("letter", "--language", "../texts/en")
    assert "For Ana Ejemplo" in paper("letter", "--language", "EN")[0]
    assert "Para Ana Ejemplo" in paper("letter", ROP_APPROVED_LETTERS=SPANISH)[0]
    audited = [entry.what for entry in pipeline.rows(AuditEntry) if entry.action == "viewed"]
    assert audited == ["letter for the family (discharge)"] * 3

    (late,) = images_of("A", 1, Shows.RIDGE, sides="R", study_uid=exam.images[0].StudyInstanceUID)
    pipeline.receive(late)  # It is not yet in any report.
    with pytest.raises(UserError, match="images came after"):
        paper("letter", "--language", "en")
    assert "UNREAD" in paper("summary")[0]
    assert "The model's priority: urgent" in paper("summary")[0]


@one_database
def test_the_summary_has_the_whole_course_and_what_a_hand_over_leaves_owed(pipeline, rop, paper):
    visit(pipeline, "A", 16, Shows.RIDGE)
    rop("infant", "edit", "A", "--gestation", "26+0")
    rop("infant", "examined", "A", "--decision", "re-image", "--on", ago(16))
    detached = EyeReading(stage=Stage.FOUR, substage=Substage.B)
    signed(pipeline, visit(pipeline, "A", 5)(), decision=Decision.TREAT, eyes=(TYPE_1, TYPE_1))
    signed(pipeline, visit(pipeline, "A", 4)(), decision=Decision.BEDSIDE, eyes=(TYPE_1, detached), comment="<i>See")
    visit(pipeline, "A", 3)
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "right", "--drug", "ranibizumab", "--on", ago(1))
    rop("infant", "guardian", "A", "--name", "Ana Ejemplo", "--phone", "555 0100")
    rop("infant", "missed", "A", "--on", ago(2))
    rop("infant", "defer", "A", "--until", ago(-7), "--reason", "ventilated")
    rop("infant", "close", "A", "--reason", "handed-over", "--to", "Elsewhere")

    (page,) = paper("summary")
    for expected in (
        f"Treatment of the left eye: due {ago(5)}, deadline {ago(2)}. OVERDUE",
        f"Check after treatment of the right eye: due {ago(-2)}",
        f"Next exam: due {ago(-7)} Deferred from {ago(-4)}",
        "After an injection, follow up until at least",
        "Handed over to Elsewhere",
        f"{ago(1)} 39+6 Injection Right eye ranibizumab",
        "Stage 4B",
        "Signed by A. Reader Comment: <i>See",
        "NOT SIGNED: the model's result",
        "Grades not entered",
        f"{ago(2)} Missed a visit",
        "ventilated",
        "555 0100",
        "not a certified medical device",
    ):
        assert expected in page
    assert page.count("Model:") == 4  # Only the eyes of the two unsigned exams.

    visit(pipeline, "A", 6, Shows.STAGE_THREE, patient_name="Other^Twin")
    (page,) = paper("summary")
    assert "IN DOUBT (name)" in page
    assert f"Bedside examination: due {ago(6)}. OVERDUE From the unsigned result" in page


@one_database
def test_the_pages_give_each_units_papers_and_hide_a_blind_exam(pipeline):
    units = {"north": Unit(callers=["NORTH"], letter_phone="0161 496 0000", letter_place="North clinic")}
    settings = pipeline.settings.model_copy(update={"units": units, "letter_phone": PHONE})
    north = Pipeline(settings, pipeline.ledger, pipeline.pool)
    exam = visit(north, "SECRET", 1, Shows.STAGE_THREE, caller="NORTH")
    with north.ledger.write() as session:
        session.execute(update(Exam).values(is_blind=True))
    own = f"/infants/{north.rows(Infant)[0].id}"
    with open_room(north) as room:
        reader, nurse = room.user("reader"), room.user("coordinator")
        assert f'href="{own}/letter"' in nurse.get(own).text
        assert reader.get(f"{own}/summary.pdf").status_code == 403
        assert "NOT SIGNED" in pages_of(nurse.get(f"{own}/summary.pdf").content)[0]
        refused = nurse.get(f"{own}/letter.pdf")
        assert (refused.status_code, "is not signed" in words(refused)) == (422, True)

        signed(north, exam(), decision=Decision.TREAT, eyes=(TYPE_1, TYPE_1))
        assert "No appointment is booked" in words(nurse.get(f"{own}/letter"))
        assert nurse.get(f"{own}/letter.pdf?form=other").status_code == 422
        letter = nurse.get(f"{own}/letter.pdf?form=&language=")
    assert "Where North clinic Our phone 0161 496 0000" in pages_of(letter.content)[0]
    assert letter.headers["content-disposition"] == 'inline; filename="letter.pdf"'
    audited = {(entry.peer, entry.what) for entry in north.rows(AuditEntry)}
    assert {("coordinator", "transfer summary"), ("coordinator", "letter for the family (treatment)")} <= audited


@one_database
def test_a_bedside_examination_is_told_as_last_corrected(pipeline, rop, paper):
    signed(pipeline, visit(pipeline, "A", 3)(), decision=Decision.BEDSIDE)
    clear = {"stage": 0, "plus": "normal"}
    type_1 = {"stage": 3, "zone": "I", "plus": "plus"}
    body = {"on": str(ago(1)), "eyes": {"R": clear, "L": type_1}, "decision": "treat"}
    with open_room(pipeline) as room:
        reader = room.program("reader")
        exam_id = reader.post_confirming(f"/api/infants/{pipeline.rows(Infant)[0].id}/bedside-exams", body).json()[
            "exam"
        ]
        (letter,) = paper("letter")
        assert "needs treatment in the left eye" in letter
        assert "Right eye No ROP was seen on that day. Left eye Serious ROP was seen." in letter
        assert "in person" not in letter
        (summary,) = paper("summary")
        assert f"Treatment of the left eye: due {ago(1)}, deadline {ago(-2)}" in summary
        assert re.search(f"{ago(1)} Bedside .*Stage 3.*Signed by.*{ago(3)} Photographs", summary)

        pipeline.settle()
        corrected = {"revision": 1, "eyes": {"R": type_1, "L": clear}, "decision": "treat"}
        assert reader.post_confirming(f"/api/exams/{exam_id}/readings", corrected).status_code == 201
    (letter,) = paper("letter")
    assert "needs treatment in the right eye" in letter
    assert "Right eye Serious ROP was seen." in letter
    assert "Treatment of the left eye" not in paper("summary")[0]


def checked(settings):
    return next(check for check in run_checks(settings) if check.name == "letters")


def test_rop_check_tests_a_sites_own_files(tmp_path):
    folder = tmp_path / "letters"
    folder.mkdir()
    (tmp_path / "rop.toml").write_text(f'data_dir = "data"\nletters = "letters"\nletter_phone = "{PHONE}"')
    settings = load_settings(tmp_path / "rop.toml")
    spanish = (SHIPPED / "es.toml").read_text(encoding="utf-8")
    (folder / "ES.toml").write_text(spanish.replace("model_translated = true", ""), "utf-8-sig", newline="\r\n")
    assert checked(settings).detail == "en prints, es prints, hi awaits approval, zh awaits approval"

    (folder / "ES.toml").write_text(spanish, "cp1252")
    assert "ES.toml: save it as UTF-8" in checked(settings).detail
    (folder / "ES.toml").rename(folder / "es.toml.txt")
    assert "by its language's code" in checked(settings).detail
    stale = checked(Settings(data_dir=tmp_path, letter_phone=PHONE, approved_letters=["hi:0123456789"]))
    assert (stale.ok, "has changed" in stale.detail) == (False, True)
    assert "until letter_phone is set" in checked(Settings(data_dir=tmp_path, letter_place="Clinic")).detail


@one_database
def test_a_proof_gives_the_entry_that_approves_it(rop, tmp_path):
    assert f'add "{SPANISH}" to approved_letters' in rop("letters")
    rop("letters", "--proof", "es", "--out", tmp_path / "proof.pdf")
    proof = " ".join(pages_of((tmp_path / "proof.pdf").read_bytes()))
    assert SPANISH in proof
    assert "rop: ROP was seen. Se vio ROP." in proof


@one_database
def test_after_a_transfer_the_new_unit_writes_and_the_old_one_sees_nothing_new(pipeline):
    units = {name: Unit(callers=[name.upper()], letter_place=f"{name} clinic") for name in ("north", "south")}
    settings = pipeline.settings.model_copy(update={"units": units, "letter_phone": PHONE})
    both = Pipeline(settings, pipeline.ledger, pipeline.pool)
    signed(both, visit(both, "A", 2, caller="NORTH")())
    with both.ledger.write(lock="records") as session:
        old = find_infant(session, "A")
        book(session, settings, Actor("nurse"), old, Booked(ago(-3)))
        new_id = transfer(session, settings, Actor("nurse"), old, "south").id
    with open_room(both) as room:
        sender, receiver = (room.user(unit, "coordinator", [unit]) for unit in units)
        assert "Another unit follows this infant" in words(sender.get(f"/infants/{old.id}/letter.pdf"))
        assert "Where north clinic" in pages_of(receiver.get(f"/infants/{new_id}/letter.pdf").content)[0]
        assert "Transferred from north to south" in pages_of(sender.get(f"/infants/{old.id}/summary.pdf").content)[0]
        visit(both, "A", 0, caller="SOUTH")
        assert sender.get(f"/infants/{old.id}/summary.pdf").status_code == 403
        assert pages_of(receiver.get(f"/infants/{new_id}/summary.pdf").content)[0].count("Photographs") == 2
