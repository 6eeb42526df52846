"""Out-of-fold findings: each fold is judged by networks, and by thresholds, fitted to the other folds."""

from collections.abc import Sequence
from dataclasses import dataclass

from rop_clinical import ImageFindings
from rop_worker.grading.judgement import judge
from rop_worker.grading.results import OperatingPoint
from rop_worker.training.screen.calibration import calibrate
from rop_worker.training.screen.descriptions import Variant
from rop_worker.training.screen.observations import Observation


@dataclass(frozen=True)
class Judged:
    seen: Observation
    findings: ImageFindings


def judge_out_of_fold(observations: Sequence[Observation], point: OperatingPoint) -> list[Judged]:
    folds = {seen.row.fold for seen in observations}
    calibrations = {fold: calibrate([seen for seen in observations if seen.row.fold != fold]) for fold in folds}
    judged = []
    for seen in observations:
        name = f"{seen.row.image.name}:{seen.variant}"
        findings = judge(seen.evidence, calibrations[seen.row.fold], point, name, None)
        judged.append(Judged(seen, ImageFindings(name, None, seen.plain_refusal) if seen.plain_refusal else findings))
    return judged


def only(judged: Sequence[Judged], variant: Variant) -> list[Judged]:
    return [item for item in judged if item.seen.variant is variant]
