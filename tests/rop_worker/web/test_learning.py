"""From readings signed here to a model trained and measured on them. The photographs are phantoms."""

import json
from datetime import datetime

import pytest

from dicom_node import ophthalmic_photograph
from harness.phantom_set import labelled_phantom
from harness.reading_room import READING
from rop_clinical import Decision, EyeReading, Laterality, Plus, Reading, Stage, Zone
from rop_worker.datasets.manifest import read_manifest
from rop_worker.ledger import Exam, now
from rop_worker.records.reading.readings import Signature, sign
from rop_worker.text.errors import UserError
from tests.rop_worker.training.test_whole_path import RECIPE
from tests.support.drawing import not_drawn
from tests.support.infants import images_of, signed, visit
from tests.support.pipeline import changed, one_database

pytestmark = [one_database, not_drawn]


def test_signed_readings_are_trained_on_and_measured_against(pipeline, room, rop, tmp_path):
    reader, stages = room.program(), {}
    for seed in range(16):
        stage = stages[f"SECRET-{seed}"] = (Stage.NONE, Stage.THREE)[seed % 2]
        rgb = labelled_phantom(seed, stage=stage, side=Laterality.RIGHT)[0].copy()
        rgb[0, 0] = 0  # To the fake grader every one is normal, so only the reader knows.
        names = {"patient_id": f"SECRET-{seed}", "patient_name": "Secret^Infant", "study_uid": f"2.25.{seed + 1}"}
        pipeline.receive(ophthalmic_photograph(rgb, laterality="R", acquired_at=datetime.now(), **names))
    pipeline.settle()
    for exam in reader.get("/api/exams").json():
        eyes = {"R": {"stage": stages[exam["patient_id"]], "zone": "II", "plus": "normal"}, "L": {"assessable": False}}
        assert reader.post(f"/api/exams/{exam['id']}/readings", json=READING | {"eyes": eyes}).status_code == 201

    manifest, bundle, recipe = tmp_path / "set/manifest.csv", tmp_path / "bundle", tmp_path / "recipe.toml"
    recipe.write_text(RECIPE)
    rop("data", "import", "readings", "--out", manifest, "--folds", 3, "--hold-out", 0.25)
    for file in manifest.parent.rglob("*.*"):
        assert b"secret" not in bytes(file.relative_to(tmp_path)).lower() + (
            file.read_bytes().lower() if file.is_file() else b""
        )
    rop("train", manifest, "--recipe", recipe, "--out", bundle, "--work", tmp_path / "work")
    rop("evaluate", manifest, "--model", bundle, "--out", tmp_path / "figures")

    figures = json.loads((tmp_path / "figures/evaluation.json").read_text())
    assert figures["photographs"] == 4
    assert figures["levels"]["eye"]["rop"]["auc"]["value"] == 1


def test_only_what_a_reader_stands_by_is_exported(pipeline, rop, tmp_path):
    corrected, outdated, erased = (visit(pipeline, name, 1, sides="RL") for name in "ABC")
    visit(pipeline, "UNSIGNED", 1, sides="RL")
    for exam in (corrected, outdated, erased):
        signed(pipeline, exam())
    pipeline.receive(*images_of("B", 1, sides="L", study_uid=outdated.images[0].StudyInstanceUID))
    pipeline.settle()
    signed(pipeline, corrected(), Stage.TWO)

    def exported():
        rop("data", "import", "readings", "--out", tmp_path / "set/manifest.csv", "--folds", 2)
        rows = read_manifest(tmp_path / "set")
        assert {row.image.resolve() for row in rows} == set(tmp_path.glob("set/*/*.png"))
        return sorted((row.eye_labels.stage, row.eye) for row in rows)

    assert exported() == [(0, "L"), (0, "R"), (2, "L"), (2, "R")]
    signed(pipeline, outdated(), Stage.ONE)
    rop("infant", "erase", "C", "--yes")
    assert exported() == [(1, "L"), (1, "L"), (1, "R"), (2, "L"), (2, "R")]


def sign_as(pipeline, account, exam, stage, *, eyes=None, resolves=False):
    """Sign both eyes as this stage, unless `eyes` gives the right and the left."""
    eye = EyeReading(stage=stage, plus=Plus.NORMAL, zone=Zone.TWO if stage else None)
    graded = dict(zip(Laterality, eyes or (eye, eye), strict=True))
    reading = Reading(eyes=graded, decision=Decision.RE_IMAGE, reader=f"Dr {account}", signed_at=now())
    with pipeline.ledger.write(lock="records") as session:
        sign(
            session,
            pipeline.settings,
            exam()["id"],
            Signature(account=account, reading=reading, revision=exam()["revision"], resolves=resolves),
        )
    pipeline.settle()


def blind_visit(pipeline, patient):
    """Send an exam, and mark it as the draw for blind reading does."""
    exam = visit(pipeline, patient, 1, sides="RL")
    with pipeline.ledger.write(lock="records") as session:
        session.get_one(Exam, exam()["id"]).is_blind = True
    return exam


@pytest.fixture
def export(rop, tmp_path):
    """Exports the readings, and gives the rows of one exam."""

    def rows_of(exam, *options):
        rop("data", "import", "readings", "--out", tmp_path / "set/manifest.csv", "--folds", 2, *options)
        rows = [row for row in read_manifest(tmp_path / "set") if row.exam == f"e-{exam()['id'][:12]}"]
        return sorted(rows, key=lambda row: row.eye)

    return rows_of


@pytest.fixture
def pair(pipeline):
    """Two exams that were signed blind as free of ROP, the first by Ada and the second by Bob."""
    exams = blind_visit(pipeline, "A"), blind_visit(pipeline, "B")
    sign_as(pipeline, "ada", exams[0], Stage.NONE)
    sign_as(pipeline, "bob", exams[1], Stage.NONE)
    return exams


def test_a_blind_reading_is_exported_as_first_signed_whatever_came_after(pipeline, pair, export, rop, tmp_path):
    corrected, kept = pair
    shown = visit(pipeline, "C", 1, sides="RL")
    sign_as(pipeline, "ada", shown, Stage.ONE)
    sign_as(pipeline, "ada", corrected, Stage.TWO)
    assert [(row.eye_labels.stage, row.blind) for row in export(corrected)] == [(2, False)] * 2
    assert [row.blind for row in export(kept)] == [True] * 2

    sign_as(pipeline, "bob", corrected, Stage.NONE)
    pipeline.receive(*images_of("A", 1, sides="L", study_uid=corrected.images[0].StudyInstanceUID))
    pipeline.settle()
    assert [(row.eye_labels.stage, row.blind) for row in export(corrected, "--blind")] == [(0, True)] * 2
    assert export(shown, "--blind") == []
    notes = (tmp_path / "set/manifest.notes.txt").read_text()
    assert "as first signed" in notes
    assert "came after the blind reading" in notes

    pipeline.receive(changed(kept.images[0], ImageLaterality="L"))
    pipeline.settle()
    assert export(kept, "--blind") == []


def test_blind_is_refused_where_it_can_give_nothing(pipeline, rop, tmp_path):
    signed(pipeline, visit(pipeline, "A", 1, sides="RL")())
    with pytest.raises(UserError, match="no exam has been signed blind"):
        rop("data", "import", "readings", "--blind", "--out", tmp_path / "manifest.csv")
    with pytest.raises(UserError, match="--blind is for"):
        rop("data", "import", "folders", tmp_path, "--blind")


def test_only_what_the_readers_agree_on_is_exported(pipeline, pair, export, tmp_path):
    exam, _ = pair
    sign_as(pipeline, "bob", exam, Stage.TWO)
    assert export(exam) == []
    assert "their readers disagree" in (tmp_path / "set/manifest.notes.txt").read_text()

    sign_as(pipeline, "ada", exam, Stage.ONE)
    row = export(exam)[0]
    assert (row.eye_labels.rop, row.eye_labels.stage, row.reader_code.count("r-")) == (True, None, 2)

    sign_as(pipeline, "bob", exam, Stage.TWO, resolves=True)
    row = export(exam)[0]
    assert (row.eye_labels.stage, row.reader_code.count("r-")) == (2, 1)


def test_plus_in_an_eye_that_cannot_be_staged_is_exported(pipeline, pair, export):
    eyes = EyeReading(assessable=False, plus=Plus.PLUS), EyeReading(assessable=False)
    sign_as(pipeline, "ada", pair[0], Stage.NONE, eyes=eyes)
    (row,) = export(pair[0])
    assert (row.eye, row.eye_labels.plus, row.eye_labels.stage, row.eye_labels.rop) == ("R", Plus.PLUS, None, None)


def test_an_export_gives_ages_weight_and_a_code_that_only_the_site_can_trace(pipeline, pair, export, rop, tmp_path):
    rop("infant", "edit", "A", "--gestation", "27+3", "--weight", 980)
    ada, bob = export(pair[0])[0], export(pair[1])[0]
    assert (ada.gestation_days, ada.birth_weight_grams, ada.postmenstrual_days) == (192, 980, 192 + 14 * 7 - 1)
    assert (bob.gestation_days, bob.birth_weight_grams, bob.postmenstrual_days) == (None, None, None)
    assert ada.reader_code != bob.reader_code
    assert export(pair[0], "--blind")[0].reader_code == ada.reader_code
    assert "bob" not in (tmp_path / "set/manifest.csv").read_text()

    key = pipeline.settings.data_dir / "reader-codes.key"
    assert key.stat().st_mode & 0o077 == 0
    key.write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        export(pair[0])
    key.unlink()
    assert export(pair[0])[0].reader_code != ada.reader_code
