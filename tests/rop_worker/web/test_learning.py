"""From readings signed here to a model trained and measured on them. The photographs are phantoms."""

import json
from datetime import datetime

from dicom_node import ophthalmic_photograph
from rop_clinical import Laterality, Stage
from rop_worker.datasets.manifest import read_manifest
from tests.rop_worker.training.test_whole_path import RECIPE
from tests.support.infants import images_of, signed, visit
from tests.support.phantom_set import labelled_phantom
from tests.support.pipeline import one_database
from tests.support.reading_room import READING

pytestmark = one_database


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
