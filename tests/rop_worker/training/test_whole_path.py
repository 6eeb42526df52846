"""Fetch, train, evaluate and serve, as a user types them. The photographs are phantoms, so the bundle is a fixture."""

import io
import json

from PIL import Image
from pypdf import PdfReader

from harness.phantom_set import labelled_phantom
from harness.served import served_report
from harness.service import rop
from rop_clinical import Laterality, Stage
from tests.support.figshare import Figshare

KINDS = {"Normal": {"stage": Stage.NONE}, "Stage 3 ROP": {"stage": Stage.THREE}, "Laser-treated ROP": {"laser": True}}
RECIPE = """
extends = "default"
copies = 0
min_labels = 2
min_patients = 2
test_folds = 1
refit = false
batch_size = 2
epochs = 3
learning_rate = 6e-3
"""


def ran(*arguments):
    result = rop(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_from_a_public_set_to_a_report(tmp_path):
    images = {}
    for seed in range(24):
        folder, kind = list(KINDS.items())[seed % 3]
        jpeg = io.BytesIO()
        Image.fromarray(labelled_phantom(seed, **kind)[0]).save(jpeg, "JPEG", quality=92)
        images[f"{folder}/{seed}_2024-01-31_L_1.jpg"] = jpeg.getvalue()
    sets = tmp_path / "sets"
    bundle = tmp_path / "bundle"
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(RECIPE)

    with Figshare() as host:
        host.add_rop_vl(images)
        ran("data", "fetch", "rop-vl", "--api", host.api, "--out", sets, "--folds", 6, "--hold-out", 0.25)
    said = ran("train", sets, "--recipe", recipe, "--out", bundle, "--work", tmp_path / "work")
    ran("evaluate", sets, "--model", bundle, "--out", tmp_path / "figures")
    eyes = {
        Laterality.RIGHT: [labelled_phantom(100, stage=Stage.THREE, side=Laterality.RIGHT)[0]],
        Laterality.LEFT: [labelled_phantom(101, laser=True, side=Laterality.LEFT)[0]],
    }
    result, pdf = served_report(tmp_path, bundle, eyes)

    card = json.loads((bundle / "card.json").read_text())
    assert card["assesses"]["laser-scars"] == "expert-labelled"
    assert card["assesses"]["plus"] == "measured"
    assert "too few labels" in said
    assert "CC BY" in card["data"]["experts"]["credit"]
    figures = json.loads((tmp_path / "figures/evaluation.json").read_text())
    assert figures["photographs"] == 6
    assert figures["levels"]["image"]["laser"]["auc"]["value"] == 1

    right, left = result["eyes"]
    assert (right["stage"]["estimate"], right["stage"]["basis"]) == (3, "expert-labelled")
    assert left["laser"]["estimate"] == "present"
    assert result["priority"] == "urgent"
    assert "laser scars" in PdfReader(io.BytesIO(pdf)).pages[0].extract_text().lower()
