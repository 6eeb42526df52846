"""The card's figures. Each fold is judged by networks, and by thresholds, fitted to the other folds."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from rop_clinical import ImageFindings, Laterality, Priority, Severity, assess_exam, image_severity
from rop_worker.grading.judgement import judge
from rop_worker.grading.results import OperatingPoint
from rop_worker.grading.segmenter import MASKS
from rop_worker.training.calibration import calibrate
from rop_worker.training.descriptions import Variant
from rop_worker.training.model_labels import landmark, stages
from rop_worker.training.observations import Observation

_RESAMPLES = 1000
_EXAMS = 1000


@dataclass(frozen=True)
class Judged:
    seen: Observation
    findings: ImageFindings

    @property
    def called_normal(self) -> bool:
        return image_severity(self.findings).estimate is Severity.NORMAL


def judge_out_of_fold(observations: Sequence[Observation], point: OperatingPoint) -> list[Judged]:
    folds = {seen.row.fold for seen in observations}
    calibrations = {fold: calibrate([seen for seen in observations if seen.row.fold != fold]) for fold in folds}
    judged = []
    for seen in observations:
        name = f"{seen.row.image.name}:{seen.variant}"
        findings = judge(seen.evidence, calibrations[seen.row.fold], point, name, None)
        judged.append(Judged(seen, ImageFindings(name, None, seen.plain_refusal) if seen.plain_refusal else findings))
    return judged


def figures(observations: Sequence[Observation]) -> dict[str, Any]:
    by_point = {point: judge_out_of_fold(observations, point) for point in OperatingPoint}
    judged = by_point[OperatingPoint.BALANCED]
    originals = _only(judged, Variant.ORIGINAL)
    cameras = {"all": originals} | {
        camera: [item for item in originals if item.seen.row.camera == camera]
        for camera in sorted({item.seen.row.camera for item in originals})
    }
    with_disc = [item for item in originals if landmark(item.seen.row.image, "disc").in_view]
    no_disc = [item for item in originals if landmark(item.seen.row.image, "disc").in_view is False]
    return {
        "by_camera": {camera: _detection(items) | _masks(items) for camera, items in cameras.items()},
        "by_view": {
            "with_disc": _detection(with_disc),
            "no_disc": _detection(no_disc),
            "disc_cut_away": _detection(_only(judged, Variant.WITHOUT_DISC)),
            "other_camera": _detection(_only(judged, Variant.OTHER_CAMERA)),
        },
        "by_operating_point": {
            point: _detection(_only(items, Variant.ORIGINAL)) | {"simulated_healthy_exams": _healthy_exams(items)}
            for point, items in by_point.items()
        },
        "stage": _staging(originals),
        "landmarks": _landmarks(originals),
        "plus_in_normals": Counter(str(i.findings.plus.estimate) for i in originals if i.seen.row.rop is False),
    }


def share(outcomes: Sequence[bool]) -> dict[str, Any] | None:
    """A proportion with its 95% Wilson interval."""
    if not outcomes:
        return None
    count = int(sum(outcomes))
    interval = binomtest(count, len(outcomes)).proportion_ci(method="wilson")
    return {"count": count, "of": len(outcomes)} | _rounded(count / len(outcomes), interval)


def _rounded(value: float, interval: Iterable[float]) -> dict[str, Any]:
    return {"value": round(float(value), 3), "interval": [round(float(end), 3) for end in interval]}


def _only(judged: Sequence[Judged], variant: Variant) -> list[Judged]:
    return [item for item in judged if item.seen.variant is variant]


def _resampled(items: Sequence[Judged], statistic: Callable[[Any], float]) -> dict[str, Any] | None:
    """A statistic of the items at some indices, with a 95% percentile interval from resampling whole groups."""
    if not items or np.isnan(statistic(np.arange(len(items)))):
        return None
    names = np.array([item.seen.row.group for item in items])
    groups = [np.flatnonzero(names == name) for name in np.unique(names)]
    draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLES, len(groups)))
    values = [statistic(np.concatenate([groups[index] for index in draw])) for draw in draws]
    return {"of": len(items)} | _rounded(statistic(np.arange(len(items))), np.nanpercentile(values, [2.5, 97.5]))


def _auc(truth: Any, score: Any) -> float:
    """The Mann-Whitney form, which is quick enough to resample."""
    if truth.all() or not truth.any():
        return np.nan
    return float((1 + np.sign(score[truth, None] - score[~truth]).mean()) / 2)


def _detection(items: Sequence[Judged]) -> dict[str, Any]:
    scored = [item for item in items if item.seen.row.rop is not None and item.findings.gradable]
    truth = np.array([item.seen.row.rop for item in scored])

    def auc(values: Sequence[float | None]) -> dict[str, Any] | None:
        score = np.array(values)
        return _resampled(scored, lambda at: _auc(truth[at], score[at]))

    diseased = [item for item in items if item.seen.row.rop]
    normal = [item for item in items if item.seen.row.rop is False]
    return {
        "auc": auc([item.findings.rop_probability for item in scored]),
        "auc_of_whole_image_score": auc([item.seen.evidence.whole_score for item in scored]),
        "rop_called_normal": share([item.called_normal for item in diseased]),
        "ridge_called_normal": share([item.called_normal for item in diseased if "ridge" in item.seen.row.masks]),
        "normal_called_normal": share([item.called_normal for item in normal]),
        "ridge_found": share([item.findings.shows_rop for item in diseased if "ridge" in item.seen.row.masks]),
        "false_ridge": share([item.findings.shows_rop for item in normal]),
        "refused": share([not item.findings.gradable for item in items]),
    }


def _masks(items: Sequence[Judged]) -> dict[str, Any]:
    def mean_dice(name: str) -> dict[str, Any] | None:
        drawn = [item for item in items if name in item.seen.dice]
        # A ridge that was not reported scores nothing, whatever the network drew.
        scores = np.array([i.seen.dice[name] if name != "ridge" or i.findings.ridge else 0 for i in drawn])
        return _resampled(drawn, lambda at: scores[at].mean())

    return {f"dice_{name}": mean_dice(name) for name in MASKS}


def _healthy_exams(judged: Sequence[Judged]) -> dict[str, Any]:
    """Priorities of simulated healthy exams.

    An eye has the protocol's five fundus views: three normal photographs and two cut-outs without the disc, drawn
    at random from one camera and, where the landmark labels tell it, from that side.
    """
    rng = np.random.default_rng(0)
    normal = [item for item in judged if item.seen.row.rop is False]
    cameras = sorted({item.seen.row.camera for item in normal})
    priorities: Counter[str] = Counter()
    for exam in range(_EXAMS):
        images = []
        for side in Laterality:
            for variant, count in ((Variant.ORIGINAL, 3), (Variant.WITHOUT_DISC, 2)):
                pool = [
                    item.findings
                    for item in _only(normal, variant)
                    if item.seen.row.camera == cameras[exam % len(cameras)]
                    and _labelled_side(item.seen.row.image) in (side, None)
                ]
                images += [replace(pool[at], laterality=side) for at in rng.permutation(len(pool))[:count]]
        priorities[assess_exam(images).priority] += 1
    return {priority: round(priorities[priority] / _EXAMS, 3) for priority in Priority}


def _labelled_side(image: Path) -> Laterality | None:
    disc, fovea = (landmark(image, name).position for name in ("disc", "fovea"))
    if not disc or not fovea:
        return None
    return Laterality.RIGHT if disc[0] > fovea[0] else Laterality.LEFT


def _staging(originals: Sequence[Judged]) -> dict[str, Any]:
    labelled = [(item, labels) for item in originals if (labels := stages(item.seen.row.image))]
    staged = [(item.findings.stage.estimate, labels) for item, labels in labelled if item.findings.shows_rop]
    agreed = [(estimate, labels[0]) for estimate, labels in staged if labels[0] == labels[1]]
    return {
        "between_passes": _agreement([labels for _, labels in labelled]),
        "against_agreed_labels": _agreement(agreed),
        "estimate_and_label": Counter(f"{estimate},{label}" for estimate, label in sorted(agreed)),
    }


def _agreement(pairs: Sequence[Any]) -> dict[str, Any]:
    first, second = np.array(pairs, int).T
    kappa = cohen_kappa_score(first, second, weights="quadratic")
    return {"same": share(list(first == second)), "quadratic_kappa": round(float(kappa), 3)}


def _landmarks(originals: Sequence[Judged]) -> dict[str, Any]:
    discs = [(item.seen.evidence, landmark(item.seen.row.image, "disc")) for item in originals]
    foveas = [(item.seen.evidence, landmark(item.seen.row.image, "fovea").position) for item in originals]
    errors = [
        np.hypot(*np.subtract(seen.fovea, label)) / (2 * seen.disc.radius)
        for seen, label in foveas
        if seen.disc and seen.fovea and label
    ]
    sides = [
        item.seen.evidence.side is side
        for item in originals
        if item.seen.evidence.side and (side := _labelled_side(item.seen.row.image))
    ]
    return {
        "disc_found": share([bool(seen.disc) for seen, label in discs if label.in_view]),
        "false_disc": share([bool(seen.disc) for seen, label in discs if label.in_view is False]),
        "fovea_found": share([bool(seen.fovea) for seen, label in foveas if label]),
        "fovea_median_error_in_disc_diameters": round(float(np.median(errors)), 2),
        "side_right": share(sides),
    }
