import base64
import csv
import io
import json
import re
import shutil
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import typer
from PIL import Image, ImageDraw

from dicom_node import ophthalmic_photograph
from harness.findings import normal, one_of
from rop_clinical import PlusCutOffs, Stage, Vascular
from rop_worker.cli.research.evaluate import evaluate
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.identity import identify
from rop_worker.demo.exam import SYNTHETIC_EYES
from rop_worker.demo.phantom import Aim, photograph
from rop_worker.evaluation import bundle_run
from rop_worker.evaluation.sites.plus_cut_offs import labelled_cases
from rop_worker.evaluation.sites.site_point import copy_bundle, with_point
from rop_worker.grading.bundle.card import SitePoint
from rop_worker.grading.bundle.folder import SHIPPED, read_card
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.pipeline.grade.frame_process import FrameDecoder, answer
from rop_worker.pipeline.grade.pool import FrameJob
from rop_worker.text.errors import UserError
from tests.support.drawn_views import STRANGER, DrawnGrader, token


@pytest.fixture
def run(tmp_path, monkeypatch):
    app = typer.Typer()
    app.command()(evaluate)
    monkeypatch.chdir(tmp_path)

    def run(arguments, out="out"):
        typer.main.get_command(app).main([*arguments.split(), "--out", out], standalone_mode=False)
        return json.loads((tmp_path / out / "evaluation.json").read_text())

    return run


@pytest.fixture(scope="module")
def healthy():
    return photograph(SYNTHETIC_EYES[1])


class InProcess(AbstractContextManager):
    """Does a pool's work at once, in this process."""

    lookahead = 4

    def __init__(self, grader):
        self._grader = grader
        self._decoder = FrameDecoder()

    def __exit__(self, *_):
        pass

    def submit(self, request):
        return FrameJob(request, range(1))

    def wait_for(self, job):
        return answer(job.request, self._decoder, self._grader)


@pytest.fixture
def graded(monkeypatch):
    """Puts in a grader whose ROP probability is a picture's red, over 250. Green is another witness's objection.

    Blue, if there is any, is ten times the vascular score.
    """
    reds = []

    class Grader:
        def __init__(self, settings):
            self.below = read_card(settings.model).at_site_point().thresholds.normal_below[OperatingPoint.BALANCED]

        def grade(self, rgb, source, laterality):
            reds.append(int(rgb[0, 0, 0]))
            found = normal(source, laterality, rop_probability=int(rgb[0, 0, 0]) / 250)
            found = replace(found, vascular=Vascular(int(rgb[0, 0, 2]) / 10, 50) if rgb[0, 0, 2] else None)
            if found.rop_probability >= self.below or rgb[0, 0, 1]:
                found = replace(found, looks_normal=False, stage=one_of(*Stage))
            return GradedImage(found, (8, 8), b"", None)

    monkeypatch.setattr(bundle_run.GradingPool, "from_settings", lambda settings: InProcess(Grader(settings)))
    return reds


def test_the_shipped_bundle_is_graded_and_its_predictions_give_the_same_figures(run, tmp_path, healthy):
    picture = Image.fromarray(healthy.rgb)
    ImageDraw.Draw(picture).text((2, 2), "SMITH", "white")
    picture.save("left.png")
    Image.fromarray(healthy.disc_mask).save("disc.png")
    (tmp_path / "broken.jpg").write_text("not a picture")
    (tmp_path / "m.csv").write_text("image,patient,eye,rop,disc\nleft.png,a,L,no,disc.png\nbroken.jpg,b,R,yes,\n")

    result = run("m.csv")

    image = result["levels"]["image"]
    assert image["refusals"] == {"undecodable": 1} and "line 3" in result["notes"][0]
    assert image["dice"]["disc"]["value"] > 0.7
    assert result["levels"]["patient"]["priority"]["confusion"]["counts"][1] == [0, 1, 0, 0]  # Incomplete.
    assert run("m.csv --predictions out/predictions.csv", out="again")["levels"] == result["levels"]

    (tmp_path / "wrong.csv").write_text("image,call\nleft.png,flagged\nbroken.jpg,normal\n")
    run("m.csv --predictions wrong.csv")
    (shown,) = re.findall(r'data:image/jpeg;base64,([^"]+)', (tmp_path / "out" / "evaluation.html").read_text())
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(shown))))
    assert pixels[256, 256].max() > 50 and pixels[:70, :60].max() < 20


def test_copies_of_training_photographs_are_refused_before_grading(run, tmp_path, healthy, graded):
    Image.fromarray(healthy.rgb).save("original.png")
    other = Image.fromarray(photograph(SYNTHETIC_EYES[0]).rgb)
    other.resize((400, 400)).save("squashed.png")
    digests, fingerprints = zip(
        *(identify(ManifestRow(tmp_path / n, "a")) for n in ("original.png", "squashed.png")), strict=True
    )
    data = {"sha256": digests, "fingerprints": [f"{fingerprint:x}" for fingerprint in fingerprints]}
    copy_bundle(SHIPPED, read_card(None).model_copy(update={"data": data}), tmp_path / "bundle")
    Image.fromarray(healthy.rgb).resize((480, 360)).save("small.jpg", quality=70)
    ophthalmic_photograph(healthy.rgb, laterality="L", patient_id="a").save_as("wrapped.dcm", enforce_file_format=True)
    Image.fromarray(healthy.rgb[:, ::-1]).resize((400, 400)).save("mirrored.jpg")
    Image.fromarray(np.rot90(healthy.rgb)).save("turned.jpg")
    other.save("whole.jpg")
    other.rotate(40).save("other.jpg")
    names = ("original.png", "other.jpg", "small.jpg", "wrapped.dcm", "mirrored.jpg", "turned.jpg", "whole.jpg")
    (tmp_path / "m.csv").write_text("image,rop\n" + "".join(f"{name},no\n" for name in names))

    with pytest.raises(UserError, match=r"trained on 6 of these photographs.*lines 2, 4, 5, 6, 7, 8\)"):
        run("m.csv --model bundle")
    assert graded == []


def test_an_operating_point_is_saved_with_what_the_new_bundle_does(run, tmp_path, graded):
    ill = [(5, 1), (10, 0), (50, 0), *((200 + at, 0) for at in range(16))]
    well = [(20, 0), (30, 0), (60, 0), (220, 0)]
    for at, colour in enumerate(ill + well):
        Image.new("RGB", (8, 8), (*colour, 0)).save(f"{at}.png")
    lines = [f"{at}.png,{at},{at < len(ill)}" for at in range(len(ill + well))]
    (tmp_path / "m.csv").write_text("\n".join(["image,patient,rop", *lines]))
    shutil.copytree(SHIPPED, "source")
    for arguments, message in {"0.99 --save-to new": "at least 99 patients", "0.9 --save-to source": "exists"}.items():
        with pytest.raises(UserError, match=message):
            run(f"m.csv --model source --sensitivity {arguments}")
    assert graded == []

    result = run("m.csv --model source --sensitivity 0.9 --save-to new --pictures 0")

    point = result["operating_point"]
    card = read_card(tmp_path / "new")
    # Of 19 cases, the second lowest. The one at 0.02 is not among them, as another witness flags it.
    assert card.site_point.normal_below == point["normal_below"] == pytest.approx(0.2, abs=1e-4)
    assert card.version == point["saved_as"] != read_card(None).version
    assert read_card(tmp_path / "source") == read_card(None)
    assert graded[23:] == [ill[2][0]]
    assert not list(tmp_path.glob(".draft*"))
    after = run("m.csv --model new --pictures 0", out="after")
    assert after["levels"]["patient"]["rop"]["confusion"] == point["levels"]["patient"]["rop"]["confusion"]
    assert after["levels"]["patient"]["rop"]["confusion"]["counts"] == [[2, 2, 0, 0], [1, 18, 0, 0]]
    assert "chosen on 23 of these photographs" in after["notes"][0]


def plus_manifest(folder, blues, column="plus", infants=10):
    """So many infants of each grade. Each has one eye, with a photograph in each of that grade's blues."""
    lines = [f"image,patient,eye,{column}"]
    for grade, of_grade in zip(("normal", "pre-plus", "plus"), blues, strict=True):
        for infant, blue in product(range(infants), of_grade):
            name = f"{grade}-{infant}-{blue}.png"
            Image.new("RGB", (8, 8), (infant, 0, blue)).save(folder / name)
            lines.append(f"{name},{grade}-{infant},{'' if column == 'plus' else 'R'},{grade}")
    (folder / "m.csv").write_text("\n".join(lines))


def test_cut_offs_for_plus_are_fitted_to_each_eyes_highest_score_and_saved(run, tmp_path, graded, capsys):
    plus_manifest(tmp_path, [(1, 10), (1, 20), (0, 28)], "eye_plus")

    fitted = run("m.csv --fit-plus --save-to new --pictures 0")["plus_cut_offs"]

    card = read_card(tmp_path / "new")
    assert card.thresholds.vascular.cut_offs == PlusCutOffs(1.5, 2.4)
    assert card.version == fitted["saved_as"] != read_card(None).version
    assert fitted["before"]["counts"]["plus"] == {"normal": 10, "pre-plus": 0, "plus": 0}
    assert fitted["after"]["counts"]["plus"] == {"normal": 0, "pre-plus": 0, "plus": 10}
    assert "Fitted: pre-plus from +1.50 SD, plus from +2.40 SD" in capsys.readouterr().out
    assert "Cut-offs for plus" in (tmp_path / "out" / "evaluation.html").read_text()
    assert len(card.data["site_plus_sha256"]) == 60
    point = SitePoint(normal_below=0.1, wanted_sensitivity=0.9, level="eye", positives=10, negatives=10)
    both = with_point(card, point, [])
    assert both.at_site_point().thresholds.vascular == card.thresholds.vascular
    assert both.version.count("-site-") == 1 and both.version != with_point(read_card(None), point, []).version


def test_photographs_of_no_side_are_fitted_one_by_one(run, tmp_path, graded):
    plus_manifest(tmp_path, [(0, 10), (20,), (40,)])
    fitted = run("m.csv --fit-plus --pictures 0")["plus_cut_offs"]
    assert (fitted["after"]["pre_plus"], fitted["after"]["plus"], fitted["not_measured"]) == (1.5, 3, 10)


@pytest.mark.parametrize(
    ("blues", "infants", "message"),
    [
        ([(1, 2), (3, 4), (5, 6)], 9, "needs 10 infants of each grade.*has 9 normal, 9 pre-plus, 9 plus"),
        ([(1,), (2,), (0,)], 10, "could be measured in 10 normal, 10 pre-plus, 0 plus"),
        ([(3,), (2,), (1,)], 10, "does not tell plus from milder vessels"),
    ],
)
def test_labels_that_cannot_support_cut_offs_are_refused(run, tmp_path, graded, blues, infants, message):
    plus_manifest(tmp_path, blues, infants=infants)
    with pytest.raises(UserError, match=message):
        run("m.csv --fit-plus --save-to new --pictures 0")
    assert bool(graded) is (infants == 10) and not (tmp_path / "new").exists()


def test_cut_offs_keep_well_above_normal_eyes_whose_scores_spread(run, tmp_path, graded):
    plus_manifest(tmp_path, [(1, 6, 11, 21), (16,), (19,)])
    counts = run("m.csv --fit-plus --pictures 0")["plus_cut_offs"]["after"]["counts"]
    assert counts["normal"] == {"normal": 40, "pre-plus": 0, "plus": 0}


def test_a_model_that_has_learnt_plus_has_no_cut_offs_to_fit():
    card = read_card(None)
    card.thresholds.outputs["pre-plus"] = card.thresholds.outputs["rop"]
    with pytest.raises(UserError, match="has learnt plus"):
        labelled_cases([], card)


def test_held_out_rows_are_the_test_set_and_results_pool(run, tmp_path, capsys):
    lines = [f"{at}.jpg,{at},{at % 2},{at < 8},{int(at % 3 > 0)}" for at in range(12)]
    (tmp_path / "both.csv").write_text("\n".join(["image,patient,rop,held_out,predicted_rop", *lines]))

    assert run("both.csv --predictions both.csv", out="north")["photographs"] == 8
    assert "8 held-out rows, of 12" in capsys.readouterr().out
    assert run("both.csv --predictions both.csv --all", out="south")["photographs"] == 12
    pooled = run("north south/evaluation.json --pool")["pooled"]
    assert [(site["name"], site["tp"], site["fn"]) for site in pooled["sites"]] == [("north", 3, 1), ("south", 4, 2)]


def test_grades_stay_with_their_rows_and_fit_the_whole_manifest_again(run, tmp_path, graded):
    for folder in ("train", "test"):
        (tmp_path / folder / "a").mkdir(parents=True)
        for name, red in (("1", 250), ("3", 0)):
            Image.new("RGB", (8, 8), (red, 0, 0)).save(f"{folder}/a/{name}.png")
    (tmp_path / "test/a/2.png").write_text("damaged")
    lines = "train/a/1.png,p,no,\ntest/a/2.png,q,no,yes\ntest/a/1.png,r,yes,yes\ntest/a/3.png,s,no,yes\n"
    (tmp_path / "m.csv").write_text(f"image,patient,rop,held_out\n{lines}")
    for result in (run("m.csv --pictures 0"), run("m.csv --predictions out/predictions.csv --pictures 0", out="again")):
        assert result["levels"]["image"]["rop"]["confusion"]["counts"] == [[1, 0, 0, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    "arguments",
    [
        "a b",
        "a --fit-plus --predictions b",
        "a --fit-plus --sensitivity 0.9",
        "a --sensitivity 95",
        "a --save-to b",
        "a --predictions b --model c",
        "a --threshold 0.2",
    ],
)
def test_options_that_do_not_fit_together_are_refused(run, arguments):
    with pytest.raises(UserError, match="--"):
        run(arguments)


def test_an_exams_priority_follows_its_map(run, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle_run.GradingPool, "from_settings", lambda _: InProcess(DrawnGrader()))
    lines = ["image,patient,eye,rop"]
    for patient, aims in {"joined": (Aim.DISC, Aim.TEMPORAL), "alone": (Aim.TEMPORAL,)}.items():
        for aim in aims:
            Image.fromarray(token(STRANGER, aim)).save(f"{patient}-{aim}.png")
            lines.append(f"{patient}-{aim}.png,{patient},R,yes")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    run("m.csv")
    with (tmp_path / "out" / "predictions.csv").open() as file:
        assert [row["exam_priority"] for row in csv.DictReader(file)] == ["urgent", "urgent", "review"]
