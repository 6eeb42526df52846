import csv
from collections import Counter

import pytest
from rich.progress import Progress
from safetensors.torch import load_file

from rop_worker.errors import UserError
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, weights_under
from rop_worker.grading.grader import Grader
from rop_worker.grading.segmenter import Segmenter
from rop_worker.photographs import read_photograph
from rop_worker.training import run
from rop_worker.training.job import Job
from rop_worker.training.recipe import ScreenRecipe

RECIPE = ScreenRecipe(network="screen", steps=20)


def small_run(folder, data_dir, keep):
    source = data_dir / "hvdropdb"
    with (source / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["camera"] == "retcam" and row["fold"] in "012" and keep(row)]
    with (folder / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {k: source / row[k] for k in ("image", "ridge", "vessels", "disc") if row[k]})
    (folder / "adults").mkdir()
    for path in sorted((data_dir / "adult" / "images").iterdir())[::34]:
        (folder / "adults" / path.name).symlink_to(path)
    return Job(folder, folder / "bundle", folder / "work", device="cpu", adults=folder / "adults")


def test_a_manifest_without_normals_is_refused_before_any_work(tmp_path, data_dir):
    plan = small_run(tmp_path, data_dir, lambda row: row["rop"] == "yes")
    with pytest.raises(UserError, match="rop=no"):
        run.train(plan, RECIPE, Progress(disable=True))
    assert not (plan.work / "samples").exists()


def test_training_ends_in_a_bundle_that_grades(tmp_path, data_dir, monkeypatch):
    """The shipped segmenter stands in for each fold's, which takes minutes to train; all else is fitted here."""
    taken = Counter()

    def a_few(row):
        kind = row["fold"], "ridge" if row["ridge"] else row["rop"] == "no" and bool(row["disc"]) and "normal"
        kind = kind if kind[1] else (row["fold"], row["vessels"] and "vessels")
        taken[kind] += 1
        return taken[kind] <= {"ridge": 2, "normal": 2, "vessels": 1}.get(kind[1], 0)

    segmenter = Segmenter().eval()
    segmenter.load_state_dict(weights_under("segmenter", load_file(SHIPPED / WEIGHTS)))
    monkeypatch.setattr("rop_worker.training.screen.folds.train_segmenter", lambda *_, **__: segmenter)
    monkeypatch.setattr("rop_worker.training.screen.checks._EXAMS", 20)
    plan = small_run(tmp_path, data_dir, a_few)

    card = run.train(plan, RECIPE, Progress(disable=True))

    assert card.figures["screen"]["by_camera"]["retcam"]["image"]["rop"]["auc"]["value"] > 0.8
    assert len(list(plan.work.glob("segmenter-*.safetensors"))) == 4
    grader = Grader(plan.out, device="cpu")
    assert grader.version == card.version
    assert grader.grade(read_photograph(data_dir / "hvdropdb/images/retcam_021.jpg"), "", None).findings.shows_rop
