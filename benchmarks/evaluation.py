"""How often the intervals of `rop evaluate` hold the truth: `python -m benchmarks.evaluation [--studies N]`."""

import argparse
from collections import Counter, defaultdict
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
from rop_worker.evaluation.statistics.intervals import Array, Resampler
from rop_worker.evaluation.statistics.scores import ranking_figures


@dataclass(frozen=True)
class Cohort:
    who: Array
    truth: Array
    score: Array


def cohort(random: np.random.Generator, patients: int, separation: float) -> Cohort:
    """A third have ROP. Each has 2-10 photographs, whose scores share 60% of their variance."""
    who = np.repeat(np.arange(patients), random.integers(2, 11, patients))
    truth = (random.random(patients) < 1 / 3)[who]
    noise = np.sqrt(0.6) * random.normal(size=patients)[who] + np.sqrt(0.4) * random.normal(size=len(who))
    return Cohort(who, truth, noise + separation * (truth - 0.5))


def coverage(patients: int, separation: float, studies: int, resamples: int = 2000) -> dict[str, tuple[float, float]]:
    """For each figure, the share of simulated studies whose interval holds the truth, and the share that were BCa."""
    random = np.random.default_rng([patients, 1])
    everyone = cohort(random, 200 * studies, separation)
    called = everyone.score > 0
    truths = {
        "sensitivity": called[everyone.truth].mean(),
        "specificity": 1 - called[~everyone.truth].mean(),
        "f1": f1_score(everyone.truth, called),
        "kappa": cohen_kappa_score(everyone.truth, called),
        "auc": roc_auc_score(everyone.truth, everyone.score),
        "average_precision": average_precision_score(everyone.truth, everyone.score),
    }
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(studies):
        study = cohort(random, patients, separation)
        resampler = Resampler([f"{at:06}" for at in range(patients)], resamples, seed)
        calls = (study.score > 0).astype(int)
        found = screening_figures(
            Confusion(resampler, CLASSES["rop"], COLUMNS["rop"], study.who, study.truth * 1, calls)
        )
        found |= ranking_figures(resampler, study.who, study.truth, study.score, full=False)
        for name, truth in truths.items():
            if figure := found.get(name):
                low, high = figure["interval"]
                tallies[name].update(all=1, held=int(low <= truth <= high), bca=int(figure["method"] == "bca"))
    return {name: (tally["held"] / tally["all"], tally["bca"] / tally["all"]) for name, tally in tallies.items()}


def simulated_set(folder: Path, count: int, views: int, seed: int = 0) -> tuple[list[ManifestRow], list[Prediction]]:
    """Every kind of label and prediction, with five sites, two cameras and three readers. No photograph is drawn."""
    random = np.random.default_rng(seed)

    def labels(stage: float, vessels: float, laser: bool = False) -> Labels:
        grade = Stage(int(np.clip(stage, 0, 5)))
        plus = list(Plus)[int(np.clip(vessels, 0, 2))]
        return settle(Labels(rop=grade > 0, stage=grade, plus=plus, aggressive=False, laser=laser))

    rows = []
    predictions = []
    for at in range(count):
        if at % views == 0:
            disease = random.normal(0.2, 1.5)
            bias = random.normal(0, 0.4)
            site = int(random.integers(5))
        vessels = disease / 2 + random.normal(0, 0.4)
        laser = bool(disease > 1 and random.random() < 0.1)
        truth = labels(disease, vessels, laser)
        seen = disease + bias + random.normal(0.1 * site - 0.2, 0.35)
        image = folder / f"{at}.jpg"
        jitter = random.normal(0, 6, 4).tolist()
        rows.append(
            ManifestRow(
                image,
                f"infant-{at // views}",
                eye=list(Laterality)[at % 2],
                site=f"Hospital {'ABCDE'[site]}",
                camera=("RetCam", "Neo")[at // views % 2],
                labels=truth,
                readers={name: labels(*random.normal((disease, vessels), 0.45)) for name in "abc"},
                boxes={"disc": ((100, 100, 150, 150),)},
                line=at + 2,
            )
        )
        said = labels(seen, vessels + random.normal(0, 0.3))
        predictions.append(
            Prediction(image, gradable=False, refusal="blurred", quality=0.2)
            if random.random() < 0.04
            else Prediction(
                image,
                rop_probability=round(float(expit(3 * (seen - 1))), 4),
                stage=said.stage,
                plus=said.plus,
                plus_probability=round(float(expit(4 * (vessels - 2) + random.normal())), 4),
                laser_probability=round(float(expit(6 * laser - 4 + random.normal(0, 1.5))), 4),
                quality=round(random.uniform(0.5, 1), 2),
                dice={"disc": round(random.beta(9, 1), 4)},
                boxes=(
                    Box(
                        "disc", random.random(), (100 + jitter[0], 100 + jitter[1]), (150 + jitter[2], 150 + jitter[3])
                    ),
                ),
            )
        )
    return rows, predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    arguments = parser.parse_args()
    for patients, separation in ((30, 2.0), (100, 2.0), (300, 2.0), (100, 3.0), (100, 3.5)):
        found = coverage(patients, separation, arguments.studies)
        shares = ", ".join(f"{name} {held:.3f} ({bca:.0%} BCa)" for name, (held, bca) in found.items())
        print(f"{patients} patients, separation {separation}: {shares}", flush=True)


if __name__ == "__main__":
    main()
