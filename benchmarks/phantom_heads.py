"""Checks on drawn eyes that the outputs with no real labels here can be trained, evaluated and served.

Run `python -m benchmarks.phantom_heads FOLDER`. A stopped run resumes. The bundles that it leaves know only drawn
eyes, and must never grade an infant.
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

TRAINING_SEEDS = range(648)
UNSEEN_SEEDS = range(4320, 4536)
# They are trained in this order, and each builds on the bundle of the one before.
RECIPES = {
    "heads": 'extends = "default"\nepochs = 4\ncopies = 0\ntest_folds = 1\nrefit = false\n',
    "boxes": 'extends = "detector-mobilenet"\nepochs = 5\ntest_folds = 1\n',
}


def rop(*arguments: object) -> None:
    """Run the `rop` command, and raise if it fails."""
    subprocess.run([sys.executable, "-m", "rop_worker", *map(str, arguments)], check=True)


def draw_set(folder: Path) -> None:
    """Draw the eyes and write their manifest. Runs of nine training eyes are dealt to nine folds in turn."""
    training = phantom_rows(folder / "images", TRAINING_SEEDS)
    unseen = phantom_rows(folder / "images", UNSEEN_SEEDS)
    rows = [replace(row, fold=position // 9 % 9) for position, row in enumerate(training)]
    rows += [replace(row, held_out=True) for row in unseen]
    write_manifest(folder / "manifest.csv", rows)


def train(folder: Path) -> None:
    """Train a bundle with each of `RECIPES`, in a folder of that recipe's name."""
    base: list[object] = []
    for name, recipe in RECIPES.items():
        (folder / f"{name}.toml").write_text(recipe)
        options = ["--recipe", folder / f"{name}.toml", "--work", folder / "work", "--name", "phantom-fixture"]
        rop("train", folder, *options, *base, "--out", folder / name)
        base = ["--base", folder / name]


def evaluate(folder: Path, bundle: Path) -> None:
    """Print a bundle's figures on the drawn eyes that were held out."""
    out = folder / f"unseen-{bundle.name}"
    rop("evaluate", folder, "--model", bundle, "--out", out)
    figures = json.loads((out / "evaluation.json").read_text())["levels"]["image"]
    for task in ("stage", "plus", "aggressive", "laser", "gradable", "severity"):
        accuracy = figures[task]["accuracy"]
        print(f"{task}: {accuracy['count']} of {accuracy['of']} right")
    print("plus score: mean error", figures["plus_score"]["mean_absolute_error"]["value"])
    if "boxes" in figures:
        print("boxes: mean average precision", figures["boxes"]["mean"]["value"])


def serve(folder: Path, bundle: Path) -> None:
    """Send an exam through the service with this bundle: stage 3 with plus in the right eye, and scars in the left."""
    exam = {Laterality.RIGHT: [], Laterality.LEFT: []}
    for seed in (5001, 5002):
        picture, *_ = labelled_phantom(seed, stage=Stage.THREE, plus=Plus.PLUS, side=Laterality.RIGHT)
        exam[Laterality.RIGHT].append(picture)
    for seed in (5003, 5004):
        picture, *_ = labelled_phantom(seed, laser=True, side=Laterality.LEFT)
        exam[Laterality.LEFT].append(picture)
    result, pdf = served_report(folder, bundle, exam)
    (folder / "report.pdf").write_bytes(pdf)
    print(result["priority"], *result["reasons"], f"The report is {folder / 'report.pdf'}", sep="\n")


def main(folder: Path) -> None:
    """Draw, train, evaluate and serve, all in one folder."""
    draw_set(folder)
    train(folder)
    for name in RECIPES:
        evaluate(folder, folder / name)
    serve(folder, folder / "boxes")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
