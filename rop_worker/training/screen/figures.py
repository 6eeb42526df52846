"""The figures in the screen's card, from `rop evaluate`'s own code."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy.special import expit

from rop_clinical import Basis, Stage
from rop_worker.datasets.rows import Labels
from rop_worker.evaluation.predictions import Prediction
from rop_worker.grading.results import OperatingPoint
from rop_worker.training.figures import image_figures, report
from rop_worker.training.screen import checks
from rop_worker.training.screen.descriptions import Variant
from rop_worker.training.screen.judged import Judged, judge_out_of_fold, only
from rop_worker.training.screen.model_labels import landmark, stages
from rop_worker.training.screen.observations import Observation


def figures(observations: Sequence[Observation], work: Path) -> dict[str, Any]:
    by_point = {point: judge_out_of_fold(observations, point) for point in OperatingPoint}
    judged = by_point[OperatingPoint.BALANCED]
    originals = only(judged, Variant.ORIGINAL)
    views = {
        "with_disc": [item for item in originals if landmark(item.seen.row.image, "disc").in_view],
        "no_disc": [item for item in originals if landmark(item.seen.row.image, "disc").in_view is False],
        "disc_cut_away": only(judged, Variant.WITHOUT_DISC),
        "other_camera": only(judged, Variant.OTHER_CAMERA),
    }
    return report([item.seen.row for item in originals], list(map(_prediction, originals)), work) | {
        "by_view": {name: _figures(items, "rop") | _whole_score_alone(items) for name, items in views.items()},
        "by_operating_point": {
            point: _figures(only(items, Variant.ORIGINAL), "rop") | {"healthy_exams": checks.healthy_exams(items)}
            for point, items in by_point.items()
        },
        "stage": _figures(list(_with_agreed_stage(originals)), "stage"),
        "ridges": checks.ridges(originals),
        "landmarks": checks.landmarks(originals),
        "plus_in_normals": Counter(str(i.findings.plus.estimate) for i in originals if i.seen.row.labels.rop is False),
    }


def _prediction(item: Judged) -> Prediction:
    # A ridge that was not reported scores nothing, whatever the network drew.
    dice = {
        name: round(value, 4) * (name != "ridge" or bool(item.findings.ridge)) for name, value in item.seen.dice.items()
    }
    return Prediction.of(item.seen.row, item.findings, dice)


def _figures(items: Sequence[Judged], task: str) -> dict[str, Any]:
    return image_figures([item.seen.row for item in items], list(map(_prediction, items)), task)


def _whole_score_alone(items: Sequence[Judged]) -> dict[str, Any]:
    """It would be the one to take "no disc in view" for disease."""
    rows = [item.seen.row for item in items]
    scores = expit([item.seen.evidence.whole_score for item in items]).tolist()
    alone = [Prediction(row.image, row.frame, rop_probability=score) for row, score in zip(rows, scores, strict=True)]
    return {"auc_of_whole_image_score": image_figures(rows, alone, "rop").get("auc")}


def _with_agreed_stage(originals: Sequence[Judged]) -> Iterator[Judged]:
    for item in originals:
        if len(agreed := set(stages(item.seen.row.image))) == 1:
            row = replace(item.seen.row, labels=Labels(rop=True, stage=Stage(*agreed)), basis=Basis.MODEL_LABELLED)
            yield replace(item, seen=replace(item.seen, row=row))
