"""How often the intervals of `rop evaluate` hold the truth: `python -m benchmarks.evaluation [--studies N]`."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, cohen_kappa_score, f1_score, roc_auc_score

from rop_clinical import Box, Laterality, Plus, Stage
from rop_worker.datasets.labels import settle
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.columns import CLASSES, COLUMNS
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.agreement import Confusion, screening_figures
from rop_worker.evaluation.statistics.intervals import Array, Json, Resampler
from rop_worker.evaluation.statistics.scores import ranking_figures

_DISC_BOX = (100, 100, 150, 150)


@dataclass(frozen=True)
class Cohort:
    """Simulated photographs. Each array has one entry for each photograph."""

    who: Array  # The patient's number.
    truth: Array  # Whether it shows ROP.
    score: Array  # The model's score, which calls ROP above 0.


def cohort(random: np.random.Generator, patients: int, separation: float) -> Cohort:
    """Simulate patients, of whom a third have ROP. Each has 2-10 photographs, whose scores share 60% of their variance.

    `separation` is how many standard deviations the scores with ROP lie above those without.
    """
    who = np.repeat(np.arange(patients), random.integers(2, 11, patients))
    truth = (random.random(patients) < 1 / 3)[who]
    noise_of_patient = np.sqrt(0.6) * random.normal(size=patients)[who]
    noise_of_photograph = np.sqrt(0.4) * random.normal(size=len(who))
    return Cohort(who, truth, noise_of_patient + noise_of_photograph + separation * (truth - 0.5))


def coverage(patients: int, separation: float, studies: int, resamples: int = 2000) -> dict[str, tuple[float, float]]:
    """For each figure, return the share of studies whose interval holds the truth, and the share that used BCa."""
    random = np.random.default_rng([patients, 1])
    truths = _true_figures(cohort(random, 200 * studies, separation))
    held = defaultdict(list)
    used_bca = defaultdict(list)
    for seed in range(studies):
        study = cohort(random, patients, separation)
        resampler = Resampler([f"{number:06}" for number in range(patients)], resamples, seed)
        found = _estimated_figures(study, resampler)
        for name, truth in truths.items():
            figure = found.get(name)
            if figure:
                low, high = figure["interval"]
                held[name].append(low <= truth <= high)
                used_bca[name].append(figure["method"] == "bca")
    return {name: (float(np.mean(held[name])), float(np.mean(used_bca[name]))) for name in held}


def _true_figures(population: Cohort) -> dict[str, float]:
    """Return the figures of a cohort so large that they can stand for the truth."""
    called = population.score > 0
    return {
        "sensitivity": called[population.truth].mean(),
        "specificity": 1 - called[~population.truth].mean(),
        "f1": f1_score(population.truth, called),
        "kappa": cohen_kappa_score(population.truth, called),
        "auc": roc_auc_score(population.truth, population.score),
        "average_precision": average_precision_score(population.truth, population.score),
    }


def _estimated_figures(study: Cohort, resampler: Resampler) -> Json:
    """Return the figures that `rop evaluate` gives for one study, with their intervals."""
    truths = study.truth.astype(int)
    calls = (study.score > 0).astype(int)
    confusion = Confusion(resampler, CLASSES["rop"], COLUMNS["rop"], study.who, truths, calls)
    return screening_figures(confusion) | ranking_figures(resampler, study.who, study.truth, study.score, full=False)


def simulated_set(folder: Path, count: int, views: int, seed: int = 0) -> tuple[list[ManifestRow], list[Prediction]]:
    """Simulate `count` rows and their predictions, with `views` for each infant. No photograph is drawn.

    They have every kind of label and prediction, five sites, two cameras and three readers.
    """
    random = np.random.default_rng(seed)
    rows = []
    predictions = []
    for position in range(count):
        infant = position // views
        if position % views == 0:
            disease = random.normal(0.2, 1.5)
            bias = random.normal(0, 0.4)  # The model errs alike on all of an infant's photographs.
            site = int(random.integers(5))
        vessels = disease / 2 + random.normal(0, 0.4)
        laser = bool(disease > 1 and random.random() < 0.1)
        seen = disease + bias + random.normal(0.1 * site - 0.2, 0.35)
        box_errors = random.normal(0, 6, 4)
        row = ManifestRow(
            folder / f"{position}.jpg",
            f"infant-{infant}",
            eye=list(Laterality)[position % 2],
            site=f"Hospital {'ABCDE'[site]}",
            camera=("RetCam", "Neo")[infant % 2],
            labels=_labels(disease, vessels, laser=laser),
            readers={name: _labels(*random.normal((disease, vessels), 0.45)) for name in "abc"},
            boxes={"disc": (_DISC_BOX,)},
            line=position + 2,
        )
        rows.append(row)
        predictions.append(_simulated_prediction(random, row, seen, vessels, box_errors))
    return rows, predictions


def _labels(disease: float, vessels: float, *, laser: bool = False) -> Labels:
    """Turn a degree of disease and one of plus into labels, by rounding each down to a grade."""
    stage = Stage(int(np.clip(disease, 0, 5)))
    plus = list(Plus)[int(np.clip(vessels, 0, 2))]
    return settle(Labels(rop=stage > 0, stage=stage, plus=plus, aggressive=False, laser=laser))


def _simulated_prediction(
    random: np.random.Generator, row: ManifestRow, seen: float, vessels: float, box_errors: Array
) -> Prediction:
    """Return the answer of a model that sees this degree of disease in a photograph. It refuses one in 25."""
    said = _labels(seen, vessels + random.normal(0, 0.3))
    if random.random() < 0.04:
        return Prediction(row.image, gradable=False, refusal="blurred", quality=0.2)
    laser_logit = 2 if row.labels.laser else -4
    left, top, right, bottom = np.add(_DISC_BOX, box_errors).tolist()
    return Prediction(
        row.image,
        rop_probability=_probability(3 * (seen - 1)),
        stage=said.stage,
        plus=said.plus,
        plus_probability=_probability(4 * (vessels - 2) + random.normal()),
        laser_probability=_probability(laser_logit + random.normal(0, 1.5)),
        quality=round(random.uniform(0.5, 1), 2),
        dice={"disc": round(random.beta(9, 1), 4)},
        boxes=(Box("disc", random.random(), (left, top), (right, bottom)),),
    )


def _probability(logit: float) -> float:
    return round(float(expit(logit)), 4)


def main() -> None:
    """Print the coverage of the intervals for five designs of study."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    arguments = parser.parse_args()
    for patients, separation in ((30, 2.0), (100, 2.0), (300, 2.0), (100, 3.0), (100, 3.5)):
        found = coverage(patients, separation, arguments.studies)
        shares = ", ".join(f"{name} {held:.3f} ({bca:.0%} BCa)" for name, (held, bca) in found.items())
        print(f"{patients} patients, separation {separation}: {shares}", flush=True)


if __name__ == "__main__":
    main()
