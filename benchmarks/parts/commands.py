"""The commands that need no service, each as a whole process."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.evaluation import simulated_set
from benchmarks.installation import command, new_visit
from benchmarks.table import LARGE, OTHER, SMALL, Table
from harness.data import REPOSITORY, data_path
from rop_worker.datasets.manifest import write_manifest
from rop_worker.evaluation.predictions import write_predictions


def measure(table: Table, folder: Path) -> None:
    photographs = sorted(data_path("hvdropdb", "images").glob("retcam_*"))
    checkouts = {SMALL: REPOSITORY} | ({OTHER: table.release} if table.release else {})
    rops = {
        column: partial(command, checkout=checkout, folder=folder, data_dir=folder / column)
        for column, checkout in checkouts.items()
    }
    for rop in rops.values():  # Grading once also writes the bytecode.
        rop("grade", photographs[0])
    table.time("`rop grade` (one photograph)", lambda rop: rop("grade", photographs[0]), rops, runs=5)
    table.time("`rop demo`", lambda rop: rop("demo"), rops, runs=1)

    rop = rops[SMALL]
    images = {SMALL: 12, LARGE: table.size(120, 12)}
    exams = {column: partial(rop, "grade", *new_visit(folder, count).files) for column, count in images.items()}
    table.time("`rop grade --out` (12; 120 images)", lambda grade: grade("--out", "reports"), exams, runs=1)

    sets = {column: folder / f"set-{column}" for column in images}
    for column, count in images.items():
        for at, photograph in enumerate(photographs[:count]):
            labelled = sets[column] / ("normal", "stage 2")[at % 2]
            labelled.mkdir(parents=True, exist_ok=True)
            shutil.copy(photograph, labelled)
    for arguments in ("import folders . --out all.csv", "check all.csv", "split all.csv --folds 2 --out split.csv"):
        what = f"`rop data {arguments.split()[0]}` (12; 120 photographs)"
        table.time(what, lambda place, words=arguments: command("data", *words.split(), folder=place), sets, runs=1)

    studies = {}
    for column, count in {SMALL: table.size(1_000, 100), LARGE: table.size(10_000, 100)}.items():
        studies[column] = study = Path(tempfile.mkdtemp(dir=folder))
        rows, predictions = simulated_set(study, count, views=10)
        write_manifest(study / "manifest.csv", rows)
        write_predictions(study / "predictions.csv", predictions)
    evaluate = partial(command, "evaluate", "manifest.csv", "--predictions", "predictions.csv", "--out", "evaluation")
    table.time("`rop evaluate` (1,000; 10,000 predictions)", lambda study: evaluate(folder=study), studies, runs=1)
