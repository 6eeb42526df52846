"""Proof on phantoms of the outputs that have no real labels here: train, evaluate on unseen ones, and serve.

Run `python -m benchmarks.phantom_heads FOLDER`. It resumes. The bundles that it leaves are fixtures, never models.
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from harness.phantom_set import labelled_phantom, phantom_rows
from harness.served import served_report
from rop_clinical import Laterality, Plus, Stage
from rop_worker.datasets.manifest import write_manifest

TRAINING = range(648)
UNSEEN = range(4320, 4536)
RECIPES = {
    "heads": 'extends = "default"\nepochs = 4\ncopies = 0\ntest_folds = 1\nrefit = false\n',
    "boxes": 'extends = "detector-mobilenet"\nepochs = 5\ntest_folds = 1\n',
}


def rop(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "rop_worker", *map(str, arguments)], check=True)


def train(folder: Path) -> None:
    rows = [replace(row, fold=at // 9 % 9) for at, row in enumerate(phantom_rows(folder / "images", TRAINING))]
    rows += [replace(row, held_out=True) for row in phantom_rows(folder / "images", UNSEEN)]
    write_manifest(folder / "manifest.csv", rows)
    base: list[object] = []
    for name, recipe in RECIPES.items():
        (folder / f"{name}.toml").write_text(recipe)
        options = ["--recipe", folder / f"{name}.toml", "--work", folder / "work", "--name", "phantom-fixture"]
        rop("train", folder, *options, *base, "--out", folder / name)
        base = ["--base", folder / name]


def evaluate(folder: Path, bundle: Path) -> None:
    out = folder / f"unseen-{bundle.name}"
    rop("evaluate", folder, "--model", bundle, "--out", out)
    figures = json.loads((out / "evaluation.json").read_text())["levels"]["image"]
    for task in ("stage", "plus", "aggressive", "laser", "gradable", "severity"):
        print("{}: {count} of {of} right".format(task, **figures[task]["accuracy"]))
    print("plus score: mean error", figures["plus_score"]["mean_absolute_error"]["value"])
    if "boxes" in figures:
        print("boxes: mean average precision", figures["boxes"]["mean"]["value"])


def serve(folder: Path, bundle: Path) -> None:
    right = [
        labelled_phantom(seed, stage=Stage.THREE, plus=Plus.PLUS, side=Laterality.RIGHT)[0] for seed in (5001, 5002)
    ]
    left = [labelled_phantom(seed, laser=True, side=Laterality.LEFT)[0] for seed in (5003, 5004)]
    result, pdf = served_report(folder, bundle, {Laterality.RIGHT: right, Laterality.LEFT: left})
    (folder / "report.pdf").write_bytes(pdf)
    print(result["priority"], *result["reasons"], f"The report is {folder / 'report.pdf'}", sep="\n")


if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    train(home)
    for fixture in RECIPES:
        evaluate(home, home / fixture)
    serve(home, home / "boxes")
